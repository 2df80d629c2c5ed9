"""The hypergraph that a partitioner divides into parts."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilemul._base import _core, arguments
from tilemul._core import ArgumentError, PatternError


def integers(values: Any, dtype: type[np.integer[Any]], argument: str) -> NDArray[Any]:
    try:
        return arguments.index_array(values, dtype, argument)
    except PatternError as error:
        raise ArgumentError(str(error)) from None


class Hypergraph(NamedTuple):
    """The input of a partitioner: weighted vertices, and weighted nets that join them.

    A *net* is an edge that may join any number of vertices. A function that you pass as
    `partitioner` to `plan` or `partition_rows` gets a hypergraph, and returns the part of each
    vertex. A good answer has parts of equal weight, and a small `volume`.

    Examples:
        >>> graph = tm.Hypergraph(
        ...     vertex_weights=np.array([1, 1, 1]),
        ...     net_weights=np.array([5, 2]),
        ...     net_starts=np.array([0, 2, 4]),
        ...     pins=np.array([0, 1, 1, 2]),
        ... )
        >>> graph.volume([0, 0, 1])  # only the second net is cut
        2
    """

    vertex_weights: NDArray[np.int64]
    """The weight of each vertex, `[vertices]`."""
    net_weights: NDArray[np.int64]
    """The weight of each net, `[nets]`."""
    net_starts: NDArray[np.int64]
    """`[nets + 1]`. Net `n` joins the vertices `pins[net_starts[n]:net_starts[n + 1]]`."""
    pins: NDArray[np.int32]
    """The vertices of all nets, net after net."""

    @property
    def num_vertices(self) -> int:
        """The number of vertices."""
        return len(self.vertex_weights)

    def volume(self, part_of: ArrayLike) -> int:
        """Computes the communication volume of a partition.

        Args:
            part_of: The part of each vertex, `[vertices]`.

        Returns:
            The sum of `weight * (parts - 1)` over all nets, where `parts` is the number of parts
            that the net touches.

        Raises:
            ArgumentError: `part_of` does not have one integer for each vertex.
        """
        checked = Hypergraph._make(
            integers(values, np.int32 if field == "pins" else np.int64, field)
            for field, values in self._asdict().items()
        )
        return _core.volume(checked, integers(part_of, np.int32, "the partition"))
