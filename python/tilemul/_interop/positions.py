"""Attention's offsets and ranges of keys, which the core reads on the host."""

from collections.abc import Iterable
from typing import Any

from tilemul._base import arguments
from tilemul._base.dtypes import NumPyArray
from tilemul._core import DTypeError, ShapeError
from tilemul._interop.arrays import as_numpy

POSITIONS = ("q_offset", "key_starts", "key_lengths")


def position_array(value: Any, argument: str) -> NumPyArray:
    numbers = as_numpy(value, argument)
    if numbers.size and numbers.dtype.kind not in "iu":
        raise DTypeError(f"{argument} has dtype {numbers.dtype}; expected integers")
    return numbers


def _position_list(value: Any, argument: str, batch: int) -> list[int]:
    if type(value) is int:
        return [arguments.integer(value, argument)]
    numbers = position_array(value, argument)
    if numbers.shape not in ((), (1,), (batch,)):
        raise ShapeError(f"{argument} has shape {numbers.shape}; expected an integer or [{batch}]")
    return [arguments.integer(each, argument) for each in numbers.ravel()]


def position_lists(values: Iterable[Any], batch: int) -> list[list[int]]:
    named = zip(values, POSITIONS, strict=True)
    return [[] if each is None else _position_list(each, name, batch) for each, name in named]
