"""Values to and from dense tensors and other patterns, on their own device."""

from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from tilemul._torch_ops.indices import NO_GROUPS, Indices


class Coordinates(NamedTuple):
    """Of each stored element; they broadcast to [blocks, block rows, block cols]."""

    groups: Tensor
    rows: Tensor
    cols: Tensor
    is_inside: Tensor
    """False in the padding of edge blocks."""


def _rows_and_cols(pattern: Indices, device: torch.device) -> tuple[Tensor, Tensor]:
    """The block row, counted through all groups, and the block column of each block."""
    numbers = torch.arange(pattern.indices.shape[0], device=device)
    block_rows = torch.searchsorted(pattern.indptr.to(device), numbers, right=True) - 1
    return block_rows, pattern.indices.to(device).long()


def coordinates(pattern: Indices, device: torch.device) -> Coordinates:
    rows, cols, height, width, _ = pattern.layout
    per_group = cast(int, torch.sym_max((rows + height - 1) // height, 1))
    block_rows, block_cols = (each.view(-1, 1, 1) for each in _rows_and_cols(pattern, device))
    row = block_rows % per_group * height + torch.arange(height, device=device).view(-1, 1)
    col = block_cols * width + torch.arange(width, device=device)
    return Coordinates(block_rows // per_group, row, col, (row < rows) & (col < cols))


def gather_blocks(dense: Tensor, pattern: Indices) -> Tensor:
    """The values that `dense`, [..., (groups,) rows, cols], has on the pattern."""
    groups, rows, cols, is_inside = coordinates(pattern, dense.device)
    stacked = dense.unsqueeze(-3) if pattern.layout[4] == NO_GROUPS else dense
    last_row, last_col = (side - 1 for side in pattern.layout[:2])
    found = stacked[..., groups, rows.clamp(max=last_row), cols.clamp(max=last_col)]
    return found.where(is_inside, 0)


def gather_diagonal(diagonal: Tensor, pattern: Indices) -> Tensor:
    """The same for a diagonal matrix, [..., (groups,) length]."""
    groups, rows, cols, is_inside = coordinates(pattern, diagonal.device)
    stacked = diagonal.unsqueeze(-2) if pattern.layout[4] == NO_GROUPS else diagonal
    found = stacked[..., groups, rows.clamp(max=diagonal.shape[-1] - 1)]
    return found.where(is_inside & (rows == cols), 0)


def scatter_blocks(values: Tensor, pattern: Indices) -> Tensor:
    """The dense matrix of one set of values without groups."""
    rows, cols, height, width, _ = pattern.layout
    grid = values.new_zeros(-(-rows // height), -(-cols // width), height, width)
    blocks = grid.index_put(_rows_and_cols(pattern, values.device), values)
    return blocks.transpose(1, 2).flatten(2).flatten(0, 1)[:rows, :cols].contiguous()


def without_padding(values: Tensor, pattern: Indices) -> Tensor:
    """With zeros in the padding of edge blocks."""
    rows, cols, height, width, _ = pattern.layout
    if rows % height == cols % width == 0:
        return values
    return values.where(coordinates(pattern, values.device).is_inside, 0)


def move_blocks(values: Tensor, old: Indices, new: Indices) -> Tensor:
    """The values on another pattern of the same layout. New blocks are zero."""
    places = (_rows_and_cols(each, each.indices.device) for each in (old, new))
    old_keys, new_keys = ((rows << 32 | cols).numpy() for rows, cols in places)
    _, *numbers = np.intersect1d(old_keys, new_keys, assume_unique=True, return_indices=True)
    sources, targets = (torch.as_tensor(each, device=values.device) for each in numbers)
    kept = without_padding(values, old).index_select(0, sources)
    return values.new_zeros(len(new_keys), *new.layout[2:4]).index_copy_(0, targets, kept)
