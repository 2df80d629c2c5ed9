"""Measures the machine's limit, tilemul and its peers, and prints Markdown tables."""

import argparse
import json
import os
import re
from dataclasses import asdict
from pathlib import Path

import numpy as np
import scipy
import torch

import tilemul as tm
from cases import OURS, READY_MADE, Bench, Result
from native import Library
from suites import SUITES, Row
from tables import print_header, print_line


def print_row(row: Row) -> None:
    style = "{:.0%}" if row.is_share else "{:.2f}"
    target = ("≤ " if row.is_ceiling else "≥ ") + style.format(row.target)
    print_line(
        row.case, " / ".join(map(style.format, row.figures)), target, "yes" if row.met else "**no**"
    )


def print_rates(results: list[Result]) -> None:
    others = (*READY_MADE, "dense")
    print_header("useful GFLOP/s", "float32 limit", OURS, *others)
    for result in results:
        if result.fastest(*others) is not None:
            names = (result.fastest(library) for library in (OURS, *others))
            cells = ("" if name is None else f"{result.gflops(name):.3g}" for name in names)
            print_line(result.name, f"{np.median(result.limits):.0f}", *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="the built C++ contenders")
    parser.add_argument("--only", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--rounds", type=int, default=5, help="turns for each contender")
    parser.add_argument("--json", type=Path, help="also write every sample here")
    options = parser.parse_args()

    data = Path(os.environ["TILEMUL_DATA"]) if os.environ.get("TILEMUL_DATA") else None
    bench = Bench(Library(options.library), options.rounds)
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{model[1] if model else 'Unknown CPU'}: {tm.info()}")
    print(f"NumPy {np.__version__}, SciPy {scipy.__version__}, PyTorch {torch.__version__}")
    if bench.library.missing:
        print(f"Not installed, so not among the peers: {', '.join(bench.library.missing)}")
    if data is None:
        print("TILEMUL_DATA is not set, so the real matrices are left out.")

    print_header("case", "S·B / X·Wᵀ", "target", "met")
    for name in options.only:
        for row in SUITES[name](bench, data):
            print_row(row)
    print_rates(bench.results)
    if options.json:
        options.json.write_text(json.dumps([asdict(result) for result in bench.results], indent=1))


if __name__ == "__main__":
    main()
