"""What a plan asks of each tile."""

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
    """Work and memory at the planned size. It prints as a summary and histograms."""

    method: str
    kernel: str | None = None
    """The name of the kernel that runs the plan. An old pickle has none."""
    tiles: int
    idle_tiles: int
    """Those without a task."""
    passes: int
    imbalance: float
    """The most work on a tile over the mean of all tiles; 1 without work."""
    exchange_bytes: int
    peak_tile_bytes: int
    estimated_seconds: float
    """From the cost model. Nothing is timed."""
    planning_seconds: float
    work: dict[str, float]
    """Its least, mean, most and standard deviation."""
    fewest_partials: int
    most_partials: int
    """In one reduction, of those that have any."""
    fullest_tile: int
    emptiest_tile: int
    details: dict[str, Any]
    """What the method chose."""
    per_tile: dict[str, list[int]]

    @classmethod
    def _of(cls, plan: _core.Plan) -> Self:
        facts = plan.report()
        facts["details"] = _nested(facts["details"])
        return cls(**facts)

    def to_dict(self) -> dict[str, Any]:
        """A copy of all fields, fit for JSON."""
        return {field.name: copy.deepcopy(getattr(self, field.name)) for field in fields(self)}

    def __repr__(self) -> str:
        return as_text(vars(self))

    def _repr_html_(self) -> str:
        return as_html(vars(self))
