"""`tilemul multiply`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import tilemul as tm
from tilemul._base import _core, dtypes
from tilemul._base.arguments import Sides
from tilemul._base.dtypes import NumPyArray
from tilemul._base.storage import naming, printable
from tilemul._interop import arrays
from tilemul._io import files, numpy_files
from tilemul.cli import guards, tables
from tilemul.cli.console import progress, say, times
from tilemul.cli.options import BlockOption, DTypeOption, parse_block


def _read_array(path: Path, dtype: str | None) -> NumPyArray:
    rounds = dtype is not None
    with naming(path, "read"):
        is_table = tables.has_extension(path)
        array = tables.read(path, rounds=rounds) if is_table else numpy_files.load_dense(path)
        # Narrow integers take part in promotion as they are.
        if not rounds and array.itemsize < 8:
            return arrays.as_numpy(array, "the array")
        floats = arrays.as_floats(array, "the array", rounds=rounds)
        return dtypes.rounded(floats, dtypes.DTYPES[dtype]) if dtype else floats


def _read_as_dense(path: Path, block: Sides | None, dtype: str | None) -> tuple[NumPyArray, int]:
    """A sparse file as an array, and the number of its entries."""
    # Mask text has no size without its block.
    is_mask = files.extension_of(path) == ".txt"
    matrix = files.read_floats(path, block if is_mask and block else "auto", dtype)
    entries = int(np.count_nonzero(matrix.values))
    guards.check_densifying(f"{printable(path)}, as the dense operand,", matrix, entries)
    return matrix.to_dense(), entries


def _is_finite(array: NumPyArray) -> bool:
    return bool(np.isfinite(array).all())


def _write(path: Path, result: NumPyArray) -> None:
    if tables.has_extension(path):
        tables.write(path, result)
    elif files.extension_of(path) == ".npy":
        numpy_files.save_dense(path, result)
    else:
        tm.write(
            path, tm.BlockMatrix.from_dense(result[:, None] if result.ndim == 1 else result, 1)
        )


def multiply(
    a: Annotated[Path, typer.Argument(help="The left operand.")],
    b: Annotated[Path, typer.Argument(help="The right operand.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="C.npy", help="The result.")],
    block: BlockOption = "auto",
    dtype: DTypeOption = None,
) -> None:
    """Multiply two files. A is the sparse one, unless only A is a .npy file or a table."""
    guards.check_outputs([a, b], {"--output": output})
    if not tables.has_extension(output):
        files.extension_to_write(output)
    dtype = dtypes.optional_name(dtype, "--dtype")
    sides = parse_block(block)
    with progress("Reading"):
        b_is_array = tables.holds_array(b, may_be_mask=sides is not None)
        a_is_array = tables.holds_array(a, may_be_mask=sides is not None or b_is_array)
        sparse_first = b_is_array or not a_is_array
        sparse_file, dense_file = (a, b) if sparse_first else (b, a)
        is_array = a_is_array or b_is_array
        if is_array:
            dense = _read_array(dense_file, dtype)
            entries = dense.size
        else:
            dense, entries = _read_as_dense(dense_file, sides, dtype)
        is_line = is_array and tables.has_extension(dense_file) and 1 in dense.shape
        size = 1 if is_line or dense.ndim < 2 else dense.shape[-1 if sparse_first else -2]
        sparse = tables.read_matrix(
            sparse_file, sides, dtype, size, is_array=a_is_array and b_is_array
        )
    # As in NumPy, a table of one row or column is a vector.
    if is_line and dense.size == sparse.shape[sparse_first]:
        dense = dense.ravel()
    try:
        shape = _core.matmul_shape(None, sparse._to_core(), dense.shape, sparse_first)
    except tm.ShapeError as error:
        is_mask = files.extension_of(dense_file) == ".txt" and not is_array
        hint = "; if it is a table and not mask text, name it .csv or .tsv" if is_mask else ""
        raise tm.ShapeError(f"{printable(dense_file)}: {error}{hint}") from None
    guards.check_dense("the result", shape, entries + int(np.count_nonzero(sparse.values)))
    with progress("Multiplying"):
        result = sparse @ dense if sparse_first else dense @ sparse
    if not _is_finite(result) and _is_finite(dense) and _is_finite(sparse.values):
        raise tm.DTypeError(f"the result is too large for {result.dtype}")
    with progress("Writing"):
        _write(output, result)
    blocks = times(sparse.pattern.block)
    say(f"{printable(output)}: {times(result.shape)}, from {result.dtype} in {blocks} blocks")
