"""NumPy's .npy and SciPy's .npz. Nothing is unpickled, and no header is trusted."""

import io
import math
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from tilemul._base.arguments import index_array
from tilemul._base.dtypes import BFLOAT16, NumPyArray
from tilemul._base.storage import printable, write_file
from tilemul._core import FileError, check_block_rows

_BEST_DEFLATE_RATIO = 1032


def _check_header(file: IO[bytes], size: int) -> int:
    """Checks a .npy header against the file's `size`, and returns the number of elements."""
    major, _ = np.lib.format.read_magic(file)
    read_header = (
        np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    )
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise FileError("it holds pickled Python objects, which are never loaded")
    promised, present = math.prod(shape) * dtype.itemsize, size - file.tell()
    if promised > present:
        raise FileError(f"its header promises {promised} bytes of data, but it holds {present}")
    return math.prod(shape)


def load_dense(path: Path) -> NumPyArray:
    with path.open("rb") as file:
        _check_header(file, path.stat().st_size)
        file.seek(0)
        array: NumPyArray = np.load(file, allow_pickle=False)
        return array


def save_dense(path: Path, array: NumPyArray) -> None:
    # The format has no bfloat16, and float32 holds it exactly.
    array = np.asarray(array, np.float32 if array.dtype == BFLOAT16 else None, order="C")
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(array))
    write_file(path, header.getvalue(), array.reshape(-1).data)


def load_sparse(path: Path) -> Any:
    import scipy.sparse

    with zipfile.ZipFile(path) as archive:
        if "format.npy" not in archive.namelist():
            raise FileError("it is not a sparse matrix saved by scipy.sparse.save_npz")
        counts = {}
        for member in archive.infolist():
            if member.file_size > _BEST_DEFLATE_RATIO * path.stat().st_size:
                raise FileError(f"it promises {member.file_size} bytes, more than it can hold")
            with archive.open(member) as file:
                counts[member.filename] = _check_header(file, member.file_size)
    # The offsets of empty rows compress a thousandfold, so a small file can ask for much memory.
    check_block_rows(printable(path), counts.get("indptr.npy", 1) - 1, counts.get("data.npy", 0))
    # SciPy would silently truncate fractional indices and drop what lies past the last row.
    with np.load(path, allow_pickle=False) as arrays:
        for name in {"indptr", "indices", "row", "col", "coords", "offsets"} & set(arrays):
            index_array(arrays[name].ravel(), np.int64, name)
        if "indptr" in arrays and arrays["indptr"][-1:].tolist() != [len(arrays["indices"])]:
            raise FileError(
                f"indptr does not end at the number of indices, {len(arrays['indices'])}"
            )
    return scipy.sparse.load_npz(path)


def save_sparse(path: Path, matrix: Any) -> None:
    import scipy.sparse

    archive = io.BytesIO()
    scipy.sparse.save_npz(archive, matrix)
    write_file(path, archive.getbuffer())
