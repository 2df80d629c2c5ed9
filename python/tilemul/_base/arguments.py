"""Converts callers' arguments to the types that the core takes. The core checks their ranges."""

import importlib
import operator
from collections.abc import Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any, Literal, SupportsIndex, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from tilemul._core import ArgumentError, Cover, Error, PatternError, unlimited

Sides: TypeAlias = tuple[int, int]
Block: TypeAlias = SupportsIndex | tuple[SupportsIndex, SupportsIndex]
BlockOrAuto: TypeAlias = Block | Literal["auto"]
Keep: TypeAlias = Literal["lower", "upper"] | None
Activation: TypeAlias = Literal["relu", "gelu", "gelu_tanh", "silu"] | None
Effort: TypeAlias = Literal["estimate", "measure"]
T = TypeVar("T")


def integer(value: Any, argument: str, bits: int = 64) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise ArgumentError(f"{argument} is {value!r}; expected an integer") from None
    if abs(number) >= 1 << (bits - 1):
        raise ArgumentError(f"{argument} is {number}, which is out of range")
    return number


def optional_integer(value: Any, argument: str, bits: int = 64) -> int | None:
    return None if value is None else integer(value, argument, bits)


def seed(value: Any) -> int:
    """Converts a signed or unsigned 64-bit integer to the unsigned seed that the core takes."""
    return integer(value, "seed", bits=65) % (1 << 64)


def real(value: Any, argument: str) -> float:
    if type(value) is float or (type(value) is int and -(2**53) < value < 2**53):
        return float(value)
    with suppress(TypeError, ValueError, OverflowError, RuntimeError):
        if not (isinstance(value, str) or np.iscomplexobj(value)):
            return float(value)
    raise ArgumentError(f"{argument} is {value!r}; expected a real number")


def sides(value: Any, argument: str) -> Sides:
    try:
        rows, cols = value
    except (TypeError, ValueError):
        raise ArgumentError(f"{argument} is {value!r}; expected (rows, cols)") from None
    return integer(rows, f"a side of {argument}"), integer(cols, f"a side of {argument}")


def window(value: Any) -> Sides:
    if value is None:
        return unlimited, unlimited
    if not isinstance(value, (tuple, list, np.ndarray)) or len(value) != 2:
        raise ArgumentError(f"window is {value!r}; expected (before, after)")
    before, after = (unlimited if each is None else integer(each, "window") for each in value)
    return before, after


def block_sides(block: Any) -> Sides:
    # With the tests in this order, torch.compile can trace the usual cases.
    if isinstance(block, (int, str)) or not (isinstance(block, tuple) or np.iterable(block)):
        return (integer(block, "block"),) * 2
    return sides(block, "block")


def block_or_auto(block: Any) -> Sides | None:
    return None if isinstance(block, str) and block == "auto" else block_sides(block)


def cover(exact: Any) -> Cover:
    return Cover.exact if exact else Cover.whole


def name(value: Any, argument: str, default: str | None = None) -> str:
    if value is None and default is not None:
        return default
    text = value if type(value) is str else instance(value, str, argument)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def keep_name(keep: Any) -> str:
    if keep is None or (isinstance(keep, str) and keep in ("lower", "upper")):
        return keep or "all"
    raise ArgumentError(f"keep is {keep!r}; expected 'lower', 'upper' or None")


def instance(value: Any, expected: type[T], argument: str) -> T:
    if not isinstance(value, expected):
        raise ArgumentError(
            f"{argument} is a {type(value).__name__}; expected a {expected.__name__}"
        )
    return value


def index_array(values: Any, dtype: type[np.integer[Any]], argument: str) -> NDArray[Any]:
    try:
        array = np.asarray(values)
    except ValueError:
        raise PatternError(f"{argument} is nested; expected a list of integers") from None
    except TypeError as error:
        raise PatternError(f"{argument} is not a list of integers: {error}") from None
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        found = f"shape {array.shape} and dtype {array.dtype}"
        raise PatternError(f"{argument} has {found}; expected a list of integers")
    if array.size and not np.can_cast(array.dtype, dtype):
        limits = np.iinfo(dtype)
        for extreme in int(array.min()), int(array.max()):
            if not limits.min <= extreme <= limits.max:
                raise PatternError(f"{argument} holds {extreme}, which is out of range")
    return np.require(array, dtype, ["C", "A"])


def refuse_unknown(options: Mapping[str, Any]) -> None:
    if options:
        raise ArgumentError(f"unknown option {', '.join(map(repr, options))}")


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Error(f"this needs {module}: pip install 'tilemul[{extra}]' ({error})") from None
