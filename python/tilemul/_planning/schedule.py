"""A plan's schedule as NumPy arrays."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tilemul._base import _core

_PLACE = ("tile", "pass", "sink")
_TASK = ("block_begin", "block_end", "piece_begin", "piece_end", *_PLACE)
_REDUCTION = (
    "output_begin",
    "output_end",
    "piece_begin",
    "piece_end",
    "source_begin",
    "source_end",
    *_PLACE,
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Schedule:
    """A copy of who computes what. A sink is 0 to write, 1 to add, and 2 for a partial."""

    tiles: int
    passes: int
    grain: int
    order: NDArray[np.int64]
    """A permutation of the stored blocks."""
    boundaries: NDArray[np.int64]
    """Of the pieces of the free dimension, at the planned size."""
    tasks: NDArray[np.void]
    """Records, each a run of `order` times a run of pieces."""
    reductions: NDArray[np.void]
    """Records, each summing a run of `sources`; an empty run gives zeros."""
    sources: NDArray[np.int64]
    homes: NDArray[np.int32]
    """Of all three operands in one list, or empty. `Plan.homes` gives each in its own shape."""

    @classmethod
    def _of(cls, plan: _core.Plan) -> Self:
        flat = dict(zip(cls.__annotations__, plan.schedule(), strict=True))
        for key, members in ("tasks", _TASK), ("reductions", _REDUCTION):
            flat[key] = flat[key].view([(member, np.int64) for member in members])
        return cls(**flat)
