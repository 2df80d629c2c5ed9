"""`tilemul convert`, `inspect` on a model, and what the help shows."""

import itertools
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import scipy.sparse

import tilemul as tm
from helpers import dense_of, normal, random_matrix
from tilemul.cli import app, plots

SAVED = Path(__file__).parent / "saved"
WITH_VALUES = ["mtx", "mtx.gz", "npz", "npy", "safetensors", "csv", "tsv"]


@pytest.fixture
def dense(tmp_path):
    array = normal((12, 18), np.float64) * (normal((12, 18), seed=1) > 0.5)
    scipy.io.mmwrite(tmp_path / "a.mtx", scipy.sparse.coo_array(array))
    return array


@pytest.mark.parametrize(("first", "second"), list(itertools.product(WITH_VALUES, repeat=2)))
def test_every_format_converts_to_every_other(tilemul, dense, first, second):
    tilemul("convert", "a.mtx", "-o", f"b.{first}")
    assert "12x18, float64" in tilemul("convert", f"b.{first}", "-o", f"c.{second}")
    tilemul("convert", f"c.{second}", "-o", "d.mtx")
    result = scipy.io.mmread("d.mtx")
    assert result.nnz == np.count_nonzero(dense)
    assert np.array_equal(result.toarray(), dense)


def test_scipy_gets_csr_unless_a_block_is_named(tilemul):
    tm.write("a.mtx", random_matrix((64, 64), 16, 0.5))
    tilemul("convert", "a.mtx", "-o", "b.npz")
    tilemul("convert", "a.mtx", "-o", "c.npz", "--block", "16")
    assert scipy.sparse.load_npz("b.npz").format == "csr"
    assert scipy.sparse.load_npz("c.npz").blocksize == (16, 16)


def test_values_are_dropped_only_on_request(tilemul, dense):
    assert "values" in tilemul("convert", "a.mtx", "-o", "b.smtx", status=1)
    assert not Path("b.smtx").exists()
    tilemul("convert", "a.mtx", "-o", "b.smtx", "--pattern")
    assert np.array_equal(tm.read("b.smtx").to_dense(), dense != 0)
    tilemul("convert", "b.smtx", "-o", "c.txt", "--pattern", "--block", "2")
    tilemul("convert", "c.txt", "-o", "d.npy", "--block", "2")
    blocks = (dense != 0).reshape(6, 2, 9, 2).any(axis=(1, 3))
    assert np.array_equal(np.load("d.npy"), np.kron(blocks, np.ones((2, 2))))


def test_a_transposed_matrix_with_groups_is_kept(tilemul):
    w = random_matrix(groups=2).T
    tm.write("a.safetensors", w)
    tilemul("convert", "a.safetensors", "-o", "b.safetensors", "--dtype", "float64")
    assert np.array_equal(dense_of(tm.read("b.safetensors")), dense_of(w))
    tilemul("convert", "a.safetensors", "-o", "c.safetensors", "--pattern")
    assert np.array_equal(dense_of(tm.read("c.safetensors")), dense_of(w) != 0)
    for name in "d.npz", "d.csv", "d.mtx":
        assert "groups" in tilemul("convert", "a.safetensors", "-o", name, status=1)


def test_the_limit_on_dense_output_counts_all_groups(tilemul):
    mask = np.zeros((64, 1, 1), bool)
    pattern = tm.Pattern.from_mask(mask, 1024)
    tm.write("a.safetensors", tm.BlockMatrix(pattern, np.zeros((0, 1024, 1024))))
    assert "dense 64x1024x1024" in tilemul("convert", "a.safetensors", "-o", "b.npy", status=1)


def test_int8_is_rounded_once(tilemul, dense):
    assert "int8" in tilemul("convert", "a.mtx", "-o", "b.safetensors", "--dtype", "int8")
    assert "int8" in tilemul("convert", "b.safetensors", "-o", "c.safetensors")
    first, second = tm.read("b.safetensors"), tm.read("c.safetensors")
    assert np.array_equal(first.values, second.values)
    tilemul("convert", "c.safetensors", "-o", "d.npy")
    assert np.array_equal(np.load("d.npy"), first.dequantize().to_dense())
    assert abs(np.load("d.npy") - dense).max() <= abs(dense).max() / 254 * 1.001


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("a.mtx -o a.mtx", "would replace the input"),
        ("a.mtx -o b.xyz", "unknown format"),
        ("a.mtx -o b.txt", "--block"),
        ("a.mtx -o b.npz --dtype int8", ".safetensors"),
        ("a.mtx -o b.npz --dtype int4", "--dtype"),
        ("missing.mtx -o b.npz", "missing.mtx"),
        ("huge.mtx -o b.npy", "dense 100000x100000"),
        ("huge.mtx -o b.csv", "dense 100000x100000"),
    ],
)
def test_refusals_write_nothing(tilemul, dense, arguments, cause):
    Path("huge.mtx").write_text("%%MatrixMarket matrix coordinate real general\n1e5 1e5 1\n1 1 1\n")
    assert cause in tilemul("convert", *arguments.split(), status=1)
    assert sorted(path.name for path in Path().iterdir()) == ["a.mtx", "huge.mtx"]


