"""The operators' gradients, which are made of the same operators.

Index tensors are kept on the context and not saved for backward: DistributedDataParallel rewrites
buffers before each forward pass, which autograd would take for a change.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor

from tilemul._core import Error
from tilemul._interop import compat
from tilemul._interop.tensors import to_tensor
from tilemul._torch_ops.indices import NO_GROUPS
from tilemul._torch_ops.operators import KERNELS, MASK_ARGUMENT, are_plain, ops, sum_type

Gradients = tuple[Tensor | None, ...]


class _Adopted(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        result, save, ctx.rule = inputs[-1]
        output: Tensor = to_tensor(result)
        save(ctx, inputs[:-1], output)
        return output

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return *ctx.rule(ctx, *grads), None


def adopt(
    result: Any, inputs: tuple[Any, ...], save: Callable[..., None], rule: Callable[..., Gradients]
) -> Tensor:
    """Puts a result that the core computed into autograd's graph, with `rule` as its backward."""
    output: Tensor = _Adopted.apply(*inputs, (result, save, rule))
    return output


def adopt_linear(result: Any, source: Tensor, transpose: Callable[[Tensor], Tensor]) -> Tensor:
    """Like `adopt`, for a linear function of `source`. `transpose` computes its gradient."""
    return adopt(result, (source,), lambda *_: None, lambda _, grad: (transpose(grad),))


def _slope(activation: str, x: Tensor) -> Tensor:
    if activation == "silu":
        gate = x.sigmoid()
        return gate * (1 + x * (1 - gate))
    if activation == "gelu":
        return (1 + torch.erf(x / math.sqrt(2))) / 2 + x * torch.exp(-x * x / 2) / math.sqrt(
            2 * math.pi
        )
    slope: Tensor = torch.ops.aten.gelu_backward(torch.ones_like(x), x, approximate="tanh")
    return slope


