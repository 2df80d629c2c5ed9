"""Block-sparse matrix products whose time falls with density."""

from tilemul import patterns
from tilemul._algebra.product import SparseProduct, plan_sparse_product
from tilemul._base import pickles as _pickles
from tilemul._core import (
    ArgumentError,
    CapacityError,
    DeviceError,
    DTypeError,
    Error,
    FileError,
    PatternError,
    ScheduleError,
    ShapeError,
)
from tilemul._core import version as __version__
from tilemul._dispatch.products import matmul
from tilemul._io.files import read, write
from tilemul._matrix import BlockMatrix
from tilemul._ops.attention import attention
from tilemul._ops.grouped import grouped_matmul
from tilemul._ops.sampled import sampled_matmul
from tilemul._ops.selection import select_blocks
from tilemul._ops.softmax import softmax, softmax_grad
from tilemul._pattern import Pattern
from tilemul._planning.hypergraph import Hypergraph
from tilemul._planning.partitioners import partition_rows
from tilemul._planning.plan import BoundProduct, Plan
from tilemul._planning.planner import PlanCache, load_plan, plan
from tilemul._planning.schedule import Schedule
from tilemul._planning.targets import Chip, Target, info, measure_peak_gflops
from tilemul._quantized import QuantizedMatrix
from tilemul._report.report import Report

__all__ = [
    "ArgumentError",
    "BlockMatrix",
    "BoundProduct",
    "CapacityError",
    "Chip",
    "DTypeError",
    "DeviceError",
    "Error",
    "FileError",
    "Hypergraph",
    "Pattern",
    "PatternError",
    "Plan",
    "PlanCache",
    "QuantizedMatrix",
    "Report",
    "Schedule",
    "ScheduleError",
    "ShapeError",
    "SparseProduct",
    "Target",
    "__version__",
    "attention",
    "grouped_matmul",
    "info",
    "load_plan",
    "matmul",
    "measure_peak_gflops",
    "partition_rows",
    "patterns",
    "plan",
    "plan_sparse_product",
    "read",
    "sampled_matmul",
    "select_blocks",
    "softmax",
    "softmax_grad",
    "write",
]

_pickles.publish(
    __name__,
    formerly={
        "_attention": ["attention"],
        "_files": ["read", "write"],
        "_machine": ["info", "measure_peak_gflops"],
        "_partition": ["partition_rows"],
        "_plan": ["load_plan", "plan"],
        "_products": ["matmul", "sampled_matmul"],
        "_softmax": ["softmax", "softmax_grad"],
    },
)
