"""A plain product that bypasses PyTorch's dispatcher, which takes longer than a small layer."""

from typing import Any

import torch
from torch import Tensor

from tilemul._base import _core
from tilemul._interop import compat
from tilemul._torch_ops.gradients import Gradients, matmul_backward
from tilemul._torch_ops.operators import DATA, FLOATS

_DATA_OR_NONE = *DATA, type(None)
_tensors = _core.Tensors(FLOATS, torch.strided)


class _Product(torch.autograd.Function):
    """Attaches the gradients of the matmul operator to a result that is already computed."""

    @staticmethod
    def forward(ctx: Any, dense: Tensor, values: Tensor, bias: Tensor | None, others: Any) -> Any:
        output, ctx.sparse, ctx.transposed, ctx.sparse_first = others
        ctx.alpha, ctx.activation = 1.0, "none"
        ctx.save_for_backward(dense, values, bias, None)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        return matmul_backward(ctx, grad)[:4]


def plain_matmul(
    dense: Any, values: Any, bias: Any, pattern: Any, transposed: bool, sparse_first: bool
) -> Tensor | None:
    """Multiplies without scale or activation. Returns None if the call needs the full operator."""
    if (
        torch.compiler.is_compiling()
        or type(dense) not in DATA
        or type(values) not in DATA
        or type(bias) not in _DATA_OR_NONE
        or compat.is_intercepted()
    ):
        return None
    result: Tensor | None = _tensors.matmul(  # type: ignore[assignment]
        pattern._core, dense, values, bias, transposed, sparse_first
    )
    if (
        result is not None
        and torch.is_grad_enabled()
        and (values.requires_grad or dense.requires_grad or getattr(bias, "requires_grad", False))
    ):
        others = result, pattern._indices, transposed, sparse_first
        result = _Product.apply(dense, values, bias, others)
    return result
