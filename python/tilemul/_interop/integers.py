"""Attention's block lists and sequence boundaries. The core gets their int32 viewed as float32."""

from typing import Any

import numpy as np

from tilemul._base import arguments
from tilemul._core import ArgumentError, DTypeError
from tilemul._interop.call import Array, Call, Operand
from tilemul._interop.cuda import CudaCall, device_of
from tilemul._interop.positions import position_array
from tilemul._interop.tensors import is_tensor


def viewed_as(array: Array, dtype: str) -> Array:
    """Views the same memory as another 32-bit type."""
    if is_tensor(array):
        return array.view(getattr(arguments.import_extra("torch", "torch"), dtype))
    if not hasattr(array, "view"):
        raise ArgumentError("on a GPU, blocks and sequences need arrays of PyTorch or CuPy")
    return array.view(np.dtype(dtype))


def read_integers(value: Array, argument: str, call: Call) -> Operand:
    """Reads integers in place, unless they must be converted to int32 or moved to the GPU."""
    if device_of(value) is not None and isinstance(call, CudaCall):
        if not str(value.dtype).endswith("int32") or "uint" in str(value.dtype):
            raise DTypeError(f"{argument} has dtype {value.dtype}; on a GPU it must be int32")
        return call.read(viewed_as(value, "float32"), argument)
    numbers: Any = position_array(value, argument)
    if numbers.dtype != np.int32:
        for extreme in (numbers.min(), numbers.max()) if numbers.size else ():
            arguments.integer(extreme, f"an entry of {argument}", bits=32)
        numbers = numbers.astype(np.int32)
    words = numbers.view(np.float32)
    return call.read(call.upload(words) if isinstance(call, CudaCall) else words, argument)
