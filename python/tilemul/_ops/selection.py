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
    dtypes.check_real({"q": inputs[0].dtype, "k": inputs[1].dtype})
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
    """Chooses, for each block of queries, the blocks of keys that get most of its attention.

    A few queries of each block, the *probes*, are scored against every key, to estimate each key
    block's share of the attention. The first block of keys is always kept, and so are the queries'
    own blocks and their neighbours. Pass the result to `attention` as `blocks`.

    Args:
        q: The queries, `[B, H, Lq, D]`.
        k: The keys, `[B, Hk, Lk, D]`.
        block: The tokens in a block, or `(queries, keys)`.
        keep: The most blocks to keep in a list. A float is a share of the blocks that the queries
            can see, and an integer is a count.
        threshold: Blocks that get less than this share of the attention are dropped too. A head
            that attends to few places then skips more blocks.
        probes: The number of probes in each block, from 1 to 16. More probes choose better, but
            take longer.
        causal: Hides the keys after a query's position, as in `attention`.
        scale: The factor for the scores. By default, `1 / sqrt(D)`.
        q_offset: The position of the first query, as an integer or `[B]`.
        key_starts: The first key that counts, as an integer or `[B]`.
        key_lengths: Where the keys end, as an integer or `[B]`.

    Returns:
        int32 `[B, H, ceil(Lq / block), n]`, on the device of `q`. Each list of key blocks ascends,
        and is padded with -1. It has no gradient.

    Raises:
        ShapeError: `q` and `k` do not fit each other.
        ArgumentError: `keep` or `probes` is out of range.

    Examples:
        >>> q, k, v = np.random.default_rng(0).standard_normal((3, 1, 2, 128, 8))
        >>> blocks = tm.select_blocks(q, k, block=16, keep=4, causal=True)
        >>> blocks.shape
        (1, 2, 8, 4)
        >>> y = tm.attention(q, k, v, blocks=blocks, block=16, causal=True)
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
