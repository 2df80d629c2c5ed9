"""Making, caching and loading plans."""

import weakref
from typing import Any, Literal, cast

from tilemul._base import _core, arguments, dtypes
from tilemul._base.arguments import Effort, Keep
from tilemul._base.dtypes import DTypeLike
from tilemul._base.storage import PathLike, naming, printable, to_path
from tilemul._core import ArgumentError
from tilemul._pattern import Pattern
from tilemul._planning.partitioners import Partitioner, to_partitioner
from tilemul._planning.plan import Op, Plan
from tilemul._planning.targets import Target, to_target

DEFAULTS = _core.PlanOptions()
_EFFORT = cast(Effort, DEFAULTS.effort)


class PlanCache:
    """Keeps the most recently used plans, so that `tilemul.plan` need not make them again.

    A plan is reused only if its pattern, type, target and options all match. `len(cache)` is the
    number of plans in it. Several threads may share a cache.

    Args:
        n: The most plans to keep.

    Raises:
        ArgumentError: `n` is less than 1.

    Examples:
        >>> cache = tm.PlanCache(16)
        >>> p = tm.Pattern.random((16, 16), block=4, density=0.5)
        >>> first = tm.plan("sparse_dense", p, cache=cache)
        >>> tm.plan("sparse_dense", p, cache=cache) is first
        True
        >>> cache.hits, cache.misses
        (1, 1)
    """

    def __init__(self, n: int = 128) -> None:
        if arguments.integer(n, "n") < 1:
            raise ArgumentError(f"the cache's capacity is {n}; it must be at least 1")
        self._core = _core.PlanCache(n)
        # Lets a hit return the same Plan object that the caller already has.
        self._handed_out: weakref.WeakValueDictionary[int, Plan] = weakref.WeakValueDictionary()

    @property
    def capacity(self) -> int:
        """The most plans that the cache keeps."""
        return self._core.capacity

    @property
    def hits(self) -> int:
        """How many requests found their plan in the cache."""
        return self._core.hits

    @property
    def misses(self) -> int:
        """How many requests had to make a new plan."""
        return self._core.misses

    def clear(self) -> None:
        """Drops all plans, and sets `hits` and `misses` to zero."""
        self._core.clear()

    def __len__(self) -> int:
        return self._core.plans

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.capacity,)


