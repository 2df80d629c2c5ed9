"""Tables of numbers in text, which NumPy reads and writes."""

import io
from contextlib import suppress
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from tilemul import BlockMatrix, FileError
from tilemul._base import dtypes
from tilemul._base.arguments import Sides
from tilemul._base.dtypes import NumPyArray
from tilemul._base.storage import naming, write_file
from tilemul._io import files

# None is any white space.
_DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": None}


def _extension(path: Path) -> str:
    return Path(files.text_name(path)).suffix


def has_extension(path: Path) -> bool:
    return _extension(path) in _DELIMITERS


def _load(path: Path, dtype: Any) -> NumPyArray:
    with io.TextIOWrapper(files.open_text(path), encoding="utf-8-sig") as text:
        # A bare # starts no comment, or a row that starts with #N/A would vanish.
        lines = (line for line in text if line.strip(" \n#") and not line.startswith("# "))
        first = next(lines, None)
        if first is None:
            raise FileError("it holds no numbers")
        # Spreadsheets put either of these in a .csv file, and neither can be part of a number.
        delimiter = _DELIMITERS[_extension(path)]
        if delimiter == "," and (";" in first or "," not in first):
            delimiter = next((each for each in ";\t" if each in first.strip()), delimiter)
        return np.loadtxt(
            chain([first], lines), dtype, comments=None, delimiter=delimiter, quotechar='"', ndmin=2
        )


def _check_large_values(path: Path, table: NumPyArray, *, rounds: bool) -> None:
    """NumPy takes the nearest float64 without a word, even if that is infinity."""
    is_large = abs(table) >= 2**53
    if not is_large.any():
        return
    for text, value in zip(_load(path, object)[is_large], table[is_large].tolist(), strict=True):
        number = Decimal(text)
        if number.is_finite() and np.isinf(value):
            raise FileError(f"the value {text.strip()} is too large for float64")
        if not rounds and text.strip().lstrip("+-").isdigit() and number != Decimal(value):
            raise dtypes.inexact("the table", number)


def read(path: Path, *, rounds: bool) -> NumPyArray:
    """In float64, with two axes."""
    with naming(path, "read"):
        try:
            table = _load(path, np.float64)
        except FileError:
            raise
        except ValueError as error:
            cause = str(error).partition("; use `usecols`")[0].removesuffix(".")
            raise FileError(
                f"{cause}; expected a table of numbers in UTF-8, with decimal points and no "
                "headings, separated by commas in .csv, tabs in .tsv and spaces in .txt"
            ) from None
        _check_large_values(path, table, rounds=rounds)
        return table


def read_matrix(
    path: Path, block: Sides | None, dtype: str | None, size: int | None = None, *, is_array: bool
) -> BlockMatrix:
    """A table, or a file of any other format. `is_array` is the answer of `holds_array`."""
    if not (is_array and has_extension(path)):
        return files.read_floats(path, block or "auto", dtype, size)
    table = read(path, rounds=dtype is not None)
    with naming(path, "read"):
        return files.from_array(path, table, block, dtype, size)


def holds_array(path: Path, *, may_be_mask: bool) -> bool:
    """Whether it is a dense array or a table. A .txt file may also hold either sparse format."""
    if files.extension_of(path) != ".txt":
        return files.extension_of(path) == ".npy" or has_extension(path)
    with naming(path, "read"), files.open_text(path) as stream:
        if files.has_banner(stream):
            return False
    try:
        files.read_loosely(path, (1, 1))
    except FileError as as_mask:
        if may_be_mask:
            try:
                read(path, rounds=True)
            except FileError as as_table:
                raise FileError(f"{as_table}. Nor is it mask text: {as_mask}") from None
        return True
    # A few small tables, such as 1 1 1, are valid masks too.
    if not may_be_mask:
        with suppress(FileError):
            read(path, rounds=True)
            return True
    return False


def write(path: Path, array: NumPyArray) -> None:
    with naming(path, "write"):
        if array.ndim > 2:
            raise FileError("a table cannot hold groups or batches; use .npy")
        if array.dtype.kind == "c":
            raise FileError("a table cannot hold complex numbers; use .npy or .mtx")
        text = io.BytesIO()
        # Each value in its shortest exact form.
        delimiter = _DELIMITERS[_extension(path)] or " "
        np.savetxt(text, array.astype(np.float64), fmt="%s", delimiter=delimiter)
        write_file(path, files.compressed(path, text.getvalue()))
