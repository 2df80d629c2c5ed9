"""Sparse times sparse."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from threadpoolctl import threadpool_limits

import tilemul as tm
from helpers import assert_product, dense_of, random_matrix, run_python, with_values
from sparse_samples import BLOCKS, COMPLEX, assert_same, elements, on, pick, sample, side, twin


def operands(rng, blocks, dtype=None):
    rows, depth, cols = side(rng), side(rng), side(rng)
    first, second = (np.broadcast_to(pick(rng, BLOCKS), 2).tolist() for _ in range(2))
    if blocks != "any":
        second = first[::-1] if blocks == "mirrored" else [first[1], second[1]]
    return sample(rng, (rows, depth), first, dtype), sample(rng, (depth, cols), second)


def meeting(a, b):
    return elements(a).astype(float) @ elements(b) > 0


@pytest.mark.parametrize("isa", tm.info()["available_isas"])
@pytest.mark.parametrize("blocks", ["mirrored", "agreeing", "any"])
def test_values_and_elements(blocks, isa, monkeypatch):
    monkeypatch.setenv("TILEMUL_ISA", isa)
    rng = np.random.default_rng(list((blocks + isa).encode()))
    for _ in range(30):
        a, b = operands(rng, blocks)
        result, expected = a @ b, twin(a) @ twin(b)
        assert_same(result, expected)
        assert result.pattern == tm.Pattern.from_elements(meeting(a, b), result.pattern.block)
        assert_same(a @ twin(b), expected)


@pytest.mark.parametrize("isa", tm.info()["available_isas"])
def test_complex_values(isa, monkeypatch):
    monkeypatch.setenv("TILEMUL_ISA", isa)
    rng = np.random.default_rng(list(isa.encode()))
    for dtype in COMPLEX * 12:
        a, b = operands(rng, "agreeing", dtype)
        for x, y in (a, b), (a, a.conj().T):
            assert_same(x @ y, twin(x) @ twin(y))


def test_what_is_not_finite_meets_no_absent_element():
    rng = np.random.default_rng(0)
    for _ in range(120):
        a, b = operands(rng, "mirrored")
        for values in a.values, b.values:
            places = rng.random(values.shape) < 0.02
            values[places] = rng.choice([np.inf, -np.inf, np.nan], places.sum())
        assert_same(a @ b, twin(a) @ twin(b))


def stencil(points):
    line = scipy.sparse.diags_array([1.0, -2, 3], offsets=[-1, 0, 1], shape=(points, points))
    return scipy.sparse.kronsum(scipy.sparse.kronsum(line, line), line, format="csr")


@pytest.mark.parametrize("block", [1, 2, 3])
def test_rows_that_repeat_or_shift(block):
    for source in stencil(7), scipy.sparse.kron(stencil(4), np.ones((3, 3)), format="csr"):
        source = source + scipy.sparse.coo_array(([5.0], ([11], [40])), source.shape)
        w = tm.BlockMatrix.from_scipy(source, block)
        assert_same(w @ w, source @ source)
        assert np.array_equal(elements(w @ w), meeting(w, w))


@pytest.mark.parametrize("cols", [70_000, 2**25])
@pytest.mark.parametrize("block", [1, 2, 9])
def test_rows_that_are_long_or_scattered(cols, block):
    rng = np.random.default_rng(0)
    count = 120_000 // block**2 if cols < 2**20 else 90
    listed = (
        rng.integers(1, 4, count) * 1.0,
        (rng.integers(5, size=count), rng.integers(cols, size=count)),
    )
    source = scipy.sparse.csr_array(listed, (5, cols))
    b = tm.BlockMatrix.from_scipy(source, block).with_pattern(
        tm.Pattern.from_elements(source, block)
    )
    a = on(tm.Pattern.from_elements(np.tri(5, dtype=bool), block), rng)
    result = (a @ b).tocoo()
    columns, places = np.unique(source.indices, return_inverse=True)
    expected = dense_of(a) @ scipy.sparse.csr_array((source.data, places, source.indptr))
    found = result.data, (result.row, np.searchsorted(columns, result.col))
    assert np.isin(result.col, columns).all()
    assert np.array_equal(scipy.sparse.coo_array(found, expected.shape).toarray(), expected)


@pytest.mark.parametrize("block", [1, 3, 8])
def test_the_bits_are_the_same_on_any_threads_and_from_a_plan(block):
    flags = np.random.default_rng(0).random((400, 400)) < 0.1
    w = with_values(tm.Pattern.from_elements(flags, block))
    product = tm.plan_sparse_product(w.pattern, w.pattern)
    assert_product(product(w, w), w, w)
    for threads in 1, 2, 5:
        with threadpool_limits(threads):
            result = w @ w
        assert result.pattern == product.pattern
        assert result.values.tobytes() == product(w, w).values.tobytes()


def test_a_plan_takes_new_values_of_any_type():
    rng = np.random.default_rng(0)
    for _ in range(20):
        a, b = operands(rng, "any")
        flags = {"transpose_a": a.is_transposed, "transpose_b": b.is_transposed}
        product = pickle.loads(pickle.dumps(tm.plan_sparse_product(a.pattern, b.pattern, **flags)))
        for x, y in (a, b), (abs(a).astype("float32"), -b.astype("float32")):
            assert_same(product(x, y), twin(x) @ twin(y))
            assert product(x, y).pattern is product.pattern


@pytest.mark.parametrize("groups", [(2, 2), (None, 3), (3, None)])
def test_groups_and_batches_broadcast(groups):
    rng = np.random.default_rng(0)
    for _ in range(20):
        rows, depth, cols = side(rng), side(rng), side(rng)
        a = sample(rng, (rows, depth), groups=groups[0], batch=(2, 1))
        b = sample(rng, (depth, cols), groups=groups[1], batch=(3,))
        x, y = (dense_of(w) if w.pattern.groups else dense_of(w)[..., None, :, :] for w in (a, b))
        assert np.array_equal(dense_of(a @ b), x @ y)


@pytest.mark.parametrize("shape", [(0, 4, 5), (4, 0, 5), (4, 5, 0)])
def test_a_side_may_be_empty(shape):
    a, b = random_matrix(shape[:2], 2, 1), random_matrix(shape[1:], 3, 1)
    assert np.array_equal((a @ b + (b.T @ a.T).T).to_dense(), np.zeros(shape[::2]))


def test_a_plan_refuses_other_operands():
    w = random_matrix((20, 20))
    product = tm.plan_sparse_product(w.pattern, w.pattern, transpose_a=True)
    for error, message, a, b in [
        (tm.ArgumentError, "a is not transposed", w, w),
        (tm.ArgumentError, "without transpose_b", w.T, w.T),
        (tm.PatternError, "b has another pattern", w.T, random_matrix((20, 20), 2)),
        (tm.ArgumentError, "expected a BlockMatrix", w.T, w.to_scipy()),
    ]:
        with pytest.raises(error, match=message):
            product(a, b)
    with pytest.raises(tm.ShapeError, match="20x20 and 40x50"):
        tm.plan_sparse_product(w.pattern, random_matrix().pattern)
    with pytest.raises(tm.ShapeError, match="2 and 3 groups"):
        random_matrix(groups=2) @ random_matrix(groups=3).T


def test_the_limit_is_exact():
    w = random_matrix((60, 60), 2, 0.1)
    blocks = (w @ w).pattern.num_blocks
    needed = blocks * (4 * 4 + 4)
    product = tm.plan_sparse_product(w.pattern, w.pattern, max_bytes=needed, dtype="float32")
    assert product(w, w).values.nbytes + product.pattern.indices.nbytes == needed
    with pytest.raises(tm.ShapeError, match=f"float64, would take more than {needed} bytes"):
        product(w, w.astype("float64"))
    with pytest.raises(tm.ShapeError, match="max_bytes"):
        tm.plan_sparse_product(w.pattern, w.pattern, max_bytes=needed - 1, dtype="float32")


def test_a_result_beyond_any_memory_is_refused():
    column = tm.BlockMatrix.from_dense(np.ones((2**21, 1)), 1)
    with pytest.raises(tm.ShapeError, match=r"2097152x2097152.*all the memory"):
        column @ column.T


PEAK = """
import re, sys, numpy as np, tilemul as tm
def held(field):
    return 1024 * int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
block = int(sys.argv[1])
p = tm.Pattern.random((20_000, 20_000), block, 1e-3)
w = tm.BlockMatrix(p, np.ones((p.num_blocks, block, block), np.float32))
before = held("VmRSS")
c = w @ w
print((held("VmHWM") - before) / (c.values.nbytes + c.pattern.indices.nbytes))
"""


@pytest.mark.parametrize("block", [1, 2])
def test_the_peak_is_under_twice_the_result(block):
    result = run_python("-c", PEAK, block)
    assert result.returncode == 0, result.stderr
    assert 0.9 < float(result.stdout) < 2
