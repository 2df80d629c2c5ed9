"""FlexAttention's BlockMask as a pattern."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilemul._base.arguments import Sides
from tilemul._core import DTypeError, PatternError, ShapeError
from tilemul._pattern import Pattern

_ABSENT, _PARTIAL, _WHOLE = range(3)
_LONGEST_SIDE = 1024
# The most elements in one call of the mask function, whose temporaries may take eight bytes each.
_MOST_ELEMENTS = 1 << 22


def is_block_mask(value: object) -> bool:
    flex = sys.modules.get("torch.nn.attention.flex_attention")
    return flex is not None and isinstance(value, flex.BlockMask)


def _kinds(mask: Any, grid: Sides) -> NDArray[np.uint8]:
    """Whether each block is absent, partial or whole: [sequences, heads, block rows, columns]."""
    kinds = np.full((*mask.kv_num_blocks.shape[:2], *grid), _ABSENT, np.uint8)
    for kind, counts, columns in (
        (_PARTIAL, mask.kv_num_blocks, mask.kv_indices),
        (_WHOLE, mask.full_kv_num_blocks, mask.full_kv_indices),
    ):
        if counts is None:
            continue
        counts, columns = (each[:, :, : grid[0]].cpu().numpy() for each in (counts, columns))
        is_listed = np.arange(columns.shape[-1]) < counts[..., None]
        listed = columns[is_listed]
        if (wrong := listed[(listed < 0) | (listed >= grid[1])]).size:
            raise PatternError(f"the BlockMask lists key block {wrong[0]}, but there are {grid[1]}")
        kinds[*np.nonzero(is_listed)[:3], listed] = kind
    return kinds


def _evaluate(mask: Any, places: NDArray[np.int64], block: Sides, shared: Sides) -> NDArray[Any]:
    """Runs the mask function on the blocks at `places`: [blocks, sequences, heads, *block].

    `shared` counts the sequences and heads that have the same block lists. The function may still
    differ between them. If it does not depend on one of those axes, that axis has length 1.
    """
    import torch

    from tilemul._torch_ops.mask_functions import on_grids

    device = mask.kv_indices.device
    firsts = torch.as_tensor(places * (1, 1, *block), device=device).unbind(1)
    sequences, heads, queries, keys = (
        first[:, None] + torch.arange(count, device=device)
        for first, count in zip(firsts, (*shared, *block), strict=True)
    )
    last_query, last_key = (length - 1 for length in mask.seq_lengths)
    flags = on_grids(
        mask.mask_mod, sequences, heads, queries.clamp(max=last_query), keys.clamp(max=last_key)
    )
    if flags.dtype != torch.bool:
        raise DTypeError(f"the BlockMask's function gives {flags.dtype}; expected booleans")
    distinct = (slice(None if flags.stride(axis) else 1) for axis in (1, 2))
    found: NDArray[Any] = flags[:, *distinct].cpu().numpy()
    return found


def _packed(flags: NDArray[np.bool_]) -> NDArray[np.uint8]:
    octets = np.packbits(flags, axis=None, bitorder="little")
    return np.pad(octets, (0, -octets.size % 8))


def pattern_of(mask: Any, shape: tuple[int, ...]) -> tuple[Pattern, bool]:
    """Returns the pattern for scores of `shape`, and whether each sequence has its own groups.

    Nothing is cached, since the mask function may read tensors that change.
    """
    batch, heads, queries, keys = shape
    leading = tuple(mask.kv_num_blocks.shape[:-1])
    if (
        len(leading) != 2
        or leading[0] not in (1, batch)
        or leading[1] not in (1, heads)
        or tuple(mask.seq_lengths) != (queries, keys)
    ):
        raise ShapeError(
            f"the BlockMask has shape {[*leading, *mask.seq_lengths]}; expected "
            f"[{batch} or 1, {heads} or 1, {queries}, {keys}]"
        )
    block = min(mask.BLOCK_SIZE[0], max(queries, 1)), min(mask.BLOCK_SIZE[1], max(keys, 1))
    if max(block) > _LONGEST_SIDE:
        raise PatternError(
            f"the BlockMask has BLOCK_SIZE {mask.BLOCK_SIZE}; expected at most {_LONGEST_SIDE}"
        )
    if 0 in shape:
        return Pattern.random((queries, keys), block, 0), False
    kinds = _kinds(mask, (-(-queries // block[0]), -(-keys // block[1])))
    places = np.argwhere(kinds == _PARTIAL)
    step = max(1, _MOST_ELEMENTS // (block[0] * block[1]))
    shared = batch // leading[0], heads // leading[1]
    pieces = [
        _evaluate(mask, places[at : at + step], block, shared) for at in range(0, len(places), step)
    ]
    flags = np.concatenate(pieces) if pieces else np.empty((0, 1, 1, *block), np.bool_)

    groups = np.broadcast_shapes(leading, flags.shape[1:3])
    numbers = np.zeros(kinds.shape, np.int32)
    numbers[kinds == _PARTIAL] = np.arange(len(places))
    kinds = np.broadcast_to(kinds, (*groups, *kinds.shape[2:]))
    stacked = kinds.reshape(-1, *kinds.shape[2:])
    pattern = Pattern.from_mask(
        stacked[0] if len(stacked) == 1 else stacked, block, (queries, keys)
    )
    if len(places):
        sequence, head, *_ = at = np.nonzero(kinds == _PARTIAL)
        own = flags[
            np.broadcast_to(numbers, kinds.shape)[at],
            sequence % flags.shape[1],
            head % flags.shape[2],
        ]
        is_partial = kinds[kinds != _ABSENT] == _PARTIAL
        pattern = pattern._with_masks(np.concatenate([_packed(is_partial), _packed(own)]))
    return pattern, groups[0] > 1
