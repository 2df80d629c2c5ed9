"""Pickles of the first release open, and new ones name only public modules."""

import importlib
import pickle
import pickletools
import re
from pathlib import Path

import numpy as np
import pytest

import tilemul as tm
from tilemul.distributed import predict_distribution

SAVED = Path(__file__).parent / "saved"
PUBLIC = ["tilemul", "tilemul.patterns", "tilemul.distributed", "tilemul.torch"]
P = tm.Pattern.from_mask([[1, 0, 1], [0, 1, 1]], 2, (4, 5))
W, X = tm.BlockMatrix(P, np.arange(16.0).reshape(4, 2, 2)), np.arange(5.0)
PRODUCT = [17, 27, 91, 109]


def saved(name):
    return pickle.loads((SAVED / f"{name}-v1.pickle").read_bytes())


def modules_named_by(value):
    # This protocol spells out the module of every name.
    steps = pickletools.genops(pickle.dumps(value, protocol=2))
    modules = {argument.split()[0] for step, argument, _ in steps if step.name == "GLOBAL"}
    return {each for each in modules if re.match(r"tilemul\b", each)}


def test_the_objects_of_the_first_release_open():
    old = saved("objects")
    assert old["pattern"] == P
    assert (old["matrix"].T @ X).tolist() == PRODUCT
    assert old["matrix"].keep == "lower"
    assert old["plan"](W, X).tolist() == old["bound"](X).tolist() == PRODUCT
    assert old["bound square transpose"](np.array([1.0, 10])).tolist() == [20, 31]
    assert isinstance(old["sampled plan"](np.ones((4, 1)), np.ones((1, 5))), tm.BlockMatrix)
    assert old["cache"].capacity == 7
    assert (old["target"], old["chip"]) == (old["plan"].target, old["plan"].target.chip)
    assert old["report"].to_dict()["per_tile"] == old["plan"].report().per_tile
    assert "imbalance" in repr(old["report"])
    assert np.array_equal(old["schedule"].tasks, old["plan"].schedule.tasks)
    assert old["hypergraph"].volume([0, 1]) == 3
    assert old["distributed report"] == predict_distribution(P, 2, partitioner="contiguous")
    assert [type(each) for each in old["errors"]] == [
        getattr(tm, each.args[0]) for each in old["errors"]
    ]
    assert old["capacity error"].needed_bytes > 1
    assert modules_named_by(old) <= set(PUBLIC)


@pytest.mark.parametrize("module", PUBLIC)
def test_functions_and_classes_are_found_by_their_old_and_their_public_names(module):
    if module == "tilemul.torch":
        pytest.importorskip("torch")
    members = vars(importlib.import_module(module))
    old = saved(f"names-of-{module}")
    assert old
    assert all(value is members[name] for name, value in old.items())
    exported = [members[name] for name in members["__all__"] if callable(members[name])]
    assert modules_named_by(exported) == {module}


def test_the_pickle_of_a_layer_names_only_public_modules():
    torch, layers = pytest.importorskip("torch"), pytest.importorskip("tilemul.torch")
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.LazyLinear(4))
    model(torch.ones(4))
    layers.sparsify_(model, 2, 0.5)
    held = layers.freeze_(model), model[0].weight, model.state_dict()
    assert modules_named_by(held) == {"tilemul", "tilemul.torch"}


def test_a_program_that_the_first_release_exported_runs():
    torch = pytest.importorskip("torch", minversion="2.16")
    importlib.import_module("tilemul.torch")
    program = torch.export.load(SAVED / "exported-v1.pt2").module()
    assert program(torch.arange(5.0)[None]).tolist() == [PRODUCT]
