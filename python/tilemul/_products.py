"""Products in one call, and the steps that they share with plans."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tilemul import _arguments as arguments
from tilemul import _arrays as arrays
from tilemul import _core
from tilemul._arguments import Activation, Keep
from tilemul._arrays import Array, DTypeLike, NumPyArray
from tilemul._core import ArgumentError, DTypeError, PatternError
from tilemul._matrix import BlockMatrix
from tilemul._pattern import Pattern

PLAIN_STORE = _core.Store(1.0, 0.0, None, "none", False, None)


def _checked_beta(beta: Any, out: object) -> float:
    factor = arguments.real(beta, "beta")
    if factor != 0 and out is None:
        raise ArgumentError(f"beta is {factor}, but there is no out for it to scale")
    return factor


def make_store(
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
    beta = _checked_beta(beta, out)
    return _core.Store(
        arguments.real(alpha, "alpha"),
        beta,
        None if bias is None else arrays.to_core(arrays.as_floats(bias, "bias")),
        arguments.name(activation, "activation", "none"),
        bool(sum_batch),
        arrays.optional_name(out_dtype, "out_dtype"),
    )


def result_array(
    out: Array,
    shape: tuple[int, ...],
    out_dtype: DTypeLike,
    default: np.dtype[Any],
    sources: tuple[Array, ...],
) -> NumPyArray:
    if out is not None:
        return arrays.as_output(out, sources)
    dtype = default if out_dtype is None else arrays.to_dtype(out_dtype, "out_dtype")
    try:
        return arrays.empty(shape, dtype)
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


def _common_dtype(a: NumPyArray, b: NumPyArray, *sources: Array) -> np.dtype[Any]:
    if a.dtype == b.dtype:
        return arrays.float_type(a.dtype)
    if any(map(arrays.is_tensor, sources)):
        raise DTypeError(
            f"the operands have dtypes {a.dtype} and {b.dtype}; tensors must have one type"
        )
    return arrays.promoted(a.dtype, b.dtype)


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

        _checked_beta(beta, out)
        return _functions.matmul(sparse, operand, sparse_first, alpha, bias, activation, out_dtype)
    values = sparse._numpy_values()
    dense = arrays.as_numpy(operand, "the dense operand")
    dtype = _common_dtype(values, dense, operand)
    matrix = sparse._to_core()
    if values.dtype != dtype:
        matrix = matrix.astype(arrays.NAMES[dtype])
    store = make_store(out, alpha, beta, out_dtype, bias, activation)
    sources = (operand, sparse.values, bias)
    shape = _core.matmul_shape(matrix, dense.shape, sparse_first)
    result = result_array(out, shape, out_dtype, dtype, sources)
    dense = arrays.to_core(dense.astype(dtype, copy=False))
    _core.matmul(matrix, dense, sparse_first, arrays.to_core(result), store)
    return arrays.like(result, operand) if out is None else out


def run_sampled(
    run: Callable[[NumPyArray], None],
    shape: tuple[int, ...],
    pattern: Pattern,
    keep: Keep,
    out: BlockMatrix | None,
    dtypes: tuple[DTypeLike, np.dtype[Any]],
    sources: tuple[Array, Array],
    alpha: float,
    sum_batch: bool,
) -> BlockMatrix:
    """Calls `run` on the values of the result. `dtypes` is the one asked for and the default."""
    if out is not None:
        if arguments.instance(out, BlockMatrix, "out").pattern != pattern:
            raise PatternError(
                f"out has another pattern, {out.pattern}, than the product, {pattern}"
            )
        if out.is_transposed:
            raise ArgumentError("out is a transposed matrix; pass the original")
    values = result_array(None if out is None else out.values, shape, *dtypes, sources)
    run(arrays.to_core(values))
    if out is None and arrays.needs_gradient(*sources):
        from tilemul.torch._functions import adopt_sampled

        tracked = adopt_sampled(values, *sources, pattern, keep or "all", alpha, sum_batch)
        return BlockMatrix(pattern, tracked, keep=keep)
    if out is None:
        kind = sources[0] if arrays.is_foreign(sources[0]) else sources[1]
        return BlockMatrix(pattern, arrays.like(values, kind), keep=keep)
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

        _checked_beta(beta, out)
        values = _functions.sampled_matmul(a, b, p, triangle, alpha, sum_batch, out_dtype)
        return BlockMatrix(p, values, keep=keep)
    pattern = p._core
    lhs, rhs = arrays.as_numpy(a, "lhs"), arrays.as_numpy(b, "rhs")
    dtype = _common_dtype(lhs, rhs, a, b)
    lhs, rhs = (arrays.to_core(operand.astype(dtype, copy=False)) for operand in (lhs, rhs))
    store = make_store(out, alpha, beta, out_dtype, sum_batch=sum_batch)
    return run_sampled(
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
