"""A pattern with values."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from tilemul._algebra import native, through_scipy
from tilemul._algebra.interface import SparseArray
from tilemul._base import _core, arguments, dtypes
from tilemul._base.arguments import BlockOrAuto
from tilemul._base.dtypes import DTypeLike
from tilemul._dispatch.operand import SparseOperand
from tilemul._dispatch.products import is_complex
from tilemul._interop import arrays, sparse_formats
from tilemul._interop.call import Array
from tilemul._interop.cuda import device_of
from tilemul._interop.tensors import is_tensor, needs_gradient
from tilemul._pattern import Pattern
from tilemul._planning.operators import Operators
from tilemul._quantized import QuantizedMatrix


def _tracked(result: Array, source: Array, transpose: Callable[[Array], Array]) -> Array:
    """A conversion of `source` in autograd's graph. Each is linear, with this `transpose`."""
    if not needs_gradient(source):
        return result
    from tilemul._torch_ops.gradients import adopt_linear

    return adopt_linear(result, source, transpose)


def _blocks_of(pattern: Pattern, transposed: bool, dense: Array) -> Array:
    from tilemul._torch_ops.blocks import gather_blocks

    return gather_blocks(dense.mT if transposed else dense, pattern._indices)


def _blocks_of_diagonal(pattern: Pattern, offset: int, diagonal: Array) -> Array:
    from tilemul._torch_ops.blocks import gather_diagonal

    return gather_diagonal(diagonal, pattern._indices, offset)


