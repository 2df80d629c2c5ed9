"""Errors that name their file, and writes that happen whole or not at all."""

import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import TypeAlias

import numpy as np

from tilemul._base import _core
from tilemul._core import ArgumentError, Error, FileError

PathLike: TypeAlias = str | os.PathLike[str]

# What NumPy, SciPy and the standard library raise on a damaged file.
_DAMAGE = (
    ValueError,
    TypeError,
    KeyError,
    EOFError,
    ArithmeticError,
    RuntimeError,
    SyntaxError,
    TokenError,
    zlib.error,
    zipfile.BadZipFile,
)


def to_path(path: PathLike) -> Path:
    try:
        return Path(os.fsdecode(path))
    except TypeError:
        raise ArgumentError(
            f"the path is a {type(path).__name__}; expected text or a PathLike"
        ) from None


def printable(path: Path) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(path))


@contextmanager
def naming(path: Path, action: str) -> Iterator[None]:
    """Turns whatever goes wrong with a file into a FileError that starts with its name.

    A MemoryError gets the name too.
    """
    name = printable(path)
    try:
        yield
    except Error as error:
        if isinstance(error, FileError) and str(error).startswith((f"{name}:", f"{name},")):
            raise
        raise FileError(f"{name}: {error}") from None
    except OSError as error:
        raise FileError(f"{name}: cannot {action} it: {error.strerror or error}") from error
    except MemoryError:
        raise MemoryError(f"{name}: there is not enough memory to {action} it") from None
    except _DAMAGE as error:
        raise FileError(f"{name}: cannot {action} it: {error}") from error


def write_file(path: Path, *chunks: bytes | memoryview) -> None:
    """Replaces `path`, or the file that it links to, once the new one is complete."""
    with naming(path, "write"):
        _core.write_file(bytes(path.resolve()), [np.frombuffer(each, np.uint8) for each in chunks])
