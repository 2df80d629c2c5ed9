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
    """What each tile of a plan computes, as NumPy arrays. Get it from `Plan.schedule`.

    The free dimension is cut into *pieces*. A *task* multiplies some stored blocks by some pieces,
    on one tile. Where several tasks share an output, each makes a partial sum, and a *reduction*
    adds those up. In each pass all tasks run, and then all reductions.

    The `sink` of a task or a reduction says where its sums go: 0 writes them to the output, 1 adds
    them to it, and 2 keeps them as partial sums. The arrays are copies, so changing them does not
    change the plan.

    Examples:
        >>> p = tm.Pattern.random((16, 16), block=4, density=0.5)
        >>> schedule = tm.plan("sparse_dense", p, size=16, target=tm.Target.model(4)).schedule
        >>> schedule.tiles
        4
        >>> schedule.tasks.dtype.names
        ('block_begin', 'block_end', 'piece_begin', 'piece_end', 'tile', 'pass', 'sink')
    """

    tiles: int
    """The number of tiles that the work is divided among."""
    passes: int
    """The number of passes, which run one after another."""
    grain: int
    """Every piece starts at a multiple of this."""
    order: NDArray[np.int64]
    """A permutation of the stored blocks, `[num_blocks]`. Each task takes a range of it."""
    boundaries: NDArray[np.int64]
    """Where the pieces start and end, `[pieces + 1]`, from 0 to the planned size."""
    tasks: NDArray[np.void]
    """A record for each task: its ranges of `order` and of pieces, and its tile, pass and sink."""
    reductions: NDArray[np.void]
    """A record for each reduction, which sums a range of `sources`. An empty range gives zeros."""
    sources: NDArray[np.int64]
    """The numbers of the partial sums that reductions add. They are numbered task after task."""
    homes: NDArray[np.int32]
    """The tile that holds each block of all three operands, or empty. See `Plan.homes`."""

    @classmethod
    def _of(cls, plan: _core.Plan) -> Self:
        flat = dict(zip(cls.__annotations__, plan.schedule(), strict=True))
        for key, members in ("tasks", _TASK), ("reductions", _REDUCTION):
            flat[key] = flat[key].view([(member, np.int64) for member in members])
        return cls(**flat)
