"""A plan, and a plan together with its sparse operand. Each leads to the other."""

from functools import cached_property, partial
from typing import Any, Literal, Self, cast

import numpy as np
from numpy.typing import NDArray

from tilemul._base import _core, arguments, dtypes
from tilemul._base.arguments import Activation, Keep, Sides
from tilemul._base.dtypes import DTypeLike
from tilemul._base.not_an_array import NotAnArray
from tilemul._base.storage import PathLike, to_path, write_file
from tilemul._core import ArgumentError
from tilemul._dispatch.operand import SparseOperand
from tilemul._dispatch.products import (
    by_parts,
    is_complex,
    read_for_int8,
    run_matmul,
    run_quantized,
    run_sampled,
    split_operands,
    track_matmul,
)
from tilemul._dispatch.quantized import QuantizedOperand
from tilemul._interop.arrays import call_for
from tilemul._interop.call import Array, Epilogue, to_core
from tilemul._interop.sparse_formats import is_scipy
from tilemul._interop.tensors import is_tensor, is_traced, needs_gradient, untraced
from tilemul._pattern import Pattern
from tilemul._planning.schedule import Schedule
from tilemul._planning.targets import Target
from tilemul._report.report import Report

Op = Literal["sparse_dense", "dense_sparse", "sampled"]

# For each dense operand: the axis of the sparse matrix that it shares, and which of its own it is.
_SHARED_AXES = {
    "sparse_dense": {"rhs": (1, 0), "out": (0, 0)},
    "dense_sparse": {"lhs": (0, 1), "out": (1, 1)},
    "sampled": {"lhs": (0, 0), "rhs": (1, 1)},
}
# The defaults, known by identity: comparing whatever else a caller passes could raise.
_ONE, _ZERO = 1, 0


