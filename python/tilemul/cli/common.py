"""Options and output that the commands share."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table

from tilemul import ArgumentError
from tilemul._arguments import BlockOrAuto, Sides

BlockOption = Annotated[str, typer.Option(metavar="auto|32|4x8", help="The shape of a block.")]
DTypeOption = Annotated[
    str | None, typer.Option(metavar="T", help="float64, float32, float16 or bfloat16.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document instead.")]
PlotOption = Annotated[Path | None, typer.Option(metavar="F.png", help="Also draw a picture.")]


def parse_sides(text: str, option: str) -> Sides:
    found = re.fullmatch(r"(\d{1,18})(?:\s*[xX\u00d7]\s*(\d{1,18}))?", text.strip())
    if found is None:
        raise ArgumentError(f"{option} is {text!r}; expected a number or ROWSxCOLS")
    return int(found[1]), int(found[2] or found[1])


def parse_block(text: str) -> BlockOrAuto:
    return "auto" if text == "auto" else parse_sides(text, "--block")


def times(sides: Sequence[int]) -> str:
    return "x".join(map(str, sides))


def _console(*, stderr: bool = False) -> Console:
    # File names are shown as they are, never read as markup.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(text: str) -> None:
    _console().print(text, soft_wrap=True)


def say_json(document: dict[str, Any]) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def say_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False)
    for position, heading in enumerate(headings):
        table.add_column(heading, justify="right" if position else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    _console().print(table)


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """A spinner on standard error, if that is a terminal."""
    from rich.text import Text

    console = _console(stderr=True)
    if not console.is_terminal:
        yield
        return
    with console.status(Text(activity), refresh_per_second=4):
        yield
