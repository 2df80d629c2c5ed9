"""A matrix whose block rows are spread over ranks."""

from collections.abc import Callable
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilemul._base import _core, arguments, dtypes
from tilemul._base.arguments import Activation, Sides
from tilemul._base.dtypes import DTypeLike, NumPyArray
from tilemul._base.not_an_array import NotAnArray
from tilemul._core import ArgumentError
from tilemul._interop import arrays
from tilemul._interop.call import Array, Epilogue
from tilemul._interop.tensors import is_tensor, needs_gradient, to_tensor, untraced
from tilemul._matrix import BlockMatrix
from tilemul._planning.partitioners import Partitioner, to_partitioner
from tilemul.distributed._call import RankCall, on_host, read
from tilemul.distributed._engines import Communicator, Ranks
from tilemul.distributed._report import DistributedReport


def _tracked(source: Array, result: Array, way_back: Callable[[Array], Array]) -> Array:
    from tilemul.distributed._autograd import moved

    return moved(source, result, way_back)


def _arrived(
    ranks: Ranks, array: NumPyArray, source: Array, way_back: Callable[[Array], Array]
) -> Array:
    """Collective: what the core made of the ranks' `source`, which some of them lack."""
    as_tensor, is_tracked = ranks.any(is_tensor(source), needs_gradient(source))
    result = to_tensor(dtypes.from_core(array)) if as_tensor else dtypes.from_core(array)
    return _tracked(source, result, way_back) if is_tracked else result


def _refuse_gradient(_grad: Array) -> NoReturn:
    raise ArgumentError(
        "no gradient can flow back through gather_result, since only the root has its result; "
        "compute the loss on the ranks, or detach it"
    )


def _given(w: Any, argument: str) -> _core.Matrix:
    on_host(arguments.instance(w, BlockMatrix, argument).values, argument)
    matrix: _core.Matrix = w._to_core()
    return matrix


def _optional_list(numbers: ArrayLike | None, argument: str) -> NDArray[np.int64] | None:
    return None if numbers is None else arguments.index_array(numbers, np.int64, argument)


