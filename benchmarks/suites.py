"""The cases, and the targets that they are held to."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import tilemul as tm
from cases import OURS, READY_MADE, Bench, Product, Result, time_sampled, with_values

SQUARE = (4096, 4096)
BOTH = (False, True)


@dataclass(frozen=True)
class Row:
    """Figures for S·B and X·Wᵀ, or a single one, against a target."""

    case: str
    figures: list[float]
    target: float
    is_share: bool = False
    is_ceiling: bool = False

    @property
    def met(self) -> bool:
        return (
            max(self.figures) <= self.target
            if self.is_ceiling
            else min(self.figures) >= self.target
        )


def _share(case: str, figures: list[float], target: float) -> Row:
    # Intel's cores with AVX-512 are bound by their loads and caches before their multiply-adds.
    on_intel = (
        tm.info()["isa"].startswith("avx512")
        and "GenuineIntel" in Path("/proc/cpuinfo").read_text()
    )
    return Row(
        f"{case}: share of the limit", figures, target * (0.75 if on_intel else 1), is_share=True
    )


def _random(block: int, density: float = 0.1, shape: tuple[int, int] = SQUARE) -> tm.BlockMatrix:
    return with_values(tm.Pattern.random(shape, block, density))


def _ratios(results: list[Result], slower: str, faster: str) -> list[float]:
    return [result.time_ratio(slower, faster) for result in results]


def grid(bench: Bench, _data: Path | None) -> Iterator[Row]:
    for block, target in {64: 0.7, 32: 0.7, 16: 0.7, 8: 0.6, 4: 0.5, 1: 0.35}.items():
        results = []
        for dense_first in BOTH:
            product = Product(bench, _random(block), 512, dense_first)
            product.add_python()
            product.add_ready_made()
            product.contenders["plan and bind"] = product.bind
            results.append(product.time(f"block {block}"))
        yield _share(f"block {block}", [result.share() for result in results], target)
        yield _share(
            f"block {block}, from Python",
            [result.share("Python, bound") for result in results],
            target,
        )
        if block in (1, 16, 32):
            live = _ratios(results, "Python, bound", "Python, live")
            yield Row(
                f"block {block}: speed of `w @ x` over bound", live, 0.6 if block == 1 else 0.8
            )
            runs = _ratios(results, "plan and bind", OURS)
            yield Row(
                f"block {block}: plan and bind, in runs",
                runs,
                20 if block == 1 else 5,
                is_ceiling=True,
            )


def similar(bench: Bench, _data: Path | None) -> Iterator[Row]:
    for block in 16, 32:
        for name, w, size in [
            ("2% of blocks", _random(block, 0.02), 512),
            ("50% of blocks", _random(block, 0.5), 512),
            ("size 64", _random(block), 64),
            ("3072x768", _random(block, shape=(3072, 768)), 512),
            ("4090x4100", _random(block, shape=(4090, 4100)), 512),
        ]:
            case = f"block {block}, {name}"
            yield _share(
                case, [Product(bench, w, size, first).time(case).share() for first in BOTH], 0.55
            )


def vectors(bench: Bench, _data: Path | None) -> Iterator[Row]:
    for block in 16, 32:
        product = Product(bench, _random(block), 1)
        product.add_ready_made()
        result = product.time(f"block {block}, size 1")
        yield Row(
            f"block {block}, size 1: speed over ready-made", [result.speedup(*READY_MADE)], 1.5
        )

    tiny = Product(bench, _random(1, shape=(64, 64)).astype("float64"), 1)
    tiny.add_python()
    tiny.add_ready_made()
    ratio = _ratios([tiny.time("64x64, size 1")], "Python, bound", "SciPy CSR")
    yield Row(
        "64x64 and a vector: time of a bound Python call over SciPy's", ratio, 1.5, is_ceiling=True
    )


def halves(bench: Bench, _data: Path | None) -> Iterator[Row]:
    targets = (
        {"bfloat16": 1.4, "float16": 0.8} if tm.info()["isa"] == "avx512bf16" else {"float16": 0.8}
    )
    for block in 16, 32:
        results = []
        for dense_first in BOTH:
            product = Product(bench, _random(block), 512, dense_first)
            for dtype in targets:
                product.add_type(dtype)
            results.append(product.time(f"block {block}, half types"))
        for dtype, target in targets.items():
            yield Row(
                f"block {block}: speed of {dtype} over float32",
                _ratios(results, OURS, dtype),
                target,
            )


def sampled(bench: Bench, _data: Path | None) -> Iterator[Row]:
    for block in 16, 32, 64:
        for inner in 64, 512:
            result = time_sampled(bench, tm.Pattern.random(SQUARE, block, 0.1), inner)
            yield _share(result.name, [result.share()], 0.6)


def threads(bench: Bench, _data: Path | None) -> Iterator[Row]:
    skewed = tm.Pattern.random((1024, 65536), 16, 1 / 63).to_mask()
    skewed[20] = True
    for name, w in (
        ("block 16", _random(16)),
        ("1024x65536, one full block row", with_values(tm.Pattern.from_mask(skewed, 16))),
    ):
        results = []
        for dense_first in BOTH:
            product = Product(bench, w, 512, dense_first)
            for count in 1, 2:
                product.add(
                    f"{count} threads",
                    bench.library.product("tilemul", w, product.x, dense_first, count),
                )
            results.append(product.time(f"{name}, threads"))
        yield Row(
            f"{name}: speed of two threads over one",
            _ratios(results, "1 threads", "2 threads"),
            1.7,
        )


def scratch(_bench: Bench, _data: Path | None) -> Iterator[Row]:
    plans = [
        tm.plan(op, tm.Pattern.random(SQUARE, block, density), size)
        for op in ("sparse_dense", "dense_sparse", "sampled")
        for block, density in ((1, 0.1), (16, 0.02), (16, 0.5), (64, 0.1))
        for size in (1, 64, 512)
    ]
    worst = max(
        plan.workspace_bytes() / (4 * sum(SQUARE) * plan.size + 8e6 * plan.target.tiles)
        for plan in plans
    )
    yield Row(
        "scratch memory over the dense operands plus 8 MB a thread, worst",
        [worst],
        1,
        is_ceiling=True,
    )


def _real(bench: Bench, path: Path, dtype: str, size: int, dense_first: bool) -> Product:
    w = tm.read(path, dtype=dtype)
    csr = tm.read(path, 1, dtype).to_scipy().tocsr()
    if path.suffix == ".smtx":
        csr.data = np.random.default_rng(0).standard_normal(csr.nnz).astype(dtype)
        w = tm.BlockMatrix.from_scipy(csr, w.pattern.block)
    product = Product(bench, w, size, dense_first, csr)
    product.add_ready_made()
    return product


def _mean_speedup(data: Path, glob: str, measure: Callable[[Path], float]) -> float:
    paths = sorted(data.glob(glob))
    if not paths:
        raise tm.Error(f"{data} has no {glob}")
    return statistics.geometric_mean(map(measure, paths))


def pruned(bench: Bench, data: Path | None) -> Iterator[Row]:
    def measure(dense_first: bool, path: Path) -> float:
        product = _real(bench, path, "float32", 256, dense_first)
        product.add_dense()
        return product.time(path.stem).speedup(*READY_MADE, "dense")

    if data is not None:
        means = [_mean_speedup(data, "pruned/*.smtx", partial(measure, first)) for first in BOTH]
        yield Row("pruned layers, size 256: mean speed over ready-made or dense", means, 2)


def suitesparse(bench: Bench, data: Path | None) -> Iterator[Row]:
    def measure(size: int, dense_first: bool, path: Path) -> float:
        return (
            _real(bench, path, "float64", size, dense_first)
            .time(f"{path.stem}, size {size}")
            .speedup(*READY_MADE)
        )

    if data is None:
        return
    for size, orientations, target in (1, (False,), 1), (32, BOTH, 1.5):
        means = [
            _mean_speedup(data, "suitesparse/*.mtx", partial(measure, size, first))
            for first in orientations
        ]
        yield Row(f"SuiteSparse, float64, size {size}: mean speed over ready-made", means, target)


SUITES = {
    suite.__name__: suite
    for suite in (grid, similar, vectors, halves, sampled, threads, scratch, pruned, suitesparse)
}
