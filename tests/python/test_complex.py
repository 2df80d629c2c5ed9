"""Complex numbers in products, conversions and files; and where they are refused."""

import json
import pickle

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import tilemul as tm
from helpers import METHODS, OPS, ROOT, assert_plan, assert_product, normal, random_matrix
from sparse_samples import COMPLEX, sample, side, twin

W = random_matrix((12, 12), 4, 0.7, np.complex128)
X = normal((12, 3), np.complex128)
LISTED = scipy.sparse.coo_array(([1j, 2, 3 - 1j, 0, 4j], ([2, 0, 2, 1, 0], [1, 3, 1, 1, 0])))
HERMITIAN = "%%MatrixMarket matrix coordinate complex hermitian\n2 2 2\n1 1 3 0\n2 1 1 2\n"


@pytest.mark.parametrize("isa", tm.info()["available_isas"])
@pytest.mark.parametrize("dtype", COMPLEX)
def test_products_are_scipys(dtype, isa, monkeypatch):
    monkeypatch.setenv("TILEMUL_ISA", isa)
    rng = np.random.default_rng(list(isa.encode()))
    for size in [(), (2,), (9,), (35,)] * 4:
        w = sample(rng, (side(rng), side(rng)), dtype=dtype)
        x, y = (np.round(3 * normal((each, *size), dtype)) for each in w.shape[::-1])
        for result, expected in (
            (w @ x, twin(w) @ x),
            (y.T @ w, y.T @ twin(w)),
            (w.bind(9)(x), twin(w) @ x),
        ):
            np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("method", ["rows", *METHODS])
@pytest.mark.parametrize("op", OPS)
def test_every_method_runs_them(op, method):
    pattern = tm.Pattern.random((50, 41), 4, 0.4, groups=2)
    for dtype in COMPLEX:
        options = {"method": method, "target": tm.Target.model(6), "dtype": dtype}
        assert_plan(pickle.loads(pickle.dumps(tm.plan(op, pattern, size=40, **options))))


@pytest.mark.parametrize("bias", [X[0], X[:, :1], np.arange(3, dtype=np.float32)])
def test_the_epilogue(bias):
    for out in X.copy(), np.asfortranarray(X):
        tm.matmul(W, X, out=out, alpha=2, beta=-1, bias=bias)
        np.testing.assert_allclose(out, 2 * W.to_dense() @ X - X + bias, atol=1e-13)
    assert tm.matmul(W, X, out_dtype="complex64").dtype == np.complex64


def test_types_are_promoted_as_in_numpy():
    narrow = W.astype("complex64")
    for w, x in (narrow, X.real), (narrow, X), (W, np.arange(12)), (W.real.astype("float32"), X):
        assert tm.matmul(w, x).dtype == np.complex128
        np.testing.assert_allclose(tm.matmul(w, x), w.to_dense() @ x, atol=1e-13)


def test_a_field_of_a_record_is_read_rightly():
    records = np.zeros(12, [("value", complex), ("weight", float)])
    records["value"] = X[:, 0]
    for result in W @ records["value"], W.bind()(records["value"]):
        assert_product(result, W, X[:, 0])


def test_an_infinity_meets_no_absent_element():
    w = tm.BlockMatrix.from_dense(np.diag([1 + 1j] * 4), 4)
    w = w.with_pattern(tm.Pattern.from_elements(np.eye(4, dtype=bool), 4))
    for x in np.ones(4, complex), np.ones((4, 9), complex):
        x[0] = np.inf
        assert np.array_equal((w @ x)[1:], (1 + 1j) * x[1:])
    assert np.array_equal((-(w * np.inf)).diagonal(), [complex(-np.inf, -np.inf)] * 4)


def test_the_absolute_value_neither_overflows_nor_vanishes():
    values = np.array([[3 + 4j, 0], [2.0**600 * (3 + 4j), 2.0**-600 * (3 + 4j)]])
    assert np.array_equal(abs(tm.BlockMatrix.from_dense(values, 2)).to_dense(), abs(values))


@pytest.mark.parametrize("block", ["auto", 1, 3])
@pytest.mark.parametrize("dtype", COMPLEX)
def test_conversions(dtype, block):
    listed = LISTED.astype(dtype)
    dense = listed.toarray()
    made = [
        tm.BlockMatrix.from_scipy(listed.asformat(each), block)
        for each in ("coo", "csr", "csc", "dia")
    ]
    for w in *made, tm.BlockMatrix.from_dense(dense, block), pickle.loads(pickle.dumps(made[0])):
        np.testing.assert_array_equal(w.to_dense(), dense, strict=True)
        np.testing.assert_array_equal(w.T.to_scipy().toarray(), dense.T, strict=True)
    assert np.array_equal(tm.BlockMatrix.from_scipy(LISTED, block).to_dense(), dense)
    assert np.array_equal(
        tm.BlockMatrix.from_scipy(LISTED.real, block, dtype=dtype).to_dense(), dense.real
    )


