"""Draws the pictures of concepts.md and of the README, beside this file."""

import re
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from numpy.typing import NDArray

HERE = Path(__file__).parent
ENTRY, ABSENT, DENSE = "#1f6fb2", "#c9def0", "#a8b0b8"
Flags = NDArray[np.bool_]


def flags(picture: str) -> Flags:
    return np.array([[each == "#" for each in row] for row in picture.split()])


ELEMENTS = flags("""
    ##....##.... ##....#..... ..##......## ..##......##
    ....##...... .....#...... ##......##.. ##......##..
""")


def stored_blocks(elements: Flags, side: int) -> Flags:
    return np.asarray(elements.reshape(len(elements) // side, side, -1, side).any(axis=(1, 3)))


def draw_matrix(axes: Any, elements: Flags, side: int, left: float = 0) -> None:
    for row, col in np.argwhere(stored_blocks(elements, side)) * side:
        axes.add_patch(Rectangle((left + col, row), side, side, color=ABSENT, lw=0))
        axes.add_patch(Rectangle((left + col, row), side, side, fill=False, lw=1, zorder=3))
    for row, col in np.argwhere(elements):
        axes.add_patch(Rectangle((left + col, row), 1, 1, fc=ENTRY, ec="white", lw=0.5, zorder=2))
    axes.add_patch(Rectangle((left, 0), *elements.shape[::-1], fill=False, ec=DENSE))


def canvas(width: float, top: float, bottom: float, inches: float = 8) -> tuple[Figure, Any]:
    figure = Figure((inches, inches * (bottom - top) / (width + 1)))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-0.5, width + 0.5), ylim=(bottom, top))
    axes.set_axis_off()
    return figure, axes


def explain_colours(axes: Any) -> None:
    colours = [
        Patch(color=ENTRY, label="an entry"),
        Patch(color=ABSENT, label="stored, but absent"),
    ]
    axes.legend(handles=colours, loc="lower left", ncols=2, frameon=False, borderpad=0)


def storage() -> Figure:
    figure, axes = canvas(36, -0.5, 10)
    draw_matrix(axes, ELEMENTS, 2)
    blocks = stored_blocks(ELEMENTS, 2)
    rows, cols = np.nonzero(blocks)
    starts = [0, *blocks.sum(axis=1).cumsum()]
    for height, name, numbers in (1, "indptr", starts), (3.5, "indices", list(cols)):
        axes.text(13.5, height, name, va="center", family="monospace")
        for place, number in enumerate(numbers):
            axes.text(19 + 2.6 * place, height, str(number), ha="center", va="center")
    axes.text(13.5, 6.5, "values", va="center", family="monospace")
    for place, (row, col) in enumerate(zip(2 * rows, 2 * cols, strict=True)):
        for i, j in np.ndindex(2, 2):
            colour = ENTRY if ELEMENTS[row + i, col + j] else ABSENT
            axes.add_patch(Rectangle((18 + 2.6 * place + j, 5.5 + i), 1, 1, fc=colour, ec="white"))
    explain_colours(axes)
    return figure


def fill() -> Figure:
    figure, axes = canvas(40, -2, 10.3)
    for left, side in (0, 1), (14, 2), (28, 4):
        draw_matrix(axes, ELEMENTS, side, left)
        count = stored_blocks(ELEMENTS, side).sum()
        share = ELEMENTS.sum() / count / side**2
        axes.text(left + 6, -0.6, f"{count} blocks of {side}x{side}, {share:.0%} full", ha="center")
    explain_colours(axes)
    return figure


def products() -> Figure:
    figure, axes = canvas(86, -4, 9, inches=10)
    starts = {"sparse x dense": 0, "dense x sparse": 27, "sampled": 62}
    for number, (title, left) in enumerate(starts.items()):
        axes.text(left, -1.6, title, size=12)
        for place, sign in enumerate(("@", "=", "")):
            width = 8
            if place == number:
                draw_matrix(
                    axes, np.kron(stored_blocks(ELEMENTS[:, :8], 2), np.ones((2, 2), bool)), 2, left
                )
            else:
                # The side that the pattern does not fix is the short one.
                is_tall = number == 0 or (number, place) == (2, 0)
                width, height = (4, 8) if is_tall else (8, 4)
                axes.add_patch(Rectangle((left, 4 - height / 2), width, height, color=DENSE))
            axes.text(left + width + 1, 4, sign, ha="center", va="center")
            left += width + 2
    return figure


def plans() -> Figure:
    figure, axes = canvas(40, -0.5, 8)
    steps = "pattern", "plan", "bound product", "result"
    notes = (
        "size and type\n(once a pattern)",
        "values\n(once a matrix)",
        "dense operand\n(each call)",
    )
    box = {"boxstyle": "round,pad=0.6", "fc": ABSENT, "ec": ENTRY}
    arrow = {"arrowstyle": "->", "color": ENTRY, "shrinkB": 0}
    for place, step in enumerate(steps):
        axes.text(3 + 11.3 * place, 6, step, ha="center", va="center", bbox=box, zorder=3)
    for place, (note, end) in enumerate(zip(notes, (12.6, 21.9, 34.9), strict=True)):
        axes.annotate("", (end, 6), (3 + 11.3 * place, 6), arrowprops=arrow, zorder=1)
        axes.annotate(note, (end - 3, 5.9), (end - 3, 2.4), ha="center", arrowprops=arrow)
    return figure


def headline() -> Figure:
    """From the first two tables of models.md, so that the figures stand once."""
    tables = re.findall(r"\|---.*\n((?:\|.*\n)+)", (HERE / "models.md").read_text("utf-8"))
    figure = Figure((10, 3.4), layout="constrained")
    machines = "AMD Zen 5", "Intel Sapphire Rapids, with AMX"
    for axes, table, machine in zip(figure.subplots(1, 2), tables, machines, strict=False):
        rows = [[cell.strip() for cell in row.split("|")[1:]] for row in table.splitlines()]
        engines: dict[str, tuple[float, str]] = {}
        name = ""
        for engine, accuracy, _, speed, *_ in rows:
            # Each dense engine is shown at its best.
            name = name if engine.startswith("the same") else engine.replace("`", "")
            engines[name] = max(engines.get(name, (0, "")), (float(speed), accuracy))
        names = [re.sub(r", which.*|,", "", each) for each in engines]
        colours = [ENTRY if each.startswith("tilemul") else DENSE for each in names]
        bars = axes.barh(names, [speed for speed, _ in engines.values()], color=colours)
        labels = [f"{speed:.2f}x, {accuracy}%" for speed, accuracy in engines.values()]
        axes.bar_label(bars, labels, padding=3, size=9)
        axes.set(xlim=(0, 2.3), xticks=[0, 1], ylim=(7.6, -0.6), title=machine)
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(
        "DistilBERT on two cores: speed over the best dense engine, and accuracy on SST-2"
    )
    legend = [Patch(color=ENTRY, label="tilemul"), Patch(color=DENSE, label="dense engines")]
    axes.legend(handles=legend, loc="lower right", frameon=False)
    return figure


if __name__ == "__main__":
    # Text stays text, and the same picture gives the same bytes.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tilemul"})
    for draw in storage, fill, products, plans, headline:
        draw().savefig(HERE / f"{draw.__name__}.svg", metadata={"Date": None})
