"""A pattern as operators take it: two index tensors and five integers."""

import weakref
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from tilemul._matrix import BlockMatrix
from tilemul._pattern import Pattern

NO_GROUPS = -1

_patterns = WeakTensorKeyDictionary()


class Indices(NamedTuple):
    indptr: Tensor
    indices: Tensor
    layout: Sequence[int]
    """Rows and columns of the matrix and of a block, and the groups or NO_GROUPS."""


class _Known(NamedTuple):
    """What an `indices` tensor last stood for. Nothing here may keep that tensor alive."""

    layout: tuple[int, ...]
    pattern: Pattern
    owner: weakref.ref[Pattern] | None = None


def indices_of(pattern: Pattern) -> Indices:
    """New tensors, so that nothing that writes to them can reach the pattern."""
    groups = NO_GROUPS if pattern.groups is None else pattern.groups
    layout = (*pattern.shape, *pattern.block, groups)
    # Real tensors that autograd may keep, even if this is first called in a trace or for inference.
    with torch.inference_mode(False), torch.utils._python_dispatch._disable_current_modes():
        indptr, indices = (
            torch.from_numpy(each.copy()) for each in (pattern.indptr, pattern.indices)
        )
    _patterns[indices] = _Known(layout, Pattern(pattern._core), weakref.ref(pattern))
    return Indices(indptr, indices, layout)


def pattern_of(indptr: Tensor, indices: Tensor, layout: Sequence[int]) -> Pattern:
    """The contents are compared on every call, since a tensor can change without a trace.

    Only a pattern's own tensors are trusted, which no caller has.
    """
    layout = tuple(layout)
    known: _Known | None = _patterns.get(indices)
    if known and known.layout != layout:
        known = None
    if known and known.owner and (owner := known.owner()):
        own = owner._tensors
        if own and own.indptr is indptr and own.indices is indices:
            return owner
    starts, columns = indptr.cpu().numpy(), indices.cpu().numpy()
    is_usual = indptr.dtype == torch.int64 and indices.dtype == torch.int32 and starts.ndim == 1
    if known and is_usual and known.pattern._core.has_indices(starts, columns):
        return known.pattern
    rows, cols, height, width, groups = layout
    pattern = Pattern.from_bsr(
        starts, columns, (height, width), (rows, cols), None if groups == NO_GROUPS else groups
    )
    _patterns[indices] = _Known(layout, pattern)
    return pattern


class Coordinates(NamedTuple):
    """Of each stored element; they broadcast to [blocks, block rows, block cols]."""

    groups: Tensor
    rows: Tensor
    cols: Tensor
    is_inside: Tensor
    """False in the padding of edge blocks."""


def coordinates(
    indptr: Tensor, indices: Tensor, layout: Sequence[int], device: torch.device
) -> Coordinates:
    indptr, indices = indptr.to(device), indices.to(device)
    rows, cols, height, width, _ = layout
    per_group = cast(int, torch.sym_max((rows + height - 1) // height, 1))
    numbers = torch.arange(indices.shape[0], device=indptr.device)
    lines = torch.searchsorted(indptr, numbers, right=True).view(-1, 1, 1) - 1
    row = lines % per_group * height + torch.arange(height, device=indptr.device).view(-1, 1)
    col = indices.long().view(-1, 1, 1) * width + torch.arange(width, device=indptr.device)
    return Coordinates(lines // per_group, row, col, (row < rows) & (col < cols))


def gather_blocks(dense: Tensor, pattern: Pattern) -> Tensor:
    """The values that `dense`, [..., (groups,) rows, cols], has on the pattern."""
    groups, rows, cols, is_inside = coordinates(*pattern._indices, dense.device)
    stacked = dense.unsqueeze(-3) if pattern.groups is None else dense
    last_row, last_col = (side - 1 for side in pattern.shape)
    found = stacked[..., groups, rows.clamp(max=last_row), cols.clamp(max=last_col)]
    return found.where(is_inside, 0)


def scatter_blocks(values: Tensor, pattern: Pattern) -> Tensor:
    """The dense matrix of one set of values without groups, on their device."""
    (rows, cols), (height, width) = pattern.shape, pattern.block
    indptr, indices = (each.to(values.device) for each in pattern._indices[:2])
    numbers = torch.arange(values.shape[0], device=values.device)
    lines = torch.searchsorted(indptr, numbers, right=True) - 1
    grid = values.new_zeros(-(-rows // height), -(-cols // width), height, width)
    blocks = grid.index_put((lines, indices.long()), values)
    return blocks.transpose(1, 2).flatten(2).flatten(0, 1)[:rows, :cols].contiguous()


def without_padding(values: Tensor, pattern: Pattern) -> Tensor:
    """With zeros in the padding of edge blocks."""
    if all(side % step == 0 for side, step in zip(pattern.shape, pattern.block, strict=True)):
        return values
    return values.where(coordinates(*pattern._indices, values.device).is_inside, 0)


def move_blocks(values: Tensor, old: Pattern, new: Pattern) -> Tensor:
    """The values on another pattern, on their device. New blocks are zero."""
    # The core matches the blocks, by moving their numbers on patterns of single elements.
    old_grid, new_grid = (
        Pattern.from_bsr(p.indptr, p.indices, 1, p._core.grid) for p in (old, new)
    )
    numbers = np.arange(1.0, old.num_blocks + 1).reshape(-1, 1, 1)
    sources = BlockMatrix(old_grid, numbers).with_pattern(new_grid).values.ravel().astype(np.int64)
    (places,) = sources.nonzero()
    kept = without_padding(values, old).index_select(
        0, torch.as_tensor(sources[places] - 1, device=values.device)
    )
    moved = values.new_zeros(new.num_blocks, *new.block)
    return moved.index_copy_(0, torch.as_tensor(places, device=values.device), kept)
