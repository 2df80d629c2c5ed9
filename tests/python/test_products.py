import math

import ml_dtypes
import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

import tilemul as tm
from helpers import (
    DTYPES,
    assert_product,
    dense_of,
    element_mask,
    normal,
    random_matrix,
    with_values,
)

LAYOUTS = [
    lambda a: a,
    np.asfortranarray,
    lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    lambda a: np.ascontiguousarray(a[..., ::-1])[..., ::-1],
]
sides = st.sampled_from([1, 2, 3, 4, 6, 7, 16])
patterns = st.builds(
    tm.Pattern.random,
    st.tuples(st.integers(0, 50), st.integers(0, 50)),
    st.tuples(sides, sides),
    st.sampled_from([0, 0.1, 0.5, 1]),
    st.integers(0, 99),
    st.sampled_from([None, None, 1, 3]),
)
batches = st.sampled_from([(), (), (1,), (2,), (3, 1), (3, 2)])
layouts = st.sampled_from(LAYOUTS)
dtypes = st.sampled_from(DTYPES)


def operand(pattern, batch, shape, dtype, seed=0):
    groups = () if pattern.groups is None else (pattern.groups,)
    return normal((*batch, *groups, *shape), dtype, seed)


@settings(max_examples=400)
@given(
    patterns,
    dtypes,
    st.integers(0, 40),
    batches,
    batches,
    st.booleans(),
    st.booleans(),
    layouts,
    layouts,
)
def test_products_equal_dense_ones(
    p, dtype, size, w_batch, x_batch, transpose, left, w_layout, x_layout
):
    w = tm.BlockMatrix(p, w_layout(with_values(p, dtype, w_batch).values))
    w = w.T if transpose else w
    x = x_layout(operand(p, x_batch, (w.shape[1], size) if left else (size, w.shape[0]), dtype))
    operands = (w, x) if left else (x, w)
    result = operands[0] @ operands[1]
    assert result.dtype == dtype
    assert_product(result, *operands)
    assert_product(w.bind(size, "sparse_dense" if left else "dense_sparse")(x), *operands)


@settings(max_examples=300)
@given(
    patterns,
    dtypes,
    st.integers(0, 40),
    batches,
    batches,
    st.sampled_from([None, "lower", "upper"]),
    layouts,
    layouts,
)
def test_sampled_products_equal_masked_dense_ones(
    p, dtype, inner, a_batch, b_batch, keep, a_layout, b_layout
):
    a = a_layout(operand(p, a_batch, (p.shape[0], inner), dtype))
    b = b_layout(operand(p, b_batch, (inner, p.shape[1]), dtype, seed=2))
    s = tm.sampled_matmul(a, b, p, keep=keep)
    assert (s.pattern, s.keep, s.dtype) == (p, keep, dtype)
    assert_product(
        s, a, b, {None: np.asarray, "lower": np.tril, "upper": np.triu}[keep](element_mask(p))
    )
    assert np.count_nonzero(s.values) == np.count_nonzero(dense_of(s))


def test_a_vector_gives_a_vector():
    w = random_matrix()
    assert_product(w @ normal(50), w, normal(50))
    assert_product(normal(40) @ w, normal(40), w)
    assert_product(normal(50) @ w.T, normal(50), w.T)
    grouped = random_matrix(groups=3)
    assert_product(grouped @ normal(50), grouped, normal(50))


ACTIVATIONS = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * scipy.special.ndtr(x),
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "silu": lambda x: x * scipy.special.expit(x),
}


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("bias_shape", [(40,), (1, 40), (7, 1)])
def test_the_fused_store(activation, bias_shape):
    w, x = random_matrix(dtype=np.float64), normal((3, 7, 50), np.float64)
    old, bias = normal((3, 7, 40), np.float64, 2), normal(bias_shape, np.float64, 3)
    expected = ACTIVATIONS[activation](0.5 * x @ dense_of(w).T - 2 * old + bias)
    plan = tm.plan("dense_sparse", w.pattern, 7, "float64", transpose=True)
    for run in (
        lambda **store: tm.matmul(x, w.T, **store),
        lambda **store: plan(x, w, **store),
        lambda **store: plan.bind(w.T)(x, **store),
    ):
        out = old.copy()
        assert run(out=out, alpha=0.5, beta=-2, bias=bias, activation=activation) is out
        np.testing.assert_allclose(out, expected, rtol=0, atol=1e-13)


def test_a_bias_for_a_vector_has_its_length():
    w = tm.BlockMatrix.from_dense(np.array([[1.0, 2, 0], [0, 0, 3]]), 1)
    assert tm.matmul(w, np.ones(3), bias=[10, 20]).tolist() == [13, 23]
    assert tm.matmul(np.ones(2), w, bias=[10, 20, 30]).tolist() == [11, 22, 33]


