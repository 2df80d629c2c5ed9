"""Options that the commands share."""

import re
from pathlib import Path
from typing import Annotated

import typer

from tilemul import ArgumentError
from tilemul._base.arguments import Sides

BlockOption = Annotated[str, typer.Option(metavar="auto|32|4x8", help="The shape of a block.")]
DTypeOption = Annotated[
    str | None,
    typer.Option(metavar="T", help="float64, float32, float16, bfloat16, complex128 or complex64."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document instead.")]
PlotOption = Annotated[Path | None, typer.Option(metavar="F.png", help="Also draw a picture.")]


def parse_sides(text: str, option: str) -> Sides:
    found = re.fullmatch(r"(\d{1,18})(?:\s*[xX\u00d7]\s*(\d{1,18}))?", text.strip())
    if found is None:
        raise ArgumentError(f"{option} is {text!r}; expected a number or ROWSxCOLS")
    return int(found[1]), int(found[2] or found[1])


def parse_block(text: str) -> Sides | None:
    """The block's sides, or None for "auto"."""
    return None if text == "auto" else parse_sides(text, "--block")