class BlockMatrix(SparseArray, Operators, SparseOperand):
    """A pattern and its values, [..., num_blocks, block rows, block cols], which are not copied.

    Products read the values anew on every call. What they hold for absent elements, and in the
    padding of edge blocks, is ignored. It has the operators and methods of SciPy's sparse arrays.
    """

    _TO_ARRAY = (
        "use to_dense() for the whole matrix, to_scipy() for a sparse one, or values for its "
        "stored blocks"
    )

    @classmethod
    def from_dense(
        cls,
        a: Array,
        block: BlockOrAuto = "auto",
        *,
        size: int | None = None,
        dtype: DTypeLike = None,
    ) -> Self:
        """Keeps each block of `a`, [rows, cols] or [groups, rows, cols], that is not all zeros.

        With "auto", the pattern has exactly the elements that are not zero.
        Values are rounded only to a `dtype` that is named. Otherwise integers become float64, and
        one that would change is an error.
        """
        dense = arrays.as_floats(a, "the dense matrix", rounds=dtype is not None)
        sides = arguments.block_or_auto(block)
        if sides is None:
            matrix = cls._from_source(sparse_formats.from_dense(dense), block, size, dtype, a)
        else:
            matrix = cls._from_core(_core.Matrix.from_dense(dtypes.to_core(dense), sides))
            matrix = matrix._rounded(dtypes.optional_name(dtype))
            matrix._values = arrays.like(matrix._values, a)
        pattern = matrix.pattern
        matrix._values = _tracked(matrix._values, a, lambda g: BlockMatrix(pattern, g).to_dense())
        return matrix

    @classmethod
    def from_scipy(
        cls,
        a: Any,
        block: BlockOrAuto = "auto",
        *,
        size: int | None = None,
        dtype: DTypeLike = None,
    ) -> Self:
        """Sorts, sums repeats and keeps explicit zeros. `dtype` is as in `from_dense`.

        "auto" keeps the block of a BSR array, and otherwise takes the one with the least predicted
        time, for products of `size` columns if that is given. The pattern then has exactly the
        entries. A block that is named is filled with zeros.
        """
        named, name = arguments.block_or_auto(block), dtypes.optional_name(dtype)
        columns = arguments.optional_integer(size, "size")
        if (core := sparse_formats.from_sorted_scipy(a, named, name, columns)) is not None:
            return cls._from_core(core)
        source = sparse_formats.from_scipy(a, rounds=dtype is not None)
        return cls._from_source(source, block, size, dtype, None)

    @classmethod
    def from_torch(
        cls,
        a: Any,
        block: BlockOrAuto = "auto",
        *,
        size: int | None = None,
        dtype: DTypeLike = None,
    ) -> Self:
        """As `from_scipy`, for a sparse tensor.

        The values are a new tensor, outside autograd. Complex ones are a NumPy array.
        """
        source = sparse_formats.from_torch(a, rounds=dtype is not None)
        return cls._from_source(source, block, size, dtype, None if a.is_complex() else a.detach())

    @classmethod
    def _from_source(
        cls,
        source: sparse_formats.Source,
        block: BlockOrAuto,
        size: int | None,
        dtype: DTypeLike,
        kind: Array,
    ) -> Self:
        name = dtypes.optional_name(dtype)
        named = arguments.block_or_auto(block)
        sides = source.block_for(named, name, arguments.optional_integer(size, "size"))
        return cls._from_core(source.to_matrix(sides, name, exact=named is None), kind)

    def astype(self, dtype: DTypeLike, casting: Any = "unsafe", copy: bool = True) -> Self:
        """A copy, with each value rounded once. `casting` and `copy` are as in NumPy.

        Booleans, which a BlockMatrix cannot hold, give SciPy's array. As in SciPy, a real type
        drops imaginary parts with a warning.
        """
        if dtypes.is_boolean(dtype):
            foreign: Self = through_scipy.call(self, "astype", dtype, casting)
            return foreign
        own, name = native.dtype_name(self), dtypes.name_of(dtype)
        if not np.can_cast(dtypes.DTYPES[own], dtypes.DTYPES[name], casting):
            raise TypeError(f"{own} cannot be cast to {name} by the rule {casting!r}")
        if own == name and not copy:
            return self
        if is_complex(self) and name in dtypes.REAL_DTYPES:
            warnings.warn(
                f"{name} drops the imaginary parts", np.exceptions.ComplexWarning, stacklevel=2
            )
            real: Self = self.real.astype(name, copy=False)
            return real
        matrix = self._copy(self._cut()._to_core().astype(name))
        matrix._pattern, matrix._shared_keep = self._pattern, list(self._shared_keep)
        return matrix

    def quantize(self) -> QuantizedMatrix:
        """A copy in int8, with a scale for each stored row. A NaN or an infinity is an error."""
        return QuantizedMatrix._of(_core.Quantized.of(self._cut()._to_core()), self._present)

    def _with_zero_triangle(self) -> Self:
        """With zeros outside the triangle that was kept, whatever was written there since."""
        if self._shared_keep[1] is None:
            return self
        if not is_tensor(self._values):
            return self.astype(self.dtype)
        from tilemul._torch_ops.blocks import without_absent

        return self._with_values(without_absent(self._values, self._present._indices), None)

    def _rounded(self, dtype: str | None) -> Self:
        """NumPy values in the type that a caller named, if any. Overflow is an error."""
        if dtype is None or dtype == dtypes.NAMES[self.dtype]:
            return self
        dtypes.check_convertible(self.dtype, dtypes.DTYPES[dtype])
        converted = self.astype(dtype)
        dtypes.check_no_overflow(self._values, converted._values)
        return converted

    def with_pattern(self, pattern: Pattern) -> Self:
        """A copy on another pattern of the same shape and block. New elements are zero."""
        core = arguments.instance(pattern, Pattern, "pattern")._core
        return self._copy(self._cut()._to_core().with_pattern(core))

    def _copy(self, core: _core.Matrix) -> Self:
        matrix = self._from_core(core, self._values)
        matrix._shared_keep = [self.keep, None]
        old, new = self._present, matrix.pattern
        matrix._values = _tracked(
            matrix._values, self._values, lambda g: BlockMatrix(new, g).with_pattern(old).values
        )
        return matrix

    def diagonal(self, k: int = 0) -> Array:
        """A copy of the elements (i, i + k), with zeros where there are none."""
        offset = arguments.integer(k, "k")
        found = dtypes.from_core(_core.diagonal(native.core_of(self), offset))
        stored = -offset if self._transposed else offset
        transpose = partial(_blocks_of_diagonal, self._present, stored)
        return _tracked(arrays.like(found, self._values), self._values, transpose)

    def to_dense(self) -> Array:
        """[..., (groups,) rows, cols], of the kind of array that `values` is."""
        dense = arrays.like(dtypes.from_core(self._cut()._to_core().to_dense()), self._values)
        return _tracked(dense, self._values, partial(_blocks_of, self._present, self._transposed))

    def to_scipy(self) -> Any:
        """A copy: BSR if blocks are whole and divide the shape, else CSR. Halves become float32."""
        return sparse_formats.to_scipy(self._cut()._to_core(), self._numpy_values())

    def to_torch(self) -> Any:
        """A copy: BSR if blocks are whole and divide the shape, else CSR."""
        tensor = sparse_formats.to_torch(self._cut()._to_core(), self._numpy_values())
        return tensor.to(self._values.device) if is_tensor(self._values) else tensor

    def _device(self) -> int | None:
        return device_of(self._values)

    def matvec(self, x: Array) -> Array:
        """`self @ x`, under the name that SciPy's solvers use."""
        return self @ x

    def rmatvec(self, x: Array) -> Array:
        """The conjugate transpose times `x`, as SciPy's solvers mean it."""
        return (self.T @ np.conj(x)).conj() if is_complex(self) else self.T @ x

    matmat = matvec
    rmatmat = rmatvec


SparseOperand._result_type = BlockMatrix
