"""The core's arithmetic on matrices, and its gradients."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tilemul._base import _core, dtypes
from tilemul._dispatch.operand import SparseOperand
from tilemul._interop import arrays
from tilemul._interop.call import Array
from tilemul._interop.tensors import is_tensor, needs_gradient, untraced

Matrix: TypeAlias = Any
"""A BlockMatrix. This layer lies below that class, and cannot import it."""
Rule: TypeAlias = Callable[..., Matrix]
"""Computes one operand's gradient, as a matrix, from the result's gradient and the operands."""


def core_of(matrix: Matrix) -> _core.Matrix:
    core: _core.Matrix = matrix._as_factor(dtypes.to_core(matrix._numpy_values(), "values"))
    return core


def dtype_name(matrix: Matrix) -> str:
    return dtypes.name_of(matrix.dtype)


def as_kind(matrix: Matrix, kind: Array) -> Matrix:
    """Returns the matrix with its values as a tensor if `kind` is one, and otherwise unchanged."""
    if is_tensor(matrix._values) or not is_tensor(kind):
        return matrix
    return matrix._cut()._with_values(arrays.like(matrix._numpy_values().copy(), kind), None)


def _on_layout(layout: Matrix, values: Array) -> Matrix:
    return layout._with_values(values, None)


def _tracked(
    result: Matrix, operands: Sequence[Matrix], rules: Sequence[Rule], saves: bool
) -> Array:
    from tilemul._torch_ops.gradients import adopt

    operands = [as_kind(each, result._values) for each in operands]
    # These hold no values. Only autograd may keep those, since it notices if they are overwritten.
    layout, *layouts = (_on_layout(each._cut(), None) for each in (result, *operands))
    shapes = [each._values.shape for each in operands]

    def save(ctx: Any, inputs: tuple[Array, ...], _output: Array) -> None:
        ctx.save_for_backward(*(inputs if saves else ()))

    def backward(ctx: Any, grad: Array) -> tuple[Array, ...]:
        given = _on_layout(layout, grad), *map(_on_layout, layouts, ctx.saved_tensors)
        return tuple(
            laid_out(rule(*given), own)._values.sum_to_size(shape) if is_needed else None
            for rule, own, shape, is_needed in zip(
                rules, layouts, shapes, ctx.needs_input_grad, strict=False
            )
        )

    return adopt(result._values, tuple(each._values for each in operands), save, backward)


def computed(
    kernel: Callable[..., _core.Matrix],
    operands: Sequence[Matrix],
    rules: Sequence[Rule],
    *,
    is_linear: bool = False,
) -> Matrix:
    """Runs `kernel` on the host. The result's values are a tensor if an operand's are.

    `rules` has a gradient rule for each operand. With `is_linear`, a rule gets only the result's
    gradient, and not the operands.
    """

    def run() -> Matrix:
        given = [each._values for each in operands]
        core = kernel(*map(core_of, operands))
        result = SparseOperand._result_type._from_core(
            core, next(filter(is_tensor, given), given[0])
        )
        if result._pattern == operands[0]._pattern:
            result._pattern = operands[0]._pattern
        if needs_gradient(*given):
            result._values = _tracked(result, operands, rules, saves=not is_linear)
        return result

    return untraced(run)


def _itself(grad: Matrix) -> Matrix:
    return grad


def laid_out(matrix: Matrix, layout: Matrix) -> Matrix:
    """Copies `matrix` to the pattern and the transposition of `layout`."""
    place = layout._pattern._core, layout._transposed
    return computed(lambda core: _core.laid_out(core, *place), [matrix], [_itself], is_linear=True)


def add(a: Matrix, b: Matrix) -> Matrix:
    return computed(_core.add, [a, b], [_itself, _itself], is_linear=True)


def subtract(a: Matrix, b: Matrix) -> Matrix:
    return computed(_core.subtract, [a, b], [_itself, partial(scale, factor=-1)], is_linear=True)


def multiply(a: Matrix, b: Matrix) -> Matrix:
    rules = (lambda grad, _, y: multiply(grad, y)), (lambda grad, x, _: multiply(grad, x))
    return computed(_core.multiply_elements, [a, b], rules)


def matmul(
    a: Matrix, b: Matrix, kernel: Callable[..., _core.Matrix] = _core.sparse_matmul
) -> Matrix:
    rules = (
        lambda grad, x, y: _summed_like(matmul(grad, y.T), x),
        lambda grad, x, y: _summed_like(matmul(x.T, grad), y),
    )
    return computed(kernel, [a, b], rules)


def _summed_like(grad: Matrix, operand: Matrix) -> Matrix:
    """Sums `grad` over its groups, if all of them shared an `operand` that has no groups."""
    groups, own = grad.pattern.groups, operand.pattern
    if groups is None or own.groups is not None:
        return grad
    repeated = _on_layout(operand, None)
    repeated._pattern = own._repeated(groups)
    values = laid_out(grad, repeated)._values
    return _on_layout(operand, values.unflatten(-3, (groups, own.num_blocks)).sum(-4))


def scale(matrix: Matrix, factor: complex, dtype: str | None = None) -> Matrix:
    name, rule = dtype or dtype_name(matrix), partial(scale, factor=factor)
    return computed(lambda core: _core.scale(core, factor, name), [matrix], [rule], is_linear=True)


def scale_elements(matrix: Matrix, factors: Array) -> Matrix:
    """`factors` broadcasts to the matrix's shape."""
    if is_tensor(factors) or is_tensor(matrix._values):
        from tilemul._torch_ops.blocks import gather_factors

        matrix = as_kind(matrix, factors)._cut()
        dense = factors if is_tensor(factors) else arrays.like(factors.copy(), matrix._values)
        indices = matrix._pattern._indices
        values = gather_factors(dense, matrix._values, indices, matrix._transposed)
        return multiply(matrix, _on_layout(matrix, values))
    dtype = dtypes.promoted(matrix.dtype, factors.dtype)
    dense = dtypes.to_core(
        np.broadcast_to(dtypes.exactly(factors, dtype, "a factor"), matrix.shape)
    )
    return computed(lambda core: _core.scale_elements(core, dense), [matrix], [])


def absolute(matrix: Matrix) -> Matrix:
    rules = [lambda grad, x: _on_layout(grad, grad._values * x._values.sign())]
    return computed(_core.absolute, [matrix], rules)


def conjugate(matrix: Matrix) -> Matrix:
    return computed(_core.conjugate, [matrix], [_itself], is_linear=True)
