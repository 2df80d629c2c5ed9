"""What `bench` and `inspect` take a file to hold."""

from pathlib import Path

import tilemul as tm
from tilemul import _core, _sparse_formats
from tilemul._files import extension_of
from tilemul.cli.common import parse_block


def entries_of(path: Path, block: str) -> tuple[tm.BlockMatrix, _core.Entries]:
    """The file's own entries, without zeros that would only fill blocks. Groups are stacked."""
    sides = parse_block(block)
    has_blocks = extension_of(path).startswith((".txt", ".safetensors"))
    matrix = tm.read(path, sides if has_blocks else 1)
    pattern = matrix.pattern
    if pattern.groups is None and matrix.values.ndim == 3:
        return matrix, matrix._to_core().to_entries()
    padded = -(-pattern.shape[0] // pattern.block[0]) * pattern.block[0]
    shape = ((pattern.groups or 1) * padded, pattern.shape[1])
    stacked = _core.Matrix.ones(
        tm.Pattern.from_bsr(pattern.indptr, pattern.indices, pattern.block, shape)._core
    )
    listed = stacked.to_entries()
    inside = listed.rows % max(padded, 1) < pattern.shape[0]
    return matrix, _sparse_formats.from_entries(
        shape, listed.rows[inside], listed.cols[inside], listed.values[inside]
    ).entries