def test_sums_are_wide_and_round_once():
    ones = tm.BlockMatrix.from_dense(np.ones((1, 4099), np.float16), (1, 4))
    x = np.ones(4099, np.float16)
    assert (ones @ x).tolist() == [4100]
    assert tm.matmul(ones, x, out_dtype="float32").tolist() == [4099]
    assert ones.bind()(x, out_dtype=np.float64).tolist() == [4099]
    assert tm.matmul(ones, x, out=np.empty(1, np.float32)).tolist() == [4099]


def test_sum_batch_and_out():
    p = tm.Pattern.random((20, 30), 4, 0.5)
    a, b = normal((3, 2, 20, 5), np.float64), normal((2, 5, 30), np.float64)
    out = with_values(p, np.float64)
    expected = np.tril(2 * (a @ b).sum((0, 1)) * element_mask(p) + dense_of(out))
    plan = tm.plan("sampled", p, 5, "float64", keep="lower")
    assert plan(a, b, out, alpha=2, beta=1, sum_batch=True) is out
    assert out.keep == "lower"
    np.testing.assert_allclose(dense_of(out), expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize(
    ("w_dtype", "x_dtype", "expected"),
    [
        (np.float32, np.float64, np.float64),
        (np.float64, np.float16, np.float64),
        (np.float16, ml_dtypes.bfloat16, np.float32),
        (np.float32, np.int64, np.float64),
        (np.float32, np.uint16, np.float32),
        (np.float64, np.bool_, np.float64),
        (np.float32, ">f4", np.float32),
    ],
)
def test_numpy_types_are_promoted(w_dtype, x_dtype, expected):
    w, x = random_matrix(dtype=w_dtype), abs(3 * normal((50, 3))).astype(x_dtype)
    result = w @ x
    assert result.dtype == expected
    assert_product(result, w.astype(expected), x.astype(expected))


def test_odd_inputs():
    w, x = random_matrix(), normal((50, 3))
    record = np.zeros((50, 3), [("tag", "u1"), ("x", "f4")])
    record["x"] = x
    read_only = np.broadcast_to(x[:, :1], (50, 3))
    assert np.array_equal(w @ record["x"], w @ x)
    assert_product(w @ read_only, w, read_only)
    assert np.array_equal(w @ x.tolist(), w @ x.astype(np.float64))


def test_disjoint_slices_of_one_array_may_be_input_and_output():
    w, both = random_matrix((40, 40)), normal((40, 12))
    for x, out in (both[:, :6], both[:, 6:]), (both[:, ::2], both[:, 1::2]):
        assert_product(tm.matmul(w, x, out=out), w, x)


def test_values_are_live_unless_bound():
    w, x = random_matrix(), normal((50, 20))
    plan = tm.plan("sparse_dense", w.pattern, 20)
    bound, before = plan.bind(w), plan(w, x)
    w.values[...] *= 2
    assert np.array_equal(plan(w, x), 2 * before)
    assert_product(w @ x, w, x)
    assert np.array_equal(bound(x), before)


def test_a_huge_matrix_with_a_few_entries():
    side = 10**7
    p = tm.Pattern.from_bsr(np.r_[0, np.ones(side - 1, int), 2], [side - 1, 0], 1, (side, side))
    w, x = (
        tm.BlockMatrix(p, np.array([2, 3], np.float32).reshape(2, 1, 1)),
        np.ones(side, np.float32),
    )
    for result, ends in (w @ x, [2, 3]), (x @ w, [3, 2]):
        assert result[[0, -1]].tolist() == ends
        assert np.count_nonzero(result) == 2


class OnlyDLPack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


class OlderDLPack(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self._array.__dlpack__(stream=stream)


def test_dlpack_operands_are_shared_not_copied():
    source, x, out = random_matrix(), normal((50, 3)), np.empty((40, 3), np.float32)
    w = tm.BlockMatrix(source.pattern, OlderDLPack(source.values))
    source.values[...] += 1
    x.flags.writeable = False
    tm.matmul(w, OnlyDLPack(x), out=OnlyDLPack(out))
    assert_product(out, source, x)


def test_a_packed_transpose_has_the_same_bits_and_never_goes_stale():
    w = random_matrix((300, 400), 1, 0.3, np.float64).copy()
    view, y = w.T, normal(300, np.float64)
    first = view @ y
    for _ in range(3):
        assert np.array_equal(view @ y, first)
        assert np.array_equal(y @ w, first)
    assert all(packed is not None for packed in w._unseen[1].values())
    w *= 2
    assert np.array_equal(view @ y, 2 * first)
    w.values[...] = 0
    assert not (view @ y).any()
