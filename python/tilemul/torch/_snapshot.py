"""A frozen layer's weights."""

from torch import Tensor

from tilemul._bound import BoundProduct
from tilemul._matrix import BlockMatrix
from tilemul._products import matmul


class _Snapshot:
    """Packed for the last two classes of size, such as a prompt and then single tokens.

    Classes are whole powers of two, coarser than those of `@`, since each new one packs again.
    A GPU reads blocks as they are stored, so there it is a plain copy.
    """

    _LARGEST_CLASS = 1024

    def __init__(self, weight: BlockMatrix, bias: Tensor | None) -> None:
        self._bias = None if bias is None else bias.detach().clone()
        self._on_gpu: BlockMatrix | None = None
        if weight.values.is_cuda:
            self._on_gpu = BlockMatrix(weight.pattern, weight.values.detach().clone()).T
        else:
            self._products = {1: weight.T.bind(1, "dense_sparse")}

    def _product_for(self, rows: int) -> BoundProduct:
        size = min(1 << max(rows - 1, 0).bit_length(), self._LARGEST_CLASS)
        products = self._products
        if size in products:
            return products[size]
        last_size, last = list(products.items())[-1]
        product = last._matrix().bind(size, "dense_sparse")
        # Replaced whole, for other threads that run the layer.
        self._products = {last_size: last, size: product}
        return product

    def __call__(self, x: Tensor) -> Tensor:
        result: Tensor = (
            self._product_for(x.shape[:-1].numel())(x, bias=self._bias)
            if self._on_gpu is None
            else matmul(x, self._on_gpu, bias=self._bias)
        )
        return result
