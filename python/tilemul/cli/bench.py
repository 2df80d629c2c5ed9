"""`tilemul bench`."""

import statistics
import time
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import numpy as np
import typer

import tilemul as tm
from tilemul._base import dtypes
from tilemul._base.storage import printable
from tilemul._base.units import duration
from tilemul.cli import guards, peers, plots, timing
from tilemul.cli.console import progress, say, say_json, say_table, times
from tilemul.cli.entries import contents_of
from tilemul.cli.options import (
    BlockOption,
    JsonOption,
    PlotOption,
    parse_block,
    parse_sides,
)
from tilemul.cli.verify import Reference

_BOUND, _LIVE, _DENSE, _PEAK = "tilemul (bound)", "tilemul (w @ x)", "NumPy dense", "peak"
# These keep a default run within seconds, and its dense matrix within a gigabyte or so.
_MOST_DENSE_ELEMENTS = 1 << 27
_MOST_DENSE_FLOPS = 1e11
_MOST_DEFAULT_OPERAND_ELEMENTS = 1 << 23
_MOST_DEFAULT_FLOPS = 4e9
_INT8_BLOCK = 4

Matrix: TypeAlias = tm.BlockMatrix | tm.QuantizedMatrix


def _default_size(csr: Any) -> int:
    size = 512
    while size > 1 and (
        sum(csr.shape) * size > _MOST_DEFAULT_OPERAND_ELEMENTS
        or 2 * csr.nnz * size > _MOST_DEFAULT_FLOPS
    ):
        size //= 2
    return size


def _random_matrix(shape: str, density: float, block: str, dtype: str) -> Matrix:
    sides = parse_block(block) or (_INT8_BLOCK if dtype == "int8" else 32)
    pattern = tm.Pattern.random(parse_sides(shape, "--random"), sides, density)
    values = np.random.default_rng(0).standard_normal(
        (pattern.num_blocks, *pattern.block), np.float32
    )
    matrix = tm.BlockMatrix(pattern, values)
    return matrix.quantize() if dtype == "int8" else matrix.astype(dtype)


def _csr_of(matrix: Matrix) -> Any:
    floats = matrix.dequantize() if isinstance(matrix, tm.QuantizedMatrix) else matrix
    return floats.to_scipy().tocsr()


def _from_file(
    file: Path, block: str, dtype: str | None, size: int | None
) -> tuple[Matrix, Any, int]:
    import scipy.sparse

    stored = contents_of(file, block)
    entries = stored.entries
    guards.check_lines(file, "rows and columns", sum(stored.shape), len(entries.values))
    if not stored.is_single:
        raise tm.FileError(
            f"{printable(file)}: bench takes a single matrix, without groups or batches"
        )
    values = (
        entries.values if entries.imaginary is None else entries.values + 1j * entries.imaginary
    )
    if not np.isfinite(values).all():
        raise tm.FileError(
            f"{printable(file)}: it holds NaN or infinity, so no result can be checked"
        )
    csr = scipy.sparse.csr_array((values, (entries.rows, entries.cols)), shape=stored.shape)
    size = size or _default_size(csr)
    matrix = tm.read(
        file, parse_block(block) or "auto", None if dtype == "int8" else dtype, size=size
    )
    if dtype == "int8" and isinstance(matrix, tm.BlockMatrix):
        if parse_block(block) is None and matrix.pattern.block[1] % _INT8_BLOCK:
            matrix = tm.BlockMatrix.from_scipy(csr, _INT8_BLOCK)
        matrix = matrix.quantize()
    if isinstance(matrix, tm.QuantizedMatrix):
        csr.data = _csr_of(matrix)[csr.tocoo().coords].astype(np.float64) if csr.nnz else csr.data
        return matrix, csr, size
    # The other libraries get the same rounded values, and only the file's own entries.
    rounded = tm.BlockMatrix.from_scipy(csr, 1).astype(matrix.dtype).values.ravel()
    csr.data = rounded.astype(dtypes.promoted(rounded.dtype, csr.dtype))
    return matrix, csr, size


