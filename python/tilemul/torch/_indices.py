"""A pattern as operators take it: two index tensors and five integers."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from tilemul._pattern import Pattern

NO_GROUPS = -1

_patterns = WeakTensorKeyDictionary()


class Indices(NamedTuple):
    indptr: Tensor
    indices: Tensor
    layout: Sequence[int]
    """Rows and columns of the matrix and of a block, and the groups or NO_GROUPS."""


def indices_of(pattern: Pattern) -> Indices:
    """New tensors, so that nothing that writes to them can reach the pattern."""
    groups = NO_GROUPS if pattern.groups is None else pattern.groups
    layout = (*pattern.shape, *pattern.block, groups)
    # Real tensors that autograd may keep, even if this is first called in a trace or for inference.
    with torch.inference_mode(False), torch.utils._python_dispatch._disable_current_modes():
        indptr, indices = (
            torch.from_numpy(each.copy()) for each in (pattern.indptr, pattern.indices)
        )
    _patterns[indices] = layout, pattern
    return Indices(indptr, indices, layout)


def pattern_of(indptr: Tensor, indices: Tensor, layout: Sequence[int]) -> Pattern:
    """The contents are compared on every call, since a tensor can change without a trace."""
    starts, columns, layout = indptr.numpy(), indices.numpy(), tuple(layout)
    known: tuple[tuple[int, ...], Pattern] | None = _patterns.get(indices)
    is_usual = indptr.dtype == torch.int64 and indices.dtype == torch.int32 and starts.ndim == 1
    if known and known[0] == layout and is_usual and known[1]._core.has_indices(starts, columns):
        return known[1]
    rows, cols, height, width, groups = layout
    pattern = Pattern.from_bsr(
        starts, columns, (height, width), (rows, cols), None if groups == NO_GROUPS else groups
    )
    _patterns[indices] = layout, pattern
    return pattern


class Coordinates(NamedTuple):
    """Of each stored element; they broadcast to [blocks, block rows, block cols]."""

    groups: Tensor
    rows: Tensor
    cols: Tensor
    is_inside: Tensor
    """False in the padding of edge blocks."""


def coordinates(indptr: Tensor, indices: Tensor, layout: Sequence[int]) -> Coordinates:
    rows, cols, height, width, _ = layout
    per_group = cast(int, torch.sym_max((rows + height - 1) // height, 1))
    numbers = torch.arange(indices.shape[0], device=indptr.device)
    lines = torch.searchsorted(indptr, numbers, right=True).view(-1, 1, 1) - 1
    row = lines % per_group * height + torch.arange(height, device=indptr.device).view(-1, 1)
    col = indices.long().view(-1, 1, 1) * width + torch.arange(width, device=indptr.device)
    return Coordinates(lines // per_group, row, col, (row < rows) & (col < cols))


def gather_blocks(dense: Tensor, pattern: Pattern) -> Tensor:
    """The values that `dense`, [..., (groups,) rows, cols], has on the pattern."""
    groups, rows, cols, is_inside = coordinates(*pattern._indices)
    stacked = dense.unsqueeze(-3) if pattern.groups is None else dense
    last_row, last_col = (side - 1 for side in pattern.shape)
    found = stacked[..., groups, rows.clamp(max=last_row), cols.clamp(max=last_col)]
    return found.where(is_inside, 0)