def save_matmul(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    (
        dense,
        values,
        bias,
        *ctx.sparse,
        ctx.transposed,
        ctx.sparse_first,
        ctx.alpha,
        ctx.activation,
        _,
    ) = inputs
    ctx.save_for_backward(dense, values, bias, output if ctx.activation == "relu" else None)


def _before_activation(ctx: Any, grad: Tensor, saved: tuple[Any, ...]) -> Tensor:
    dense, values, bias, output = saved
    if ctx.activation == "none":
        return grad
    if ctx.activation == "relu":
        return grad.where(output > 0, 0)
    # The epilogue never wrote the activation's input, so it is computed again.
    options = ctx.transposed, ctx.sparse_first, ctx.alpha, "none", sum_type(dense.dtype)
    return grad * _slope(ctx.activation, ops.matmul(dense, values, bias, *ctx.sparse, *options))


def matmul_backward(ctx: Any, grad: Tensor) -> Gradients:
    dense, values, bias, _ = saved = ctx.saved_tensors
    grad, operand = _before_activation(ctx, grad, saved), dense
    if dense.dim() == 1:
        grad, operand = (each.unsqueeze(-1 if ctx.sparse_first else -2) for each in (grad, dense))
    d_dense = d_values = d_bias = None
    if bias is not None and ctx.needs_input_grad[2]:
        is_column = dense.dim() == 1 and ctx.sparse_first
        d_bias = grad.sum_to_size((bias.numel(), 1) if is_column else bias.shape).reshape(
            bias.shape
        )
    grad = grad.to(dense.dtype)
    matmul: Any = ops.matmul
    sampled_matmul: Any = ops.sampled_matmul
    if are_plain(grad, dense, values):
        matmul, sampled_matmul = (
            partial(compat.never_traced, KERNELS[each]) for each in ("matmul", "sampled_matmul")
        )
    if ctx.needs_input_grad[0]:
        options = not ctx.transposed, ctx.sparse_first, ctx.alpha
        d_dense = matmul(grad, values, None, *ctx.sparse, *options)
        d_dense = d_dense.sum_to_size(operand.shape).reshape(dense.shape)
    if ctx.needs_input_grad[1]:
        lhs, rhs = (grad, operand.mT) if ctx.sparse_first else (operand.mT, grad)
        if ctx.transposed:
            lhs, rhs = rhs.mT, lhs.mT
        d_values = sampled_matmul(lhs, rhs, *ctx.sparse, "all", ctx.alpha, values.dim() == 3)
        d_values = d_values.sum_to_size(values.shape)
    return d_dense, d_values, d_bias, *[None] * 8


def save_sampled(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    lhs, rhs, *ctx.sparse, ctx.keep, ctx.alpha, _, _ = inputs
    ctx.save_for_backward(lhs, rhs)


def _is_kept(ctx: Any, like: Tensor, keep: str) -> Tensor:
    """Whether each value is in the triangle and not padding. It needs no indices on the device."""
    rows, cols = ctx.sparse[2][:2]
    ones: Tensor = ops.sampled_matmul(
        like.new_ones(rows, 1), like.new_ones(1, cols), *ctx.sparse, keep
    )
    return ones != 0


def sampled_backward(ctx: Any, grad: Tensor) -> Gradients:
    lhs, rhs = ctx.saved_tensors
    grad = grad.to(lhs.dtype)
    if ctx.keep != "all":
        grad = grad.where(_is_kept(ctx, grad, ctx.keep), 0)

    def by(operand: Tensor, other: Tensor, sparse_first: bool) -> Tensor:
        found: Tensor = ops.matmul(
            other.mT, grad, None, *ctx.sparse, False, sparse_first, ctx.alpha
        )
        # After `sum_batch`, the gradient lacks any leading axes that only this operand has.
        return found.expand(torch.broadcast_shapes(found.shape, operand.shape)).sum_to_size(
            operand.shape
        )

    d_lhs = by(lhs, rhs, True) if ctx.needs_input_grad[0] else None
    d_rhs = by(rhs, lhs, False) if ctx.needs_input_grad[1] else None
    return d_lhs, d_rhs, *[None] * 7


def _save_softmax(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, *ctx.sparse, ctx.transposed, _ = inputs
    ctx.save_for_backward(output)


def _softmax_backward(ctx: Any, grad: Tensor) -> Gradients:
    return ops.softmax_grad(*ctx.saved_tensors, grad, *ctx.sparse, ctx.transposed), *[None] * 5


def _save_softmax_grad(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    y, dy, *ctx.sparse, ctx.transposed = inputs
    ctx.save_for_backward(y, dy)


def _softmax_grad_backward(ctx: Any, grad: Tensor) -> Gradients:
    y, dy = ctx.saved_tensors
    rows, cols, _, _, groups = ctx.sparse[2]
    ones = y.new_ones(
        *([] if groups == NO_GROUPS else [groups]), rows if ctx.transposed else cols, 1
    )
    is_live = (y != 0) & _is_kept(ctx, y, "all")

    def row_sums(values: Tensor) -> Tensor:
        sums = ops.matmul(ones, values.where(is_live, 0), None, *ctx.sparse, ctx.transposed, True)
        lhs, rhs = (ones, sums.mT) if ctx.transposed else (sums, ones.mT)
        spread: Tensor = ops.sampled_matmul(lhs, rhs, *ctx.sparse)
        return spread

    d_y = (grad * (dy - row_sums(y * dy)) - dy * row_sums(y * grad)).where(is_live, 0)
    return d_y, ops.softmax_grad(y, grad, *ctx.sparse, ctx.transposed), *[None] * 4


def _save_attention(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    # Saving the tensors lets autograd notice a change in place. The pattern's indices are left out.
    ctx.places = [i for i, x in enumerate(inputs) if isinstance(x, Tensor) and i not in (4, 5)]
    ctx.arguments = [None if i in ctx.places else x for i, x in enumerate(inputs)]
    ctx.save_for_backward(*output, *(inputs[i] for i in ctx.places))


def _attention_backward(ctx: Any, dout: Tensor, dlse: Tensor) -> Gradients:
    out, lse, *saved = ctx.saved_tensors
    arguments = list(ctx.arguments)
    for place, tensor in zip(ctx.places, saved, strict=True):
        arguments[place] = tensor
    # The forward pass has checked that a bias without a pattern misses nothing.
    arguments[MASK_ARGUMENT - 1] = True
    bias, mask = arguments[3], arguments[MASK_ARGUMENT]
    of_bias = bias is not None and ctx.needs_input_grad[3]
    of_mask = mask is not None and ctx.needs_input_grad[MASK_ARGUMENT]
    *found, dterms = ops.attention_grad(out, lse, dout, dlse, of_bias or of_mask, *arguments)
    grads = [*found, dterms if of_bias else None, *[None] * (len(arguments) - 4)]
    if of_mask:
        grads[MASK_ARGUMENT] = dterms.sum_to_size(mask.shape)
    return tuple(grads)


def _refuse_second_gradient(_ctx: Any, *_grads: Tensor) -> NoReturn:
    raise Error("fused attention has no second derivative; sampled_matmul, softmax and @ have one")


for _name, _backward, _save in (
    ("matmul", matmul_backward, save_matmul),
    ("sampled_matmul", sampled_backward, save_sampled),
    ("softmax", _softmax_backward, _save_softmax),
    ("softmax_grad", _softmax_grad_backward, _save_softmax_grad),
    ("attention", _attention_backward, _save_attention),
    ("attention_grad", _refuse_second_gradient, None),
):
    torch.library.register_autograd(f"tilemul::{_name}", _backward, setup_context=_save)
