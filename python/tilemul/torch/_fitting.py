"""Choosing one layer's blocks, and refitting their weights, by ADMM."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tilemul._base.arguments import Sides
from tilemul.torch._affine import product, product_type
from tilemul.torch._tape import Sample

_CHUNK_ROWS = 2048
_STEPS = 20
# The mask shrinks during this many of the steps. The remaining steps only refit.
_TIGHTENING = 14
# The strength of the pull towards the original weights, and ADMM's first and last penalty. Both are
# for inputs that are scaled to a variance of 1.
_RIDGE = 0.1
_PENALTIES = 0.3, 3.0


class Moments(NamedTuple):
    """Weighted means of a layer's inputs x, its output errors e, and their outer products.

    The errors are those that remain if the layer keeps its original weight.
    """

    x: Tensor
    e: Tensor
    xx: Tensor
    """The covariance of the inputs. `ex` is centred too."""
    ex: Tensor


def _chunks(samples: Iterable[Sample], weight: Tensor) -> Iterator[list[Tensor]]:
    """Yields inputs, errors and row weights, in chunks large enough for a fast product.

    Rows with a weight of zero are left out.
    """
    parts: list[tuple[Tensor, ...]] = []
    for x, weights, input_drift, residual_drift in samples:
        error = product(input_drift, weight.T)
        if residual_drift is not None:
            error += residual_drift
        parts.append(tuple(each[weights > 0] for each in (x, error, weights)))
        if sum(len(part[0]) for part in parts) >= _CHUNK_ROWS:
            yield [torch.cat(each) for each in zip(*parts, strict=True)]
            parts = []
    if any(len(part[0]) for part in parts):
        yield [torch.cat(each) for each in zip(*parts, strict=True)]


def moments_of(samples: Iterable[Sample], weight: Tensor) -> Moments | None:
    """Accumulates the samples' moments. Returns None if no row has a positive weight."""
    outputs, inputs = weight.shape
    shapes = inputs, outputs, (inputs, inputs), (outputs, inputs)
    sums = Moments(*(torch.zeros(each, device=weight.device) for each in shapes))
    mass, shift, dtype = 0.0, None, product_type(weight)
    for x, error, weights in _chunks(samples, weight):
        # Centre roughly first, since beside a large mean rounding would hide the variation.
        shift = weights @ x / weights.sum() if shift is None else shift
        x -= shift
        mass += float(weights.sum())
        sums.x.add_(weights @ x)
        sums.e.add_(weights @ error)
        x, error = (each.mul_(weights.sqrt()[:, None]).to(dtype) for each in (x, error))
        sums.xx.add_(x.T @ x)
        sums.ex.add_(error.T @ x)
    if shift is None:
        return None
    x, e, xx, ex = (each.div_(mass) for each in sums)
    return Moments(x + shift, e, xx.addr_(x, x, alpha=-1), ex.addr_(e, x, alpha=-1))


def block_sums(matrix: Tensor, block: Sides) -> Tensor:
    (rows, cols), (height, width) = matrix.shape, block
    if rows % height or cols % width:
        matrix = nn.functional.pad(matrix, (0, -cols % width, 0, -rows % height))
    bands = matrix.unflatten(0, (-1, height)).sum(1) if height > 1 else matrix
    return bands.unflatten(1, (-1, width)).sum(2) if width > 1 else bands


def _largest(scores: Tensor, count: int) -> Tensor:
    """A mask of the `count` largest scores. NumPy selects several times as fast as PyTorch."""
    flat = scores.flatten()
    if count >= len(flat):
        return torch.ones_like(scores, dtype=torch.bool)
    limit = float(np.partition(flat.cpu().numpy(), -count - 1)[-count - 1])
    mask = flat > limit
    if missing := count - int(mask.count_nonzero()):
        mask[(flat == limit).nonzero()[:missing]] = True
    return mask.view(scores.shape)


def _spread(mask: Tensor, block: Sides, shape: torch.Size) -> Tensor:
    wide = mask.repeat_interleave(block[1], 1) if block[1] > 1 else mask
    return (wide.repeat_interleave(block[0], 0) if block[0] > 1 else wide)[: shape[0], : shape[1]]


def _eigenbasis(moments: Moments) -> tuple[Tensor, Tensor, Tensor]:
    """The inputs' deviations, and the eigenvalues and eigenvectors of their damped correlations."""
    variances = moments.xx.diagonal().clamp(min=0)
    # Pruning leaves many inputs constant, and their apparent variance is only rounding error.
    squares = variances + moments.x.square()
    scales = (variances + 1e-4 * squares.median() + 1e-7 * squares.mean() + 1e-20).sqrt()
    correlations = moments.xx / scales / scales[:, None]
    correlations.masked_fill_(correlations.abs() < 1e-6, 0).diagonal().add_(_RIDGE)
    try:
        spectrum, basis = torch.linalg.eigh(correlations)
    except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
        spectrum, basis = torch.linalg.eigh(correlations.double())
    return scales, spectrum.float().clamp(min=_RIDGE), basis.to(product_type(basis))


def fit(
    weight: Tensor,
    moments: Moments,
    metric: tuple[Tensor, Tensor, Tensor],
    block: Sides,
    count: int,
    allowed: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Fits a weight with `count` blocks to minimise the error by `metric`. Also returns its mask.

    `allowed` marks the elements that may be used. The problem is solved with scaled rows and
    columns, in the eigenbasis of the inputs' covariance, so that a new penalty needs no new
    factorisation.
    """
    row_scales, directions, gains = metric
    col_scales, spectrum, basis = _eigenbasis(moments)
    scales = row_scales[:, None] * col_scales
    original = weight * scales
    pull = product(moments.ex * (row_scales[:, None] / col_scales), basis)
    stiffer = (1 + gains[:, None]) * spectrum
    blocks = None if allowed is None else block_sums(allowed.float(), block) > 0
    start = block_sums(weight, block).numel() if blocks is None else int(blocks.sum())

    sparse, dual, mask = original, torch.zeros_like(original), torch.empty(0)
    growth = (_PENALTIES[1] / _PENALTIES[0]) ** (1 / (_STEPS - 1))
    for step in range(_STEPS):
        penalty = _PENALTIES[0] * growth**step
        # ADMM's dense step: minimise the error plus the penalised distance from this point.
        point = sparse - dual
        slope = torch.addcmul(pull, product(point - original, basis), spectrum, value=-1)
        plain = 1 / (spectrum + penalty)
        extra = product(directions.T, slope) * ((1 + gains[:, None]) / (stiffer + penalty) - plain)
        move = slope.mul_(plain).add_(product(directions, extra))
        wanted = product(move, basis.T).add_(sparse)
        if step < _TIGHTENING:
            scores = block_sums((wanted if allowed is None else wanted * allowed).square(), block)
            spare = round((start - count) * (1 - (step + 1) / _TIGHTENING) ** 3)
            mask = _largest(scores if blocks is None else scores.where(blocks, -1), count + spare)
            kept = _spread(mask, block, weight.shape)
            kept = (kept if allowed is None else kept & allowed).float()
        sparse = wanted * kept
        dual = wanted.sub_(sparse).div_(growth)
    return sparse / scales, mask
