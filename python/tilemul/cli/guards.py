"""What a command refuses before it does harm: losing a file, or filling the memory."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from tilemul import ArgumentError, BlockMatrix, ShapeError
from tilemul._base.storage import printable
from tilemul.cli.console import times

# Each limit has a part that any file may ask for, and a part for each of its entries.
_SPARE_ELEMENTS, _ELEMENTS_PER_ENTRY = 1 << 25, 1024
_SPARE_LINES, _LINES_PER_ENTRY = 1 << 22, 16


def _is_same(a: Path, b: Path) -> bool:
    with suppress(OSError):
        return a.samefile(b)
    return os.path.realpath(a) == os.path.realpath(b)


def check_outputs(inputs: Iterable[Path | None], outputs: Mapping[str, Path | None]) -> None:
    """No output, given by its option, may be an input or another output, under any name."""
    taken = [("the input", path) for path in inputs if path is not None]
    for option, path in outputs.items():
        if path is None:
            continue
        for owner, other in taken:
            if _is_same(path, other):
                raise ArgumentError(
                    f"{option} {printable(path)} would replace {owner} {printable(other)}; "
                    "choose another path"
                )
        taken.append((f"the output of {option},", path))


def most_dense_elements(entries: int) -> int:
    return _SPARE_ELEMENTS + _ELEMENTS_PER_ENTRY * entries


def check_dense(what: str, shape: Sequence[int], entries: int) -> None:
    if math.prod(max(side, 1) for side in shape) > most_dense_elements(entries):
        raise ShapeError(
            f"{what} would be a dense {times(shape)} array, from {entries:,} entries; the limit is "
            f"{_SPARE_ELEMENTS:,} elements, and {_ELEMENTS_PER_ENTRY:,} more for each entry"
        )


def check_densifying(what: str, matrix: BlockMatrix, entries: int) -> None:
    """As `check_dense`, for a matrix with all of its batches and groups."""
    groups = () if matrix.pattern.groups is None else (matrix.pattern.groups,)
    check_dense(what, (*matrix.values.shape[:-3], *groups, *matrix.shape), entries)


def check_lines(file: Path, what: str, count: int, entries: int) -> None:
    if count > _SPARE_LINES + _LINES_PER_ENTRY * entries:
        raise ShapeError(
            f"{printable(file)}: it has {count:,} {what} for {entries:,} entries; the limit of "
            f"this command is {_SPARE_LINES:,}, and {_LINES_PER_ENTRY} more for each entry"
        )
