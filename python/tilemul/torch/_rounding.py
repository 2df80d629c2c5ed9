"""Rounding to int8 so that a layer's outputs on calibration data change least.

As in GPTQ, the columns that are rounded later make up for the rounding errors of the earlier ones.
The bias absorbs the mean error that remains.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tilemul._base.heap import release_memory
from tilemul._core import ArgumentError
from tilemul._quantized import QuantizedMatrix
from tilemul._torch_ops.blocks import gather_blocks, scatter_blocks
from tilemul.torch._batches import Batch, evaluating
from tilemul.torch._dense_layers import as_out_in
from tilemul.torch._linear import BlockSparseLinear

# The batches run again for each 512 MiB of the layers' covariances.
_MOST_ELEMENTS = 1 << 27
# Each channel's variance grows by these shares of itself and of the mean variance. That keeps the
# corrections small where the batches give little evidence.
_OWN_DAMPING, _COMMON_DAMPING = 0.1, 0.01
_PANEL = 64
_LARGEST = 127


class _Inputs:
    """The moments of one layer's inputs."""

    def __init__(self, width: int) -> None:
        self.count = 0
        self.mean, self.scatter = torch.zeros(width), torch.zeros(width, width)

    def add(self, batch: Batch, _layer: nn.Module, args: Any, kwargs: Any) -> None:
        given = args[0] if args else next(iter(kwargs.values()))
        x = given.reshape(-1, len(self.mean))[batch.is_real(given)].float()
        if len(x):
            # Centred batch by batch, since a large mean would drown the variance in float32.
            mean, total = x.mean(0), self.count + len(x)
            x, step = x - mean, mean - self.mean
            self.scatter.addmm_(x.T, x).addr_(step, step, alpha=self.count * len(x) / total)
            self.mean, self.count = self.mean + step * (len(x) / total), total


def _compensated(exact: Tensor, present: Tensor, moments: Tensor) -> Tensor:
    """Integers near `exact`, (in, out), with a small error under the inputs' `moments`."""
    order = moments.diagonal().argsort(descending=True, stable=True)
    exact, limits = exact[order], present[order] * _LARGEST
    # moments = feedback @ diagonal @ feedback.T, for an upper triangle with ones on its diagonal.
    backwards = order.flip(0)
    feedback = torch.linalg.cholesky(moments[backwards][:, backwards]).flip(0, 1)
    feedback = (feedback / feedback.diagonal()).T.contiguous()
    errors = torch.empty_like(exact)
    for start in range(0, len(exact), _PANEL):
        panel = slice(start, start + _PANEL)
        targets = exact[panel].addmm(feedback[panel, :start], errors[:start])
        for j, target in enumerate(targets, start):
            target.addmv_(errors[start:j].T, feedback[j, start:j])
            torch.sub(exact[j], target.round_().clamp_(-limits[j], limits[j]), out=errors[j])
    return (exact - errors).round()[order.argsort()]


def _refined(
    layer: Any, nearest: QuantizedMatrix, inputs: _Inputs, has_bias: bool
) -> tuple[QuantizedMatrix, Tensor]:
    """Rounds with error compensation.

    Returns the matrix, and each output's remaining mean error.
    """
    indices, scales = nearest.pattern._indices, torch.tensor(nearest.scales)
    weight = as_out_in(layer, layer.weight)
    if isinstance(layer, BlockSparseLinear):
        weight = scatter_blocks(layer.values, indices)
    exact = (weight.float() / scales.where(scales > 0, 1)[:, None]).T
    best = scatter_blocks(torch.tensor(nearest.values).float(), indices).T
    moments = inputs.scatter.div_(inputs.count)
    if not has_bias:
        moments.addr_(inputs.mean, inputs.mean)
    if (variances := moments.diagonal()).any():
        variances.add_(_OWN_DAMPING * variances + _COMMON_DAMPING * variances.mean())
        # Weights that are zero stay so, whether they were pruned in blocks or one by one.
        found = _compensated(exact, (exact != 0).float(), moments)
        # Absent weights cannot compensate, so plain rounding may be better for a sparse row.
        before, after = (((moments @ (exact - q)) * (exact - q)).sum(0) for q in (best, found))
        best = found.where(after < before, best)
    values = gather_blocks(best.T, indices).to(torch.int8)
    return QuantizedMatrix(nearest.pattern, values, scales), inputs.mean @ (exact - best) * scales


def _groups(widths: Mapping[Any, int]) -> Iterator[dict[Any, _Inputs]]:
    group: dict[Any, _Inputs] = {}
    for layer, width in widths.items():
        if group and width**2 + sum(widths[each] ** 2 for each in group) > _MOST_ELEMENTS:
            yield group
            group = {}
        group[layer] = _Inputs(width)
    yield group


def calibrate(
    model: nn.Module,
    nearest: Mapping[Any, QuantizedMatrix],
    names: Mapping[Any, str],
    batches: Iterable[Any],
) -> tuple[dict[Any, QuantizedMatrix], dict[Any, Tensor]]:
    """Returns refined matrices and corrected biases, for the layers that the batches reach."""
    calls = [Batch(each, model, "calibration") for each in batches]
    if not calls:
        raise ArgumentError("calibration has no batch")
    parameters = [id(each) for module in model.modules() for each in module.parameters(False)]
    matrices, biases = {}, {}
    with evaluating(model):
        for group in _groups({layer: matrix.shape[1] for layer, matrix in nearest.items()}):
            for batch in calls:
                release_memory()
                with ExitStack() as hooks:
                    for layer, inputs in group.items():
                        hook = partial(inputs.add, batch)
                        hooks.enter_context(layer.register_forward_pre_hook(hook, with_kwargs=True))
                    batch.run(model)
            while group:
                release_memory()
                layer, inputs = group.popitem()
                if not inputs.scatter.isfinite().all():
                    raise ArgumentError(f"the layer {names[layer]!r} is given a NaN or an infinity")
                if inputs.count:
                    has_bias = parameters.count(id(layer.bias)) == 1
                    matrices[layer], shift = _refined(layer, nearest[layer], inputs, has_bias)
                    if has_bias:
                        biases[layer] = (layer.bias + shift).to(layer.bias.dtype)
    return matrices, biases
