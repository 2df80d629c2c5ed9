"""Checking a result before it is timed."""

from typing import Any

import ml_dtypes
import numpy as np

from tilemul import Error
from tilemul._base.dtypes import NumPyArray


class Reference:
    """A product in float64, and the error that rounding allows for each of its elements."""

    def __init__(self, csr: Any, x: NumPyArray) -> None:
        self._type = np.complex128 if x.dtype.kind == "c" else np.float64
        wide, operand = csr.astype(self._type), x.astype(self._type)
        self._exact = wide @ operand
        terms = np.diff(wide.indptr).reshape(-1, *[1] * (x.ndim - 1))
        # The real and the imaginary part of a complex product each have two terms.
        terms = terms * (2 if x.dtype.kind == "c" else 1)
        with np.errstate(over="ignore"):
            self._magnitude = (terms + 1) * (abs(wide) @ np.abs(operand))
        # In int8, an element of the operand is off by at most half its column's quantisation step.
        ranges = operand.real.max(axis=0, initial=0) - operand.real.min(axis=0, initial=0)
        self._slack = abs(wide).sum(axis=1), ranges / 500

    def error_share(self, name: str, result: NumPyArray, *, is_int8: bool = False) -> float:
        """The worst error as a share of its bound. Raises an error if that share is above 1."""
        stored = ml_dtypes.finfo(result.dtype)  # type: ignore[no-untyped-call, unused-ignore]
        summed = np.finfo(np.float64 if stored.bits == 64 else np.float32)
        # One roundoff for each term of the sum, here and in the reference, and one to store it.
        bound = summed.eps * self._magnitude + float(stored.eps) * abs(self._exact)
        bound = bound + float(stored.tiny) + (np.multiply.outer(*self._slack) if is_int8 else 0)
        wide = result.astype(self._type)
        if np.isinf(wide).any():
            raise Error(f"the result is too large for {result.dtype}, so it cannot be checked")
        share = float(np.max(abs(wide - self._exact) / bound, initial=0))
        if not share <= 1:
            raise Error(
                f"{name} gave a wrong result: its error is {share:.3g} times what rounding allows"
            )
        return share
