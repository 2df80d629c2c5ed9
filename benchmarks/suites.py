"""The cases, and the targets that they are held to."""

import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np

import tilemul as tm
from cases import (
    BOTH,
    LIBXSMM,
    ONEDNN,
    OURS,
    READY_MADE,
    Bench,
    Product,
    Result,
    block_name,
    files,
    time_sampled,
    with_values,
)
from targets import Row, share

SQUARE = (4096, 4096)
LAYERS = (640, 640), (768, 768), (3072, 768), (768, 3072)
Block: TypeAlias = int | tuple[int, int]


def _random(block: Block, density: float = 0.1, shape: tuple[int, int] = SQUARE) -> tm.BlockMatrix:
    return with_values(tm.Pattern.random(shape, block, density))


def _ratios(results: list[Result], slower: str, faster: str) -> list[float]:
    return [result.time_ratio(slower, faster) for result in results]


def grid(bench: Bench, _data: Path | None) -> Iterator[Row]:
    for block, target in {64: 0.88, 32: 0.88, 16: 0.88, 8: 0.82, 4: 0.72, 1: 0.52}.items():
        results = []
        for dense_first in BOTH:
            product = Product(bench, _random(block), 512, dense_first)
            product.add_python()
            product.add_ready_made()
            product.add_libxsmm()
            if block >= 16:
                product.add_onednn()
            product.contenders["plan and bind"] = product.bind
            results.append(product.time(f"block {block}"))
        yield share(f"block {block}", [result.share() for result in results], target)
        yield share(
            f"block {block}, from Python",
            [result.share("Python, bound") for result in results],
            target,
        )
        if ONEDNN in results[0].seconds:
            rates = [product.w.pattern.density * each for each in _ratios(results, ONEDNN, OURS)]
            yield Row(f"block {block}: rate over that of oneDNN's dense product", rates, 1)
        if block in (1, 16, 32):
            live = _ratios(results, "Python, bound", "Python, live")
            yield Row(
                f"block {block}: speed of `w @ x` over bound", live, 0.75 if block == 1 else 0.9
            )
            runs = _ratios(results, "plan and bind", OURS)
            yield Row(
                f"block {block}: plan and bind, in runs",
                runs,
                10 if block == 1 else 2,
                is_ceiling=True,
            )


def thin(bench: Bench, _data: Path | None) -> Iterator[Row]:
    for block in (1, 4), (4, 1):
        w = _random(block)
        case = f"block {block_name(w.pattern)}"
        yield share(case, [Product(bench, w, 512, first).time(case).share() for first in BOTH])


def layers(bench: Bench, _data: Path | None) -> Iterator[Row]:
    """X·Wᵀ alone, on 512 tokens."""
    targets: dict[Block, float | None] = {4: 0.68, 32: 0.8, (1, 4): None, (4, 1): None}
    for block, target in targets.items():
        for shape in LAYERS:
            w = _random(block, 0.2, shape)
            case = f"layer {shape[0]}x{shape[1]} at 20%, block {block_name(w.pattern)}"
            yield share(case, [Product(bench, w, 512, dense_first=True).time(case).share()], target)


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
            results = []
            for dense_first in BOTH:
                product = Product(bench, w, size, dense_first)
                product.add_libxsmm()
                results.append(product.time(case))
            yield share(case, [result.share() for result in results], 0.78)


def libxsmm(bench: Bench, _data: Path | None) -> Iterator[Row]:
    """Compares with LIBXSMM, using the times that `grid` and `similar` have already taken."""
    timed = [result for result in bench.results if LIBXSMM in result.seconds]
    pairs = {
        first.name.removesuffix(", S·B"): [first, second]
        for first, second in zip(timed[::2], timed[1::2], strict=True)
    }
    # Nine tenths of what a driver of LIBXSMM 2.0 has reached on a quiet Zen 4.
    for block, floor in {64: 0.74, 32: 0.79, 16: 0.74, 8: 0.67, 4: 0.62, 1: 0.24}.items():
        if pair := pairs.get(f"block {block}"):
            yield share(f"LIBXSMM, block {block}", [each.share(LIBXSMM) for each in pair], floor)
    if not pairs:
        return
    speeds = np.array([_ratios(pair, LIBXSMM, OURS) for pair in pairs.values()])
    case = f"speed over LIBXSMM in those {len(pairs)} cases"
    yield Row(f"{case}: least", list(speeds.min(0)), 0.95)
    yield Row(f"{case}: mean", list(np.exp(np.log(speeds).mean(0))), 1.15)
    if pair := pairs.get("block 1"):
        yield Row("block 1: speed over LIBXSMM", _ratios(pair, LIBXSMM, OURS), 1.7)


