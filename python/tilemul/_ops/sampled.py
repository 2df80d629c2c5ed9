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
    """`alpha * (a @ b) + beta * out` on the elements of `p` alone.

    `keep` sets the elements outside the "lower" or "upper" triangle to zero, and in the result they
    are absent. Leading axes broadcast and stay in the values, unless `sum_batch` sums them.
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
