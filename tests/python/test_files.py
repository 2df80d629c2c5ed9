import gzip
import io
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import scipy.io
import scipy.sparse

import tilemul as tm
from helpers import DTYPES, dense_of, random_matrix, read_independently, with_values

TEXT = "%%MatrixMarket matrix coordinate real general\n% café\n2 3 3\n1 1 1.5\n2 3 -200\n1 1 0.5\n"


@pytest.mark.parametrize(
    "name", ["a.mtx", "a.mtx.gz", "a.mm.bz2", "A.NPZ", "a.npy", "a.safetensors"]
)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(12, 16), (11, 15), (0, 4)])
def test_values_survive_each_format(tmp_path, name, dtype, shape):
    w = random_matrix(shape, (3, 4), 0.5, dtype).T
    tm.write(tmp_path / name, w)
    assert np.array_equal(dense_of(tm.read(tmp_path / name)), dense_of(w))
    again = tm.read(str(tmp_path / name), block=(2, 5), dtype=dtype)
    assert again.pattern.block == ((5, 2) if again.is_transposed else (2, 5))
    assert again.dtype == dtype
    assert np.array_equal(dense_of(again), dense_of(w))


def test_scipy_reads_what_we_write(tmp_path):
    w = random_matrix(dtype=np.float64)
    for name, load in ("a.mtx", read_independently), ("a.npz", scipy.sparse.load_npz):
        tm.write(tmp_path / name, w)
        assert np.array_equal(load(tmp_path / name).toarray(), dense_of(w))


@pytest.mark.parametrize("name", ["a.smtx", "a.txt"])
def test_formats_without_values_take_a_pattern_and_refuse_values(tmp_path, name):
    w = random_matrix((12, 16))
    tm.write(tmp_path / name, w.pattern)
    with pytest.raises(tm.FileError, match="holds no values"):
        tm.write(tmp_path / name, w)
    again = tm.read(tmp_path / name, block=4)
    assert again.pattern == w.pattern
    assert (again.values == 1).all()
    assert [path.name for path in tmp_path.iterdir()] == [name]


def everything():
    w = with_values(tm.Pattern.from_bsr([0, 1, 2], [1, 0], (2, 3), (2, 5), 2), "bfloat16", (2,))
    return tm.BlockMatrix(
        w.pattern, np.arange(24).astype(w.dtype).reshape(w.values.shape), keep="lower"
    ).T


def test_our_format_keeps_everything(tmp_path):
    w = everything()
    tm.write(tmp_path / "a.safetensors", w)
    for path in (
        tmp_path / "a.safetensors",
        Path(__file__).parent / "saved" / "matrix-v1.safetensors",
    ):
        again = tm.read(path)
        assert (again.pattern, again.shape, again.dtype, again.keep) == (
            w.pattern,
            (5, 2),
            w.dtype,
            "lower",
        )
        assert np.array_equal(dense_of(again), dense_of(w))
    with pytest.raises(tm.FileError, match=r"use \.safetensors"):
        tm.write(tmp_path / "a.mtx", w)


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("latin-1"),
        TEXT.upper().encode(),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.replace("\n", " \n\n").replace(" ", "\t").encode(),
        TEXT.replace("1.5", "+0.15D+01").replace("2 3 -", "+2 03 -").rstrip().encode(),
    ],
)
def test_text_as_people_save_it(tmp_path, content):
    (tmp_path / "é.mtx").write_bytes(content)
    assert tm.read(tmp_path / "é.mtx").to_dense().tolist() == [[2, 0, 0], [0, 0, -200]]


@pytest.mark.parametrize("name", ["a.mm", "b.mm.rhs", "A.MM", "a.txt", "a.dat", "matrix", "a.gz"])
def test_matrix_market_under_any_name(tmp_path, name):
    content = TEXT.encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if name == "a.gz" else content)
    assert tm.read(tmp_path / name).to_dense().tolist() == [[2, 0, 0], [0, 0, -200]]


def npy(array, shape=None):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue().replace(
        b"(2, 2), }" + b" " * 20, f"{shape or (2, 2)}, }}".ljust(29).encode()
    )


