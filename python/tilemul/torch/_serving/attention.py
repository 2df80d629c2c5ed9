"""Runs tilemul's attention instead of PyTorch's, when the queries come from a frozen layer."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from tilemul._base import _core, arguments
from tilemul._interop import compat
from tilemul._interop.arrays import as_numpy
from tilemul.torch._serving.buffers import Marked, Pool, runs_directly
from tilemul.torch._serving.layers import FEWEST_FUSED
from tilemul.torch._serving.recording import run_kernel

# The functions that keep queries marked: those that reshape, scale and rotate them.
CARRIERS = {
    *("view", "reshape", "unflatten", "transpose", "permute", "contiguous", "to"),
    *("split", "chunk", "unbind", "__getitem__", "mul", "add"),
}
_MASKS = torch.bool, torch.float32
_NO_WINDOW = arguments.window(None)


def _plain(tensor: Any) -> Any:
    return tensor.as_subclass(Tensor) if type(tensor) is Queries else tensor


def _kernel(q: Any, k: Any, v: Any, mask: Any, is_causal: bool, scale: Any, out: Any) -> None:
    flags, terms = (mask, None) if mask is None or mask.dtype == bool else (None, mask)
    alignment = "start" if is_causal else "none"
    options = _core.Attention(
        None, alignment, _NO_WINDOW, scale, None, [], [], [], flags, terms, False
    )
    options.forward(q, k, v, out, None)


def _attend(
    pool: Pool,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    """Runs `scaled_dot_product_attention` on tilemul's kernel, or returns None if it cannot."""
    tensors, mask = [_plain(each) for each in (query, key, value)], _plain(attn_mask)
    if not all(runs_directly(t) and t.dtype is torch.float32 and t.dim() == 4 for t in tensors):
        return None
    q, k, v = (as_numpy(each, "an operand") for each in tensors)
    if dropout_p or q.shape[2] < FEWEST_FUSED or not (enable_gqa or q.shape[1] == k.shape[1]):
        return None
    if mask is not None and (is_causal or not runs_directly(mask) or mask.dtype not in _MASKS):
        return None
    batch, heads, tokens, depth = *q.shape[:3], v.shape[3]
    # As in PyTorch, the result has the memory layout of the queries.
    by_tokens = q.strides[1] < q.strides[2]
    sides = (tokens, heads) if by_tokens else (heads, tokens)
    memory = pool.empty((batch, *sides, depth), np.dtype(np.float32))
    out = memory.swapaxes(1, 2) if by_tokens else memory
    hiding = None if mask is None else as_numpy(mask, "attn_mask")
    try:
        run_kernel(_kernel, q, k, v, hiding, is_causal, scale, out)
    except (_core.ShapeError, _core.ArgumentError):
        # PyTorch broadcasts more, and gives its own errors for what it refuses.
        return None
    result = torch.from_numpy(memory)
    return result.transpose(1, 2) if by_tokens else result


class Queries(Marked):
    """A layer's result that is expected to become the queries of an attention."""

    _pool: Pool

    @staticmethod
    def of(pool: Pool, y: Any) -> Any:
        if type(y) is not Tensor:
            return y
        marked = y.as_subclass(Queries)
        marked._pool = pool
        return marked

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, pool = kwargs or {}, args[0]._pool if args and type(args[0]) is cls else None
        with compat.disable_subclasses():
            attends = pool is not None and function is scaled_dot_product_attention
            if attends and (attended := _attend(args[0]._pool, *args, **kwargs)) is not None:
                return attended
            result = function(*args, **kwargs)
            if pool is None or getattr(function, "__name__", "") not in CARRIERS:
                return result
            # If one layer computes queries, keys and values, the queries are the first part.
            if type(result) is tuple and result:
                return cls.of(pool, result[0]), *result[1:]
            return cls.of(pool, result)
