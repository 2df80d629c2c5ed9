"""A pattern with values."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, Self

import tilemul
from tilemul import _arguments as arguments
from tilemul import _arrays as arrays
from tilemul import _core, _sparse_formats
from tilemul import _dtypes as dtypes
from tilemul._arguments import BlockOrAuto, Keep, Sides
from tilemul._arrays import Array
from tilemul._cuda import device_of
from tilemul._dtypes import DTypeLike, NumPyArray
from tilemul._not_an_array import NotAnArray
from tilemul._pattern import Pattern
from tilemul._places import HOST, Place, place_of, to_core
from tilemul._torch_function import TorchFunction

if TYPE_CHECKING:
    from tilemul._bound import BoundProduct


def _gradients() -> ModuleType:
    return importlib.import_module("tilemul.torch._conversions")


class BlockMatrix(NotAnArray):
    """A pattern and its values, [..., num_blocks, block rows, block cols], which are not copied.

    Products read the values anew on every call. The padding of edge blocks is ignored.
    """

    _TO_ARRAY = "use to_dense() for the whole matrix, or values for its stored blocks"

    def __init__(self, pattern: Pattern, values: Array, *, keep: Keep = None) -> None:
        arguments.keep_name(keep)
        self._pattern = arguments.instance(pattern, Pattern, "pattern")
        self._values = values
        self._transposed = False
        # One cell for all views of these values, since writing to any of them changes it.
        self._shared_keep = [keep]
        if arrays.is_tensor(values) and (arrays.is_traced() or values.is_meta):
            # There is no data yet. The operators check it when it comes.
            return
        if (place := place_of(values)) is not HOST:
            self._to_core(place)
            return
        if not arrays.is_foreign(values):
            self._values = arrays.as_floats(values, "values")
        elif (array := arrays.as_numpy(values, "values")).dtype not in dtypes.NAMES:
            self._values = arrays.like(arrays.as_floats(array, "values"), values)
        self._to_core()

    def _with_values(self, values: Array, keep: Keep) -> Self:
        """For values that are known to fit."""
        twin = self.__copy__()
        twin._values, twin._shared_keep = values, [keep]
        return twin

    @property
    def _keep(self) -> Keep:
        return self._shared_keep[0]

    @_keep.setter
    def _keep(self, keep: Keep) -> None:
        self._shared_keep[0] = keep

    @classmethod
    def _from_core(cls, matrix: _core.Matrix, kind: Array = None, keep: Keep = None) -> Self:
        values = arrays.like(dtypes.from_core(matrix.own_values()), kind)
        result = cls(Pattern(matrix.pattern), values, keep=keep)
        result._transposed = matrix.transposed
        return result

    def _numpy_values(self) -> NumPyArray:
        return arrays.as_numpy(self._values, "values")

    def _to_core(self, place: Place = HOST) -> _core.Matrix:
        """By default on the host, to which values on a GPU are copied."""
        values = to_core(place.read(self._values, "values"), "values")
        return _core.Matrix(self._pattern._core, values, self._transposed)

    @classmethod
    def from_dense(
        cls,
        a: Array,
        block: BlockOrAuto = "auto",
        *,
        size: int | None = None,
        dtype: DTypeLike = None,
    ) -> Self:
        """Keeps each block of `a`, [rows, cols] or [groups, rows, cols], that is not all zeros.

        Values are rounded only to a `dtype` that is named. Otherwise integers become float64, and
        one that would change is an error.
        """
        dense = arrays.as_floats(a, "the dense matrix", rounds=dtype is not None)
        sides = arguments.block_or_auto(block)
        if sides is None:
            matrix = cls._from_source(_sparse_formats.from_dense(dense), block, size, dtype, a)
        else:
            core = _core.Matrix.from_dense(dtypes.to_core(dense), sides)
            matrix = cls._from_core(_sparse_formats.in_dtype(core, dtype), a)
        if arrays.needs_gradient(a):
            matrix._values = _gradients().from_dense(a, matrix)
        return matrix

    @classmethod
    def from_scipy(
        cls,
        a: Any,
        block: BlockOrAuto = "auto",
        *,
        size: int | None = None,
        dtype: DTypeLike = None,
    ) -> Self:
        """Sorts, sums repeats and keeps explicit zeros. `dtype` is as in `from_dense`.

        "auto" keeps the block of a BSR array, and otherwise takes the one with the least predicted
        time, for products of `size` columns if that is given.
        """
        source = _sparse_formats.from_scipy(a, rounds=dtype is not None)
        return cls._from_source(source, block, size, dtype, None)

    @classmethod
    def from_torch(
        cls,
        a: Any,
        block: BlockOrAuto = "auto",
        *,
        size: int | None = None,
        dtype: DTypeLike = None,
    ) -> Self:
        """As `from_scipy`, for a sparse tensor. The values are a new tensor, outside autograd."""
        source = _sparse_formats.from_torch(a, rounds=dtype is not None)
        return cls._from_source(source, block, size, dtype, a.detach())

    @classmethod
    def _from_source(
        cls,
        source: _sparse_formats.Source,
        block: BlockOrAuto,
        size: int | None,
        dtype: DTypeLike,
        kind: Array,
    ) -> Self:
        name = dtypes.optional_name(dtype, "dtype")
        sides = source.block_for(
            arguments.block_or_auto(block), name, arguments.optional_integer(size, "size")
        )
        return cls._from_core(source.to_matrix(sides, name), kind)

    @property
    def pattern(self) -> Pattern:
        """As stored: a transposed matrix has the pattern and values of its original."""
        return self._pattern

    @property
    def values(self) -> Array:
        return self._values

    @property
    def shape(self) -> Sides:
        rows, cols = self._pattern.shape
        return (cols, rows) if self._transposed else (rows, cols)

    @property
    def dtype(self) -> Any:
        """PyTorch's dtype if the values are a tensor, and otherwise NumPy's."""
        values = self._values
        return (
            values if arrays.is_tensor(values) else place_of(values).read(values, "values")
        ).dtype

    @property
    def device(self) -> Any:
        return self._values.device

    @property
    def is_transposed(self) -> bool:
        return self._transposed

    @property
    def keep(self) -> Keep:
        """The triangle of the stored pattern that was kept when the values were last computed."""
        return self._keep

    @property
    def T(self) -> Self:  # noqa: N802
        view = self.__copy__()
        view._transposed = not self._transposed
        return view

    def astype(self, dtype: DTypeLike) -> Self:
        """A copy, with each value rounded once."""
        return self._copy(self._to_core().astype(dtypes.NAMES[dtypes.to_dtype(dtype, "dtype")]))

    def with_pattern(self, pattern: Pattern) -> Self:
        """A copy on another pattern of the same shape and block. New blocks are zero."""
        moved = self._to_core().with_pattern(arguments.instance(pattern, Pattern, "pattern")._core)
        return self._copy(moved)

    def _copy(self, core: _core.Matrix) -> Self:
        matrix = self._from_core(core, self._values, self.keep)
        if arrays.needs_gradient(self._values):
            matrix._values = _gradients().copied(self, matrix)
        return matrix

    def diagonal(self) -> Array:
        found = arrays.like(dtypes.from_core(self._to_core().diagonal()), self._values)
        return _gradients().diagonal(self, found) if arrays.needs_gradient(self._values) else found

    def to_dense(self) -> Array:
        """[..., (groups,) rows, cols], of the kind of array that `values` is."""
        dense = arrays.like(dtypes.from_core(self._to_core().to_dense()), self._values)
        return _gradients().to_dense(self, dense) if arrays.needs_gradient(self._values) else dense

    def to_scipy(self) -> Any:
        """A copy: BSR where the block divides the shape, otherwise CSR. Halves become float32."""
        return _sparse_formats.to_scipy(self._to_core(), self._numpy_values())

    def to_torch(self) -> Any:
        """A copy: BSR where the block divides the shape, otherwise CSR."""
        tensor = _sparse_formats.to_torch(self._to_core(), self._numpy_values())
        return tensor.to(self._values.device) if arrays.is_tensor(self._values) else tensor

    def bind(
        self,
        size: int = 1,
        op: Literal["sparse_dense", "dense_sparse"] = "sparse_dense",
        **options: Any,
    ) -> "BoundProduct":
        """Plans `self @ x` or `x @ self` with the options of `plan`, and packs the values.

        The target is by default where the values are.
        """
        device = device_of(self._values)
        target = "cpu" if device is None else f"cuda:{device}"
        # The plan does the transposing, unless the caller has a word on that too.
        operand = self.T if self._transposed and "transpose" not in options else self
        options = {"dtype": self.dtype, "transpose": self._transposed, "target": target, **options}
        return tilemul.plan(op, self._pattern, size=size, **options).bind(operand)

    def __matmul__(self, dense: Array) -> Array:
        return tilemul.matmul(self, dense)

    def __rmatmul__(self, dense: Array) -> Array:
        return tilemul.matmul(dense, self)

    @TorchFunction
    def __torch_function__(
        cls: Any, /, function: Any, _types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        """Its presence also keeps PyTorch's fused layers from reading this as a dense weight."""
        from tilemul.torch import _functions

        return _functions.torch_function(function, args, kwargs or {})

    def matvec(self, x: Array) -> Array:
        """`self @ x`, under the name that SciPy's solvers use."""
        return self @ x

    def rmatvec(self, x: Array) -> Array:
        return self.T @ x

    matmat = matvec
    rmatmat = rmatvec

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin._pattern, twin._values = self._pattern, self._values
        twin._transposed, twin._shared_keep = self._transposed, self._shared_keep
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return {
            "pattern": self._pattern,
            "values": self._values,
            "transposed": self._transposed,
            "keep": self.keep,
            # So that views which are copied together still share it.
            "shared_keep": self._shared_keep,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        BlockMatrix.__init__(self, state["pattern"], state["values"], keep=state["keep"])
        self._transposed = state["transposed"]
        self._shared_keep = state.get("shared_keep", self._shared_keep)

    def __repr__(self) -> str:
        transposed = ", transposed" if self._transposed else ""
        return f"BlockMatrix({self._pattern!r}, dtype={self.dtype}{transposed})"
