"""A plan together with its sparse operand."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tilemul import _arrays as arrays
from tilemul._arguments import Activation, Sides
from tilemul._arrays import Array
from tilemul._dtypes import DTypeLike
from tilemul._matrix import BlockMatrix
from tilemul._not_an_array import NotAnArray
from tilemul._places import HOST, place_of, to_core
from tilemul._products import make_store, result_array

if TYPE_CHECKING:
    from tilemul._plan import Plan

# The defaults, known by identity: comparing whatever else a caller passes could raise.
_ONE, _ZERO = 1, 0


class BoundProduct(NotAnArray):
    """A product with a packed copy of its matrix: the fastest way to repeat. Made by `bind`.

    To SciPy's solvers it is the operator `x -> self(x)` on vectors.
    """

    _TO_ARRAY = "call it to multiply, or use to_dense() of the matrix that was bound"

    def __init__(self, plan: "Plan", matrix: BlockMatrix) -> None:
        """`matrix` is as it enters the product, which is how a pickle holds it."""
        self._pack(plan, matrix.T if plan.transpose and matrix.is_transposed else matrix)

    def _pack(self, plan: "Plan", operand: BlockMatrix) -> Self:
        self._plan = plan
        self._core = plan._core.bind(operand._to_core(place_of(operand.values)))
        self._out_dtype = plan.out_dtype
        return self

    def __call__(
        self,
        x: Array,
        out: Array = None,
        *,
        alpha: float = 1,
        beta: float = 0,
        bias: Array = None,
        activation: Activation = None,
        out_dtype: DTypeLike = None,
    ) -> Array:
        """The planned product with `x`, which must have the planned type. See `matmul`."""
        is_plain = (
            alpha is _ONE and beta is _ZERO and out is bias is activation is out_dtype is None
        )
        if is_plain and type(x) is np.ndarray and not arrays.is_traced():
            result = self._core.run_small(x, np.empty)
            if result is not None:
                return result
        return arrays.untraced(self._run)(x, out, alpha, beta, bias, activation, out_dtype)

    def _run(
        self,
        x: Array,
        out: Array,
        alpha: float,
        beta: float,
        bias: Array,
        activation: Activation,
        out_dtype: DTypeLike,
    ) -> Array:
        place = HOST if type(x) is np.ndarray and out is bias is None else place_of(x, out, bias)
        dense = to_core(place.read(x, "the dense operand"))
        store = make_store(place, out, alpha, beta, out_dtype, bias, activation)
        shape = self._core.result_shape(dense.shape)
        result = result_array(place, out, shape, out_dtype, self._out_dtype, (x, bias))
        self._core.run(dense, to_core(result), store)
        if place is HOST and out is None and type(x) is np.ndarray:
            return result
        place.finish()
        if out is not None:
            return out
        if arrays.is_tensor(x) and arrays.needs_gradient(x, bias):
            from tilemul.torch._functions import adopt_product

            sparse_first = self._plan.op == "sparse_dense"
            matrix = self._operator if sparse_first else self._operator.T
            return adopt_product(result, matrix, x, sparse_first, alpha, bias, activation)
        return place.like(result, x)

    def _matrix(self) -> BlockMatrix:
        """An unpacked copy, as it enters the product."""
        core = self._core.matrix()
        if self._plan.target.device is None:
            return BlockMatrix._from_core(core)
        # These values have only DLPack, and so suit the operands of any library.
        matrix = BlockMatrix(self._plan.pattern, core.own_values())
        return matrix.T if core.transposed else matrix

    @property
    def plan(self) -> "Plan":
        return self._plan

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._plan.dtype

    @property
    def shape(self) -> Sides:
        """The lengths of a result and of an operand that are vectors."""
        rows, cols = self._plan.pattern.shape
        return (
            (cols, rows)
            if self._plan.transpose != (self._plan.op == "dense_sparse")
            else (rows, cols)
        )

    @cached_property
    def _operator(self) -> BlockMatrix:
        """Unpacked on first need, for what the plan itself cannot compute."""
        matrix = self._matrix()
        return matrix.T if self._plan.op == "dense_sparse" else matrix

    def matvec(self, x: Array) -> Array:
        """The operator times a vector or columns. Unlike a call, this promotes mixed types."""
        dense = place_of(x).read(x, "the dense operand")
        if dense.dtype != self.dtype or (len(dense.shape) > 1 and self._plan.op == "dense_sparse"):
            return self._operator @ x
        return self(x)

    def rmatvec(self, x: Array) -> Array:
        return self._operator.T @ x

    matmat = matvec
    rmatmat = rmatvec

    def __reduce__(self) -> tuple[Any, ...]:
        matrix = self._matrix()
        return type(self), (self._plan, matrix._with_values(matrix._numpy_values(), None))

    def __repr__(self) -> str:
        return f"BoundProduct({self._plan!r})"
