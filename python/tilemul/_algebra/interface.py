"""The operators and reductions of a sparse array, with SciPy's results and types."""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from tilemul._algebra import native, through_scipy
from tilemul._algebra.native import Matrix
from tilemul._algebra.through_scipy import UFUNCS, ThroughSciPy, is_sparse, mismatch
from tilemul._base import _core, arguments, dtypes
from tilemul._base.dtypes import DTypeLike
from tilemul._base.not_an_array import NotAnArray
from tilemul._core import ArgumentError, ShapeError
from tilemul._dispatch.operand import SparseOperand
from tilemul._dispatch.products import by_parts, is_complex, matmul
from tilemul._interop import arrays
from tilemul._interop.call import Array
from tilemul._interop.tensors import is_tensor, needs_gradient, prepare_to_write

_WEAK_SCALARS = bool, int, float
_REFLECTED = {
    np.add: ("__add__", "__radd__"),
    np.subtract: ("__sub__", "__rsub__"),
    np.multiply: ("__mul__", "__rmul__"),
    np.divide: ("__truediv__", "__rtruediv__"),
    np.equal: ("__eq__", "__eq__"),
    np.not_equal: ("__ne__", "__ne__"),
    np.less: ("__lt__", "__gt__"),
    np.less_equal: ("__le__", "__ge__"),
    np.greater: ("__gt__", "__lt__"),
    np.greater_equal: ("__ge__", "__le__"),
}


def converted(other: Any, partner: Matrix) -> Matrix | None:
    """Converts a sparse operand to a BlockMatrix. Returns None if it does not have two axes."""
    if isinstance(other, SparseOperand):
        return other
    if other.ndim != 2:
        return None
    # The core converts the smaller operand to the other's block, so only a larger one needs "auto".
    is_small = other.nnz <= math.prod(partner._values.shape[-3:]) and max(other.shape) <= 2**28
    matrix = type(partner).from_scipy(other, 1 if is_small and other.format != "bsr" else "auto")
    dtype = dtypes.promoted(dtypes.DTYPES[native.dtype_name(partner)], other.dtype)
    return matrix if other.dtype in dtypes.NAMES or dtype == matrix.dtype else matrix.astype(dtype)


def _as_dense(value: Any) -> Array | None:
    """Returns None if `value` is not an array of numbers, so that its own operators get a turn."""
    if is_tensor(value):
        return value
    if isinstance(value, NotAnArray):
        return None
    if isinstance(value, np.ma.MaskedArray) or arrays.is_foreign(value):
        return arrays.as_numpy(value, "the dense operand")
    array = np.asarray(value)
    return array if array.dtype.kind in "biufc" or array.dtype in dtypes.NAMES else None


def _is_plain(value: Any) -> bool:
    """Whether `value` is a real NumPy array, or a tensor other than a sparse layer's weight."""
    if type(value) is np.ndarray:
        return bool(value.dtype.kind != "c")
    return is_tensor(value) and not isinstance(value, SparseOperand)


def _broadcasts(shape: tuple[int, ...], full: tuple[int, ...]) -> bool:
    sides = zip(shape[::-1], full[::-1], strict=False)
    return len(shape) <= len(full) and all(own in (1, side) for own, side in sides)


def _part(matrix: Matrix, of: Callable[[Array], Array]) -> Matrix:
    return matrix._cut()._with_values(of(matrix._values), None).copy()


def _axes(axis: Any) -> set[int]:
    listed = (0, 1) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    numbers = [arguments.integer(each, "axis") for each in listed]
    axes = {each % 2 for each in numbers if -2 <= each < 2}
    if not axes or len(axes) != len(numbers):
        raise ArgumentError(f"axis is {axis!r}; expected 0, 1, both or None")
    return axes


def _delivered(result: Array, out: Array) -> Array:
    if out is None:
        return result
    if tuple(out.shape) != tuple(result.shape):
        raise ShapeError(f"out has shape {tuple(out.shape)}; the result has {tuple(result.shape)}")
    if needs_gradient(result) and not is_tensor(out):
        raise ArgumentError("out is no tensor, and would drop the gradient")
    out[...] = result
    return out


