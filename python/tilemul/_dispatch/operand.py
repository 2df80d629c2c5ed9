"""What products and plans need of a sparse matrix."""

from typing import Any, ClassVar, Self

import numpy as np

from tilemul._base import _core, arguments, dtypes
from tilemul._base.arguments import Keep, Sides
from tilemul._base.dtypes import NumPyArray
from tilemul._base.not_an_array import NotAnArray
from tilemul._core import ArgumentError, PatternError
from tilemul._interop import arrays
from tilemul._interop.arrays import HOST, call_for
from tilemul._interop.call import Array, Call, to_core
from tilemul._interop.sparse_formats import register_with_scipy
from tilemul._interop.tensors import is_tensor, is_traced
from tilemul._pattern import Pattern

# A matrix with fewer elements than this stays in the L2 cache.
_FEW_ELEMENTS = 1 << 15


class SparseOperand(NotAnArray):
    """A pattern, values and a flag for the transpose: the base of BlockMatrix."""

    _result_type: ClassVar[type[Any]]
    """The class BlockMatrix. Plans cannot import it, because its `bind` imports them."""

    _unseen: list[Any] | None = None
    """`[values, packed copies]` for values that a conversion made, and that no caller has seen yet.

    All views share this list, and reading `values` clears it. Until then, absent elements are known
    to be zero, so products need not check them. The values cannot change either, so a packed copy
    stays valid.
    """

    def __init__(self, pattern: Pattern, values: Array, *, keep: Keep = None) -> None:
        arguments.keep_name(keep)
        self._pattern = arguments.instance(pattern, Pattern, "pattern")
        self._values = values
        self._transposed = False
        # Two triangles: the one that softmax uses by default, and the one outside which elements
        # are absent. They differ in a matrix that was only constructed with `keep`, or that release
        # 0.1 stored. All views share this list, since writing through any view changes it.
        self._shared_keep: list[Keep] = [keep, None]
        if is_tensor(values) and (is_traced() or values.is_meta):
            # There is no data yet. The operators check it when it comes.
            return
        # Registered here, so that importing tilemul does not import SciPy.
        register_with_scipy(self._result_type)  # type: ignore[arg-type]
        if (call := call_for(values)) is not HOST:
            self._to_core(call)
            return
        if not arrays.is_foreign(values):
            self._values = arrays.as_floats(values, "values")
        elif (array := arrays.as_numpy(values, "values")).dtype not in dtypes.NAMES:
            self._values = arrays.like(arrays.as_floats(array, "values"), values)
        self._to_core()

    def _with_values(self, values: Array, keep: Keep) -> Self:
        """Returns the matrix with other values, which are not checked against the pattern."""
        twin = self.__copy__()
        twin._values, twin._shared_keep = values, [keep, keep]
        return twin

    @property
    def _present(self) -> Pattern:
        """The pattern, without the elements outside a triangle that was kept."""
        cut = self._shared_keep[1]
        return self._pattern if cut is None else self._pattern._triangle(cut)

    def _cut(self) -> Self:
        """Returns the same values on the pattern `_present`."""
        if self._shared_keep[1] is None:
            return self
        twin = self._with_values(self._values, None)
        twin._pattern = self._present
        return twin

    def _mark_written(self, keep: Keep) -> Self:
        self._shared_keep[0] = self._shared_keep[1] = keep
        return self

    @classmethod
    def _from_core(cls, matrix: _core.Matrix, kind: Array = None) -> Self:
        values = arrays.like(dtypes.from_core(matrix.own_values()), kind)
        if type(values) is np.ndarray:
            # The core has checked them.
            register_with_scipy(cls._result_type)  # type: ignore[arg-type]
            result = object.__new__(cls)
            result._pattern, result._values = Pattern(matrix.pattern), values
            result._shared_keep, result._unseen = [None, None], [values, {}]
        else:
            result = cls(Pattern(matrix.pattern), values)
        result._transposed = matrix.transposed
        return result

    def _as_factor(self, values: Any) -> _core.Matrix:
        """The core's matrix for a product. `values` are this matrix's, as the core takes them."""
        if self._shared_keep[1] is not None:
            return _core.Matrix(self._present._core, values, self._transposed)
        cell = self._unseen
        zero_fill = cell is not None and cell[0] is self._values
        return _core.Matrix(self._pattern._core, values, self._transposed, zero_fill)

    def _small_product(self, x: NumPyArray, sparse_first: bool) -> NumPyArray | None:
        """The fast path for plain NumPy operands and a small result. Otherwise it returns None."""
        values, cell = self._values, self._unseen
        if type(values) is not np.ndarray or self._shared_keep[1] is not None or is_traced():
            return None
        zero_fill, transposed = cell is not None and cell[0] is values, self._transposed
        if zero_fill and transposed == sparse_first and values.size >= _FEW_ELEMENTS:
            return None
        return _core.multiply_arrays(  # type: ignore[return-value]
            self._pattern._core, values, transposed, zero_fill, x, sparse_first, np.empty
        )

    def _packed_by_columns(self, matrix: _core.Matrix) -> _core.BoundProduct | None:
        """A packed copy for `w.T @ vector` or `vector @ w`, made on the second such product.

        These products run down the stored columns. With 1x1 blocks, they would otherwise gather
        from all over the values on every call.
        """
        cell, core = self._unseen, self._pattern._core
        if cell is None or cell[0] is not self._values or self._values.ndim != 3:
            return None
        if core.block != (1, 1) or core.num_blocks < _FEW_ELEMENTS or self._shared_keep[1]:
            return None
        kept: dict[bool, _core.BoundProduct | None] = cell[1]
        key = self._transposed
        kept[key] = packed = _core.bind_for_columns(matrix, kept[key]) if key in kept else None
        return packed

    def _numpy_values(self) -> NumPyArray:
        return arrays.as_numpy(self._values, "values")

    def _to_core(self, call: Call = HOST) -> _core.Matrix:
        """The core's matrix for `call`. The default is the host, which copies values from a GPU."""
        values = to_core(call.read(self._values, "values"), "values")
        return _core.Matrix(self._pattern._core, values, self._transposed)

    @property
    def pattern(self) -> Pattern:
        """The pattern as it is stored: `w.T` has the same pattern and values as `w`."""
        return self._pattern

    @property
    def values(self) -> Array:
        """The stored blocks, `[..., num_blocks, *block]`. Writing to them changes the matrix."""
        if self._unseen is not None:
            self._unseen[:] = None, {}
        return self._values

    @property
    def shape(self) -> Sides:
        """The `(rows, cols)` of one matrix, without the axes of batches and groups."""
        rows, cols = self._pattern.shape
        return (cols, rows) if self._transposed else (rows, cols)

    @property
    def dtype(self) -> Any:
        """The type of the values: PyTorch's dtype for a tensor, and otherwise NumPy's."""
        values = self._values
        return (values if is_tensor(values) else call_for(values).read(values, "values")).dtype

    @property
    def device(self) -> Any:
        """The device that holds the values, as their own library names it."""
        return self._values.device

    @property
    def is_transposed(self) -> bool:
        """Whether this matrix is the transpose of what `pattern` and `values` store."""
        return self._transposed

    @property
    def keep(self) -> Keep:
        """The triangle of the stored pattern that `softmax` uses: "lower", "upper" or None.

        `sampled_matmul` and `softmax` set it to the `keep` with which they wrote the values.
        """
        return self._shared_keep[0]

    @property
    def T(self) -> Self:  # noqa: N802
        """The transpose, as a view that shares the pattern and the values."""
        view = self.__copy__()
        view._transposed = not self._transposed
        return view

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin._pattern, twin._values = self._pattern, self._values
        twin._transposed, twin._shared_keep = self._transposed, self._shared_keep
        twin._unseen = self._unseen
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return {
            "pattern": self._pattern,
            "values": self.values,
            "transposed": self._transposed,
            "keep": self.keep,
            # Views that are copied together must still share this list.
            "shared_keep": self._shared_keep,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        SparseOperand.__init__(self, state["pattern"], state["values"], keep=state["keep"])
        self._transposed = state["transposed"]
        self._shared_keep = state.get("shared_keep", self._shared_keep)

    def __repr__(self) -> str:
        transposed = ", transposed" if self._transposed else ""
        return f"BlockMatrix({self._pattern!r}, dtype={self.dtype}{transposed})"


def check_lies_on(matrix: SparseOperand, argument: str, pattern: Pattern, owner: str) -> None:
    if matrix.pattern != pattern:
        raise PatternError(
            f"{argument} has another pattern, {matrix.pattern}, than {owner}, {pattern}"
        )


def check_not_transposed(matrix: SparseOperand, argument: str) -> None:
    if matrix.is_transposed:
        raise ArgumentError(f"{argument} is a transposed matrix; pass the original")
