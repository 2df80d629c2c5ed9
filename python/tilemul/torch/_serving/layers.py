"""The product of a frozen layer, alone or together with others that read the same input."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, cast

import torch
from torch import Tensor, nn

from tilemul._base import _core, dtypes
from tilemul._base.dtypes import NumPyArray
from tilemul._interop import compat
from tilemul._interop.arrays import as_numpy
from tilemul._interop.tensors import to_tensor
from tilemul._planning.plan import BoundProduct
from tilemul._quantized import QuantizedMatrix
from tilemul.torch._linear import BlockSparseLinear
from tilemul.torch._serving.buffers import LiveView, Pool, is_plain_data, place_of
from tilemul.torch._serving.packing import Packed, Snapshot, is_only_user
from tilemul.torch._serving.recording import active, run_kernel

_INT8_OPERANDS = torch.float32, torch.bfloat16, torch.float16
_PARAMETERS = Tensor, nn.Parameter
# For fewer tokens, as in decoding, a subclass of Tensor costs more than its fusion gains.
FEWEST_FUSED = 8


def _multiply(core: Any, x: NumPyArray, out: NumPyArray, bias: Any, activation: str) -> None:
    """Flattens the leading axes into one, so that short sequences still fill the vectors."""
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


def _is_plain(bias: Tensor | None) -> bool:
    return bias is None or (type(bias) in _PARAMETERS and bias.is_cpu)


class FrozenLayer:
    """The fast path of a frozen layer's `forward`. A call returns None if it does not apply."""

    def __init__(self, layer: Any, pool: Pool) -> None:
        self._pool, self._bias = pool, LiveView()
        self._packed: Packed | Snapshot
        if isinstance(layer, BlockSparseLinear):
            self._packed = Snapshot()
            self._packed.for_rows(layer.values, layer.pattern, 1)
        else:
            matrix = layer.matrix
            self._packed = Packed(lambda: matrix)
        self.unfuse()

    def unfuse(self) -> None:
        self.siblings: Siblings | None = None
        self.activate: Callable[[BoundProduct, NumPyArray, Any, Pool], Tensor] | None = None
        self.mark: Callable[[Tensor], Tensor] | None = None

    def _product(self, layer: Any, x: Tensor, rows: int) -> BoundProduct | None:
        if isinstance(self._packed, Packed):
            return self._packed.for_rows(rows) if x.dtype in _INT8_OPERANDS else None
        values = layer.values
        if x.dtype != values.dtype:
            return None
        return self._packed.for_rows(values, layer.pattern, rows)

    def __call__(self, layer: Any, x: Tensor) -> Tensor | None:
        bias = layer.bias
        if not (is_plain_data(x) and x.shape[-1] == layer.in_features and _is_plain(bias)):
            return None
        rows = x.numel() // layer.in_features
        if x.requires_grad and torch.is_grad_enabled():
            # An int8 layer's own product keeps no float copy of the weights for the backward pass.
            product = None if isinstance(self._packed, Packed) else self._product(layer, x, rows)
            constant = None if bias is None else bias.detach()
            return None if product is None else cast(Tensor, product(x, bias=constant))
        # A hook gets the layer's own result, as an ordinary tensor.
        is_alone = bool(layer._forward_hooks)
        y = None if self.siblings is None or is_alone else self.siblings.result_of(layer, x, bias)
        is_alone |= rows < FEWEST_FUSED
        if y is None:
            if (product := self._product(layer, x, rows)) is None:
                return None
            shift = None if bias is None else self._bias.of(bias)
            operands = product, as_numpy(x, "the input"), shift
            if self.activate is not None and not is_alone:
                return self.activate(*operands, self._pool)
            y = multiply(*operands, "none", self._pool)
        return y if self.mark is None or is_alone else self.mark(y)


def can_join_biases(layers: Sequence[Any]) -> bool:
    """Whether the biases can move into one array: nothing else may share their memory."""
    biases = [each.bias for each in layers if each.bias is not None]
    return len(set(map(id, biases))) == len(biases) and all(
        type(each) is nn.Parameter
        and each.is_cpu
        and each.dtype == biases[0].dtype
        and is_only_user(each)
        for each in biases
    )


@torch.inference_mode(False)
def _join_biases(layers: Sequence[Any], parts: Sequence[slice]) -> NumPyArray | None:
    """Moves the biases into one array. They become views of it, so it sees every write to them."""
    biases = [(e.bias, part) for e, part in zip(layers, parts, strict=True) if e.bias is not None]
    if not biases:
        return None
    joined = as_numpy(biases[0][0].new_zeros(parts[-1].stop), "the biases")
    for bias, part in biases:
        # Each gets its own storage object, since safetensors takes a shared one for tied weights.
        bias.data = to_tensor(joined[part]).copy_(bias.data)
    return joined


def _place(bias: Tensor | None) -> object:
    return None if bias is None else place_of(bias)


class Siblings:
    """int8 layers that share an input. The first computes the results of all in one product.

    Each layer returns a view of that wide result.
    """

    def __init__(self, layers: Sequence[Any], pool: Pool) -> None:
        self._first, *self._others = map(id, layers)
        self._pool = pool
        self._packed = Packed(partial(QuantizedMatrix.concatenate, [e.matrix for e in layers]))
        ends = accumulate((each.out_features for each in layers), initial=0)
        self._parts = [slice(*each) for each in pairwise(ends)]
        self._bias = _join_biases(layers, self._parts)
        self._places = {id(each): _place(each.bias) for each in layers}
        self._waiting = threading.local()

    def _compute(self, x: Tensor) -> Tensor | None:
        if x.dtype not in _INT8_OPERANDS:
            return None
        if self._bias is not None and active.recording is not None:
            active.recording.add_constant(self._bias)
        product = self._packed.for_rows(x.numel() // x.shape[-1])
        whole = multiply(product, as_numpy(x, "the input"), self._bias, "none", self._pool)
        # Unlike those of split, these views may be changed in place.
        first, *others = (whole[..., part] for part in self._parts)
        # An inference tensor has no version counter, so a copy is needed to detect a write.
        state = x.clone() if x.is_inference() else compat.version_of(x)
        vars(self._waiting).update(
            (str(key), (x, state, part)) for key, part in zip(self._others, others, strict=True)
        )
        return first

    def result_of(self, layer: Any, x: Tensor, bias: Tensor | None) -> Tensor | None:
        """Returns the layer's part of the joint result.

        That is None if the layer's bias has moved, or if the first layer was not just called with
        this same input.
        """
        given, state, part = vars(self._waiting).pop(str(id(layer)), (None,) * 3)
        if _place(bias) != self._places[id(layer)]:
            return None
        if id(layer) == self._first:
            return self._compute(x)
        if given is not x:
            return None
        is_same = torch.equal(x, state) if x.is_inference() else compat.version_of(x) == state
        return part if is_same else None
