"""Measures the machine's limit, tilemul and its peers, and writes samples, tables and a plot."""

import argparse
import json
import os
import re
from collections import defaultdict
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import scipy
import torch

import choices
import densities
import int8
import suites
import tilemul as tm
import training
from cases import LIBXSMM, OURS, READY_MADE, Bench, Result
from native import Library
from tables import print_header, print_line

SUITES = {
    suite.__name__: suite
    for suite in (
        *(suites.grid, suites.similar, suites.libxsmm, suites.thin, suites.layers),
        *(training.training, suites.vectors, suites.halves),
        *(suites.sampled, suites.threads, suites.scratch, suites.pruned, suites.suitesparse),
        *(densities.densities, choices.blocks, choices.effort, int8.int8),
    )
}
_HEADER = ("case", "S·B / X·Wᵀ", "target", "met")


def print_rates(results: list[Result]) -> None:
    """Prints a line for each case with ready-made peers. Real matrices share a line of means."""
    libraries = (OURS, LIBXSMM, *READY_MADE, "dense")
    lines = defaultdict(list)
    for result in results:
        if result.fastest(*READY_MADE) is not None:
            lines[re.sub(r" \[.*\]", "", result.name)].append(result)
    print_header("useful GFLOP/s", "float32 limit", *libraries)
    for name, cases in lines.items():
        rates = (
            [case.gflops(best) for case in cases if (best := case.fastest(library))]
            for library in libraries
        )
        limit = np.median(np.concatenate([case.limits for case in cases]))
        print_line(name, f"{limit:.0f}", *(f"{geometric_mean(r):.3g}" if r else "" for r in rates))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="the built C++ contenders")
    parser.add_argument("--only", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--rounds", type=int, default=5, help="turns for each contender")
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="the results' folder")
    parser.add_argument("--json", type=Path, help="write the samples here instead")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    data = Path(os.environ["TILEMUL_DATA"]) if os.environ.get("TILEMUL_DATA") else None
    bench = Bench(Library(options.library), options.rounds)
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    info = tm.info()
    machine = f"{info['threads']} threads of {model[1] if model else 'a CPU'}, {info['isa']}"
    print(f"tilemul {info['version']} on {machine}")
    print(f"NumPy {np.__version__}, SciPy {scipy.__version__}, PyTorch {torch.__version__}")
    if bench.library.missing:
        print(f"Not installed, so not among the peers: {', '.join(bench.library.missing)}")
    if data is None:
        print("TILEMUL_DATA is not set, so the real matrices are left out.")

    print_header(*_HEADER)
    rows = []
    for name in options.only:
        for row in SUITES[name](bench, data):
            print_line(*row.cells())
            rows.append(row)
    print_rates(bench.results)

    samples = json.dumps([asdict(result) for result in bench.results], indent=1)
    (options.json or options.out / "samples.json").write_text(samples)
    with (options.out / "tables.md").open("w", encoding="utf-8") as file, redirect_stdout(file):
        print_header(*_HEADER)
        for row in rows:
            print_line(*row.cells())
        print_rates(bench.results)
    densities.draw(bench.results, machine, options.out / "speedup.png")
    print(f"\nThe results are in {options.out}.")


if __name__ == "__main__":
    main()
