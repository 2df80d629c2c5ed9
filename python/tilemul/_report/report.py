"""The work and memory that a plan gives each tile."""

import copy
from dataclasses import dataclass, fields
from typing import Any, Self

from tilemul._base import _core
from tilemul._report.views import as_html, as_text


def _nested(dotted: dict[str, Any]) -> dict[str, Any]:
    details: dict[str, Any] = {}
    for key, value in dotted.items():
        group, dot, member = key.partition(".")
        if dot and group not in dotted:
            details.setdefault(group, {})[member] = value
        else:
            details[key] = value
    return details


@dataclass(frozen=True, kw_only=True, repr=False)
class Report:
    """The work and memory of a plan's tiles, at the planned size. Get it from `Plan.report`.

    It prints as a summary with histograms, in a terminal or a notebook.

    Examples:
        >>> p = tm.Pattern.random((16, 16), block=4, density=0.5)
        >>> report = tm.plan("sparse_dense", p, size=16, target=tm.Target.model(4)).report()
        >>> report.tiles
        4
        >>> sum(report.per_tile["work"]) == p.nnz * 16
        True
    """

    method: str
    """The method that divided the work."""
    kernel: str | None = None
    """The name of the kernel that runs the plan. It is None in a report from an old pickle."""
    tiles: int
    """The number of tiles."""
    idle_tiles: int
    """The number of tiles that have no task."""
    passes: int
    """The number of passes, which run one after another."""
    imbalance: float
    """The most work on a tile, divided by the mean. 1 is a perfect balance, or no work at all."""
    exchange_bytes: int
    """The bytes that tiles copy from each other, in all passes."""
    peak_tile_bytes: int
    """The most memory that any tile needs at one time."""
    estimated_seconds: float
    """The time of one run, as the cost model predicts it. Nothing is timed."""
    planning_seconds: float
    """How long planning took, or for a saved plan, how long loading took."""
    work: dict[str, float]
    """The `least`, `mean`, `most` and standard `deviation` of the tiles' multiply-adds."""
    fewest_partials: int
    """The fewest partial sums that one reduction adds, among those that add any."""
    most_partials: int
    """The most partial sums that one reduction adds."""
    fullest_tile: int
    """The number of the tile that needs the most memory."""
    emptiest_tile: int
    """The number of the tile that needs the least memory."""
    details: dict[str, Any]
    """What the method chose. The keys depend on the method."""
    per_tile: dict[str, list[int]]
    """Lists with an entry for each tile.

    `work` counts multiply-adds, and `tasks` counts tasks. `blocks`, `lhs_blocks`, `rhs_blocks` and
    `out_blocks` count the blocks that the tile holds, and `lhs`, `rhs` and `out` are their bytes.
    `partials`, `lhs_copies`, `rhs_copies` and `partial_copies` are the extra bytes that the tile
    needs in its fullest pass. `multiply_bytes` and `reduce_bytes` are its total bytes while it
    multiplies, and while it reduces partial sums.
    """

    @classmethod
    def _of(cls, plan: _core.Plan) -> Self:
        facts = plan.report()
        facts["details"] = _nested(facts["details"])
        return cls(**facts)

    def to_dict(self) -> dict[str, Any]:
        """Returns a copy of all fields, as a dictionary that can be written as JSON."""
        return {field.name: copy.deepcopy(getattr(self, field.name)) for field in fields(self)}

    def __repr__(self) -> str:
        return as_text(vars(self))

    def _repr_html_(self) -> str:
        return as_html(vars(self))
