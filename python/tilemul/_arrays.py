"""Any library's arrays as NumPy arrays on the same memory, and results of the caller's kind."""

import math
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from tilemul import _core, _cuda
from tilemul._core import ArgumentError, DTypeError
from tilemul._dtypes import (
    BFLOAT16,
    NAMES,
    NumPyArray,
    exactly,
    float_type,
    inexact,
    rounded,
    wrong_dtype,
)

Array: TypeAlias = Any
"""A NumPy array, a PyTorch tensor, or anything else with DLPack, on the CPU or on a GPU."""
_CACHE_LINE = 64
_LARGE_BYTES = 1 << 17


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_traced() -> bool:
    """Whether torch.compile or torch.export is running this, with tensors that have no data."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_compiling()


def untraced(function: Callable[..., Array]) -> Callable[..., Array]:
    """For what only the core can run: torch.compile ends its graph before it."""
    return sys.modules["torch"].compiler.disable(function) if is_traced() else function


def refuse_tangents(values: Iterable[object]) -> None:
    """PyTorch would drop them without a word, and take the derivative to be zero."""
    forward = sys.modules["torch"].autograd.forward_ad
    if forward._current_level >= 0 and any(
        is_tensor(each) and forward.unpack_dual(each).tangent is not None for each in values
    ):
        raise ArgumentError("an operand has a tangent, but there are no forward-mode derivatives")


def needs_gradient(*values: object) -> bool:
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    refuse_tangents(values)
    return torch.is_grad_enabled() and any(
        isinstance(each, torch.Tensor) and each.requires_grad for each in values
    )


def is_foreign(value: object) -> bool:
    return not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__")


def _shared(value: Array, argument: str) -> NumPyArray:
    if is_tensor(value):
        _cuda.check_storage(value, argument)
        # DLPack refuses Parameters, and silently drops a pending negation.
        value = value.detach().resolve_neg()
    imported = _core.from_dlpack(value)
    if imported is None or imported[0].dtype.kind in "OV":
        raise ArgumentError(
            f"{argument}, of dtype {getattr(value, 'dtype', 'unknown')}, cannot be shared through "
            "DLPack; it must be a dense array of a supported type on the CPU or a CUDA device"
        )
    array, is_bfloat16 = imported
    return array.view(BFLOAT16) if is_bfloat16 else array


def as_numpy(value: Array, argument: str) -> NumPyArray:
    """A real array that the core can address.

    Only odd byte orders and alignments are copied, and arrays on a GPU: this is for conversions.
    """
    if type(value) is np.ndarray:
        array = value
    elif is_foreign(value):
        device = _cuda.device_of(value)
        if device is not None:
            value = _cuda.call_for(value, device).download(argument)
        array = _shared(value, argument) if is_foreign(value) else value
    elif isinstance(value, np.ma.MaskedArray):
        raise ArgumentError(f"{argument} is a masked array; say what it hides with .filled()")
    else:
        try:
            array = np.asarray(value)
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"{argument} is not an array: {error}") from None
    if array.dtype in NAMES and array.flags.aligned:
        return array
    if array.dtype.kind == "O":
        raise DTypeError(
            f"{argument} is a {type(value).__name__}; expected a dense array of numbers"
        )
    native = array.dtype.newbyteorder("=")
    if native not in NAMES and native.kind not in "biu":
        raise wrong_dtype(argument, array.dtype)
    return array if native == array.dtype and array.flags.aligned else array.astype(native)


def as_floats(value: Array, argument: str, *, rounds: bool = False) -> NumPyArray:
    """Other real types become float64. Unless it `rounds`, a value that changes is an error."""
    is_long = type(value) is np.ndarray and value.dtype.kind == "f" and value.itemsize > 8
    array = value if is_long else as_numpy(value, argument)
    if rounds:
        return rounded(array, float_type(array.dtype))
    if isinstance(value, (list, tuple)) and array.dtype == np.float64:
        # NumPy has rounded any integer that stood beside a float.
        for each in np.asarray(value, object)[abs(array) >= 2**53]:
            if isinstance(each, (int, np.integer)) and int(each) != float(each):
                raise inexact(argument, each)
    return exactly(array, float_type(array.dtype), argument)


def as_output(out: Array, sources: tuple[Array, ...]) -> NumPyArray:
    """The caller's own memory, never a copy."""
    if is_foreign(out):
        if is_tensor(out):
            from tilemul._torch_support import prepare_to_write

            prepare_to_write(out, sources)
        out = _shared(out, "out")
    elif not isinstance(out, np.ndarray):
        raise ArgumentError(f"out is a {type(out).__name__}; expected an array")
    if out.dtype not in NAMES:
        raise wrong_dtype("out", out.dtype)
    flags = out.flags
    if not (flags.writeable and flags.aligned):
        raise ArgumentError("out is " + ("not aligned" if flags.writeable else "read-only"))
    array: NumPyArray = out
    return array


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NumPyArray:
    """Large arrays start on a cache line, so that vector stores and threads do not straddle two."""
    size = math.prod(shape) * dtype.itemsize
    if size < _LARGE_BYTES:
        return np.empty(shape, dtype)
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _CACHE_LINE)


def like(result: Any, kind: Array) -> Array:
    """`result` as the same kind of array as `kind`, on its device."""
    if type(kind) is np.ndarray:
        return result
    if (device := _cuda.device_of(kind)) is not None:
        return _cuda.call_for(kind, device).upload(result)
    if is_tensor(kind):
        from tilemul._torch_support import to_tensor

        return to_tensor(result)
    if is_foreign(kind) and hasattr(kind, "__array_namespace__"):
        return kind.__array_namespace__().asarray(result)
    return result
