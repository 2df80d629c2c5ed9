"""What a partitioner is asked to cut."""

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
            integers(values, np.int32 if field == "pins" else np.int64, field)
            for field, values in self._asdict().items()
        )
        return _core.volume(checked, integers(part_of, np.int32, "the partition"))
