"""Sparse times sparse, sums, transposes, conversion and complex numbers, beside other libraries.

python benchmarks/algebra.py DATA [products] [sums] [slow-spots] [complex] [memory]
"""

import ctypes
import os
import statistics
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from operator import matmul
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

import tilemul as tm
from memory import resident_bytes
from tables import print_header, print_line
from tilemul.cli import timing

Action = Callable[[], Any]
_WITH_BLOCKS = "bcsstk13", "bcsstk16", "bcsstk33", "s3rmt3m3"
_GRAPHS = "ca-GrQc", "cora", "tuma1"


def _with_values(places: Any, seed: int = 0) -> Any:
    """Fills a pattern with random nonzero values, so that every library keeps the same elements."""
    matrix = scipy.sparse.csr_array(places, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    matrix.data = np.random.default_rng(seed).uniform(1, 2, matrix.nnz)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return matrix


def _stencil(points: int, unknowns: int = 1) -> Any:
    line = scipy.sparse.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(points, points))
    cube = scipy.sparse.kronsum(scipy.sparse.kronsum(line, line), line)
    return _with_values(scipy.sparse.kron(cube, np.ones((unknowns, unknowns)), format="csr"))


def _scattered(rows: int, in_a_row: int, seed: int = 0) -> Any:
    shape, rng = (rows, rows), np.random.default_rng(seed)
    return _with_values(scipy.sparse.random_array(shape, density=in_a_row / rows, rng=rng))


def _matrices(data: Path) -> Iterator[tuple[str, bool, Any]]:
    """Yields each test matrix as (name, whether it has blocks, matrix)."""
    for name in *_WITH_BLOCKS, *_GRAPHS:
        listed = scipy.io.mmread(data / "suitesparse" / f"{name}.mtx")
        yield name, name in _WITH_BLOCKS, _with_values(listed)
    yield "40³ nodes of 3 unknowns", True, _stencil(40, 3)
    yield "7-point stencil on 100³", False, _stencil(100)
    yield "random, 200,000 rows of 5", False, _scattered(200_000, 5)


def _seconds(actions: Mapping[str, Action]) -> dict[str, float]:
    turns = {name: partial(timing.median_seconds, run, 0.03) for name, run in actions.items()}
    return {name: statistics.median(each) for name, each in timing.take_turns(turns, 5, 4).items()}


def _check(result: Any, expected: Any) -> None:
    x = np.random.default_rng(0).uniform(1, 2, expected.shape[1])
    assert result.nnz == expected.nnz
    np.testing.assert_allclose(result.tocsr() @ x, expected @ x, rtol=1e-12)


def _peers(a: Any, expected: Any) -> dict[str, Action]:
    """The other libraries' products. Each reads its own format, and may leave rows unsorted."""
    peers: dict[str, Action] = {}
    if find_spec("sparse_dot_mkl"):
        # pip installs MKL in a folder that the dynamic loader does not search.
        for folder in sys.path:
            for library in Path(folder).parent.parent.glob("libmkl_rt.so.*"):
                os.environ.setdefault("MKL_RT", str(library))
        os.environ.setdefault("MKL_THREADING_LAYER", "GNU")
        import sparse_dot_mkl

        peers["MKL"] = partial(sparse_dot_mkl.dot_product_mkl, a, a)
        _check(peers["MKL"](), expected)
    if find_spec("graphblas"):
        import graphblas

        own = graphblas.io.from_scipy_sparse(a)
        peers["GraphBLAS"] = lambda: own.mxm(own).new()
        _check(graphblas.io.to_scipy_sparse(peers["GraphBLAS"]()), expected)
    return peers


def products(data: Path) -> None:
    names = "SciPy", "MKL", "GraphBLAS", "tilemul", "its numeric phase"
    print_header("A·A in float64, ms", "block", *names, "over SciPy", "over the better other")
    ratios: dict[str, list[float]] = {}
    for name, has_blocks, a in _matrices(data):
        w, expected = tm.BlockMatrix.from_scipy(a), a @ a
        _check(w @ w, expected)
        peers, product = _peers(a, expected), tm.plan_sparse_product(w.pattern, w.pattern)
        ours = {"tilemul": partial(matmul, w, w), "its numeric phase": partial(product, w, w)}
        took = _seconds({"SciPy": partial(matmul, a, a), **peers, **ours})
        over_scipy = took["SciPy"] / took["tilemul"]
        over_peers = min((took[each] for each in peers), default=np.nan) / took["tilemul"]
        for key, ratio in {
            f"over SciPy, {'with' if has_blocks else 'without'} blocks": over_scipy,
            "over the better of MKL and GraphBLAS": over_peers,
            "the numeric phase over both": took["tilemul"] / took["its numeric phase"],
        }.items():
            ratios.setdefault(key, []).append(ratio)
        times = (f"{took[each] * 1e3:.3g}" if each in took else "" for each in names)
        print_line(name, str(w.pattern.block[0]), *times, f"{over_scipy:.1f}", f"{over_peers:.1f}")
    for key, found in ratios.items():
        print(f"geometric mean, {key}: {statistics.geometric_mean(found):.2f}")


