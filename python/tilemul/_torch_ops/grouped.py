"""The grouped product and its weight gradient as operators. Each serves in the other's backward."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tilemul._base import _core
from tilemul._core import ArgumentError
from tilemul._interop import compat
from tilemul._interop.call import Array
from tilemul._interop.group_ends import read_ends
from tilemul._torch_ops.functions import _as_floats, tensors, wrong_device
from tilemul._torch_ops.gradients import Gradients, adopt
from tilemul._torch_ops.indices import NO_GROUPS, Indices, pattern_of
from tilemul._torch_ops.operators import _check_one_type, _define, _view, are_plain, ops

# Dense experts have no pattern.
_PATTERN = "Tensor? indptr, Tensor? indices, SymInt[] layout"
_DENSE: tuple[None, None, list[int]] = None, None, []


def _pattern(
    indptr: Tensor | None, indices: Tensor | None, layout: Sequence[int]
) -> _core.Pattern | None:
    return None if indptr is None or indices is None else pattern_of(indptr, indices, layout)


def _grouped_matmul(
    x: Tensor,
    w: Tensor,
    ends: Tensor,
    bias: Tensor | None,
    indptr: Tensor | None,
    indices: Tensor | None,
    layout: Sequence[int],
    transposed: bool,
) -> Tensor:
    rows, values, pattern = _view(x, "x"), _view(w, "w"), _pattern(indptr, indices, layout)
    if x.dtype != w.dtype:
        _check_one_type(x=x, w=w)
    experts = values if pattern is None else _core.Matrix(pattern, values, transposed)
    out = x.new_empty(_core.grouped_matmul_shape(rows.shape, experts))
    terms = None if bias is None else _view(bias, "bias")
    _core.grouped_matmul(rows, experts, read_ends(ends), terms, _view(out))
    return out


def _grouped_matmul_shape(
    x: Tensor,
    w: Tensor,
    _ends: Tensor,
    _bias: Tensor | None,
    indptr: Tensor | None,
    _indices: Tensor | None,
    layout: Sequence[int],
    transposed: bool,
) -> Tensor:
    cols = w.shape[-1] if indptr is None else layout[0 if transposed else 1]
    return x.new_empty((x.shape[0], cols))


def _grad_shape(
    x: Tensor,
    dy: Tensor,
    ends: Tensor,
    _indptr: Tensor | None,
    indices: Tensor | None,
    layout: Sequence[int],
) -> Tensor:
    if indices is None:
        return x.new_empty((ends.numel(), x.shape[-1], dy.shape[-1]))
    batch = [ends.numel()] if layout[4] == NO_GROUPS else []
    return x.new_empty((*batch, indices.shape[0], *layout[2:4]))


def _grad(x: Tensor, dy: Tensor, ends: Tensor, *sparse: Any) -> Tensor:
    out = _grad_shape(x, dy, ends, *sparse)
    operands = _view(x, "x"), _view(dy, "dy"), read_ends(ends)
    _core.grouped_matmul_grad(*operands, _pattern(*sparse), _view(out))
    return out


def _times_transpose(rows: Tensor, w: Tensor, ends: Tensor, sparse: Any, transposed: bool) -> Any:
    turned = w.mT if sparse[0] is None else w
    return ops.grouped_matmul(rows, turned, ends, None, *sparse, not transposed)


def _bias_gradient(grad: Tensor, ends: Tensor) -> Any:
    ones = grad.new_ones(grad.shape[0], 1)
    return ops.grouped_matmul_grad(ones, grad, ends, *_DENSE).squeeze(1)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, w, ends, _, *ctx.sparse, ctx.transposed = inputs
    ctx.save_for_backward(x, w, ends)


def _backward(ctx: Any, grad: Tensor) -> Gradients:
    x, w, ends = ctx.saved_tensors
    of_x, of_w, _, of_bias = ctx.needs_input_grad[:4]
    d_x = _times_transpose(grad, w, ends, ctx.sparse, ctx.transposed) if of_x else None
    d_w = None
    if of_w and ctx.sparse[0] is not None:
        d_w = ops.grouped_matmul_grad(
            *((grad, x) if ctx.transposed else (x, grad)), ends, *ctx.sparse
        )
    elif of_w and w.stride(1) == 1:
        # In the memory layout of the parameter behind `w`, or autograd would copy the gradient.
        d_w = ops.grouped_matmul_grad(grad, x, ends, *_DENSE).mT
    elif of_w:
        d_w = ops.grouped_matmul_grad(x, grad, ends, *_DENSE)
    return d_x, d_w, None, _bias_gradient(grad, ends) if of_bias else None, *[None] * 4


def _save_grad(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, dy, ends, *ctx.sparse = inputs
    ctx.save_for_backward(x, dy, ends)


def _grad_backward(ctx: Any, grad: Tensor) -> Gradients:
    x, dy, ends = ctx.saved_tensors
    of_x, of_dy = ctx.needs_input_grad[:2]
    d_x = _times_transpose(dy, grad, ends, ctx.sparse, False) if of_x else None
    d_dy = ops.grouped_matmul(x, grad, ends, None, *ctx.sparse, False) if of_dy else None
    return d_x, d_dy, *[None] * 4


_define(
    f"grouped_matmul(Tensor x, Tensor w, Tensor ends, Tensor? bias, {_PATTERN}, bool transposed) "
    "-> Tensor",
    _grouped_matmul,
    _grouped_matmul_shape,
    autocast=2,
)
_define(
    f"grouped_matmul_grad(Tensor x, Tensor dy, Tensor ends, {_PATTERN}) -> Tensor",
    _grad,
    _grad_shape,
)
torch.library.register_autograd("tilemul::grouped_matmul", _backward, setup_context=_save)
torch.library.register_autograd(
    "tilemul::grouped_matmul_grad", _grad_backward, setup_context=_save_grad
)


def _ends_tensor(ends: Array, x: Tensor) -> Tensor:
    if isinstance(ends, Tensor):
        if not (ends.is_cpu or ends.is_cuda or (ends.is_meta and x.is_meta)):
            raise ArgumentError(wrong_device("ends", ends))
        return ends
    if torch.compiler.is_compiling():
        return torch.as_tensor(ends, device="cpu")
    # A copy, since the backward pass must find them as they are now.
    return torch.from_numpy(read_ends(ends).copy())


def grouped_matmul(
    x: Array, w: Array, ends: Array, bias: Array, pattern: Indices | None, transposed: bool
) -> Any:
    """`w` is dense, or the values on `pattern`."""
    sparse = _DENSE if pattern is None else pattern
    if are_plain(x, w, ends, bias):
        # Reading the weights evicts the dispatcher from the caches, so it would slow decoding.
        return compat.never_traced(
            _grouped_matmul, x, w, ends, _as_floats(bias, "bias"), *sparse, transposed
        )
    x, w, bias = tensors({"x": x, "w": w, "bias": bias})
    return ops.grouped_matmul(
        x, w, _ends_tensor(ends, x), _as_floats(bias, "bias"), *sparse, transposed
    )


def track_int8(
    result: Array, x: Array, ends: Array, bias: Array, times_transpose: Callable[..., Tensor]
) -> Tensor:
    """Puts an int8 product into autograd's graph. Gradients treat the rounding as the identity."""

    def save(ctx: Any, inputs: tuple[Any, ...], _output: Tensor) -> None:
        ctx.save_for_backward(inputs[2])

    def rule(ctx: Any, grad: Tensor) -> Gradients:
        [saved], (of_x, of_bias) = ctx.saved_tensors, ctx.needs_input_grad[:2]
        d_x = times_transpose(grad, saved) if of_x else None
        return d_x, _bias_gradient(grad, saved) if of_bias else None, None

    x, bias = tensors({"x": x, "bias": bias})
    return adopt(result, (x, bias, _ends_tensor(ends, x)), save, rule)
