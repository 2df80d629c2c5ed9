"""Planning once, to run many times."""

import weakref
from typing import Any, Literal

import numpy as np

from tilemul import _arguments as arguments
from tilemul import _arrays as arrays
from tilemul import _core
from tilemul._arguments import Activation, Keep
from tilemul._arrays import Array, DTypeLike
from tilemul._bound import BoundProduct
from tilemul._core import ArgumentError
from tilemul._machine import Target, to_target
from tilemul._matrix import BlockMatrix
from tilemul._pattern import Pattern
from tilemul._products import make_store, result_array, run_sampled, split_operands
from tilemul._schedule import Schedule

Op = Literal["sparse_dense", "dense_sparse", "sampled"]


class Plan:
    """A scheduled product: immutable, and safe to run from several threads. Made by `plan`."""

    __slots__ = ("__weakref__", "_core", "_request")

    def __init__(self, core: _core.Plan, request: dict[str, Any]) -> None:
        self._core = core
        # The checked arguments of `plan`, from which an unpickled plan is made again.
        self._request = request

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
        store = make_store(out, alpha, beta, out_dtype, bias, activation, sum_batch)
        if self.op == "sampled":
            lhs = arrays.to_core(arrays.as_numpy(a, "lhs"), "lhs")
            rhs = arrays.to_core(arrays.as_numpy(b, "rhs"), "rhs")
            return run_sampled(
                lambda values: self._core.run_sampled(lhs, rhs, values, store),
                _core.sampled_matmul_shape(
                    lhs.shape, rhs.shape, self.pattern._core, bool(sum_batch)
                ),
                self.pattern,
                self.keep,
                out,
                (out_dtype, self.out_dtype),
                (a, b),
            )
        sparse, operand, sparse_first = split_operands(a, b)
        if sparse_first != (self.op == "sparse_dense"):
            place = "second" if sparse_first else "first"
            raise ArgumentError(f"a {self.op} plan takes the BlockMatrix {place}")
        matrix = sparse._to_core()
        dense = arrays.to_core(arrays.as_numpy(operand, "the dense operand"))
        sources = (operand, sparse.values, bias)
        shape = self._core.result_shape(matrix, dense.shape)
        result = result_array(out, shape, out_dtype, self.out_dtype, sources)
        self._core.run_product(matrix, dense, arrays.to_core(result), store)
        return arrays.like(result, *sources) if out is None else out

    def bind(self, w: BlockMatrix) -> BoundProduct:
        """Packs a copy of the values once. Later changes to `w` do not reach the result."""
        return BoundProduct(self, arguments.instance(w, BlockMatrix, "the sparse operand"))

    @property
    def op(self) -> Op:
        op: Op = self._request["op"]
        return op

    @property
    def pattern(self) -> Pattern:
        pattern: Pattern = self._request["p"]
        return pattern

    @property
    def size(self) -> int:
        return int(self._request["size"])

    @property
    def dtype(self) -> np.dtype[Any]:
        return arrays.DTYPES[self._request["dtype"]]

    @property
    def out_dtype(self) -> np.dtype[Any]:
        return arrays.DTYPES[self._request["out_dtype"] or self._request["dtype"]]

    @property
    def transpose(self) -> bool:
        return bool(self._request["transpose"])

    @property
    def keep(self) -> Keep:
        keep: Keep = self._request["keep"]
        return keep

    @property
    def target(self) -> Target:
        target: Target = self._request["target"]
        return target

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

    def __getstate__(self) -> dict[str, Any]:
        return self._request

    def __setstate__(self, request: dict[str, Any]) -> None:
        again = plan(**request)
        self._core, self._request = again._core, again._request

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
    grain: int | None = None,
    tasks_per_tile: int = 2,
    cache: PlanCache | None = None,
    **unknown: Any,
) -> Plan:
    """Schedules `op` on the pattern `p`, tuned for a free dimension of `size` and correct at any.

    With `transpose`, the sparse operand enters as its transpose, read from the same values.
    """
    arguments.refuse_unknown(unknown)
    request: dict[str, Any] = {
        "op": arguments.name(op, "op"),
        "p": arguments.instance(p, Pattern, "the pattern"),
        "size": arguments.integer(size, "size"),
        "dtype": arrays.NAMES[arrays.to_dtype(dtype, "dtype")],
        "transpose": bool(transpose),
        "out_dtype": arrays.optional_name(out_dtype, "out_dtype"),
        "partial_dtype": arrays.optional_name(partial_dtype, "partial_dtype"),
        "keep": keep,
        "target": to_target(target),
        "method": arguments.name(method, "method"),
        "grain": arguments.optional_integer(grain, "grain"),
        "tasks_per_tile": arguments.integer(tasks_per_tile, "tasks_per_tile", bits=32),
    }
    problem = _core.Problem(
        request["op"],
        p._core,
        request["size"],
        request["dtype"],
        request["transpose"],
        request["out_dtype"],
        request["partial_dtype"],
        arguments.keep_name(keep),
    )
    machine = request["target"]._to_core()
    options = _core.PlanOptions(request["method"], request["grain"], request["tasks_per_tile"])
    if cache is None:
        return Plan(_core.Plan(problem, machine, options), request)
    core = arguments.instance(cache, PlanCache, "cache")._core.get(problem, machine, options)
    return cache._handed_out.setdefault(core.identity, Plan(core, request))
