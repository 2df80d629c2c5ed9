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
    """Divides a pattern's block rows into parts of equal work that share few block columns.

    Args:
        p: The pattern.
        parts: The number of parts, from 1 to 65,536.
        partitioner: "auto" or "builtin" for tilemul's multilevel partitioner, or "mtkahypar", which
            needs `tilemul[partition]`. "balanced" and "contiguous" only balance the number of
            blocks, and "contiguous" also keeps the rows in order. A function of your own is called
            as `partitioner(graph, parts, tolerance, seed)` with a `Hypergraph`, and returns the
            part of each vertex.
        tolerance: A part may hold `1 + tolerance` times the mean number of blocks. Where that
            cannot be met, the result is the best balance that was found.
        seed: The same seed gives the same partition.
        **unknown: Any other keyword is an error.

    Returns:
        The part of each block row, group after group, as numbers from 0 to `parts - 1`.

    Raises:
        ArgumentError: An option is unknown or out of range, or your function's answer is not a
            partition.

    Examples:
        >>> p = tm.Pattern.from_mask([[1, 0], [0, 1], [1, 0], [0, 1]], block=4)
        >>> part = tm.partition_rows(p, 2).tolist()
        >>> part[0] == part[2] != part[1] == part[3]
        True
    """
    arguments.refuse_unknown(unknown)
    return _core.partition_rows(
        arguments.instance(p, Pattern, "the pattern")._core,
        arguments.integer(parts, "parts", bits=32),
        arguments.real(tolerance, "tolerance"),
        arguments.seed(seed),
        to_partitioner(partitioner),
    )