def _compare(matrix: Matrix, csr: Any, size: int) -> dict[str, Any]:
    shape = (matrix.shape[1], size) if size > 1 else matrix.shape[1]
    is_int8 = isinstance(matrix, tm.QuantizedMatrix)
    x = np.random.default_rng(1).standard_normal(shape, np.float32)
    if matrix.dtype.kind == "c":
        x = x + 1j * x[::-1]
    x = x if is_int8 else x.astype(matrix.dtype)
    start = time.perf_counter()
    bound = matrix.bind(size)
    planning_seconds = time.perf_counter() - start

    # On a CPU, the other libraries have neither 16-bit floats nor int8.
    peer_dtype = dtypes.promoted(x.dtype, np.dtype(np.float32))
    peer_csr, peer_x = csr.astype(peer_dtype), x.astype(peer_dtype)
    contenders: peers.Contenders = {_BOUND: partial(bound, x), _LIVE: lambda: matrix @ x}
    elements = matrix.shape[0] * matrix.shape[1]
    most_elements = min(_MOST_DENSE_ELEMENTS, guards.most_dense_elements(csr.nnz))
    if elements <= most_elements and 2 * elements * size <= _MOST_DENSE_FLOPS:
        contenders |= peers.dense_products(peer_csr, peer_x)
    contenders |= peers.scipy_products(peer_csr, matrix.pattern.block, peer_x)
    contenders |= peers.torch_products(peer_csr, matrix.pattern.block, peer_x)

    reference = Reference(csr, x)
    errors = {
        name: reference.error_share(
            name, np.asarray(run()), is_int8=is_int8 and name in (_BOUND, _LIVE)
        )
        for name, run in contenders.items()
    }
    measurements = {
        name: partial(timing.median_seconds, run, 0.06) for name, run in contenders.items()
    }
    peak = partial(tm.measure_peak_gflops, matrix.dtype)
    turns = timing.take_turns({_PEAK: peak, **measurements}, rounds=5, budget_seconds=5)
    medians = {name: statistics.median(samples) for name, samples in turns.items()}

    gigaflop = (8e-9 if x.dtype.kind == "c" else 2e-9) * csr.nnz * size
    return {
        "shape": matrix.shape,
        "block": matrix.pattern.block,
        "entries": csr.nnz,
        "density": csr.nnz / max(elements, 1),
        "dtype": str(matrix.dtype),
        "peer_dtype": str(peer_x.dtype),
        "size": size,
        "isa": tm.info()["isa"],
        "threads": tm.info()["threads"],
        "correct": True,
        "planning_seconds": planning_seconds,
        "peak_gflops": medians[_PEAK],
        "results": [
            {
                "name": name,
                "seconds": medians[name],
                "gflops": gigaflop / medians[name],
                "share_of_peak": gigaflop / medians[name] / medians[_PEAK],
                "speedup": medians[name] / medians[_BOUND],
                "error_share_of_bound": errors[name],
            }
            for name in contenders
        ],
    }


def _say_report(title: str, report: dict[str, Any]) -> None:
    results = report["results"]
    machine = f"{report['isa']} on {report['threads']} threads"
    error = results[0]["error_share_of_bound"]
    say(title)
    say(f"{machine}; measured multiply-add limit {report['peak_gflops']:.0f} GFLOP/s")
    say(f"Checked against float64: correct (worst error {error:.0%} of what rounding allows)")
    say(f"Planning and packing, once: {duration(report['planning_seconds'])}\n")
    say_table(
        ["", "time", "useful GFLOP/s", "of limit", "our speed-up"],
        (
            [
                each["name"],
                duration(each["seconds"]),
                f"{each['gflops']:.1f}",
                f"{each['share_of_peak']:.1%}",
                f"{each['speedup']:.2f}x",
            ]
            for each in results
        ),
    )
    if all(each["name"] != _DENSE for each in results):
        say("\nNumPy's dense product is left out: the matrix is too large for it.")
    if report["peer_dtype"] != report["dtype"]:
        say(f"\nThe others ran in {report['peer_dtype']}.")


def bench(
    file: Annotated[Path | None, typer.Argument(help="A matrix; by default a random one.")] = None,
    random: Annotated[
        str | None, typer.Option(metavar="4096x4096", help="A random matrix's shape.")
    ] = None,
    density: Annotated[
        float | None, typer.Option(help="Its share of blocks.  [default: 0.1]")
    ] = None,
    block: BlockOption = "auto",
    size: Annotated[
        int | None,
        typer.Option(min=1, max=2**31 - 1, help="Dense columns.  [default: 512, fewer if huge]"),
    ] = None,
    dtype: Annotated[
        str | None, typer.Option(metavar="T", help="A float or complex type, or int8.")
    ] = None,
    as_json: JsonOption = False,
    plot: PlotOption = None,
) -> None:
    """Check a product, and time it beside NumPy and SciPy. Beside PyTorch too, if installed."""
    if file is not None and (random is not None or density is not None):
        raise tm.ArgumentError("give either a FILE, or --random and --density, not both")
    dtype = None if dtype is None else dtypes.planned_name(dtype, "--dtype")
    guards.check_outputs([file], {"--plot": plot})
    plots.prepare(plot)
    with progress("Preparing the matrix"):
        if file is not None:
            matrix, csr, size = _from_file(file, block, dtype, size)
        else:
            matrix = _random_matrix(
                random or "4096", 0.1 if density is None else density, block, dtype or "float32"
            )
            csr = _csr_of(matrix)
            size = size or _default_size(csr)
    with progress("Checking and timing"):
        report = {"file": None if file is None else str(file), **_compare(matrix, csr, size)}

    name = "random" if file is None else printable(Path(file.name))
    title = (
        f"{name}: {times(matrix.shape)} {matrix.dtype}, "
        f"density {report['density']:.2%}, {times(matrix.pattern.block)} blocks, size {size}"
    )
    if plot is not None:
        plots.draw_speeds(plot, title, report)
    if as_json:
        say_json(report)
    else:
        _say_report(title, report)
