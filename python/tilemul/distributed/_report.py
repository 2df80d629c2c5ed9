"""What each rank does in a product."""

from dataclasses import asdict, dataclass
from typing import Any, Self

from tilemul._base import _core, arguments, dtypes
from tilemul._base.dtypes import DTypeLike
from tilemul._pattern import Pattern
from tilemul._planning.partitioners import Partitioner, to_partitioner

_FIELDS = "rows", "columns", "blocks", "work", "neighbours", "bytes_sent", "bytes_received"


@dataclass(frozen=True, kw_only=True)
class DistributedReport:
    """One product with `size` columns."""

    size: int
    imbalance: float
    """The most work on a rank over the mean; 1 without work."""
    exchange_bytes: int
    per_rank: dict[str, list[int]]
    """rows, columns, blocks, work, neighbours, bytes_sent and bytes_received."""

    @classmethod
    def _from_core(cls, flat: tuple[Any, ...]) -> Self:
        size, imbalance, exchange_bytes, ranks = flat
        lists = map(list, zip(*ranks, strict=True))
        per_rank = dict(zip(_FIELDS, lists, strict=True))
        return cls(size=size, imbalance=imbalance, exchange_bytes=exchange_bytes, per_rank=per_rank)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        ranks = range(len(self.per_rank["rows"]))
        columns = []
        for field, numbers in {"rank": ranks, **self.per_rank}.items():
            cells = [field.replace("_", " "), *(f"{number:,}" for number in numbers)]
            width = max(map(len, cells))
            columns.append([cell.rjust(width) for cell in cells])
        summary = (
            f"size {self.size}: {self.exchange_bytes:,} bytes exchanged, "
            f"imbalance {self.imbalance:.3f}"
        )
        return "\n".join([summary, *map("  ".join, zip(*columns, strict=True))])


def predict_distribution(
    p: Pattern,
    ranks: int,
    *,
    size: int = 1,
    dtype: DTypeLike = "float32",
    partitioner: Partitioner = "auto",
    tolerance: float = _core.default_tolerance,
    seed: int = 0,
    **unknown: Any,
) -> DistributedReport:
    """The report that `scatter` over this many ranks would give, computed in one process."""
    arguments.refuse_unknown(unknown)
    return DistributedReport._from_core(
        _core.predict_distribution(
            arguments.instance(p, Pattern, "the pattern")._core,
            arguments.integer(ranks, "ranks", bits=32),
            arguments.integer(size, "size"),
            dtypes.real_name(dtype),
            to_partitioner(partitioner),
            arguments.real(tolerance, "tolerance"),
            arguments.seed(seed),
        )
    )
