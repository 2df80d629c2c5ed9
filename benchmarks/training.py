"""A training step of DistilBERT's linear layers: the forward pass and both gradients."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

import tilemul as tm
from cases import ONEDNN, OURS, Bench, random_values, with_values
from targets import Row
from tilemul._base.dtypes import NumPyArray
from tilemul.torch import BlockSparseLinear

SHAPES = *[(768, 768)] * 4, (3072, 768), (768, 3072)
TOKENS, BLOCK, DENSITY = 512, 4, 0.2
Action = Callable[[], object]


def _autograd(layer: torch.nn.Module, x: NumPyArray, dy: NumPyArray) -> Action:
    leaf = torch.from_numpy(x).requires_grad_()
    inputs = leaf, *layer.parameters()
    return lambda: torch.autograd.grad(layer(leaf), inputs, torch.from_numpy(dy))


def _products(bench: Bench, shape: tuple[int, int], seed: int) -> dict[str, list[Action]]:
    """tilemul reads live values. oneDNN has one operand of each product packed in advance."""
    p = tm.Pattern.random(shape, BLOCK, DENSITY, seed)
    w, dw = with_values(p), with_values(p)
    x, dx, y, dy = (random_values((TOKENS, shape[side])) for side in (1, 1, 0, 0))
    ours: list[Action] = [
        partial(tm.matmul, x, w.T, out=y),
        partial(tm.matmul, dy, w, out=dx),
        partial(tm.sampled_matmul, dy.T, x, p, out=dw),
    ]
    dense, results = w.to_dense(), [run() for run in ours]
    for result, expected in zip(
        (*results[:2], dw.to_dense()),
        (x @ dense.T, dy @ dense, dy.T @ x * p.to_elements()),
        strict=True,
    ):
        np.testing.assert_allclose(np.asarray(result), expected, atol=1e-5 * abs(expected).max())
    theirs = [
        bench.library.product("onednn", tm.BlockMatrix.from_dense(fixed, 1), other, dense_first)
        for fixed, other, dense_first in ((dense, x, True), (dense.T, dy, True), (dy.T, x, False))
    ]
    return {
        OURS: ours,
        ONEDNN: [run for run in theirs if run is not None],
        "sparse layers": [_autograd(BlockSparseLinear(p), x, dy)],
        "dense layers": [_autograd(torch.nn.Linear(*shape[::-1]), x, dy)],
    }


def _run_all(actions: list[Action]) -> None:
    for run in actions:
        run()


def training(bench: Bench, _data: Path | None) -> Iterator[Row]:
    layers = [_products(bench, shape, seed) for seed, shape in enumerate(SHAPES)]
    steps = {
        name: partial(_run_all, [run for layer in layers for run in layer[name]])
        for name, runs in layers[0].items()
        if runs
    }
    gigaflop = 6e-9 * TOKENS * DENSITY * sum(rows * cols for rows, cols in SHAPES)
    result = bench.time("a training step", gigaflop, dict(steps))
    case = "a training step of DistilBERT's linear layers, 4x4 at 20%"
    if ONEDNN in steps:
        yield Row(f"{case}: speed over oneDNN", [result.time_ratio(ONEDNN, OURS)], 2.5)
        yield Row(
            "the same through autograd: speed over oneDNN",
            [result.time_ratio(ONEDNN, "sparse layers")],
            2.5,
        )
    yield Row(
        "the same through autograd: speed over nn.Linear",
        [result.time_ratio("dense layers", "sparse layers")],
    )
