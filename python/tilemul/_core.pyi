import enum
from collections.abc import Callable
from io import BufferedIOBase
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Array = NDArray[Any]
_Operand: TypeAlias = _Array | CudaView
_Sides = tuple[int, int]
_Shape = tuple[int, ...]
_Chip = tuple[str, int | None, float, float, float, float, int]
_Graph = tuple[_Array, _Array, _Array, _Array]

version: str
unlimited: int

class Error(ValueError): ...
class ShapeError(Error): ...
class DTypeError(Error): ...
class PatternError(Error): ...
class ArgumentError(Error): ...
class ScheduleError(Error): ...
class DeviceError(Error): ...
class FileError(Error): ...

class CapacityError(Error):
    needed_bytes: int

class CudaView:
    address: int
    dtype: str
    shape: _Shape
    strides: _Shape
    def __init__(
        self, address: int, dtype: str, shape: _Shape, strides: _Shape, device: int, stream: int, /
    ) -> None: ...
    @property
    def is_read_only(self) -> bool: ...
    @staticmethod
    def from_capsule(capsule: object, stream: int, /) -> CudaView | None: ...

class Pattern:
    shape: _Sides
    block: _Sides
    grid: _Sides
    groups: int | None
    num_blocks: int
    density: float
    hash: int
    indptr: NDArray[np.int64]
    indices: NDArray[np.int32]
    @staticmethod
    def from_bsr(
        indptr: _Array, indices: _Array, block: _Sides, shape: _Sides, groups: int | None, /
    ) -> Pattern: ...
    @staticmethod
    def from_mask(
        mask: _Array, mask_shape: _Shape, block: _Sides, shape: _Sides | None, /
    ) -> Pattern: ...
    @staticmethod
    def random(
        shape: _Sides, block: _Sides, density: float, seed: int, groups: int | None, /
    ) -> Pattern: ...
    def to_mask(self) -> NDArray[np.uint8]: ...
    def has_indices(self, indptr: _Array, indices: _Array, /) -> bool: ...
    def equals(self, other: Pattern, /) -> bool: ...
    def union(self, other: Pattern, /) -> Pattern: ...
    def intersection(self, other: Pattern, /) -> Pattern: ...

class Attending:
    def __init__(
        self,
        pattern: Pattern | None,
        causal: str,
        window: _Sides,
        scale: float | None,
        bias: Matrix | None,
        q_offset: list[int],
        key_starts: list[int],
        key_lengths: list[int],
        /,
    ) -> None: ...
    def forward(
        self, q: _Operand, k: _Operand, v: _Operand, out: _Operand, lse: _Operand | None, /
    ) -> None: ...
    def backward(
        self,
        q: _Operand,
        k: _Operand,
        v: _Operand,
        out: _Operand,
        lse: _Operand,
        dout: _Operand,
        dlse: _Operand,
        dq: _Operand,
        dk: _Operand,
        dv: _Operand,
        dbias: _Operand | None,
        /,
    ) -> None: ...

class Entries:
    shape: _Sides
    rows: NDArray[np.int32]
    cols: NDArray[np.int32]
    values: NDArray[np.float64]
    def __init__(
        self, shape: _Sides, rows: _Array, cols: _Array, values: _Array, exact_sums: bool, /
    ) -> None: ...
    def choose_block(self, dtype: str, size: int | None, /) -> _Sides: ...
    def block_candidates(
        self, dtype: str, size: int | None, /
    ) -> list[tuple[_Sides, int, float, float]]: ...

class Matrix:
    pattern: Pattern
    transposed: bool
    def __init__(self, pattern: Pattern, values: _Operand, transposed: bool, /) -> None: ...
    @staticmethod
    def from_dense(dense: _Array, block: _Sides, /) -> Matrix: ...
    @staticmethod
    def from_entries(entries: Entries, block: _Sides, dtype: str, /) -> Matrix: ...
    @staticmethod
    def ones(pattern: Pattern, /) -> Matrix: ...
    def own_values(self) -> _Array: ...
    def astype(self, dtype: str, /) -> Matrix: ...
    def with_pattern(self, pattern: Pattern, /) -> Matrix: ...
    def to_entries(self) -> Entries: ...
    def to_dense(self) -> _Array: ...
    def diagonal(self) -> _Array: ...

