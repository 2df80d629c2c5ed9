"""The picture behind `tilemul plan --plot`."""

from pathlib import Path
from typing import Any

import numpy as np

import tilemul as tm
from tilemul._base.arguments import import_extra
from tilemul._base.dtypes import NumPyArray
from tilemul._report.histograms import Histogram, histograms_of
from tilemul.cli.plots import add_legend, new_figure, save_figure

_MOST_CELLS = 256
_MOST_IN_LEGEND = 20
# Matplotlib's tab20, with its strong colours before its pale ones.
_COLOURS = [*range(0, 20, 2), *range(1, 20, 2)]


def tiles_of_blocks(schedule: tm.Schedule) -> NumPyArray:
    """The tile that computes each stored block in the first piece that is not empty."""
    piece = np.argmax(np.diff(schedule.boundaries) > 0)
    tasks = schedule.tasks
    tasks = tasks[(tasks["piece_begin"] <= piece) & (piece < tasks["piece_end"])]
    tasks = tasks[np.argsort(tasks["block_begin"])]
    tiles = np.empty_like(schedule.order)
    tiles[schedule.order] = np.repeat(tasks["tile"], tasks["block_end"] - tasks["block_begin"])
    return tiles


def _draw_pattern(axes: Any, plan: tm.Plan) -> None:
    pattern, schedule = plan.pattern, plan.schedule
    grid = max(len(pattern.indptr) - 1, 1), max(-(-pattern.shape[1] // pattern.block[1]), 1)
    cells = [min(side, _MOST_CELLS) for side in grid]
    rows = np.repeat(np.arange(len(pattern.indptr) - 1), np.diff(pattern.indptr))
    cols = pattern.indices.astype(np.int64)
    used, ranks = np.unique(tiles_of_blocks(schedule), return_inverse=True)
    palette = import_extra("matplotlib", "plot").colormaps["tab20"](_COLOURS)
    image = np.ones((*cells, 4))
    image[rows * cells[0] // grid[0], cols * cells[1] // grid[1]] = palette[ranks % len(palette)]
    axes.imshow(image, extent=(0, grid[1], grid[0], 0), aspect="auto", interpolation="nearest")
    pieces = len(schedule.boundaries) - 1
    where = f", piece 1 of {pieces:,}" if pieces > 1 else ""
    repeats = "; colours repeat" if len(used) > len(palette) else ""
    axes.set(
        xlabel=f"block column\n{plan.method}{where}: {len(used):,} tiles{repeats}",
        ylabel="block row",
    )
    shown = zip(used[:_MOST_IN_LEGEND], palette, strict=False)
    add_legend(axes, {f"tile {tile}": colour for tile, colour in shown}, columns=5)


def _draw_histogram(axes: Any, histogram: Histogram) -> None:
    places = range(len(histogram.buckets))
    lengths = np.array(histogram.bars()).T
    for kind, length, end in zip(histogram.kinds, lengths, lengths.cumsum(axis=0), strict=True):
        axes.barh(places, length, left=end - length, color=kind.colour, label=kind.label)
    counts = [bucket.tiles for bucket in histogram.buckets]
    outlines = axes.barh(places, counts, fill=False, linewidth=0.3)
    axes.bar_label(outlines, [f"{count:,}" if count else "" for count in counts], padding=2)
    axes.set_yticks(places, [bucket.label for bucket in histogram.buckets], fontsize=8)
    axes.set(xlim=(0, 1.2 * max(counts)), xticks=[], ylim=(max(len(places), 4) - 0.4, -0.6))
    axes.set_title(histogram.title, fontsize=10)
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, fontsize=8, frameon=False)


def draw_plans(path: Path, title: str, plans: list[tm.Plan]) -> None:
    figure = new_figure(title, (17, 0.7 + 3.8 * len(plans)))
    rows = figure.subplots(len(plans), 4, squeeze=False, width_ratios=[1.25, 1, 1, 1])
    for plan, (picture, *charts) in zip(plans, rows, strict=True):
        _draw_pattern(picture, plan)
        for axes, histogram in zip(charts, histograms_of(plan.report().per_tile), strict=True):
            _draw_histogram(axes, histogram)
    save_figure(figure, path)