@pytest.mark.parametrize("name", ["model-v1", "model-v2", "model-int8-v1"])
def test_inspect_lists_the_layers_of_a_model(tilemul, name):
    path = SAVED / f"{name}.safetensors"
    tensors = safetensors.numpy.load_file(path)
    report = json.loads(tilemul("inspect", path, "--json", "--plot", "a.png"))
    assert report["bytes"] == sum(each.nbytes for each in tensors.values())
    stored = sorted(key.rpartition(".")[0] for key in tensors if key.endswith("values"))
    assert [layer["name"] for layer in report["layers"]] == stored != []
    for layer in report["layers"]:
        values, features = (
            tensors[f"{layer['name']}.{key}".lstrip(".")] for key in ("values", "features")
        )
        assert (layer["shape"], layer["dtype"]) == (features.tolist(), values.dtype.name)
        assert layer["density"] == len(values) / np.prod(np.ceil(features / values.shape[1:]))
    Path("folder").mkdir()
    shutil.copy(path, "folder/model.safetensors")
    assert f"Sparse or int8 layers: {len(stored)}," in tilemul("inspect", "folder")


def test_inspect_keeps_a_long_name_on_one_line(tilemul, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    prefix = "distilbert.transformer.layer.0.attention."
    tensors = safetensors.numpy.load_file(SAVED / "model-v1.safetensors")
    Path("folder").mkdir()
    renamed = {prefix + key: each for key, each in tensors.items()}
    safetensors.numpy.save_file(renamed, "folder/model.safetensors")
    rows = [line.split() for line in tilemul("inspect", "folder").splitlines() if prefix in line]
    assert [len(row) for row in rows] == [7] * sum(key.endswith("values") for key in tensors) != []


def test_inspect_names_what_is_wrong_with_a_model(tilemul):
    Path("folder").mkdir()
    assert "no .safetensors file with sparse" in tilemul("inspect", "folder", status=1)
    tensors = safetensors.numpy.load_file(SAVED / "model-v1.safetensors")
    flat = {key: each.ravel() for key, each in tensors.items()}
    safetensors.numpy.save_file(flat, "folder/model.safetensors")
    assert "is damaged" in tilemul("inspect", "folder", status=1)
    Path("folder/model.safetensors").write_bytes(b"short")
    assert "model.safetensors: it is damaged" in tilemul("inspect", "folder", status=1)


def test_the_version(tilemul):
    assert tilemul("--version") == f"tilemul {tm.__version__}\n"


@pytest.mark.parametrize("name", [each.callback.__name__ for each in app.registered_commands])
def test_the_example_in_the_help_runs(tilemul, dense, name):
    np.save("x.npy", np.ones(18))
    program, *arguments = shlex.split(tilemul(name, "--help").partition("Example:")[2])
    assert (program, arguments[0]) == ("tilemul", name)
    # test_compress.py has models. Here the options parse, and then the text is missed.
    assert tilemul(*arguments, status=1 if name == "compress" else 0)


@pytest.mark.parametrize(
    "command", ["inspect a.mtx", "plan a.mtx --tiles 3", f"inspect {SAVED}/model-v1.safetensors"]
)
def test_each_plot_explains_its_colours(tilemul, dense, monkeypatch, command):
    figures, new_figure = [], plots.new_figure

    def noted(*arguments):
        figures.append(new_figure(*arguments))
        return figures[-1]

    monkeypatch.setattr("tilemul.cli.plots.new_figure", noted)
    monkeypatch.setattr("tilemul.cli.plan_plots.new_figure", noted)
    tilemul(*command.split(" ", 1 if "model" in command else -1), "--plot", "a.png")
    drawn = [axes for axes in figures[0].axes if axes.get_label() != "<colorbar>"]
    assert drawn
    assert all(axes.get_legend() or axes.images[0].colorbar for axes in drawn)
