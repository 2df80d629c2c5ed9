"""A linear layer as a dense matrix, in the type that this machine multiplies fastest."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from tilemul._planning.targets import info
from tilemul._torch_ops.blocks import scatter_blocks
from tilemul.torch import _dense_layers as dense_layers
from tilemul.torch._linear import BlockSparseLinear

# A smaller matrix gains no time from bfloat16, and averages away less of its rounding.
_LEAST_ROUNDED = 1 << 16


@cache
def _has_bfloat16() -> bool:
    return info()["isa"] in ("avx512bf16", "amx")


def product_type(matrix: Tensor) -> torch.dtype:
    """The type in which to multiply by `matrix`.

    PyTorch multiplies bfloat16 about five times as fast as float32 on a CPU with bfloat16 dot
    products.
    """
    is_faster = matrix.is_cpu and matrix.numel() >= _LEAST_ROUNDED and _has_bfloat16()
    return torch.bfloat16 if is_faster else torch.float32


def product(left: Tensor, right: Tensor) -> Tensor:
    """Returns `left @ right` in float32. The operands may be rounded to bfloat16 first."""
    dtype = product_type(right)
    return (left.to(dtype) @ right.to(dtype)).float()


def weight_matrix(layer: Any) -> Tensor:
    """The layer's dense weight, (out, in), in float32. It may share the layer's memory."""
    if isinstance(layer, BlockSparseLinear):
        return scatter_blocks(layer.values.detach(), layer.pattern._indices).float()
    return dense_layers.as_out_in(layer, layer.weight.detach()).float()


class Affine:
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.weight = weight.to(product_type(weight))
        self.bias = weight.new_zeros(len(weight)) if bias is None else bias.detach().float()

    def __call__(self, input: Tensor) -> Tensor:
        y = input.to(self.weight.dtype) @ self.weight.T
        return y.to(input.dtype).add_(self.bias.to(input.dtype))
