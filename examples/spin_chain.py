"""A SciPy program that evolves a quantum state with expm_multiply, with and without one line.

    python examples/spin_chain.py [spins] [steps]

The spins of a chain start pointing up and down in turn. Neighbours exchange their spins with a
twist, which makes the Hamiltonian complex, and a field tilts each. The pattern then fades.
"""

import sys
import time
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import expm_multiply

import tilemul as tm

X, Y, Z = np.array([[0, 1], [1, 0]]), np.array([[0, -1j], [1j, 0]]), np.diag([1, -1])
BOND = sum(np.kron(each, each) for each in (X, Y, Z)) + 0.5 * (np.kron(X, Y) - np.kron(Y, X))


def acting_at(site: int, operator: Any, spins: int) -> Any:
    before = scipy.sparse.eye_array(2**site)
    after = scipy.sparse.eye_array(2 ** (spins - site) // len(operator))
    return scipy.sparse.kron(scipy.sparse.kron(before, operator, "coo"), after, "csr")


def evolve(spins: int, steps: int, with_tilemul: bool) -> float:
    """How much of the first pattern is left at the end, from 1 to -1."""
    h: Any = sum(acting_at(site, BOND, spins) for site in range(spins - 1))
    h += sum(acting_at(site, 0.7 * X, spins) for site in range(spins))
    if with_tilemul:
        h = tm.BlockMatrix.from_scipy(h)  # The one line.

    state = np.zeros(2**spins, complex)
    state[int(("01" * spins)[:spins], 2)] = 1
    for _ in range(steps):
        state = expm_multiply(-0.1j * h, state)
    pattern = sum((-1) ** site * acting_at(site, Z, spins).diagonal() for site in range(spins))
    return float((abs(state) ** 2 * pattern).sum() / spins)


def main(spins: int = 16, steps: int = 40) -> None:
    print(f"{spins} spins, {2**spins} amplitudes, {steps} steps")
    for name in "SciPy", "tilemul":
        start = time.perf_counter()
        order = evolve(spins, steps, with_tilemul=name == "tilemul")
        print(f"{name:8} {time.perf_counter() - start:6.2f} s, the order has fallen to {order:.8f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
