"""Runs the products. If the caller has no plan, the core makes one on first use and caches it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tilemul._base import _core, arguments, dtypes
from tilemul._base.arguments import Activation, Keep
from tilemul._base.dtypes import DTypeLike
from tilemul._core import ArgumentError, DeviceError, DTypeError
from tilemul._dispatch.operand import SparseOperand, check_lies_on, check_not_transposed
from tilemul._dispatch.quantized import QuantizedOperand
from tilemul._interop.arrays import HOST, call_for, is_foreign
from tilemul._interop.call import Array, Epilogue, Operand, checked_beta, to_core
from tilemul._interop.tensors import is_tensor, needs_gradient, untraced
from tilemul._pattern import Pattern

_SPARSE = SparseOperand, QuantizedOperand


def split_operands(a: Any, b: Any) -> tuple[SparseOperand | QuantizedOperand, Array, bool]:
    """The sparse operand, the dense one, and whether the sparse one comes first."""
    sparse_first = isinstance(a, _SPARSE)
    if sparse_first == isinstance(b, _SPARSE):
        raise ArgumentError(
            f"exactly one operand must be a BlockMatrix, but they are a {type(a).__name__} "
            f"and a {type(b).__name__}; `a @ b` multiplies two sparse matrices"
        )
    return (a, b, True) if sparse_first else (b, a, False)


def is_complex(value: object) -> bool:
    dtype = getattr(value, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind == "c"


def by_parts(multiply: Callable[[Array], Array], x: Array) -> Array:
    """Applies a real operator to the real and the imaginary part of a complex NumPy array."""
    real = multiply(x.real)
    result = np.empty(real.shape, np.result_type(real.dtype, x.dtype))
    result.real, result.imag = real, multiply(x.imag)
    return result


def _common_dtype(a: Operand, b: Operand, *given: Array) -> np.dtype[Any]:
    if a.dtype == b.dtype:
        return dtypes.float_type(a.dtype)
    if not isinstance(a, np.ndarray) or any(map(is_tensor, given)):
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
    """Multiplies a sparse matrix and a dense array, in either order.

    It can also scale, add a bias and apply an activation in the same pass:
    `activation(alpha * (a @ b) + beta * out + bias)`. Without those, it is the same as `a @ b`. The
    product is planned on first use, and the plan is cached.

    One operand is a BlockMatrix or a QuantizedMatrix. The other is a NumPy array, a PyTorch tensor
    or another array with DLPack, with any strides, and may be a vector. Leading axes broadcast as
    in `numpy.matmul`, and a pattern with G groups acts as a stack of G matrices. NumPy arrays of
    different types are promoted. Complex numbers work in NumPy arrays on the CPU.

    Args:
        a: The left operand, `[..., M, K]`.
        b: The right operand, `[..., K, N]`.
        out: An array to write the result to, `[..., M, N]`. It must not overlap an input.
        alpha: A real factor for the product.
        beta: A real factor for what `out` holds. If it is 0, `out` is not read.
        bias: `[N]` to add to each row, or `[M, 1]` to add to each column.
        activation: "relu", "gelu", "gelu_tanh", "silu" or None. Only for real numbers.
        out_dtype: The type of the result. By default it is that of the operands, or with a
            QuantizedMatrix that of the dense operand.

    Returns:
        `out`, or else a new array of the dense operand's kind, `[..., M, N]`. With tensors, the
        product is differentiable.

    Raises:
        ShapeError: The shapes of the operands, `bias` or `out` do not fit.
        DTypeError: Tensors or arrays on a GPU differ in type, or complex numbers are combined with
            an activation, a tensor or int8.
        ArgumentError: Both operands or neither are sparse, `out` overlaps an input, or `beta` is
            given without `out`.
        DeviceError: One operand is a QuantizedMatrix, and the other is on a GPU.

    Examples:
        >>> w = tm.BlockMatrix.from_dense(np.diag([1.0, -2.0]))
        >>> x = np.array([[3.0, 4.0]])
        >>> tm.matmul(x, w.T, bias=np.ones(2), activation="relu")
        array([[4., 0.]])
    """
    sparse, x, sparse_first = split_operands(a, b)
    if isinstance(sparse, QuantizedOperand):
        epilogue = Epilogue(out, alpha, beta, bias, activation, out_dtype)
        return untraced(run_quantized, sparse, x, sparse_first, epilogue)
    if out is None and is_tensor(x):
        from tilemul._torch_ops import direct, functions

        checked_beta(beta, out)
        if type(alpha) is int and alpha == 1 and activation is out_dtype is None:
            operands = x, sparse._values, bias, sparse._present, sparse._transposed, sparse_first
            if (result := direct.plain_matmul(*operands)) is not None:
                return result
        matrix = sparse._values, sparse._present._indices, sparse._transposed
        return functions.matmul(x, *matrix, sparse_first, alpha, bias, activation, out_dtype)
    epilogue = Epilogue(out, alpha, beta, bias, activation, out_dtype)
    return run_matmul(sparse, x, sparse_first, epilogue)


def run_matmul(
    sparse: SparseOperand,
    x: Array,
    sparse_first: bool,
    epilogue: Epilogue,
    plan: _core.Plan | None = None,
    result_dtype: np.dtype[Any] | None = None,
) -> Array:
    """Multiplies a sparse and a dense operand.

    With `plan`, pass its `result_dtype`; no type is promoted.
    """
    inputs = x, sparse._values, epilogue.bias
    call = call_for(x, epilogue.out, sparse._values, epilogue.bias)
    values = call.read(sparse._values, "the sparse operand")
    dense = call.read(x, "the dense operand")
    matrix = sparse._as_factor(to_core(values))
    shape = _core.matmul_shape(plan, matrix, dense.shape, sparse_first)
    if result_dtype is None:
        result_dtype = values.dtype
        if dense.dtype != result_dtype:
            result_dtype = _common_dtype(values, dense, x)
            dense = dtypes.exactly(dense, result_dtype, "the dense operand")
            if values.dtype != result_dtype:
                matrix = matrix.astype(dtypes.NAMES[result_dtype])
    kernel = partial(_core.matmul, plan, matrix, to_core(dense), sparse_first)
    if sparse._transposed == sparse_first and plan is None and len(dense.shape) == 1:
        is_plain = values.dtype == result_dtype and epilogue.out is epilogue.out_dtype is None
        if is_plain and (packed := sparse._packed_by_columns(matrix)) is not None:
            kernel = partial(packed.run, to_core(dense))
    return call.run(kernel, shape, result_dtype, inputs, epilogue)


def read_for_int8(x: Array, epilogue: Epilogue) -> Operand:
    """Reads the dense operand of an int8 product, which may have any float type."""
    if call_for(x, epilogue.out, epilogue.bias) is not HOST:
        raise DeviceError("int8 products run on the CPU alone; for a GPU, dequantize() the matrix")
    return HOST.read_floats(x, "the dense operand")


def run_quantized(
    sparse: QuantizedOperand,
    x: Array,
    sparse_first: bool,
    epilogue: Epilogue,
    plan: _core.Plan | None = None,
    result_dtype: np.dtype[Any] | None = None,
) -> Array:
    """Like `run_matmul`, for an int8 matrix. Gradients treat the rounding as the identity."""
    dense = read_for_int8(x, epilogue)
    shape = _core.matmul_shape(plan, sparse._core, dense.shape, sparse_first)
    kernel = partial(_core.matmul, plan, sparse._core, to_core(dense), sparse_first)
    dtype = dense.dtype if result_dtype is None else result_dtype
    result = HOST.run(kernel, shape, dtype, (x, epilogue.bias), epilogue)
    if epilogue.out is not None or not is_tensor(x) or not needs_gradient(x, epilogue.bias):
        return result
    is_as_given = plan is None or plan.problem.transpose == sparse.is_transposed
    entering = (sparse if is_as_given else sparse.T).dequantize(x.dtype)
    return track_matmul(result, entering, x, sparse_first, epilogue)


def track_matmul(
    result: Array, sparse: SparseOperand, x: Array, sparse_first: bool, epilogue: Epilogue
) -> Array:
    """Puts a plan's result into autograd's graph.

    `sparse` must already be transposed if the product multiplies by the transpose.
    """
    from tilemul._torch_ops import functions

    matrix = sparse._values, sparse._present._indices, sparse._transposed
    alpha, bias, activation = epilogue.alpha, epilogue.bias, epilogue.activation
    return functions.matmul(x, *matrix, sparse_first, alpha, bias, activation, None, result)


def run_sampled(
    a: Array,
    b: Array,
    pattern: Pattern,
    keep: Keep,
    epilogue: Epilogue,
    plan: _core.Plan | None = None,
    result_dtype: np.dtype[Any] | None = None,
) -> Array:
    """Runs a sampled product.

    `epilogue.out` and the result are BlockMatrix objects, and `plan` works as in `run_matmul`.
    """
    if (out := epilogue.out) is not None:
        arguments.instance(out, SparseOperand._result_type, "out")
        check_lies_on(out, "out", pattern, "the product")
        check_not_transposed(out, "out")
        if epilogue.beta and out._shared_keep[1] not in (None, keep):
            out.values[...] = out._with_zero_triangle().values
        epilogue = replace(epilogue, out=out.values)
    call = call_for(a, b, epilogue.out)
    left, right = call.read(a, "lhs"), call.read(b, "rhs")
    if result_dtype is None:
        result_dtype = _common_dtype(left, right, a, b)
        left, right = (dtypes.exactly(each, result_dtype, "an operand") for each in (left, right))
    lhs, rhs = to_core(left, "lhs"), to_core(right, "rhs")
    core, triangle = pattern._core, keep or "all"
    shape = _core.sampled_matmul_shape(lhs.shape, rhs.shape, core, bool(epilogue.sum_batch))
    kernel = partial(_core.sampled_matmul, plan, lhs, rhs, core, triangle)
    values = call.run(kernel, shape, result_dtype, (a, b) if is_foreign(a) else (b, a), epilogue)
    if out is not None:
        return out._mark_written(keep)
    if needs_gradient(a, b):
        from tilemul._torch_ops import functions

        options = epilogue.alpha, epilogue.sum_batch, None
        values = functions.sampled_matmul(
            a, b, pattern._triangle(keep)._indices, triangle, *options, computed=values
        )
    return SparseOperand._result_type(pattern, values)._mark_written(keep)
