import json
import sys
from pathlib import Path

import numpy as np
import pytest

import tilemul as tm
from helpers import (
    METHODS,
    assert_product,
    dense_of,
    normal,
    random_matrix,
    read_independently,
    run_python,
)
from tilemul.cli import plan_plots, verify

PNG = b"\x89PNG"


@pytest.fixture
def w(tmp_path):
    matrix = random_matrix((60, 48), 3, 0.2, np.float64)
    tm.write(tmp_path / "w.mtx", matrix)
    return matrix


def test_either_operand_may_be_the_sparse_one(tilemul, w):
    x = normal((48, 60), np.float64)
    np.save("x.npy", x)
    np.save("w.npy", dense_of(w))
    tm.write("x.mtx", tm.BlockMatrix.from_dense(x, 1))
    for a, b, operands in [
        ("w.mtx", "x.npy", (w, x)),
        ("x.npy", "w.mtx", (x, w)),
        ("w.npy", "x.npy", (w, x)),
        ("w.mtx", "x.mtx", (w, x)),
    ]:
        assert "4x8 blocks" in tilemul("multiply", a, b, "-o", "c.npy", "--block", "4x8")
        assert_product(np.load("c.npy"), *operands)


def test_multiply_with_a_vector_a_type_and_another_format(tilemul, w):
    np.save("x.npy", np.arange(48))
    tilemul("multiply", "w.mtx", "x.npy", "-o", "c.npy", "--dtype", "float16")
    assert np.load("c.npy").dtype == np.float16
    assert_product(np.load("c.npy"), w.astype("float16"), np.arange(48, dtype=np.float16))
    tilemul("multiply", "w.mtx", "x.npy", "-o", "c.mtx")
    assert_product(tm.read("c.mtx").to_dense(), w, np.arange(48.0)[:, None])


@pytest.mark.data("pruned/*.smtx", "suitesparse/*.mtx")
def test_multiply_is_right_on_real_matrices(tilemul, path):
    a = read_independently(path)
    for dtype, size in ("float64", 1), ("float64", 32), ("float32", 256):
        x = normal((a.shape[1], size), dtype)
        np.save("x.npy", x)
        tilemul("multiply", path, "x.npy", "-o", "c.npy", "--dtype", dtype)
        assert verify.Reference(a.astype(dtype), x).error_share("tilemul", np.load("c.npy")) <= 1
    x = normal((20, a.shape[0]), np.float64)
    np.save("x.npy", x)
    tilemul("multiply", "x.npy", path, "-o", "c.npy")
    assert verify.Reference(a.T.tocsr(), x.T).error_share("tilemul", np.load("c.npy").T) <= 1


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("multiply missing.mtx x.npy -o c.npy", 1, "missing.mtx: cannot read it"),
        ("multiply x.npy w.mtx -o c.npy", 1, "needs 60 columns"),
        ("multiply w.mtx x.npy -o c.npy --block big", 1, "--block is 'big'"),
        ("multiply w.mtx x.npy -o c.npy --dtype int8", 1, "--dtype is 'int8'"),
        ("multiply w.mtx x.npy -o c.npy --dtype float16", 1, "too large for float16"),
        ("multiply w.mtx x.npy -o nowhere/c.npy", 1, "cannot write it"),
        ("multiply x.npy h.npy -o c.npy --dtype float32", 1, "too large for float32"),
        ("inspect w.mtx --size 99999999999999999999", 2, "--size"),
        ("multiply w.mtx x.npy", 2, "--output"),
        ("bench w.mtx --random 64", 1, "not both"),
        ("bench --density 2", 1, "density is 2"),
        ("bench --size 0", 2, "--size"),
        ("inspect w.mtx --plot a.bmp", 1, "--plot"),
        ("plan w.mtx --tiles 4 --target ipu-mk2", 1, "not both"),
        ("plan w.mtx --tiles 4 --tile-bytes 64 --save c.npy", 1, "bytes on a tile"),
        ("plan w.mtx --tile-bytes 64", 1, "needs --tiles"),
        ("plan w.mtx --target tpu", 1, "unknown target 'tpu'"),
        ("plan w.mtx --method best", 1, "unknown method 'best'"),
        ("plan w.mtx --method all --save c.npy", 1, "one method"),
        ("plan w.mtx --passes few", 1, "--passes is 'few'"),
        ("plan w.mtx --size -1", 1, "size is -1"),
        ("frobnicate", 2, "frobnicate"),
    ],
)
@pytest.mark.usefixtures("w")
def test_an_error_is_one_line_and_spares_the_output(tilemul, arguments, status, cause):
    np.save("x.npy", np.full((48, 2), 6e4))
    np.save("h.npy", np.full((2, 2), 1e38))
    Path("c.npy").write_bytes(b"old")
    message = tilemul(*arguments.split(), status=status)
    assert cause in message
    assert message.count("\n") == 1
    assert Path("c.npy").read_bytes() == b"old"


