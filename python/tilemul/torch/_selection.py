"""Which blocks survive pruning."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tilemul._base import arguments
from tilemul._base.arguments import Block, Sides
from tilemul._core import ArgumentError
from tilemul._matrix import BlockMatrix
from tilemul._pattern import Pattern
from tilemul._torch_ops.blocks import without_absent
from tilemul._torch_ops.operators import sum_type

DEFAULT_BLOCK = 32
DEFAULT_SPARSITY = 0.9
CALIBRATED_BLOCK = 4
CALIBRATED_SPARSITY = 0.5


def checked_sparsity(sparsity: Any) -> float:
    share = arguments.real(sparsity, "sparsity")
    if not 0 <= share <= 1:
        raise ArgumentError(f"sparsity is {share}; it must be from 0 to 1")
    return share


def _norms(values: Tensor, axes: tuple[int, int]) -> NDArray[Any]:
    norms: Tensor = torch.linalg.vector_norm(values, dim=axes, dtype=sum_type(values.dtype))
    return norms.flatten().cpu().numpy()


def _strongest(candidates: Pattern, norms: NDArray[Any], sparsity: float) -> Pattern:
    """Keeps the blocks of largest norm, and the earlier ones in a tie.

    A NaN counts as large, so that pruning does not hide it.
    """
    rows, cols = candidates._core.grid
    count = round((1 - sparsity) * rows * cols)
    kept = np.sort(np.argsort(-np.nan_to_num(norms, nan=np.inf), kind="stable")[:count])
    indptr = np.searchsorted(kept, candidates.indptr)
    blocks = Pattern.from_bsr(indptr, candidates.indices[kept], candidates.block, candidates.shape)
    return blocks & candidates if candidates._masks.size else blocks


def prune_dense(weight: Tensor, block: Block, sparsity: float) -> Pattern:
    full = Pattern.random((weight.shape[0], weight.shape[1]), block, 1)
    (rows, cols), (height, width) = full._core.grid, full.block
    padding = 0, cols * width - weight.shape[1], 0, rows * height - weight.shape[0]
    blocks = nn.functional.pad(weight.detach(), padding).reshape(rows, height, cols, width)
    return _strongest(full, _norms(blocks, (1, 3)), sparsity)


def prune_sparse(values: Tensor, pattern: Pattern, sparsity: float) -> Pattern:
    return _strongest(
        pattern, _norms(without_absent(values.detach(), pattern._indices), (1, 2)), sparsity
    )


def nonzero_pattern(weight: Tensor, block: Sides | None) -> Pattern:
    """Exactly the elements that are not zero; without `block`, in the blocks predicted fastest."""
    is_nonzero = (weight != 0).cpu().numpy()
    if block is None:
        return BlockMatrix.from_dense(is_nonzero.astype(np.float32)).pattern
    return Pattern.from_elements(is_nonzero, block)


def why_keeps_nothing(shape: Sides, block: Sides, sparsity: float) -> str | None:
    """The reason to leave a layer that would keep no block. A sparsity of 1 may empty a layer."""
    rows, cols = Pattern.random(shape, block, 0)._core.grid
    if round((1 - sparsity) * rows * cols) > 0 or sparsity == 1:
        return None
    return _no_block(shape, block, sparsity)


def why_too_small(pattern: Pattern, sparsity: float) -> str | None:
    """Like `why_keeps_nothing`, for a pattern that is already pruned."""
    if pattern.num_blocks > 0 or sparsity == 1:
        return None
    return _no_block(pattern.shape, pattern.block, sparsity)


def _no_block(shape: Sides, block: Sides, sparsity: float) -> str:
    (rows, cols), (height, width) = shape, block
    return f"at {rows}x{cols} it would keep no block of {height}x{width} at sparsity {sparsity}"
