import copy
import pickle

import numpy as np
import pytest
import scipy.sparse

import tilemul as tm
from helpers import DTYPES, dense_of, normal, random_matrix, with_values


def test_pattern_properties():
    mask = np.array([[[1, 0, 1], [0, 0, 0]], [[0, 0, 0], [0, 1, 0]]], bool)
    p = tm.Pattern.from_mask(mask, (2, 4), shape=(3, 9))
    assert (p.shape, p.block, p.groups, p.num_blocks, p.density) == ((3, 9), (2, 4), 2, 3, 0.25)
    assert (p.indptr.tolist(), p.indices.tolist()) == ([0, 2, 2, 2, 3], [0, 2, 1])
    assert np.array_equal(p.to_mask(), mask)
    assert not p.indices.flags.writeable
    assert {p: "found"}[tm.Pattern.from_bsr(p.indptr, p.indices, (2, 4), (3, 9), 2)] == "found"
    assert tm.Pattern.from_mask(mask[0].T).shape == (96, 64)


def test_indices_outlive_their_pattern():
    indices = tm.Pattern.random((3000, 3000), 1, 0.1).indices
    others = [tm.Pattern.random((3000, 3000), 1, 0.1, seed) for seed in (1, 0)]
    assert np.array_equal(indices, others[1].indices)


def test_union_and_intersection():
    p, q = (tm.Pattern.random((30, 20), 3, 0.4, seed) for seed in (1, 2))
    assert np.array_equal((p | q).to_mask(), p.to_mask() | q.to_mask())
    assert np.array_equal((p & q).to_mask(), p.to_mask() & q.to_mask())


def test_values_are_not_copied_and_a_transpose_shares_them():
    p = tm.Pattern.random((4, 6), 2, 1)
    values = normal((6, 2, 2))
    w = tm.BlockMatrix(p, values)
    assert w.values is w.T.values is values
    assert (w.T.shape, w.T.pattern, w.T.T.shape) == ((6, 4), p, (4, 6))
    assert tm.BlockMatrix(p, values.astype(int)).dtype == np.float64


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("groups", [None, 2])
def test_dense_conversions(dtype, groups):
    p = tm.Pattern.random((11, 14), (3, 4), 0.5, groups=groups)
    w = with_values(p, dtype, batch=(2,)).T
    assert w.to_dense().dtype == dtype
    assert np.array_equal(w.to_dense(), dense_of(w))
    assert np.array_equal(w.diagonal(), np.diagonal(dense_of(w), axis1=-2, axis2=-1))
    assert tm.BlockMatrix.from_dense(w.T.to_dense()[0], (3, 4)).pattern == p
    assert np.array_equal(dense_of(w.astype("float64")), dense_of(w))
    wider = w.with_pattern(p | tm.Pattern.random((11, 14), (3, 4), 0.5, 1, groups))
    assert np.array_equal(dense_of(wider), dense_of(w))


def test_from_dense_keeps_a_block_that_holds_only_a_nan():
    assert tm.BlockMatrix.from_dense([[0, np.nan], [-0.0, 0]], 1).pattern.indices.tolist() == [1]


@pytest.mark.parametrize(("shape", "kind"), [((12, 16), "bsr"), ((11, 16), "csr"), ((0, 4), "bsr")])
@pytest.mark.parametrize("dtype", DTYPES)
def test_to_scipy(shape, kind, dtype):
    original = random_matrix(shape, (3, 4), 0.5, dtype)
    for w in original, original.T:
        sparse = w.to_scipy()
        assert (sparse.format, sparse.dtype) == (
            kind,
            np.float64 if dtype == np.float64 else np.float32,
        )
        assert np.array_equal(sparse.toarray(), dense_of(w))
        assert not np.shares_memory(sparse.data, w.values)


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
def test_from_scipy_takes_every_format(kind):
    dense = dense_of(random_matrix((12, 10), 1))
    for sparse in scipy.sparse.coo_array(dense), scipy.sparse.coo_matrix(dense):
        for block in "auto", (5, 3):
            assert np.array_equal(
                dense_of(tm.BlockMatrix.from_scipy(sparse.asformat(kind), block)), dense
            )


def test_blocks_are_sorted_whatever_order_they_are_found_in():
    found = scipy.sparse.coo_array(([5.0, 7.0], ([0, 1], [3, 0])), shape=(2, 4))
    reverse = scipy.sparse.bsr_array(
        ([[[0, 5.0], [0, 0]], [[0, 0], [7.0, 0]]], [1, 0], [0, 2]), shape=(2, 4)
    )
    for w in tm.BlockMatrix.from_scipy(found, 2), tm.BlockMatrix.from_scipy(reverse):
        assert w.pattern.indices.tolist() == [0, 1]
        assert (w @ np.ones(4)).tolist() == [5, 7]
    assert reverse.indices.tolist() == [1, 0]


def test_repeats_are_summed_and_explicit_zeros_kept():
    blocks = np.array([2, 3, 0], np.int8)[:, None, None] * np.ones((2, 2), np.int8)
    w = tm.BlockMatrix.from_scipy(scipy.sparse.bsr_array((blocks, [0, 0, 1], [0, 3]), shape=(2, 4)))
    assert w.dtype == np.float64
    assert w.values.tolist() == [[[5, 5], [5, 5]], [[0, 0], [0, 0]]]


@pytest.mark.parametrize("side", [1, 3, 6])
def test_auto_finds_the_block(side):
    w = random_matrix((900, 900), side, 0.03, np.float64)
    assert tm.BlockMatrix.from_scipy(w.to_scipy().tocsr()).pattern == w.pattern
    assert tm.BlockMatrix.from_dense(w.to_dense(), "auto").pattern == w.pattern


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda w: pickle.loads(pickle.dumps(w))])
@pytest.mark.parametrize("dtype", DTYPES)
def test_copies_are_whole_and_independent(duplicate, dtype):
    source = random_matrix(dtype=dtype, groups=2)
    w = tm.BlockMatrix(source.pattern, source.values, keep="upper").T
    twin = duplicate(w)
    assert (twin.pattern, twin.shape, twin.dtype, twin.keep) == (w.pattern, w.shape, dtype, "upper")
    assert np.array_equal(dense_of(twin), dense_of(w))
    assert not np.shares_memory(twin.values, w.values)
