"""Plan and BoundProduct. They share a module because each refers to the other."""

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

# For each dense operand, the dimension that it shares with the sparse matrix, as (axis of the
# sparse matrix, axis of the operand).
_SHARED_AXES = {
    "sparse_dense": {"rhs": (1, 0), "out": (0, 0)},
    "dense_sparse": {"lhs": (0, 1), "out": (1, 1)},
    "sampled": {"lhs": (0, 0), "rhs": (1, 1)},
}
# The default alpha and beta. They are tested with `is`, since `==` could raise on a caller's value.
_ONE, _ZERO = 1, 0


class Plan:
    """A product that is prepared for one pattern, type and machine. It holds no values.

    Make one with `tilemul.plan` or `load_plan`, and call it with the two operands. It is immutable,
    gives the same bits on every run, and several threads may call it at once.

    A plan divides the work among *tiles*: the threads of a CPU, the thread blocks of a GPU, or the
    cores of a modelled chip.

    Examples:
        >>> w = tm.BlockMatrix.from_dense(np.diag([2.0, 3.0]))
        >>> plan = tm.plan("sparse_dense", w.pattern, size=1, dtype="float64")
        >>> plan(w, np.ones(2))
        array([2., 3.])
    """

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
        """The plan to run for `sparse`. A matrix that keeps a triangle needs one for that part."""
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
        """Computes `activation(alpha * (a @ b) + beta * out + bias)`.

        The operands must have the planned type, and may have any size. A plan with `transpose=True`
        takes `w` and multiplies by `w.T`.

        Args:
            a: The left operand, `[..., M, K]`. It is the sparse one for "sparse_dense".
            b: The right operand, `[..., K, N]`. It is the sparse one for "dense_sparse".
            out: Where to write the result: an array `[..., M, N]`, or for "sampled" a matrix on the
                pattern.
            alpha: A real factor for the product.
            beta: A real factor for what `out` holds. If it is 0, `out` is not read.
            bias: `[N]` or `[M, 1]`, as in `matmul`. Not for "sampled".
            activation: "relu", "gelu", "gelu_tanh", "silu" or None. Not for "sampled".
            sum_batch: Whether to sum over the leading axes. Only for "sampled".
            out_dtype: The type of the result. By default, the plan's `out_dtype`.

        Returns:
            `out`, or else a new dense array. For "sampled" it is a BlockMatrix.

        Raises:
            PatternError: The sparse operand's pattern is not the planned one.
            DTypeError: An operand's type is not the planned one.
            ShapeError: The shapes do not fit each other.
            ArgumentError: The operands are in the wrong order, or the sparse one is transposed
                where the plan does not expect it.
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
        """Packs a copy of a matrix's values once, instead of reading them on every call.

        Args:
            w: The sparse operand, with the planned pattern and type. Later changes to it do not
                reach the product.

        Returns:
            A product to call with the dense operand alone.

        Raises:
            PatternError: `w` has another pattern.
            DTypeError: `w` has another type.
            ArgumentError: The plan is for a sampled product, which has no sparse operand.

        Examples:
            >>> w = tm.BlockMatrix.from_dense(np.diag([2.0, 3.0]))
            >>> product = tm.plan("sparse_dense", w.pattern, dtype="float64").bind(w)
            >>> product(np.ones(2))
            array([2., 3.])
        """
        if isinstance(w, QuantizedOperand):
            return object.__new__(BoundProduct)._pack(self, w)
        arguments.instance(w, SparseOperand._result_type, "the sparse operand")
        return object.__new__(BoundProduct)._pack(self._fitted_to(w), w._cut())

    def report(self) -> Report:
        """Computes the work and memory of every tile at the planned size. Print it to read it."""
        return Report._of(self._core)

    def homes(self, operand: Literal["lhs", "rhs", "out"]) -> NDArray[np.int32]:
        """Says which tile holds each block of an operand.

        Args:
            operand: "lhs", "rhs" or "out", as in `out = lhs @ rhs`.

        Returns:
            A tile number for each block. For the sparse operand the shape is `[num_blocks]`, in the
            order of its values. For a dense operand it is a grid of blocks,
            `[(groups,) rows, cols]`. That operand is cut at the pattern's blocks along one axis,
            and at `schedule.boundaries` along the other.

        Raises:
            ArgumentError: `operand` is none of the three names.

        Examples:
            >>> p = tm.Pattern.random((16, 16), block=4, density=0.5)
            >>> tm.plan("sparse_dense", p, size=16, target=tm.Target.model(4)).homes("lhs").shape
            (8,)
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
        """Writes the plan and its pattern to a file, for `load_plan`.

        Args:
            path: The file. It appears whole or not at all.

        Raises:
            FileError: The file cannot be written.
        """
        write_file(to_path(path), self._core.to_bytes())

    @property
    def op(self) -> Op:
        """Which product this is: "sparse_dense", "dense_sparse" or "sampled"."""
        return self._op

    @property
    def pattern(self) -> Pattern:
        """The pattern of the sparse operand, or of a sampled product's result."""
        return self._pattern

    @property
    def size(self) -> int:
        """The length of the free dimension that the plan is tuned for."""
        return self._problem.size

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type that the operands must have. If it is int8, the dense one still holds floats."""
        return np.dtype(self._problem.dtype)

    @property
    def out_dtype(self) -> np.dtype[Any]:
        """The type of the result, unless a call asks for another."""
        return self._out_dtype

    @property
    def transpose(self) -> bool:
        """Whether the plan multiplies by the transpose of the matrix that it is given."""
        return self._problem.transpose

    @property
    def keep(self) -> Keep:
        """The triangle that a sampled product computes: "lower", "upper", or None for both."""
        keep = self._problem.keep
        return None if keep == "all" else cast(Keep, keep)

    @property
    def target(self) -> Target:
        """The machine that the plan was made for."""
        return Target._from_core(self._core.target)

    @property
    def method(self) -> str:
        """The method that divided the work. For `method="auto"`, it is the one that was chosen."""
        return self._core.method

    @property
    def schedule(self) -> Schedule:
        """A copy of the schedule, which says what each tile computes."""
        return Schedule._of(self._core)

    @property
    def planning_seconds(self) -> float:
        """How long planning took, or for a saved plan, how long loading took."""
        return self._core.planning_seconds

    def workspace_bytes(self, size: int | None = None) -> int:
        """Returns the most scratch memory that a run takes at `size`, or at the planned size."""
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
    """A plan together with a packed copy of its sparse matrix: the fastest way to repeat a product.

    Make one with `BlockMatrix.bind`, `QuantizedMatrix.bind` or `Plan.bind`, and call it with the
    dense operand. Its values are constants: they get no gradient, and do not follow changes to the
    matrix.

    It is also the linear operator `x -> self(x)` on vectors, with `@` and `T`, so SciPy's solvers
    take it in place of a matrix.

    Examples:
        >>> from scipy.sparse.linalg import cg
        >>> product = tm.BlockMatrix.from_dense(np.diag([2.0, 4.0])).bind()
        >>> product(np.ones(2))
        array([2., 4.])
        >>> solution, status = cg(product, np.ones(2))
        >>> solution
        array([0.5 , 0.25])
    """

    _TO_ARRAY = "call it to multiply, or use to_dense() or to_scipy() of the matrix that was bound"

    def __init__(self, plan: Plan, matrix: SparseOperand | QuantizedOperand) -> None:
        """Takes `matrix` as a pickle holds it: already transposed, if the plan transposes."""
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
        """Multiplies the bound matrix and `x`, in the planned order.

        The result is `activation(alpha * product + beta * out + bias)`, as in `matmul`.

        Args:
            x: The dense operand, of the planned type, or of any float type for an int8 matrix. It
                is `[..., K, N]` for "sparse_dense", `[..., M, K]` for "dense_sparse", or a vector.
            out: An array to write the result to, `[..., M, N]`.
            alpha: A real factor for the product.
            beta: A real factor for what `out` holds. If it is 0, `out` is not read.
            bias: `[N]` to add to each row, or `[M, 1]` to add to each column.
            activation: "relu", "gelu", "gelu_tanh", "silu" or None.
            out_dtype: The type of the result. By default, the plan's `out_dtype`.

        Returns:
            `out`, or else a new array of the same kind as `x`, `[..., M, N]`.

        Raises:
            DTypeError: `x` does not have the planned type.
            ShapeError: `x`, `bias` or `out` does not fit the matrix.
        """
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
        """Unpacks the matrix. It comes back transposed if the product uses the transpose."""
        if self._is_int8:
            return QuantizedOperand._result_type._of(self._core.quantized(), self._plan.pattern)
        core = self._core.matrix()
        if self._plan.target.device is None:
            return SparseOperand._result_type._from_core(core)
        # These values belong to no library, and support only DLPack, so they work with any operand.
        matrix = SparseOperand._result_type(self._plan.pattern, core.own_values())
        return matrix.T if core.transposed else matrix

    @property
    def plan(self) -> Plan:
        """The plan that this product runs."""
        return self._plan

    @property
    def dtype(self) -> np.dtype[Any]:
        """The planned type, which is that of the bound values."""
        return self._plan.dtype

    @property
    def shape(self) -> Sides:
        """The shape as a linear operator: the lengths of a result vector and of an input vector."""
        rows, cols = self._plan.pattern.shape
        return (
            (cols, rows)
            if self._plan.transpose != (self._plan.op == "dense_sparse")
            else (rows, cols)
        )

    @cached_property
    def _operator(self) -> Any:
        """The operator as an unpacked matrix, for products that the plan cannot compute."""
        matrix = self._matrix()
        return matrix.T if self._plan.op == "dense_sparse" else matrix

    def matvec(self, x: Array) -> Array:
        """Applies the operator to a vector or to columns. Unlike a call, it promotes types."""
        if is_complex(x) and isinstance(x, np.ndarray) and not is_complex(self):
            return by_parts(self.matvec, x)
        dense = call_for(x).read(x, "the dense operand")
        needs_promotion = dense.dtype != self.dtype and not self._is_int8
        if needs_promotion or (len(dense.shape) > 1 and self._plan.op == "dense_sparse"):
            return self._operator @ x
        return self(x)

    def rmatvec(self, x: Array) -> Array:
        """Applies the operator's conjugate transpose to a vector or to columns."""
        return (
            self._transposed_times(np.conj(x)).conj()
            if is_complex(self)
            else self._transposed_times(x)
        )

    def _transposed_times(self, x: Array) -> Array:
        return self.T.matvec(x) if self._plan.target.device is None else self._operator.T @ x

    matmat = matvec
    """The same as `matvec`."""
    rmatmat = rmatvec
    """The same as `rmatvec`."""

    @cached_property
    def T(self) -> "BoundProduct":  # noqa: N802
        """The transposed operator, which is planned and packed on first use."""
        plan, matrix = self._plan, self._operator.T
        target = plan.target if plan.target.chip is None else "cpu"
        options = {"target": target, "out_dtype": plan.out_dtype}
        bound: BoundProduct = matrix.bind(plan.size, **options)
        return bound

    def __matmul__(self, other: Any) -> Any:
        """Applies the operator to a vector, to dense columns or to a sparse matrix."""
        is_dense = type(other) is np.ndarray or not (
            is_scipy(other) or isinstance(other, NotAnArray)
        )
        return self.matvec(other) if is_dense else self._operator @ other

    dot = __matmul__
    """The same as `self @ other`."""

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
