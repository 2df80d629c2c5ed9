"""Patterns that are exact to the element: any block gives what `block=1` gives."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors
import scipy.sparse
from scipy.sparse.csgraph import connected_components

import tilemul as tm
from helpers import DTYPES, normal, read_independently

SAVED = Path(__file__).parent / "saved"
BLOCKS = [2, 3, 4, 8, 16, 64, (1, 4), (4, 1), (5, 70)]


def spoilt(rng, shape, dtype):
    """Small integers, whose sums are exact in any order, with a few infinities and NaNs."""
    x = rng.integers(-2, 3, shape).astype(np.float64)
    count = rng.choice([0, 1, 6]) if x.size else 0
    x.flat[rng.integers(max(x.size, 1), size=count)] = rng.choice([np.inf, -np.inf, np.nan], count)
    return x.astype(dtype)


def masked(elements, dense, block):
    """With NaN wherever the values must be ignored."""
    p = tm.Pattern.from_elements(elements, block)
    whole = tm.BlockMatrix.from_dense(np.where(elements, dense, np.nan).astype(dense.dtype), block)
    return tm.BlockMatrix(p, whole.with_pattern(p.filled()).values)


def twins(seed, dtype):
    """One matrix in single elements, with `block="auto"`, and in a block with masks."""
    rng = np.random.default_rng(seed)
    rows, cols = rng.integers(1, 75, 2)
    side = rng.choice([1, 3, 8])
    nodes = rng.random((rows // side + 1, cols // side + 1)) < rng.choice([0.1, 0.5])
    elements = np.kron(nodes, np.ones((side, side), bool))[:rows, :cols]
    elements &= rng.random((rows, cols)) < rng.choice([0.5, 0.9, 0.99])
    dense = spoilt(rng, (rows, cols), np.float64)
    source = scipy.sparse.coo_array((dense[elements], np.nonzero(elements)), (rows, cols))
    single, auto = (tm.BlockMatrix.from_scipy(source, each, dtype=dtype) for each in (1, "auto"))
    return rng, single, auto, masked(elements, dense.astype(dtype), BLOCKS[seed % len(BLOCKS)])


def entries(w):
    listed = scipy.sparse.coo_array(w.to_scipy())
    order = np.lexsort((listed.col, listed.row))
    return np.stack([listed.row[order], listed.col[order], listed.data[order]])


def exact_results(w, seed):
    rng, (rows, cols), dtype = np.random.default_rng(seed), w.shape, w.dtype
    size = rng.choice([3, 16, 40])
    x, y = spoilt(rng, (cols, size), dtype), spoilt(rng, (2, size, rows), dtype)
    old, bias = spoilt(rng, (rows, size), dtype), spoilt(rng, size, dtype)
    yield from (w @ x, w @ x[:, 0], x.T @ w.T, y @ w, w.T @ y[0, 0])
    yield from (w.bind(size)(x), w.bind()(x[:, 0]), w.T.bind(size, "dense_sparse")(x.T))
    yield tm.matmul(w, x, out=old, alpha=2, beta=-1, bias=bias, activation="relu")
    yield tm.plan("sparse_dense", w.pattern, size, dtype, target=tm.Target.model(5))(w, x)
    for keep in None, "lower", "upper":
        s = tm.sampled_matmul(y[0].T, x.T, w.pattern, keep=keep)
        plan = tm.plan("sparse_dense", w.pattern, size, dtype)
        yield from (entries(s), s @ x, y @ s, plan(s, x), plan.bind(s)(x), s.T.bind()(y[0, 0]))
    yield from (w.to_dense(), w.T.to_dense(), w.diagonal(), entries(w), entries(w.T))
    yield from (entries(w.astype("float32")), entries(pickle.loads(pickle.dumps(w))))
    yield from (w.pattern.to_elements(), w.pattern.nnz, pickle.loads(pickle.dumps(w.bind(size)))(x))
    band = np.tri(rows, cols, 9, bool) & ~np.tri(rows, cols, -5, bool)
    other = tm.Pattern.from_elements(band, w.pattern.block)
    yield from (entries(w.with_pattern(p)) for p in (w.pattern | other, w.pattern & other))


def rounded_results(w, seed):
    rng, (rows, cols) = np.random.default_rng(seed), w.shape
    for each in w, w.T:
        for keep in None, "lower":
            weights = tm.softmax(each, keep=keep)
            yield from (entries(weights), entries(tm.softmax_grad(weights, each)))
    q, (k, v) = spoilt(rng, (1, 2, rows, 4), w.dtype), spoilt(rng, (2, 1, 1, cols, 4), w.dtype)
    yield from tm.attention(q, k, v, w.pattern, return_lse=True)
    yield tm.attention(q, k, v, w.pattern, bias=w, causal="start")


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_block_gives_what_single_elements_give(dtype):
    chosen = set()
    for seed in range(36):
        _, single, *others = twins(seed, dtype)
        chosen.add(others[0].pattern == others[0].pattern.filled())
        for w in others:
            pairs = zip(exact_results(w, seed), exact_results(single, seed), strict=True)
            for number, (found, expected) in enumerate(pairs):
                found, expected = (np.asarray(each, np.float64) for each in (found, expected))
                np.testing.assert_array_equal(found, expected, f"seed {seed}, result {number}")
    assert chosen == {True, False}, "auto never, or always, chose partial blocks"


def test_so_do_softmax_and_attention():
    for seed in range(54):
        _, single, *others = twins(seed, np.float64)
        for w in others:
            pairs = zip(rounded_results(w, seed), rounded_results(single, seed), strict=True)
            for number, (found, expected) in enumerate(pairs):
                np.testing.assert_allclose(
                    found, expected, 1e-12, 1e-12, err_msg=f"{seed}, {number}"
                )


@pytest.mark.parametrize("extension", [".mtx", ".npz", ".safetensors"])
def test_files_hold_exactly_the_elements(extension, tmp_path):
    path = tmp_path / f"w{extension}"
    for seed in range(9):
        _, single, *others = twins(seed, np.float64)
        for w in others:
            tm.write(path, w.T)
            np.testing.assert_array_equal(entries(tm.read(path)), entries(single.T))
            filled = tm.read(path, w.pattern.block[::-1])
            assert filled.pattern == filled.pattern.filled()
            np.testing.assert_array_equal(filled.to_dense(), single.T.to_dense())


def version_of(path):
    with safetensors.safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["version"])


def test_only_a_file_with_absent_elements_needs_version_two(tmp_path):
    path, causal, ones = tmp_path / "w.safetensors", tm.patterns.causal(9, 4), np.ones((9, 1))
    kept = tm.sampled_matmul(ones, ones.T, causal.filled(), keep="lower")
    for w, version in (causal.filled(), 1), (causal, 2), (kept, 2):
        tm.write(path, w)
        assert version_of(path) == version
    assert (tm.read(path).pattern, tm.read(path).to_scipy().nnz) == (causal.filled(), 45)


def test_stored_samples_of_version_two_open():
    causal, x = tm.patterns.causal(5, 2), np.array([1, 2, 3, 4, np.inf])
    product = [1, 3, 6, 10, np.inf]
    w, plan = tm.read(SAVED / "matrix-v2.safetensors"), tm.load_plan(SAVED / "plan-v2.plan")
    pickled = pickle.loads((SAVED / "matrix-v2.pickle").read_bytes())
    assert w.pattern == plan.pattern == pickled.pattern == causal
    assert (w @ x).tolist() == plan(w, x).tolist() == (pickled @ x).tolist() == product


def test_formats_without_values(tmp_path):
    causal = tm.patterns.causal(12, 4)
    tm.write(tmp_path / "p.smtx", causal)
    assert (tm.read(tmp_path / "p.smtx").pattern.to_elements() == np.tri(12)).all()
    with pytest.raises(tm.FileError, match=r"partial ones; write its filled\(\)"):
        tm.write(tmp_path / "p.txt", causal)
    assert not (tmp_path / "p.txt").exists()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("size", [None, 1, 512])
def test_the_identity_is_the_identity(dtype, size):
    w = tm.BlockMatrix.from_scipy(scipy.sparse.eye_array(1000, dtype=dtype), size=size)
    x = np.ones(1000, dtype)
    x[0] = np.inf
    for each in w, masked(np.eye(1000, dtype=bool), np.eye(1000, dtype=dtype), 3):
        assert (each @ x)[:4].tolist() == [np.inf, 1, 1, 1]
        assert tm.softmax(each).to_dense()[0, :3].tolist() == [1, 0, 0]


def test_a_tridiagonal_file_keeps_its_entries(tmp_path):
    source = scipy.sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(1000, 1000))
    scipy.io.mmwrite(tmp_path / "a.mtx", source.tocoo())
    tm.write(tmp_path / "b.mtx", tm.read(tmp_path / "a.mtx"))
    assert scipy.io.mmread(tmp_path / "b.mtx").nnz == 2998


@pytest.mark.data("suitesparse/*.mtx")
def test_a_real_matrix_keeps_its_entries_and_its_components(path):
    source, back = read_independently(path), tm.read(path).to_scipy()
    assert back.nnz == source.nnz
    assert connected_components(back)[0] == connected_components(source)[0]


def test_a_block_that_is_named_is_filled():
    source = scipy.sparse.eye_array(6)
    for w in tm.BlockMatrix.from_scipy(source, 3), tm.BlockMatrix.from_dense(np.eye(6), 3):
        assert (w.pattern.nnz, w.to_scipy().format) == (18, "bsr")
    assert tm.BlockMatrix.from_dense(np.eye(6)).pattern.nnz == 6


def test_a_later_value_stays_out_of_a_kept_triangle():
    q, k, v = normal((3, 16, 4))
    v[15] = np.nan
    scores = tm.sampled_matmul(q, k.T, tm.Pattern.random((16, 16), 8, 1), keep="lower")
    for weights in tm.softmax(scores), copy.deepcopy(tm.softmax(scores)).astype("float32"):
        assert np.isnan(weights @ v).any(1).tolist() == [False] * 15 + [True]
    tm.sampled_matmul(q, k.T, scores.pattern, out=scores)
    assert np.isnan(scores @ v).all()


def test_builders_are_whole_unless_exact():
    rows, cols = np.indices((50, 50))
    for build, options, sees in (
        (tm.patterns.window, {"before": 9, "after": 2}, (rows - 9 <= cols) & (cols <= rows + 2)),
        (tm.patterns.global_tokens, {"count": 3}, (rows < 3) | (cols < 3)),
        (tm.patterns.strided, {"stride": 20}, (rows - cols) % 20 == 0),
        (
            tm.patterns.bigbird,
            {"window": 2, "global_tokens": 0, "random_blocks": 0},
            abs(rows - cols) <= 2,
        ),
    ):
        exact = build(50, 8, **options, exact=True)
        assert exact == tm.Pattern.from_elements(sees, 8)
        assert exact != exact.filled() == build(50, 8, **options)
    assert tm.patterns.causal(50, 8) == tm.Pattern.from_elements(cols <= rows, 8)


def test_from_elements_takes_groups_and_scipy():
    flags = normal((3, 9, 7)) > 0
    p = tm.Pattern.from_elements(flags[:, ::-1], (2, 3))
    assert (p.groups, p.nnz) == (3, flags.sum())
    assert (p.to_elements() == flags[:, ::-1]).all()
    assert f"nnz={p.nnz}" in repr(p)
    assert {p: 1}[copy.deepcopy(p)] == 1
    listed = scipy.sparse.coo_array(([0, 1j, 2], ([0, 4, 4], [1, 2, 2])), (5, 5))
    assert np.argwhere(tm.Pattern.from_elements(listed, 2).to_elements()).tolist() == [
        [0, 1],
        [4, 2],
    ]
    with pytest.raises(tm.DTypeError, match="float64; expected booleans"):
        tm.Pattern.from_elements(np.eye(3), 2)
    with pytest.raises(tm.ShapeError, match=r"expected \[rows, cols\] or"):
        tm.Pattern.from_elements(np.ones(3, bool), 2)


def through_a_pickle(w):
    buffers = []
    return pickle.loads(pickle.dumps(w, 5, buffer_callback=buffers.append), buffers=buffers).values


@pytest.mark.parametrize(
    "values_of",
    [lambda w: w.values, lambda w: w.T.values, lambda w: copy.copy(w).values, through_a_pickle],
)
def test_values_that_a_caller_has_taken_are_no_longer_trusted_to_be_zero(values_of):
    source = scipy.sparse.eye_array(8)
    w = tm.BlockMatrix.from_scipy(source, 4).with_pattern(tm.Pattern.from_elements(source, 4))
    view, x = w.T, np.arange(8.0)
    assert w._unseen[0] is w._values
    assert (w @ x).tolist() == x.tolist()
    values_of(w)[...] = 2
    assert (w @ x).tolist() == (view @ x).tolist() == (2 * x).tolist()


def test_the_triangle_that_was_not_kept_is_absent_everywhere(tmp_path):
    a, p = normal((4, 3), np.float64), tm.Pattern.random((4, 4), 4, 1)
    q, scores, lower = a[None, None], a @ a.T, np.tri(4, dtype=bool)
    s = tm.sampled_matmul(a, a.T, p, keep="lower")
    y = tm.softmax(s)
    expected = tm.softmax_grad(y, s).values
    s.values[0, 0, 3] = y.values[0, 0, 3] = np.nan

    np.testing.assert_allclose(tm.softmax_grad(y, s).values, expected)
    np.testing.assert_array_equal(tm.softmax(s, keep="upper").to_dense(), np.eye(4))
    with pytest.raises(tm.PatternError, match="bias lacks elements"):
        tm.attention(q, q, q, bias=s)
    np.testing.assert_allclose(
        tm.attention(q, q, q, p, bias=s), tm.attention(q, q, q, mask=scores * lower)
    )
    tm.write(tmp_path / "s.safetensors", s)
    for twin in s.astype("float64"), tm.read(tmp_path / "s.safetensors"):
        assert (twin.pattern, twin.to_scipy().nnz, twin.values[0, 0, 3]) == (p, 10, 0)
    for filled in s.with_pattern(p), *(tm.read(tmp_path / "s.safetensors", b) for b in (4, (4, 2))):
        assert filled.to_scipy().nnz == 16
        np.testing.assert_allclose(filled.to_dense(), scores * lower)
    tm.sampled_matmul(a, a.T, p, out=s, beta=1)
    np.testing.assert_allclose(s.to_dense(), scores * (1 + lower))
