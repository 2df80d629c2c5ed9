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
    """Multiplies each group of rows by a matrix of its own, as a mixture of experts does.

    For each expert `e`, it computes `x[ends[e - 1]:ends[e]] @ w[e] + bias[e]`.

    Args:
        x: `[T, K]`, with the rows sorted by expert. The first expert's rows start at row 0.
        w: The E experts. Either an array `[E, K, N]` with any strides, or a BlockMatrix or
            QuantizedMatrix of shape `(K, N)` whose pattern has E groups. A BlockMatrix may instead
            have one pattern, and values with a leading axis of E.
        ends: `[E]` integers, the running totals of the groups' sizes. A group may be empty, and
            rows after the last end become zero. If the operands are on a GPU, `ends` may be on that
            GPU or on the host.
        bias: `[E, N]`, a row to add for each expert.

    Returns:
        `[T, N]`, an array of the same kind as `x`, or a tensor if a float operand is one. With
        tensors, the product is differentiable.

    Raises:
        ArgumentError: An end on the host is negative, less than the one before it, or beyond T.
        ShapeError: The shapes do not fit each other.
        DTypeError: Tensors differ in type, an operand is complex, or `ends` does not hold integers.

    Examples:
        >>> x = np.ones((3, 2))
        >>> w = np.stack([np.eye(2), 5 * np.eye(2)])
        >>> tm.grouped_matmul(x, w, ends=[1, 3])
        array([[1., 1.],
               [5., 5.],
               [5., 5.]])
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
