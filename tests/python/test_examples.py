import re
from importlib.metadata import version

import numpy as np
import pytest
import scipy.sparse.linalg

import tilemul as tm
from forks import with_tilemul, with_torch
from helpers import ROOT, read_independently

SOLVER = ROOT / "examples" / "conjugate_gradients.py"


def residual_printed_by(*arguments):
    result = with_tilemul.run(SOLVER, *arguments)
    assert result.returncode == 0, result.stderr
    return float(re.search(r"tilemul.*residual (\S+)", result.stdout)[1])


def test_the_solver_example_on_its_own_matrix():
    assert residual_printed_by() < 1e-7


@pytest.mark.data("suitesparse/bcsstk16.mtx")
def test_the_solver_example_on_a_real_matrix(path):
    assert residual_printed_by(path) < 1e-7


@pytest.mark.data("suitesparse/bcsstk09.mtx", "suitesparse/bcsstk14.mtx")
def test_cg_takes_the_matrix_itself(path):
    a, w = read_independently(path), tm.read(path)
    b = a @ np.ones(a.shape[0])
    x, status = scipy.sparse.linalg.cg(
        w, b, rtol=1e-10, M=scipy.sparse.diags_array(1 / w.diagonal())
    )
    assert status == 0
    assert np.linalg.norm(a @ x - b) < 1e-9 * np.linalg.norm(b)


def test_the_attention_example_learns_what_only_the_global_block_shows():
    pytest.importorskip("torch")
    result = with_torch.run(ROOT / "examples/long_attention.py", "--length", 1024)
    assert result.returncode == 0, result.stderr
    with_global, without = map(int, re.findall(r"(\d+)% right", result.stdout))
    assert with_global > 90
    assert without < 25


def test_the_pruning_example_on_a_tiny_model(tmp_path):
    transformers = pytest.importorskip("transformers")
    letters = {letter: number for number, letter in enumerate("abcd")}
    transformers.GPT2Tokenizer(vocab=letters | {"<|endoftext|>": 4}, merges=[]).save_pretrained(
        tmp_path
    )
    config = transformers.GPT2Config(
        vocab_size=5, n_embd=64, n_layer=1, n_head=2, bos_token_id=4, eos_token_id=4
    )
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    (tmp_path / "text").write_text("abcd" * 500, encoding="utf-8-sig")
    options = "--model", tmp_path, "--steps", 40, "--block", 8, "--save", tmp_path / "m.safetensors"
    # The example repeats each model for seconds to time it, and no speed is checked here.
    script = f"""
import runpy
from tilemul.cli import timing
median_seconds = timing.median_seconds
timing.median_seconds = lambda action, seconds: median_seconds(action, seconds / 100)
runpy.run_path({str(ROOT / "examples/prune_gpt2.py")!r}, run_name="__main__")
"""
    imports = ["transformers.models.gpt2.modeling_gpt2"]
    result = with_torch.run("-c", script, tmp_path / "text", *options, imports=imports)
    assert result.returncode == 0, result.stderr
    _, pruned, tuned = map(float, re.findall(r"\d+\.\d+", result.stdout))
    assert tuned < 0.9 * pruned
    assert (tmp_path / "m.safetensors").exists()


def test_the_package_and_the_core_have_one_version():
    assert tm.__version__ == version("tilemul")