def plan(
    op: Op,
    p: Pattern,
    size: int = _core.default_size,
    dtype: DTypeLike = "float32",
    *,
    transpose: bool = False,
    out_dtype: DTypeLike = None,
    partial_dtype: DTypeLike = None,
    keep: Keep = None,
    target: Target | str = "cpu",
    method: str = DEFAULTS.method,
    partitioner: Partitioner = "auto",
    passes: int | Literal["auto"] = "auto",
    grain: int | None = None,
    seed: int = DEFAULTS.seed,
    cache: PlanCache | None = None,
    memory_cycle_ratio: float = DEFAULTS.memory_cycle_ratio,
    tasks_per_tile: int = DEFAULTS.tasks_per_tile,
    memory_share: float = DEFAULTS.memory_share,
    bands: int | None = None,
    size_split: int | None = None,
    permute: bool = DEFAULTS.permute,
    effort: Effort = _EFFORT,
    **unknown: Any,
) -> Plan:
    """Prepares a product for one pattern, to run it many times.

    `@` and `matmul` make and cache plans by themselves. Call this to choose the options, to save a
    plan, or to study one for a modelled chip.

    A plan divides the work among the target's *tiles*, which on a CPU are threads. The *free
    dimension* is the one that the pattern does not fix: the columns of `x` in `w @ x`, its rows in
    `x @ w`, or the summed dimension of a sampled product.

    Args:
        op: "sparse_dense" for `w @ x`, "dense_sparse" for `x @ w`, or "sampled" for
            `sampled_matmul`.
        p: The pattern of the sparse operand, or of a sampled product's result.
        size: The length of the free dimension. The plan is tuned for it, and correct at any.
        dtype: The type of the operands, or "int8" for a QuantizedMatrix.
        transpose: Whether the plan takes `w` and multiplies by `w.T`, without a transposed copy.
        out_dtype: The type of the result. By default, that of the operands. For "int8", float32.
        partial_dtype: The type that stores partial sums, where several tiles share a row. By
            default, the type of the sums. For float16 or bfloat16 operands, choosing their type
            halves that memory, but rounds more.
        keep: For a sampled product, "lower" or "upper" computes only that triangle.
        target: The machine: "cpu", "cuda", "cuda:1" and so on, "ipu-mk1", "ipu-mk2" or a `Target`.
        method: How to divide the work: "rows", "strip", "stripv0", "block", "block-naive",
            "block-group2" or "static". "auto" is "rows" on a CPU or a GPU. On a modelled chip it
            takes the method with the lowest estimated time that fits in memory.
        partitioner: How to group work that shares inputs, for "strip", "stripv0", "block", "rows"
            on a GPU, and `effort="measure"`. It takes the names and functions that `partition_rows`
            does.
        passes: The number of slices that run one after another, to need less memory. "auto" takes
            the fewest that fit.
        grain: The free dimension is cut only at multiples of this. By default, 16.
        seed: The partitioner's seed. The same seed gives the same plan.
        cache: A `PlanCache` that is searched first, and that keeps a new plan.
        memory_cycle_ratio: What "block" balances, from 0 for only work to 1 for only memory.
        tasks_per_tile: How many tasks "rows", "block" and "block-naive" aim to give each tile.
        memory_share: For "static", the share of a tile's memory that copies and partial sums may
            take.
        bands: For "static", how many bands the columns are cut into. For "rows" on a GPU, how many
            bands the block rows are cut into. By default the method searches for the best.
        size_split: For "static", how many pieces the free dimension is cut into. By default it
            searches for the best.
        permute: For "static", whether nearly empty rows and columns may move to the end.
        effort: "estimate" follows a cost model, and times nothing. "measure" times the alternatives
            on this CPU, which takes some hundreds of runs, and keeps the fastest.
        **unknown: Any other keyword is an error.

    Returns:
        A plan to call with the two operands, in the order in which the product is written.

    Raises:
        ArgumentError: An option is unknown or out of range.
        DTypeError: A type is unsupported.
        CapacityError: The plan does not fit in a modelled chip's tiles. The error's `needed_bytes`
            is a tile size that would do.
        DeviceError: The target is a GPU, and none can be used.

    Examples:
        >>> p = tm.Pattern.random((32, 64), block=16, density=0.5)
        >>> w = tm.BlockMatrix(p, np.ones((p.num_blocks, 16, 16), np.float32))
        >>> plan = tm.plan("dense_sparse", p, size=8, transpose=True)
        >>> plan(np.ones((8, 64), np.float32), w).shape  # x @ w.T
        (8, 32)
    """
    arguments.refuse_unknown(unknown)
    problem = _core.Problem(
        arguments.name(op, "op"),
        arguments.instance(p, Pattern, "the pattern")._core,
        arguments.integer(size, "size"),
        dtypes.planned_name(dtype),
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
    """Reads a plan that `Plan.save` wrote, and validates it. Nothing is planned again.

    The plan uses the instruction set of this machine, unless its target named one. A plan for a GPU
    loads only where there is one.

    Args:
        path: The file.

    Returns:
        The plan, with its pattern.

    Raises:
        FileError: The file is missing or damaged, or is not a plan.

    Examples:
        >>> p = tm.Pattern.random((16, 16), block=4, density=0.5)
        >>> tm.plan("sparse_dense", p).save("layer.plan")
        >>> tm.load_plan("layer.plan").pattern == p
        True
    """
    file = to_path(path)
    with naming(file, "read"):
        return Plan(_core.Plan.from_bytes(file.read_bytes(), printable(file)))
