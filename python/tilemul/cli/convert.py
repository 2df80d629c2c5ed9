"""`tilemul convert`."""

import math
from pathlib import Path
from typing import Annotated

import typer

import tilemul as tm
from tilemul._base import _core, dtypes
from tilemul._base.arguments import Sides
from tilemul._base.storage import naming, printable
from tilemul._io import files, numpy_files
from tilemul.cli import guards, tables
from tilemul.cli.console import progress, say, times
from tilemul.cli.options import BlockOption, parse_block


def _read(
    path: Path, block: Sides | None, dtype: str | None, *, may_stay_int8: bool
) -> tm.BlockMatrix | tm.QuantizedMatrix:
    if may_stay_int8 and files.extension_of(path) == ".safetensors":
        # An int8 file that needs no new blocks comes back as it is, and is not rounded again.
        stored: tm.BlockMatrix | tm.QuantizedMatrix = tm.read(path, block or "auto")
        return stored
    is_array = tables.holds_array(path, may_be_mask=block is not None)
    return tables.read_matrix(path, block, dtype, is_array=is_array)


def _ones(matrix: tm.BlockMatrix, dtype: str) -> tm.BlockMatrix:
    ones = tm.BlockMatrix._from_core(_core.Matrix.ones(matrix._present._core, dtype))
    return ones.T if matrix.is_transposed else ones


def _write(path: Path, extension: str | None, matrix: tm.BlockMatrix, *, is_bsr: bool) -> None:
    is_single = matrix.pattern.groups is None and matrix.values.ndim == 3
    if extension in (None, ".npy"):
        entries = math.prod(matrix.values.shape[:-3]) * matrix.pattern.nnz
        guards.check_densifying(printable(path), matrix, entries)
    if extension is None:
        tables.write(path, matrix.to_dense())
    elif extension == ".npz" and is_single and not is_bsr:
        # The block that tilemul chose for this machine is no part of the data.
        with naming(path, "write"):
            numpy_files.save_sparse(path, matrix.to_scipy().tocsr())
    else:
        tm.write(path, matrix)


def convert(
    source: Annotated[Path, typer.Argument(help="A matrix in any format, or a table.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="Its extension names the format.")
    ],
    block: BlockOption = "auto",
    dtype: Annotated[
        str | None, typer.Option(metavar="T", help="Round to a float or complex type, or int8.")
    ] = None,
    pattern: Annotated[
        bool, typer.Option("--pattern", help="Drop the values, as .smtx and .txt need.")
    ] = False,
) -> None:
    """Write a matrix in another format, block or type."""
    guards.check_outputs([source], {"--output": output})
    is_table = tables.has_extension(output) and files.extension_of(output) is None
    extension = None if is_table else files.extension_to_write(output)
    sides = parse_block(block)
    if extension == ".txt" and sides is None:
        raise tm.ArgumentError("mask text needs --block; for a table of numbers, use .csv or .tsv")
    if dtype == "int8" and extension != ".safetensors":
        raise tm.ArgumentError("--dtype int8 needs an output named .safetensors")
    floats = None if dtype == "int8" else dtypes.optional_name(dtype, "--dtype")
    may_stay_int8 = extension == ".safetensors" and floats is None and not pattern
    with progress("Converting"):
        matrix = _read(source, sides, floats, may_stay_int8=may_stay_int8)
        if not isinstance(matrix, tm.BlockMatrix):
            tm.write(output, matrix)
            kind = "int8"
        elif dtype == "int8":
            tm.write(output, (_ones(matrix, "float32") if pattern else matrix).quantize())
            kind = "int8"
        else:
            matrix = _ones(matrix, floats or "float32") if pattern else matrix
            _write(output, extension, matrix, is_bsr=sides is not None)
            kind = dtypes.NAMES[matrix.dtype]
    say(f"{printable(output)}: {times(matrix.shape)}, {'without values' if pattern else kind}")
