"""A dense product on the blocks of a pattern alone (SDDMM)."""

from tilemul._base import arguments
from tilemul._base.arguments import Keep
from tilemul._base.dtypes import DTypeLike
from tilemul._dispatch.products import run_sampled
from tilemul._interop.call import Array, Epilogue, checked_beta
from tilemul._interop.tensors import is_tensor
from tilemul._matrix import BlockMatrix
from tilemul._pattern import Pattern


def sampled_matmul(
    a: Array,
    b: Array,
    p: Pattern,
    *,
    keep: Keep = None,
    out: BlockMatrix | None = None,
    alpha: float = 1,
    beta: float = 0,
    sum_batch: bool = False,
    out_dtype: DTypeLike = None,
) -> BlockMatrix:
    """Multiplies two dense arrays, but computes only the elements of a pattern (SDDMM).

    The result is `alpha * (a @ b) + beta * out` on those elements. Leading axes broadcast as in
    `numpy.matmul`. With tensors, the product is differentiable.

    Args:
        a: The left operand, `[..., (groups,) M, K]`.
        b: The right operand, `[..., (groups,) K, N]`.
        p: The elements to compute, of shape `(M, N)`.
        keep: "lower" or "upper" keeps only that triangle, with the diagonal. The other elements are
            absent from the result, and their values are zero.
        out: A matrix on `p` to write the result to. It must not be transposed.
        alpha: A real factor for the product.
        beta: A real factor for what `out` holds. If it is 0, `out` is not read.
        sum_batch: Whether to sum over the leading axes, as the gradient of a weight needs.
        out_dtype: The type of the result. By default, that of the operands.

    Returns:
        `out`, or else a new matrix on `p`. Its values keep the leading axes, unless `sum_batch` is
        set.

    Raises:
        ShapeError: The operands do not fit each other or the pattern.
        PatternError: `out` has another pattern.
        DTypeError: Tensors, or arrays on a GPU, differ in type.
        ArgumentError: `out` is transposed, or `beta` is given without `out`.

    Examples:
        >>> p = tm.Pattern.from_mask([[1, 0], [1, 1]], block=1)
        >>> tm.sampled_matmul(np.ones((2, 3)), np.ones((3, 2)), p).to_dense()
        array([[3., 0.],
               [3., 3.]])
    """
    arguments.instance(p, Pattern, "the pattern")
    triangle = arguments.keep_name(keep)
    if out is None and (is_tensor(a) or is_tensor(b)):
        from tilemul._torch_ops import functions

        checked_beta(beta, out)
        indices = p._triangle(keep)._indices
        values = functions.sampled_matmul(a, b, indices, triangle, alpha, sum_batch, out_dtype)
        return BlockMatrix(p, values)._mark_written(keep)
    epilogue = Epilogue(out, alpha, beta, None, None, out_dtype, sum_batch)
    result: BlockMatrix = run_sampled(a, b, p, keep, epilogue)
    return result
