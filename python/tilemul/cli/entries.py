"""Reads a file's entries or its pattern, for `bench`, `inspect` and `plan`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

import tilemul as tm
from tilemul._base import _core
from tilemul._base.arguments import Sides
from tilemul._base.dtypes import NAMES, NumPyArray
from tilemul._base.storage import naming
from tilemul._interop import sparse_formats
from tilemul._io import files
from tilemul.cli import guards
from tilemul.cli.options import parse_block


@dataclass(frozen=True)
class Contents:
    """A file's own entries, each once, without the zeros that only fill blocks.

    The groups of a grouped pattern are stacked one above the other.
    """

    entries: _core.Entries
    shape: Sides
    dtype: str
    groups: int | None = None
    is_single: bool = True


def _merged(source: sparse_formats.Source) -> _core.Entries:
    """The entries in row-major order, with duplicates summed."""
    entries = source.entries
    rows, cols = entries.shape
    is_inside = (entries.rows >= 0) & (entries.rows < rows)
    is_inside &= (entries.cols >= 0) & (entries.cols < cols)
    places = entries.rows.astype(np.int64) << 32 | entries.cols
    if not is_inside.all():
        raise tm.PatternError(f"an index is out of range for a {rows}x{cols} matrix")
    if (places[1:] > places[:-1]).all():
        return entries
    places, number = np.unique(places, return_inverse=True)
    sums: NumPyArray = np.bincount(number, entries.values)
    if entries.imaginary is not None:
        sums = sums + 1j * np.bincount(number, entries.imaginary)
    if source.is_boolean:
        sums = sums.clip(max=1)
    return sparse_formats.from_entries(
        entries.shape, places >> 32, places & 0xFFFFFFFF, sums
    ).entries


def _stacked(matrix: tm.BlockMatrix) -> _core.Entries:
    pattern = matrix.pattern
    groups = pattern.groups or 1
    padded = [
        -(-side // step) * step for side, step in zip(pattern.shape, pattern.block, strict=True)
    ]
    whole = tm.Pattern.from_bsr(
        pattern.indptr, pattern.indices, pattern.block, (groups * padded[0], pattern.shape[1])
    )._with_masks(pattern._masks)
    listed = _core.Matrix.ones(whole._core, "float32").to_entries()
    group, rows = np.divmod(listed.rows.astype(np.int64), max(padded[0], 1))
    inside = rows < pattern.shape[0]
    rows, cols = (listed.cols, rows) if matrix.is_transposed else (rows, listed.cols)
    height = padded[matrix.is_transposed]
    return sparse_formats.from_entries(
        (groups * height, matrix.shape[1]),
        (group * height + rows)[inside],
        cols[inside],
        listed.values[inside],
    ).entries


def contents_of(path: Path, block: str) -> Contents:
    sides = parse_block(block)
    has_blocks = files.extension_of(path) in (".txt", ".safetensors")
    found = files.read_loosely(path, sides if has_blocks else (1, 1))
    with naming(path, "read"):
        if not isinstance(found, tm.BlockMatrix):
            return Contents(_merged(found), found.entries.shape, found.dtype)
        groups = found.pattern.groups
        is_single = groups is None and found.values.ndim == 3
        entries = found._to_core().to_entries() if is_single else _stacked(found)
        return Contents(entries, found.shape, NAMES[found.dtype], groups, is_single)


def pattern_of(path: Path, block: str, dtype: str, size: int) -> tuple[tm.Pattern, bool]:
    """The pattern that `tm.read` gives, whatever the values, and whether it is transposed."""

    def check(shape: Sides, sides: Sides, groups: int | None, entries: int) -> None:
        lines = sum(-(-side // max(step, 1)) for side, step in zip(shape, sides, strict=True))
        guards.check_lines(path, "block rows and columns", lines * (groups or 1), entries)

    named = parse_block(block)
    found = files.read_loosely(path, named)
    if isinstance(found, tm.BlockMatrix):
        pattern = found.pattern
        check(pattern.shape, pattern.block, pattern.groups, pattern.num_blocks)
        return pattern, found.is_transposed
    with naming(path, "read"):
        sides = found.block_for(named, dtype, size)
    check(found.entries.shape, sides, None, len(found.entries.values))
    with naming(path, "read"):
        rows, cols = found.entries.rows, found.entries.cols
        zeros = sparse_formats.from_entries(found.entries.shape, rows, cols, np.zeros(len(rows)))
        return tm.Pattern(zeros.to_matrix(sides, "float16", exact=named is None).pattern), False
