"""The pictures behind --plot."""

import io
from pathlib import Path
from typing import Any

from tilemul import ArgumentError
from tilemul._base.arguments import Sides, import_extra
from tilemul._base.dtypes import NumPyArray
from tilemul._base.storage import naming, write_file
from tilemul._io.model_files import Layer
from tilemul.cli.console import times

_FORMATS = (".png", ".svg", ".pdf")
_OURS, _OTHERS = "#1f6fb2", "#a8b0b8"


def prepare(path: Path | None) -> None:
    """Checks that the plot can be made, so that a command fails before its long work."""
    if path is None:
        return
    if path.suffix.lower() not in _FORMATS:
        raise ArgumentError(
            f"--plot is {path.name!r}; expected the extension {', '.join(_FORMATS)}"
        )
    import_extra("matplotlib.figure", "plot")


def new_figure(title: str, size: tuple[float, float]) -> Any:
    figure = import_extra("matplotlib.figure", "plot").Figure(figsize=size, layout="constrained")
    # Matplotlib would read dollar signs in a file name as a formula.
    figure.suptitle(title, parse_math=False)
    return figure


def add_legend(axes: Any, colours: dict[str, Any], columns: int = 3) -> None:
    """Adds a legend above the axes: first the colours, and then the lines that have a label."""
    patch = import_extra("matplotlib.patches", "plot").Patch
    handles = [patch(color=colour, label=label) for label, colour in colours.items()]
    handles += axes.get_legend_handles_labels()[0]
    axes.legend(
        handles=handles,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=columns,
        fontsize=8,
        frameon=False,
    )


def save_figure(figure: Any, path: Path) -> None:
    picture = io.BytesIO()
    with naming(path, "write"):
        figure.savefig(picture, format=path.suffix[1:].lower(), dpi=120)
    write_file(path, picture.getbuffer())


def draw_pattern(
    path: Path, title: str, density: NumPyArray, shape: Sides, report: dict[str, Any]
) -> None:
    figure = new_figure(title, (10, 4.8))
    picture, bars = figure.subplots(1, 2)
    extent = (0, max(shape[1], 1), max(shape[0], 1), 0)
    # Shading by the square root keeps sparse regions visible beside full ones.
    shades = import_extra("matplotlib.colors", "plot").PowerNorm(0.5, 0, 100 * density.max() or 1)
    image = picture.imshow(100 * density, cmap="Greys", norm=shades, extent=extent, aspect="auto")
    figure.colorbar(image, label="entries (% of the elements)")
    picture.set(xlabel="column", ylabel="row")
    blocks = report["blocks"]
    colours = [_OURS if each["block"] == report["suggested_block"] else _OTHERS for each in blocks]
    drawn = bars.bar(
        [times(each["block"]) for each in blocks],
        [100 * each["fill"] for each in blocks],
        color=colours,
    )
    bars.bar_label(drawn, fmt="%.0f")
    bars.tick_params(axis="x", labelsize=8)
    bars.set(xlabel="block", ylabel="fill (%)")
    add_legend(bars, {f"suggested: {times(report['suggested_block'])}": _OURS, "others": _OTHERS})
    save_figure(figure, path)


def draw_layers(path: Path, title: str, layers: list[Layer]) -> None:
    figure = new_figure(title, (9, min(1.6 + 0.18 * len(layers), 60)))
    axes = figure.subplots()
    colours = [_OURS if layer.dtype == "int8" else _OTHERS for layer in layers]
    axes.barh(range(len(layers)), [100 * layer.density for layer in layers], color=colours)
    names = [layer.name for layer in layers]
    axes.set_yticks(range(len(layers)), names, fontsize=7, parse_math=False)
    axes.set(xlabel="blocks kept (%)", xlim=(0, 100), ylim=(len(layers) - 0.4, -0.6))
    add_legend(axes, {"int8": _OURS, "floats": _OTHERS})
    save_figure(figure, path)


def draw_speeds(path: Path, title: str, report: dict[str, Any]) -> None:
    results = report["results"]
    figure = new_figure(title, (8, 1.6 + 0.4 * len(results)))
    axes = figure.subplots()
    colours = [_OURS if each["name"].startswith("tilemul") else _OTHERS for each in results]
    drawn = axes.barh(
        [each["name"] for each in results], [each["gflops"] for each in results], color=colours
    )
    axes.bar_label(drawn, fmt="%.1f", padding=3)
    axes.axvline(report["peak_gflops"], color="black", linestyle=":", label="measured limit")
    axes.invert_yaxis()
    axes.set(xlabel="useful GFLOP/s")
    add_legend(axes, {"tilemul": _OURS, "other libraries": _OTHERS})
    save_figure(figure, path)


def draw_compression(path: Path, title: str, report: dict[str, Any]) -> None:
    figure = new_figure(title, (12, 3.6))
    search, *panels = figure.subplots(1, 4, width_ratios=(2, 1, 1, 1))
    trials = sorted((100 * each["sparsity"], each["quality"]) for each in report["trials"])
    search.plot(*zip(*trials, strict=True), "o-", color=_OURS, label="trials")
    search.axvline(100 * report["sparsity"], color="black", linestyle=":", label="chosen")
    search.set(xlabel="sparsity (%)", ylabel=f"{report['measure']} in the trials", xlim=(-5, 100))
    add_legend(search, {})
    quantities = (
        ("quality", report["measure"], 1),
        ("batch_seconds", f"ms for {times(report['shapes']['batch'])} tokens", 1e3),
        ("bytes", "MiB", 2**-20),
    )
    sides = "before", "after"
    for axes, (key, label, scale) in zip(panels, quantities, strict=True):
        heights = [scale * report[side][key] for side in sides]
        axes.bar_label(axes.bar(sides, heights, color=(_OTHERS, _OURS)), fmt="%.4g")
        axes.set(ylabel=label, ymargin=0.1)
    add_legend(panels[1], {"original": _OTHERS, "compressed": _OURS})
    save_figure(figure, path)