class SparseArray(ThroughSciPy):
    """BlockMatrix's arithmetic. With groups or batches, an operation applies to each matrix."""

    ndim = 2
    """Always 2: the axes of batches and groups do not count."""
    _UFUNCS: ClassVar[Mapping[Any, tuple[str, ...]]] = {
        **NotAnArray._UFUNCS,
        **_REFLECTED,
        **{getattr(np, name): (name,) for name in (*UFUNCS, "conjugate")},
        np.absolute: ("__abs__",),
        np.negative: ("__neg__",),
    }
    _FUNCTIONS: ClassVar[frozenset[Any]] = NotAnArray._FUNCTIONS | {
        *(np.ndim, np.real, np.imag, np.transpose),
        *(np.sum, np.mean, np.max, np.min, np.argmax, np.argmin),
    }

    @property
    def nnz(self: Matrix) -> int:
        """The number of elements that exist, in all groups. Stored zeros count too."""
        return int(self._present.nnz)

    size = nnz
    """The same as `nnz`, as in SciPy."""

    @property
    def mT(self: Matrix) -> Matrix:  # noqa: N802
        """The same as `T`."""
        return self.T

    @property
    def real(self: Matrix) -> Matrix:
        """A new matrix with the real parts of the values."""
        return _part(self, np.real) if is_complex(self) else self.copy()

    @property
    def imag(self: Matrix) -> Matrix:
        """A new matrix with the imaginary parts of the values. For a real matrix they are zeros."""
        if is_complex(self):
            return _part(self, np.imag)
        zeros = np.zeros(self._values.shape, dtypes.DTYPES[native.dtype_name(self)])
        return self._cut()._with_values(arrays.like(zeros, self._values), None)

    def copy(self: Matrix) -> Matrix:
        """Returns the same matrix with its own copy of the values."""
        return self.astype(self.dtype)

    def transpose(self: Matrix, axes: Any = None, copy: bool = False) -> Matrix:
        """Returns the view `T`, or with `copy` a copy of it. `axes` must be None or `(1, 0)`."""
        if axes is not None and tuple(axes) != (1, 0):
            raise ArgumentError(f"axes is {axes!r}; a matrix can only swap its two, (1, 0)")
        return self.T.copy() if copy else self.T

    def conjugate(self, copy: bool = True) -> Matrix:
        """Returns the complex conjugate. With `copy=False`, a real matrix returns itself."""
        if is_complex(self):
            return native.conjugate(self)
        return self.copy() if copy else self

    conj = conjugate
    """The same as `conjugate`."""

    def toarray(self: Matrix, order: Any = None, out: Array = None) -> Array:
        """Returns `to_dense()`, either in the memory `order` "C" or "F", or written to `out`."""
        if order is not None and out is not None:
            raise ArgumentError("give order or out, not both")
        dense = self.to_dense()
        return _delivered(np.asarray(dense, order=order) if order else dense, out)

    todense = toarray
    """The same as `toarray`."""

    def _plus(self: Matrix, other: Any, name: str, sparse: Callable[..., Matrix]) -> Any:
        """`name` is one of the operators for + and -."""
        if is_sparse(other):
            if other.shape != self.shape:
                raise mismatch(*((other, self) if name.startswith("__r") else (self, other)))
            matrix = converted(other, self)
            if matrix is None:
                return through_scipy.call(self, name, other)
            return sparse(matrix, self) if name.startswith("__r") else sparse(self, matrix)
        if (dense := _as_dense(other)) is None:
            return NotImplemented
        if dense.ndim == 0 and not needs_gradient(dense):
            if dense == 0:
                return -self if name == "__rsub__" else self.copy()
            raise NotImplementedError(
                "a scalar other than zero would fill a sparse matrix; add it to to_dense()"
            )
        if not _broadcasts(dense.shape[-2:], self.shape):
            raise mismatch(self, dense, "the dense one must broadcast to the sparse one")
        own = native.as_kind(self, dense).to_dense()
        if is_tensor(own) and not is_tensor(dense):
            dense = arrays.like(dense.copy(), own)
        return getattr(own, name)(dense)

    def __add__(self, other: Any) -> Any:
        return self._plus(other, "__add__", native.add)

    def __radd__(self, other: Any) -> Any:
        return self._plus(other, "__radd__", native.add)

    def __sub__(self, other: Any) -> Any:
        return self._plus(other, "__sub__", native.subtract)

    def __rsub__(self, other: Any) -> Any:
        return self._plus(other, "__rsub__", native.subtract)

    _add_sparse = __add__
    """SciPy's DIA format calls this on the other operand of a sum."""

    def __neg__(self) -> Self:
        negated: Self = native.scale(self, -1)
        return negated

    def __abs__(self) -> Self:
        result: Self = native.absolute(self)
        return result

    def multiply(self: Matrix, other: Any) -> Any:
        """Multiplies element by element, as `self * other` does.

        Args:
            other: A scalar, or a dense or sparse array that broadcasts with the matrix. A vector
                scales the columns, and `[rows, 1]` scales the rows.

        Returns:
            A sparse matrix. If `other` is sparse too, the result has only the elements that exist
            in both.

        Raises:
            ShapeError: The shapes do not broadcast.

        Examples:
            >>> w = tm.BlockMatrix.from_dense(np.eye(2))
            >>> w.multiply(np.array([2.0, 3.0])).to_dense()
            array([[2., 0.],
                   [0., 3.]])
        """
        if type(other) in _WEAK_SCALARS:
            return native.scale(self, float(other))
        if type(other) is complex:
            own = dtypes.DTYPES[native.dtype_name(self)]
            return native.scale(
                self, other, dtypes.NAMES[dtypes.promoted(own, dtypes.DTYPES["complex64"])]
            )
        if is_sparse(other):
            if other.shape == self.shape and (matrix := converted(other, self)) is not None:
                return native.multiply(self, matrix)
        elif (other := _as_dense(other)) is None:
            return NotImplemented
        elif _broadcasts(other.shape, self.shape):
            if other.ndim > 0 or is_tensor(other):
                return native.scale_elements(self, other)
            if is_tensor(self._values):
                return self.multiply(complex(other) if is_complex(other) else float(other))
            dtype = dtypes.promoted(self.dtype, other.dtype)
            return native.scale(self, complex(other), dtypes.NAMES[dtype])
        sides = zip(other.shape[::-1], self.shape[::-1], strict=False)
        if other.ndim > 2 or not all(a == b or 1 in (a, b) for a, b in sides):
            raise mismatch(self, other, "they must broadcast to one matrix")
        return through_scipy.call(self, "multiply", other)

    def __mul__(self, other: Any) -> Any:
        return self.multiply(other)

    __rmul__ = __mul__

    def __truediv__(self: Matrix, other: Any) -> Any:
        if is_sparse(other):
            if other.shape != self.shape:
                raise mismatch(self, other)
            return through_scipy.call(self, "__truediv__", other)
        if (dense := _as_dense(other)) is None:
            return NotImplemented
        if dense.ndim > 0 or is_tensor(dense):
            return self.multiply(1 / dense)
        # SciPy divides float32 by a scalar in float64.
        if self.dtype == np.float32:
            return self.multiply(np.asarray(1 / other, np.result_type(dense, np.float64)))
        return self.multiply(1 / other)

    def __rtruediv__(self, other: Any) -> Any:
        return NotImplemented

    def __imul__(self: Matrix, other: Any) -> Any:
        """With a scalar this writes to `values`, which views and other matrices may share."""
        dense = None if is_sparse(other) else _as_dense(other)
        if dense is None or dense.ndim > 0 or needs_gradient(self._values, dense):
            if needs_gradient(self._values) and self._values.is_leaf:
                raise ArgumentError("the values are a leaf that requires grad; use torch.no_grad()")
            return NotImplemented
        scaled = native.scale(
            self, complex(other) if is_complex(self) else arguments.real(other, "a factor in place")
        )
        if is_tensor(self._values):
            prepare_to_write(self._values, ())
        self.values[...] = scaled._values
        return self

    def __itruediv__(self, other: Any) -> Any:
        dense = None if is_sparse(other) else _as_dense(other)
        return NotImplemented if dense is None or dense.ndim > 0 else self.__imul__(1 / other)

    def _times(self: Matrix, other: Any, is_first: bool) -> Any:
        """Multiplies by an operand that `_is_plain` rejects, such as a sparse or a complex one."""
        if is_complex(other) and not (is_sparse(other) or is_complex(self)):
            return by_parts(self.__matmul__ if is_first else self.__rmatmul__, other)
        a, b = (self, other) if is_first else (other, self)
        if not is_sparse(other):
            return matmul(a, b)
        if a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
            raise mismatch(a, b, "the first needs as many columns as the second has rows")
        if (matrix := converted(other, self)) is None:
            return through_scipy.call(self, "__matmul__" if is_first else "__rmatmul__", other)
        return native.matmul(self, matrix) if is_first else native.matmul(matrix, self)

    def __matmul__(self: Matrix, other: Any) -> Any:
        if type(other) is np.ndarray and (result := self._small_product(other, True)) is not None:
            return result
        return matmul(self, other) if _is_plain(other) else self._times(other, is_first=True)

    def __rmatmul__(self: Matrix, other: Any) -> Any:
        if type(other) is np.ndarray and (result := self._small_product(other, False)) is not None:
            return result
        return matmul(other, self) if _is_plain(other) else self._times(other, is_first=False)

    def dot(self, other: Any) -> Any:
        """Returns `self @ other`, or `self * other` if `other` is a scalar."""
        return self * other if np.isscalar(other) else self @ other

    def _reduced(self: Matrix, axis: Any, dtype: DTypeLike, out: Array, is_mean: bool) -> Array:
        axes = _axes(axis)
        # For a total either axis would do, so this sums along the rows as they are stored.
        by_rows = not self.is_transposed if len(axes) == 2 else 1 in axes
        lines = self if by_rows else self.T
        count = math.prod(self.shape[each] for each in axes) if is_mean else 1
        if is_tensor(self._values):
            name = native.dtype_name(self) if dtype is None else dtypes.name_of(dtype)
            wide = "float64" if "float64" in (name, native.dtype_name(self)) else "float32"
            lines = lines if native.dtype_name(self) == wide else lines.astype(wide)
            sums = lines @ lines._values.new_ones(lines.shape[1])
            total = (sums.sum(-1) if len(axes) == 2 else sums) / count
            return _delivered(
                total.to(getattr(arguments.import_extra("torch", "torch"), name)), out
            )
        sums = _core.row_sums(native.core_of(lines))
        total = (sums.sum(-1) if len(axes) == 2 else sums) * (1 / count)
        total = total.astype(self.dtype if dtype is None else dtype, copy=False)
        return _delivered(arrays.like(total, self._values), out)

    def sum(self, axis: Any = None, dtype: DTypeLike = None, out: Array = None) -> Array:
        """Sums all elements, or those of each row or column.

        Args:
            axis: None for the total, 0 for the sum of each column, or 1 for that of each row.
            dtype: The type of the result. By default, the matrix's.
            out: An array of the result's shape to write to.

        Returns:
            A scalar, or a dense `[cols]` or `[rows]`. Batches and groups stay as leading axes.

        Raises:
            ArgumentError: `axis` is out of range.
            ShapeError: `out` has the wrong shape.

        Examples:
            >>> tm.BlockMatrix.from_dense(np.array([[1.0, 2.0], [0.0, 4.0]])).sum(axis=1)
            array([3., 4.])
        """
        return self._reduced(axis, dtype, out, is_mean=False)

    def mean(self, axis: Any = None, dtype: DTypeLike = None, out: Array = None) -> Array:
        """Returns the mean, with absent elements counted as zeros.

        It takes the arguments of `sum`.
        """
        return self._reduced(axis, dtype, out, is_mean=True)

    def trace(self: Matrix, offset: int = 0) -> Array:
        """Returns the sum of `diagonal(offset)`."""
        return self.diagonal(offset).sum(-1)
