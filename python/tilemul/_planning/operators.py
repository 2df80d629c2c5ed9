"""The products that matrices of floats and of int8 offer alike."""

from typing import Any, Literal

from tilemul._dispatch.products import matmul
from tilemul._interop.call import Array
from tilemul._interop.tensors import TorchFunction
from tilemul._planning.plan import BoundProduct
from tilemul._planning.planner import plan


class Operators:
    """A base of BlockMatrix and QuantizedMatrix."""

    def _device(self) -> int | None:
        """The GPU that holds the values, if one does."""
        return None

    def bind(
        self: Any,
        size: int = 1,
        op: Literal["sparse_dense", "dense_sparse"] = "sparse_dense",
        **options: Any,
    ) -> BoundProduct:
        """Plans `self @ x` or `x @ self` with the options of `plan`, and packs the values.

        The target is by default where the values are.
        """
        device, transposed = self._device(), self.is_transposed
        target = "cpu" if device is None else f"cuda:{device}"
        # The plan does the transposing, unless the caller has a word on that too.
        operand = self.T if transposed and "transpose" not in options else self
        options = {"dtype": self.dtype, "transpose": transposed, "target": target, **options}
        return plan(op, self._pattern, size=size, **options).bind(operand)

    def __matmul__(self, dense: Array) -> Array:
        return matmul(self, dense)

    def __rmatmul__(self, dense: Array) -> Array:
        return matmul(dense, self)

    @TorchFunction
    def __torch_function__(
        cls: Any, /, function: Any, _types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        """Its presence also keeps PyTorch's fused layers from reading this as a dense weight."""
        from tilemul._dispatch import torch_functions

        return torch_functions.call(function, args, kwargs or {})
