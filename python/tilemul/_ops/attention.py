"""Fused block-sparse attention."""

import secrets
from typing import Any, Literal, TypeAlias

import numpy as np

from tilemul._base import _core, arguments, dtypes
from tilemul._base.arguments import Block
from tilemul._core import ArgumentError
from tilemul._dispatch.operand import check_lies_on, check_not_transposed
from tilemul._interop.arrays import as_numpy, call_for
from tilemul._interop.call import Array, Epilogue, to_core
from tilemul._interop.integers import read_integers
from tilemul._interop.masks import alignment_of, as_mask, is_boolean, is_causal_bias
from tilemul._interop.positions import position_lists
from tilemul._interop.tensors import is_tensor, untraced
from tilemul._matrix import BlockMatrix
from tilemul._ops import block_masks
from tilemul._pattern import Pattern

Causal: TypeAlias = Literal["start", "end"] | bool | None


def causal_name(causal: Any) -> str:
    if causal is None or isinstance(causal, (bool, np.bool_)):
        return "at_offset" if causal else "none"
    if isinstance(causal, str) and causal in ("start", "end"):
        return causal
    raise ArgumentError(f"causal is {causal!r}; expected 'start', 'end', True or None")


def _checked_bias(p: Pattern | None, bias: BlockMatrix | None) -> BlockMatrix | None:
    if p is not None:
        if hasattr(p, "dtype") and not isinstance(p, BlockMatrix):
            raise ArgumentError(
                "the pattern is an array; expected a Pattern. Pass an array as mask="
            )
        arguments.instance(p, Pattern, "the pattern")
    if bias is None:
        return None
    check_not_transposed(arguments.instance(bias, BlockMatrix, "bias"), "bias")
    if p is None:
        return bias._cut()
    check_lies_on(bias, "bias", p, "attention")
    # `p` decides which keys are seen, so outside its kept triangle the bias must add zero.
    return bias._with_zero_triangle()


def _scores_shape(*inputs: Array) -> tuple[int, ...]:
    q, k, v = (tuple(np.shape(each)) for each in inputs)
    return (*_core.attention_shape(q, k, v)[:3], k[2])


def _from_block_mask(mask: Any, *inputs: Array) -> tuple[Pattern, bool]:
    return block_masks.pattern_of(mask, _scores_shape(*inputs))


