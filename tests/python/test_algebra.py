"""A BlockMatrix gives the results and types of SciPy's sparse arrays."""

import copy
import operator
import warnings

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
from threadpoolctl import threadpool_limits

import tilemul as tm
from helpers import assert_product, dense_of, normal, random_matrix, with_values
from sparse_samples import COMPLEX, TYPES, assert_same, elements, on, pick, sample, side, twin

FORMATS = ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"]
OF_ONE = {
    "negative": lambda a: -a,
    "abs": abs,
    "times a float": lambda a: 0.5 * a,
    "times an integer": lambda a: a * 3,
    "times NumPy's float64": lambda a: np.float64(1.5) * a,
    "times NumPy's float32": lambda a: a * np.float32(1.5),
    "times NumPy's int8": lambda a: a * np.int8(2),
    "times an array without axes": lambda a: a * np.array(2.0),
    "times infinity": lambda a: a * np.inf,
    "times i": lambda a: 1j * a,
    "over a scalar": lambda a: a / 3,
    "over NumPy's float32": lambda a: a / np.float32(3),
    "plus zero": lambda a: 0 + a,
    "zero minus": lambda a: 0 - a,
    "Python's sum": lambda a: sum([a, a, a]),
    "scaled columns": lambda a: a * np.arange(a.shape[1]),
    "scaled rows": lambda a: np.arange(a.shape[0], dtype=np.float32)[:, None] * a,
    "times infinities": lambda a: a.multiply(np.full(a.shape, np.inf)),
    "times a list": lambda a: a * ([2.0] * a.shape[1]),
    "over a row": lambda a: a / np.arange(1, a.shape[1] + 1),
    "plus dense": lambda a: a + np.ones(a.shape, np.float32),
    "dense minus": lambda a: np.ones(a.shape) - a,
    "minus a row": lambda a: a - np.arange(a.shape[1]),
    "added in place": lambda a: operator.iadd(np.ones(a.shape), a),
    "scaled in place": lambda a: operator.imul(a.copy(), 2),
    "divided in place": lambda a: operator.itruediv(a.copy(), 4),
    "power": lambda a: a**2,
    "root": lambda a: np.sqrt(abs(a)),
    "sine": lambda a: a.sin(),
    "round": lambda a: round(a * 0.3),
    "conj": lambda a: a.conj(),
    "real": lambda a: a.real,
    "imag": lambda a: a.imag,
    "NumPy's ndim": lambda a: np.int64(np.ndim(a)),
    "dense equals": lambda a: np.ones(a.shape) == a,
    "copy": lambda a: a.copy(),
    "transpose": lambda a: np.transpose(a).copy(),
    "astype": lambda a: a.astype(np.float32),
    "astype bool": lambda a: a.astype(bool),
    "astype complex": lambda a: a.astype(complex),
    "reshape": lambda a: a.reshape(a.shape[::-1]),
    "toarray": lambda a: a.toarray(),
    "todense": lambda a: a.todense(order="F"),
    "tocsc": lambda a: a.tocsc().toarray(),
    "counts": lambda a: np.array([a.nnz, a.size, a.ndim, a.count_nonzero()]),
    "nonzero": lambda a: np.array(sorted(zip(*a.nonzero(), strict=True)), int),
    "sum": lambda a: a.sum(),
    "NumPy's sum": lambda a: np.sum(a, axis=0),
    "row sums": lambda a: a.sum(axis=-1),
    "sum of both axes": lambda a: a.sum(axis=(0, 1), dtype=np.float64),
    "sum into out": lambda a: a.sum(axis=0, out=np.empty(a.shape[1])),
    "max": lambda a: a.max(),
    "min of rows": lambda a: a.min(axis=1),
    "diagonal": lambda a: a.diagonal(),
    "diagonal above": lambda a: a.diagonal(5),
    "diagonal below": lambda a: a.diagonal(k=-2),
    "trace": lambda a: a.trace(1),
    "dot": lambda a: a.dot(np.arange(a.shape[1], dtype=a.dtype)),
    "dot with a scalar": lambda a: a.dot(2),
    "times a complex vector": lambda a: a @ (np.arange(a.shape[1]) + 2j),
    "complex rows times": lambda a: np.full((2, a.shape[0]), 1 - 1j, np.complex64) @ a,
    "greater": lambda a: a > 1,
    "not zero": lambda a: a != 0,
    "maximum": lambda a: a.maximum(0),
    "an element": lambda a: a[a.shape[0] // 2, -1],
    "a row": lambda a: a[-1],
    "a column": lambda a: a[:, 0],
    "slices": lambda a: a[1:7, 2:],
    "slices with steps": lambda a: a[::-2, 1::3],
    "lists": lambda a: a[[0, -1, 0]][:, np.arange(a.shape[1]) % 2 == 0],
    "pairs": lambda a: a[[0, -1], [-1, 0]],
}
# NumPy refuses the first for any complex array, and makes NaNs of the second.
ONLY_REAL = {"added in place", "times infinity"}
OF_TWO = {
    "+": (operator.add, np.logical_or),
    "-": (operator.sub, np.logical_or),
    "*": (operator.mul, np.logical_and),
}


@pytest.mark.parametrize("name", OF_ONE)
def test_one_matrix(name):
    rng = np.random.default_rng(list(name.encode()))
    for _ in range(12):
        w = sample(rng, (side(rng), side(rng)))
        assert_same(OF_ONE[name](w), OF_ONE[name](twin(w)))


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning", "ignore:invalid value")
@pytest.mark.parametrize("name", sorted(set(OF_ONE) - ONLY_REAL))
def test_one_complex_matrix(name):
    rng = np.random.default_rng(list(name.encode()))
    for dtype in COMPLEX * 3:
        w = sample(rng, (side(rng), side(rng)), dtype=dtype)
        assert_same(OF_ONE[name](w), OF_ONE[name](twin(w)))


@pytest.mark.parametrize("name", OF_TWO)
def test_two_matrices_of_which_one_is_complex(name):
    rng = np.random.default_rng(list(name.encode()))
    operation, _ = OF_TWO[name]
    for dtype in COMPLEX * 20:
        a = sample(rng, (side(rng), side(rng)), dtype=dtype)
        b = sample(rng, a.shape, pick(rng, [a.pattern.block, None]), pick(rng, TYPES + COMPLEX))
        assert_same(operation(a, b), operation(twin(a), twin(b)))
        assert_same(operation(b, twin(a)), operation(twin(b), twin(a)))


@pytest.mark.parametrize("name", OF_TWO)
@pytest.mark.parametrize("blocks", ["one pattern", "one block", "any"])
def test_two_matrices(name, blocks):
    rng = np.random.default_rng(list((name + blocks).encode()))
    operation, kept = OF_TWO[name]
    for _ in range(50):
        a = sample(rng, (side(rng), side(rng)))
        b = sample(rng, a.shape, a.pattern.block if blocks == "one block" else None)
        if blocks == "one pattern":
            b = on(a.pattern, rng).T if a.is_transposed else on(a.pattern, rng)
        result = operation(a, b)
        assert_same(result, operation(twin(a), twin(b)))
        assert np.array_equal(elements(result), kept(elements(a), elements(b)))
        assert_same(operation(a, twin(b)), operation(twin(a), twin(b)))


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", FORMATS)
def test_scipy_on_either_side(form, kind):
    w = random_matrix((12, 12), 3, 0.5)
    w.values[...] = np.round(4 * w.values)
    listed = scipy.sparse.diags_array([1, 2, 3], offsets=[-4, 0, 1], shape=(12, 12), dtype=int)
    other = getattr(scipy.sparse, f"{form}_{kind}")(listed)
    operations = [operator.add, operator.sub, operator.matmul, lambda a, b: a.multiply(b)]
    for operation in [*operations, operator.ne, lambda a, b: a.maximum(b)]:
        assert_same(operation(w, other), operation(twin(w), listed.tocsr()))
        result, expected = operation(other, w), operation(other, twin(w))
        np.testing.assert_array_equal(result.toarray(), expected.toarray(), strict=True)


def test_mean_and_division_by_a_matrix():
    w = random_matrix((13, 9), 2, 0.5, np.float64)
    for axis in None, 0, 1:
        np.testing.assert_allclose(np.mean(w, axis), dense_of(w).mean(axis), atol=1e-15)
    with warnings.catch_warnings(action="ignore"):
        assert_same(w / abs(w), twin(w) / abs(twin(w)))


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_halves_stay_halves(half):
    rng = np.random.default_rng(0)
    for _ in range(5):
        a, b = (sample(rng, (7, 7), dtype=half) for _ in range(2))
        x, y = dense_of(a), dense_of(b)
        results = a + b, a * b, 2 * a, a / 2, -abs(a), a @ b, a[1:]
        for result, expected in zip(
            results, (x + y, x * y, 2 * x, x / 2, -abs(x), x @ y, x[1:]), strict=True
        ):
            assert result.dtype == half
            assert np.array_equal(dense_of(result), expected)
        assert a.sum(0).dtype == half
        assert (a + b.astype("float32")).dtype == np.float32


def test_groups_and_batches_are_taken_matrix_by_matrix():
    rng = np.random.default_rng(0)
    for _ in range(25):
        shape = side(rng), side(rng)
        a = sample(rng, shape, groups=3, batch=(2, 1))
        b = sample(rng, shape, groups=3, batch=(4,))
        x, y, row = dense_of(a), dense_of(b), np.arange(shape[1])
        for result, expected in (a - b, x - y), (a * b, x * y), (2 * a * row, 2 * x * row):
            assert np.array_equal(dense_of(result), expected)
        assert np.array_equal(a.sum(), x.sum((-2, -1)))
        assert np.array_equal(a.sum(0), x.sum(-2))
        assert np.array_equal(a.trace(-1), np.trace(x, -1, -2, -1))
    with pytest.raises(tm.ShapeError, match="groups or batches"):
        a.max()
    with pytest.raises(tm.ShapeError, match=r"batches \[4\] and \[3\]"):
        b + with_values(b.pattern, batch=(3,))
    with pytest.raises(tm.ShapeError, match="same groups"):
        a + sample(rng, shape)


@pytest.mark.parametrize("block", [1, 3])
def test_threads_change_no_bit(block):
    rng = np.random.default_rng(0)
    a, b = (
        with_values(tm.Pattern.from_elements(rng.random((700, 700)) < 0.3, side), np.float64)
        for side in (block, 3)
    )
    x, y = a.to_dense(), b.to_dense()
    sums = []
    for threads in 1, 3:
        with threadpool_limits(threads):
            assert np.array_equal((a + 2 * b.T).to_dense(), x + 2 * y.T)
            assert np.array_equal((a * b).tocsr().toarray(), x * y)
            sums.append([a.sum(0), a.sum(1)])
    assert np.array_equal(*sums)
    np.testing.assert_allclose(sums[0], [x.sum(0), x.sum(1)], atol=1e-12)


def test_an_infinity_meets_no_absent_element():
    a = tm.BlockMatrix.from_scipy(scipy.sparse.eye_array(4) * np.inf, 2)
    b = with_values(tm.Pattern.from_elements(~np.eye(4, dtype=bool), 2))
    assert np.array_equal((a * b).to_dense(), np.zeros((4, 4)))


def test_a_kept_triangle_is_the_matrix():
    p = tm.Pattern.random((9, 9), 4, 1)
    s = tm.sampled_matmul(np.ones((9, 1)), np.ones((1, 9)), p, keep="lower")
    s.values[s.values == 0] = np.nan
    lower = np.tri(9)
    assert (s.nnz, s.sum(), s.trace(1), s[0, 1]) == (45, 45, 0, 0)
    for result, expected in (s + s.T, lower + lower.T), (s @ s, lower @ lower), (-s, -lower):
        assert np.array_equal(result.to_dense(), expected)


def test_results_keep_the_pattern_that_has_plans_and_share_no_values():
    k = random_matrix((30, 30), 3)
    symmetric = k + k.T
    diagonal = scipy.sparse.eye_array(30)
    full = symmetric + diagonal
    for result in 2 * full, full + full.T, full - diagonal, full + k, full.copy(), full + 0:
        assert result.pattern == full.pattern
        assert not np.shares_memory(result.values, full.values)


def test_scattered_elements_never_fill_large_blocks():
    large = random_matrix((4096, 4096), 256, 1 / 256)
    scattered = tm.BlockMatrix.from_scipy(
        scipy.sparse.random_array((4096, 4096), density=1e-3, rng=0), 1
    )
    assert (large + scattered).values.size < 2 * (large.nnz + scattered.nnz)


def test_scaling_in_place_reaches_every_view():
    w = random_matrix()
    before, view = w.to_dense(), w.T
    w *= 2
    assert np.array_equal(view.to_dense(), 2 * before.T)


def test_a_matrix_is_still_a_key_and_no_other_object():
    w = random_matrix()
    assert {w: 1}[w] == 1
    assert w not in (None, "auto")
    assert (w != copy.deepcopy(w)).nnz == 0


@pytest.mark.parametrize(
    "operation",
    [operator.add, operator.sub, operator.mul, operator.truediv, operator.matmul, operator.lt],
)
@pytest.mark.parametrize("kind", [lambda w: w, twin, dense_of], ids=["ours", "SciPy's", "dense"])
def test_an_error_names_both_shapes(operation, kind):
    with pytest.raises(ValueError, match=r"(?s)(?=.*40\D+50)(?=.*41\D+52)"):
        operation(random_matrix((40, 50)), kind(random_matrix((41, 52))))


def test_what_cannot_be_done_says_so():
    w = random_matrix()
    with pytest.raises(NotImplementedError, match="to_dense"):
        w + 1
    for change in lambda: w.setdiag(1), w.eliminate_zeros, lambda: operator.setitem(w, (0, 0), 1):
        with pytest.raises(TypeError, match="to_scipy"):
            change()
    with pytest.raises(AttributeError, match="to_scipy"):
        _ = w.data
    with pytest.raises(IndexError):
        w[40, 0]
    with pytest.raises(tm.ArgumentError, match="axis is 2"):
        w.sum(axis=2)
    for other in "text", None, w.quantize(), w.pattern:
        with pytest.raises(TypeError):
            w + other


@pytest.mark.parametrize("op", ["sparse_dense", "dense_sparse"])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_bound_product_is_an_operator(op, is_transposed):
    w = random_matrix().T if is_transposed else random_matrix()
    bound, matrix = w.bind(op=op), w if op == "sparse_dense" else w.T
    rows, cols = matrix.shape
    assert bound.T.shape == (cols, rows)
    assert bound.T is bound.T
    for extra in (), (3,):
        x, y = normal((cols, *extra)), normal((rows, *extra))
        assert_product(bound @ x, matrix, x)
        assert_product(bound.T @ y, matrix.T, y)
        assert_product(bound.T.T @ x, matrix, x)
        assert_product(y.T @ bound, y.T, matrix)
    assert_product((bound @ (1j * x)).imag, matrix, x)
    assert_product(bound @ twin(matrix.T), matrix, matrix.T)
