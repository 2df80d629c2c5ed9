"""BlockMatrix: a pattern with values."""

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
    """Puts `result`, a conversion of `source`, into autograd's graph.

    Every conversion is a linear map, and `transpose` applies that map's transpose to a gradient.
    """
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
    """A block-sparse matrix: a `Pattern`, and the values of its stored blocks.

    Multiply it with `@` or `matmul`. To convert a matrix that you already have, use `from_dense`,
    `from_scipy`, `from_torch` or `tilemul.read`.

    It has the operators and methods of SciPy's sparse arrays. `+`, `-`, `*`, `@`, `abs`, sums and
    means are computed by tilemul. SciPy computes the other operations on a copy, so avoid them in
    loops. They include indexing, comparisons, powers, `max`, `min`, and elementwise functions such
    as `sqrt`, `sin` and `log1p`.

    The pattern never changes, so elements cannot be assigned; write to `values` instead.

    Args:
        pattern: Which elements exist.
        values: `[..., num_blocks, *pattern.block]`, in the order of the pattern's blocks. Leading
            axes make a batch of matrices. The array is not copied, so products see later changes to
            it. What it holds for absent elements, or beyond the edge of the matrix, is ignored. It
            may be a NumPy array, a PyTorch tensor or another array with DLPack, of float64,
            float32, float16 or bfloat16. A NumPy array may also be complex64 or complex128.
            Integers are converted to float64.
        keep: "lower" or "upper" makes `softmax` use only that triangle by default. Products still
            use every element.

    Raises:
        ShapeError: `values` does not fit the pattern.
        DTypeError: `values` has an unsupported type.

    Examples:
        >>> p = tm.Pattern.from_mask([[1, 0], [0, 1]], block=2)
        >>> w = tm.BlockMatrix(p, np.arange(8.0).reshape(2, 2, 2))
        >>> w.to_dense()
        array([[0., 1., 0., 0.],
               [2., 3., 0., 0.],
               [0., 0., 4., 5.],
               [0., 0., 6., 7.]])
        >>> w @ np.ones(4)
        array([ 1.,  5.,  9., 13.])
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
        """Converts a dense array, and keeps each block that is not all zeros.

        Args:
            a: `[rows, cols]`, or `[groups, rows, cols]` if you give a block.
            block: The side of a square block, `(rows, cols)`, or "auto". A block that you give is
                stored whole, zeros included. "auto" takes the block that is predicted to be
                fastest, and the pattern then has exactly the elements that are not zero.
            size: For "auto", the number of columns that you will multiply by, if you know it.
            dtype: The type to round the values to. By default nothing is rounded: floats keep their
                type, and integers become float64.

        Returns:
            A matrix whose values are a new array of the same kind as `a`. Gradients flow back to a
            tensor.

        Raises:
            ShapeError: `a` has the wrong number of axes, or `block` is out of range.
            DTypeError: A value is too large for `dtype`, or is complex while `dtype` is real. Or no
                `dtype` is given, and an integer is not exact in float64.

        Examples:
            >>> tm.BlockMatrix.from_dense(np.eye(4), block=2)
            BlockMatrix(Pattern(shape=(4, 4), block=(2, 2), num_blocks=2), dtype=float64)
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
        """Converts a SciPy sparse array or matrix of any format.

        Entries are sorted, duplicates are summed, and explicit zeros are kept.

        Args:
            a: The sparse matrix, `[rows, cols]`.
            block: The side of a square block, `(rows, cols)`, or "auto". If you give a block, each
                stored block is filled up with zeros, as in SciPy's `tobsr`. "auto" keeps the block
                of a BSR array, and otherwise takes the one that is predicted to be fastest. With
                "auto", the pattern has exactly the entries of `a`.
            size: For "auto", the number of columns that you will multiply by, if you know it.
            dtype: The type to round the values to. By default nothing is rounded: floats keep their
                type, and integers become float64.

        Returns:
            A matrix whose values are a new NumPy array.

        Raises:
            ArgumentError: `a` is not one of SciPy's sparse arrays or matrices.
            ShapeError: `a` does not have two axes, or `block` is out of range.
            DTypeError: The values cannot be converted, as in `from_dense`.

        Examples:
            >>> import scipy.sparse
            >>> a = scipy.sparse.eye_array(8)
            >>> tm.BlockMatrix.from_scipy(a).nnz
            8
            >>> tm.BlockMatrix.from_scipy(a, block=4).nnz
            32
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
        """Converts a sparse PyTorch tensor. For a dense tensor, use `from_dense`.

        Args:
            a: The sparse tensor, `[rows, cols]`.
            block: The side of a square block, `(rows, cols)`, or "auto", as in `from_scipy`.
            size: For "auto", the number of columns that you will multiply by, if you know it.
            dtype: The type to round the values to. By default nothing is rounded.

        Returns:
            A matrix whose values are a new tensor, detached from autograd. Complex values become a
            NumPy array.

        Raises:
            ArgumentError: `a` is not a sparse tensor.
            ShapeError: `a` does not have two sparse axes, or `block` is out of range.
            DTypeError: The values cannot be converted, as in `from_dense`.

        Examples:
            >>> import torch
            >>> tm.BlockMatrix.from_torch(torch.eye(4).to_sparse(), block=2).values.shape
            torch.Size([2, 2, 2])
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
        """Converts the values to another type, and rounds each of them once.

        As in SciPy, converting complex values to a real type drops their imaginary parts with a
        warning.

        Args:
            dtype: The new type: a name such as "float16", or NumPy's or PyTorch's object for it.
            casting: NumPy's rule for which conversions are allowed, such as "safe".
            copy: If false, a matrix that already has the type is returned as it is.

        Returns:
            A matrix on the same pattern. A BlockMatrix cannot hold booleans, so `bool` gives a
            SciPy sparse array.

        Raises:
            DTypeError: The type is unsupported, such as an integer type. For int8, use `quantize`.
            TypeError: `casting` forbids the conversion.

        Examples:
            >>> tm.BlockMatrix.from_dense(np.eye(4)).astype("float16").dtype
            dtype('float16')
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
        """Rounds the matrix to int8.

        Each stored row is scaled so that its largest magnitude becomes 127, and is then rounded to
        the nearest integers. Any block works, but 4x4 is the one to choose for speed.

        Returns:
            An int8 copy on the same pattern, with a float32 scale for each stored row.

        Raises:
            ArgumentError: The matrix holds a NaN or an infinity.
            ShapeError: The values are a batch of matrices.
            DTypeError: The values are complex.

        Examples:
            >>> q = tm.BlockMatrix.from_dense(np.array([[1.0, -4.0]]), block=(1, 2)).quantize()
            >>> q.values
            array([[[  32, -127]]], dtype=int8)
        """
        return QuantizedMatrix._of(_core.Quantized.of(self._cut()._to_core()), self._present)

    def _with_zero_triangle(self) -> Self:
        """Returns the matrix with zeros outside its kept triangle, even if a caller wrote there."""
        if self._shared_keep[1] is None:
            return self
        if not is_tensor(self._values):
            return self.astype(self.dtype)
        from tilemul._torch_ops.blocks import without_absent

        return self._with_values(without_absent(self._values, self._present._indices), None)

    def _rounded(self, dtype: str | None) -> Self:
        """Rounds NumPy values to `dtype`, unless that is None. Overflow is an error."""
        if dtype is None or dtype == dtypes.NAMES[self.dtype]:
            return self
        dtypes.check_convertible(self.dtype, dtypes.DTYPES[dtype])
        converted = self.astype(dtype)
        dtypes.check_no_overflow(self._values, converted._values)
        return converted

    def with_pattern(self, pattern: Pattern) -> Self:
        """Copies the matrix to another pattern.

        Args:
            pattern: A pattern with the same shape, block and groups as `self.pattern`.

        Returns:
            A matrix in which the elements that both patterns have keep their values, and new
            elements are zero.

        Raises:
            PatternError: The patterns differ in shape, block or groups.

        Examples:
            >>> w = tm.BlockMatrix.from_dense(np.ones((2, 2)), block=1)
            >>> w.with_pattern(tm.Pattern.from_mask([[1, 0], [1, 1]], block=1)).to_dense()
            array([[1., 0.],
                   [1., 1.]])
        """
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
        """Returns the elements `(i, i + k)` as a new dense array, with zeros for absent ones."""
        offset = arguments.integer(k, "k")
        found = dtypes.from_core(_core.diagonal(native.core_of(self), offset))
        stored = -offset if self._transposed else offset
        transpose = partial(_blocks_of_diagonal, self._present, stored)
        return _tracked(arrays.like(found, self._values), self._values, transpose)

    def to_dense(self) -> Array:
        """Converts the matrix to a dense array, with zeros for absent elements.

        Returns:
            A new array of the same kind as `values`, `[..., (groups,) rows, cols]`.

        Examples:
            >>> tm.BlockMatrix.from_dense(np.eye(2)).to_dense()
            array([[1., 0.],
                   [0., 1.]])
        """
        dense = arrays.like(dtypes.from_core(self._cut()._to_core().to_dense()), self._values)
        return _tracked(dense, self._values, partial(_blocks_of, self._present, self._transposed))

    def to_scipy(self) -> Any:
        """Copies the matrix to a SciPy sparse array.

        SciPy has no float16 or bfloat16, so those become float32. Tensors are detached.

        Returns:
            A BSR array if all blocks are whole and the block divides the shape, and otherwise a CSR
            array.

        Raises:
            ShapeError: The matrix has groups or batches.

        Examples:
            >>> tm.BlockMatrix.from_dense(np.eye(4), block=2).to_scipy().format
            'bsr'
        """
        return sparse_formats.to_scipy(self._cut()._to_core(), self._numpy_values())

    def to_torch(self) -> Any:
        """Copies the matrix to a sparse PyTorch tensor.

        Returns:
            A BSR tensor if all blocks are whole and the block divides the shape, and otherwise a
            CSR tensor. If `values` is a tensor, the result is on its device.

        Raises:
            ShapeError: The matrix has groups or batches.

        Examples:
            >>> import torch
            >>> tm.BlockMatrix.from_dense(torch.eye(4), block=2).to_torch().layout
            torch.sparse_bsr
        """
        tensor = sparse_formats.to_torch(self._cut()._to_core(), self._numpy_values())
        return tensor.to(self._values.device) if is_tensor(self._values) else tensor

    def _device(self) -> int | None:
        return device_of(self._values)

    def matvec(self, x: Array) -> Array:
        """Returns `self @ x`. SciPy's solvers call it by this name."""
        return self @ x

    def rmatvec(self, x: Array) -> Array:
        """Returns the conjugate transpose times `x`. SciPy's solvers call it by this name."""
        return (self.T @ np.conj(x)).conj() if is_complex(self) else self.T @ x

    matmat = matvec
    """The same as `matvec`."""
    rmatmat = rmatvec
    """The same as `rmatvec`."""


SparseOperand._result_type = BlockMatrix
