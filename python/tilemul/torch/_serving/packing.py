"""A frozen layer's packed weights."""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tilemul._interop import compat
from tilemul._matrix import BlockMatrix
from tilemul._pattern import Pattern
from tilemul._planning.plan import BoundProduct

_PLAIN = Tensor, torch.nn.Parameter
_packing = threading.RLock()


def _int8_class(rows: int) -> int:
    """The size to plan for.

    There is one for single tokens, one for few tokens, where the threads divide the weights, and
    one for many, where they divide the tokens.
    """
    return 1 if rows <= 2 else 64 if rows <= 128 else 512


def _float_class(rows: int) -> int:
    """The size to plan for: a power of two, since floats have more kernels to choose from.

    The classes are coarser than those of `@`, because each needs its own packed copy.
    """
    return min(1 << (rows - 1).bit_length(), 1024)


class Packed:
    """An (out, in) matrix, with a packed copy for each of the `kept` newest size classes.

    `read` is called once. Later classes get the matrix by unpacking an earlier copy.
    """

    def __init__(
        self, read: Callable[[], Any], size_class: Callable[[int], int] = _int8_class, kept: int = 3
    ) -> None:
        self._read, self._size_class, self._kept = read, size_class, kept
        self._products: dict[int, BoundProduct] = {}

    def for_rows(self, rows: int) -> BoundProduct:
        if product := self._products.get(size := self._size_class(rows)):
            return product
        with _packing:
            if product := self._products.get(size):
                return product
            earlier = list(self._products.items())
            operand = earlier[-1][1]._matrix() if earlier else self._read().T
            new: BoundProduct = operand.bind(size, "dense_sparse")
            self._products = dict([*earlier, (size, new)][-self._kept :])
        return new


def is_only_user(tensor: Tensor) -> bool:
    """Whether it is known that nothing else shares its storage. The handle here is one use."""
    storage = tensor.untyped_storage()
    return compat.has_copy_on_write and not storage.is_shared() and compat.use_count(storage) == 2


def _can_be_watched(values: Tensor) -> bool:
    """Whether every write would be noticed. It would not if other code has the memory's address."""
    return values.untyped_storage().resizable() and is_only_user(values)


class Snapshot:
    """A float layer's packed values, which last until the values change.

    A version counter misses writes through `.data`. But any write, and any access that could write,
    ends a storage's copy-on-write state.
    """

    def __init__(self) -> None:
        self._taken: tuple[Pattern, Tensor, Packed] | None = None

    def _current(self, values: Tensor, pattern: Pattern) -> Packed | None:
        if (taken := self._taken) is None:
            return None
        taken_pattern, source, packed = taken
        is_same = taken_pattern is pattern and source.dtype == values.dtype
        is_unwritten = is_same and compat.is_copy_on_write(values) and values.is_set_to(source)
        return packed if is_unwritten else None

    def for_rows(self, values: Tensor, pattern: Pattern, rows: int) -> BoundProduct | None:
        """Returns None if a change to the values could go unnoticed, or if they are on a GPU."""
        if type(values) not in _PLAIN or not values.is_cpu:
            return None
        if packed := self._current(values, pattern):
            return packed.for_rows(rows)
        with _packing:
            if packed := self._current(values, pattern):
                return packed.for_rows(rows)
            self._taken = None
            if not _can_be_watched(values):
                return None
            packed = Packed(lambda: BlockMatrix(pattern, values), _float_class, kept=2)
            product = packed.for_rows(rows)
            # Marks the storage as copy-on-write. The clone is dropped, so a write copies nothing.
            compat.lazy_clone(values)
            self._taken = pattern, values.detach(), packed
        return product
