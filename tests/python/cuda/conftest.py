"""These run on a GPU, or with TILEMUL_EMULATOR on imitations of its libraries' arrays."""

import os
import sys

import imitations
import pytest

import tilemul as tm


@pytest.fixture(autouse=True)
def emulator():
    """The emulator's counters, or None on a real GPU."""
    path = os.environ.get("TILEMUL_EMULATOR")
    if not (path or tm.info()["cuda"]):
        pytest.skip(f"hardware: {tm.info()['cuda_missing']}")
    return path and imitations.counters(path)


@pytest.fixture
def cupy(emulator, monkeypatch):
    if emulator:
        monkeypatch.setitem(sys.modules, "cupy", imitations.cupy)
    return pytest.importorskip("cupy")


@pytest.fixture
def device(emulator, monkeypatch):
    """PyTorch's. On the emulator, tensors on the CPU say that they are on cuda:0."""
    torch = pytest.importorskip("torch")
    if not emulator:
        return "cuda"
    imitations.disguise_tensors(torch, monkeypatch)
    return "cpu"
