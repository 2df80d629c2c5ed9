"""Checks one case's contenders, and times them in turns with the machine's peak rate, or limit."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import tilemul as tm
from native import Library
from tilemul._base import dtypes
from tilemul._base.dtypes import NumPyArray
from tilemul._interop import arrays
from tilemul.cli import peers, timing
from tilemul.cli.verify import Reference

OURS = "tilemul"
LIBXSMM = "LIBXSMM"
ONEDNN = "dense, oneDNN"
BOTH = (False, True)
"""S·B and X·Wᵀ, as values of `dense_first`."""
READY_MADE = ("MKL", "Eigen", "PyTorch", "SciPy")
_LIMIT = "limit"


@dataclass(frozen=True)
class Result:
    """Each turn's float32 limit in GFLOP/s, and each contender's seconds.

    Ratios are taken within a turn, since the machine's speed drifts between them.
    """

    name: str
    gigaflop: float
    limits: list[float]
    seconds: dict[str, list[float]]

    def fastest(self, *prefixes: str) -> str | None:
        names = [name for name in self.seconds if name.startswith(prefixes)]
        return max(names, key=self.gflops, default=None)

    def gflops(self, contender: str) -> float:
        return self.gigaflop / float(np.median(self.seconds[contender]))

    def share(self, contender: str = OURS) -> float:
        return self.gigaflop / float(np.median(np.multiply(self.seconds[contender], self.limits)))

    def time_ratio(self, slower: str, faster: str) -> float:
        return float(np.median(np.divide(self.seconds[slower], self.seconds[faster])))

    def speedup(self, *prefixes: str, of: str = OURS) -> float:
        return min(self.time_ratio(name, of) for name in self.seconds if name.startswith(prefixes))


def random_values(shape: tuple[int, ...], dtype: Any = np.float32, seed: int = 0) -> NumPyArray:
    """Random values. A large array starts on a cache line, as a C++ caller's buffer would."""
    values = arrays.empty(shape, np.dtype(dtype))
    values[...] = np.random.default_rng(seed).standard_normal(shape, np.float32)
    return values


def with_values(pattern: tm.Pattern) -> tm.BlockMatrix:
    return tm.BlockMatrix(pattern, random_values((pattern.num_blocks, *pattern.block), seed=1))


def block_name(pattern: tm.Pattern) -> str:
    rows, cols = pattern.block
    return str(rows) if rows == cols else f"{rows}x{cols}"


def files(data: Path, glob: str) -> list[Path]:
    paths = sorted(data.glob(glob))
    if not paths:
        raise tm.Error(f"{data} has no {glob}")
    return paths


def _leanest_block(csr: Any) -> tuple[int, int]:
    """The block for the peers' BSR format, where tilemul itself uses no blocks.

    Of the sizes that are at least half full, this is the one that stores the fewest numbers.
    """
    numbers = {}
    for side in 2, 3, 4, 6, 8, 16:
        if csr.shape[0] % side == csr.shape[1] % side == 0:
            blocked = csr.tobsr((side, side))
            if blocked.data.size <= 2 * csr.nnz:
                numbers[side, side] = blocked.data.size + blocked.indices.size
    return min(numbers, key=numbers.__getitem__, default=(1, 1))


@dataclass
class Bench:
    library: Library
    rounds: int
    results: list[Result] = field(default_factory=list)

    def time(self, name: str, gigaflop: float, contenders: peers.Contenders) -> Result:
        turns = {key: partial(timing.median_seconds, run, 0.03) for key, run in contenders.items()}
        limit = partial(tm.measure_peak_gflops, seconds=0.03)
        seconds = timing.take_turns({_LIMIT: limit, **turns}, self.rounds, budget_seconds=60)
        self.results.append(Result(name, gigaflop, seconds.pop(_LIMIT), seconds))
        return self.results[-1]


