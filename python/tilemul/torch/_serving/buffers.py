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

# malloc reuses smaller blocks itself. It returns larger ones to the system, so every page of the
# next such block faults.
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
    """A tensor with ordinary data, which intercepts one expected call. Copies are plain tensors."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.as_subclass(Tensor).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.as_subclass(Tensor).clone()


class Pool:
    """Reuses an array's memory once no tensor refers to it. Threads may share a pool."""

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
        # Views keep `lease` alive. Those of a plain slice would refer to `memory` directly.
        lease = np.frombuffer(memory.data, _BYTE, size)
        weakref.finalize(lease, free.append, memory).atexit = False
        return lease.view(dtype).reshape(shape)


def place_of(tensor: Tensor) -> tuple[Any, ...]:
    """Where a tensor's elements are: its address, type, shape and strides."""
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


class LiveView:
    """A NumPy view of a parameter, which is made again only if the parameter moves."""

    def __init__(self) -> None:
        self._last: tuple[object, NumPyArray] | None = None

    def of(self, parameter: Tensor) -> NumPyArray:
        place = place_of(parameter)
        if (last := self._last) is not None and last[0] == place:
            return last[1]
        array = arrays.as_numpy(parameter, "a parameter")
        # A copy is not cached, since it would miss later writes.
        self._last = (place, array) if array.ctypes.data == place[0] else None
        return array
