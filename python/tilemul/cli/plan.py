"""`tilemul plan`."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, cast

import typer

import tilemul as tm
from tilemul import ArgumentError
from tilemul._base import _core, dtypes
from tilemul._base.arguments import Effort, Keep, integer
from tilemul._base.storage import printable
from tilemul._base.units import duration, memory
from tilemul._planning.plan import Op
from tilemul._planning.targets import to_target
from tilemul.cli import guards, plan_plots, plots
from tilemul.cli.console import progress, say, say_json, say_table, times
from tilemul.cli.entries import pattern_of
from tilemul.cli.options import BlockOption, JsonOption, PlotOption

Outcomes = dict[str, tm.Plan | tm.CapacityError]


def _choose_target(name: str | None, tiles: int | None, tile_bytes: int | None) -> tm.Target:
    if tiles is None and tile_bytes is not None:
        raise ArgumentError("--tile-bytes needs --tiles")
    if tiles is None:
        return to_target("cpu" if name is None else name)
    if name is not None:
        raise ArgumentError("give either --target or --tiles, not both")
    return tm.Target.model(tiles, tile_bytes)


def _plan_each(make: Callable[..., tm.Plan], methods: list[str]) -> Outcomes:
    outcomes: Outcomes = {}
    for number, method in enumerate(methods, 1):
        with progress(f"Planning {method} ({number} of {len(methods)})"):
            try:
                outcomes[method] = make(method=method)
            except tm.CapacityError as refusal:
                outcomes[method] = refusal
    refusals = [each for each in outcomes.values() if isinstance(each, tm.CapacityError)]
    if len(refusals) == len(methods):
        raise min(refusals, key=lambda refusal: refusal.needed_bytes)
    return outcomes


def _facts(method: str, outcome: tm.Plan | tm.CapacityError) -> dict[str, Any]:
    if isinstance(outcome, tm.Plan):
        return outcome.report().to_dict()
    return {"method": method, "error": str(outcome), "needed_bytes": outcome.needed_bytes}


def _say_side_by_side(reports: list[dict[str, Any]]) -> None:
    say_table(
        ["method", "passes", "idle", "imbalance", "exchange", "peak", "estimate", "planning"],
        (
            [
                each["method"],
                f"{each['passes']:,}",
                f"{each['idle_tiles']:,}",
                f"{each['imbalance']:.3f}",
                memory(each["exchange_bytes"]),
                memory(each["peak_tile_bytes"]),
                duration(each["estimated_seconds"]),
                duration(each["planning_seconds"]),
            ]
            for each in reports
            if "error" not in each
        ),
    )
    for each in reports:
        if "error" in each:
            say(f"{each['method']} does not fit: it needs {each['needed_bytes']:,} bytes on a tile")
    say("\nPeak is the memory of the fullest tile. Estimates are modelled, not measured.")


def plan(
    file: Annotated[Path, typer.Argument(help="A matrix in any format that tilemul reads.")],
    block: BlockOption = "auto",
    op: Annotated[
        str, typer.Option("--op", metavar="OP", help="sparse_dense, dense_sparse or sampled.")
    ] = "sparse_dense",
    size: Annotated[
        int, typer.Option(metavar="N", help="The free dimension.")
    ] = _core.default_size,
    dtype: Annotated[str, typer.Option(metavar="T", help="The operands' type.")] = "float32",
    transpose: Annotated[bool, typer.Option("--transpose", help="Use the transpose.")] = False,
    keep: Annotated[
        str | None, typer.Option(metavar="lower|upper", help="A triangle of the sampled product.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="T", help="cpu (the default), cuda, ipu-mk1 or ipu-mk2.")
    ] = None,
    tiles: Annotated[int | None, typer.Option(metavar="N", help="A model of N tiles.")] = None,
    tile_bytes: Annotated[
        int | None, typer.Option(metavar="N", help="Their memory; by default without limit.")
    ] = None,
    method: Annotated[
        str, typer.Option(metavar="M", help=f"auto, all, {', '.join(_core.method_names())}.")
    ] = "auto",
    partitioner: Annotated[
        str, typer.Option(metavar="P", help="builtin, mtkahypar, balanced or contiguous.")
    ] = "auto",
    passes: Annotated[
        str, typer.Option(metavar="auto|N", help="Slices that run in turn.")
    ] = "auto",
    seed: Annotated[int, typer.Option(metavar="N", help="For the partitioner.")] = 0,
    effort: Annotated[
        str, typer.Option(metavar="E", help="estimate, or measure to time the ways to run.")
    ] = "estimate",
    save: Annotated[Path | None, typer.Option(metavar="F", help="Also save the plan.")] = None,
    as_json: JsonOption = False,
    plot: PlotOption = None,
) -> None:
    """Cut a product into tiles, and report each tile's work and memory."""
    guards.check_outputs([file], {"--save": save, "--plot": plot})
    plots.prepare(plot)
    machine = _choose_target(target, tiles, tile_bytes)
    compares = method == "all"
    if compares and save is not None:
        raise ArgumentError("--save takes one method, not all")
    if passes != "auto" and not (passes.isdecimal() and len(passes) < 20):
        raise ArgumentError(f"--passes is {passes!r}; expected auto or a number")
    with progress("Reading"):
        name = dtypes.name_of(dtype, "--dtype")
        pattern, is_transposed = pattern_of(file, block, name, integer(size, "size"))
    if is_transposed and op == "sampled":
        raise ArgumentError(
            f"{printable(file)} holds a transposed view, and the sampled product cannot write one; "
            "save its original"
        )
    if effort == "measure":
        elements = pattern.num_blocks * math.prod(pattern.block)
        operands = (sum(pattern.shape) * (pattern.groups or 1), size)
        guards.check_dense("what --effort measure runs on", operands, elements)
    turn = -1 if is_transposed else 1
    shape, sides = pattern.shape[::turn], pattern.block[::turn]
    make = partial(
        tm.plan,
        cast(Op, op),
        pattern,
        size,
        dtype,
        transpose=transpose != is_transposed,
        keep=cast(Keep, keep),
        target=machine,
        partitioner=partitioner,
        passes="auto" if passes == "auto" else int(passes),
        seed=seed,
        effort=cast(Effort, effort),
    )
    # "rows" is the CPU's own method, so a comparison for a chip leaves it out.
    everything = [name for name in _core.method_names() if name != "rows" or machine.chip is None]
    outcomes = _plan_each(make, everything if compares else [method])
    plans = [each for each in outcomes.values() if isinstance(each, tm.Plan)]

    groups = f" in {pattern.groups} groups" if pattern.groups else ""
    subject = (
        f"{times(shape)}{groups}, {pattern.num_blocks:,} blocks of {times(sides)}\n"
        f"{op} at size {size:,}, {plans[0].dtype}, on {machine.name} with {machine.tiles:,} tiles"
        + (f" of {memory(machine.tile_bytes)}" if machine.tile_bytes else "")
    )
    if plot is not None:
        with progress("Drawing"):
            plan_plots.draw_plans(plot, f"{printable(Path(file.name))}: {subject}", plans)
    if save is not None:
        plans[0].save(save)
    if as_json:
        reports = [_facts(*each) for each in outcomes.items()]
        request = {"file": str(file), "op": op, "size": size, "block": sides}
        request |= {"dtype": str(plans[0].dtype), "target": machine.name}
        say_json(request | ({"plans": reports} if compares else reports[0]))
        return
    say(f"{printable(file)}: {subject}\n")
    if compares:
        _say_side_by_side([_facts(*each) for each in outcomes.items()])
    else:
        say(str(plans[0].report()))
