"""A pattern with int8 values."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from tilemul._base import _core, arguments, dtypes
from tilemul._core import DTypeError, ShapeError
from tilemul._dispatch.quantized import QuantizedOperand
from tilemul._interop import arrays
from tilemul._interop.call import Array
from tilemul._pattern import Pattern
from tilemul._planning.operators import Operators


class QuantizedMatrix(Operators, QuantizedOperand):
    """int8 values with a float32 scale for each row, as `BlockMatrix.quantize` makes them.

    It is immutable, and multiplies on the CPU. A product takes floats, quantises them as it goes,
    and returns floats.
    """

    _TO_ARRAY = "use dequantize().to_dense() for the whole matrix, or values for its stored blocks"

    def __init__(self, pattern: Pattern, values: Array, scales: Array) -> None:
        """Copies int8 `values`, [num_blocks, *block], and `scales`, [(groups,) rows]."""
        self._pattern = p = arguments.instance(pattern, Pattern, "pattern")
        integers = arrays.as_numpy(values, "values")
        floats = dtypes.rounded(arrays.as_floats(scales, "scales"), dtypes.DTYPES["float32"])
        if integers.dtype != np.int8:
            raise DTypeError(f"values has dtype {integers.dtype}; expected int8")
        for name, array, shape in (
            ("values", integers, (p.num_blocks, *p.block)),
            ("scales", floats, (p.shape[0],) if p.groups is None else (p.groups, p.shape[0])),
        ):
            if array.shape != shape:
                raise ShapeError(f"{name} has shape {array.shape}; the pattern needs {shape}")
        self._core = _core.Quantized(p._core, integers.ravel(), floats.ravel())

    @classmethod
    def concatenate(cls, parts: Iterable["QuantizedMatrix"]) -> Self:
        """The rows of all, one below the other, so that one product serves several layers.

        Their input is then quantised and packed once. All have one block and width, and no groups;
        and only the last may end in a ragged block row.
        """
        cores = [arguments.instance(each, QuantizedMatrix, "a part")._core for each in parts]
        return cls._of(_core.Quantized.concatenate(cores))

    def __getstate__(self) -> dict[str, Any]:
        stored = {"pattern": self._pattern, "values": self.values, "scales": self.scales}
        return stored | {"transposed": self.is_transposed}

    def __setstate__(self, state: dict[str, Any]) -> None:
        QuantizedMatrix.__init__(self, state["pattern"], state["values"], state["scales"])
        if state["transposed"]:
            self._core = self._core.transposed()

    def __repr__(self) -> str:
        return f"QuantizedMatrix({self._pattern!r}{', transposed' if self.is_transposed else ''})"


QuantizedOperand._result_type = QuantizedMatrix
