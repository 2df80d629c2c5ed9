"""The C++ contenders, called through ctypes."""

import ctypes
import weakref
from collections.abc import Callable
from pathlib import Path

import numpy as np

import tilemul as tm
from tilemul._base import dtypes
from tilemul._base.dtypes import NumPyArray
from tilemul._interop import arrays

_PEERS = ("mkl", "eigen", "libxsmm", "onednn", "onednn_int8")
_NUMBERS = (
    *("rows", "cols", "block", "block_cols", "size"),
    *("dtype", "dense_first", "threads", "mask_words"),
)
_POINTERS = ("masks", "indptr", "indices", "values", "x", "out")


class _Operands(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int32) for name in _NUMBERS] + [
        (name, ctypes.c_void_p) for name in _POINTERS
    ]


class Library:
    def __init__(self, path: Path) -> None:
        self._library = ctypes.CDLL(str(path))
        self.missing = [name for name in _PEERS if not hasattr(self._library, f"make_{name}")]

    def reader(self, words: NumPyArray) -> Callable[[], object]:
        """Reads an array of uint64 on all threads."""
        address, count = ctypes.c_void_p(words.ctypes.data), ctypes.c_int64(words.size)
        return lambda: (self._library.read_words(address, count), words)

    def product(
        self,
        library: str,
        w: tm.BlockMatrix,
        x: NumPyArray,
        dense_first: bool,
        threads: int | None = None,
    ) -> Callable[[], NumPyArray] | None:
        """`w @ x` or `x @ w.T` into one buffer, or None if the library is absent or refuses."""
        if library in self.missing:
            return None
        rows, cols = w.shape
        size = x.size // cols
        out = arrays.empty((*x.shape[:-1], rows) if dense_first else (rows, *x.shape[1:]), x.dtype)
        masks = w.pattern._masks.view(np.uint64)
        held = (masks, w.pattern.indptr.astype(np.int32), w.pattern.indices, w.values, x, out)
        dtype = list(dtypes.NAMES).index(x.dtype)
        numbers = (
            rows,
            cols,
            *w.pattern.block,
            size,
            dtype,
            dense_first,
            threads or tm.info()["threads"],
            masks.size,
        )
        make = getattr(self._library, f"make_{library}")
        make.restype = ctypes.c_void_p
        handle = ctypes.c_void_p(
            make(ctypes.byref(_Operands(*numbers, *(each.ctypes.data for each in held))))
        )
        if not handle:
            return None
        run_product = self._library.run_product

        def run() -> NumPyArray:
            run_product(handle)
            return held[-1]

        weakref.finalize(run, self._library.free_product, handle)
        return run
