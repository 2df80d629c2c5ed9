"""The files that commands take, and those that they must not replace."""

import gzip
import json
import os
from pathlib import Path

import numpy as np
import pytest

import tilemul as tm
from helpers import assert_product, normal, random_matrix

W = tm.BlockMatrix.from_dense([[1, 0, 2], [0, 3, 0]], 1)
X = [[1.5, -2], [0, 4], [1e3, 0.25]]


@pytest.fixture(autouse=True)
def operands(tilemul):
    tm.write("w.mtx", W)
    np.save("x.npy", X)


@pytest.mark.parametrize(
    "command",
    [
        "multiply w.mtx x.npy -o w.mtx",
        "multiply w.mtx x.npy -o x.npy",
        "multiply w.mtx x.npy -o here/./w.mtx",
        "multiply w.mtx x.npy -o soft.mtx",
        "multiply soft.mtx x.npy -o w.mtx",
        "multiply w.mtx x.npy -o hard.mtx",
        "plan w.mtx --save w.mtx",
        "plan w.mtx --plot soft.png",
        "plan w.mtx --save new.png --plot new.png",
        "plan w.mtx --save here/new.png --plot dangling.png",
        "inspect w.mtx --plot soft.png",
        "bench w.mtx --plot soft.png",
    ],
)
def test_an_output_never_replaces_an_input_or_another_output(tilemul, command):
    links = {"soft.mtx": "w.mtx", "soft.png": "w.mtx", "here": ".", "dangling.png": "new.png"}
    for link, target in links.items():
        Path(link).symlink_to(target)
    os.link("w.mtx", "hard.mtx")

    def files():
        return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}

    before = files()
    assert "would replace" in tilemul(*command.split(), status=1)
    assert files() == before


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.csv", b"1.5,-2\n0,4\n1e3,.25\n"),
        ("X.CSV", b'\xef\xbb\xbf"1.5", -2\r\n0,4\r\n\r\n1E+03,0.25'),
        ("x.csv.gz", gzip.compress(b"1.5,-2\n0,4\n1e3,.25\n")),
        ("x.csv", b"1.5;-2\n  \n0;4\n1e3;.25\n"),
        ("x.csv", b"1.5\t-2\n0\t4\n1e3\t.25\n"),
        ("x.tsv", b"1.5\t-2\n0\t4\n1e3\t.25\n"),
        ("x.txt", b"# made by hand\n 1.5  -2\n0\t4\n1000 .25\n"),
        ("x.txt", b"%%MatrixMarket matrix array real general\n3 2\n1.5\n0\n1e3\n-2\n4\n.25\n"),
    ],
)
@pytest.mark.parametrize("block", ["auto", 2])
def test_a_table_is_a_dense_operand(tilemul, name, content, block):
    Path(name).write_bytes(content)
    tilemul("multiply", "w.mtx", name, "-o", "c.npy", "--block", block)
    assert np.load("c.npy").tolist() == [[2001.5, -1.5], [0, 12]]


@pytest.mark.parametrize("text", ["1\n1\n1\n", "1 1 1"])
def test_one_row_or_column_is_a_vector_even_if_it_could_be_a_mask(tilemul, text):
    Path("x.txt").write_text(text)
    tilemul("multiply", "w.mtx", "x.txt", "-o", "c.npy")
    assert np.load("c.npy").tolist() == [3, 3]
    assert "name it .csv" in tilemul(
        "multiply", "w.mtx", "x.txt", "-o", "c.npy", "--block", 2, status=1
    )


def test_tables_on_the_left_and_as_the_result(tilemul):
    x = normal((3, 2), np.float64)
    np.savetxt("x.txt", x)
    tilemul("multiply", "x.txt", "w.mtx", "-o", "c.csv")
    assert np.array_equal(np.loadtxt("c.csv", delimiter=","), x @ tm.read("w.mtx", size=3))
    Path("row.csv").write_text("1,0,2")
    tilemul("multiply", "row.csv", "x.npy", "-o", "c.txt")
    assert Path("c.txt").read_text() == "2001.5 -1.5\n"


def test_mask_text_is_still_an_operand(tilemul):
    Path("m.txt").write_text("3 2\n1 0\n0 1\n1 1\n")
    tilemul("multiply", "w.mtx", "m.txt", "-o", "c.npy", "--block", 1)
    assert np.load("c.npy").tolist() == [[3, 2], [0, 3]]
    np.save("x.npy", [1, 2])
    assert "does not say its block" in tilemul(
        "multiply", "m.txt", "x.npy", "-o", "c.npy", status=1
    )
    tilemul("multiply", "m.txt", "x.npy", "-o", "c.npy", "--block", 1)
    assert np.load("c.npy").tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("x.csv", "a,b\n1,2\n", "'a'"),
        ("x.csv", "1,5;2\n3;4\n", "decimal points"),
        ("x.csv", "1\n#N/A\n2\n3\n", "'#N/A'"),
        ("x.txt", "1,5\n2,5\n3,5\n", "'1,5'"),
        ("x.txt", "1.5 2\n3\n", "number of columns changed"),
        ("x.csv", "", "no numbers"),
        ("x.csv", "1,2\n3,4\n", "needs 3 rows"),
        ("x.csv", "1,1e999,1", "too large for float64"),
        ("x.csv", "1,9007199254740993,1", "name a dtype"),
    ],
)
def test_a_bad_table_is_named_with_its_cause(tilemul, name, text, cause):
    Path(name).write_text(text)
    message = tilemul("multiply", "w.mtx", name, "-o", "c.npy", status=1)
    assert f"{name}: " in message
    assert cause in message


def test_values_matter_only_to_commands_that_use_them(tilemul):
    banner = "%%MatrixMarket matrix coordinate integer general\n"
    Path("a.mtx").write_text(f"{banner}3 3 3\n2 2 1e60\n1 1 9007199254740993\n2 2 1\n")
    assert "2 entries" in tilemul("inspect", "a.mtx")
    assert "2 blocks" in tilemul("plan", "a.mtx", "--block", 1)
    np.save("odd.npy", [0, 2**53 + 1, 0])
    for request in ("a.mtx", "x.npy"), ("w.mtx", "odd.npy"):
        assert "name a dtype" in tilemul("multiply", *request, "-o", "c.npy", status=1)
        tilemul("multiply", *request, "-o", "c.npy", "--dtype", "float64")
    assert np.load("c.npy").tolist() == [0, 3 * 2**53]


def test_a_saved_transposition_is_not_ignored(tilemul):
    w = random_matrix((12, 20), (2, 4), groups=2).T
    tm.write("t.safetensors", w)
    assert "20x12" in tilemul("plan", "t.safetensors", "--save", "a.plan")
    x = normal((2, 12, 3))
    assert_product(tm.load_plan("a.plan")(tm.read("t.safetensors"), x), w, x)
    assert "transposed" in tilemul("plan", "t.safetensors", "--op", "sampled", status=1)
    blocks = json.loads(tilemul("inspect", "t.safetensors", "--json"))["blocks"]
    assert blocks[3]["num_blocks"] == tm.BlockMatrix.from_dense(w.to_dense(), 4).pattern.num_blocks
