"""The partitioners' volume and time, beside Zoltan's, on the SuiteSparse matrices."""

import argparse
import atexit
import ctypes
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import tilemul as tm
from tables import print_header, print_line

PARTS = 16
TOLERANCE = 0.05
SEEDS = 5
OURS = ("builtin", "mtkahypar", "contiguous")

Partition = Callable[..., NDArray[np.int32]]


class Score(NamedTuple):
    volume: float
    seconds: float
    imbalance: float


def load_zoltan(path: Path) -> Partition:
    # Open MPI's plug-ins look for its symbols globally.
    library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
    library.start_mpi()
    atexit.register(library.stop_mpi)

    def partition(p: tm.Pattern, seed: int) -> NDArray[np.int32]:
        part_of = np.empty(p.shape[0], np.int32)
        structure = (p.indptr.ctypes, p.indices.ctypes)
        request = (PARTS, ctypes.c_double(TOLERANCE), seed)
        library.partition_rows_with_zoltan(*p.shape, *structure, *request, part_of.ctypes)
        return part_of

    return partition


def score(partition: Partition, p: tm.Pattern, seed: int) -> Score:
    start = time.perf_counter()
    part_of = partition(p, seed=seed)
    seconds = time.perf_counter() - start
    part_of_entry = np.repeat(part_of, np.diff(p.indptr))
    touches = np.unique(p.indices.astype(np.int64) * PARTS + part_of_entry)
    imbalance = np.bincount(part_of_entry).max() * PARTS / p.num_blocks
    return Score(len(touches) - len(np.unique(p.indices)), seconds, imbalance)


def compare(contenders: dict[str, Partition], path: Path) -> dict[str, Score]:
    matrix = tm.read(path, 1).to_scipy().tocsr()
    matrix.eliminate_zeros()
    p = tm.BlockMatrix.from_scipy(matrix, 1).pattern
    turns = [[score(each, p, seed) for each in contenders.values()] for seed in range(SEEDS)]
    return {
        name: Score(
            median(each.volume for each in scores),
            median(each.seconds for each in scores),
            max(each.imbalance for each in scores),
        )
        for name, *scores in zip(contenders, *turns, strict=True)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="the built Zoltan contender")
    parser.add_argument("data", type=Path, help="the folder that holds suitesparse/")
    options = parser.parse_args()
    contenders = {"Zoltan": load_zoltan(options.library)} | {
        name: partial(tm.partition_rows, parts=PARTS, partitioner=name, tolerance=TOLERANCE)
        for name in OURS
    }

    print_header("volume (ms)", *contenders)
    rows = []
    for path in sorted(options.data.glob("suitesparse/*.mtx")):
        rows.append(compare(contenders, path))
        cells = (f"{each.volume:.0f} ({1e3 * each.seconds:.0f})" for each in rows[-1].values())
        print_line(path.stem, *cells)

    print_header("over Zoltan's", "mean volume", "worst", "mean time", "worst", "worst imbalance")
    for name in contenders:
        volumes = [row[name].volume / row["Zoltan"].volume for row in rows]
        times = [row[name].seconds / row["Zoltan"].seconds for row in rows]
        ratios = (geometric_mean(volumes), max(volumes), geometric_mean(times), max(times))
        worst = max(row[name].imbalance for row in rows)
        print_line(name, *(f"{ratio:.2f}" for ratio in ratios), f"{worst:.3f}")


if __name__ == "__main__":
    main()
