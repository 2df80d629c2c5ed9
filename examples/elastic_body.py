"""A SciPy program that steps a vibrating elastic cube through time, with and without one line.

    python examples/elastic_body.py [elements along an edge] [steps]

The cube is meshed with trilinear elements and clamped at one face, and a load on the opposite face
is applied at time zero. Each step of Newmark's method solves a system by conjugate gradients.
"""

import itertools
import sys
import time
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from scipy.sparse.linalg import cg

import tilemul as tm

Floats = NDArray[np.float64]
CORNERS = np.array(list(itertools.product((0, 1), repeat=3)))
LAMBDA, MU = 1.5, 1.0


def element_matrices() -> tuple[Floats, Floats]:
    """The stiffness and the mass of a unit cube, 24 x 24 each, by Gauss's rule."""
    stiffness, mass = np.zeros((8, 3, 8, 3)), np.zeros((8, 8))
    for point in 0.5 + (CORNERS - 0.5) / np.sqrt(3):
        factors = np.where(CORNERS, point, 1 - point)
        shapes = factors.prod(axis=1)
        slopes = (2 * CORNERS - 1) * shapes[:, None] / factors
        pairs = np.einsum("ai,bj->aibj", slopes, slopes)
        shear = np.einsum("akbk,ij->aibj", pairs, np.eye(3)) + pairs.transpose(0, 3, 2, 1)
        stiffness += (LAMBDA * pairs + MU * shear) / 8
        mass += np.outer(shapes, shapes) / 8
    return stiffness.reshape(24, 24), np.kron(mass, np.eye(3)).astype(np.float64)


def assemble(element: Floats, edge: int) -> Any:
    """Sums the elements' matrices into the cube's, without the nodes of the clamped face."""
    nodes = np.arange((edge + 1) ** 3, dtype=np.int32).reshape((edge + 1,) * 3) - (edge + 1) ** 2
    corners = np.stack([nodes[x : x + edge, y : y + edge, z : z + edge] for x, y, z in CORNERS], -1)
    unknowns = (3 * corners.reshape(-1, 8, 1) + np.arange(3, dtype=np.int32)).reshape(-1, 24)
    i, j = np.nonzero(element)
    rows, cols = unknowns[:, i], unknowns[:, j]
    is_free = (rows >= 0) & (cols >= 0)
    values = np.broadcast_to(element[i, j], rows.shape)[is_free]
    return scipy.sparse.coo_array((values, (rows[is_free], cols[is_free]))).tocsr()


def simulate(edge: int, steps: int, with_tilemul: bool) -> Floats:
    k, m = (assemble(each, edge) for each in element_matrices())
    if with_tilemul:
        k, m = map(tm.BlockMatrix.from_scipy, (k, m))  # The one line.

    dt = 2.0
    damping = 0.01 * m + 0.02 * k
    system = m + dt / 2 * damping + dt**2 / 4 * k
    jacobi = scipy.sparse.diags_array(1 / system.diagonal())
    load, u, v = np.zeros((3, k.shape[0]))
    load[-3 * (edge + 1) ** 2 + 2 :: 3] = 1e-3
    a, _ = cg(m, load, rtol=1e-8)
    for _ in range(steps):
        u, v = u + dt * v + dt**2 / 4 * a, v + dt / 2 * a
        a, status = cg(system, load - damping @ v - k @ u, x0=a, rtol=1e-8, M=jacobi)
        assert status == 0
        u, v = u + dt**2 / 4 * a, v + dt / 2 * a
    displacement: Floats = u
    return displacement


def main(edge: int = 16, steps: int = 100) -> None:
    print(f"{3 * edge * (edge + 1) ** 2} unknowns, {steps} steps")
    for name in "SciPy", "tilemul":
        start = time.perf_counter()
        u = simulate(edge, steps, with_tilemul=name == "tilemul")
        print(f"{name:8} {time.perf_counter() - start:6.2f} s, the corner has moved by {u[-1]:.8f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