class TextFormat(enum.Enum):
    matrix_market = 0
    smtx = 1
    mask = 2

class Target:
    tiles: int
    isa: str
    insists_on_isa: bool
    chip: _Chip | None
    device: int | None
    def __init__(self, tiles: int | None, isa: str | None, chip: _Chip | None, /) -> None: ...
    @staticmethod
    def cuda(device: int | None, /) -> Target: ...
    @staticmethod
    def ipu_mk1() -> Target: ...
    @staticmethod
    def ipu_mk2() -> Target: ...

class Partitioner:
    @staticmethod
    def named(name: str, /) -> Partitioner: ...
    @staticmethod
    def from_callback(
        name: str, callback: Callable[[_Graph, int, float, int], _Array], identity: object, /
    ) -> Partitioner: ...

class Problem:
    op: Literal["sparse_dense", "dense_sparse", "sampled"]
    pattern: Pattern
    size: int
    dtype: str
    transpose: bool
    out_dtype: str
    keep: Literal["all", "lower", "upper"]
    def __init__(
        self,
        op: str,
        pattern: Pattern,
        size: int,
        dtype: str,
        transpose: bool,
        out_dtype: str | None,
        partial_dtype: str | None,
        keep: str,
        /,
    ) -> None: ...

class PlanOptions:
    method: str
    grain: int
    tasks_per_tile: int
    passes: int | None
    partitioner: Partitioner
    seed: int
    memory_cycle_ratio: float
    memory_share: float
    bands: int | None
    size_split: int | None
    permute: bool
    effort: str

class Store:
    def __init__(
        self,
        alpha: float,
        beta: float,
        bias: _Operand | None,
        activation: str,
        sum_batch: bool,
        out_dtype: str | None,
        /,
    ) -> None: ...

class Plan:
    identity: int
    planning_seconds: float
    method: str
    target: Target
    problem: Problem
    def __init__(self, problem: Problem, target: Target, options: PlanOptions, /) -> None: ...
    def workspace_bytes(self, size: int, /) -> int: ...
    def schedule(self) -> tuple[int, int, int, _Array, _Array, _Array, _Array, _Array, _Array]: ...
    def report(self) -> dict[str, Any]: ...
    def homes(self, operand: str, /) -> NDArray[np.int32]: ...
    def to_bytes(self) -> bytes: ...
    @staticmethod
    def from_bytes(saved: bytes, source: str, /) -> Plan: ...
    def result_shape(self, sparse: Matrix, dense: _Shape, /) -> _Shape: ...
    def run_product(
        self, sparse: Matrix, dense: _Operand, out: _Operand, store: Store, /
    ) -> None: ...
    def run_sampled(self, lhs: _Operand, rhs: _Operand, out: _Operand, store: Store, /) -> None: ...
    def bind(self, sparse: Matrix, /) -> BoundProduct: ...

class BoundProduct:
    def result_shape(self, dense: _Shape, /) -> _Shape: ...
    def matrix(self) -> Matrix: ...
    def run(self, dense: _Operand, out: _Operand, store: Store, /) -> None: ...
    def run_small(
        self, dense: NDArray[Any], empty: Callable[..., Any], /
    ) -> NDArray[Any] | None: ...

class PlanCache:
    capacity: int
    plans: int
    hits: int
    misses: int
    def __init__(self, capacity: int, /) -> None: ...
    def get(self, problem: Problem, target: Target, options: PlanOptions, /) -> Plan: ...
    def clear(self) -> None: ...

class Exchange:
    def __init__(self, engine: object, /) -> None: ...
    def agree(self, action: str, /) -> None: ...
    def fail(self, error_type: str, message: str, /) -> None: ...

