"""The softmax of a block matrix's rows, and its gradient."""

from collections.abc import Callable

from tilemul._base import _core, arguments
from tilemul._base.arguments import Keep
from tilemul._core import ArgumentError
from tilemul._dispatch.operand import check_lies_on
from tilemul._interop.arrays import call_for
from tilemul._interop.call import Epilogue
from tilemul._interop.tensors import is_tensor
from tilemul._matrix import BlockMatrix

_MIRRORED: dict[Keep, Keep] = {None: None, "lower": "upper", "upper": "lower"}


def _turned(keep: Keep, matrix: BlockMatrix) -> Keep:
    """Swaps "lower" and "upper" for a transposed matrix, whose stored triangle is the other one."""
    return _MIRRORED[keep] if matrix.is_transposed else keep


def _check_alike(other: BlockMatrix, argument: str, first: BlockMatrix, first_name: str) -> None:
    check_lies_on(
        arguments.instance(other, BlockMatrix, argument), argument, first.pattern, first_name
    )
    if other.is_transposed != first.is_transposed:
        raise ArgumentError(f"only one of {first_name} and {argument} is transposed")


def _run(
    kernel: Callable[..., None], matrices: list[BlockMatrix], out: BlockMatrix | None, keep: Keep
) -> BlockMatrix:
    """`kernel` takes the matrices, and then the values of the result."""
    first, inputs = matrices[0], [each._values for each in matrices]
    epilogue = Epilogue(None if out is None else out.values)
    call = call_for(*inputs, epilogue.out)
    like, cores = call.read(first.values, "values"), [each._to_core(call) for each in matrices]
    values = call.run(lambda to, _: kernel(*cores, to), like.shape, like.dtype, inputs, epilogue)
    return first._with_values(values, keep) if out is None else out._mark_written(keep)


def softmax(s: BlockMatrix, *, keep: Keep = None, out: BlockMatrix | None = None) -> BlockMatrix:
    """Computes the softmax of each row of a sparse matrix, over the elements that exist.

    Absent elements get no weight, as if they were minus infinity. A row with no elements, or with
    only minus infinity, gives zeros. With tensors, the function is differentiable.

    Args:
        s: The scores. They may have groups and batches, and be transposed.
        keep: "lower" or "upper" uses only that triangle, and sets the other elements to zero. By
            default it is the triangle of the `sampled_matmul` that made `s`.
        out: A matrix on the same pattern to write the result to. It may be `s`.

    Returns:
        `out`, or else a new matrix on the pattern of `s`.

    Raises:
        PatternError: `out` has another pattern.
        ArgumentError: Only one of `s` and `out` is transposed.
        DTypeError: The scores are complex.

    Examples:
        >>> s = tm.BlockMatrix.from_dense(np.array([[3.0, 0.0], [1.0, 1.0]]))
        >>> tm.softmax(s).to_dense()
        array([[1. , 0. ],
               [0.5, 0.5]])
    """
    arguments.instance(s, BlockMatrix, "s")
    keep = _turned(s.keep, s) if keep is None else keep
    triangle = arguments.keep_name(keep)
    if out is not None:
        _check_alike(out, "out", s, "the input")
    if _turned(keep, s) != s.keep:
        s = s._cut()
    if out is None and is_tensor(s.values):
        from tilemul._torch_ops import functions

        values = functions.softmax(s.values, s.pattern._indices, s.is_transposed, triangle)
        return s._with_values(values, _turned(keep, s))
    return _run(lambda scores, to: _core.softmax(scores, to, triangle), [s], out, _turned(keep, s))


def softmax_grad(y: BlockMatrix, dy: BlockMatrix, *, out: BlockMatrix | None = None) -> BlockMatrix:
    """Computes the backward pass of `softmax`, for code that does not use autograd.

    Args:
        y: The result of `softmax`.
        dy: The gradient of the loss with respect to `y`, on the same pattern.
        out: A matrix on the same pattern to write the result to. It may be `y` or `dy`.

    Returns:
        The gradient with respect to the scores. It is zero wherever `y` is, whatever `dy` holds
        there.

    Raises:
        PatternError: The matrices differ in pattern.
        ArgumentError: Some of them are transposed, and others are not.

    Examples:
        >>> y = tm.softmax(tm.BlockMatrix.from_dense(np.ones((1, 2)), block=(1, 2)))
        >>> dy = tm.BlockMatrix(y.pattern, np.array([[[1.0, 0.0]]]))
        >>> tm.softmax_grad(y, dy).to_dense()
        array([[ 0.25, -0.25]])
    """
    _check_alike(dy, "dy", arguments.instance(y, BlockMatrix, "y"), "y")
    if out is not None:
        _check_alike(out, "out", y, "the input")
    if out is None and (is_tensor(y.values) or is_tensor(dy.values)):
        from tilemul._torch_ops import functions

        values = functions.softmax_grad(y.values, dy.values, y._present._indices, y.is_transposed)
        return y._with_values(values, y.keep)
    cut = y._cut()
    result = _run(_core.softmax_grad, [cut, cut._with_values(dy.values, None)], out, y.keep)
    result._pattern = y.pattern
    return result
