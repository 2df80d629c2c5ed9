"""Hypergraph partitioners: the library's, Mt-KaHyPar, and the caller's own."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilemul import _arguments as arguments
from tilemul import _core, _mtkahypar
from tilemul._core import ArgumentError, PatternError
from tilemul._pattern import Pattern


class Hypergraph(NamedTuple):
    """Weighted vertices, and weighted nets that each join any number of them."""

    vertex_weights: NDArray[np.int64]
    net_weights: NDArray[np.int64]
    net_starts: NDArray[np.int64]
    """Net n joins the vertices `pins[net_starts[n]:net_starts[n + 1]]`."""
    pins: NDArray[np.int32]

    @property
    def num_vertices(self) -> int:
        return len(self.vertex_weights)

    def volume(self, part_of: ArrayLike) -> int:
        """The sum over nets of their weight times one less than the parts that they touch."""
        checked = Hypergraph._make(
            _integers(values, np.int32 if field == "pins" else np.int64, field)
            for field, values in self._asdict().items()
        )
        return _core.volume(checked, _integers(part_of, np.int32, "the partition"))


PartitionFunction: TypeAlias = Callable[[Hypergraph, int, float, int], ArrayLike]
Partitioner: TypeAlias = str | PartitionFunction

_NAMES = ("auto", "builtin", "mtkahypar", "balanced", "contiguous")


def _integers(values: Any, dtype: type[np.integer[Any]], argument: str) -> NDArray[Any]:
    try:
        return arguments.index_array(values, dtype, argument)
    except PatternError as error:
        raise ArgumentError(str(error)) from None


def _from_function(function: PartitionFunction, name: str) -> _core.Partitioner:
    def call(graph: tuple[Any, ...], parts: int, tolerance: float, seed: int) -> NDArray[np.int32]:
        answer = function(Hypergraph(*graph), parts, tolerance, seed)
        return _integers(answer, np.int32, f"the answer of the partitioner {name!r}")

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
        _mtkahypar.load()
        return _from_function(_mtkahypar.partition, partitioner)
    return _core.Partitioner.named(partitioner)


def partition_rows(
    p: Pattern,
    parts: int,
    *,
    partitioner: Partitioner = "auto",
    tolerance: float = 0.05,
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
