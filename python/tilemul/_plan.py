"""Planning once, to run many times."""

import weakref
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tilemul import _arguments as arguments
from tilemul import _arrays as arrays
from tilemul import _core
from tilemul import _dtypes as dtypes
from tilemul._arguments import Activation, Effort, Keep
from tilemul._arrays import Array
from tilemul._bound import BoundProduct
from tilemul._core import ArgumentError
from tilemul._dtypes import DTypeLike
from tilemul._machine import Target, to_target
from tilemul._matrix import BlockMatrix
from tilemul._partition import Partitioner, to_partitioner
from tilemul._pattern import Pattern
from tilemul._places import place_of, to_core
from tilemul._products import make_store, result_array, run_sampled, split_operands
from tilemul._report import Report
from tilemul._schedule import Schedule
from tilemul._storage import PathLike, naming, printable, replacing, to_path

Op = Literal["sparse_dense", "dense_sparse", "sampled"]

# For each dense operand: the axis of the sparse matrix that it shares, and which of its own it is.
_SHARED_AXES = {
    "sparse_dense": {"rhs": (1, 0), "out": (0, 0)},
    "dense_sparse": {"lhs": (0, 1), "out": (1, 1)},
    "sampled": {"lhs": (0, 0), "rhs": (1, 1)},
}


class Plan:
    """A scheduled product: immutable, and safe to run from several threads. Made by `plan`."""

    __slots__ = ("__weakref__", "_core", "_op", "_out_dtype", "_pattern", "_problem")

    def __init__(self, core: _core.Plan) -> None:
        self._core = core
        self._problem = core.problem
        # Every call needs these.
        self._op = self._problem.op
        self._pattern = Pattern(self._problem.pattern)
        self._out_dtype = dtypes.DTYPES[self._problem.out_dtype]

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
        run = arrays.untraced(self._run)
        return run(a, b, out, alpha, beta, bias, activation, sum_batch, out_dtype)

    def _run(
        self,
        a: Array,
        b: Array,
        out: Array,
        alpha: float,
        beta: float,
        bias: Array,
        activation: Activation,
        sum_batch: bool,
        out_dtype: DTypeLike,
    ) -> Array:
        if self.op == "sampled":
            place = place_of(a, b, getattr(out, "values", None))
            store = make_store(place, out, alpha, beta, out_dtype, bias, activation, sum_batch)
            lhs = to_core(place.read(a, "lhs"), "lhs")
            rhs = to_core(place.read(b, "rhs"), "rhs")
            return run_sampled(
                place,
                lambda values: self._core.run_sampled(lhs, rhs, values, store),
                _core.sampled_matmul_shape(
                    lhs.shape, rhs.shape, self.pattern._core, bool(sum_batch)
                ),
                self.pattern,
                self.keep,
                out,
                (out_dtype, self.out_dtype),
                (a, b),
                alpha,
                sum_batch,
            )
        sparse, operand, sparse_first = split_operands(a, b)
        if sparse_first != (self.op == "sparse_dense"):
            position = "second" if sparse_first else "first"
            raise ArgumentError(f"a {self.op} plan takes the BlockMatrix {position}")
        place = place_of(operand, out, sparse.values, bias)
        store = make_store(place, out, alpha, beta, out_dtype, bias, activation, sum_batch)
        matrix = sparse._to_core(place)
        dense = to_core(place.read(operand, "the dense operand"))
        sources = (operand, sparse.values, bias)
        shape = self._core.result_shape(matrix, dense.shape)
        result = result_array(place, out, shape, out_dtype, self.out_dtype, sources)
        self._core.run_product(matrix, dense, to_core(result), store)
        place.finish()
        if out is None and arrays.is_tensor(operand) and arrays.needs_gradient(*sources):
            from tilemul.torch._functions import adopt_product

            entering = sparse if sparse.is_transposed == self.transpose else sparse.T
            return adopt_product(result, entering, operand, sparse_first, alpha, bias, activation)
        return place.like(result, operand) if out is None else out

    def bind(self, w: BlockMatrix) -> BoundProduct:
        """Packs a copy of the values once. Later changes to `w` do not reach the result."""
        operand = arguments.instance(w, BlockMatrix, "the sparse operand")
        return object.__new__(BoundProduct)._pack(self, operand)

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
        lines = self.pattern._core.grid[sparse_axis ^ self.transpose]
        groups = [] if self.pattern.groups is None else [self.pattern.groups]
        by_piece = tiles.reshape(len(self.schedule.boundaries) - 1, *groups, lines)
        return np.ascontiguousarray(np.moveaxis(by_piece, 0, -1 - own_axis))

    def save(self, path: PathLike) -> None:
        """Writes the plan, with its pattern and without values, for `load_plan`."""
        with replacing(to_path(path)) as file:
            file.write(self._core.to_bytes())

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
        return dtypes.DTYPES[self._problem.dtype]

    @property
    def out_dtype(self) -> np.dtype[Any]:
        return self._out_dtype

    @property
    def transpose(self) -> bool:
        return self._problem.transpose

    @property
    def keep(self) -> Keep:
        keep = self._problem.keep
        return None if keep == "all" else keep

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


