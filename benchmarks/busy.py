"""Conjugate gradients beside SciPy's, while other processes keep the cores busy."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse.linalg import cg

import tilemul as tm
from tables import print_header, print_line

_STEPS = 100
_SECONDS = 3


@contextmanager
def _spinning(count: int) -> Iterator[None]:
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        time.sleep(0.5)
        yield
    finally:
        for each in spinners:
            each.kill()
            each.wait()


def _speeds(operators: list[Any]) -> list[float]:
    """Each operator's speed over the first's, from total times, since a median hides stalls."""
    b, totals = np.ones(operators[0].shape[0]), np.zeros(len(operators))
    rng, end = np.random.default_rng(0), time.perf_counter() + _SECONDS
    while time.perf_counter() < end:
        # A fixed order could fall into step with the scheduler.
        for i in rng.permutation(len(operators)):
            start = time.perf_counter()
            cg(operators[i], b, rtol=0, maxiter=_STEPS)
            totals[i] += time.perf_counter() - start
    return [totals[0] / each for each in totals[1:]]


def main(data: Path) -> None:
    cores = len(os.sched_getaffinity(0))
    loads = sorted({0, cores // 2, cores, cores + 1})
    print_header("`w`, and `w.bind()`", *(f"{count} spinning" for count in loads))
    for name in "bcsstk09", "bcsstk13", "bcsstk16":
        path = data / "suitesparse" / f"{name}.mtx"
        w = tm.read(path, size=1)
        operators, cells = [tm.read(path, 1).to_scipy().tocsr(), w, w.bind()], []
        for count in loads:
            with _spinning(count):
                cells.append(", ".join(f"{each:.2f}×" for each in _speeds(operators)))  # noqa: RUF001
        print_line(name, *cells)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