def npz(**changes):
    arrays = {
        "format": b"bsr",
        "shape": (2, 4),
        "data": np.ones((1, 2, 2)),
        "indices": [1],
        "indptr": [0, 1],
    }
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, value in (arrays | changes).items():
            archive.writestr(
                f"{name}.npy", value if name == "data" and isinstance(value, bytes) else npy(value)
            )
    return file.getvalue()


def ours(tensors=None, **changes):
    metadata = {
        "format": "tilemul.BlockMatrix",
        "version": "1",
        "shape": "[1, 1]",
        "block": "[1, 1]",
    }
    metadata |= {"groups": "null", "transposed": "false", "keep": "null"}
    arrays = {"indptr": np.array([0, 1]), "indices": np.array([0]), "values": np.ones((1, 1, 1))}
    return safetensors.numpy.save(arrays | (tensors or {}), metadata | changes)


@pytest.mark.parametrize("tag", [b"bsr", "bsr"])
def test_npz_takes_either_kind_of_tag(tmp_path, tag):
    (tmp_path / "a.npz").write_bytes(npz(format=tag))
    assert tm.read(tmp_path / "a.npz").pattern == tm.Pattern.from_mask([[0, 1]], 2)


BROKEN = [
    ("a.mtx", b"", "empty"),
    ("a.mtx", TEXT.encode("utf-16"), "UTF-16"),
    ("a.mtx", TEXT.replace("1.5", "1,5").encode(), "line 4: the value is '1,5'"),
    ("a.mtx", TEXT.replace("1.5", "\x1b[2J").encode(), r"\\x1b"),
    (
        "a.mtx",
        TEXT.replace("3 3", "3 99999999999").encode(),
        "99999999999 entries, but the file holds 3",
    ),
    ("a.mtx", TEXT.replace("2 3 3", "99999999999 3 3").encode(), "line 3: the number of rows"),
    ("a.mtx.gz", gzip.compress(TEXT.encode())[:-9], "ended before"),
    ("a.mtx.gz", TEXT.encode(), "Not a gzipped file"),
    ("a.txt", b"1 1 1", "block"),
    ("a.txt", b"0.5 1\n2 3", "not a table"),
    ("a.mtx", TEXT.replace("2 3 3\n", "").encode(), "size line missing"),
    ("a.mm.bz2", TEXT.encode(), "Invalid data stream"),
    ("a.csv", b"1,2", "unknown format"),
    ("a.npy", b"", "EOF"),
    ("a.npy", npy(np.eye(2), (10**6, 10**6)), "promises 8000000000000 bytes"),
    ("a.npy", npy(np.array([None])), "pickled"),
    ("a.npy", npy(np.array([["a"]])), "dtype"),
    ("a.npz", b"text", "not a zip file"),
    ("a.npz", npz(data=np.array([None])), "pickled"),
    ("a.npz", npz(data=npy(np.eye(2), (10**6, 10**6))), "promises"),
    ("a.npz", npz(indices=[2]), "out of range"),
    ("a.npz", npz(indptr=[0, 0]), "indptr"),
    ("a.npz", npz(indices=[0.7]), "integers"),
    ("a.npz", npz(format="xyz"), "xyz"),
    ("a.npz", npz(data=np.ones((1, 0, 2))), "cannot read"),
    ("a.safetensors", ours()[:-1], "damaged"),
    ("a.safetensors", ours(format="pt"), "not a matrix"),
    ("a.safetensors", ours(version="4"), "newer"),
    ("a.safetensors", ours(block="[0, 1]"), "block is 0x1"),
    ("a.safetensors", ours({"indices": np.array([1])}), "out of range"),
    ("a.safetensors", ours({"values": np.ones((2, 1, 1))}), "values has shape"),
]


@pytest.mark.parametrize(
    ("name", "content", "cause"), BROKEN, ids=[f"{n}-{c}" for n, _, c in BROKEN]
)
def test_a_broken_file_is_named_with_its_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(tm.FileError, match=cause) as raised:
        tm.read(tmp_path / name)
    assert str(raised.value).count(str(tmp_path / name)) == 1


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.npy", npy(np.eye(2))), ("a.npz", npz()), ("a.safetensors", ours())],
    ids=["npy", "npz", "ours"],
)
@pytest.mark.filterwarnings("ignore")
def test_any_damaged_byte_is_read_or_refused(tmp_path, name, content):
    refused = 0
    for position in range(len(content)):
        damaged = bytearray(content)
        damaged[position] ^= 1 << position % 8
        (tmp_path / name).write_bytes(damaged)
        try:
            tm.read(tmp_path / name)
        except tm.FileError:
            refused += 1
    assert refused > len(content) // 2


