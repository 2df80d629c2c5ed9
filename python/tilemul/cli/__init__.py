"""The `tilemul` command."""

import os
import sys
from typing import Annotated, NoReturn

import typer

from tilemul import Error, __version__
from tilemul.cli.bench import bench
from tilemul.cli.compress import compress
from tilemul.cli.convert import convert
from tilemul.cli.describe import info, inspect
from tilemul.cli.multiply import multiply
from tilemul.cli.plan import plan

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command, _example in (
    (compress, "my-model --text reviews.txt -o small"),
    (inspect, "a.mtx --size 64"),
    (convert, "a.mtx -o a.safetensors --dtype float32"),
    (multiply, "a.mtx x.npy -o y.npy"),
    (bench, "a.mtx --size 64"),
    (plan, "a.mtx --tiles 16 --method all"),
    (info, "--json"),
):
    # \b stops the help formatter from rewrapping the lines.
    app.command(epilog=f"\b\nExample:\n  tilemul {_command.__name__} {_example}")(_command)


def _show_version(is_given: bool) -> None:
    if is_given:
        print("tilemul", __version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Compress models and multiply block-sparse matrices, and see how fast that is here."""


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
