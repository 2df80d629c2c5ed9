"""How frozen layers read tensors and get memory for their results, at little cost for each call."""

import math
import weakref
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tilemul._base.dtypes import NumPyArray
from tilemul._interop import arrays, compat
from tilemul.torch._serving.recording import active

# The C library reuses smaller blocks itself. Larger ones it hands back to the system, and each page
# of the next then faults.
_LEAST_POOLED_BYTES = 1 << 17
_MOST_FREE = 6
_BYTE = np.dtype(np.uint8)


def is_plain_data(x: Any) -> bool:
    """Whether `x` is on the CPU, and nothing but autograd needs to see what is computed from it."""
    return (
        type(x) is Tensor
        and x.is_cpu
        and x.layout is torch.strided
        and not (x.is_nested or torch.is_autocast_enabled("cpu") or compat.is_recorded())
        and x.dim() > 0
        and x.numel() > 0
    )


def runs_directly(x: Any) -> bool:
    """Whether `x` is plain data that needs no gradient."""
    return is_plain_data(x) and not (x.requires_grad and torch.is_grad_enabled())


class Marked(Tensor):
    """Ordinary data that watches for one later call. Its copies are plain tensors."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.as_subclass(Tensor).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.as_subclass(Tensor).clone()


class Pool:
    """Memory that returns once no tensor is on it any more, for any number of threads."""

    def __init__(self) -> None:
        self._free: defaultdict[int, list[NumPyArray]] = defaultdict(list)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NumPyArray:
        size = math.prod(shape) * dtype.itemsize
        if (recording := active.recording) is not None:
            array = arrays.empty(shape, dtype)
            recording.add_buffer(array.ctypes.data, size, array)
            return array
        if size < _LEAST_POOLED_BYTES:
            return np.empty(shape, dtype)
        # Pages that are never touched take no memory.
        capacity = 1 << (size - 1).bit_length()
        free = self._free[capacity]
        try:
            memory = free.pop()
        except IndexError:
            memory = arrays.empty((capacity,), _BYTE)
        del free[:-_MOST_FREE]
        # Views of a plain slice would skip it, and refer to `memory` itself.
        lease = np.frombuffer(memory.data, _BYTE, size)
        weakref.finalize(lease, free.append, memory).atexit = False
        return lease.view(dtype).reshape(shape)


def place_of(tensor: Tensor) -> tuple[Any, ...]:
    """Its address first, and then all else that says where its elements are."""
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


class LiveView:
    """A parameter as an array on the same memory, which is made anew only when that moves."""

    def __init__(self) -> None:
        self._last: tuple[object, NumPyArray] | None = None

    def of(self, parameter: Tensor) -> NumPyArray:
        place = place_of(parameter)
        if (last := self._last) is not None and last[0] == place:
            return last[1]
        array = arrays.as_numpy(parameter, "a parameter")
        # A copy would go stale.
        self._last = (place, array) if array.ctypes.data == place[0] else None
        return array