class DistributedMatrix(NotAnArray):
    """Made by `scatter` or `from_local`.

    Each rank holds some rows of an operand (`columns`) and of a result (`rows`). In a square matrix
    they are the same, so a result is the next operand. All ranks must make the collective calls in
    the same order. Bad input on one of them raises on all, and leaves the matrix usable.
    """

    _TO_ARRAY = "no rank holds all of it, so use to_dense() of the matrix that it was made from"

    def __init__(self, core: _core.DistributedMatrix, ranks: Ranks, values: Array) -> None:
        self._core, self._ranks, self._values = core, ranks, values

    @classmethod
    def scatter(
        cls,
        w: BlockMatrix | None,
        comm: Communicator,
        root: int = 0,
        partitioner: Partitioner = "auto",
        *,
        tolerance: float = _core.default_tolerance,
        seed: int = 0,
        threads: int | None = None,
        **unknown: Any,
    ) -> Self:
        """Collective: partitions the root's `w`, and sends each rank a copy of its rows."""
        ranks = Ranks(comm)
        with ranks:
            arguments.refuse_unknown(unknown)
            root = arguments.integer(root, "root", bits=32)
            whole = _given(w, "the root's matrix") if ranks.rank == root else None
            options = (
                to_partitioner("auto" if whole is None else partitioner),
                arguments.real(tolerance, "tolerance"),
                arguments.seed(seed),
                arguments.optional_integer(threads, "threads", bits=32),
            )
        core = _core.DistributedMatrix.scatter(whole, ranks.core, root, *options)
        return cls._placed(core, ranks, None if w is None or whole is None else w.values)

    @classmethod
    def from_local(
        cls,
        w: BlockMatrix,
        comm: Communicator,
        *,
        block_rows: ArrayLike | None = None,
        block_cols: ArrayLike | None = None,
        root: int = 0,
        threads: int | None = None,
        **unknown: Any,
    ) -> Self:
        """Collective: `w` has this rank's rows, which may be none, and all columns.

        `block_rows` says which they are; by default the ranks' rows follow one another.
        `block_cols` says which rows of an operand this rank will hold; by default they follow.
        """
        ranks = Ranks(comm)
        with ranks:
            arguments.refuse_unknown(unknown)
            local = _given(w, "the local matrix")
            options = (
                _optional_list(block_rows, "block_rows"),
                _optional_list(block_cols, "block_cols"),
                arguments.integer(root, "root", bits=32),
                arguments.optional_integer(threads, "threads", bits=32),
            )
        core = _core.DistributedMatrix.from_local(local, ranks.core, *options)
        return cls._placed(core, ranks, w.values)

    @classmethod
    def _placed(cls, core: _core.DistributedMatrix, ranks: Ranks, given: Array) -> Self:
        # Not the new matrix's own method, which would tie its values into a cycle.
        way_back = cls(core, ranks, None).collect_values
        return cls(core, ranks, _arrived(ranks, core.own_values(), given, way_back))

    @property
    def shape(self) -> Sides:
        return self._core.shape

    @property
    def local_shape(self) -> Sides:
        """The rows of a result, and of an operand, on this rank."""
        return self._core.local_shape

    @property
    def rows(self) -> NDArray[np.int64]:
        """Which rows of a result this rank holds, ascending."""
        return self._core.rows()

    @property
    def columns(self) -> NDArray[np.int64]:
        """Which rows of an operand this rank holds, ascending."""
        return self.T.rows

    @property
    def dtype(self) -> Any:
        values = self._values
        return (values if is_tensor(values) else arrays.as_floats(values, "values")).dtype

    @property
    def values(self) -> Array:
        """This rank's blocks, [blocks, block rows, block cols], which each product reads anew."""
        return self._values

    @property
    def coordinates(self) -> NDArray[np.int64]:
        """[blocks, 2]: the block row and column of each of `values`, in the matrix as stored."""
        return self._core.coordinates().reshape(-1, 2)

    @property
    def is_transposed(self) -> bool:
        return self._core.is_transposed

    @property
    def T(self) -> Self:  # noqa: N802
        return type(self)(self._core.transposed(), self._ranks, self._values)

    @property
    def bytes_sent(self) -> int:
        """What this rank put into the messages of the last product on this set-up."""
        return self._core.bytes_sent

    def report(self, size: int = 1) -> DistributedReport:
        """A prediction for all ranks, which any rank can make alone."""
        flat = self._core.report(read(self._values, "values"), arguments.integer(size, "size"))
        return DistributedReport._from_core(flat)

    def with_local_values(self, values: Array) -> Self:
        """The same set-up on blocks in the order of `values`, which are not copied."""
        return type(self)(self._core, self._ranks, values)

    def with_values(self, values: Array) -> Self:
        """Collective: the same set-up with new values, given where and as the first ones were."""
        with self._ranks:
            given = None if values is None else read(values, "values")
        return self._placed(self._core.with_values(given), self._ranks, values)

    def collect_values(self, values: Array) -> Array:
        """Collective: blocks in the order of `values`, back where and as the first were given."""
        with self._ranks:
            local = read(values, "the local values")
        return arrays.like(dtypes.from_core(self._core.collect_values(local)), values)

    def scatter_operand(self, x: Array) -> Array:
        """Collective: this rank's rows of the root's `x`. Elsewhere `x` is ignored."""
        is_root = self._ranks.rank == self._core.root
        with self._ranks:
            whole = read(x, "the root's operand") if is_root else None
        local = self._core.scatter_operand(whole)
        return _arrived(self._ranks, local, x if is_root else None, self.T.gather_result)

    def gather_result(self, y: Array) -> Array:
        """Collective: the whole of `y` on the root, and None elsewhere.

        No gradient can flow back through it, so a backward pass that reaches it is an error.
        """
        with self._ranks:
            local = read(y, "the result")
            is_tracked = needs_gradient(y)
        whole = self._core.gather_result(local)
        if whole is None:
            return None
        result = arrays.like(dtypes.from_core(whole), y)
        return _tracked(y, result, _refuse_gradient) if is_tracked else result

    def matmul(
        self,
        x: Array,
        *,
        out: Array = None,
        alpha: float = 1,
        beta: float = 0,
        bias: Array = None,
        activation: Activation = None,
        out_dtype: DTypeLike = None,
    ) -> Array:
        """Collective: as `tilemul.matmul`, on this rank's rows of `x`, `out` and `bias`."""
        return untraced(self._matmul, x, Epilogue(out, alpha, beta, bias, activation, out_dtype))

    def _matmul(self, x: Array, epilogue: Epilogue) -> Array:
        call = RankCall(self._core, self._ranks)
        if epilogue.out is None and is_tensor(x):
            from tilemul.distributed._autograd import matmul as on_tensors

            return on_tensors(call, self._values, x, epilogue)
        return call.matmul(self._values, x, epilogue)

    def __matmul__(self, x: Array) -> Array:
        return self.matmul(x)

    def __rmatmul__(self, x: Array) -> Array:
        """`x` has this rank's `rows` along its last axis."""
        with self._ranks:
            if not is_tensor(x):
                x = arrays.as_numpy(on_host(x, "the operand"), "the operand")
        return (self.T @ x.T).T if x.ndim == 2 else self.T @ x

    def __reduce__(self) -> NoReturn:
        raise ArgumentError(
            "a DistributedMatrix belongs to running processes; save its values instead"
        )

    def __copy__(self) -> Self:
        return self.with_local_values(self._values)

    def __repr__(self) -> str:
        rows, cols = self.shape
        return (
            f"DistributedMatrix({rows}x{cols}, dtype={self.dtype}, "
            f"{self.local_shape[0]} rows on rank {self._ranks.rank} of {self._ranks.count})"
        )
