"""A frozen layer's packed values, which last until the values change."""

import threading
import weakref
from typing import Any

import torch
from torch import Tensor

from tilemul._bound import BoundProduct
from tilemul._matrix import BlockMatrix
from tilemul._pattern import Pattern

_LARGEST_CLASS = 1024
_PLAIN = Tensor, torch.nn.Parameter

# A version counter misses writes through `.data`. But any write, and any access that could write,
# ends a storage's copy-on-write state. Each stretch of that state has a token here.
_stretches: weakref.WeakKeyDictionary[Any, object] = weakref.WeakKeyDictionary()
_packing = threading.Lock()
_is_unwritten = getattr(torch._C, "_is_cow_tensor", None)


def _stretch_of(values: Tensor) -> object | None:
    is_unwritten = _is_unwritten and type(values) in _PLAIN and _is_unwritten(values)
    return _stretches.get(values.untyped_storage()) if is_unwritten else None


def _watch(values: Tensor) -> object:
    if (stretch := _stretch_of(values)) is None:
        # The clone is dropped at once, so that the next write copies nothing.
        torch._lazy_clone(values)
        stretch = _stretches[values.untyped_storage()] = object()
    return stretch


def _can_be_watched(values: Tensor) -> bool:
    """Not memory that NumPy, a file or another process shares. A GPU has nothing to pack."""
    if _is_unwritten is None or type(values) not in _PLAIN:
        return False
    if values.is_cuda or not values.is_cpu:
        return False
    storage = values.untyped_storage()
    return storage.resizable() and not storage.is_shared()


class _Snapshot:
    """Packed for the last two classes of size, such as a prompt and then single tokens.

    Classes are whole powers of two, coarser than those of `@`, since each new one packs again.
    """

    def __init__(self) -> None:
        self._packed: tuple[Any, Pattern, Tensor, dict[int, BoundProduct]] | None = None

    def _products_of(self, values: Tensor, pattern: Pattern) -> dict[int, BoundProduct]:
        if self._packed is not None:
            stretch, packed_pattern, source, products = self._packed
            is_same = packed_pattern is pattern and source.dtype == values.dtype and values.is_cpu
            if is_same and _stretch_of(values) is stretch and values.is_set_to(source):
                return products
        return {}

    def product_for(self, values: Tensor, pattern: Pattern, rows: int) -> BoundProduct | None:
        """None where a change of the values could not be seen."""
        size = min(1 << max(rows - 1, 0).bit_length(), _LARGEST_CLASS)
        if product := self._products_of(values, pattern).get(size):
            return product
        if not _can_be_watched(values):
            self._packed = None
            return None
        with _packing:
            last = dict(list(self._products_of(values, pattern).items())[-1:])
            # To read the values would end their stretch, under the eyes of other threads.
            unpacked = [each._matrix() for each in last.values()] or [
                BlockMatrix(pattern, values).T
            ]
            product = unpacked[0].bind(size, "dense_sparse")
            self._packed = _watch(values), pattern, values.detach(), {**last, size: product}
        return product

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()
