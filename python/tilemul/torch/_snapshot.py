"""A frozen layer's packed values, which last until the values change.

A version counter misses writes through `.data`. But any write, and any access that could write,
ends a storage's copy-on-write state.
"""

import threading
from typing import Any

import torch
from torch import Tensor

from tilemul._interop import compat
from tilemul._matrix import BlockMatrix
from tilemul._pattern import Pattern
from tilemul._planning.plan import BoundProduct

_LARGEST_CLASS = 1024
_PLAIN = Tensor, torch.nn.Parameter
_packing = threading.Lock()


def _can_be_watched(values: Tensor) -> bool:
    """Not if anything may have the memory's address already. A GPU has nothing to pack."""
    if not compat.has_copy_on_write or type(values) not in _PLAIN:
        return False
    if values.is_cuda or not values.is_cpu:
        return False
    storage = values.untyped_storage()
    # The users are the values, and `storage` itself.
    return storage.resizable() and not storage.is_shared() and compat.use_count(storage) == 2


class _Snapshot:
    """Packed for the last two classes of size, such as a prompt and then single tokens.

    Classes are whole powers of two, coarser than those of `@`, since each new one packs again.
    """

    def __init__(self) -> None:
        self._packed: tuple[Pattern, Tensor, dict[int, BoundProduct]] | None = None

    def _products_of(self, values: Tensor, pattern: Pattern) -> dict[int, BoundProduct]:
        packed = self._packed
        if packed is None or type(values) not in _PLAIN or not values.is_cpu:
            return {}
        packed_pattern, source, products = packed
        is_same = packed_pattern is pattern and source.dtype == values.dtype
        return (
            products
            if is_same and compat.is_copy_on_write(values) and values.is_set_to(source)
            else {}
        )

    def product_for(self, values: Tensor, pattern: Pattern, rows: int) -> BoundProduct | None:
        """None where a change of the values could not be seen."""
        size = min(1 << max(rows - 1, 0).bit_length(), _LARGEST_CLASS)
        if product := self._products_of(values, pattern).get(size):
            return product
        with _packing:
            if last := dict(list(self._products_of(values, pattern).items())[-1:]):
                # To read the values themselves would count as a write.
                product = next(iter(last.values()))._matrix().bind(size, "dense_sparse")
            else:
                self._packed = None
                if not _can_be_watched(values):
                    return None
                product = BlockMatrix(pattern, values).T.bind(size, "dense_sparse")
                # The clone is dropped at once, so that the next write copies nothing.
                compat.lazy_clone(values)
            self._packed = pattern, values.detach(), {**last, size: product}
        return product

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()
