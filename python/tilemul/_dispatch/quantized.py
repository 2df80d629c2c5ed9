"""What products and plans need of an int8 matrix."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from tilemul._base import dtypes
from tilemul._base.arguments import Sides
from tilemul._base.dtypes import DTypeLike
from tilemul._base.not_an_array import NotAnArray
from tilemul._core import Quantized
from tilemul._dispatch.operand import SparseOperand
from tilemul._pattern import Pattern


class QuantizedOperand(NotAnArray):
    """A handle to the core's immutable data: the base of QuantizedMatrix."""

    _result_type: ClassVar[type[Any]]
    """The class QuantizedMatrix, which plans cannot import."""

    _core: Quantized
    _pattern: Pattern

    @classmethod
    def _of(cls, core: Quantized, pattern: Pattern | None = None) -> Self:
        matrix = object.__new__(cls)
        matrix._core, matrix._pattern = core, Pattern(core.pattern) if pattern is None else pattern
        return matrix

    @property
    def pattern(self) -> Pattern:
        """The pattern as it is stored: `q.T` has the same pattern, values and scales as `q`."""
        return self._pattern

    @property
    def values(self) -> NDArray[np.int8]:
        """The stored blocks in int8, `[num_blocks, *block]`. Read-only."""
        return self._core.values.reshape(self._pattern.num_blocks, *self._pattern.block)

    @property
    def scales(self) -> NDArray[np.float32]:
        """The factor for the values of each stored row, `[(groups,) rows]`. Read-only."""
        groups = [] if self._pattern.groups is None else [self._pattern.groups]
        return self._core.scales.reshape(*groups, self._pattern.shape[0])

    @property
    def shape(self) -> Sides:
        """The `(rows, cols)` of the matrix, or of one group."""
        rows, cols = self._pattern.shape
        return (cols, rows) if self.is_transposed else (rows, cols)

    @property
    def dtype(self) -> np.dtype[np.int8]:
        """The type of the values, which is always int8."""
        return dtypes.INT8

    @property
    def nbytes(self) -> int:
        """The bytes that the values, the scales and the pattern take together."""
        p = self._pattern
        return sum(
            each.nbytes for each in (self.values, self.scales, p.indptr, p.indices, p._masks)
        )

    @property
    def is_transposed(self) -> bool:
        """Whether this matrix is the transpose of what `pattern` and `values` store."""
        return self._core.is_transposed

    @property
    def T(self) -> Self:  # noqa: N802
        """The transpose, as a view that shares the data."""
        return self._of(self._core.transposed(), self._pattern)

    def dequantize(self, dtype: DTypeLike = "float32") -> Any:
        """Returns a BlockMatrix of `dtype` that holds each value times its row's scale."""
        return SparseOperand._result_type._from_core(self._core.dequantize(dtypes.name_of(dtype)))
