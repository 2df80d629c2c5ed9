"""Reading and writing matrices, in the format that a file's extension names."""

import gzip
import importlib
from collections.abc import Callable
from io import BufferedReader
from pathlib import Path
from typing import Any, TypeVar

from tilemul._base import _core, arguments, dtypes
from tilemul._base.arguments import BlockOrAuto, Sides
from tilemul._base.dtypes import DTypeLike, NumPyArray
from tilemul._base.storage import PathLike, naming, printable, to_path, write_file
from tilemul._core import FileError, TextFormat
from tilemul._interop import sparse_formats
from tilemul._interop.arrays import as_floats
from tilemul._interop.sparse_formats import Source
from tilemul._io import numpy_files, safetensors_files
from tilemul._matrix import BlockMatrix
from tilemul._pattern import Pattern
from tilemul._quantized import QuantizedMatrix

_TEXT_FORMATS = {
    ".mtx": TextFormat.matrix_market,
    ".mm": TextFormat.matrix_market,
    ".mm.rhs": TextFormat.matrix_market,
    ".smtx": TextFormat.smtx,
    ".txt": TextFormat.mask,
}
_BINARY_FORMATS = (".npz", ".npy", ".safetensors")
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2"}
_EXPECTED = (
    f"the extension {', '.join(_BINARY_FORMATS)}, or {', '.join(_TEXT_FORMATS)} "
    f"with or without {' or '.join(_COMPRESSIONS)}"
)
T = TypeVar("T")


def text_name(path: Path) -> str:
    """The file's name in lower case, without `.gz` or `.bz2`."""
    return (path.stem if path.suffix.lower() in _COMPRESSIONS else path.name).lower()


def extension_of(path: Path) -> str | None:
    """The extension that names the file's format, or None if it has no known one."""
    binary = (each for each in _BINARY_FORMATS if path.name.lower().endswith(each))
    text = (each for each in _TEXT_FORMATS if text_name(path).endswith(each))
    return next(binary, None) or next(text, None)


def extension_to_write(path: Path) -> str:
    extension = extension_of(path)
    if extension is None:
        raise FileError(f"{printable(path)}: unknown format; expected {_EXPECTED}")
    return extension


def open_text(path: Path) -> BufferedReader:
    module = _COMPRESSIONS.get(path.suffix.lower(), "io")
    stream: BufferedReader = importlib.import_module(module).open(path, "rb")
    return stream


def has_banner(stream: BufferedReader) -> bool:
    """Whether the stream starts with a Matrix Market banner. Nothing is consumed."""
    return b"%matrixmarket" in stream.peek(256)[:256].lower()


def compressed(path: Path, text: bytes) -> bytes:
    module = _COMPRESSIONS.get(path.suffix.lower())
    if module == "gzip":
        return gzip.compress(text, compresslevel=6, mtime=0)
    return text if module is None else importlib.import_module(module).compress(text)


def _read_text(
    reader: Callable[..., T], file: Path, block: Sides | None, dtype: str | None, size: int | None
) -> T:
    extension = extension_of(file)
    with open_text(file) as stream:
        if extension is None and not has_banner(stream):
            raise FileError(
                f"unknown format; expected a %%MatrixMarket banner, or {_EXPECTED}. A table of "
                "numbers can be an operand of `tilemul multiply`, or go through numpy.loadtxt and "
                "BlockMatrix.from_dense"
            )
        text_format = _TEXT_FORMATS[extension or ".mtx"]
        return reader(stream, text_format, printable(file), block, dtype, size)


def _read_array(file: Path, *, rounds: bool) -> NumPyArray:
    dense = as_floats(numpy_files.load_dense(file), "the array", rounds=rounds)
    return dense[:, None] if dense.ndim == 1 else dense


