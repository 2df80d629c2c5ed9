"""Products in one call, and the steps that they share with plans."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tilemul import _arguments as arguments
from tilemul import _arrays as arrays
from tilemul import _core
from tilemul import _dtypes as dtypes
from tilemul._arguments import Activation, Keep
from tilemul._arrays import Array
from tilemul._core import ArgumentError, DTypeError, PatternError
from tilemul._dtypes import DTypeLike
from tilemul._matrix import BlockMatrix
from tilemul._pattern import Pattern
from tilemul._places import Operand, Place, place_of, to_core

PLAIN_STORE = _core.Store(1.0, 0.0, None, "none", False, None)


def checked_beta(beta: Any, out: object) -> float:
    factor = arguments.real(beta, "beta")
    if factor != 0 and out is None:
        raise ArgumentError(f"beta is {factor}, but there is no out for it to scale")
    return factor


def make_store(
    place: Place,
    out: object,
    alpha: Any,
    beta: Any,
    out_dtype: DTypeLike,
    bias: Array = None,
    activation: Activation = None,
    sum_batch: bool = False,
) -> _core.Store:
    no_extras = bias is None and activation is None and out_dtype is None and not sum_batch
    if no_extras and type(alpha) is type(beta) is int and alpha == 1 and beta == 0:
        return PLAIN_STORE
    beta = checked_beta(beta, out)
    return _core.Store(
        arguments.real(alpha, "alpha"),
        beta,
        None if bias is None else to_core(place.read_floats(bias, "bias")),
        arguments.name(activation, "activation", "none"),
        bool(sum_batch),
        dtypes.optional_name(out_dtype, "out_dtype"),
    )


def result_array(
    place: Place,
    out: Array,
    shape: tuple[int, ...],
    out_dtype: DTypeLike,
    default: np.dtype[Any],
    sources: tuple[Array, ...],
) -> Operand:
    if out is not None:
        return place.write(out, sources)
    dtype = default if out_dtype is None else dtypes.to_dtype(out_dtype, "out_dtype")
    try:
        return place.empty(shape, dtype)
    except _core.Error:
        raise
    except ValueError:
        raise _core.ShapeError(f"the result, of shape {shape}, is larger than any memory") from None


def split_operands(a: Any, b: Any) -> tuple[BlockMatrix, Array, bool]:
    """The sparse operand, the dense one, and whether the sparse one comes first."""
    sparse_first = isinstance(a, BlockMatrix)
    if sparse_first == isinstance(b, BlockMatrix):
        raise ArgumentError(
            f"exactly one operand must be a BlockMatrix, but they are a {type(a).__name__} "
            f"and a {type(b).__name__}"
        )
    return (a, b, True) if sparse_first else (b, a, False)


def _common_dtype(a: Operand, b: Operand, *sources: Array) -> np.dtype[Any]:
    if a.dtype == b.dtype:
        return dtypes.float_type(a.dtype)
    if not isinstance(a, np.ndarray) or any(map(arrays.is_tensor, sources)):
        raise DTypeError(
            f"the operands have dtypes {a.dtype} and {b.dtype}; "
            "tensors, and arrays on a GPU, must have one type"
        )
    return dtypes.promoted(a.dtype, b.dtype)


def matmul(
    a: Array,
    b: Array,
    *,
    out: Array = None,
    alpha: float = 1,
    beta: float = 0,
    bias: Array = None,
    activation: Activation = None,
    out_dtype: DTypeLike = None,
) -> Array:
    """`activation(alpha * (a @ b) + beta * out + bias)`, where one operand is a BlockMatrix.

    The dense operand is [..., (groups,) rows, cols] or a vector; leading axes broadcast. `bias` is
    [N] or [M, 1] for an M x N result. Mixed NumPy types are promoted. The plan is made on first use
    and cached.
    """
    sparse, operand, sparse_first = split_operands(a, b)
    if out is None and arrays.is_tensor(operand):
        from tilemul.torch import _functions

        checked_beta(beta, out)
        return _functions.matmul(sparse, operand, sparse_first, alpha, bias, activation, out_dtype)
    place = place_of(operand, out, sparse.values, bias)
    values = place.read(sparse.values, "the sparse operand")
    dense = place.read(operand, "the dense operand")
    dtype = _common_dtype(values, dense, operand)
    matrix = _core.Matrix(sparse.pattern._core, to_core(values), sparse.is_transposed)
    if values.dtype != dtype:
        matrix = matrix.astype(dtypes.NAMES[dtype])
    store = make_store(place, out, alpha, beta, out_dtype, bias, activation)
    sources = (operand, sparse.values, bias)
    shape = _core.matmul_shape(matrix, dense.shape, sparse_first)
    result = result_array(place, out, shape, out_dtype, dtype, sources)
    if dense.dtype != dtype:
        dense = dtypes.exactly(dense, dtype, "the dense operand")
    _core.matmul(matrix, to_core(dense), sparse_first, to_core(result), store)
    place.finish()
    return place.like(result, operand) if out is None else out


def run_sampled(
    place: Place,
    run: Callable[[Any], None],
    shape: tuple[int, ...],
    pattern: Pattern,
    keep: Keep,
    out: BlockMatrix | None,
    out_dtypes: tuple[DTypeLike, np.dtype[Any]],
    sources: tuple[Array, Array],
    alpha: float,
    sum_batch: bool,
) -> BlockMatrix:
    """Calls `run` on the values of the result. `out_dtypes` is the chosen and the default."""
    if out is not None:
        if arguments.instance(out, BlockMatrix, "out").pattern != pattern:
            raise PatternError(
                f"out has another pattern, {out.pattern}, than the product, {pattern}"
            )
        if out.is_transposed:
            raise ArgumentError("out is a transposed matrix; pass the original")
    values = result_array(place, None if out is None else out.values, shape, *out_dtypes, sources)
    run(to_core(values))
    place.finish()
    if out is None and arrays.needs_gradient(*sources):
        from tilemul.torch._functions import adopt_sampled

        tracked = adopt_sampled(values, *sources, pattern, keep or "all", alpha, sum_batch)
        return BlockMatrix(pattern, tracked, keep=keep)
    if out is None:
        kind = sources[0] if arrays.is_foreign(sources[0]) else sources[1]
        return BlockMatrix(pattern, place.like(values, kind), keep=keep)
    out._keep = keep
    return out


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
    """`alpha * (a @ b) + beta * out` on the blocks of `p` alone.

    `keep` sets the elements outside the "lower" or "upper" triangle to zero. Leading axes broadcast
    and stay in the values, unless `sum_batch` sums them.
    """
    arguments.instance(p, Pattern, "the pattern")
    triangle = arguments.keep_name(keep)
    if out is None and (arrays.is_tensor(a) or arrays.is_tensor(b)):
        from tilemul.torch import _functions

        checked_beta(beta, out)
        values = _functions.sampled_matmul(a, b, p, triangle, alpha, sum_batch, out_dtype)
        return BlockMatrix(p, values, keep=keep)
    pattern = p._core
    place = place_of(a, b, getattr(out, "values", None))
    operands = place.read(a, "lhs"), place.read(b, "rhs")
    dtype = _common_dtype(*operands, a, b)
    lhs, rhs = (to_core(dtypes.exactly(operand, dtype, "an operand")) for operand in operands)
    store = make_store(place, out, alpha, beta, out_dtype, sum_batch=sum_batch)
    return run_sampled(
        place,
        lambda values: _core.sampled_matmul(lhs, rhs, pattern, triangle, values, store),
        _core.sampled_matmul_shape(lhs.shape, rhs.shape, pattern, bool(sum_batch)),
        p,
        keep,
        out,
        (out_dtype, dtype),
        (a, b),
        alpha,
        sum_batch,
    )