class Plan:
    """A scheduled product: immutable, and safe to run from several threads. Made by `plan`."""

    __slots__ = ("__weakref__", "_core", "_op", "_out_dtype", "_pattern", "_problem", "_triangles")

    def __init__(self, core: _core.Plan) -> None:
        self._core = core
        self._problem = core.problem
        # Every call needs these.
        self._op = cast(Op, self._problem.op)
        self._pattern = Pattern(self._problem.pattern)
        self._out_dtype = dtypes.DTYPES[self._problem.out_dtype]
        self._triangles: dict[str, Plan] = {}

    def _fitted_to(self, sparse: SparseOperand) -> "Plan":
        """A matrix that keeps a triangle has fewer elements than its pattern."""
        if (keep := sparse._shared_keep[1]) is None or sparse.pattern != self._pattern:
            return self
        found = self._triangles.get(keep)
        return found or self._triangles.setdefault(keep, Plan(self._core.triangle(keep)))

    def __call__(
        self,
        a: Array,
        b: Array,
        out: Array = None,
        *,
        alpha: float = 1,
        beta: float = 0,
        bias: Array = None,
        activation: Activation = None,
        sum_batch: bool = False,
        out_dtype: DTypeLike = None,
    ) -> Array:
        """Runs on operands of the planned type, in the order written, at any size.

        The keywords are those of `matmul` and `sampled_matmul`.
        """
        epilogue = Epilogue(out, alpha, beta, bias, activation, out_dtype, sum_batch)
        return untraced(self._run, a, b, epilogue)

    def _run(self, a: Array, b: Array, epilogue: Epilogue) -> Array:
        if self._op == "sampled":
            return run_sampled(
                a, b, self._pattern, self.keep, epilogue, self._core, self._out_dtype
            )
        sparse, x, sparse_first = split_operands(a, b)
        if sparse_first != (self._op == "sparse_dense"):
            position = "second" if sparse_first else "first"
            raise ArgumentError(f"a {self.op} plan takes the BlockMatrix {position}")
        if isinstance(sparse, QuantizedOperand):
            return run_quantized(sparse, x, sparse_first, epilogue, self._core, self._out_dtype)
        core = self._fitted_to(sparse)._core
        result = run_matmul(sparse, x, sparse_first, epilogue, core, self._out_dtype)
        if (
            epilogue.out is None
            and is_tensor(x)
            and needs_gradient(x, sparse._values, epilogue.bias)
        ):
            entering = sparse if sparse.is_transposed == self.transpose else sparse.T
            return track_matmul(result, entering, x, sparse_first, epilogue)
        return result

    def bind(self, w: SparseOperand | QuantizedOperand) -> "BoundProduct":
        """Packs a copy of the values once. Later changes to `w` do not reach the result."""
        if isinstance(w, QuantizedOperand):
            return object.__new__(BoundProduct)._pack(self, w)
        arguments.instance(w, SparseOperand._result_type, "the sparse operand")
        return object.__new__(BoundProduct)._pack(self._fitted_to(w), w._cut())

    def report(self) -> Report:
        """Every tile's work and memory at the planned size, computed on each call."""
        return Report._of(self._core)

    def homes(self, operand: Literal["lhs", "rhs", "out"]) -> NDArray[np.int32]:
        """The tile that holds each block of an operand of `out = lhs @ rhs`.

        For the sparse one that is a list in the order of its values. A dense one is a grid
        [(G,) rows, cols] of blocks, cut at the pattern's blocks and at `schedule.boundaries`.
        """
        tiles = self._core.homes(arguments.name(operand, "operand"))
        if operand not in _SHARED_AXES[self.op]:
            return tiles
        sparse_axis, own_axis = _SHARED_AXES[self.op][operand]
        blocks = self.pattern._core.grid[sparse_axis ^ self.transpose]
        groups = [] if self.pattern.groups is None else [self.pattern.groups]
        by_piece = tiles.reshape(len(self.schedule.boundaries) - 1, *groups, blocks)
        return np.ascontiguousarray(np.moveaxis(by_piece, 0, -1 - own_axis))

    def save(self, path: PathLike) -> None:
        """Writes the plan, with its pattern and without values, for `load_plan`."""
        write_file(to_path(path), self._core.to_bytes())

    @property
    def op(self) -> Op:
        return self._op

    @property
    def pattern(self) -> Pattern:
        return self._pattern

    @property
    def size(self) -> int:
        return self._problem.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self._problem.dtype)

    @property
    def out_dtype(self) -> np.dtype[Any]:
        return self._out_dtype

    @property
    def transpose(self) -> bool:
        return self._problem.transpose

    @property
    def keep(self) -> Keep:
        keep = self._problem.keep
        return None if keep == "all" else cast(Keep, keep)

    @property
    def target(self) -> Target:
        return Target._from_core(self._core.target)

    @property
    def method(self) -> str:
        """The method that made the schedule, never "auto"."""
        return self._core.method

    @property
    def schedule(self) -> Schedule:
        return Schedule._of(self._core)

    @property
    def planning_seconds(self) -> float:
        return self._core.planning_seconds

    def workspace_bytes(self, size: int | None = None) -> int:
        """The most scratch memory that a run takes, by default at the planned size."""
        return self._core.workspace_bytes(
            self.size if size is None else arguments.integer(size, "size")
        )

    def __getstate__(self) -> bytes:
        return self._core.to_bytes()

    def __setstate__(self, saved: bytes) -> None:
        Plan.__init__(self, _core.Plan.from_bytes(saved, "the pickled plan"))

    def __repr__(self) -> str:
        transpose = ", transpose=True" if self.transpose else ""
        return (
            f"Plan({self.op!r}, {self.pattern!r}, size={self.size}, dtype={self.dtype}{transpose})"
        )


