"""Sparse times sparse with a symbolic phase that is kept."""

from typing import Any

from tilemul._algebra import native
from tilemul._algebra.native import Matrix
from tilemul._base import _core, arguments, dtypes
from tilemul._base.dtypes import DTypeLike
from tilemul._dispatch.operand import SparseOperand
from tilemul._pattern import Pattern


class SparseProduct:
    """The product of two patterns: immutable, and safe to run from several threads.

    Made by `plan_sparse_product`.
    """

    __slots__ = ("_arguments", "_core", "_pattern")

    def __init__(self, a: Pattern, b: Pattern, *options: Any) -> None:
        self._arguments = a, b, *options
        self._core = _core.SparseProduct(a._core, b._core, *options)
        self._pattern = Pattern(self._core.pattern)

    @property
    def pattern(self) -> Pattern:
        """That of every result, so that the plans of their products are shared too."""
        return self._pattern

    def __call__(self, a: Matrix, b: Matrix) -> Matrix:
        """`a @ b`, to the same bits, for matrices of any type on the planned patterns.

        Another pattern is a PatternError, and another orientation an ArgumentError.
        """
        for name, each in ("a", a), ("b", b):
            arguments.instance(each, SparseOperand._result_type, name)
        result = native.matmul(a, b, self._core.run)
        result._pattern = self._pattern
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def __repr__(self) -> str:
        return f"SparseProduct({self._pattern!r})"


def plan_sparse_product(
    a: Pattern,
    b: Pattern,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    max_bytes: int | None = None,
    dtype: DTypeLike = "float64",
) -> SparseProduct:
    """Finds the pattern of a sparse product once, for any number of products with new values.

        product = plan_sparse_product(a.pattern, b.pattern)
        c = product(a, b)

    A transposed matrix has its original's pattern, so `product(a.T, b)` needs `transpose_a`.
    Shapes that do not match are a ShapeError. So is a result that in `dtype` would take more than
    `max_bytes`, by default all the memory of the machine or container; it is never allocated.
    """
    return SparseProduct(
        arguments.instance(a, Pattern, "a"),
        arguments.instance(b, Pattern, "b"),
        bool(transpose_a),
        bool(transpose_b),
        arguments.optional_integer(max_bytes, "max_bytes"),
        dtypes.name_of(dtype),
    )
