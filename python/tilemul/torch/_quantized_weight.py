"""An int8 layer's weight as a tensor that can only be read.

Products with it stay in int8. Any other function gets a dequantised copy.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from tilemul._core import ArgumentError
from tilemul._dispatch.products import matmul
from tilemul._dispatch.torch_functions import PRODUCTS, linear_operands
from tilemul._interop import compat
from tilemul._interop.tensors import needs_gradient
from tilemul._quantized import QuantizedMatrix
from tilemul._torch_ops.blocks import scatter_blocks
from tilemul.torch._weight import DESCRIPTIONS, VIEW_ATTRIBUTES


def refuse_write() -> NoReturn:
    raise ArgumentError(
        "the weight of an int8 layer cannot be changed, replaced or tied; call densify_ first"
    )


def dequantized(matrix: QuantizedMatrix, dtype: torch.dtype) -> Tensor:
    """Dequantises the matrix to a dense tensor."""
    blocks = torch.from_numpy(matrix.dequantize().values).to(dtype)
    dense = scatter_blocks(blocks, matrix.pattern._indices)
    return dense.T if matrix.is_transposed else dense


class _Product(torch.autograd.Function):
    """An int8 product.

    It dequantises only in the backward pass, so a graph holds no float weights.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor | None, matrix: QuantizedMatrix) -> Tensor:
        ctx.matrix = matrix
        result: Tensor = matmul(x, matrix, bias=bias)
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        (grad,), (for_x, for_bias, _) = grads, ctx.needs_input_grad
        return (
            matmul(grad, ctx.matrix.T.dequantize(grad.dtype)) if for_x else None,
            grad.reshape(-1, grad.shape[-1]).sum(0) if for_bias else None,
            None,
        )


def product(x: Tensor, matrix: QuantizedMatrix, bias: Tensor | None = None) -> Tensor:
    """`x @ matrix + bias`, in the type of `x` or of autocast."""
    if torch.is_autocast_enabled("cpu") and x.dtype != torch.float64:
        x = x.to(torch.get_autocast_dtype("cpu"))
    result: Tensor = (
        _Product.apply(x, bias, matrix) if needs_gradient(x, bias) else matmul(x, matrix, bias=bias)
    )
    return result


def _int8_product(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor | None:
    """Multiplies an ordinary tensor by a whole weight in int8. Returns None for other calls."""
    is_linear = function is torch.nn.functional.linear
    if not (is_linear or (function in PRODUCTS and len(args) == 2 and not kwargs)):
        return None
    x, weight, bias = linear_operands(*args, **kwargs)
    if type(x) is not Tensor or not isinstance(weight, _ReadOnly) or weight._matrix is None:
        return None
    matrix = weight._matrix.T if is_linear else weight._matrix
    return product(x, matrix, bias) if bias is None or bias.shape == matrix.shape[1:] else None


class _ReadOnly(Tensor):
    """The whole weight, which takes no memory, or a view of a dequantised copy. Read-only."""

    _read: Callable[[], Tensor]
    _matrix: QuantizedMatrix | None

    @property
    def T(self) -> Tensor:  # type: ignore[override]  # noqa: N802
        transposed: Tensor = compat.never_traced(self._transposed)
        return transposed

    def _transposed(self) -> Tensor:
        if self._matrix is None:
            return _view(self._read().T)
        return weight_of(self._matrix.T, self.dtype)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self._read().clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._read().clone().__reduce_ex__(protocol)

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return compat.never_traced(cls._call, function, args, kwargs or {})

    @staticmethod
    def _call(function: Any, args: Any, kwargs: Any) -> Any:
        name = getattr(function, "__name__", "")
        attribute = getattr(function.__self__, "__name__", "") if name == "__get__" else None
        if name in DESCRIPTIONS or attribute not in (None, "data", *VIEW_ATTRIBUTES):
            with compat.disable_subclasses():
                return function(*args, **kwargs)
        if attribute == "data" or name == "detach":
            return args[0]
        if name in ("__set__", "requires_grad_"):
            # Code that freezes a model may set requires_grad to False on each weight.
            return args[0] if args[-1] is False else refuse_write()
        result = _int8_product(function, args, kwargs)
        return _on_copies(function, args, kwargs) if result is None else result

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, operator: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """For C++ code, which does not come through `__torch_function__`."""
        if operator is torch.ops.prim.device.default:
            return torch.device("cpu")
        if compat.is_mutating(operator):
            refuse_write()
        args, kwargs = compat.tree_map_only(_ReadOnly, lambda w: w._read(), (args, kwargs or {}))
        return operator(*args, **kwargs)


def _on_copies(function: Any, args: Any, kwargs: Any) -> Any:
    versions: list[tuple[Tensor, int]] = []

    def copy(weight: _ReadOnly) -> Tensor:
        # An inference tensor has no version counter, which is needed to detect a write.
        with torch.inference_mode(False):
            dense = weight._read()
        versions.append((dense, compat.version_of(dense)))
        return dense

    def guarded(result: Tensor) -> Tensor:
        is_view = result.layout == torch.strided and any(
            compat.is_alias_of(result, dense) for dense, _ in versions
        )
        return _view(result) if is_view else result

    args, kwargs = compat.tree_map_only(_ReadOnly, copy, (args, kwargs))
    result = function(*args, **kwargs)
    if any(compat.version_of(dense) != version for dense, version in versions):
        refuse_write()
    if isinstance(result, np.ndarray):
        result.flags.writeable = False
    return compat.tree_map_only(Tensor, guarded, result)


def _read_only(shape: tuple[int, ...], dtype: torch.dtype, **members: Any) -> Tensor:
    # On the meta device, or `other.data = weight` would share memory that does not exist.
    weight: Tensor = compat.make_wrapper_subclass(
        _ReadOnly, shape, dtype=dtype, device=torch.device("meta"), dispatch_device=True
    )
    vars(weight).update(members)
    return weight


def _view(part: Tensor) -> Tensor:
    return _read_only(part.shape, part.dtype, _read=lambda: part, _matrix=None)


def weight_of(matrix: QuantizedMatrix, dtype: torch.dtype) -> Tensor:
    return _read_only(matrix.shape, dtype, _read=lambda: dequantized(matrix, dtype), _matrix=matrix)