def vectors(bench: Bench, _data: Path | None) -> Iterator[Row]:
    for block in 16, 32:
        product = Product(bench, _random(block), 1)
        product.add_ready_made()
        result = product.time(f"block {block}, size 1")
        yield Row(
            f"block {block}, size 1: speed over ready-made", [result.speedup(*READY_MADE)], 2.5
        )

    tiny = Product(bench, _random(1, shape=(64, 64)).astype("float64"), 1)
    tiny.add_python()
    tiny.add_ready_made()
    ratio = _ratios([tiny.time("64x64, size 1")], "Python, bound", "SciPy CSR")
    yield Row(
        "64x64 and a vector: time of a bound Python call over SciPy's", ratio, 0.7, is_ceiling=True
    )


def halves(bench: Bench, _data: Path | None) -> Iterator[Row]:
    targets = (
        {"bfloat16": 1.8, "float16": 0.95}
        if tm.info()["isa"] in {"avx512bf16", "amx"}
        else {"float16": 0.95}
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
    targets: dict[Block, float | None] = {1: 0.25, (1, 4): None, (4, 1): None, 4: 0.55, 8: None}
    for block, target in (targets | {16: 0.8, 32: 0.8, 64: 0.8}).items():
        for inner in 64, 512:
            result = time_sampled(bench, tm.Pattern.random(SQUARE, block, 0.1), inner)
            yield share(result.name, [result.share()], target if inner == 512 else None)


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
            1.85,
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
    w = tm.read(path, dtype=dtype, size=size)
    csr = tm.read(path, 1, dtype).to_scipy().tocsr()
    if path.suffix == ".smtx":
        csr.data = np.random.default_rng(0).standard_normal(csr.nnz).astype(dtype)
        w = tm.BlockMatrix.from_scipy(csr, w.pattern.block).with_pattern(w.pattern)
    product = Product(bench, w, size, dense_first, csr)
    product.add_ready_made()
    return product


def pruned(bench: Bench, data: Path | None) -> Iterator[Row]:
    def measure(dense_first: bool, path: Path) -> float:
        product = _real(bench, path, "float32", 256, dense_first)
        product.add_dense()
        return product.time(f"pruned layers [{path.stem}]").speedup(*READY_MADE, "dense")

    if data is not None:
        speeds = [[measure(first, path) for path in files(data, "pruned/*.smtx")] for first in BOTH]
        case = "pruned layers, size 256: {} speed over ready-made or dense"
        yield Row(case.format("mean"), list(map(statistics.geometric_mean, speeds)), 3)
        yield Row(case.format("least"), list(map(min, speeds)), 1.3)


def suitesparse(bench: Bench, data: Path | None) -> Iterator[Row]:
    def measure(size: int, dense_first: bool, path: Path) -> float:
        return (
            _real(bench, path, "float64", size, dense_first)
            .time(f"SuiteSparse [{path.stem}], size {size}")
            .speedup(*READY_MADE)
        )

    if data is None:
        return
    for size, orientations, target in (1, (False,), 1.8), (32, BOTH, 2.5):
        speeds = [
            [measure(size, first, path) for path in files(data, "suitesparse/*.mtx")]
            for first in orientations
        ]
        case = f"SuiteSparse, float64, size {size}: {{}} speed over ready-made"
        yield Row(case.format("mean"), list(map(statistics.geometric_mean, speeds)), target)
        yield Row(case.format("least"), list(map(min, speeds)), 1)
