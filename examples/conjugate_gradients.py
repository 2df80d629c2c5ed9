"""SciPy's conjugate gradients with tilemul as the operator, beside SciPy's own product.

    python examples/conjugate_gradients.py [symmetric-positive-definite.mtx]

SuiteSparse's HB/bcsstk16 is a good matrix to try. Without a file, a 3-D stencil is solved.
"""

import sys
import time
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

import tilemul as tm


def stencil(points: int) -> Any:
    """A Laplacian on a cube, with three coupled unknowns at each point."""
    laplacian = -scipy.sparse.linalg.LaplacianNd(
        (points,) * 3, boundary_conditions="dirichlet", dtype=np.float64
    ).tosparse()
    return scipy.sparse.kron(laplacian, np.eye(3) + 0.25, format="csr")


def main() -> None:
    csr = tm.read(sys.argv[1], block=1).to_scipy().tocsr() if len(sys.argv) > 1 else stencil(24)
    w = tm.BlockMatrix.from_scipy(csr, size=1)
    print(f"{w.shape[0]} unknowns, {csr.nnz} entries, {w.pattern.block} blocks")

    b = csr @ np.ones(w.shape[0])
    jacobi = scipy.sparse.diags_array(1 / w.diagonal())
    operators: dict[str, Any] = {"tilemul": w.bind(size=1), "SciPy": csr}
    for name, operator in operators.items():
        start = time.perf_counter()
        x, status = scipy.sparse.linalg.cg(operator, b, rtol=1e-8, M=jacobi)
        seconds = time.perf_counter() - start
        if status != 0:
            sys.exit(f"{name} did not converge; is the matrix symmetric and positive definite?")
        residual = np.linalg.norm(csr @ x - b) / np.linalg.norm(b)
        print(f"{name:8} {seconds * 1e3:8.1f} ms, relative residual {residual:.1e}")


if __name__ == "__main__":
    main()
