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
    """Reads what `Plan.save` wrote, and validates it. Nothing is planned again."""
    file = to_path(path)
    with naming(file, "read"):
        return Plan(_core.Plan.from_bytes(file.read_bytes(), printable(file)))
