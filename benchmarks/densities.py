"""The speed-up over a dense product, as density grows."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import tilemul as tm
from cases import BOTH, OURS, Bench, Product, Result, with_values
from targets import Row

BLOCKS = (1, 4, 8, 16, 32, 64)
DENSITIES = (0.02, 0.05, 0.1, 0.2, 0.3, 0.5)
SIDE, SIZE = 2048, 256
_NAME = "density {:.0%}"


def _measure(bench: Bench, density: float, dense_first: bool) -> Result:
    contenders = {}
    for block in BLOCKS:
        w = with_values(tm.Pattern.random((SIDE, SIDE), block, density))
        product = Product(bench, w, SIZE, dense_first)
        contenders[f"block {block}"] = product.contenders.pop(OURS)
    product.add_dense()
    product.contenders |= contenders
    return product.time(_NAME.format(density))


def _speedups(results: list[Result]) -> np.ndarray:
    """The speed-ups as [density, orientation, block], or empty if they were not measured."""
    names = tuple(map(_NAME.format, DENSITIES))
    speeds = [
        [result.speedup("dense", of=f"block {block}") for block in BLOCKS]
        for result in results
        if result.name.startswith(names)
    ]
    return np.reshape(speeds, (-1, len(BOTH), len(BLOCKS)))


def densities(bench: Bench, _data: Path | None) -> Iterator[Row]:
    results = [_measure(bench, density, first) for density in DENSITIES for first in BOTH]
    least = _speedups(results)[np.less_equal(DENSITIES, 0.3)].min(axis=(0, 2))
    yield Row("any block, up to 30% density: least speed over dense", list(least), 1)


def draw(results: list[Result], machine: str, path: Path) -> None:
    speedups = _speedups(results)
    if not speedups.size:
        return
    figure = Figure(figsize=(9, 4), layout="constrained")
    figure.suptitle(f"{SIDE}x{SIDE}, size {SIZE}, float32, on {machine}")
    panels = figure.subplots(1, 2, sharey=True)
    for number, (axes, title) in enumerate(zip(panels, ("S·B", "X·Wᵀ"), strict=True)):
        axes.loglog(DENSITIES, np.reciprocal(DENSITIES), "k:", label="1 / density")
        axes.plot(DENSITIES, speedups[:, number], "o-", label=[f"block {b}" for b in BLOCKS])
        axes.axhline(1, color="black", linewidth=1)
        axes.set(title=title, xlabel="density")
        axes.set_xticks(DENSITIES, [f"{density:.0%}" for density in DENSITIES])
        axes.set_yticks([1, 2, 5, 10, 20, 50], ["1", "2", "5", "10", "20", "50"])
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("speed over the fastest dense product")
    panels[1].legend()
    figure.savefig(path, dpi=100)
