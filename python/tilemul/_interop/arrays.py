"""Views any library's array as a NumPy array, and returns results as the caller's kind of array."""

import math
import sys
from typing import Any

import numpy as np

from tilemul._base import _core, dtypes
from tilemul._base.dtypes import BFLOAT16, NAMES, NumPyArray, float_type, wrong_dtype
from tilemul._core import ArgumentError, DTypeError
from tilemul._interop.call import Array, Call, Shape
from tilemul._interop.cuda import cuda_call, device_of
from tilemul._interop.tensors import is_tensor, shareable, to_tensor

_CACHE_LINE = 64
_LARGE_BYTES = 1 << 17


def is_foreign(value: object) -> bool:
    return not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__")


def _exported(tensor: Any, argument: str) -> Any:
    tensor, torch = shareable(tensor, argument), sys.modules["torch"]
    is_dense = (
        type(tensor) is torch.Tensor and tensor.layout is torch.strided and not tensor.is_nested
    )
    # The checks in `__dlpack__` take microseconds, and these tensors pass them.
    is_plain = is_dense and tensor.is_cpu and tensor.is_floating_point() and tensor.itemsize > 1
    return torch.utils.dlpack.to_dlpack(tensor) if is_plain else tensor


def _shared(value: Array, argument: str) -> NumPyArray:
    imported = _core.from_dlpack(_exported(value, argument) if is_tensor(value) else value)
    if imported is None or imported[0].dtype.kind in "OV":
        raise ArgumentError(
            f"{argument}, of dtype {getattr(value, 'dtype', 'unknown')}, cannot be shared through "
            "DLPack; it must be a dense array of a supported type on the CPU or a CUDA device"
        )
    array, is_bfloat16 = imported
    if array.dtype.kind == "c":
        raise wrong_dtype(argument, array.dtype)
    shared: NumPyArray = array.view(BFLOAT16) if is_bfloat16 else array
    return shared


def _is_aligned(array: NumPyArray) -> bool:
    """Whether strides are whole elements, as the core needs.

    NumPy's flag is not enough, since it aligns a complex number only to the size of its parts.
    """
    return array.flags.aligned and (
        array.dtype.kind != "c" or not any(step % array.itemsize for step in array.strides)
    )


def as_numpy(value: Array, argument: str) -> NumPyArray:
    """Returns a NumPy array that the core can read, on the same memory if possible.

    It copies an array that is misaligned, has the wrong byte order, or is on a GPU. Products on a
    GPU do not come through here; conversions do.
    """
    if type(value) is np.ndarray:
        array = value
    elif is_foreign(value):
        device = device_of(value)
        if device is not None:
            value = cuda_call(value, device).download(argument)
        array = _shared(value, argument) if is_foreign(value) else value
    elif isinstance(value, np.ma.MaskedArray):
        raise ArgumentError(f"{argument} is a masked array; say what it hides with .filled()")
    else:
        try:
            array = np.asarray(value)
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"{argument} is not an array: {error}") from None
    if array.dtype in NAMES and _is_aligned(array):
        return array
    if array.dtype.kind == "O":
        raise DTypeError(
            f"{argument} is a {type(value).__name__}; expected a dense array of numbers"
        )
    native = array.dtype.newbyteorder("=")
    if native not in NAMES and native.kind not in "biu":
        raise wrong_dtype(argument, array.dtype)
    return array if native == array.dtype and _is_aligned(array) else array.astype(native)


def as_floats(value: Array, argument: str, *, rounds: bool = False) -> NumPyArray:
    """Like `as_numpy`, but real types that the core lacks become float64.

    A value that this would change is an error, unless `rounds` is set.
    """
    is_long = type(value) is np.ndarray and value.dtype.char in "gG"
    array = value if is_long else as_numpy(value, argument)
    if rounds:
        return dtypes.rounded(array, float_type(array.dtype))
    if isinstance(value, (list, tuple)) and array.dtype == np.float64:
        # In a list that also holds a float, NumPy has already rounded the integers.
        for each in np.asarray(value, object)[abs(array) >= 2**53]:
            if isinstance(each, (int, np.integer)) and int(each) != float(each):
                raise dtypes.inexact(argument, each)
    return dtypes.exactly(array, float_type(array.dtype), argument)


def empty(shape: Shape, dtype: np.dtype[Any]) -> NumPyArray:
    """Large arrays start on a cache line, so that vector stores and threads do not straddle two."""
    size = math.prod(shape) * dtype.itemsize
    if size < _LARGE_BYTES:
        return np.empty(shape, dtype)
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _CACHE_LINE)


def like(result: Any, kind: Array) -> Array:
    """`result` as the same kind of array as `kind`, on its device."""
    if kind is None or type(kind) is np.ndarray:
        return result
    if (
        is_foreign(kind)
        and isinstance(result, np.ndarray | np.generic)
        and result.dtype.kind == "c"
    ):
        raise wrong_dtype(f"the result, a {type(kind).__name__},", result.dtype)
    if (device := device_of(kind)) is not None:
        return cuda_call(kind, device).upload(result)
    if is_tensor(kind):
        return to_tensor(result)
    if is_foreign(kind) and hasattr(kind, "__array_namespace__"):
        return kind.__array_namespace__().asarray(result)
    return result


class HostCall(Call):
    read = staticmethod(as_numpy)
    read_floats = staticmethod(as_floats)
    empty = staticmethod(empty)
    like = staticmethod(like)

    def writable(self, out: Array) -> NumPyArray:
        array = _shared(out, "out") if is_foreign(out) else out
        if not isinstance(array, np.ndarray):
            raise ArgumentError(f"out is a {type(out).__name__}; expected an array")
        if array.dtype not in NAMES:
            raise wrong_dtype("out", array.dtype)
        flags = array.flags
        if not (flags.writeable and _is_aligned(array)):
            raise ArgumentError("out is " + ("not aligned" if flags.writeable else "read-only"))
        return array


HOST = HostCall()


def call_for(*operands: Array) -> Call:
    """Returns a call on the host, unless an operand is on a GPU.

    The first such operand then decides the device, the stream and the kind of array that results
    have.
    """
    for each in operands:
        if each is not None and type(each) is not np.ndarray:
            device = device_of(each)
            if device is not None:
                return cuda_call(each, device)
    return HOST
