"""Products with tensors. Their gradients are distributed products too, of any order."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from tilemul._base import arguments
from tilemul._core import ArgumentError
from tilemul._interop.call import Array, Epilogue, checked_beta
from tilemul._interop.tensors import needs_gradient
from tilemul._torch_ops.functions import tensors, torch_dtype
from tilemul._torch_ops.gradients import Gradients, adopt
from tilemul._torch_ops.operators import sum_type
from tilemul.distributed._call import RankCall, on_host, read

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}


def _saved_tensors(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    """Returns the saved tensors. Collective.

    One rank alone may have changed them in place, or have a gradient that does not require grad.
    Either must raise on all ranks.
    """
    with ctx.call.ranks:
        saved: tuple[Any, ...] = ctx.saved_tensors
    if torch.is_grad_enabled():
        kind = "differentiable" if grad.requires_grad else "constant"
        ctx.call.ranks.core.agree(f"the graph of a backward pass from a {kind} gradient")
    return saved


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        call: RankCall,
        values: Tensor,
        x: Tensor,
        bias: Tensor | None,
        alpha: float,
        out_dtype: torch.dtype | None,
    ) -> Any:
        ctx.call, ctx.alpha, ctx.dtype = call, alpha, x.dtype
        ctx.values_shape = values.shape
        ctx.bias_shape = None if bias is None else bias.shape
        needs_values, needs_x = ctx.needs_input_grad[1:3]
        ctx.save_for_backward(values if needs_x else None, x if needs_values else None)
        return call.matmul(values, x, Epilogue(alpha=alpha, bias=bias, out_dtype=out_dtype))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        d_values = d_x = d_bias = None
        if ctx.needs_input_grad[3]:
            shape = ctx.bias_shape
            summed = (shape.numel(),) if grad.dim() == 1 else shape
            d_bias = grad.sum_to_size(summed).reshape(shape)
        if any(ctx.needs_input_grad[1:3]):
            values, x = _saved_tensors(ctx, grad)
            # Ranks may pass different alphas, so each scales its own rows before any are exchanged.
            grad = (grad if ctx.alpha == 1 else ctx.alpha * grad).to(ctx.dtype)
            if x is not None:
                d_values = _Sample.apply(ctx.call, grad, x, ctx.values_shape)
            if values is not None:
                d_x = _product(ctx.call.transposed(), values, grad)
        return None, d_values, d_x, d_bias, None, None


class _Sample(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: RankCall, lhs: Tensor, rhs: Tensor, shape: torch.Size) -> Tensor:
        ctx.call = call
        ctx.save_for_backward(lhs, rhs)
        with call.ranks:
            out = lhs.new_empty(shape)
            operands = read(lhs, "the gradient"), read(rhs, "the operand"), read(out, "out")
        call.core.sample(*operands)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        lhs, rhs = _saved_tensors(ctx, grad)
        _, needs_lhs, needs_rhs, _ = ctx.needs_input_grad
        d_lhs = _product(ctx.call, grad, rhs) if needs_lhs else None
        d_rhs = _product(ctx.call.transposed(), grad, lhs) if needs_rhs else None
        return None, d_lhs, d_rhs, None


def _product(call: RankCall, values: Tensor, x: Tensor) -> Any:
    return _Product.apply(call, values, x, None, 1.0, None)


def moved(source: Array, arrived: Tensor, way_back: Callable[[Tensor], Array]) -> Tensor:
    """Puts `arrived`, which was sent from the ranks' `source`, into autograd's graph.

    Some ranks may have no `source`. `way_back` sends a gradient in the opposite direction.
    """
    has_source = needs_gradient(source)
    # A rank without a source must still take part in the backward pass.
    anchor = source if has_source else torch.empty(0, requires_grad=True)

    def rule(_ctx: Any, grad: Tensor) -> Gradients:
        collected = way_back(grad)
        return (collected if has_source else None,)

    return adopt(arrived, (anchor,), lambda *_: None, once_differentiable(rule))


def _autocast(tensor: Tensor) -> Tensor:
    is_eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
    if is_eligible and torch.is_autocast_enabled("cpu"):
        return tensor.to(torch.get_autocast_dtype("cpu"))
    return tensor


def matmul(call: RankCall, values: Array, x: Tensor, epilogue: Epilogue) -> Any:
    with call.ranks:
        x, values, bias = tensors(
            {"the operand": on_host(x, "the operand"), "values": values, "bias": epilogue.bias}
        )
        x, values = _autocast(x), _autocast(values)
        is_tracked = needs_gradient(x, values, bias)
        if is_tracked:
            checked_beta(epilogue.beta, None)
            alpha = arguments.real(epilogue.alpha, "alpha")
            name = arguments.name(epilogue.activation, "activation", "none")
            if name not in _ACTIVATIONS:
                known = ", ".join(_ACTIVATIONS)
                raise ArgumentError(f"unknown activation {name!r}; expected one of {known}")
            dtype = torch_dtype(epilogue.out_dtype) or x.dtype
    if not is_tracked:
        return call.matmul(values, x, replace(epilogue, bias=bias))
    # A rank that differs here would leave the others waiting in the backward pass.
    tracked = {"the operand": x, "the values": values}
    if names := [key for key, each in tracked.items() if each.requires_grad]:
        call.ranks.core.agree(f"a product with the gradient of {' and '.join(names)}")
    stored = dtype if name == "none" else sum_type(x.dtype)
    return _ACTIVATIONS[name](_Product.apply(call, values, x, bias, alpha, stored)).to(dtype)
