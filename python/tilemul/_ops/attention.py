"""Fused block-sparse attention."""

from typing import Any, Literal, TypeAlias

import numpy as np

from tilemul._base import _core, arguments, dtypes
from tilemul._core import ArgumentError
from tilemul._dispatch.operand import check_lies_on, check_not_transposed
from tilemul._interop.arrays import call_for
from tilemul._interop.call import Array, Epilogue, to_core
from tilemul._interop.positions import position_lists
from tilemul._interop.tensors import is_tensor
from tilemul._matrix import BlockMatrix
from tilemul._pattern import Pattern

Causal: TypeAlias = Literal["start", "end"] | bool | None


def _causal_name(causal: Any) -> str:
    if causal is None or isinstance(causal, (bool, np.bool_)):
        return "at_offset" if causal else "none"
    if isinstance(causal, str) and causal in ("start", "end"):
        return causal
    raise ArgumentError(f"causal is {causal!r}; expected 'start', 'end', True or None")


def _pattern_of(p: Pattern | None, bias: BlockMatrix | None) -> Pattern | None:
    if p is not None:
        arguments.instance(p, Pattern, "the pattern")
    if bias is None:
        return p
    check_not_transposed(arguments.instance(bias, BlockMatrix, "bias"), "bias")
    if p is not None:
        check_lies_on(bias, "bias", p, "attention")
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
    if any(is_tensor(each) for each in (q, k, v, terms)):
        from tilemul._torch_ops import functions

        indices = None if pattern is None else pattern._indices
        results = functions.attention(
            q, k, v, terms, indices, alignment, reach, factor, positions, p is not None
        )
        return results if return_lse else results[0]

    call = call_for(q, k, v, terms)
    inputs = [call.read(each, name) for each, name in zip((q, k, v), "qkv", strict=True)]
    dtype = dtypes.promoted(dtypes.promoted(inputs[0].dtype, inputs[1].dtype), inputs[2].dtype)
    queries, keys, values = (to_core(each.astype(dtype, copy=False)) for each in inputs)
    shape = _core.attention_shape(queries.shape, keys.shape, values.shape)
    options = _core.Attention(
        None if p is None else p._core,
        alignment,
        reach,
        factor,
        None if bias is None else bias._to_core(call),
        *position_lists(positions, shape[0]),
    )
    lse = call.empty(shape[:3], np.promote_types(dtype, np.float32)) if return_lse else None

    def kernel(out: Any, _epilogue: object) -> None:
        options.forward(queries, keys, values, out, None if lse is None else to_core(lse))

    result = call.run(kernel, shape, dtype, (q, k, v), Epilogue())
    return result if lse is None else (result, call.like(lse, q))
