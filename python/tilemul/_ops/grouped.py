"""The product of a mixture of experts: each group of rows times a matrix of its own."""

from typing import Any

from tilemul._base import _core, dtypes
from tilemul._core import ArgumentError
from tilemul._dispatch.operand import SparseOperand
from tilemul._dispatch.products import _common_dtype, read_for_int8
from tilemul._dispatch.quantized import QuantizedOperand
from tilemul._interop.arrays import HOST, call_for
from tilemul._interop.call import Array, Call, Epilogue, Operand, to_core
from tilemul._interop.group_ends import read_ends
from tilemul._interop.tensors import is_tensor, needs_gradient, untraced


def grouped_matmul(x: Array, w: Array, ends: Array, *, bias: Array = None) -> Array:
    """`x[ends[e - 1]:ends[e]] @ w[e] + bias[e]` for each expert `e`, stacked into [T, N].

    Args:
        x: [T, K], with the rows of each expert together. The first expert's start at row 0.
        w: E matrices of K x N: an array [E, K, N] with any strides; or a BlockMatrix or
            QuantizedMatrix whose pattern has E groups, or whose values have a leading axis of E.
        ends: E integers, the running totals of the groups' sizes. A group may be empty, and rows
            after the last end become zero. For operands on a GPU they may be there or on the host.
        bias: [E, N].

    Returns:
        An array of the kind of `x`, or a tensor if a float operand is one. Tensors get gradients.

    Raises:
        ArgumentError: An end on the host is negative, less than the one before it, or beyond T.
        ShapeError: The shapes do not fit each other.
        DTypeError: Tensors differ in type, or `ends` does not hold integers.

    Example:
        >>> x, w = np.ones((5, 4)), np.ones((3, 4, 2))
        >>> tm.grouped_matmul(x, w, [2, 2, 5]).shape
        (5, 2)
    """
    if isinstance(x, (SparseOperand, QuantizedOperand)):
        raise ArgumentError("x is a sparse matrix; only the experts, w, may be one")
    if isinstance(w, QuantizedOperand):
        return untraced(_run_quantized, x, w, ends, bias)
    sparse = w if isinstance(w, SparseOperand) else None
    values = w if sparse is None else sparse._values
    if is_tensor(x) or is_tensor(values) or is_tensor(bias):
        from tilemul._torch_ops import grouped

        if sparse is None:
            return grouped.grouped_matmul(x, w, ends, bias, None, False)
        pattern = sparse._present._indices
        return grouped.grouped_matmul(x, values, ends, bias, pattern, sparse._transposed)

    call = call_for(x, values, bias)
    rows, weights = call.read(x, "x"), call.read(values, "w")
    dtype = _common_dtype(rows, weights)
    rows, weights = dtypes.exactly(rows, dtype, "x"), dtypes.exactly(weights, dtype, "w")
    experts: Any = to_core(weights, "w")
    if sparse is not None:
        experts = sparse._as_factor(experts)
    return _run(call, rows, experts, ends, bias, x)


def _run(call: Call, x: Operand, experts: Any, ends: Array, bias: Array, kind: Array) -> Array:
    shape = _core.grouped_matmul_shape(x.shape, experts)
    terms = None if bias is None else to_core(call.read_floats(bias, "bias"), "bias")
    operands = to_core(x, "x"), experts, read_ends(ends, call), terms
    return call.run(
        lambda out, _: _core.grouped_matmul(*operands, out), shape, x.dtype, (kind,), Epilogue()
    )


def _run_quantized(x: Array, w: QuantizedOperand, ends: Array, bias: Array) -> Array:
    result = _run(HOST, read_for_int8(x, Epilogue(bias=bias)), w._core, ends, bias, x)
    if not needs_gradient(x, bias):
        return result
    from tilemul._torch_ops import grouped

    def times_transpose(grad: Array, saved_ends: Array) -> Array:
        return grouped_matmul(grad, w.dequantize(grad.dtype).T, saved_ends)

    return grouped.track_int8(result, x, ends, bias, times_transpose)
