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


def test_the_elastic_body_moves_alike_with_and_without_its_line():
    result = with_tilemul.run(ROOT / "examples/elastic_body.py", 3, 5)
    assert result.returncode == 0, result.stderr
    theirs, ours = map(float, re.findall(r"moved by (\S+)", result.stdout))
    assert theirs > 0.001
    assert ours == pytest.approx(theirs, rel=1e-5)


def test_the_quantum_state_evolves_alike_with_and_without_its_line():
    result = with_tilemul.run(ROOT / "examples/spin_chain.py", 8, 3)
    assert result.returncode == 0, result.stderr
    theirs, ours = map(float, re.findall(r"fallen to (\S+)", result.stdout))
    assert 0.01 < abs(theirs) < 0.9
    assert ours == pytest.approx(theirs, abs=2e-8)


def test_the_attention_example_learns_what_only_the_global_block_shows():
    pytest.importorskip("torch")
    result = with_torch.run(ROOT / "examples/long_attention.py", "--length", 1024)
    assert result.returncode == 0, result.stderr
    with_global, without = map(int, re.findall(r"(\d+)% right", result.stdout))
    assert with_global > 90
    assert without < 25


def test_the_long_prompt_example_on_a_tiny_model(tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 8, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=2, max_position_embeddings=2100)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "c"]
    transformers.BertTokenizer({word: i for i, word in enumerate(words)}).save_pretrained(tmp_path)
    (tmp_path / "book.txt").write_text("a b c b " * 600)
    options = tmp_path / "book.txt", "--model", tmp_path, "--plot", tmp_path / "blocks.png"
    result = with_torch.run(ROOT / "examples/long_prompt.py", *options)
    assert result.returncode == 0, result.stderr
    rows = re.findall(r"^(sdpa|tilemul\w*) +\S+ +(\S+)$", result.stdout, re.MULTILINE)
    assert [float(each) for _, each in rows] == pytest.approx([8] * 3, rel=0.2)
    assert "2,100 tokens" in result.stdout
    assert (tmp_path / "blocks.png").read_bytes().startswith(b"\x89PNG")
    assert "blocks.png exists" in with_torch.run(ROOT / "examples/long_prompt.py", *options).stderr


def test_the_package_and_the_core_have_one_version():
    assert tm.__version__ == version("tilemul")
