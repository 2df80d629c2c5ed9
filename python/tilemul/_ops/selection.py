"""Chooses, for each call, the blocks of keys that attention visits."""

from numbers import Integral
from typing import Any

import numpy as np

from tilemul._base import _core, arguments, dtypes
from tilemul._base.arguments import Block
from tilemul._core import ArgumentError
from tilemul._interop.arrays import call_for
from tilemul._interop.call import Array, Epilogue, to_core
from tilemul._interop.integers import viewed_as
from tilemul._interop.positions import position_lists
from tilemul._interop.tensors import untraced
from tilemul._ops.attention import Causal, causal_name


def _select(q: Array, k: Array, settings: tuple[Any, ...], positions: tuple[Any, ...]) -> Array:
    call = call_for(q, k)
    inputs = call.read(q, "q"), call.read(k, "k")
    dtype = dtypes.promoted(inputs[0].dtype, inputs[1].dtype)
    queries, keys = (to_core(each.astype(dtype, copy=False)) for each in inputs)
    batch = _core.attention_shape(queries.shape, keys.shape, keys.shape)[0]
    selection = _core.Selection(*settings, *position_lists(positions, batch))

    def kernel(out: Any, _epilogue: object) -> None:
        selection.run(queries, keys, out)

    shape = selection.shape(queries.shape, keys.shape)
    words = call.run(kernel, shape, np.dtype(np.float32), (q, k), Epilogue())
    return viewed_as(words, "int32")


def select_blocks(
    q: Array,
    k: Array,
    block: Block = 64,
    keep: float | int = 0.25,
    *,
    threshold: float = 0.0,
    probes: int = 2,
    causal: Causal = None,
    scale: float | None = None,
    q_offset: Any = None,
    key_starts: Any = None,
    key_lengths: Any = None,
) -> Array:
    """For each block of queries, the blocks of keys that take the most of its attention.

    q is [B, H, Lq, D] and k [B, Hk, Lk, D]. The result is int32 [B, H, ceil(Lq / block), n], on
    their device; each list ascends and is padded with -1. It has no gradient.

    A float `keep` is a share of the blocks that a block of queries can see, and an integer is a
    count. The first block of keys always stays, and so do the queries' own blocks and their
    neighbours. Any other also goes if it has less than `threshold` of the attention, which lets
    heads that look at few places skip more. Shares are estimated from `probes` queries of each
    block, from 1 to 16. The other arguments are those of `attention`.

        blocks = tm.select_blocks(q, k, block=64, keep=0.25, causal=True)
        y = tm.attention(q, k, v, blocks=blocks, block=64, causal=True)
    """
    if isinstance(keep, bool):
        raise ArgumentError(f"keep is {keep}; expected a share or a count")
    settings = (
        arguments.block_sides(block),
        arguments.integer(keep, "keep")
        if isinstance(keep, Integral)
        else arguments.real(keep, "keep"),
        arguments.real(threshold, "threshold"),
        arguments.integer(probes, "probes"),
        causal_name(causal),
        None if scale is None else arguments.real(scale, "scale"),
    )
    return untraced(_select, q, k, settings, (q_offset, key_starts, key_lengths))
