"""The public names of every release, in saved/public-names.txt, to which lines are only added."""

import dataclasses
import importlib.util
import inspect
from pathlib import Path

import typer.main

from tilemul.cli import app

SAVED = Path(__file__).parent / "saved" / "public-names.txt"
OPERATORS = {"__call__", "__matmul__", "__rmatmul__", "__or__", "__and__", "__len__"}


def parameters_of(name, function):
    """A line for each, so that an optional one can be added, and no other change can be made."""
    parameters = [
        each
        for each in inspect.signature(function).parameters.values()
        if each.name not in ("self", "cls") and each.kind != each.VAR_KEYWORD
    ]
    required = [each.name for each in parameters if each.default is each.empty]
    yield f"{name}({', '.join(required)})"
    for position, each in enumerate(parameters):
        place = "keyword" if each.kind == each.KEYWORD_ONLY else position
        if each.default is not each.empty:
            yield f"{name} {place}: {each.name}={each.default!r}"


def members_of(name, kind):
    for base in kind.__mro__[1:]:
        if base.__name__ in ("Error", "ValueError", "Module"):
            yield f"{name} is a {base.__name__}"
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    yield from (f"{name}.{field.name}" for field in fields if not field.name.startswith("_"))
    for base in (each for each in kind.__mro__ if each.__module__.startswith("tilemul")):
        for member in vars(base):
            value = getattr(kind, member, None)
            if member == "__init__" and not fields:
                # Other classes come from functions.
                if kind.__name__ in ("BlockMatrix", "BlockSparseLinear", "PlanCache"):
                    yield from parameters_of(name, value)
            elif member in OPERATORS or not member.startswith("_"):
                if inspect.isroutine(value):
                    yield from parameters_of(f"{name}.{member}", value)
                else:
                    yield f"{name}.{member}"


def names_in(module):
    for member in importlib.import_module(module).__all__:
        name, value = f"{module}.{member}", getattr(importlib.import_module(module), member)
        if inspect.isfunction(value):
            yield from parameters_of(name, value)
        else:
            yield name
            if inspect.isclass(value):
                yield from members_of(name, value)


def flags():
    for name, command in typer.main.get_command(app).commands.items():
        for each in command.params:
            state = "required" if each.required else f"= {each.default!r}"
            yield from (f"command {name} {flag} {state}" for flag in each.opts)


def test_public_names_only_grow():
    modules = ["tilemul", "tilemul.patterns", "tilemul.distributed"]
    promised = set(SAVED.read_text().splitlines())
    if importlib.util.find_spec("torch"):
        modules.append("tilemul.torch")
    else:
        promised = {line for line in promised if not line.startswith("tilemul.torch.")}
    present = {line for module in modules for line in names_in(module)} | set(flags())
    assert not promised - present, "a promise is broken"
    assert not present - promised, f"add these to {SAVED.name}"
