"""Any library's arrays as NumPy arrays on the same memory, and results of the caller's kind."""

import math
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tilemul import _core
from tilemul._core import ArgumentError, DTypeError

Array: TypeAlias = Any
"""A NumPy array, a PyTorch tensor, or anything else on the CPU with DLPack."""
DTypeLike: TypeAlias = Any
"""A name such as "float32", or NumPy's or PyTorch's object for it."""
NumPyArray: TypeAlias = NDArray[Any]

_CACHE_LINE = 64
_LARGE_BYTES = 1 << 17

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
DTYPES: dict[str, np.dtype[Any]] = {
    "float64": np.dtype(np.float64),
    "float32": np.dtype(np.float32),
    "float16": np.dtype(np.float16),
    "bfloat16": BFLOAT16,
}
# dtype.name takes microseconds.
NAMES = {dtype: name for name, dtype in DTYPES.items()}


def to_dtype(dtype: DTypeLike, argument: str) -> np.dtype[Any]:
    try:
        found = np.dtype(str(dtype).removeprefix("torch.") if _is_from_torch(dtype) else dtype)
    except (TypeError, ValueError):
        found = None
    if dtype is None or found is None or found not in NAMES:
        raise DTypeError(f"{argument} is {dtype!r}; expected one of {', '.join(DTYPES)}")
    return DTYPES[NAMES[found]]


def optional_name(dtype: DTypeLike, argument: str) -> str | None:
    return None if dtype is None else NAMES[to_dtype(dtype, argument)]


def float_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type that elements of `dtype` are stored as: integers and booleans become float64."""
    return dtype if dtype in NAMES else DTYPES["float64"]


def promoted(a: np.dtype[Any], b: np.dtype[Any]) -> np.dtype[Any]:
    """NumPy's common type, with bfloat16 meeting any other type as float32."""
    if a != b:
        a = np.promote_types(*(np.float32 if each == BFLOAT16 else each for each in (a, b)))
    return float_type(a)


def check_no_overflow(original: NumPyArray, converted: NumPyArray) -> None:
    lost = original[np.isinf(converted) & ~np.isinf(original)]
    if lost.size:
        raise DTypeError(f"the value {lost[0]} is too large for {converted.dtype}")


def _is_from_torch(value: object) -> bool:
    return type(value).__module__ == "torch"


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


def needs_gradient(*values: object) -> bool:
    torch = sys.modules.get("torch")
    if torch is None or not torch.is_grad_enabled():
        return False
    return any(isinstance(each, torch.Tensor) and each.requires_grad for each in values)


def is_foreign(value: object) -> bool:
    return not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__")


def _shared(value: Array, argument: str) -> NumPyArray:
    if is_tensor(value):
        # DLPack refuses Parameters, and silently drops a pending negation.
        value = value.detach().resolve_neg()
    imported = _core.from_dlpack(value)
    if imported is None or imported[0].dtype.kind in "OV":
        raise ArgumentError(
            f"{argument}, of dtype {getattr(value, 'dtype', 'unknown')}, cannot be shared through "
            "DLPack; it must be a dense array of a supported type on the CPU"
        )
    array, is_bfloat16 = imported
    return array.view(BFLOAT16) if is_bfloat16 else array


def as_numpy(value: Array, argument: str) -> NumPyArray:
    """A real array that the core can address. Only odd byte orders and alignments are copied."""
    if type(value) is np.ndarray:
        array = value
    elif is_foreign(value):
        array = _shared(value, argument)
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
        raise DTypeError(f"{argument} has dtype {array.dtype}; expected one of {', '.join(DTYPES)}")
    return array if native == array.dtype and array.flags.aligned else array.astype(native)


def as_floats(value: Array, argument: str) -> NumPyArray:
    array = as_numpy(value, argument)
    return array.astype(float_type(array.dtype), copy=False)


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
        raise DTypeError(f"out has dtype {out.dtype}; expected one of {', '.join(DTYPES)}")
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


def to_core(array: NumPyArray, argument: str = "the dense operand") -> NumPyArray:
    name = NAMES.get(array.dtype)
    if name is None:
        raise DTypeError(f"{argument} has dtype {array.dtype}; expected one of {', '.join(DTYPES)}")
    return array.view(np.uint16) if name == "bfloat16" else array


def from_core(array: NumPyArray) -> NumPyArray:
    return array.view(BFLOAT16) if array.dtype == np.uint16 else array


def like(result: NumPyArray, kind: Array) -> Array:
    """`result` as the same kind of array as `kind`."""
    if type(kind) is np.ndarray:
        return result
    if is_tensor(kind):
        from tilemul._torch_support import to_tensor

        return to_tensor(result)
    if is_foreign(kind) and hasattr(kind, "__array_namespace__"):
        return kind.__array_namespace__().asarray(result)
    return result
