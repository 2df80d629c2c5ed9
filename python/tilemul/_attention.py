"""Fused block-sparse attention."""

from typing import Any, Literal, TypeAlias

import numpy as np

from tilemul import _arguments as arguments
from tilemul import _arrays as arrays
from tilemul import _core
from tilemul import _dtypes as dtypes
from tilemul._arrays import Array
from tilemul._core import ArgumentError, DTypeError, PatternError, ShapeError
from tilemul._dtypes import NumPyArray
from tilemul._matrix import BlockMatrix
from tilemul._pattern import Pattern
from tilemul._places import place_of, to_core

Causal: TypeAlias = Literal["start", "end"] | bool | None
POSITIONS = ("q_offset", "key_starts", "key_lengths")


def _causal_name(causal: Any) -> str:
    if causal is None or isinstance(causal, (bool, np.bool_)):
        return "at_offset" if causal else "none"
    if isinstance(causal, str) and causal in ("start", "end"):
        return causal
    raise ArgumentError(f"causal is {causal!r}; expected 'start', 'end', True or None")


def position_array(value: Any, argument: str) -> NumPyArray:
    numbers = arrays.as_numpy(value, argument)
    if numbers.size and numbers.dtype.kind not in "iu":
        raise DTypeError(f"{argument} has dtype {numbers.dtype}; expected integers")
    return numbers


def position_list(value: Any, argument: str, batch: int) -> list[int]:
    if value is None:
        return []
    numbers = position_array(value, argument)
    if numbers.shape not in ((), (1,), (batch,)):
        raise ShapeError(f"{argument} has shape {numbers.shape}; expected an integer or [{batch}]")
    return [arguments.integer(each, argument) for each in numbers.ravel()]


def _pattern_of(p: Pattern | None, bias: BlockMatrix | None) -> Pattern | None:
    if p is not None:
        arguments.instance(p, Pattern, "the pattern")
    if bias is None:
        return p
    if arguments.instance(bias, BlockMatrix, "bias").is_transposed:
        raise ArgumentError("bias is a transposed matrix; pass the original")
    if p is not None and bias.pattern != p:
        raise PatternError(f"bias has another pattern, {bias.pattern}, than attention, {p}")
    return bias.pattern


def attention(
    q: Array,
    k: Array,
    v: Array,
    p: Pattern | None = None,
    *,
    causal: Causal = None,
    window: tuple[int | None, int | None] | None = None,
    scale: float | None = None,
    bias: BlockMatrix | None = None,
    q_offset: Any = None,
    key_starts: Any = None,
    key_lengths: Any = None,
    return_lse: bool = False,
) -> Array:
    """`softmax(scale * q @ k.T + bias) @ v` over the keys that each query sees.

    q is [B, H, Lq, D], k [B, Hk, Lk, D] and v [B, Hk, Lk, Dv], with H a multiple of Hk. Query i is
    at position `q_offset + i`. It sees the keys in the blocks of that row of `p`, from `key_starts`
    up to `key_lengths`, within `window=(before, after)`, and if `causal`, not after itself.
    "start" puts the first query at the first key, and "end" the last at the last. A query that sees
    nothing gives zeros. With `return_lse`, each query's log-sum-exp is a second result.

    `bias` lies on `p`. Without `p`, it must store every block in which a query sees a key.
    """
    pattern = _pattern_of(p, bias)
    alignment, reach = _causal_name(causal), arguments.window(window)
    factor = None if scale is None else arguments.real(scale, "scale")
    positions = (q_offset, key_starts, key_lengths)
    terms = None if bias is None else bias.values
    if any(arrays.is_tensor(each) for each in (q, k, v, terms)):
        from tilemul.torch import _functions

        results = _functions.attention(
            q, k, v, terms, pattern, alignment, reach, factor, positions, p is not None
        )
        return results if return_lse else results[0]

    place = place_of(q, k, v, terms)
    inputs = [place.read(each, name) for each, name in zip((q, k, v), "qkv", strict=True)]
    dtype = dtypes.promoted(dtypes.promoted(inputs[0].dtype, inputs[1].dtype), inputs[2].dtype)
    queries, keys, values = (to_core(each.astype(dtype, copy=False)) for each in inputs)
    shape = _core.attention_shape(queries.shape, keys.shape, values.shape)
    offsets, starts, lengths = (
        position_list(each, name, shape[0]) for each, name in zip(positions, POSITIONS, strict=True)
    )
    out = place.empty(shape, dtype)
    lse = place.empty(shape[:3], np.promote_types(dtype, np.float32)) if return_lse else None
    _core.Attending(
        None if p is None else p._core,
        alignment,
        reach,
        factor,
        None if bias is None else bias._to_core(place),
        offsets,
        starts,
        lengths,
    ).forward(queries, keys, values, to_core(out), None if lse is None else to_core(lse))
    place.finish()
    return place.like(out, q) if lse is None else (place.like(out, q), place.like(lse, q))
