"""The `tilemul` command."""

import os
import sys
from typing import NoReturn

import typer

from tilemul import Error
from tilemul.cli.bench import bench
from tilemul.cli.compress import compress
from tilemul.cli.describe import info, inspect
from tilemul.cli.multiply import multiply
from tilemul.cli.plan import plan

app = typer.Typer(
    help="Multiply block-sparse matrices, and see how fast that is on this machine.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (multiply, bench, plan, inspect, compress, info):
    app.command()(_command)


def _fail(message: str, status: int) -> NoReturn:
    print("tilemul: error:", " ".join(message.splitlines()), file=sys.stderr)
    sys.exit(status)


def main() -> None:
    try:
        status = app(sys.argv[1:] or ["--help"], prog_name="tilemul", standalone_mode=False)
        sys.stdout.flush()
    except Error as error:
        _fail(str(error), 1)
    except MemoryError as error:
        _fail(str(error) or "out of memory", 1)
    except typer.Abort:
        _fail("interrupted", 130)
    except OSError as error:
        # What is still buffered would fail again, noisily, at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        _fail(str(error), 1)
    except typer.TyperException as error:
        _fail(error.format_message(), 2)
    sys.exit(status)