def _step(m: Any, k: Any) -> Any:
    return m + 0.01 * k


def sums(data: Path) -> None:
    ways: dict[str, Callable[[Any, Any, Any], Any]] = {
        "`m + dt * k`, one pattern": lambda k, m, _: _step(m, k),
        "two patterns": lambda k, _, other: _step(other, k),
        "`k + k.T`": lambda k, *_: k + k.T,
        "`abs(k).sum(axis=0)`": lambda k, *_: abs(k).sum(axis=0),
        "`k.diagonal()`": lambda k, *_: k.diagonal(),
    }
    print_header("over SciPy", *ways)
    for name, _, a in _matrices(data):
        # The other pattern is the same one, three columns further right.
        theirs = a, _with_values(a, 1), _with_values(a @ scipy.sparse.eye_array(a.shape[0], k=3))
        ours = [tm.BlockMatrix.from_scipy(each) for each in theirs]
        _check(_step(ours[2], ours[0]), _step(theirs[2], a))
        took = (
            _seconds({"SciPy": partial(way, *theirs), "tilemul": partial(way, *ours)})
            for way in ways.values()
        )
        print_line(name, *(f"{each['SciPy'] / each['tilemul']:.1f}" for each in took))


def _convert_and_multiply(a: Any, x: Any) -> Any:
    # Another shape each time, so that no plan is found in the cache.
    a.resize(a.shape[0] + 1, a.shape[1])
    return tm.BlockMatrix.from_scipy(a) @ x


def slow_spots(data: Path) -> None:
    first = "`from_scipy` and the first product, in SciPy's products"
    print_header("a vector", "`w.T @ y` over SciPy", "bound", first)
    for name, _, a in (
        *_matrices(data),
        ("random, 1,000,000 rows of 5", False, _scattered(10**6, 5)),
    ):
        w, x = tm.BlockMatrix.from_scipy(a), np.ones(a.shape[0])
        np.testing.assert_allclose(w.T @ x, a.T @ x, rtol=1e-12)
        took = _seconds(
            {
                "SciPy": partial(matmul, a, x),
                "CSC": partial(matmul, a.T, x),
                "transpose": partial(matmul, w.T, x),
                "bound": partial(matmul, w.bind().T, x),
                "first": partial(_convert_and_multiply, a.copy(), x),
            }
        )
        turned = (f"{took['CSC'] / took[each]:.1f}" for each in ("transpose", "bound"))
        print_line(name, *turned, f"{took['first'] / took['SciPy']:.0f}")


def complex_products(data: Path) -> None:
    sizes = 1, 32
    ways = [f"{way}, size {size}" for size in sizes for way in ("`w @ x`", "bound")]
    print_header("complex128, over SciPy", "block", *ways)
    rng, rows = np.random.default_rng(0), []
    for path in sorted((data / "suitesparse").glob("*.mtx")):
        a = _with_values(scipy.io.mmread(path))
        a.data = a.data * np.exp(1j * rng.uniform(0, 6, a.nnz))
        w, ratios = tm.BlockMatrix.from_scipy(a), []
        for size in sizes:
            x = rng.standard_normal((a.shape[1], 2 * size)).view(complex).squeeze()
            ours = {"live": partial(matmul, w, x), "bound": partial(w.bind(size), x)}
            for run in ours.values():
                np.testing.assert_allclose(run(), a @ x, atol=1e-11)
            took = _seconds({"SciPy": partial(matmul, a, x), **ours})
            ratios += [took["SciPy"] / took[each] for each in ours]
        rows.append(ratios)
        print_line(path.stem, str(w.pattern.block[0]), *(f"{each:.1f}" for each in ratios))
    means = map(statistics.geometric_mean, zip(*rows, strict=True))
    print_line("geometric mean", "", *(f"{each:.1f}" for each in means))


def _size_and_peak(a: Any) -> tuple[int, int]:
    w = tm.BlockMatrix.from_scipy(a)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident_bytes("VmRSS")
    result = w @ w
    peak, p = resident_bytes("VmHWM") - before, result.pattern
    return result.values.nbytes + p.indices.nbytes + p.indptr.nbytes, peak


def memory(data: Path) -> None:
    print_header("A·A", "result, MB", "peak over result")
    # Each case gets a new process, since a heap that has held large arrays hands out huge pages.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
        for name, _, a in _matrices(data):
            size, peak = fresh.submit(_size_and_peak, a).result()
            print_line(name, f"{size / 1e6:.1f}", f"{peak / size:.2f}")


if __name__ == "__main__":
    suites = {
        "products": products,
        "sums": sums,
        "slow-spots": slow_spots,
        "complex": complex_products,
        "memory": memory,
    }
    for suite in sys.argv[2:] or suites:
        suites[suite](Path(sys.argv[1]))