class DistributedMatrix:
    shape: _Sides
    local_shape: _Sides
    is_transposed: bool
    root: int
    bytes_sent: int
    @staticmethod
    def scatter(
        whole: Matrix | None,
        exchange: Exchange,
        root: int,
        partitioner: Partitioner,
        tolerance: float,
        seed: int,
        threads: int | None,
        /,
    ) -> DistributedMatrix: ...
    @staticmethod
    def from_local(
        local: Matrix,
        exchange: Exchange,
        block_rows: _Array | None,
        block_cols: _Array | None,
        root: int,
        threads: int | None,
        /,
    ) -> DistributedMatrix: ...
    def with_values(self, values: _Array | None, /) -> DistributedMatrix: ...
    def own_values(self) -> _Array: ...
    def transposed(self) -> DistributedMatrix: ...
    def rows(self) -> NDArray[np.int64]: ...
    def coordinates(self) -> NDArray[np.int64]: ...
    def report(self, values: _Array, size: int, /) -> tuple[Any, ...]: ...
    def matmul(self, values: _Array, operand: _Array, out: _Array, store: Store, /) -> None: ...
    def sample(self, lhs: _Array, rhs: _Array, out: _Array, /) -> None: ...
    def collect_values(self, local: _Array, /) -> _Array: ...
    def scatter_operand(self, whole: _Array | None, /) -> _Array: ...
    def gather_result(self, local: _Array, /) -> _Array | None: ...

def predict_distribution(
    pattern: Pattern,
    ranks: int,
    size: int,
    dtype: str,
    partitioner: Partitioner,
    tolerance: float,
    seed: int,
    /,
) -> tuple[Any, ...]: ...
def from_dlpack(source: object, /) -> tuple[_Array, bool] | None: ...
def cuda_empty(shape: _Shape, dtype: str, device: int, /) -> object: ...
def transfer(source: _Operand, destination: _Operand, stream: int, /) -> None: ...
def synchronize(device: int, stream: int, /) -> None: ...
def cuda_info() -> tuple[str, list[tuple[int, str, int, int]], str]: ...
def read_text(
    file: BufferedIOBase,
    text_format: TextFormat,
    source: str,
    block: _Sides | None,
    dtype: str | None,
    size: int | None,
    /,
) -> Matrix: ...
def read_entries(
    file: BufferedIOBase,
    text_format: TextFormat,
    source: str,
    block: _Sides | None,
    dtype: str | None,
    size: int | None,
    /,
) -> Entries: ...
def check_block_rows(source: str, block_rows: int, entries: int, /) -> None: ...
def to_text(matrix: Matrix, text_format: TextFormat, /) -> bytes: ...
def method_names() -> list[str]: ...
def partition_rows(
    pattern: Pattern, parts: int, tolerance: float, seed: int, partitioner: Partitioner, /
) -> NDArray[np.int32]: ...
def volume(graph: _Graph, part_of: _Array, /) -> int: ...
def rebalance(
    graph: _Graph, parts: int, tolerance: float, part_of: _Array, /
) -> NDArray[np.int32]: ...
def available_isas() -> list[str]: ...
def measure_peak_gflops(dtype: str, target: Target, seconds: float, /) -> float: ...
def matmul_shape(sparse: Matrix, dense: _Shape, sparse_first: bool, /) -> _Shape: ...
def matmul(
    sparse: Matrix, dense: _Operand, sparse_first: bool, out: _Operand, store: Store, /
) -> None: ...
def sampled_matmul_shape(
    lhs: _Shape, rhs: _Shape, pattern: Pattern, sum_batch: bool, /
) -> _Shape: ...
def sampled_matmul(
    lhs: _Operand, rhs: _Operand, pattern: Pattern, keep: str, out: _Operand, store: Store, /
) -> None: ...
def softmax(scores: Matrix, out: _Operand, keep: str, /) -> None: ...
def softmax_grad(y: Matrix, dy: Matrix, out: _Operand, /) -> None: ...
def attention_shape(q: _Shape, k: _Shape, v: _Shape, /) -> _Shape: ...
def window_pattern(length: int, block: _Sides, reach: _Sides, /) -> Pattern: ...
def global_pattern(length: int, block: _Sides, count: int, /) -> Pattern: ...
def strided_pattern(length: int, block: _Sides, stride: int, /) -> Pattern: ...
def bigbird_pattern(
    length: int,
    block: _Sides,
    window: int | None,
    global_tokens: int | None,
    random_blocks: int,
    seed: int,
    /,
) -> Pattern: ...
def opaque(function: Callable[[Any], Any], /) -> Callable[[Any], Any]: ...
