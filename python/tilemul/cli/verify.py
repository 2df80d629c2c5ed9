"""Checking a result before it is timed."""

from typing import Any

import ml_dtypes
import numpy as np

from tilemul import Error
from tilemul._base.dtypes import NumPyArray


class Reference:
    """A product in float64, and the error that rounding allows for each of its elements."""

    def __init__(self, csr: Any, x: NumPyArray) -> None:
        wide, operand = csr.astype(np.float64), x.astype(np.float64)
        self._exact = wide @ operand
        terms = np.diff(wide.indptr).reshape(-1, *[1] * (x.ndim - 1))
        with np.errstate(over="ignore"):
            self._magnitude = (terms + 1) * (abs(wide) @ abs(operand))
        # In int8, an element of the operand errs by at most half a step of its column.
        ranges = operand.max(axis=0, initial=0) - operand.min(axis=0, initial=0)
        self._slack = abs(wide).sum(axis=1), ranges / 500

    def error_share(self, name: str, result: NumPyArray, *, is_int8: bool = False) -> float:
        """The worst error as a share of its bound. An error if that is over 1."""
        stored = ml_dtypes.finfo(result.dtype)  # type: ignore[no-untyped-call, unused-ignore]
        summed = np.finfo(np.float64 if result.dtype == np.float64 else np.float32)
        # One roundoff for each term of the sum, here and in the reference, and one to store it.
        bound = summed.eps * self._magnitude + float(stored.eps) * abs(self._exact)
        bound = bound + float(stored.tiny) + (np.multiply.outer(*self._slack) if is_int8 else 0)
        wide = result.astype(np.float64)
        if np.isinf(wide).any():
            raise Error(f"the result is too large for {result.dtype}, so it cannot be checked")
        share = float(np.max(abs(wide - self._exact) / bound, initial=0))
        if not share <= 1:
            raise Error(
                f"{name} gave a wrong result: its error is {share:.3g} times what rounding allows"
            )
        return share