class Product:
    """`w @ x`, or `x @ w.T` if `dense_first`. `csr` holds the source's own entries."""

    def __init__(
        self, bench: Bench, w: tm.BlockMatrix, size: int, dense_first: bool = False, csr: Any = None
    ) -> None:
        self.bench, self.w, self.size, self.dense_first = bench, w, size, dense_first
        self.csr = w.to_scipy().tocsr() if csr is None else csr
        cols = w.shape[1]
        self.x = random_values(
            (cols,) if size == 1 else (size, cols) if dense_first else (cols, size), w.dtype
        )
        self._reference = Reference(self.csr, self._as_columns(self.x))
        self.contenders: peers.Contenders = {}
        self.add_native(OURS, "tilemul", w)

    def _as_columns(self, array: NumPyArray) -> NumPyArray:
        return array.T if self.dense_first else array

    def add(self, name: str, run: Any, reference: Reference | None = None) -> None:
        if run is not None:
            (reference or self._reference).error_share(
                name, self._as_columns(arrays.as_numpy(run(), name))
            )
            self.contenders[name] = run

    def bind(self) -> tm.BoundProduct:
        return (
            self.w.T.bind(self.size, "dense_sparse") if self.dense_first else self.w.bind(self.size)
        )

    def add_python(self) -> None:
        # As in a Python program, NumPy aligns the operand, and each call allocates its result.
        x = self.x.copy()
        self.add("Python, bound", partial(self.bind(), x))
        self.add(
            "Python, live", (lambda: x @ self.w.T) if self.dense_first else (lambda: self.w @ x)
        )

    def add_type(self, dtype: str) -> None:
        w, x = self.w.astype(dtype), random_values(self.x.shape, dtypes.DTYPES[dtype])
        run = self.bench.library.product("tilemul", w, x, self.dense_first)
        self.add(dtype, run, Reference(w.to_scipy().tocsr(), self._as_columns(x)))

    def add_ready_made(self) -> None:
        block = self.w.pattern.block
        if block == (1, 1):
            block = _leanest_block(self.csr)
        for name, matrix in peers.formats(self.csr, block).items():
            stored = tm.BlockMatrix.from_scipy(matrix, 1 if name == "CSR" else block)
            for library in "MKL", "Eigen":
                self.add_native(f"{library} {name}", library.lower(), stored)
        columns = self._as_columns(self.x)
        for name, run in (
            peers.scipy_products(self.csr, block, columns)
            | peers.torch_products(self.csr, block, columns)
        ).items():
            self.add(name, (lambda run=run: run().T) if self.dense_first else run)

    def add_native(self, name: str, library: str, w: tm.BlockMatrix) -> None:
        self.add(name, self.bench.library.product(library, w, self.x, self.dense_first))

    def add_libxsmm(self) -> None:
        self.add_native(LIBXSMM, "libxsmm", self.w)

    def add_onednn(self) -> None:
        self.add_native(ONEDNN, "onednn", tm.BlockMatrix.from_scipy(self.csr, 1))

    def add_dense(self) -> None:
        self.add_onednn()
        dense = self.csr.toarray()
        operands = (self.x, dense.T) if self.dense_first else (dense, self.x)
        self.add("dense, NumPy", partial(np.matmul, *operands))
        self.add("dense, PyTorch", partial(torch.matmul, *map(torch.from_numpy, operands)))

    def time(self, name: str) -> Result:
        orientation = "X·Wᵀ" if self.dense_first else "S·B"
        return self.bench.time(
            f"{name}, {orientation}", 2e-9 * self.csr.nnz * self.size, self.contenders
        )


def time_sampled(bench: Bench, pattern: tm.Pattern, inner: int) -> Result:
    a, b = (
        random_values((pattern.shape[0], inner)),
        random_values((inner, pattern.shape[1]), seed=1),
    )
    plan = tm.plan("sampled", pattern, inner)
    out = plan(a, b)
    listed = out.to_scipy().tocoo()
    exact = (a.astype(np.float64) @ b)[listed.row, listed.col]
    bound = inner * np.finfo(np.float32).eps * (abs(a) @ abs(b))[listed.row, listed.col]
    if not np.all(abs(listed.data - exact) <= bound):
        raise tm.Error("the sampled product is wrong")
    name = f"sampled, block {block_name(pattern)}, inner {inner}"
    return bench.time(name, 2e-9 * out.values.size * inner, {OURS: partial(plan, a, b, out)})