@pytest.mark.parametrize("name", ["a.mtx", "a.npy", "a.npz", "a.safetensors"])
def test_a_missing_file_and_a_value_beyond_the_type(tmp_path, name):
    with pytest.raises(tm.FileError, match=f"{name}: cannot read it: No such file"):
        tm.read(tmp_path / name)
    tm.write(tmp_path / name, tm.BlockMatrix.from_dense([[1e6]], 1))
    with pytest.raises(tm.Error, match="too large for float16"):
        tm.read(tmp_path / name, 1, "float16")


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch, error):
    """test_limits.py has a disk that fills up while the core writes."""

    def fail(file, _matrix):
        file.write(b"half")
        raise error

    (tmp_path / "a.npz").write_bytes(b"old")
    monkeypatch.setattr(scipy.sparse, "save_npz", fail)
    with pytest.raises(tm.FileError if isinstance(error, OSError) else KeyboardInterrupt):
        tm.write(tmp_path / "a.npz", random_matrix())
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("folder.npy", "directory"),
        ("pipe.npy", "not a regular file"),
        ("a\0.npy", "null"),
        ("\udcff/a.npy", "No such file"),
    ],
)
def test_a_path_that_takes_no_file_is_named_once(tmp_path, name, cause):
    (tmp_path / "folder.npy").mkdir()
    os.mkfifo(tmp_path / "pipe.npy")
    with pytest.raises(tm.FileError, match=cause) as raised:
        tm.write(tmp_path / name, random_matrix())
    assert str(raised.value).count(".npy") == 1
    assert len(list(tmp_path.iterdir())) == 2


def test_a_write_keeps_links_and_permissions(tmp_path):
    real, link = tmp_path / "real.mtx", tmp_path / "link.mtx"
    real.touch(0o600)
    link.symlink_to(real)
    tm.write(link, random_matrix())
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o600
    assert tm.read(real).shape == (40, 50)


def plainly_parsed(path):
    """Matrix Market by its definition, for files that SciPy does not take either."""
    banner, *lines = (
        line.split() for line in path.read_text().lower().splitlines() if line.strip()
    )
    _, kind, layout, field, symmetry = banner

    def number(words):
        return complex(*map(float, words)) if field == "complex" else float((*words, 1)[0])

    sizes, *body = (line for line in lines if not line[0].startswith("%"))
    dense = np.zeros((int(sizes[0]), 1 if kind == "vector" else int(sizes[1])), complex)
    if layout == "array":
        lowest = {"general": -np.inf, "skew-symmetric": 1}.get(symmetry, 0)
        places = [(i, j) for j, i in np.ndindex(dense.T.shape) if i - j >= lowest]
        dense[tuple(zip(*places, strict=True))] = [number(line) for line in body]
    else:
        for line in body:
            row, col, *value = (line[0], 1, *line[1:]) if kind == "vector" else line
            dense[int(row) - 1, int(col) - 1] += number(value)
    if symmetry != "general":
        mirrored = (dense - np.diag(np.diag(dense))).T
        dense += {"skew-symmetric": -mirrored, "hermitian": mirrored.conj()}.get(symmetry, mirrored)
    return dense


@pytest.mark.data("formats/valid/**/*.mtx", "formats/permissive/*.mtx", "formats/scipy/*.mtx")
def test_real_files_of_the_format(path):
    if "64bit_integer" in path.name and "922337203685477580" in path.read_text():
        with pytest.raises(tm.FileError, match="name a dtype"):
            tm.read(path)
        assert np.array_equal(tm.read(path, dtype="float64").to_dense(), plainly_parsed(path))
    else:
        assert np.array_equal(tm.read(path).to_dense(), plainly_parsed(path))


@pytest.mark.data("formats/invalid/*.mtx")
def test_invalid_files_of_the_format(path):
    with pytest.raises(tm.FileError, match=path.name):
        tm.read(path)
