"""The rare operations of a sparse array, which SciPy computes on a copy.

This also has the attributes that SciPy needs to accept a BlockMatrix as a sparse array.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from tilemul._algebra.native import Matrix, as_kind, core_of, dtype_name
from tilemul._base import dtypes
from tilemul._core import ArgumentError, ShapeError
from tilemul._dispatch.operand import SparseOperand
from tilemul._interop import arrays, sparse_formats
from tilemul._interop.tensors import is_tensor, needs_gradient

_INTEGERS = int, np.integer
_DENSE = np.ndarray, np.generic, list, int, float, complex
_ON_A_COPY = "As `scipy.sparse.csr_array.{}`, which computes it on a copy."


def mismatch(a: Any, b: Any, rule: str = "they must agree") -> ShapeError:
    return ShapeError(f"the operands have shapes {tuple(a.shape)} and {tuple(b.shape)}; {rule}")


def is_sparse(value: object) -> bool:
    return isinstance(value, SparseOperand) or sparse_formats.is_scipy(value)


def _refuse_gradient(values: Any, operation: str) -> None:
    if needs_gradient(values):
        raise ArgumentError(
            f"{operation} goes through SciPy, which would drop the gradient of a tensor; use "
            "to_dense() to keep it, or torch.no_grad() or to_scipy() to do without"
        )


def _exported(value: Any, operation: str, rows: range | None = None) -> Any:
    """Converts an operand for SciPy.

    A matrix becomes CSR, or CSC if it is transposed. `rows` limits that to a range of the stored
    rows.
    """
    if is_tensor(value):
        _refuse_gradient(value, operation)
        return arrays.as_numpy(value, "an operand")
    if not isinstance(value, SparseOperand):
        return value
    _refuse_gradient(value._values, operation)
    stored = sparse_formats.to_csr(core_of(value), rows)
    return stored.T if value.is_transposed else stored


def _imported(result: Any, source: Matrix) -> Any:
    """Converts SciPy's result back, unless a BlockMatrix cannot hold it: booleans, or one axis."""
    if getattr(result, "dtype", None) not in dtypes.NAMES:
        return result
    # SciPy has no 16-bit floats, so it computed those in float32.
    is_half = result.dtype == np.float32 and source.dtype.itemsize == 2
    name = dtype_name(source) if is_half else dtypes.NAMES[result.dtype]
    if not sparse_formats.is_scipy(result):
        dense = result.astype(dtypes.DTYPES[name], copy=False)
        return (
            arrays.like(np.asarray(dense), source._values) if is_tensor(source._values) else dense
        )
    if result.ndim != 2:
        return result
    matrix = source.from_scipy(result).astype(name, copy=False)
    return as_kind(matrix, source._values)


def call(matrix: Matrix, name: str, *args: Any, **kwargs: Any) -> Any:
    """Calls the method `name` of SciPy's sparse arrays on a copy of the matrix."""
    own, *given = (_exported(each, name) for each in (matrix, *args))
    return _imported(getattr(own, name)(*given, **kwargs), matrix)


def _method(name: str, body: Callable[..., Any], doc: str) -> Callable[..., Any]:
    body.__name__, body.__qualname__, body.__doc__ = name, f"BlockMatrix.{name}", doc
    return body


def _forwarded(name: str) -> Callable[..., Any]:
    def method(self: Matrix, *args: Any, **kwargs: Any) -> Any:
        return call(self, name, *args, **kwargs)

    return _method(name, method, _ON_A_COPY.format(name))


def _elementwise(name: str) -> Callable[..., Any]:
    def method(self: Matrix, other: Any) -> Any:
        if is_sparse(other):
            if other.shape != self.shape and name not in ("__eq__", "__ne__"):
                raise mismatch(self, other)
        elif name.startswith("__") and not (isinstance(other, _DENSE) or is_tensor(other)):
            return NotImplemented
        return call(self, name, other)

    return _method(name, method, _ON_A_COPY.format(name))


def _conversion(name: str) -> Callable[..., Any]:
    def method(self: Matrix, *args: Any, **kwargs: Any) -> Any:
        return getattr(_exported(self, f"{name}()"), name)(*args, **kwargs)

    return _method(name, method, f"A copy as SciPy's `{name[2:]}_array`. Halves become float32.")


def _refused(name: str) -> Callable[..., NoReturn]:
    def method(_self: Matrix, *_args: Any, **_kwargs: Any) -> NoReturn:
        raise TypeError(
            f"{name} could change the pattern of a BlockMatrix, which is immutable; write to its "
            "values, or change to_scipy() and convert that again"
        )

    return _method(name, method, "Refused, since a pattern is immutable: change `to_scipy()`.")


def _missing(name: str) -> property:
    def getter(_self: Matrix) -> NoReturn:
        raise AttributeError(
            f"a BlockMatrix has no {name}; use its values and pattern, or to_scipy()"
        )

    return property(getter, doc="Not there: see `values` and `pattern`, or use `to_scipy()`.")


def _stored_rows(index: Any, count: int) -> range | None:
    """The range of consecutive rows that an integer or a slice selects, or else None."""
    if isinstance(index, _INTEGERS) and not isinstance(index, bool):
        first = operator.index(index)
        return range(first % count, first % count + 1) if -count <= first < count else None
    rows = range(count)[index] if isinstance(index, slice) else None
    return rows if rows and rows.step == 1 else None


