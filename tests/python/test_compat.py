"""PyTorch's private names are in one module, which checks them."""

import importlib
import re
import runpy

import pytest

import tilemul as tm
from helpers import ROOT

PACKAGE = ROOT / "python/tilemul"
PRIVATE = re.compile(
    r"\b(torch|Tensor|nn)(\.\w+)*\._[A-Za-z]"
    r"|\._(version|base|cdata|schema|numel_cache|backward_hooks|current_level)\b"
)


def test_no_other_module_uses_a_private_name():
    texts = {
        str(path.relative_to(PACKAGE)): re.sub(r"tilemul\.\w+", "", path.read_text())
        for path in PACKAGE.rglob("*.py")
    }
    assert [name for name, text in texts.items() if PRIVATE.search(text)] == ["_interop/compat.py"]


def import_anew():
    return runpy.run_path(importlib.util.find_spec("tilemul._interop.compat").origin)


@pytest.mark.parametrize(
    "name", ["torch._assert_async", "torch._C._is_alias_of", "torch.nn.Module._apply"]
)
def test_a_missing_name_is_reported_with_the_version(name, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.delattr(name)
    with pytest.raises(tm.Error, match=re.escape(f"{name}, which PyTorch {torch.__version__}")):
        import_anew()


def test_copy_on_write_is_optional(monkeypatch):
    pytest.importorskip("torch")
    assert import_anew()["has_copy_on_write"]
    monkeypatch.delattr("torch._C._is_cow_tensor")
    assert not import_anew()["has_copy_on_write"]
