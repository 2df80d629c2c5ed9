"""`tilemul compress`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from tilemul import ArgumentError
from tilemul._base.storage import printable
from tilemul._base.units import duration, memory
from tilemul.cli import guards, plots
from tilemul.cli.console import say, say_json, say_table, times
from tilemul.cli.options import JsonOption, PlotOption, parse_sides


def _print(report: dict[str, Any]) -> None:
    before, after = report["before"], report["after"]
    sparse = f"{report['sparsity']:.0%} sparse in {times(report['block'])} blocks"
    made = [*[sparse] * (report["sparsity"] > 0), "int8" if report["int8"] else "float32"]
    say(f"Wrote {report['folder']}: a {report['kind']}, {', '.join(made)}.")
    say(f"Held-out tokens: {report['held_out_tokens']:,}. Threads: {report['threads']}.")
    old, new = before["quality"], after["quality"]
    rows = [[report["measure"], f"{old:.4f}", f"{new:.4f}", f"{new / old - 1:+.1%}"]]
    for key, shape in report["shapes"].items():
        old, new = before[f"{key}_seconds"], after[f"{key}_seconds"]
        speed = f"{old / new:.2f}x as fast"
        rows.append([f"time, {times(shape)} tokens", duration(old), duration(new), speed])
    old, new = before["bytes"], after["bytes"]
    rows.append(["size", memory(old), memory(new), f"{new / old - 1:+.0%}"])
    say_table(["", "before", "after", "change"], rows)
    if not report["usable"]:
        say(f"Warning: in its trial the {report['measure']} missed the bar of {report['bar']:.4f}.")
    say("To load it, import tilemul.transformers, and then call from_pretrained and freeze_.")


def compress(
    model: Annotated[str, typer.Argument(help="A Hugging Face model's name or folder.")],
    text: Annotated[
        Path, typer.Option(metavar="FILE", help="Text like the model's inputs: lines, or a table.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="A new folder.")],
    sparsity: Annotated[
        float | None,
        typer.Option(metavar="S", help="From 0 to below 1. By default the quality decides."),
    ] = None,
    block: Annotated[str, typer.Option(metavar="4|1x4", help="The shape of a block.")] = "4",
    steps: Annotated[int, typer.Option(metavar="N", help="Distil for so many batches.")] = 0,
    no_int8: Annotated[bool, typer.Option("--no-int8", help="Keep the weights in floats.")] = False,
    json: JsonOption = False,
    plot: PlotOption = None,
) -> None:
    """Make a Hugging Face model sparse and int8, and compare it with the original."""
    guards.check_outputs([text], {"-o": output, "--plot": plot})
    plots.prepare(plot)
    if plot is not None and not plot.parent.is_dir() and plot.parent != output:
        raise ArgumentError(f"--plot is {printable(plot)}, whose folder does not exist")
    sides = parse_sides(block, "--block")
    # Imported late, since PyTorch and transformers are optional, and take seconds to import.
    from tilemul.cli import compression

    recipe = compression.Recipe(sparsity, sides, steps, not no_int8, progress=sys.stderr.isatty())
    report = compression.run(model, text, output, recipe)
    (say_json if json else _print)(report)
    if plot is not None:
        plots.draw_compression(plot, model, report)
