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
    """Wraps an array that the core sent from the ranks' `source`. Collective.

    Some ranks have no `source`, so they all agree on whether the result is a tensor and needs a
    gradient.
    """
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
    """A sparse matrix whose block rows are spread over processes, the *ranks*.

    Make one with `scatter` or `from_local`. In `y = a @ x`, each rank holds the rows `a.columns` of
    `x`, and gets the rows `a.rows` of `y`. In a square matrix these are the same rows, so a result
    can be the next operand. Products run on the CPU, without groups or batches.

    Products, and the methods marked *collective*, must be called by all ranks in the same order.
    Bad input on one rank raises an error on all, and leaves the matrix usable.

    Examples:
        ```python
        # mpirun -n 2 python this.py
        import numpy as np
        from mpi4py import MPI

        import tilemul as tm
        from tilemul.distributed import DistributedMatrix

        comm, w, x = MPI.COMM_WORLD, None, None
        if comm.rank == 0:
            w, x = tm.BlockMatrix.from_dense(np.eye(8), block=2), np.ones(8)
        a = DistributedMatrix.scatter(w, comm)
        y = a.gather_result(a @ a.scatter_operand(x))  # None on all ranks but 0
        ```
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
        """Partitions one rank's matrix, and sends each rank a copy of its rows. Collective.

        Args:
            w: The whole matrix, on the root. On the other ranks it is ignored, and may be None.
            comm: An mpi4py intracommunicator or a `torch.distributed` process group. None is
                PyTorch's default group.
            root: The rank that has `w`. `scatter_operand` and `gather_result` use it too.
            partitioner: How to divide the block rows, as in `tilemul.partition_rows`.
            tolerance: A rank may hold `1 + tolerance` times the mean number of blocks.
            seed: The partitioner's seed.
            threads: The most threads that this rank's products may use.
            **unknown: Any other keyword is an error.

        Returns:
            This rank's part of the matrix.

        Raises:
            ArgumentError: `comm` is not a communicator, the root's `w` is not a BlockMatrix on the
                CPU, or an option is unknown.
            PatternError: The matrix has groups.
        """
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
        """Makes a matrix from rows that the ranks already hold. Collective.

        No rank ever holds the whole matrix.

        Args:
            w: This rank's rows, `[local rows, cols]`, with the column numbers of the whole matrix.
                It may have no rows.
            comm: An mpi4py intracommunicator or a `torch.distributed` process group. None is
                PyTorch's default group.
            block_rows: For each block row of `w`, its number in the whole matrix, in ascending
                order. By default, rank 0 has the first rows, rank 1 the next, and so on.
            block_cols: The block columns whose rows of the dense operand this rank will hold, in
                ascending order. In a square matrix, the default is the rank's own block rows.
                Otherwise, each block column goes to a rank that uses it.
            root: The rank that `scatter_operand` and `gather_result` use.
            threads: The most threads that this rank's products may use.
            **unknown: Any other keyword is an error.

        Returns:
            This rank's part of the matrix.

        Raises:
            ArgumentError: `comm` is not a communicator, `w` is not a BlockMatrix on the CPU, or an
                option is unknown.
            PatternError: The matrix has groups.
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
        # A matrix without values, since the new one's own method would make a reference cycle.
        way_back = cls(core, ranks, None).collect_values
        return cls(core, ranks, _arrived(ranks, core.own_values(), given, way_back))

    @property
    def shape(self) -> Sides:
        """The `(rows, cols)` of the whole matrix."""
        return self._core.shape

    @property
    def local_shape(self) -> Sides:
        """How many rows of a result, and how many of an operand, this rank holds."""
        return self._core.local_shape

    @property
    def rows(self) -> NDArray[np.int64]:
        """The rows of a result that this rank holds, in ascending order."""
        return self._core.rows()

    @property
    def columns(self) -> NDArray[np.int64]:
        """The rows of an operand that this rank holds, in ascending order."""
        return self.T.rows

    @property
    def dtype(self) -> Any:
        """The type of the values: PyTorch's dtype for a tensor, and otherwise NumPy's."""
        values = self._values
        return (values if is_tensor(values) else arrays.as_floats(values, "values")).dtype

    @property
    def values(self) -> Array:
        """This rank's blocks, `[local blocks, *block]`. Later products see changes to them."""
        return self._values

    @property
    def coordinates(self) -> NDArray[np.int64]:
        """The block row and column of each block in `values`, `[local blocks, 2]`.

        They are the same for `T`.
        """
        return self._core.coordinates().reshape(-1, 2)

    @property
    def is_transposed(self) -> bool:
        """Whether this matrix is the transpose of what `values` stores."""
        return self._core.is_transposed

    @property
    def T(self) -> Self:  # noqa: N802
        """The transpose, as a view that shares the values. It swaps `rows` and `columns`."""
        return type(self)(self._core.transposed(), self._ranks, self._values)

    @property
    def bytes_sent(self) -> int:
        """The bytes that this rank sent in the last product with this matrix or a view of it."""
        return self._core.bytes_sent

    def report(self, size: int = 1) -> DistributedReport:
        """Predicts each rank's work and messages for `size` columns. Any rank may call it alone."""
        flat = self._core.report(read(self._values, "values"), arguments.integer(size, "size"))
        return DistributedReport._from_core(flat)

    def with_local_values(self, values: Array) -> Self:
        """Returns a matrix with other blocks in place of `self.values`. They are not copied."""
        return type(self)(self._core, self._ranks, values)

    def with_values(self, values: Array) -> Self:
        """Distributes new values for the same pattern, without partitioning again. Collective.

        Args:
            values: `[num_blocks, *block]`, in the same order and on the same ranks as when the
                matrix was made. After `scatter`, the root gives all of them and the others None.
                After `from_local`, each rank gives its own.

        Returns:
            A matrix with the same distribution and the new values.
        """
        with self._ranks:
            given = None if values is None else read(values, "values")
        return self._placed(self._core.with_values(given), self._ranks, values)

    def collect_values(self, values: Array) -> Array:
        """Sends blocks back to where the matrix came from, undoing `with_values`. Collective.

        Args:
            values: `[local blocks, *block]`, in the order of `self.values`, such as their gradient.

        Returns:
            The blocks that this rank first gave, in that order. After `scatter`, the root gets all
            of them and the others an empty array.
        """
        with self._ranks:
            local = read(values, "the local values")
        return arrays.like(dtypes.from_core(self._core.collect_values(local)), values)

    def scatter_operand(self, x: Array) -> Array:
        """Sends each rank its rows of the root's dense operand. Collective.

        Args:
            x: `[cols]` or `[cols, size]`, on the root. On the other ranks it is ignored.

        Returns:
            The rows `columns` of `x`.
        """
        is_root = self._ranks.rank == self._core.root
        with self._ranks:
            whole = read(x, "the root's operand") if is_root else None
        local = self._core.scatter_operand(whole)
        return _arrived(self._ranks, local, x if is_root else None, self.T.gather_result)

    def gather_result(self, y: Array) -> Array:
        """Assembles a whole result on the root. Collective.

        No gradient can flow back through it, so a backward pass that reaches it raises an
        ArgumentError. Compute the loss on the ranks instead.

        Args:
            y: This rank's rows of the result, `[local rows]` or `[local rows, size]`.

        Returns:
            `[rows]` or `[rows, size]` on the root, and None on the other ranks.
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
        """Computes this rank's rows of `self @ x`. Collective.

        The result is `activation(alpha * (self @ x) + beta * out + bias)`, as in `tilemul.matmul`.
        With tensors it is differentiable, and every rank must run the backward pass.

        Args:
            x: This rank's rows of the operand, `[local_shape[1]]` or `[local_shape[1], size]`.
            out: An array to write this rank's rows of the result to.
            alpha: A real factor for the product.
            beta: A real factor for what `out` holds. If it is 0, `out` is not read.
            bias: `[size]` to add to each row, or `[local_shape[0], 1]` to add to each column.
            activation: "relu", "gelu", "gelu_tanh", "silu" or None.
            out_dtype: The type of the result. By default, that of the operands.

        Returns:
            `out`, or else a new array, `[local_shape[0]]` or `[local_shape[0], size]`.

        Raises:
            ShapeError: Some rank's operand has the wrong shape.
            ArgumentError: Some rank's operand is on a GPU.
        """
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
