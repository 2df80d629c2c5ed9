"""The functions of PyTorch that accept a BlockMatrix."""

import operator
from typing import Any

import torch
from torch import Tensor

from tilemul._core import Error
from tilemul._dispatch.products import matmul
from tilemul._interop.compat import reflected_operators

PRODUCTS = operator.matmul, torch.matmul, torch.mm, Tensor.matmul, Tensor.mm, Tensor.__matmul__


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _keeps_order() -> bool:
    return operator.matmul in reflected_operators()


def linear_operands(input: Any, weight: Any, bias: Any = None) -> tuple[Any, Any, Any]:
    """Returns the arguments of `F.linear`, whether they were passed by position or by name."""
    return input, weight, bias


def call(function: Any, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    is_method = function in (Tensor.matmul, Tensor.__matmul__)
    if is_method and torch.compiler.is_dynamo_compiling() and not _keeps_order():
        raise Error(
            "this version of torch.compile does not tell `w @ x` from `x @ w` for a BlockMatrix; "
            "write tilemul.matmul(a, b)"
        )
    if function in PRODUCTS:
        return matmul(*inputs, **options)
    if function is Tensor.__rmatmul__:
        return matmul(inputs[1], inputs[0])
    if function is torch.nn.functional.linear:
        x, weight, bias = linear_operands(*inputs, **options)
        return matmul(x, weight.T, bias=bias)
    return NotImplemented
