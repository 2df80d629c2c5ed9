"""Time and memory as a matrix grows, reading speed beside SciPy's, and the delay after Ctrl-C."""

import multiprocessing
import signal
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
from scipy import sparse

import tilemul as tm
from memory import resident_bytes
from tables import print_header, print_line
from tilemul.cli.timing import median_seconds, take_turns

_STAGES = ("read", "from_scipy", "plan and bind", "multiply")


def _scattered(side: int, entries: int) -> Any:
    rng = np.random.default_rng(0)
    places = rng.integers(side, size=(2, entries), dtype=np.int32)
    matrix = sparse.coo_array((rng.standard_normal(entries), tuple(places)), shape=(side, side))
    matrix.sum_duplicates()
    return matrix


def _mesh(side: int) -> Any:
    """Nodes of three unknowns, each joined to the eight around it."""
    line = sparse.csr_array(np.tri(side, k=1) - np.tri(side, k=-2))
    matrix = sparse.kron(sparse.kron(line, line, "csr"), np.ones((3, 3)), "csr")
    matrix.data = np.random.default_rng(0).standard_normal(matrix.nnz)
    return matrix


def _measure_stage(stage: str, path: Path) -> str:
    """A stage's time, and the most memory that it adds to the process."""
    action: Callable[[], object] = partial(tm.read, path)
    if stage == "from_scipy":
        action = partial(tm.BlockMatrix.from_scipy, scipy.io.mmread(path, spmatrix=False))
    elif stage == "plan and bind":
        action = partial(tm.read(path).bind, size=1)
    elif stage == "multiply":
        w = tm.read(path)
        action = partial(w.bind(size=1), np.ones(w.shape[1]))
    # This resets the peak.
    Path("/proc/self/clear_refs").write_text("5")
    before = resident_bytes("VmRSS")
    seconds = median_seconds(action, 3)
    return f"{seconds * 1e3:,.0f} ms, {(resident_bytes('VmHWM') - before) / 1e6:,.0f} MB"


def growth(path: Path) -> None:
    print_header("matrix", *_STAGES)
    for side, entries in (500_000, 5_000_000), (5_000_000, 50_000_000), (100_000_000, 10):
        scipy.io.mmwrite(path, _scattered(side, entries))
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            cells = pool.map(partial(_measure_stage, path=path), _STAGES, chunksize=1)
        print_line(f"sides of {side:,}, {entries:,} entries", *cells)


def reading(path: Path) -> None:
    readers: dict[str, Callable[[], object]] = {
        "`tm.read`": lambda: tm.read(path),
        "with `block=1`": lambda: tm.read(path, 1),
        "`mmread`": lambda: scipy.io.mmread(path, spmatrix=False),
        "`mmread`, `tocsr`": lambda: sparse.csr_array(scipy.io.mmread(path, spmatrix=False)),
    }
    print_header("5 million entries", *readers)
    scattered, mesh = _scattered(500_000, 5_000_000), _mesh(250)
    for name, matrix in (
        ("scattered, by rows", scattered),
        ("scattered, by columns", scattered.tocsc()),
        ("mesh, by rows", mesh),
        ("mesh, one triangle by columns", (mesh + mesh.T).tocsc()),
    ):
        scipy.io.mmwrite(path, matrix, symmetry="symmetric" if "triangle" in name else "general")
        timers = {key: partial(median_seconds, reader, 0.5) for key, reader in readers.items()}
        samples = take_turns(timers, rounds=5, budget_seconds=60)
        print_line(name, *(f"{statistics.median(each) * 1e3:.0f} ms" for each in samples.values()))


def _longest_deafness(action: Callable[[], object], seconds: float = 4) -> float:
    """The longest wait for a signal handler's turn, until the action ends or is stopped."""
    heard = [time.perf_counter()]

    def handler(*_: object) -> None:
        heard.append(time.perf_counter())
        if heard[-1] > heard[0] + seconds:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    try:
        action()
        signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        pass
    return float(np.diff([*heard, time.perf_counter()]).max())


def interruption() -> None:
    pattern = tm.Pattern.random((2**16, 2**16), 1, 5e6 / 2**32)
    print_header("planning 5 million blocks", "longest wait for Ctrl-C")
    target = tm.Target.model(1472)
    for method in "rows", "strip", "stripv0", "block", "block-naive", "block-group2", "static":
        action = partial(tm.plan, "sparse_dense", pattern, 64, target=target, method=method)
        print_line(f"`{method}`", f"{_longest_deafness(action):.2f} s")


def interruption_of_runs() -> None:
    rng = np.random.default_rng(0)
    q, x = (rng.standard_normal(shape, np.float32) for shape in ((1, 8, 40_000, 64), (2**14,) * 2))
    pattern = tm.Pattern.random(x.shape, 32, 0.5)
    w = tm.BlockMatrix(pattern, np.ones((pattern.num_blocks, 32, 32), np.float32))
    print_header("running", "longest wait for Ctrl-C")
    for name, action in {
        "attention on 40,000 tokens": partial(tm.attention, q, q, q),
        "a product of side 16,384": partial(tm.matmul, w, x),
        "a sampled one": partial(tm.sampled_matmul, x, x, pattern),
    }.items():
        print_line(name, f"{_longest_deafness(action):.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        reading(Path(folder, "a.mtx"))
        growth(Path(folder, "a.mtx"))
    interruption()
    interruption_of_runs()
