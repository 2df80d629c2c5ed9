"""Reading and writing matrices, in the format that a file's extension names."""

import gzip
from pathlib import Path

from tilemul import _arguments as arguments
from tilemul import _core, _numpy_files, _safetensors_files, _sparse_formats
from tilemul import _dtypes as dtypes
from tilemul._arguments import BlockOrAuto, Sides
from tilemul._core import FileError, TextFormat
from tilemul._dtypes import DTypeLike
from tilemul._matrix import BlockMatrix
from tilemul._pattern import Pattern
from tilemul._storage import PathLike, naming, printable, replacing, to_path

_TEXT_FORMATS = {
    ".mtx": TextFormat.matrix_market,
    ".smtx": TextFormat.smtx,
    ".txt": TextFormat.mask,
}
_EXTENSIONS = (
    *_TEXT_FORMATS,
    *(f"{text}.gz" for text in _TEXT_FORMATS),
    ".npz",
    ".npy",
    ".safetensors",
)


def extension_of(path: Path) -> str:
    for extension in _EXTENSIONS:
        if path.name.lower().endswith(extension):
            return extension
    raise FileError(
        f"{printable(path)}: unknown format; expected the extension {', '.join(_EXTENSIONS)}"
    )


def read(
    path: PathLike, block: BlockOrAuto = "auto", dtype: DTypeLike = None, *, size: int | None = None
) -> BlockMatrix:
    """Reads .mtx, .smtx or mask .txt (also as .gz), SciPy's .npz, a dense .npy, or .safetensors.

    "auto" keeps a block that the file has, and otherwise takes the one with the least predicted
    time, for products of `size` columns if given. Text is float64 unless `dtype` says otherwise.
    """
    file = to_path(path)
    sides = arguments.block_or_auto(block)
    name = dtypes.optional_name(dtype, "dtype")
    size = arguments.optional_integer(size, "size")
    extension = extension_of(file)
    with naming(file, "read"):
        if extension == ".safetensors":
            return _converted(_safetensors_files.load(file), sides, name)
        if extension == ".npz":
            matrix = _sparse_formats.from_scipy(_numpy_files.load_sparse(file)).to_matrix(
                sides, name, size
            )
        elif extension == ".npy":
            dense = _numpy_files.load_dense(file)
            dense = dense[:, None] if dense.ndim == 1 else dense
            if sides is not None:
                return _converted(BlockMatrix.from_dense(dense, sides), sides, name)
            matrix = _sparse_formats.from_dense(dense).to_matrix(sides, name, size)
        else:
            text_format = _TEXT_FORMATS[extension.removesuffix(".gz")]
            with gzip.open(file) if extension.endswith(".gz") else file.open("rb") as text:
                matrix = _core.read_text(
                    text, text_format, printable(file), sides, name or "float64", size
                )
    return BlockMatrix._from_core(matrix)


def _converted(matrix: BlockMatrix, block: Sides | None, dtype: str | None) -> BlockMatrix:
    own = dtypes.NAMES[matrix.dtype]
    if block is not None and matrix.is_transposed:
        # The block asked for is that of the matrix as it is seen.
        return _converted(matrix.T, block[::-1], dtype).T
    if block not in (None, matrix.pattern.block):
        source = _sparse_formats.Source(matrix._to_core().to_entries(), own)
        return BlockMatrix._from_core(source.to_matrix(block, dtype, None), keep=matrix.keep)
    if dtype in (None, own):
        return matrix
    converted = matrix.astype(dtype)
    dtypes.check_no_overflow(matrix.values, converted.values)
    return converted


def write(path: PathLike, w: BlockMatrix | Pattern) -> None:
    """Writes any format that `read` takes. The file appears whole or not at all.

    Only .safetensors keeps groups, batches, ragged blocks and bfloat16. The formats without values,
    .smtx and .txt, take a Pattern or a matrix of ones.
    """
    file = to_path(path)
    extension = extension_of(file)
    if isinstance(w, Pattern):
        w = BlockMatrix._from_core(_core.Matrix.ones(w._core))
    matrix = arguments.instance(w, BlockMatrix, "the matrix")
    with replacing(file) as stream:
        if extension == ".safetensors":
            _safetensors_files.save(stream, matrix)
        elif matrix.pattern.groups is not None or matrix._numpy_values().ndim > 3:
            raise FileError(f"{extension} cannot hold groups or batches; use .safetensors")
        elif extension == ".npz":
            _numpy_files.save_sparse(stream, matrix.to_scipy())
        elif extension == ".npy":
            _numpy_files.save_dense(stream, dtypes.from_core(matrix._to_core().to_dense()))
        else:
            text = _core.to_text(matrix._to_core(), _TEXT_FORMATS[extension.removesuffix(".gz")])
            stream.write(
                gzip.compress(text, compresslevel=6, mtime=0) if extension.endswith(".gz") else text
            )
