"""A user's text file, as passages for a model."""

import csv
import io
import textwrap
from collections.abc import Iterable

from tilemul._base.storage import PathLike, naming, to_path
from tilemul._core import FileError

# About 256 tokens of English.
_PASSAGE_CHARACTERS = 1200


def _wordiest_column(rows: Iterable[list[str]]) -> list[str]:
    """Returns the column that has the most text, without its header."""
    try:
        table = [row for row in rows if any(row)]
    except csv.Error as error:
        raise FileError(f"it is no table: {error}") from None
    for number, row in enumerate(table, 1):
        if len(row) != len(table[0]):
            raise FileError(
                f"its row {number} has {len(row)} columns, but its header {len(table[0])}"
            )
    columns = zip(*table[1:], strict=True)
    return list(max(columns, key=lambda column: sum(map(len, column)), default=()))


def read_lines(path: PathLike) -> list[str]:
    """Reads the non-blank lines of a UTF-8 file.

    From a .csv or .tsv file, it reads the column that has the most text.
    """
    file = to_path(path)
    kind = file.suffix.lower()
    with naming(file, "read"):
        if kind in (".json", ".jsonl"):
            raise FileError("JSON is not read; give plain text, or a .csv or .tsv table")
        try:
            text = file.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise FileError(
                f"it is not UTF-8 text, at byte {error.start}; save it as UTF-8"
            ) from None
        if "\0" in text:
            raise FileError("it is not UTF-8 text, since it has a zero byte; save it as UTF-8")
        lines = text.split("\n")
        if kind == ".csv":
            lines = _wordiest_column(csv.reader(io.StringIO(text), strict=True))
        elif kind == ".tsv":
            lines = _wordiest_column(line.split("\t") for line in lines)
    return [each for line in lines if (each := line.strip())]


def passages(lines: Iterable[str], *, joins: bool) -> list[str]:
    """Cuts long lines into passages, and drops duplicates. With `joins`, it merges short ones."""
    pieces = dict.fromkeys(
        piece
        for line in lines
        for piece in (
            textwrap.wrap(line, _PASSAGE_CHARACTERS) if len(line) > _PASSAGE_CHARACTERS else [line]
        )
    )
    found: list[str] = []
    for piece in pieces:
        if joins and found and len(found[-1]) + len(piece) < _PASSAGE_CHARACTERS:
            found[-1] += "\n" + piece
        else:
            found.append(piece)
    return found
