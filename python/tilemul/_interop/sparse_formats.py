"""SciPy's and PyTorch's sparse arrays, to and from lists of entries."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from tilemul._base import _core, arguments, dtypes
from tilemul._base.arguments import Sides
from tilemul._base.dtypes import NAMES, NumPyArray
from tilemul._base.not_an_array import NotAnArray
from tilemul._core import ArgumentError, PatternError, ShapeError
from tilemul._interop.arrays import as_floats, as_numpy
from tilemul._interop.tensors import is_tensor


@dataclass(frozen=True)
class Source:
    """A matrix of another library: its entries, their type, and its own block if it has one."""

    entries: _core.Entries
    dtype: str
    block: Sides | None = None
    is_boolean: bool = False

    def block_for(self, block: Sides | None, dtype: str | None, size: int | None) -> Sides:
        if block is None and self.block is not None and max(self.block) <= _core.max_block_side:
            block = self.block
        return block or self.entries.choose_block(dtype or self.dtype, size)

    def to_matrix(self, block: Sides, dtype: str | None, *, exact: bool) -> _core.Matrix:
        cover = arguments.cover(exact)
        matrix = _core.Matrix.from_entries(self.entries, block, dtype or self.dtype, cover)
        if self.is_boolean:
            # Duplicates were summed, but in SciPy and PyTorch true plus true is true.
            values = dtypes.from_core(matrix.own_values())
            values[values > 1] = 1
        return matrix


def from_entries(
    shape: Any,
    rows: Any,
    cols: Any,
    values: NumPyArray,
    block: Sides | None = None,
    *,
    rounds: bool = False,
) -> Source:
    floats = as_floats(values, "the matrix", rounds=rounds)
    entries = _core.Entries(
        arguments.sides(shape, "the matrix's shape"),
        arguments.index_array(rows, np.int32, "the row index"),
        arguments.index_array(cols, np.int32, "the column index"),
        np.ascontiguousarray(floats.real, np.float64).reshape(-1),
        not rounds and values.dtype.newbyteorder("=") not in NAMES,
        np.ascontiguousarray(floats.imag, np.float64).ravel() if floats.dtype.kind == "c" else None,
    )
    return Source(entries, NAMES[floats.dtype], block, values.dtype == np.bool_)


def _from_compressed(
    shape: Sides, indptr: Any, indices: Any, values: NumPyArray, *, by_columns: bool, rounds: bool
) -> Source:
    # The arrays are expanded here, because SciPy and PyTorch would index with them unchecked.
    starts = arguments.index_array(
        indptr, np.int32 if indptr.dtype == np.int32 else np.int64, "indptr"
    )
    minor = arguments.index_array(indices, np.int32, "indices")
    height, width = values.shape[1:] or (1, 1)
    majors = shape[1] // width if by_columns else shape[0] // height
    if len(starts) != majors + 1 or starts[0] != 0 or (starts[1:] < starts[:-1]).any():
        raise PatternError(f"indptr must have {majors + 1} entries, start at 0 and never fall")
    if not starts[-1] == len(minor) == len(values):
        found = f"{len(minor)} indices and {len(values)} values"
        raise PatternError(f"indptr ends at {starts[-1]}, but there are {found}")
    filled = np.flatnonzero(starts[1:] != starts[:-1])
    major = np.repeat(filled, starts[filled + 1] - starts[filled])
    rows, cols = (minor, major) if by_columns else (major, minor)
    if values.ndim == 1:
        return from_entries(shape, rows, cols, values, rounds=rounds)
    rows = rows.astype(np.int64)[:, None, None] * height + np.arange(height)[:, None]
    cols = cols.astype(np.int64)[:, None, None] * width + np.arange(width)
    rows, cols = np.broadcast_arrays(rows, cols)
    return from_entries(shape, rows.ravel(), cols.ravel(), values, (height, width), rounds=rounds)


def _from_diagonals(sparse: Any, *, rounds: bool) -> Source:
    # SciPy's own conversion lists every row, however few of them hold anything.
    diagonals, cols = np.nonzero(sparse.data[:, : sparse.shape[1]])
    rows = cols - sparse.offsets[diagonals]
    inside = (rows >= 0) & (rows < sparse.shape[0])
    values = sparse.data[diagonals[inside], cols[inside]]
    return from_entries(sparse.shape, rows[inside], cols[inside], values, rounds=rounds)


def from_dense(dense: NumPyArray) -> Source:
    if dense.ndim != 2:
        advice = "give a block" if dense.ndim == 3 else "expected two axes"
        raise ShapeError(f"block='auto' needs a single matrix, not shape {dense.shape}; {advice}")
    rows, cols = np.nonzero(dense)
    return from_entries(dense.shape, rows, cols, dense[rows, cols])


@cache
def register_with_scipy(kind: type[Any]) -> None:
    """Makes `scipy.sparse.issparse` true of a class, without importing SciPy's sparse arrays.

    SciPy's functions then convert it as they would any format that they do not know.
    """
    with suppress(ImportError):
        from scipy._lib._sparse import SparseABC

        SparseABC.register(kind)


def is_scipy(value: object) -> bool:
    """Whether `value` is one of SciPy's own matrices. `issparse` is true of a BlockMatrix too."""
    if isinstance(value, NotAnArray) or "scipy.sparse" not in sys.modules:
        return False
    return bool(sys.modules["scipy.sparse"].issparse(value))


