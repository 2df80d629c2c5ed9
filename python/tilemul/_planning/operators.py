"""The products that BlockMatrix and QuantizedMatrix share."""

from typing import Any, Literal

from tilemul._dispatch.products import matmul
from tilemul._interop.call import Array
from tilemul._interop.tensors import TorchFunction
from tilemul._planning.plan import BoundProduct
from tilemul._planning.planner import plan


class Operators:
    """`bind` and `@` for BlockMatrix and QuantizedMatrix."""

    def _device(self) -> int | None:
        """The GPU that holds the values, if one does."""
        return None

    def bind(
        self: Any,
        size: int = 1,
        op: Literal["sparse_dense", "dense_sparse"] = "sparse_dense",
        **options: Any,
    ) -> BoundProduct:
        """Plans a product with this matrix and packs its values, for the fastest repeated calls.

        The values are copied, so later changes to the matrix do not reach the product.

        Args:
            size: The columns of `x` in `self @ x`, or its rows in `x @ self`. The product is tuned
                for this size, and correct at any.
            op: "sparse_dense" for `self @ x`, or "dense_sparse" for `x @ self`.
            **options: Other options of `tilemul.plan`. By default, the type is the matrix's and the
                target is the device that holds the values.

        Returns:
            A product to call with `x`.

        Raises:
            ArgumentError: An option is unknown or out of range.

        Examples:
            >>> w = tm.BlockMatrix.from_dense(np.ones((3, 4)), block=2)
            >>> layer = w.T.bind(size=8, op="dense_sparse")
            >>> layer(np.ones((8, 4)), activation="relu").shape  # x @ w.T
            (8, 3)
        """
        device, transposed = self._device(), self.is_transposed
        target = "cpu" if device is None else f"cuda:{device}"
        # The plan does the transposing, unless the caller passes `transpose` too.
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
        """Defining this also keeps PyTorch's fused layers from reading the matrix as dense."""
        from tilemul._dispatch import torch_functions

        return torch_functions.call(function, args, kwargs or {})
