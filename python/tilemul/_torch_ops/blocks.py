"""Moves values between patterns and dense tensors, with PyTorch operations on their own device."""

from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from tilemul._torch_ops.indices import NO_GROUPS, Indices, indptr_length


class Coordinates(NamedTuple):
    """The position of each stored element. The fields broadcast to [blocks, *block]."""

    groups: Tensor
    rows: Tensor
    cols: Tensor
    is_present: Tensor
    """False outside the masks of partial blocks, and in the padding of edge blocks."""


def _rows_and_cols(pattern: Indices, device: torch.device) -> tuple[Tensor, Tensor]:
    """The block row, counted through all groups, and the block column of each block."""
    numbers = torch.arange(pattern.indices.shape[0], device=device)
    starts = pattern.indptr[: indptr_length(pattern.layout)].to(device)
    block_rows = torch.searchsorted(starts, numbers, right=True) - 1
    return block_rows, pattern.indices.to(device).long()


def _has_masks(pattern: Indices) -> bool:
    return pattern.indptr.shape[0] > indptr_length(pattern.layout)


def _masks(pattern: Indices, device: torch.device) -> Tensor:
    """Whether each stored element is in its block's mask, as booleans [blocks, *block]."""
    count, (height, width) = pattern.indices.shape[0], pattern.layout[2:4]
    octets = pattern.indptr[indptr_length(pattern.layout) :].to(device, copy=True).view(torch.uint8)
    places = torch.arange(8, dtype=torch.uint8, device=device)
    bits = (octets[:, None] >> places & 1).flatten().bool()
    is_partial, rest = bits[:count], bits[(count + 63) // 64 * 64 :]
    partial = rest[: rest.shape[0] // (height * width) * height * width].view(-1, height, width)
    return torch.cat([partial.new_ones(1, height, width), partial])[
        is_partial.cumsum(0) * is_partial
    ]


def coordinates(pattern: Indices, device: torch.device) -> Coordinates:
    rows, cols, height, width, _ = pattern.layout
    per_group = cast(int, torch.sym_max((rows + height - 1) // height, 1))
    block_rows, block_cols = (each.view(-1, 1, 1) for each in _rows_and_cols(pattern, device))
    row = block_rows % per_group * height + torch.arange(height, device=device).view(-1, 1)
    col = block_cols * width + torch.arange(width, device=device)
    is_present = (row < rows) & (col < cols)
    if _has_masks(pattern):
        is_present = is_present & _masks(pattern, device)
    return Coordinates(block_rows // per_group, row, col, is_present)


def gather_blocks(dense: Tensor, pattern: Indices) -> Tensor:
    """The values that `dense`, [..., (groups,) rows, cols], has on the pattern."""
    groups, rows, cols, is_present = coordinates(pattern, dense.device)
    stacked = dense.unsqueeze(-3) if pattern.layout[4] == NO_GROUPS else dense
    last_row, last_col = (side - 1 for side in pattern.layout[:2])
    found = stacked[..., groups, rows.clamp(max=last_row), cols.clamp(max=last_col)]
    return found.where(is_present, 0)


def gather_factors(dense: Tensor, values: Tensor, pattern: Indices, transposed: bool) -> Tensor:
    """Like `gather_blocks`, but broadcasts `dense` to one matrix, and promotes it with `values`."""
    rows, cols, _, _, groups = pattern.layout
    factors = dense.to(values.device, torch.result_type(values, dense))
    stored = factors.expand(cols, rows).mT if transposed else factors.expand(rows, cols)
    return gather_blocks(stored if groups == NO_GROUPS else stored.expand(groups, -1, -1), pattern)


def gather_diagonal(diagonal: Tensor, pattern: Indices, offset: int) -> Tensor:
    """Like `gather_blocks`, for a matrix whose only elements are those at (i, i + offset).

    `diagonal` holds them, as [..., (groups,) length].
    """
    groups, rows, cols, is_present = coordinates(pattern, diagonal.device)
    diagonal = torch.nn.functional.pad(diagonal, (0, 1))
    stacked = diagonal.unsqueeze(-2) if pattern.layout[4] == NO_GROUPS else diagonal
    found = stacked[..., groups, rows.minimum(cols).clamp(max=diagonal.shape[-1] - 1)]
    return found.where(is_present & (cols - rows == offset), 0)


def scatter_blocks(values: Tensor, pattern: Indices) -> Tensor:
    """The dense matrix that `values` stand for. Groups and batches are not supported."""
    rows, cols, height, width, _ = pattern.layout
    if _has_masks(pattern):
        values = values.where(_masks(pattern, values.device), 0)
    grid = values.new_zeros(-(-rows // height), -(-cols // width), height, width)
    blocks = grid.index_put(_rows_and_cols(pattern, values.device), values)
    return blocks.transpose(1, 2).flatten(2).flatten(0, 1)[:rows, :cols].contiguous()


def without_absent(values: Tensor, pattern: Indices) -> Tensor:
    """Returns `values` with zeros in absent elements, and in the padding of edge blocks."""
    rows, cols, height, width, _ = pattern.layout
    if rows % height == cols % width == 0 and not _has_masks(pattern):
        return values
    return values.where(coordinates(pattern, values.device).is_present, 0)


def move_blocks(values: Tensor, old: Indices, new: Indices) -> Tensor:
    """Moves values to another pattern of the same shape and block. New elements are zero."""
    places = (_rows_and_cols(each, each.indices.device) for each in (old, new))
    old_keys, new_keys = ((rows << 32 | cols).numpy() for rows, cols in places)
    _, *numbers = np.intersect1d(old_keys, new_keys, assume_unique=True, return_indices=True)
    sources, targets = (torch.as_tensor(each, device=values.device) for each in numbers)
    kept = without_absent(values, old).index_select(0, sources)
    moved = values.new_zeros(len(new_keys), *new.layout[2:4]).index_copy_(0, targets, kept)
    return without_absent(moved, new)
