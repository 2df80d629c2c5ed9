"""The softmax of a block matrix's rows, and its gradient."""

from tilemul import _arguments as arguments
from tilemul import _arrays as arrays
from tilemul import _core
from tilemul._arguments import Keep
from tilemul._arrays import NumPyArray
from tilemul._core import ArgumentError, PatternError
from tilemul._matrix import BlockMatrix

_MIRRORED: dict[Keep, Keep] = {None: None, "lower": "upper", "upper": "lower"}


def _turned(keep: Keep, matrix: BlockMatrix) -> Keep:
    """A triangle of the stored pattern as one of the matrix, or the other way round."""
    return _MIRRORED[keep] if matrix.is_transposed else keep


def _check_alike(other: BlockMatrix, argument: str, first: BlockMatrix, first_name: str) -> None:
    if arguments.instance(other, BlockMatrix, argument).pattern != first.pattern:
        raise PatternError(
            f"{argument} has another pattern, {other.pattern}, than {first_name}, {first.pattern}"
        )
    if other.is_transposed != first.is_transposed:
        raise ArgumentError(f"only one of {first_name} and {argument} is transposed")


def _values_for(out: BlockMatrix | None, *inputs: BlockMatrix) -> NumPyArray:
    if out is not None:
        _check_alike(out, "out", inputs[0], "the input")
        return arrays.as_output(out.values, tuple(each.values for each in inputs))
    values = inputs[0]._numpy_values()
    return arrays.empty(values.shape, values.dtype)


def _result(
    values: NumPyArray, out: BlockMatrix | None, like: BlockMatrix, keep: Keep
) -> BlockMatrix:
    if out is None:
        return like._with_values(arrays.like(values, like.values), keep)
    out._keep = keep
    return out


def softmax(s: BlockMatrix, *, keep: Keep = None, out: BlockMatrix | None = None) -> BlockMatrix:
    """The softmax of each row over its stored, kept elements; all others become zero.

    `keep` defaults to the triangle of the sampled product that made `s`. A row with no elements,
    or with only minus infinity, gives zeros. `out` may be `s`.
    """
    arguments.instance(s, BlockMatrix, "s")
    keep = _turned(s.keep, s) if keep is None else keep
    triangle = arguments.keep_name(keep)
    if out is None and arrays.is_tensor(s.values):
        from tilemul.torch import _functions

        return s._with_values(_functions.softmax(s, triangle), _turned(keep, s))
    values = _values_for(out, s)
    _core.softmax(s._to_core(), arrays.to_core(values), triangle)
    return _result(values, out, s, _turned(keep, s))


def softmax_grad(y: BlockMatrix, dy: BlockMatrix, *, out: BlockMatrix | None = None) -> BlockMatrix:
    """The gradient of the scores, from their softmax `y` and its gradient `dy`.

    It is zero wherever `y` is, whatever `dy` holds there. `out` may be either of them.
    """
    _check_alike(dy, "dy", arguments.instance(y, BlockMatrix, "y"), "y")
    if out is None and (arrays.is_tensor(y.values) or arrays.is_tensor(dy.values)):
        from tilemul.torch import _functions

        return y._with_values(_functions.softmax_grad(y, dy), y.keep)
    values = _values_for(out, y, dy)
    _core.softmax_grad(y._to_core(), dy._to_core(), arrays.to_core(values))
    return _result(values, out, y, y.keep)
