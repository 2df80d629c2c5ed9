"""Block-sparse matrix products whose time falls with density."""

from tilemul._bound import BoundProduct
from tilemul._core import (
    ArgumentError,
    DTypeError,
    Error,
    FileError,
    PatternError,
    ScheduleError,
    ShapeError,
)
from tilemul._core import version as __version__
from tilemul._files import read, write
from tilemul._machine import Target, info, measure_peak_gflops
from tilemul._matrix import BlockMatrix
from tilemul._pattern import Pattern
from tilemul._plan import Plan, PlanCache, plan
from tilemul._products import matmul, sampled_matmul
from tilemul._schedule import Schedule

__all__ = [
    "ArgumentError",
    "BlockMatrix",
    "BoundProduct",
    "DTypeError",
    "Error",
    "FileError",
    "Pattern",
    "PatternError",
    "Plan",
    "PlanCache",
    "Schedule",
    "ScheduleError",
    "ShapeError",
    "Target",
    "__version__",
    "info",
    "matmul",
    "measure_peak_gflops",
    "plan",
    "read",
    "sampled_matmul",
    "write",
]

# Pickles name a class by its module, and only this one is promised to stay.
for _public in (BlockMatrix, BoundProduct, Pattern, Plan, PlanCache, Schedule, Target):
    _public.__module__ = __name__
