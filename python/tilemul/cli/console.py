"""What the commands print."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text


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
        table.add_column(heading, justify="right" if position else "left")
    for row in rows:
        table.add_row(*row)
    # A row stays on one line, however narrow the terminal, so that grep finds a whole name.
    console = _console()
    console.width = sys.maxsize
    console.print(table)


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """A spinner on standard error, if that is a terminal."""
    console = _console(stderr=True)
    if not console.is_terminal:
        yield
        return
    with console.status(Text(activity), refresh_per_second=4):
        yield
