"""The public API has docstrings for the generated reference, and their examples run."""

import ast
import doctest
import importlib
import inspect
import re
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import tilemul as tm

MODULES = ["tilemul", "tilemul.patterns", "tilemul.distributed", "tilemul.torch"]
NEED_RANKS = {"DistributedMatrix", "together"}


@pytest.fixture(params=MODULES)
def module(request):
    if request.param == "tilemul.torch":
        pytest.importorskip("torch")
    return importlib.import_module(request.param)


def exported(module):
    """The public functions and classes, by name."""
    found = {name: getattr(module, name) for name in module.__all__}
    return {name: each for name, each in found.items() if callable(each)}


def our_bases(owner):
    bases = getattr(owner, "__mro__", ())
    return [base for base in bases if base.__module__.startswith("tilemul")]


def public(module):
    """Those, and the classes' methods and properties, inherited ones included."""
    found = exported(module)
    for name, owner in exported(module).items():
        for key in {key for base in our_bases(owner) for key in vars(base)}:
            member = getattr(owner, key, None)
            is_code = callable(member) or isinstance(member, (property, cached_property))
            if is_code and (key == "__call__" or not key.startswith("_")):
                found[f"{name}.{key}"] = member
    return dict(sorted(found.items()))


def docstring(member):
    """Its own: `inspect.getdoc` would fall back on that of a base class."""
    return inspect.cleandoc(member.__doc__ or "")


def is_string(statement):
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def undocumented_in(definition):
    """Read from the source, since Python keeps no docstrings of attributes."""
    names = []
    for statement, following in pairwise([*definition.body, None]):
        if isinstance(statement, (ast.Assign, ast.AnnAssign)) and not is_string(following):
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            names += [each.id for each in targets if not each.id.startswith("_")]
    return names


@cache
def class_definitions():
    # `inspect` cannot find them, since public classes claim their package as their module.
    trees = (ast.parse(path.read_bytes()) for path in Path(tm.__file__).parent.rglob("*.py"))
    return [node for tree in trees for node in tree.body if isinstance(node, ast.ClassDef)]


def documented_arguments(member):
    section = re.search(r"^Args:\n((?: +.*\n?)+)", docstring(member), re.MULTILINE)
    return section and re.findall(r"^    \*{0,2}(\w+):", section[1], re.MULTILINE)


def parameters(member):
    return [name for name in inspect.signature(member).parameters if name != "self"]


def run_examples(members, needs_torch):
    """Returns doctest's account of each failure."""
    parser, runner, failures = doctest.DocTestParser(), doctest.DocTestRunner(verbose=False), []
    for name, member in members.items():
        test = parser.get_doctest(docstring(member), {"np": np, "tm": tm}, name, None, 0)
        if any("torch" in each.source for each in test.examples) == needs_torch:
            runner.run(test, out=failures.append)
    return failures


def test_every_member_has_a_docstring(module):
    assert module.__doc__
    assert [name for name, member in public(module).items() if not docstring(member)] == []


def test_every_attribute_has_a_docstring(module):
    bases = {base.__name__ for owner in exported(module).values() for base in our_bases(owner)}
    missing = [
        f"{definition.name}.{name}"
        for definition in class_definitions()
        if definition.name in bases
        for name in undocumented_in(definition)
    ]
    assert missing == []


def test_every_function_and_class_has_an_example(module):
    # Under the singular heading, mkdocstrings would take `>>>` for a quotation.
    missing = [
        name
        for name, member in exported(module).items()
        if not (name in NEED_RANKS or Exception in getattr(member, "__mro__", ()))
        and not re.search(r"^Examples:\n +>>> ", docstring(member), re.MULTILINE)
    ]
    assert missing == []


def test_args_names_the_parameters_in_their_order(module):
    members = public(module)
    documented = {name: args for name in members if (args := documented_arguments(members[name]))}
    assert documented
    assert documented == {name: parameters(members[name]) for name in documented}


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("needs_torch", [False, True], ids=["numpy", "torch"])
def test_the_examples_run(module, needs_torch, tmp_path, monkeypatch):
    if needs_torch:
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    failures = run_examples(public(module), needs_torch)
    assert not failures, "".join(failures)


def test_a_wrong_docstring_is_found():
    def double(x):
        """Doubles a number.

        Args:
            y: The number.

        Examples:
            >>> 2 * 2
            5
        """

    assert (documented_arguments(double), parameters(double)) == (["y"], ["x"])
    assert run_examples({"double": double}, needs_torch=False)