def _check_rows(file: Path, rows: int, block: Sides, entries: int, groups: int = 1) -> None:
    # An impossible size or block gets its own error later.
    if rows < 2**31 and block[0] > 0:
        _core.check_block_rows(printable(file), groups * -(-rows // block[0]), entries)


def from_source(
    file: Path, source: Source, block: Sides | None, dtype: str | None, size: int | None
) -> BlockMatrix:
    sides = source.block_for(block, dtype, size)
    _check_rows(file, source.entries.shape[0], sides, len(source.entries.values))
    return BlockMatrix._from_core(source.to_matrix(sides, dtype, exact=block is None))


def from_array(
    file: Path, dense: NumPyArray, block: Sides | None, dtype: str | None, size: int | None
) -> BlockMatrix:
    if block is None:
        return from_source(file, sparse_formats.from_dense(dense), block, dtype, size)
    if dense.ndim in (2, 3):
        _check_rows(file, dense.shape[-2], block, dense.size, *dense.shape[:-2])
    return BlockMatrix.from_dense(dense, block, dtype=dtype)


def read(
    path: PathLike, block: BlockOrAuto = "auto", dtype: DTypeLike = None, *, size: int | None = None
) -> Any:
    """Reads a sparse matrix from a file, in the format that its extension names.

    The text formats are Matrix Market (`.mtx`, `.mm`), the Deep Learning Matrix Collection's
    `.smtx`, and PopSparse's block mask (`.txt`). Each may be compressed, as `.gz` or `.bz2`. The
    binary formats are SciPy's `.npz`, a dense `.npy`, and tilemul's own `.safetensors`.

    Duplicate entries are summed, and a file without values gets ones.

    Args:
        path: The file.
        block: The side of a square block, `(rows, cols)`, or "auto". If you give a block, each
            stored block is filled up with zeros. "auto" keeps the file's own block if it has one,
            and otherwise takes the one that is predicted to be fastest. With "auto", the pattern
            has exactly the file's entries. For a block mask, or a `.npy` with three axes, you must
            give a block.
        dtype: The type to round the values to. By default nothing is rounded: text becomes float64
            or complex128, and integers become float64.
        size: For "auto", the number of columns that you will multiply by, if you know it.

    Returns:
        A BlockMatrix. A file of int8 gives a QuantizedMatrix, unless you give a `dtype` or another
        block.

    Raises:
        FileError: The file is missing, damaged or of an unknown format, or a value does not fit the
            type. The message names the file, and the line if there is one.

    Examples:
        >>> tm.write("eye.mtx", tm.BlockMatrix.from_dense(np.eye(4)))
        >>> tm.read("eye.mtx", block=2, dtype="float32")
        BlockMatrix(Pattern(shape=(4, 4), block=(2, 2), num_blocks=2), dtype=float32)
    """
    file = to_path(path)
    sides = arguments.block_or_auto(block)
    name = dtypes.optional_name(dtype)
    size = arguments.optional_integer(size, "size")
    extension, rounds = extension_of(file), name is not None
    with naming(file, "read"):
        if extension == ".safetensors":
            stored = safetensors_files.load(file, rounds=rounds)
            if isinstance(stored, QuantizedMatrix) and name is None:
                own = stored.pattern.block[:: -1 if stored.is_transposed else 1]
                if sides in (None, own):
                    return stored
            return _converted(file, stored, sides, name)
        if extension == ".npz":
            source = sparse_formats.from_scipy(numpy_files.load_sparse(file), rounds=rounds)
            return from_source(file, source, sides, name, size)
        if extension == ".npy":
            return from_array(file, _read_array(file, rounds=rounds), sides, name, size)
        return BlockMatrix._from_core(_read_text(_core.read_text, file, sides, name, size))


def read_floats(
    path: Path, block: BlockOrAuto, dtype: str | None, size: int | None = None
) -> BlockMatrix:
    """As `read`, but an int8 matrix is dequantised."""
    matrix = read(path, block, dtype, size=size)
    floats: BlockMatrix = matrix.dequantize() if isinstance(matrix, QuantizedMatrix) else matrix
    return floats


def read_loosely(file: Path, block: Sides | None) -> Source | BlockMatrix:
    """Reads a file's entries without making blocks, for callers that only need their positions.

    Values may be rounded. A `.safetensors` file, or an array with groups, still gives a
    BlockMatrix.
    """
    extension = extension_of(file)
    with naming(file, "read"):
        if extension == ".safetensors":
            return _converted(file, safetensors_files.load(file, rounds=True), block, None)
        if extension == ".npz":
            return sparse_formats.from_scipy(numpy_files.load_sparse(file), rounds=True)
        if extension != ".npy":
            entries = _read_text(_core.read_entries, file, block, "float64", None)
            return Source(entries, "float64" if entries.imaginary is None else "complex128")
        dense = _read_array(file, rounds=True)
        if dense.ndim == 2:
            return sparse_formats.from_dense(dense)
        return from_array(file, dense, block, None, None)


def _converted(
    file: Path, stored: BlockMatrix | QuantizedMatrix, block: Sides | None, dtype: str | None
) -> BlockMatrix:
    matrix: BlockMatrix = stored.dequantize() if isinstance(stored, QuantizedMatrix) else stored
    if block is not None and matrix.is_transposed:
        # The caller's block refers to the transposed matrix, and not to the stored one.
        return _converted(file, matrix.T, block[::-1], dtype).T
    if block not in (None, matrix.pattern.block):
        source = Source(matrix._cut()._to_core().to_entries(), dtypes.NAMES[matrix.dtype])
        moved = from_source(file, source, block, dtype, None)
        moved._shared_keep = [matrix.keep, None]
        return moved
    if block is not None and matrix._present._masks.size:
        matrix = matrix.with_pattern(matrix.pattern.filled())
    return matrix._rounded(dtype)


def write(path: PathLike, w: BlockMatrix | QuantizedMatrix | Pattern) -> None:
    """Writes a matrix or a pattern to a file, in the format that its extension names.

    It writes every format that `read` takes. Only `.safetensors` keeps everything: groups, batches,
    partial blocks, blocks that reach beyond the edge, bfloat16 and int8. The file appears whole or
    not at all, so a failed write leaves the old one.

    Args:
        path: The file. One that exists is replaced.
        w: What to write. A pattern is written as a matrix of ones. `.smtx` and `.txt` hold no
            values, so they take only a pattern or a matrix of ones.

    Raises:
        FileError: The extension is unknown, the format cannot hold `w`, or writing fails.

    Examples:
        >>> w = tm.BlockMatrix.from_dense(np.eye(4), block=2)
        >>> tm.write("w.safetensors", w)
        >>> tm.read("w.safetensors").pattern == w.pattern
        True
    """
    file = to_path(path)
    extension = extension_to_write(file)
    if isinstance(w, QuantizedMatrix):
        with naming(file, "write"):
            if extension != ".safetensors":
                raise FileError(f"{extension} cannot hold int8; use .safetensors, or dequantize()")
            write_file(file, safetensors_files.quantized_to_bytes(w))
        return
    if isinstance(w, Pattern):
        w = BlockMatrix._from_core(_core.Matrix.ones(w._core, "float64"))
    matrix = arguments.instance(w, BlockMatrix, "the matrix")
    with naming(file, "write"):
        if extension == ".safetensors":
            write_file(file, safetensors_files.to_bytes(matrix))
        elif matrix.pattern.groups is not None or matrix._numpy_values().ndim > 3:
            raise FileError(f"{extension} cannot hold groups or batches; use .safetensors")
        elif extension == ".npz":
            numpy_files.save_sparse(file, matrix.to_scipy())
        elif extension == ".npy":
            numpy_files.save_dense(file, dtypes.from_core(matrix._cut()._to_core().to_dense()))
        else:
            text = _core.to_text(matrix._cut()._to_core(), _TEXT_FORMATS[extension])
            write_file(file, compressed(file, text))
