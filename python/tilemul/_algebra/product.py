"""Sparse times sparse, with the result's pattern computed once for many products."""

from typing import Any

from tilemul._algebra import native
from tilemul._algebra.native import Matrix
from tilemul._base import _core, arguments, dtypes
from tilemul._base.dtypes import DTypeLike
from tilemul._dispatch.operand import SparseOperand
from tilemul._pattern import Pattern


class SparseProduct:
    """A product of two sparse matrices, whose result's pattern is already known.

    Make one with `plan_sparse_product`, and call it with the two matrices. It is immutable, and
    several threads may call it at once.

    Examples:
        >>> w = tm.BlockMatrix.from_dense(np.diag([2.0, 3.0]))
        >>> square = tm.plan_sparse_product(w.pattern, w.pattern)
        >>> square(w, w).pattern is square.pattern
        True
    """

    __slots__ = ("_arguments", "_core", "_pattern")

    def __init__(self, a: Pattern, b: Pattern, *options: Any) -> None:
        self._arguments = a, b, *options
        self._core = _core.SparseProduct(a._core, b._core, *options)
        self._pattern = Pattern(self._core.pattern)

    @property
    def pattern(self) -> Pattern:
        """The pattern of every result. Results share it, and so share their cached plans too."""
        return self._pattern

    def __call__(self, a: Matrix, b: Matrix) -> Matrix:
        """Computes the values of `a @ b`.

        Args:
            a: A BlockMatrix of any type on the first planned pattern, `[M, K]`.
            b: A BlockMatrix of any type on the second planned pattern, `[K, N]`.

        Returns:
            A BlockMatrix on `pattern`, `[M, N]`, with the same bits as `a @ b`.

        Raises:
            PatternError: An operand's pattern is not the planned one.
            ArgumentError: An operand is transposed and was not planned to be, or the reverse.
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
    """Plans a product of two sparse matrices, to repeat it with new values.

    `a @ b` first finds the result's pattern (the symbolic phase), and then its values (the numeric
    phase). This function does the first phase once, so that each call does only the second.

    Args:
        a: The pattern of the left operand, `[M, K]`.
        b: The pattern of the right operand, `[K, N]`.
        transpose_a: Whether the left operand will be a transposed view, such as `w.T`. Its pattern
            is still that of `w`, so `a` is then `[K, M]`.
        transpose_b: The same for the right operand.
        max_bytes: The most memory that a result may take. By default, the memory of the machine or
            container.
        dtype: The result's type, used only to check `max_bytes`. The product itself takes operands
            of any type.

    Returns:
        A product to call with two matrices on those patterns.

    Raises:
        ShapeError: The shapes do not match, or the result would take more than `max_bytes`. This is
            found before the result is allocated.

    Examples:
        >>> w = tm.BlockMatrix.from_dense(np.array([[1.0, 2.0], [0.0, 3.0]]))
        >>> gram = tm.plan_sparse_product(w.pattern, w.pattern, transpose_a=True)
        >>> gram(w.T, 2 * w).to_dense()
        array([[ 2.,  4.],
               [ 4., 26.]])
    """
    return SparseProduct(
        arguments.instance(a, Pattern, "a"),
        arguments.instance(b, Pattern, "b"),
        bool(transpose_a),
        bool(transpose_b),
        arguments.optional_integer(max_bytes, "max_bytes"),
        dtypes.name_of(dtype),
    )
