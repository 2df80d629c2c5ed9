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
    """The work and the messages of each rank in one distributed product.

    Get it from `DistributedMatrix.report` or `predict_distribution`. It prints as a table.

    Examples:
        >>> from tilemul.distributed import predict_distribution
        >>> report = predict_distribution(tm.Pattern.from_mask(np.eye(4), block=2), ranks=2)
        >>> report.per_rank["rows"], report.imbalance
        ([4, 4], 1.0)
    """

    size: int
    """The number of columns of the dense operand."""
    imbalance: float
    """The most work on a rank, divided by the mean. 1 is a perfect balance, or no work at all."""
    exchange_bytes: int
    """The bytes that all ranks send together."""
    per_rank: dict[str, list[int]]
    """Lists with an entry for each rank.

    The keys are `rows`, `columns`, `blocks`, `work`, `neighbours`, `bytes_sent` and
    `bytes_received`.
    """

    @classmethod
    def _from_core(cls, flat: tuple[Any, ...]) -> Self:
        size, imbalance, exchange_bytes, ranks = flat
        lists = map(list, zip(*ranks, strict=True))
        per_rank = dict(zip(_FIELDS, lists, strict=True))
        return cls(size=size, imbalance=imbalance, exchange_bytes=exchange_bytes, per_rank=per_rank)

    def to_dict(self) -> dict[str, Any]:
        """Returns a copy of all fields, as a dictionary."""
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
    """Predicts the balance and the messages of `DistributedMatrix.scatter`, in a single process.

    It needs neither MPI nor PyTorch, so you can compare rank counts and partitioners before you
    start a job.

    Args:
        p: The pattern of the whole matrix.
        ranks: The number of ranks, from 1 to 65,536.
        size: The number of columns of the dense operand.
        dtype: The type of the operands, which must be real.
        partitioner: How to divide the block rows, as in `tilemul.partition_rows`.
        tolerance: A rank may hold `1 + tolerance` times the mean number of blocks.
        seed: The partitioner's seed.
        **unknown: Any other keyword is an error.

    Returns:
        The report that the scattered matrix would give.

    Raises:
        PatternError: The pattern has groups.
        ArgumentError: An option is unknown or out of range.

    Examples:
        >>> from tilemul.distributed import predict_distribution
        >>> p = tm.patterns.window(64, block=4, before=4, after=4)
        >>> predict_distribution(p, ranks=2, partitioner="contiguous").exchange_bytes
        32
    """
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
