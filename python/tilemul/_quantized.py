"""QuantizedMatrix: a pattern with int8 values."""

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
    """An immutable block-sparse matrix of int8 values, with a float32 scale for each row.

    Usually you get one from `BlockMatrix.quantize`. Multiply it with `@` or `matmul`, on the CPU. A
    product takes floats, rounds them to 8 bits as it reads them, and returns floats.

    Args:
        pattern: Which elements exist.
        values: int8, `[num_blocks, *pattern.block]`. They are copied.
        scales: `[(groups,) rows]`. An element is its value times the scale of its row.

    Raises:
        DTypeError: `values` is not int8.
        ShapeError: `values` or `scales` does not fit the pattern.

    Examples:
        >>> q = tm.BlockMatrix.from_dense(np.eye(4), block=4).quantize()
        >>> x = np.array([[1, 2, 3, 4]], np.float32)
        >>> np.allclose(x @ q.T, x, atol=0.02)
        True
    """

    _TO_ARRAY = "use dequantize().to_dense() for the whole matrix, or values for its stored blocks"

    def __init__(self, pattern: Pattern, values: Array, scales: Array) -> None:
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
        """Stacks matrices one below the other, so that one product serves several layers.

        If the layers share an input, as attention's query, key and value layers do, that input is
        then quantised and packed only once.

        Args:
            parts: Matrices with the same block and number of columns, without groups and not
                transposed. In all but the last, the block's height must divide the rows.

        Returns:
            A matrix with the rows of all the parts, in their order.

        Raises:
            ShapeError: The parts do not meet those conditions.
            ArgumentError: There are no parts.

        Examples:
            >>> q = tm.BlockMatrix.from_dense(np.eye(4), block=4).quantize()
            >>> tm.QuantizedMatrix.concatenate([q, q, q]).shape
            (12, 4)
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
