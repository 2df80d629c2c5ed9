"""Hypergraph partitioners: the library's, Mt-KaHyPar, and the caller's own."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilemul._base import _core, arguments
from tilemul._core import ArgumentError
from tilemul._pattern import Pattern
from tilemul._planning import mtkahypar
from tilemul._planning.hypergraph import Hypergraph, integers

PartitionFunction: TypeAlias = Callable[[Hypergraph, int, float, int], ArrayLike]
Partitioner: TypeAlias = str | PartitionFunction

_NAMES = ("auto", "builtin", "mtkahypar", "balanced", "contiguous")


def _from_function(function: PartitionFunction, name: str) -> _core.Partitioner:
    def call(graph: tuple[Any, ...], parts: int, tolerance: float, seed: int) -> NDArray[np.int32]:
        answer = function(Hypergraph(*graph), parts, tolerance, seed)
        return integers(answer, np.int32, f"the answer of the partitioner {name!r}")

    return _core.Partitioner.from_callback(arguments.name(name, "name"), call, function)


def to_partitioner(partitioner: Partitioner) -> _core.Partitioner:
    if callable(partitioner):
        return _from_function(partitioner, str(getattr(partitioner, "__name__", "function")))
    if not isinstance(partitioner, str) or partitioner not in _NAMES:
        known = ", ".join(_NAMES)
        raise ArgumentError(
            f"unknown partitioner {partitioner!r}; expected a function or one of {known}"
        )
    if partitioner == "mtkahypar":
        mtkahypar.load()
        return _from_function(mtkahypar.partition, partitioner)
    return _core.Partitioner.named(partitioner)


def partition_rows(
    p: Pattern,
    parts: int,
    *,
    partitioner: Partitioner = "auto",
    tolerance: float = _core.default_tolerance,
    seed: int = 0,
    **unknown: Any,
) -> NDArray[np.int32]:
    """The part of each block row, group after group.

    Parts share few block columns, and hold at most `1 + tolerance` times the mean number of
    blocks, or else as near to that as was found. A function of your own is called as
    `partitioner(graph, parts, tolerance, seed)` and returns the part of each vertex.
    """
    arguments.refuse_unknown(unknown)
    return _core.partition_rows(
        arguments.instance(p, Pattern, "the pattern")._core,
        arguments.integer(parts, "parts", bits=32),
        arguments.real(tolerance, "tolerance"),
        arguments.seed(seed),
        to_partitioner(partitioner),
    )