class PlanCache:
    """The `n` most recently used plans, keyed on everything that shapes one. Safe among threads."""

    def __init__(self, n: int = 128) -> None:
        if arguments.integer(n, "n") < 1:
            raise ArgumentError(f"the cache's capacity is {n}; it must be at least 1")
        self._core = _core.PlanCache(n)
        # So that a hit gives the very object that the caller already has.
        self._handed_out: weakref.WeakValueDictionary[int, Plan] = weakref.WeakValueDictionary()

    @property
    def capacity(self) -> int:
        return self._core.capacity

    @property
    def hits(self) -> int:
        return self._core.hits

    @property
    def misses(self) -> int:
        return self._core.misses

    def clear(self) -> None:
        self._core.clear()

    def __len__(self) -> int:
        return self._core.plans

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.capacity,)


def plan(
    op: Op,
    p: Pattern,
    size: int = 512,
    dtype: DTypeLike = "float32",
    *,
    transpose: bool = False,
    out_dtype: DTypeLike = None,
    partial_dtype: DTypeLike = None,
    keep: Keep = None,
    target: Target | str = "cpu",
    method: str = "auto",
    partitioner: Partitioner = "auto",
    passes: int | Literal["auto"] = "auto",
    grain: int | None = None,
    seed: int = 0,
    cache: PlanCache | None = None,
    memory_cycle_ratio: float = 0.2,
    tasks_per_tile: int = 2,
    memory_share: float = 0.6,
    bands: int | None = None,
    size_split: int | None = None,
    permute: bool = True,
    effort: Effort = "estimate",
    **unknown: Any,
) -> Plan:
    """Schedules `op` on the pattern `p`, tuned for a free dimension of `size` and correct at any.

    With `transpose`, the plan takes a matrix `w` and multiplies by `w.T`, from the same values.
    `effort="measure"` times the ways to run on this machine, and a saved plan keeps the fastest.
    docs/planner.md explains the targets, the methods and their options.
    """
    arguments.refuse_unknown(unknown)
    problem = _core.Problem(
        arguments.name(op, "op"),
        arguments.instance(p, Pattern, "the pattern")._core,
        arguments.integer(size, "size"),
        dtypes.NAMES[dtypes.to_dtype(dtype, "dtype")],
        bool(transpose),
        dtypes.optional_name(out_dtype, "out_dtype"),
        dtypes.optional_name(partial_dtype, "partial_dtype"),
        arguments.keep_name(keep),
    )
    options = _core.PlanOptions()
    options.method = arguments.name(method, "method")
    options.partitioner = to_partitioner(partitioner)
    if not (isinstance(passes, str) and passes == "auto"):
        options.passes = arguments.integer(passes, "passes", bits=32)
    if grain is not None:
        options.grain = arguments.integer(grain, "grain")
    options.seed = arguments.seed(seed)
    options.memory_cycle_ratio = arguments.real(memory_cycle_ratio, "memory_cycle_ratio")
    options.tasks_per_tile = arguments.integer(tasks_per_tile, "tasks_per_tile", bits=32)
    options.memory_share = arguments.real(memory_share, "memory_share")
    options.bands = arguments.optional_integer(bands, "bands", bits=32)
    options.size_split = arguments.optional_integer(size_split, "size_split", bits=32)
    options.permute = bool(permute)
    options.effort = arguments.name(effort, "effort")
    machine = to_target(target)._to_core()
    if cache is None:
        return Plan(_core.Plan(problem, machine, options))
    core = arguments.instance(cache, PlanCache, "cache")._core.get(problem, machine, options)
    return cache._handed_out.setdefault(core.identity, Plan(core))


def load_plan(path: PathLike) -> Plan:
    """Reads what `Plan.save` wrote, and validates it. Nothing is planned again."""
    file = to_path(path)
    with naming(file, "read"):
        return Plan(_core.Plan.from_bytes(file.read_bytes(), printable(file)))
