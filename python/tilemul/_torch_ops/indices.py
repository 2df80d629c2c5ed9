"""A pattern as operators take it: two index tensors and five integers."""

import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tilemul._base import _core
from tilemul._base.arguments import index_array
from tilemul._interop import compat

NO_GROUPS = -1


class Indices(NamedTuple):
    indptr: Tensor
    """The pattern's `indptr`, followed by its masks as 64-bit words if any block is partial."""
    indices: Tensor
    layout: Sequence[int]
    """(rows, cols, block height, block width, groups or NO_GROUPS)."""


def indptr_length(layout: Sequence[int]) -> int:
    """The length of `indptr` without the masks that may follow it."""
    rows, _, height, _, groups = layout
    return (1 if groups == NO_GROUPS else groups) * ((rows + height - 1) // height) + 1


class _Known(NamedTuple):
    """The pattern that an `indices` tensor last described. No field may keep that tensor alive."""

    layout: tuple[int, ...]
    pattern: _core.Pattern
    own_indptr: Tensor | None


_tensors: weakref.WeakKeyDictionary[_core.Pattern, Indices] = weakref.WeakKeyDictionary()
# The key is the id of the `indices` tensor.
_patterns: dict[int, _Known] = {}


def _remember(indices: Tensor, known: _Known) -> None:
    if id(indices) not in _patterns:
        weakref.finalize(indices, _patterns.pop, id(indices), None)
    _patterns[id(indices)] = known


def _new_indices(pattern: _core.Pattern) -> Indices:
    """Copies the index arrays, so that a write to the tensors cannot change the pattern."""
    groups = NO_GROUPS if pattern.groups is None else pattern.groups
    layout = (*pattern.shape, *pattern.block, groups)
    # Autograd may keep these, so they must be ordinary tensors even in a trace or inference mode.
    with torch.inference_mode(False), compat.disable_dispatch_modes():
        indptr = torch.from_numpy(np.concatenate([pattern.indptr, pattern.masks.view(np.int64)]))
        indices = torch.from_numpy(pattern.indices.copy())
    # A second handle, since holding `pattern` itself would keep its entry in `_tensors` alive.
    _remember(indices, _Known(layout, _core.Pattern(pattern), indptr))
    return Indices(indptr, indices, layout)


def indices_of(pattern: _core.Pattern) -> Indices:
    """Returns the pattern's index tensors, which are the same for as long as the pattern lives."""
    return _tensors.get(pattern) or _tensors.setdefault(pattern, _new_indices(pattern))


def pattern_of(indptr: Tensor, indices: Tensor, layout: Sequence[int]) -> _core.Pattern:
    """Returns the pattern that the index tensors describe.

    A tensor can change unnoticed, so its contents are compared with the cached pattern on every
    call. Only the tensors from `indices_of` skip that check, since no user holds them.
    """
    layout = tuple(layout)
    known = _patterns.get(id(indices))
    if known and known.layout != layout:
        known = None
    if known and known.own_indptr is indptr:
        return known.pattern
    rows, cols, height, width, groups = layout
    words = index_array(indptr.cpu().numpy(), np.int64, "indptr")
    # An impossible block gets its own error below.
    length = indptr_length(layout) if height > 0 else 0
    starts, masks = words[:length], words[length:].view(np.uint64)
    columns = index_array(indices.cpu().numpy(), np.int32, "indices")
    if known and known.pattern.has_indices(starts, columns, masks):
        return known.pattern
    pattern = _core.Pattern.from_bsr(
        starts, columns, (height, width), (rows, cols), None if groups == NO_GROUPS else groups
    )
    if masks.size:
        pattern = pattern.with_masks(masks)
    _remember(indices, _Known(layout, pattern, None))
    return pattern
