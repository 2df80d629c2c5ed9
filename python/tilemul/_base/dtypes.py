"""The element types, and how NumPy arrays of them cross to the core."""

from typing import Any, TypeAlias, TypeVar

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tilemul._core import DTypeError

DTypeLike: TypeAlias = Any
"""A name such as "float32", or NumPy's or PyTorch's object for it."""
NumPyArray: TypeAlias = NDArray[Any]
_Operand = TypeVar("_Operand")

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
REAL_DTYPES: dict[str, np.dtype[Any]] = {
    "float64": np.dtype(np.float64),
    "float32": np.dtype(np.float32),
    "float16": np.dtype(np.float16),
    "bfloat16": BFLOAT16,
}
DTYPES: dict[str, np.dtype[Any]] = REAL_DTYPES | {
    "complex128": np.dtype(np.complex128),
    "complex64": np.dtype(np.complex64),
}
# A table, because dtype.name takes microseconds.
NAMES = {dtype: name for name, dtype in DTYPES.items()}
INT8 = np.dtype(np.int8)
PLANNED_NAMES = NAMES | {INT8: "int8"}


def name_of(
    dtype: DTypeLike, argument: str = "dtype", known: dict[np.dtype[Any], str] = NAMES
) -> str:
    is_from_torch = type(dtype).__module__ == "torch"
    try:
        found = np.dtype(str(dtype).removeprefix("torch.") if is_from_torch else dtype)
    except (TypeError, ValueError):
        found = None
    if dtype is None or found is None or found not in known:
        raise DTypeError(f"{argument} is {dtype!r}; expected one of {', '.join(known.values())}")
    return known[found]


def is_boolean(dtype: DTypeLike) -> bool:
    try:
        return np.dtype(dtype).kind == "b"
    except (TypeError, ValueError):
        return False


def real_name(dtype: DTypeLike, argument: str = "dtype") -> str:
    return name_of(dtype, argument, known={each: NAMES[each] for each in REAL_DTYPES.values()})


def planned_name(dtype: DTypeLike, argument: str = "dtype") -> str:
    """Like `name_of`, but also accepts int8, which a plan's type may be."""
    return name_of(dtype, argument, known=PLANNED_NAMES)


def optional_name(dtype: DTypeLike, argument: str = "dtype") -> str | None:
    return None if dtype is None else name_of(dtype, argument)


def float_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type that elements of `dtype` are stored as: integers and booleans become float64."""
    return dtype if dtype in NAMES else DTYPES["complex128" if dtype.kind == "c" else "float64"]


def promoted(a: np.dtype[Any], b: np.dtype[Any]) -> np.dtype[Any]:
    """NumPy's common type. Beside a different type, bfloat16 counts as float32."""
    if a != b:
        a = np.promote_types(*(np.float32 if each == BFLOAT16 else each for each in (a, b)))
    return float_type(a)


def check_no_overflow(original: NumPyArray, converted: NumPyArray) -> None:
    lost = original[np.isinf(converted) & ~np.isinf(original)]
    if lost.size:
        raise DTypeError(f"the value {lost[0]!s} is too large for {converted.dtype}")


def check_real(types: dict[str, np.dtype[Any]]) -> None:
    """Refuses complex arguments by name.

    Call it before promotion, after which the core could blame the wrong argument.
    """
    for argument, dtype in types.items():
        if dtype.kind == "c":
            raise DTypeError(f"{argument} has dtype {dtype}; here it must be real")


def check_convertible(own: np.dtype[Any], other: np.dtype[Any]) -> None:
    if own.kind == "c" and other.kind != "c":
        raise DTypeError(f"the values are complex, and {other} would drop their imaginary parts")


def rounded(array: NumPyArray, dtype: np.dtype[Any]) -> NumPyArray:
    """Rounds to a type that the caller named. A value that overflows is an error."""
    if array.dtype == dtype:
        return array
    check_convertible(array.dtype, dtype)
    with np.errstate(over="ignore"):
        converted = array.astype(dtype)
    check_no_overflow(array, converted)
    return converted


def inexact(argument: str, value: object) -> DTypeError:
    return DTypeError(
        f"{argument} holds {value!s}, which is not exact in float64; to round it, name a dtype or "
        "convert it first"
    )


def exactly(operand: _Operand, dtype: np.dtype[Any], argument: str) -> _Operand:
    """Converts to a type that `float_type` or `promoted` chose. A changed value is an error."""
    source: Any = operand
    # Promotion can round only 64-bit integers and long doubles, which never come from a GPU.
    if source.dtype.itemsize < 8 or source.dtype in NAMES or source.size == 0:
        converted: Any = source.astype(dtype, copy=False)
    else:
        converted = rounded(source, dtype)
        if (
            changed := _changed(source, converted if source.dtype.kind == "c" else converted.real)
        ).size:
            raise inexact(argument, changed[0])
    result: _Operand = converted
    return result


def _changed(source: NumPyArray, floats: NumPyArray) -> NumPyArray:
    if source.dtype.kind in "fc":
        differs = (floats != source) & ~np.isnan(source)
    else:
        # The largest integers round to a power of two, which their own type cannot hold.
        is_beyond = floats == float(np.iinfo(source.dtype).max)
        differs = is_beyond | (np.where(is_beyond, 0, floats).astype(source.dtype) != source)
    changed: NumPyArray = source[differs]
    return changed


def wrong_dtype(argument: str, dtype: object) -> DTypeError:
    if "complex" in str(dtype):
        return DTypeError(
            f"{argument} has dtype {dtype}; complex numbers must be complex128 or complex64, in "
            "NumPy's or SciPy's arrays"
        )
    return DTypeError(f"{argument} has dtype {dtype}; expected one of {', '.join(REAL_DTYPES)}")


def to_core(array: NumPyArray, argument: str = "the dense operand") -> NumPyArray:
    name = NAMES.get(array.dtype)
    if name is None:
        raise wrong_dtype(argument, array.dtype)
    return array.view(np.uint16) if name == "bfloat16" else array


def from_core(array: NumPyArray) -> NumPyArray:
    return array.view(BFLOAT16) if array.dtype == np.uint16 else array