def places_of(matrix: Any) -> _core.Entries:
    """The positions of a SciPy matrix's entries. Their values do not matter."""
    if matrix.dtype.kind == "c":
        matrix = matrix.real
    return from_scipy(matrix, rounds=True).entries


def from_scipy(matrix: Any, *, rounds: bool) -> Source:
    if not is_scipy(matrix):
        raise ArgumentError(
            f"the matrix is a {type(matrix).__name__}; expected a SciPy sparse array"
        )
    sparse: Any = matrix
    if sparse.ndim != 2:
        raise ShapeError(f"the matrix has shape {sparse.shape}; expected two axes")
    if sparse.format in ("csr", "csc", "bsr"):
        return _from_compressed(
            sparse.shape,
            sparse.indptr,
            sparse.indices,
            sparse.data,
            by_columns=sparse.format == "csc",
            rounds=rounds,
        )
    if sparse.format == "dia":
        return _from_diagonals(sparse, rounds=rounds)
    listed = sparse.tocoo()
    return from_entries(sparse.shape, listed.row, listed.col, listed.data, rounds=rounds)


def from_sorted_scipy(
    matrix: Any, block: Sides | None, dtype: str | None, size: int | None
) -> _core.Matrix | None:
    """The fast path for CSR, CSC or BSR floats that are sorted and have no duplicates.

    It makes no list of entries, and returns None for any other matrix.
    """
    if not (is_scipy(matrix) and matrix.ndim == 2 and matrix.format in ("csr", "csc", "bsr")):
        return None
    name, shape = NAMES.get(matrix.dtype), matrix.shape
    # This path first stores small blocks, which a huge, nearly empty matrix cannot afford.
    if name is None or dtype not in (None, name) or max(shape) > 2**22 + 16 * matrix.data.size:
        return None
    values = as_numpy(matrix.data, "the matrix")
    values = values[:, None, None] if values.ndim == 1 else values
    try:
        pattern = _core.Pattern.from_bsr(
            arguments.index_array(matrix.indptr, np.int64, "indptr"),
            arguments.index_array(matrix.indices, np.int32, "indices"),
            values.shape[1:],
            shape[::-1] if matrix.format == "csc" else shape,
            None,
        )
        source = _core.Matrix(pattern, dtypes.to_core(values), False)
    except (PatternError, ShapeError):
        return None
    if matrix.format == "csc":
        return from_sorted_scipy(matrix.tocsr(), block, dtype, size)
    sides = block or (pattern.block if matrix.format == "bsr" else pattern.choose_block(name, size))
    return _core.laid_out(source, pattern.reblocked(sides, arguments.cover(not block)), False)