class ThroughSciPy:
    """The methods of BlockMatrix that go through SciPy."""

    format = None
    """None, since this is none of SciPy's formats. SciPy converts the matrix where it needs one."""
    has_sorted_indices = has_canonical_format = True
    """Always true: a pattern is sorted and has no duplicates."""

    @property
    def _shape(self: Matrix) -> Any:
        """SciPy's product reads this attribute of its second operand."""
        return self.shape

    def __array__(self: Matrix, dtype: object = None, copy: object = None) -> Any:
        """Raises a TypeError, unless `dtype` is `object`, which SciPy's `hstack` asks for."""
        if dtype is None or dtype != np.dtype(object):
            raise self._refusal("NumPy")
        holder = np.empty((), object)
        holder[()] = self
        return holder

    def asformat(self: Matrix, format: str | None, copy: bool = False) -> Any:
        """Returns a copy in a SciPy format such as "csr". None returns a BlockMatrix."""
        if format is None:
            return self.copy() if copy else self
        return _exported(self, "asformat()").asformat(format)

    def sum_duplicates(self) -> None:
        """Does nothing, since a pattern is always sorted and has no duplicates."""

    sort_indices = sum_duplicates
    """Does nothing, since a pattern is always sorted."""

    def __getitem__(self: Matrix, key: Any) -> Any:
        """Indexes as SciPy does.

        An integer or a slice of the stored rows converts only those rows.
        """
        both = list(key) if isinstance(key, tuple) else [key, slice(None)]
        axis, rows = int(self.is_transposed), None
        if len(both) == 2 and all(isinstance(each, (*_INTEGERS, slice)) for each in both):
            rows = _stored_rows(both[axis], self.shape[axis])
        if rows is not None:
            both[axis] = slice(None) if isinstance(both[axis], slice) else 0
            key = tuple(both)
        return _imported(_exported(self, "indexing", rows)[key], self)

    def __iter__(self) -> Iterator[Any]:
        yield from self.tocsr()

    tobsr = _conversion("tobsr")
    """Returns a copy as SciPy's `bsr_array`. To keep the block, use `to_scipy`."""
    tocoo = _conversion("tocoo")
    """Returns a copy as SciPy's `coo_array`."""
    tocsc = _conversion("tocsc")
    """Returns a copy as SciPy's `csc_array`."""
    tocsr = _conversion("tocsr")
    """Returns a copy as SciPy's `csr_array`. float16 and bfloat16 become float32."""
    todia = _conversion("todia")
    """Returns a copy as SciPy's `dia_array`."""
    todok = _conversion("todok")
    """Returns a copy as SciPy's `dok_array`."""
    tolil = _conversion("tolil")
    """Returns a copy as SciPy's `lil_array`."""

    __eq__ = _elementwise("__eq__")
    __ne__ = _elementwise("__ne__")
    __lt__ = _elementwise("__lt__")
    __le__ = _elementwise("__le__")
    __gt__ = _elementwise("__gt__")
    __ge__ = _elementwise("__ge__")
    maximum = _elementwise("maximum")
    """Returns the larger of each element and `other`'s. SciPy computes it on a copy."""
    minimum = _elementwise("minimum")
    """Returns the smaller of each element and `other`'s. SciPy computes it on a copy."""
    __hash__ = object.__hash__

    __pow__ = _forwarded("__pow__")
    __round__ = _forwarded("__round__")
    argmax = _forwarded("argmax")
    """Returns the index of the maximum, overall or along `axis`. SciPy computes it on a copy."""
    argmin = _forwarded("argmin")
    """Returns the index of the minimum, overall or along `axis`. SciPy computes it on a copy."""
    count_nonzero = _forwarded("count_nonzero")
    """Counts the elements that are not zero, unlike `nnz`. SciPy computes it on a copy."""
    max = _forwarded("max")
    """Returns the maximum, overall or along `axis`. SciPy computes it on a copy."""
    min = _forwarded("min")
    """Returns the minimum, overall or along `axis`. SciPy computes it on a copy."""
    nanmax = _forwarded("nanmax")
    """The same as `max`, but ignores NaNs."""
    nanmin = _forwarded("nanmin")
    """The same as `min`, but ignores NaNs."""
    nonzero = _forwarded("nonzero")
    """Returns the rows and the columns of the nonzero elements. SciPy computes them on a copy."""
    power = _forwarded("power")
    """Raises each element to the power `n`. SciPy computes it on a copy."""
    reshape = _forwarded("reshape")
    """Returns the same elements in another shape. SciPy computes it on a copy."""

    __setitem__ = _refused("assignment")
    eliminate_zeros = _refused("eliminate_zeros")
    """Raises a TypeError, since a pattern is immutable. Call it on `to_scipy()` instead."""
    resize = _refused("resize")
    """Raises a TypeError, since a pattern is immutable. Call it on `to_scipy()` instead."""
    setdiag = _refused("setdiag")
    """Raises a TypeError, since a pattern is immutable. Call it on `to_scipy()` instead."""
    data = _missing("data")
    """Raises an AttributeError. Use `values`, or `to_scipy().data`."""
    indices = _missing("indices")
    """Raises an AttributeError. Use `pattern.indices`, or `to_scipy().indices`."""
    indptr = _missing("indptr")
    """Raises an AttributeError. Use `pattern.indptr`, or `to_scipy().indptr`."""


# The functions that map zero to zero, and so keep a matrix sparse.
UFUNCS = (
    *("sin", "sinh", "tan", "tanh", "arcsin", "arcsinh", "arctan", "arctanh", "deg2rad", "rad2deg"),
    *("ceil", "floor", "rint", "trunc", "sign", "sqrt", "expm1", "log1p"),
)
for _name in UFUNCS:
    setattr(ThroughSciPy, _name, _forwarded(_name))
