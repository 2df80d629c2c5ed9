"""The partition methods on a model of the IPU Mk2: their plans, and what planning costs."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import tilemul as tm
from memory import resident_bytes
from tables import print_header, print_line
from tilemul._base.units import duration, memory

METHODS = ("strip", "stripv0", "block", "block-naive", "block-group2", "static", "auto")
SIDE = 4096
BLOCK = 16


def plan_and_measure(p: tm.Pattern, method: str, limited: bool) -> dict[str, Any]:
    target = tm.Target.ipu_mk2() if limited else tm.Target.model(1472)
    before = resident_bytes("VmRSS")
    plan = tm.plan("sparse_dense", p, 512, "float16", target=target, method=method)
    planning_bytes = resident_bytes("VmHWM") - before
    return plan.report().to_dict() | {"planning_bytes": planning_bytes}


def measure(p: tm.Pattern, method: str, limited: bool = True) -> dict[str, Any]:
    """Plans in a new process, so that the peak memory is this plan's alone."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(plan_and_measure, p, method, limited).result()


def patterns(data: Path) -> dict[str, tm.Pattern]:
    rows, cols = np.indices((SIDE // BLOCK, SIDE // BLOCK))
    random = tm.Pattern.random((SIDE, SIDE), BLOCK, 0.1)
    window_and_global = (abs(rows - cols) <= 4) | (rows < 4) | (cols < 4)
    layer = data / "pruned/block4x4_wavernn_gru.smtx"
    return {
        "random": random,
        "banded": tm.Pattern.from_mask(abs(rows - cols) <= 13, BLOCK),
        "attention": tm.Pattern.from_mask(window_and_global, BLOCK)
        | tm.Pattern.random((SIDE, SIDE), BLOCK, 0.01),
        "pruned": tm.read(layer, 4).pattern,
    }


def compare_plans(name: str, p: tm.Pattern) -> None:
    title = f"{name}: {p.shape[0]}x{p.shape[1]}, {p.num_blocks:,} blocks of {p.block[0]}"
    print_header(title, "passes", "imbalance", "exchange", "peak", "estimate", "planning")
    for method in METHODS:
        report = measure(p, method)
        print_line(
            f"auto: {report['method']}" if method == "auto" else method,
            str(report["passes"]),
            f"{report['imbalance']:.2f}",
            memory(report["exchange_bytes"]),
            memory(report["peak_tile_bytes"]),
            duration(report["estimated_seconds"]),
            duration(report["planning_seconds"]),
        )


def compare_growth() -> None:
    base = tm.Pattern.random((SIDE, SIDE), BLOCK, 0.1)
    larger = tm.Pattern.random((12960, 12960), BLOCK, 0.1)
    tenfold = {
        "denser": (tm.Pattern.random((SIDE, SIDE), BLOCK, 1), True),
        "larger": (larger, True),
        "larger, in one pass": (larger, False),
    }
    print_header("planning", "time", "memory", *(f"10x, {name}: time, memory" for name in tenfold))
    for method in METHODS:
        first = measure(base, method)
        others = [measure(p, method, limited) for p, limited in tenfold.values()]
        costs = ("planning_seconds", "planning_bytes")
        growth = (", ".join(f"{each[key] / first[key]:.1f}x" for key in costs) for each in others)
        print_line(method, duration(first[costs[0]]), memory(first[costs[1]]), *growth)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds pruned/")
    for name, p in patterns(parser.parse_args().data).items():
        compare_plans(name, p)
    compare_growth()


if __name__ == "__main__":
    main()
