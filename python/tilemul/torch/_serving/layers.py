"""The product of a frozen layer, alone or together with others that read the same input."""

import threading
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tilemul._base import _core, dtypes
from tilemul._base.dtypes import NumPyArray
from tilemul._interop import compat
from tilemul._interop.arrays import as_numpy
from tilemul._interop.tensors import to_tensor
from tilemul._planning.plan import BoundProduct
from tilemul._quantized import QuantizedMatrix
from tilemul.torch._linear import BlockSparseLinear
from tilemul.torch._serving.buffers import LiveView, Pool, runs_directly
from tilemul.torch._serving.recording import run_kernel

_INT8_OPERANDS = torch.float32, torch.bfloat16, torch.float16
_PARAMETERS = Tensor, torch.nn.Parameter
# The most rows of each class, and the size that it is planned for: single tokens, then so few that
# threads share the weights out, and then the tokens.
_SIZE_CLASSES = (2, 1), (128, 64)
_LARGEST_CLASS = 512
# For fewer tokens, as in decoding, a subclass of Tensor costs more than its fusion gains.
FEWEST_FUSED = 8
_packing = threading.Lock()


class Int8Products:
    """Some matrices as one, packed for each class of size that has occurred."""

    def __init__(self, matrices: Sequence[QuantizedMatrix]) -> None:
        self._matrices = matrices
        self._packed: dict[int, BoundProduct] = {}

    def for_rows(self, rows: int) -> BoundProduct:
        size = next((size for most, size in _SIZE_CLASSES if rows <= most), _LARGEST_CLASS)
        if size not in self._packed:
            with _packing:
                first, *others = self._matrices
                whole = QuantizedMatrix.concatenate(self._matrices) if others else first
                self._packed[size] = self._packed.get(size) or whole.T.bind(size, "dense_sparse")
        return self._packed[size]


def _multiply(core: Any, x: NumPyArray, out: NumPyArray, bias: Any, activation: str) -> None:
    """All leading axes are one run of tokens, so that short sequences still fill the vectors."""
    shift = None if bias is None else dtypes.to_core(bias)
    core.run(
        dtypes.to_core(x.reshape(-1, x.shape[-1])),
        dtypes.to_core(out.reshape(-1, out.shape[-1])),
        _core.Epilogue(1.0, 0.0, shift, activation, False, dtypes.NAMES[x.dtype]),
    )


def multiply(
    product: BoundProduct, x: NumPyArray, bias: NumPyArray | None, activation: str, pool: Pool
) -> Tensor:
    out = pool.empty((*x.shape[:-1], product.shape[0]), x.dtype)
    run_kernel(_multiply, product._core, x, out, bias, activation)
    result: Tensor = to_tensor(out)
    return result


def _join(biases: list[Any], out: NumPyArray) -> None:
    """A number stands for so many zeros."""
    parts = [np.zeros(each) if isinstance(each, int) else each for each in biases]
    np.concatenate(parts, out=out, casting="unsafe")


def _is_plain(bias: Tensor | None) -> bool:
    return bias is None or (type(bias) in _PARAMETERS and bias.is_cpu)


class FrozenLayer:
    """What a frozen layer's `forward` tries first. It gives None to leave a call to the layer."""

    def __init__(self, layer: Any, pool: Pool) -> None:
        self._pool = pool
        self.siblings: Siblings | None = None
        self.activate: Callable[[BoundProduct, NumPyArray, Any, Pool], Tensor] | None = None
        self.mark: Callable[[Tensor], Tensor] | None = None
        self._int8 = None if isinstance(layer, BlockSparseLinear) else Int8Products([layer.matrix])
        self._bias = LiveView()

    def _product(self, layer: Any, x: Tensor) -> BoundProduct | None:
        rows = x.numel() // x.shape[-1]
        if self._int8 is not None:
            return self._int8.for_rows(rows) if x.dtype in _INT8_OPERANDS else None
        values = layer.values
        if x.dtype != values.dtype:
            return None
        product: BoundProduct | None = layer._snapshot.product_for(values, layer.pattern, rows)
        return product

    def __call__(self, layer: Any, x: Tensor) -> Tensor | None:
        bias = layer.bias
        if not (runs_directly(x) and x.shape[-1] == layer.in_features and _is_plain(bias)):
            return None
        # A hook gets the layer's own result, as an ordinary tensor.
        is_alone = bool(layer._forward_hooks)
        y = None if self.siblings is None or is_alone else self.siblings.result_of(layer, x)
        is_alone |= x.numel() < FEWEST_FUSED * x.shape[-1]
        if y is None:
            if (product := self._product(layer, x)) is None:
                return None
            shift = None if bias is None else self._bias.of(bias)
            operands = product, as_numpy(x, "the input"), shift
            if self.activate is not None and not is_alone:
                return self.activate(*operands, self._pool)
            y = multiply(*operands, "none", self._pool)
        return y if self.mark is None or is_alone else self.mark(y)


class Siblings:
    """int8 layers that read one input. The first computes for all, and the others fetch their part.

    Each part is a view of one wide result.
    """

    def __init__(self, layers: Sequence[Any], pool: Pool) -> None:
        self._layers, self._pool = layers, pool
        self._products = Int8Products([each.matrix for each in layers])
        self._biases = [LiveView() for _ in layers]
        self._widths = [each.out_features for each in layers]
        self._waiting = threading.local()

    def _bias(self, biases: list[Tensor | None]) -> NumPyArray | None:
        if all(each is None for each in biases):
            return None
        parts = zip(biases, self._biases, self._widths, strict=True)
        joined = self._pool.empty((sum(self._widths),), np.dtype(np.float32))
        run_kernel(_join, [n if each is None else view.of(each) for each, view, n in parts], joined)
        return joined

    def _compute(self, x: Tensor) -> Tensor | None:
        biases = [each.bias for each in self._layers]
        if x.dtype not in _INT8_OPERANDS or not all(map(_is_plain, biases)):
            return None
        product = self._products.for_rows(x.numel() // x.shape[-1])
        whole = multiply(product, as_numpy(x, "the input"), self._bias(biases), "none", self._pool)
        # Unlike those of split, these views may be changed in place.
        ends = accumulate(self._widths)
        first, *others = (
            whole.narrow(-1, end - width, width)
            for end, width in zip(ends, self._widths, strict=True)
        )
        # An inference tensor has no version, by which to see a write.
        state = x.clone() if x.is_inference() else compat.version_of(x)
        vars(self._waiting).update(
            (str(id(layer)), (x, state, bias, part))
            for layer, bias, part in zip(self._layers[1:], biases[1:], others, strict=True)
        )
        return first

    def result_of(self, layer: Any, x: Tensor) -> Tensor | None:
        """None if the first layer has not just had this very input."""
        if layer is self._layers[0]:
            return self._compute(x)
        given, state, bias, part = vars(self._waiting).pop(str(id(layer)), (None,) * 4)
        if given is not x or bias is not layer.bias:
            return None
        is_same = torch.equal(x, state) if x.is_inference() else compat.version_of(x) == state
        return part if is_same else None
