"""Reads the `ends` of a grouped product, without a copy where the core can use them as they are."""

from typing import Any

import numpy as np

from tilemul._core import ArgumentError, DTypeError, ShapeError
from tilemul._interop.arrays import as_numpy
from tilemul._interop.call import Call
from tilemul._interop.cuda import CudaCall, device_of
from tilemul._interop.tensors import check_storage, is_tensor


def _check_one_axis(shape: Any) -> None:
    if len(shape) != 1:
        raise ShapeError(f"ends has shape {tuple(shape)}; expected an integer for each expert")


def _on_host(ends: Any) -> Any:
    array = as_numpy(ends, "ends")
    _check_one_axis(array.shape)
    if array.size and array.dtype.kind not in "iu":
        raise DTypeError(f"ends has dtype {array.dtype}; expected integers")
    if array.dtype == np.uint64 and array.size and (most := int(array.max())) >= 2**63:
        raise ArgumentError(f"ends holds {most}, which is more than the rows of x")
    return array if array.dtype in (np.int32, np.int64) else array.astype(np.int64)


def _by_address(ends: Any, address: int, strides: Any, device: int) -> Any:
    _check_one_axis(ends.shape)
    name = str(ends.dtype).removeprefix("torch.")
    if name not in ("int32", "int64"):
        raise DTypeError(f"ends has dtype {ends.dtype}; on a GPU it must be int32 or int64")
    return address, ends.shape[0], strides[0], name == "int64", device


def read_ends(ends: Any, call: Call | None = None) -> Any:
    """Returns `ends` as the core takes them. On a GPU nothing is copied, so keep `ends` alive."""
    device = device_of(ends)
    if device is None:
        return _on_host(ends)
    if isinstance(call, CudaCall) and not call._is_own(ends):
        call._must_wait = True
        # The producer makes the call's stream wait; 1 is DLPack's name for the legacy one.
        return ends.__dlpack__(stream=call._stream or 1)
    if is_tensor(ends):
        check_storage(ends, "ends")
        return _by_address(ends, ends.data_ptr(), ends.stride(), device)
    if isinstance(call, CudaCall):
        # A CuPy array. Some releases of CuPy export negative strides wrongly through DLPack.
        steps = [each // ends.itemsize for each in ends.strides]
        return _by_address(ends, ends.data.ptr, steps, device)
    raise ArgumentError(f"ends is on cuda:{device}, but x is on the host or of another library")
