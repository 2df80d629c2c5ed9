"""Counts a report's tiles into the buckets that the terminal, notebooks and plots all draw."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilemul._base.units import memory_unit

_MOST_BUCKETS = 10


class Kind(NamedTuple):
    label: str
    letter: str
    colour: str


_LHS, _RHS = Kind("lhs", "L", "#1f6fb2"), Kind("rhs", "R", "#d9730d")
_OUT, _PARTIALS = Kind("out", "O", "#2e8b57"), Kind("partials", "P", "#7b4fa3")
_COUNTS = {
    "lhs_blocks": _LHS,
    "rhs_blocks": _RHS,
    "out_blocks": _OUT,
    "tasks": Kind("tasks", "T", "#7a828a"),
}
_BOTH_PHASES = {"lhs": _LHS, "rhs": _RHS, "out": _OUT, "partials": _PARTIALS}
# A copy has its original's letter in lower case, and a paler shade of its colour.
_MULTIPLY = _BOTH_PHASES | {
    "lhs_copies": Kind("lhs copies", "l", "#9cc5e8"),
    "rhs_copies": Kind("rhs copies", "r", "#f5c18f"),
}
_REDUCE = _BOTH_PHASES | {"partial_copies": Kind("partial copies", "p", "#c9b1de")}


class Bucket(NamedTuple):
    label: str
    tiles: int
    totals: list[int]
    """For each kind, the sum over the bucket's tiles."""


@dataclass(frozen=True)
class Histogram:
    """A bar's length is its bucket's number of tiles. Its parts show each kind's share."""

    title: str
    kinds: list[Kind]
    buckets: list[Bucket]

    def bars(self) -> list[list[float]]:
        """For each bucket, the length of each kind's part of the bar, in tiles."""
        return [
            [bucket.tiles * total / (sum(bucket.totals) or 1) for total in bucket.totals]
            for bucket in self.buckets
        ]


def _count_label(least: int, most: int) -> str:
    return f"{least:,}" if least == most else f"{least:,} to {most:,}"


def _memory_label(least: int, most: int) -> str:
    unit, scale = memory_unit(most)
    # Enough digits to tell the ends of a bucket apart.
    digits = next(n for n in range(10) if (most + 1 - least) * 10**n >= scale)
    ends = (f"{end / scale:,.{max(digits, int(scale > 1))}f}" for end in (least, most))
    return f"{' to '.join(dict.fromkeys(ends))} {unit}"


def _histogram(
    title: str,
    kinds: Mapping[str, Kind],
    per_tile: Mapping[str, Sequence[int]],
    label: Callable[[int, int], str],
) -> Histogram:
    amounts = np.array([per_tile[key] for key in kinds], np.int64)
    totals = amounts.sum(axis=0)
    least, most = int(totals.min()), int(totals.max())
    step = (most - least) // _MOST_BUCKETS + 1
    buckets = []
    for start in range(least, most + 1, step):
        members = (totals >= start) & (totals < start + step)
        buckets.append(
            Bucket(
                label(start, min(most, start + step - 1)),
                int(members.sum()),
                amounts[:, members].sum(axis=1).tolist(),
            )
        )
    return Histogram(title, list(kinds.values()), buckets)


def histograms_of(per_tile: Mapping[str, Sequence[int]]) -> list[Histogram]:
    return [
        _histogram("Tiles by blocks and tasks", _COUNTS, per_tile, _count_label),
        _histogram("Tiles by memory, multiply phase", _MULTIPLY, per_tile, _memory_label),
        _histogram("Tiles by memory, reduce phase", _REDUCE, per_tile, _memory_label),
    ]