def _values_of(tensor: Any) -> NumPyArray:
    if tensor.is_complex():
        values: NumPyArray = tensor.numpy(force=True)
        return values
    return as_numpy(tensor, "the tensor")


def from_torch(tensor: Any, *, rounds: bool) -> Source:
    layout = str(tensor.layout) if is_tensor(tensor) else ""
    if not layout.startswith("torch.sparse_"):
        raise ArgumentError("expected a sparse PyTorch tensor; a dense one goes through from_dense")
    if tensor.dim() != 2 or tensor.dense_dim() != 0:
        raise ShapeError(f"the tensor has shape {tuple(tensor.shape)}; expected two sparse axes")
    tensor = tensor.detach()
    if layout.endswith("coo"):
        from tilemul._interop import compat

        rows, cols = as_numpy(compat.uncoalesced_indices(tensor), "the tensor")
        values = _values_of(compat.uncoalesced_values(tensor))
        return from_entries(tensor.shape, rows, cols, values, rounds=rounds)
    by_columns = layout.endswith("sc")
    indptr = tensor.ccol_indices() if by_columns else tensor.crow_indices()
    indices = tensor.row_indices() if by_columns else tensor.col_indices()
    parts = map(_values_of, (indptr, indices, tensor.values()))
    return _from_compressed(
        tensor.shape, next(parts), next(parts), next(parts), by_columns=by_columns, rounds=rounds
    )


def to_csr(matrix: _core.Matrix, rows: range | None = None) -> Any:
    """Copies the stored rows, or a range of them, to a CSR array. 16-bit floats become float32."""
    import scipy.sparse

    count, cols = matrix.pattern.shape
    rows = range(count) if rows is None else rows
    stored, indices, indptr = _core.compressed_rows(matrix, rows.start, rows.stop)
    values = dtypes.from_core(stored)
    values = values if values.itemsize > 2 else values.astype(np.float32)
    if len(values) <= np.iinfo(np.int32).max:
        indptr = indptr.astype(np.int32)
    result: Any = scipy.sparse.csr_array((values, indices, indptr), shape=(len(rows), cols))
    result.has_canonical_format = True
    return result


def to_scipy(matrix: _core.Matrix, values: NumPyArray) -> Any:
    import scipy.sparse

    pattern = matrix.pattern
    if pattern.groups is not None or values.ndim != 3:
        raise ShapeError("a matrix with groups or batches has no SciPy or PyTorch form")
    dtype = values.dtype if values.itemsize > 2 else np.dtype(np.float32)
    shape = pattern.shape
    if pattern.masks.size or shape[0] % pattern.block[0] or shape[1] % pattern.block[1]:
        return to_csr(matrix).T.tocsr() if matrix.transposed else to_csr(matrix)
    index = np.int32 if values.size <= np.iinfo(np.int32).max else np.int64
    arrays = (
        values.astype(dtype, order="C"),
        pattern.indices.astype(index),
        pattern.indptr.astype(index),
    )
    result: Any = scipy.sparse.bsr_array(arrays, shape=shape, blocksize=pattern.block)
    return result.T if matrix.transposed else result


def to_torch(matrix: _core.Matrix, values: NumPyArray) -> Any:
    torch = arguments.import_extra("torch", "torch")
    sparse = to_scipy(matrix, values)
    return torch.sparse_compressed_tensor(
        torch.from_numpy(sparse.indptr).long(),
        torch.from_numpy(sparse.indices).long(),
        torch.from_numpy(sparse.data).to(getattr(torch, NAMES[values.dtype])),
        size=sparse.shape,
        layout=torch.sparse_bsr if sparse.format == "bsr" else torch.sparse_csr,
        check_invariants=False,
    )
