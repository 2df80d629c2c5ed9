"""A converted matrix equals its source, unless the caller named a type to round to."""

from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import scipy.sparse

import tilemul as tm

ODD = 2**53 + 1
INTEGERS = "%%MatrixMarket matrix coordinate integer general\n"


def through_file(name, save):
    def convert(array, **options):
        save(name, array)
        return tm.read(name, **options)

    return convert


def save_ours(name, array):
    tm.write(name, tm.Pattern.from_mask([[1]], 1))
    with safetensors.safe_open(name, "numpy") as file:
        metadata = file.metadata()
    tensors = safetensors.numpy.load_file(name) | {"values": array[None]}
    safetensors.numpy.save_file(tensors, name, metadata)


def save_text(name, array):
    Path(name).write_text(f"{INTEGERS}1 1 1\n1 1 {array[0, 0]}\n")


def from_scipy(layout):
    return lambda a, **options: tm.BlockMatrix.from_scipy(
        scipy.sparse.coo_array(a).asformat(layout), **options
    )


def from_tensor(array, **options):
    # PyTorch knows only one of NumPy's two names for uint64.
    tensor = pytest.importorskip("torch").from_numpy(array.astype(array.dtype.name))
    return tm.BlockMatrix.from_dense(tensor, **options)


def from_sparse_tensor(array, **options):
    tensor = pytest.importorskip("torch").from_numpy(array)
    return tm.BlockMatrix.from_torch(tensor.to_sparse(), **options)


SOURCES = {
    "dense": tm.BlockMatrix.from_dense,
    "dense in blocks": lambda a, **options: tm.BlockMatrix.from_dense(a, 2, **options),
    **{layout: from_scipy(layout) for layout in ("coo", "csr", "csc", "bsr", "dia", "dok")},
    "npy": through_file("a.npy", np.save),
    "npz": through_file(
        "a.npz", lambda name, a: scipy.sparse.save_npz(name, scipy.sparse.csr_array(a))
    ),
}
INTEGER_SOURCES = SOURCES | {
    "mtx": through_file("a.mtx", save_text),
    "safetensors": through_file("a.safetensors", save_ours),
    "tensor": from_tensor,
    "sparse tensor": from_sparse_tensor,
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def from_each_source(*values):
    # PyTorch has no sparse tensors of uint64.
    cases = [(source, value) for source in INTEGER_SOURCES for value in values]
    possible = [case for case in cases if case[0] != "sparse tensor" or case[1] < 2**63]
    return pytest.mark.parametrize(("source", "value"), possible)


@from_each_source(ODD, -ODD, 2**63 - 1, 2**64 - 1)
def test_an_integer_is_rounded_only_on_request(source, value):
    convert, array = INTEGER_SOURCES[source], np.array([[value]])
    with pytest.raises(tm.Error, match=f"{value}.*name a dtype"):
        convert(array)
    for dtype in np.float64, np.float32:
        assert convert(array, dtype=dtype).to_dense().tolist() == [[float(dtype(value))]]
    with pytest.raises(tm.Error, match="too large for float16"):
        convert(array, dtype="float16")


@from_each_source(2**53, 2**53 + 2, -(2**63), 2**64 - 2**11)
def test_a_large_integer_that_fits_is_kept(source, value):
    assert INTEGER_SOURCES[source](np.array([[value]])).to_dense().tolist() == [[value]]


@pytest.mark.skipif(
    np.finfo(np.longdouble).nmant <= 52, reason="hardware: long double is double here"
)
@pytest.mark.parametrize("source", SOURCES)
def test_a_long_double_is_rounded_only_on_request(source):
    convert, one = SOURCES[source], np.ones((1, 1), np.longdouble)
    with pytest.raises(tm.Error, match="name a dtype"):
        convert(one / 3)
    assert convert(one / 4).to_dense().tolist() == [[0.25]]
    assert convert(one / 3, dtype="float64").to_dense().tolist() == [[1 / 3]]
    with pytest.raises(tm.Error, match="too large for float64"):
        convert(one * 1e300 * 1e300, dtype="float64")


def test_values_lists_and_operands_are_not_rounded_either():
    w, odd = tm.BlockMatrix.from_dense([[1.0]], 1), np.array([[ODD]])
    for call in (
        lambda: tm.BlockMatrix(w.pattern, odd[None]),
        lambda: tm.BlockMatrix.from_dense([[0.5, ODD]]),
        lambda: tm.BlockMatrix.from_dense([[-1, 2**63 + 1]]),
        lambda: w @ odd,
        lambda: odd @ w,
        lambda: w.bind().matvec(odd),
        lambda: tm.matmul(w, np.zeros((1, 1)), bias=odd),
        lambda: tm.sampled_matmul(odd, np.ones((1, 1)), w.pattern),
    ):
        with pytest.raises(tm.DTypeError, match="not exact in float64"):
            call()
    assert (w @ (odd + 1)).tolist() == [[ODD + 1]]


def repeats(*values):
    places = [1] * len(values)
    return scipy.sparse.coo_array(([*values, values[0]], ([*places, 0], [*places, 0])))


def test_the_sum_of_repeats_is_exact_too():
    convert = tm.BlockMatrix.from_scipy
    for terms in (2**53, 1), (1, 2**53), (2**53, 1, -(2**53)):
        with pytest.raises(tm.DTypeError, match=r"repeats.*name a dtype"):
            convert(repeats(*terms))
    assert convert(repeats(2**53, 1), dtype="float64").to_dense()[1, 1] == 2**53
    assert convert(repeats(2**53, 2)).to_dense()[1, 1] == 2**53 + 2
    assert convert(repeats(True, True)).to_dense().tolist() == [[1, 0], [0, 1]]
    with pytest.raises(tm.DTypeError, match="too large for float64"):
        convert(repeats(1e308, 1e308))
    assert convert(repeats(1e308, np.inf)).to_dense()[1, 1] == np.inf


@pytest.mark.parametrize("shape", [(3, 7), (7, 3), (5, 9)])
def test_diagonals_are_clipped_as_scipy_clips_them(shape):
    a = scipy.sparse.dia_array((np.arange(21.0).reshape(3, 7), [-2, 0, 4]), shape=shape)
    assert np.array_equal(tm.BlockMatrix.from_scipy(a).to_dense(), a.toarray())


def test_a_named_type_keeps_the_gradient():
    torch = pytest.importorskip("torch")
    a = torch.ones(2, 2, dtype=torch.float64, requires_grad=True)
    w = tm.BlockMatrix.from_dense(a, 1, dtype=torch.bfloat16)
    (3 * w.values).sum().backward()
    assert (w.dtype, a.grad.tolist()) == (torch.bfloat16, [[3, 3], [3, 3]])


@pytest.mark.parametrize("block", ["auto", 1, 4, (5, 2)])
@pytest.mark.parametrize("form", ["csr", "csc", "bsr"])
def test_sorted_rows_give_the_matrix_of_their_entries(form, block):
    nodes = scipy.sparse.random_array((70, 50), density=0.1, rng=0)
    source = scipy.sparse.csr_array(scipy.sparse.kron(nodes, np.tri(3) + np.eye(3, k=1)))
    source = source.tobsr((3, 3)) if form == "bsr" else source.asformat(form)
    w = tm.BlockMatrix.from_scipy(source, block)
    listed = tm.BlockMatrix.from_scipy(
        source.tocoo(), 3 if (form, block) == ("bsr", "auto") else block
    )
    assert w.pattern == listed.pattern
    assert np.array_equal(w.values, listed.values)
    assert not np.shares_memory(w.values, source.data)