def attention(
    q: Array,
    k: Array,
    v: Array,
    p: Pattern | Any = None,
    *,
    mask: Array = None,
    causal: Causal = None,
    window: tuple[int | None, int | None] | None = None,
    scale: float | None = None,
    bias: BlockMatrix | None = None,
    q_offset: Any = None,
    key_starts: Any = None,
    key_lengths: Any = None,
    blocks: Array = None,
    block: Block | None = None,
    sequences: Array = None,
    softcap: float | None = None,
    dropout: float = 0.0,
    seed: int | None = None,
    return_lse: bool = False,
) -> Array:
    """Computes `softmax(scale * q @ k.T + bias) @ v` over the keys that each query sees.

    The scores are never stored, and blocks of hidden keys are skipped. A query sees a key only if
    every argument that you give allows it. A query that sees no key gives zeros. With tensors,
    attention is differentiable.

    Query `i` is at *position* `q_offset + i`. The position selects its row of the pattern, and is
    what `causal` and `window` count from.

    Args:
        q: The queries, `[B, H, Lq, D]`: batch, heads, tokens and depth.
        k: The keys, `[B, Hk, Lk, D]`. H must be a multiple of Hk, and neighbouring query heads then
            share a key head.
        v: The values, `[B, Hk, Lk, Dv]`.
        p: A pattern with a row for each position and a column for each key. A query sees the keys
            that exist in its row. It has no groups, or one for each query head. It must cover all
            positions and keys, and may be larger. FlexAttention's `BlockMask` works too.
        mask: An array that broadcasts to `[B, H, Lq, Lk]`, as in PyTorch. Booleans are true where a
            query sees a key, and floats are added to the scores. It may also be a `BlockMask`.
        causal: Hides the keys after a query's position. "start" aligns the first query with the
            first key. "end" aligns the last with the last, as decoding needs. True needs `Lq == Lk`
            or a `q_offset`.
        window: `(before, after)`. A query sees only the keys from `before` tokens before its
            position to `after` tokens after it. None on either side means no limit.
        scale: The factor for the scores. By default, `1 / sqrt(D)`.
        bias: A matrix on `p` that is added to the scaled scores. Without `p`, it must have every
            element at which a query sees a key. It cannot be combined with `mask`.
        q_offset: The position of the first query, as an integer or `[B]`.
        key_starts: The first key that counts, as an integer or `[B]`. It hides padding on the left.
        key_lengths: Where the keys end, as an integer or `[B]`. It hides padding on the right.
        blocks: Lists of key blocks, for a pattern that changes with each call. Use them in place of
            `p`, `mask` and `bias`. They are int32 `[B or 1, H or Hk or 1, ceil(Lq / block), n]`, as
            `select_blocks` returns. Each block of queries has a list of the key blocks that it
            sees, in any order and padded with -1.
        block: The tokens in a block of `blocks`, or `(queries, keys)`.
        sequences: The boundaries of packed sequences, `[S + 1]` or `[B, S + 1]`, from 0 to Lk. No
            sequence sees another.
        softcap: Turns each scaled score `s` into `softcap * tanh(s / softcap)`, before a bias or a
            mask is added.
        dropout: The probability that a weight is set to zero. The others are divided by
            `1 - dropout`.
        seed: The seed for dropout. By default, tensors draw one from PyTorch's generator, and other
            arrays from the system.
        return_lse: Whether to return the log-sum-exp of each query's scores too.

    Returns:
        The output, `[B, H, Lq, Dv]`. With `return_lse`, a pair of that and the log-sum-exp,
        `[B, H, Lq]`.

    Raises:
        ShapeError: `q`, `k` and `v` do not fit each other, or `p` is too small for them.
        PatternError: `bias` has another pattern than `p`, or lacks an element that is needed.
        ArgumentError: Two options do not combine, or `causal=True` is ambiguous.
        DTypeError: An operand is complex.

    Examples:
        >>> q, k, v = np.random.default_rng(0).standard_normal((3, 1, 2, 64, 8))
        >>> p = tm.patterns.window(64, block=16, before=16)
        >>> y = tm.attention(q, k, v, p, causal=True)
        >>> y.shape
        (1, 2, 64, 8)
        >>> step = tm.attention(q[:, :, -1:], k, v, p, causal="end")  # decodes the last token
        >>> np.allclose(step, y[:, :, -1:])
        True
    """
    if (blocks is None) != (block is None):
        raise ArgumentError("blocks and block go together: the lists, and the tokens in a block")
    sides: Any = () if block is None else arguments.block_sides(block)
    cap = None if softcap is None else arguments.real(softcap, "softcap")
    chance = arguments.real(dropout, "dropout")
    seed = None if seed is None else arguments.seed(seed)
    alignment, reach = causal_name(causal), arguments.window(window)
    if isinstance(mask, Pattern):
        raise ArgumentError("mask is a Pattern; expected an array. Pass a pattern as p")
    if is_causal_bias(mask):
        if alignment != "none" or any(
            each is not None for each in (p, window, bias, q_offset, key_lengths)
        ):
            raise ArgumentError(
                "PyTorch's causal mask does not combine with arguments that count positions; "
                "pass causal='start' or causal='end' in its place"
            )
        alignment, mask = alignment_of(mask, *_scores_shape(q, k, v)[2:]), None
    if block_masks.is_block_mask(mask) and p is None:
        p, mask = mask, None
    by_sequence = False
    if block_masks.is_block_mask(p):
        if alignment == "end" or q_offset is not None or bias is not None:
            raise ArgumentError(
                "a BlockMask counts queries from 0, and takes no q_offset, causal='end' or bias"
            )
        p, by_sequence = untraced(_from_block_mask, p, q, k, v)
    elif block_masks.is_block_mask(mask):
        raise ArgumentError("a BlockMask takes the place of the pattern; give only one of them")
    bias = _checked_bias(p, bias)
    pattern = p if bias is None else bias.pattern
    mask = None if mask is None else as_mask(mask)
    factor = None if scale is None else arguments.real(scale, "scale")
    positions = (q_offset, key_starts, key_lengths)
    terms = None if bias is None else bias._values
    if any(is_tensor(each) for each in (q, k, v, terms, mask)):
        from tilemul._torch_ops import functions

        results = functions.attention(
            *(q, k, v),
            causal=alignment,
            window=reach,
            scale=factor,
            positions=positions,
            mask=mask,
            bias=terms,
            pattern=None if pattern is None else pattern._indices,
            pattern_hides=p is not None,
            by_sequence=by_sequence,
            blocks=blocks,
            block=sides,
            sequences=sequences,
            softcap=cap,
            dropout=chance,
            seed=seed,
            needs_lse=return_lse,
        )
        return results if return_lse else results[0]

    call = call_for(q, k, v, terms)
    inputs = [call.read(each, name) for each, name in zip((q, k, v), "qkv", strict=True)]
    dtypes.check_real({name: each.dtype for name, each in zip("qkv", inputs, strict=True)})
    dtype = dtypes.promoted(dtypes.promoted(inputs[0].dtype, inputs[1].dtype), inputs[2].dtype)
    queries, keys, values = (to_core(each.astype(dtype, copy=False)) for each in inputs)
    shape = _core.attention_shape(queries.shape, keys.shape, values.shape)
    flags = additive = None
    if mask is not None and is_boolean(mask):
        flags = as_numpy(mask, "mask")
    elif mask is not None:
        additive = to_core(call.read(mask, "mask"), "mask")
    q_offsets, starts, lengths = position_lists(positions, shape[0])
    options = _core.Attention(
        None if p is None else p._core,
        alignment,
        reach,
        factor,
        None if bias is None else bias._to_core(call),
        *(q_offsets, starts, lengths, flags, additive, by_sequence),
    )
    # These variables keep any copies alive until the work is queued.
    lists = None if blocks is None else read_integers(blocks, "blocks", call)
    boundaries = None if sequences is None else read_integers(sequences, "sequences", call)
    if lists is not None:
        options.follow(to_core(lists), sides)
    if boundaries is not None:
        options.pack(to_core(boundaries))
    if cap is not None:
        options.cap(cap)
    if chance:
        options.drop(chance, secrets.randbits(64) if seed is None else seed)
    lse = call.empty(shape[:3], np.promote_types(dtype, np.float32)) if return_lse else None

    def kernel(out: Any, _epilogue: object) -> None:
        options.forward(queries, keys, values, out, None if lse is None else to_core(lse))

    result = call.run(kernel, shape, dtype, (q, k, v), Epilogue())
    return result if lse is None else (result, call.like(lse, q))
