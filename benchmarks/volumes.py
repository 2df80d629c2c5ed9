"""What a product would exchange on many ranks, computed from the partitions. Nothing is sent."""

import argparse
from pathlib import Path

import numpy as np
import scipy.sparse

import tilemul as tm
from tables import print_header, print_line
from tilemul._base.units import memory
from tilemul.distributed import predict_distribution

RANKS = (2, 4, 16, 64, 256, 1024)


def stencil(side: int) -> tm.Pattern:
    line = scipy.sparse.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(side, side))
    nodes = scipy.sparse.csr_array(scipy.sparse.kronsum(scipy.sparse.kronsum(line, line), line))
    nodes.eliminate_zeros()
    nodes.sort_indices()
    return tm.Pattern.from_bsr(nodes.indptr, nodes.indices, 3, (3 * side**3,) * 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real matrices")
    folder = parser.parse_args().data / "suitesparse"
    patterns = {"7-point stencil": stencil(70)} | {
        name: tm.read(folder / f"{name}.mtx", block=block).pattern
        for name, block in (("bcsstk33", 1), ("tuma1", 1), ("cora", 1))
    }
    print_header("bytes, imbalance", *(f"{ranks:,} ranks" for ranks in RANKS))
    for name, p in patterns.items():
        for partitioner in "auto", "contiguous":
            reports = (
                predict_distribution(p, ranks, dtype=np.float64, partitioner=partitioner)
                for ranks in RANKS
            )
            cells = (f"{memory(each.exchange_bytes)}, {each.imbalance:.2f}" for each in reports)
            print_line(f"{name}, `{partitioner}`", *cells)


if __name__ == "__main__":
    main()
