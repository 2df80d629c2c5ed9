"""How well the library chooses for the caller: the block, and the way to run."""

import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

import tilemul as tm
from cases import BOTH, OURS, Bench, Product, files, random_values
from targets import Row

_SIDES = (1, 2, 3, 4, 6, 8, 16, 32, 64)


def _filled(structure: Any, dtype: str) -> Any:
    csr = sparse.csr_array(structure, dtype=dtype)
    csr.eliminate_zeros()
    csr.sort_indices()
    csr.data = random_values((csr.nnz,), dtype)
    return csr


def _mesh(sides: tuple[int, ...], unknowns: int) -> Any:
    """Nodes on a grid, each joined to those around it."""
    mesh: Any = np.ones((unknowns, unknowns))
    for side in sides:
        mesh = sparse.kron(sparse.csr_array(np.tri(side, k=1) - np.tri(side, k=-2)), mesh, "csr")
    return _filled(mesh, "float64")


def _layer(shape: tuple[int, int], block: tuple[int, int], density: float, kept: float) -> Any:
    """A layer's weights, pruned first by blocks and then by elements."""
    mask = np.kron(tm.Pattern.random(shape, block, density).to_mask(), np.ones(block, bool))
    return _filled(mask & (np.random.default_rng(0).random(shape) < kept), "float32")


def _unfitted() -> Iterator[tuple[str, Any, tuple[int, ...]]]:
    for sides, unknowns in (
        ((90, 90), 1),
        ((70, 70), 2),
        ((14, 14, 14), 3),
        ((50, 50), 4),
        ((40, 40), 5),
        ((30, 30), 6),
    ):
        yield f"mesh {sides}, {unknowns} unknowns", _mesh(sides, unknowns), (1, 32)
    for block, density, kept in (
        ((2, 2), 0.1, 1),
        ((4, 1), 0.1, 1),
        ((8, 8), 0.15, 0.7),
        ((16, 16), 0.2, 0.4),
        ((32, 32), 0.1, 0.9),
        ((1, 16), 0.1, 1),
    ):
        yield f"layer {block}, {kept:.0%} full", _layer((1536, 768), block, density, kept), (1, 192)


def blocks(bench: Bench, _data: Path | None) -> Iterator[Row]:
    """Tests the choice of block, on kinds of matrix that the cost model was not fitted to."""
    losses = []
    for name, csr, sizes in _unfitted():
        for size in sizes:
            auto = tm.BlockMatrix.from_scipy(csr, size=size)
            product = Product(bench, auto, size, csr=csr)
            for side in _SIDES:
                w = tm.BlockMatrix.from_scipy(csr, side)
                # No kernel is eight times as fast as another.
                if w.pattern.block != auto.pattern.block and w.values.size < 8 * csr.nnz:
                    product.add_native(f"block {side}", "tilemul", w)
            losses.append(1 / product.time(f"{name}, size {size}").speedup(OURS, "block"))
    case = f'{len(losses)} unfitted cases: {{}} time of `block="auto"` over the best block'
    yield Row(case.format("mean"), [statistics.geometric_mean(losses)], 1.1, is_ceiling=True)
    yield Row(case.format("worst"), [max(losses)])


def _with_effort(bench: Bench, name: str, csr: Any, size: int, dense_first: bool) -> float:
    w = tm.BlockMatrix.from_scipy(csr, size=size)
    product = Product(bench, w, size, dense_first, csr)
    product.add_native("measured", "measured", w)
    return product.time(f"{name}, effort").time_ratio(OURS, "measured")


def _regrouped_speeds(cases: list[tuple[Any, int]]) -> list[float]:
    """The measured speed after regrouping, for each case that the planner tries to regroup."""
    findings = (
        tm.BlockMatrix.from_scipy(csr, size=size).bind(size, effort="measure").plan.report().details
        for csr, size in cases
    )
    return [speed for each in findings if (speed := each["measured"].get("regrouped_speed"))]


def effort(bench: Bench, data: Path | None) -> Iterator[Row]:
    mesh = _mesh((40, 40, 40), 1)
    order = np.random.default_rng(0).permutation(mesh.shape[0])
    shuffled = _filled(mesh[order][:, order], "float64")
    case = "a shuffled mesh of 64,000 nodes, size 32"
    for speed in _regrouped_speeds([(shuffled, 32)]):
        yield Row(f"{case}: speed of regrouped rows", [speed])
    if data is None:
        return
    real = [
        (path.stem, _filled(tm.read(path, 1).to_scipy(), dtype), size)
        for glob, dtype, size in (
            ("pruned/*.smtx", "float32", 256),
            ("suitesparse/*.mtx", "float64", 32),
        )
        for path in files(data, glob)
    ]
    if speeds := _regrouped_speeds([(csr, size) for _, csr, size in real]):
        case = f"{len(speeds)} real matrices: {{}} speed of regrouped rows"
        yield Row(case.format("mean"), [statistics.geometric_mean(speeds)])
        yield Row(case.format("best"), [max(speeds)])
    gains = [
        statistics.geometric_mean(_with_effort(bench, *each, first) for each in real)
        for first in BOTH
    ]
    yield Row('real matrices: mean speed of `effort="measure"` over the default', gains)
