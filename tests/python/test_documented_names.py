"""What the user docs name in their text and tables exists. test_docs.py runs their examples."""

import ast
import importlib
import inspect
import re

import pytest
import typer.main

import tilemul as tm
import tilemul.distributed
from helpers import ROOT
from tilemul.cli import app

NOT_FOR_PYTHON_USERS = {"architecture", "cpp", "speed"}
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [page for page in PAGES if page.stem not in NOT_FOR_PYTHON_USERS]
COMMANDS = {
    name: {flag for each in command.params for flag in each.opts}
    for name, command in typer.main.get_command(app).commands.items()
}
GLOBAL_FLAGS = {"--help"}.union(*(each.opts for each in typer.main.get_command(app).params))
# The first column of a table with this heading names members or parameters of this.
TABLES = {
    "option": tm.plan,
    "option of `tm.plan`": tm.plan,
    "option of `tm.plan_sparse_product`": tm.plan_sparse_product,
    "argument": tm.attention,
    "argument of `select_blocks`": tm.select_blocks,
    "field": tm.Report,
}
NO_CODE = {"tilemul.model"}
# Of C++ and of other libraries.
FOREIGN = {"abs", "cuda_info", "mpi_exchange", "on_cuda", "MemoryError", "TypeError", "ValueError"}


class Vocabulary:
    def __init__(self, page):
        modules = [tm.patterns, tm.distributed, tm]
        # The variables by which the docs speak of an object.
        self.names = {"tm": tm, "p": tm.Pattern, "w": tm.BlockMatrix, "plan": tm.Plan}
        self.names["q"] = tm.QuantizedMatrix
        self.names["a"] = tm.distributed.DistributedMatrix
        if page in ("pytorch", "files", "pruning", "serving"):
            pytest.importorskip("torch")
            modules.append(importlib.import_module("tilemul.torch"))
            self.names |= {
                "tilemul": tm,
                "layer": tm.torch.BlockSparseLinear(tm.Pattern.random((1, 1), 1, 1)),
            }
        exported = {name: getattr(module, name) for module in modules for name in module.__all__}
        self.names = exported | self.names
        self.classes = [each for each in exported.values() if inspect.isclass(each)]

    def candidates(self, node):
        """What an expression may be: none if it is missing, and None if it is not ours."""
        if isinstance(node, ast.Name):
            return [self.names[node.id]] if node.id in self.names else None
        if not isinstance(node, ast.Attribute) or not (owners := self.candidates(node.value)):
            return None
        if any(isinstance(owner, property) for owner in owners):
            return None
        if node.attr == "T":
            return [owner for owner in owners if hasattr(owner, "T")]
        return [getattr(owner, node.attr, None) for owner in owners if has(owner, node.attr)]

    def methods(self, name):
        return [getattr(owner, name) for owner in self.classes if hasattr(owner, name)]

    def is_right(self, node):
        if isinstance(node, ast.Name) and node.id.endswith("Error"):
            return node.id in self.names or node.id in FOREIGN
        if not isinstance(node, ast.Call):
            return self.candidates(node) != []
        callees = self.candidates(node.func)
        if callees is None and isinstance(node.func, ast.Name) and node.func.id not in FOREIGN:
            callees = self.methods(node.func.id)
        keywords = [each.arg for each in node.keywords]
        return callees is None or any(takes(each, keywords) for each in callees)


def has(owner, name):
    kinds = getattr(owner, "__mro__", ())
    return hasattr(owner, name) or any(name in inspect.get_annotations(each) for each in kinds)


def takes(function, keywords):
    return not keywords or set(keywords) <= set(inspect.signature(function).parameters)


def expressions_in(text):
    for span in re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", text, flags=re.DOTALL)):
        # A signature may have a `*` or end in `...`, and a method may lack its owner.
        code = re.sub(r"\*, |, \.\.\.|^\.(?=\w+\()", "", span).replace("\\|", "|")
        try:
            tree = ast.parse(code, mode="eval")
        except SyntaxError:
            continue
        if span.isascii() and span not in NO_CODE:
            yield span, tree


def wrong_table_rows(text):
    for heading, rows in re.findall(r"^\| (.*?) \|.*\n\|-.*\n((?:\|.*\n)+)", text, re.MULTILINE):
        if (owner := TABLES.get(heading)) is None:
            continue
        parameters = inspect.signature(owner).parameters
        for first, second in re.findall(r"^\|(.*?)\|(.*?)\|", rows, re.MULTILINE):
            names = re.findall(r"`(\w+)", first)
            yield from (name for name in names if name not in parameters)
            shown = second.strip(" `")
            is_literal = re.fullmatch(r'[\d.]+|"\w+"|True|False', shown)
            # None leaves the choice to the core.
            default = getattr(parameters.get(names[0]), "default", None)
            if owner is tm.plan and is_literal and default not in (None, ast.literal_eval(shown)):
                yield f"{names[0]}={shown}"


def wrong_flags(text):
    """A flag belongs to the command on its line, or else to that of its section, or else to any."""
    for heading, section in re.findall(r"^#+ (.*)\n((?:(?!#).*\n)*)", text, re.MULTILINE):
        for line in section.splitlines():
            named = re.match(r"tilemul (\w+) ", line)
            if named and named[1] not in COMMANDS:
                yield named[1]
            any_flag = set().union(*COMMANDS.values(), GLOBAL_FLAGS)
            flags = COMMANDS.get(named[1] if named else heading, any_flag)
            yield from set(re.findall(r"(?<![\w-])(--[a-z][a-z0-9-]*|-o\b)", line)) - flags


def wrong_names(text, page="python"):
    vocabulary = Vocabulary(page)
    found = [
        span
        for span, tree in expressions_in(text)
        if not all(map(vocabulary.is_right, ast.walk(tree)))
    ]
    return [*found, *wrong_table_rows(text), *(wrong_flags(text) if page == "command-line" else ())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_names_exist(page):
    assert wrong_names(page.read_text(), page.stem) == []


@pytest.mark.parametrize(
    ("page", "old", "new"),
    [
        ("python", "`tm.info()`", "`tm.about()`"),
        ("python", "`w.diagonal()`", "`w.diagonals()`"),
        ("python", "`w.T`", "`w.T.shapes`"),
        ("python", "`workspace_bytes()`", "`workspace()`"),
        ("python", "density, seed=0", "density, key=0"),
        ("python", "`ScheduleError`", "`PlanError`"),
        ("python", "| `size` | 512", "| `size` | 256"),
        ("planner", "| `memory_share` |", "| `share` |"),
        ("planner", "| `exchange_bytes` |", "| `bytes` |"),
        ("attention", "| `return_lse` |", "| `lse` |"),
        ("attention", "random_blocks=3", "blocks=3"),
        ("distributed", "`a.bytes_sent`", "`a.sent`"),
        ("pytorch", "`layer.pattern`", "`layer.mask`"),
        ("pytorch", "exclude=None", "skip=None"),
        ("command-line", "tilemul info [--json]", "tilemul info [--size N]"),
        ("command-line", "tilemul info [--json]", "tilemul about [--json]"),
        ("command-line", "`--tile-bytes`", "`--memory`"),
    ],
)
def test_a_wrong_name_is_found(page, old, new):
    assert wrong_names((ROOT / f"docs/{page}.md").read_text().replace(old, new), page)
