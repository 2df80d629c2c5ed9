"""A transposition or a triangle is never ignored, and never out of date."""

import copy
import pickle

import numpy as np
import pytest

import tilemul as tm
from helpers import assert_product, normal, random_matrix


@pytest.mark.parametrize("op", ["sparse_dense", "dense_sparse"])
def test_a_transposing_plan_does_not_guess_what_a_square_transpose_means(op):
    w, x = random_matrix((40, 40)), normal((40, 40))
    plan = tm.plan(op, w.pattern, 40, transpose=True)
    order = 1 if op == "sparse_dense" else -1
    bound = w.T.bind(40, op)
    for result in (
        plan(*(w, x)[::order]),
        plan.bind(w)(x),
        bound(x),
        pickle.loads(pickle.dumps(bound))(x),
        w.bind(40, op, transpose=True)(x),
    ):
        assert_product(result, *(w.T, x)[::order])
    for call in (
        lambda: plan(*(w.T, x)[::order]),
        lambda: plan.bind(w.T),
        lambda: w.T.bind(40, op, transpose=True),
    ):
        with pytest.raises(tm.ArgumentError, match="transposed already"):
            call()


def test_a_rectangular_matrix_is_never_transposed_twice():
    w = random_matrix((40, 50))
    with pytest.raises(tm.ShapeError, match="needs 50 columns"):
        tm.plan("dense_sparse", w.pattern, transpose=True)(normal((9, 40)), w.T)


WRITERS = {
    "sampled_matmul": lambda o, a, keep: tm.sampled_matmul(a, a.T, o.pattern, keep=keep, out=o),
    "plan": lambda o, a, keep: tm.plan("sampled", o.pattern, keep=keep)(a, a.T, out=o),
    "softmax": lambda o, a, keep: tm.softmax(
        tm.sampled_matmul(a, a.T, o.pattern, keep=keep), out=o
    ),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize(("old", "new"), [("lower", None), (None, "lower"), ("lower", "upper")])
@pytest.mark.parametrize("duplicate", [tuple, copy.deepcopy])
def test_views_follow_the_triangle_that_was_last_written(writer, old, new, duplicate):
    a = normal((8, 3))
    o = tm.sampled_matmul(a, a.T, tm.Pattern.random((8, 8), 4, 1), keep=old)
    o, t, twin = duplicate((o, o.T, copy.copy(o)))
    independent = o.astype("float32"), tm.softmax(o)
    WRITERS[writer](o, a, new)
    assert (t.keep, twin.keep) == (new, new)
    kept = {None: np.asarray, "lower": np.tril, "upper": np.triu}[new](np.ones((8, 8), bool))
    assert np.array_equal(tm.softmax(t).to_dense() > 0, kept.T)
    assert [each.keep for each in independent] == [old, old]


def test_writing_through_a_view_reaches_the_original():
    o = random_matrix((8, 8), 4, 1)
    tm.softmax(o.T, keep="lower", out=o.T)
    assert o.keep == "upper"