def test_only_astype_drops_imaginary_parts_and_it_warns(tmp_path):
    with pytest.warns(np.exceptions.ComplexWarning):
        assert np.array_equal(W.astype(float).to_dense(), W.to_dense().real)
    for convert in (
        lambda: tm.BlockMatrix.from_scipy(LISTED, dtype="float64"),
        lambda: tm.BlockMatrix.from_dense(X, 2, dtype="float32"),
    ):
        with pytest.raises(tm.DTypeError, match="imaginary"):
            convert()
    for name in "w.mtx", "w.npz", "w.npy", "w.safetensors":
        tm.write(tmp_path / name, W)
        with pytest.raises(tm.Error, match="imaginary"):
            tm.read(tmp_path / name, dtype="float64")
    with pytest.raises(tm.FileError, match="holds no values"):
        tm.write(tmp_path / "w.smtx", tm.BlockMatrix.from_dense(np.array([[1 + 1j]])))


@pytest.mark.parametrize("name", ["w.mtx", "w.mtx.gz", "w.npz", "w.npy", "w.safetensors"])
@pytest.mark.parametrize("dtype", COMPLEX)
def test_files_hold_them_exactly(name, dtype, tmp_path):
    for w in W.astype(dtype).T, tm.BlockMatrix.from_dense(np.zeros((3, 2), dtype)):
        tm.write(tmp_path / name, w)
        found = tm.read(tmp_path / name)
        assert found.dtype == (np.complex128 if "mtx" in name else dtype)
        assert np.array_equal(found.to_dense(), w.to_dense())
        assert np.array_equal(tm.read(tmp_path / name, 5).to_dense(), w.to_dense())


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric", "hermitian"])
@pytest.mark.parametrize("kind", [np.array, scipy.sparse.coo_array])
def test_what_scipy_writes(symmetry, kind, tmp_path):
    a = normal((300, 300), complex) * (normal((300, 300), seed=1) > 0)
    a += {"general": 0, "symmetric": a.T, "skew-symmetric": -a.T, "hermitian": a.conj().T}[symmetry]
    scipy.io.mmwrite(tmp_path / "a.mtx", kind(a), symmetry=symmetry)
    assert np.array_equal(tm.read(tmp_path / "a.mtx").to_dense(), a)


def test_a_missing_imaginary_part_is_named(tmp_path):
    (tmp_path / "a.mtx").write_text(HERMITIAN.replace("1 2\n", "1\n"))
    with pytest.raises(tm.FileError, match=r"line 4.*imaginary part"):
        tm.read(tmp_path / "a.mtx")


def test_the_saved_sample_opens():
    w = tm.read(ROOT / "tests/python/saved/matrix-v3.safetensors")
    assert np.array_equal(w.to_dense(), LISTED.toarray())


def test_the_commands(tilemul, tmp_path):
    (tmp_path / "h.mtx").write_text(HERMITIAN)
    np.save("x.npy", [1, 1j])
    tilemul("multiply", "h.mtx", "x.npy", "-o", "y.npy")
    assert np.load("y.npy").tolist() == [5 + 1j, 1 + 2j]
    assert "complex" in tilemul("multiply", "h.mtx", "x.npy", "-o", "y.csv", status=1)
    assert json.loads(tilemul("inspect", "h.mtx", "--json"))["dtype"] == "complex128"
    assert json.loads(tilemul("bench", "h.mtx", "--json", "--size", 2))["correct"]


@pytest.mark.parametrize(
    "call",
    [
        lambda: tm.matmul(W, X, activation="relu"),
        lambda: tm.matmul(W, X, out_dtype="float64"),
        lambda: tm.matmul(W.real, X.real, bias=X[0]),
        lambda: tm.matmul(W.real, X.real, out_dtype="complex128"),
        lambda: tm.matmul(W.real.quantize(), X),
        lambda: tm.softmax(W),
        lambda: tm.attention(*[X[None, None]] * 3),
        lambda: tm.attention(*[X.real[None, None]] * 3, mask=W.to_dense()),
        lambda: tm.grouped_matmul(X, X.T[None], [12]),
        W.quantize,
    ],
)
def test_what_needs_real_numbers_says_so(call):
    with pytest.raises(tm.DTypeError, match="complex128"):
        call()


def test_tensors_stay_real():
    torch = pytest.importorskip("torch")
    real = tm.BlockMatrix(W.pattern, torch.tensor(W.values.real))
    for call in (
        lambda: W @ torch.tensor(X),
        lambda: W.bind()(torch.tensor(X)),
        lambda: tm.BlockMatrix(W.pattern, torch.tensor(W.values)),
        lambda: 1j * real,
        lambda: W + real,
        lambda: real.astype("complex64"),
    ):
        with pytest.raises(tm.DTypeError, match="NumPy"):
            call()
    assert np.array_equal(tm.BlockMatrix.from_torch(W.to_torch()).to_dense(), W.to_dense())