class BoundProduct(NotAnArray):
    """A product with a packed copy of its matrix: the fastest way to repeat. Made by `bind`.

    To SciPy's solvers it is the operator `x -> self(x)` on vectors, with `@` and `T`.
    """

    _TO_ARRAY = "call it to multiply, or use to_dense() or to_scipy() of the matrix that was bound"

    def __init__(self, plan: Plan, matrix: SparseOperand | QuantizedOperand) -> None:
        """`matrix` is as it enters the product, which is how a pickle holds it."""
        self._pack(plan, matrix.T if plan.transpose and matrix.is_transposed else matrix)

    def _pack(self, plan: Plan, operand: SparseOperand | QuantizedOperand) -> Self:
        self._plan, self._is_int8 = plan, isinstance(operand, QuantizedOperand)
        if isinstance(operand, QuantizedOperand):
            self._core = plan._core.bind(operand._core)
        else:
            self._core = plan._core.bind(operand._to_core(call_for(operand._values)))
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
        is_plain = alpha is _ONE and beta is _ZERO and out is bias is out_dtype is None
        if is_plain and type(x) is np.ndarray and not is_traced():
            name = None if activation is None else arguments.name(activation, "activation")
            result = _core.run_bound(self._core, x, np.empty, name)
            if result is not None:
                return result
        return untraced(self._run, x, Epilogue(out, alpha, beta, bias, activation, out_dtype))

    def _run(self, x: Array, epilogue: Epilogue) -> Array:
        call, inputs = call_for(x, epilogue.out, epilogue.bias), (x, epilogue.bias)
        dense = to_core(
            read_for_int8(x, epilogue) if self._is_int8 else call.read(x, "the dense operand")
        )
        shape, dtype = self._core.result_shape(dense.shape), self._plan._out_dtype
        result = call.run(partial(self._core.run, dense), shape, dtype, inputs, epilogue)
        if epilogue.out is None and is_tensor(x) and needs_gradient(*inputs):
            sparse_first = self._plan.op == "sparse_dense"
            matrix = self._operator if sparse_first else self._operator.T
            matrix = matrix.dequantize(x.dtype) if self._is_int8 else matrix
            return track_matmul(result, matrix, x, sparse_first, epilogue)
        return result

    def _matrix(self) -> Any:
        """The unpacked matrix, as it enters the product."""
        if self._is_int8:
            return QuantizedOperand._result_type._of(self._core.quantized(), self._plan.pattern)
        core = self._core.matrix()
        if self._plan.target.device is None:
            return SparseOperand._result_type._from_core(core)
        # These values have only DLPack, and so suit the operands of any library.
        matrix = SparseOperand._result_type(self._plan.pattern, core.own_values())
        return matrix.T if core.transposed else matrix

    @property
    def plan(self) -> Plan:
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
    def _operator(self) -> Any:
        """Unpacked on first need, for what the plan itself cannot compute."""
        matrix = self._matrix()
        return matrix.T if self._plan.op == "dense_sparse" else matrix

    def matvec(self, x: Array) -> Array:
        """The operator times a vector or columns. Unlike a call, this promotes mixed types."""
        if is_complex(x) and isinstance(x, np.ndarray) and not is_complex(self):
            return by_parts(self.matvec, x)
        dense = call_for(x).read(x, "the dense operand")
        needs_promotion = dense.dtype != self.dtype and not self._is_int8
        if needs_promotion or (len(dense.shape) > 1 and self._plan.op == "dense_sparse"):
            return self._operator @ x
        return self(x)

    def rmatvec(self, x: Array) -> Array:
        """The operator's conjugate transpose times a vector or columns."""
        return (
            self._transposed_times(np.conj(x)).conj()
            if is_complex(self)
            else self._transposed_times(x)
        )

    def _transposed_times(self, x: Array) -> Array:
        return self.T.matvec(x) if self._plan.target.device is None else self._operator.T @ x

    matmat = matvec
    rmatmat = rmatvec

    @cached_property
    def T(self) -> "BoundProduct":  # noqa: N802
        """The transposed operator, which is planned and packed on first use."""
        plan, matrix = self._plan, self._operator.T
        target = plan.target if plan.target.chip is None else "cpu"
        options = {"target": target, "out_dtype": plan.out_dtype}
        bound: BoundProduct = matrix.bind(plan.size, **options)
        return bound

    def __matmul__(self, other: Any) -> Any:
        is_dense = type(other) is np.ndarray or not (
            is_scipy(other) or isinstance(other, NotAnArray)
        )
        return self.matvec(other) if is_dense else self._operator @ other

    dot = __matmul__

    def __rmatmul__(self, other: Any) -> Any:
        is_vector = type(other) is np.ndarray and other.ndim == 1
        return self._transposed_times(other) if is_vector else self._operator.__rmatmul__(other)

    def __reduce__(self) -> tuple[Any, ...]:
        matrix = self._matrix()
        if not self._is_int8:
            matrix = matrix._with_values(matrix._numpy_values(), None)
        return type(self), (self._plan, matrix)

    def __repr__(self) -> str:
        return f"BoundProduct({self._plan!r})"
