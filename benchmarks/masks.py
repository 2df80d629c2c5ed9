"""What partial blocks cost in a product, beside the same blocks made whole."""

import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import tilemul as tm
from tables import print_header, print_line
from tilemul.cli import timing

_WAYS = "`w @ x`", "bound", "`w @ x` on your own values"


def _slowdown(exact: Callable[[], object], whole: Callable[[], object]) -> float:
    np.testing.assert_array_equal(exact(), whole())
    turns = {
        name: partial(timing.median_seconds, run, 0.02)
        for name, run in (("exact", exact), ("whole", whole))
    }
    samples = timing.take_turns(turns, 15, 60)
    return float(np.median(np.divide(samples["exact"], samples["whole"])))


def _slowdowns(exact: tm.BlockMatrix, size: int) -> list[float]:
    whole = exact.with_pattern(exact.pattern.filled())
    given = tm.BlockMatrix(exact.pattern, whole.values)
    x = np.random.default_rng(0).standard_normal((exact.shape[1], size)).squeeze()
    return [
        _slowdown(lambda: exact @ x, lambda: whole @ x),
        _slowdown(partial(exact.bind(size), x), partial(whole.bind(size), x)),
        _slowdown(lambda: given @ x, lambda: whole @ x),
    ]


def main(data: Path) -> None:
    matrices = [tm.read(path) for path in sorted(data.glob("suitesparse/*.mtx"))]
    masked = [w for w in matrices if w.pattern != w.pattern.filled()]
    print_header(f"time over whole blocks, on {len(masked)} matrices: mean, worst", *_WAYS)
    for size in 1, 32:
        ways = zip(*(_slowdowns(w, size) for w in masked), strict=True)
        cells = (f"{statistics.geometric_mean(each):.2f}, {max(each):.2f}" for each in ways)
        print_line(f"size {size}", *cells)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