@pytest.mark.usefixtures("w")
def test_inspect(tilemul):
    report = json.loads(tilemul("inspect", "w.mtx", "--json", "--plot", "a.png"))
    assert (report["shape"], report["entries"], report["density"]) == ([60, 48], 576, 0.2)
    fills = {each["block"][0]: each["fill"] for each in report["blocks"]}
    assert fills[1] == fills[3] == 1 > fills[4]
    assert report["suggested_block"] == list(tm.read("w.mtx").pattern.block)
    assert Path("a.png").read_bytes().startswith(PNG)


@pytest.mark.parametrize("sizes", ["0 0 0", "0 4 0", "3 3 0"])
def test_an_empty_matrix(tilemul, sizes):
    Path("a.mtx").write_text(f"%%MatrixMarket matrix coordinate real general\n{sizes}\n")
    assert "0 entries" in tilemul("inspect", "a.mtx", "--plot", "a.png")
    assert "0 blocks" in tilemul("plan", "a.mtx", "--tiles", 3, "--plot", "a.png")


def test_a_file_name_stays_text(tilemul):
    name = "[bold]$\\x$:smile:.safetensors"
    tm.write(name, random_matrix((5, 5), 2, 1, groups=2))
    assert f"{name}: 5x5 in each of 2 groups, float32\n50 entries" in tilemul(
        "inspect", name, "--plot", "a.png"
    )


def test_bench_counts_only_useful_work(tilemul, w):
    report = json.loads(
        tilemul("bench", "w.mtx", "--block", 8, "--size", 5, "--json", "--plot", "a.png")
    )
    results = {each["name"]: each for each in report["results"]}
    assert {"tilemul (bound)", "NumPy dense", "SciPy CSR"} <= set(results)
    for each in results.values():
        assert each["gflops"] * each["seconds"] == pytest.approx(2e-9 * w.values.size * 5)
        assert each["share_of_peak"] == pytest.approx(each["gflops"] / report["peak_gflops"])
    assert Path("a.png").read_bytes().startswith(PNG)


def test_bench_prints_a_table(tilemul):
    output = tilemul("bench", "--random", "128x96", "--size", 1, "--dtype", "bfloat16")
    for expected in "128x96 bfloat16", "correct", "Planning", "useful GFLOP/s", "ran in float32":
        assert expected in output


@pytest.mark.usefixtures("w")
def test_bench_refuses_to_time_a_wrong_result(tilemul, monkeypatch):
    right = tm.BoundProduct.__call__
    monkeypatch.setattr(tm.BoundProduct, "__call__", lambda self, x: right(self, x) * (1 + 1e-9))
    assert "wrong result" in tilemul("bench", "w.mtx", status=1)


def test_a_missing_extra_is_named(tilemul, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert "tilemul[plot]" in tilemul("bench", "--plot", "a.png", status=1)


def test_info_starts_without_the_heavy_libraries():
    result = run_python("-X", "importtime", "-m", "tilemul", "info", "--json")
    assert json.loads(result.stdout) == tm.info()
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"torch", "matplotlib", "scipy"}


@pytest.mark.usefixtures("w")
def test_plan_reports_saves_and_draws(tilemul):
    request = ["plan", "w.mtx", "--block", 3, "--op", "sampled", "--size", 40, "--tiles", 7]
    facts = json.loads(tilemul(*request, "--json", "--save", "a.plan", "--plot", "a.png"))
    assert (facts["tiles"], sum(facts["per_tile"]["work"])) == (7, 576 * 40)
    assert tm.load_plan("a.plan").report().per_tile == facts["per_tile"]
    assert Path("a.png").read_bytes().startswith(PNG)
    assert "Tiles by memory, reduce phase" in tilemul(*request)


@pytest.mark.usefixtures("w")
def test_plan_compares_all_methods_and_names_those_that_do_not_fit(tilemul):
    request = ["plan", "w.mtx", "--block", 3, "--tiles", 40, "--method", "all", "--passes", 1]
    plans = json.loads(tilemul(*request, "--json"))["plans"]
    assert [each["method"] for each in plans] == METHODS
    tight = [*request, "--tile-bytes", min(each["peak_tile_bytes"] for each in plans) * 5 // 4]
    table = tilemul(*tight)
    assert all(method in table for method in METHODS)
    assert "does not fit: it needs" in table
    assert any("needed_bytes" in each for each in json.loads(tilemul(*tight, "--json"))["plans"])


def test_the_picture_has_each_block_on_its_tile():
    p = tm.Pattern.from_mask(np.ones((4, 3)), 2)
    plan = tm.plan("dense_sparse", p, target=tm.Target.model(3), method="rows")
    assert plan_plots.tiles_of_blocks(plan.schedule).tolist() == [0, 1, 2] * 4
