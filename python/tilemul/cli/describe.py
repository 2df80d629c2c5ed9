"""`tilemul inspect` and `tilemul info`."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import tilemul as tm
from tilemul._base import _core
from tilemul._base.dtypes import NumPyArray
from tilemul._base.storage import naming, printable
from tilemul._io import files, model_files
from tilemul.cli import guards, plots
from tilemul.cli.console import progress, say, say_json, say_table, times
from tilemul.cli.describe_model import describe_model
from tilemul.cli.entries import contents_of
from tilemul.cli.options import BlockOption, JsonOption, PlotOption

_SHADES = " .:+*#"


def _density_map(entries: _core.Entries, most_rows: int, most_cols: int) -> NumPyArray:
    """The share of stored elements in each cell of a coarse grid."""
    sides = [max(side, 1) for side in entries.shape]
    cells = [min(side, most) for side, most in zip(sides, (most_rows, most_cols), strict=True)]
    row = entries.rows.astype(np.int64) * cells[0] // sides[0]
    col = entries.cols.astype(np.int64) * cells[1] // sides[1]
    counts = np.bincount(row * cells[1] + col, minlength=cells[0] * cells[1]).reshape(cells)
    spans = [
        np.diff(-(-np.arange(n + 1) * side // n)) for n, side in zip(cells, sides, strict=True)
    ]
    return counts / np.outer(*spans)


def _say_picture(entries: _core.Entries) -> None:
    density = _density_map(entries, 16, 48)
    levels = np.ceil(np.sqrt(density / (density.max() or 1)) * (len(_SHADES) - 1)).astype(int)
    for row in levels:
        say("|" + "".join(_SHADES[level] for level in row) + "|")


def inspect(
    file: Annotated[
        Path, typer.Argument(help="A matrix in any format, or a saved model's file or folder.")
    ],
    block: BlockOption = "auto",
    size: Annotated[
        int | None,
        typer.Option(min=1, max=2**31 - 1, help="Suggest a block for this many columns."),
    ] = None,
    as_json: JsonOption = False,
    plot: PlotOption = None,
) -> None:
    """Show which block suits a matrix. Gives the fill of each block size, and a picture.

    Only mask text needs --block. For a model, it lists the sparse and int8 layers.
    """
    guards.check_outputs([file], {"--plot": plot})
    plots.prepare(plot)
    if file.is_dir() or files.extension_of(file) == ".safetensors":
        layers, total_bytes = model_files.layers_in(file)
        if layers or file.is_dir():
            describe_model(file, layers, total_bytes, plot, as_json=as_json)
            return
    with progress("Reading"):
        matrix = contents_of(file, block)
        entries = matrix.entries
        with naming(file, "read"):
            candidates = entries.block_candidates(matrix.dtype, size)
    best = min(candidates, key=lambda candidate: candidate[3])
    count = len(entries.values)
    places = matrix.shape[0] * matrix.shape[1] * (matrix.groups or 1)
    blocks: list[dict[str, Any]] = [
        {
            "block": sides,
            "num_blocks": stored,
            "fill": fill,
            "estimated_relative_time": time / best[3] if best[3] else 1.0,
        }
        for sides, stored, fill, time in candidates
    ]
    report: dict[str, Any] = {
        "file": str(file),
        "shape": matrix.shape,
        "groups": matrix.groups,
        "dtype": matrix.dtype,
        "entries": count,
        "density": count / max(places, 1),
        "blocks": blocks,
        "suggested_block": best[0],
    }
    if plot is not None:
        plots.draw_pattern(
            plot, printable(Path(file.name)), _density_map(entries, 512, 512), entries.shape, report
        )
    if as_json:
        say_json(report)
        return
    groups = f" in each of {matrix.groups} groups" if matrix.groups else ""
    say(f"{printable(file)}: {times(matrix.shape)}{groups}, {matrix.dtype}")
    say(f"{count:,} entries, density {report['density']:.3%}\n")
    say_table(
        ["block", "stored blocks", "fill", "estimated time"],
        (
            [
                times(each["block"]),
                f"{each['num_blocks']:,}",
                f"{each['fill']:.0%}",
                f"{each['estimated_relative_time']:.2f}x",
            ]
            for each in blocks
        ),
    )
    say(f"\nSuggested block: {times(best[0])}\n")
    _say_picture(entries)


def info(as_json: JsonOption = False) -> None:
    """Show the version, the instruction set, the number of threads and the GPUs."""
    facts = tm.info()
    if as_json:
        say_json(facts)
        return
    for key, value in facts.items():
        if value not in (None, []):
            say(f"{key}: {', '.join(value) if isinstance(value, list) else value}")
