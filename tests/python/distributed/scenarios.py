"""What each rank checks, on either engine. Started by test_ranks.py."""

import copy
import gc
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import tilemul as tm
from helpers import DTYPES, assert_product, dense_of, normal, random_matrix, read_independently
from tilemul.distributed import DistributedMatrix, predict_distribution, together


def scatter(world, w, root=0, **options):
    return DistributedMatrix.scatter(w if world.rank == root else None, world.comm, root, **options)


def product(world, a, x):
    y = a.gather_result(a @ a.scatter_operand(x if world.rank == 0 else None))
    assert (y is None) == (world.rank != 0)
    return y


def own_rows(w, block_rows):
    side = w.pattern.block[0]
    rows = [row for row in range(w.shape[0]) if row // side in block_rows]
    return tm.BlockMatrix.from_dense(w.to_dense()[rows], w.pattern.block)


def real_matrices(world):
    paths = sorted(Path(os.environ["TILEMUL_DATA"]).glob("suitesparse/*.mtx"))
    assert paths
    for path in paths:
        w = tm.read(path) if world.rank == 0 else None
        a = scatter(world, w)
        x = normal((a.shape[1], 5), np.float64)
        cases = [(a, x[:, 0]), (a, x), (a.T, x)]
        results = [product(world, matrix, operand) for matrix, operand in cases]
        again = product(world, scatter(world, w), x)
        if world.rank != 0:
            continue
        assert again.tobytes() == results[1].tobytes()
        reference = read_independently(path)
        for (matrix, operand), y in zip(cases, results, strict=True):
            alone, sparse = (w.T, reference.T) if matrix.is_transposed else (w, reference)
            terms = (sparse != 0) @ np.ones_like(operand)
            bound = np.finfo(float).eps * (terms + 1) * (abs(sparse) @ abs(operand))
            assert np.all(abs(y - sparse @ operand) <= bound), path
            assert np.all(abs(y - alone @ operand) <= bound), path


def a_good_partition_sends_little(world):
    w, totals = tm.read(Path(os.environ["TILEMUL_DATA"]) / "suitesparse/cora.mtx", block=1), {}
    for partitioner in "auto", "contiguous":
        a = scatter(world, w, partitioner=partitioner)
        a @ np.ones((a.local_shape[1], 16))
        report = a.report(16)
        assert world.gather(a.bytes_sent) == report.per_rank["bytes_sent"]
        assert report == predict_distribution(
            w.pattern, world.count, size=16, dtype=w.dtype, partitioner=partitioner
        )
        assert report.imbalance <= 1.05
        totals[partitioner] = report.exchange_bytes
    if world.count == 1:
        assert totals == {"auto": 0, "contiguous": 0}
    else:
        assert 0 < totals["auto"] < totals["contiguous"] / 3


def shapes_and_types(world):
    for dtype in DTYPES:
        for shape, block in ((41, 30), (4, 3)), ((50, 50), 4), ((7, 7), 4), ((0, 6), 2):
            w = random_matrix(shape, block, 0.5, dtype)
            a = scatter(world, w)
            assert (a.shape, a.dtype) == (w.shape, w.dtype)
            for spread, whole in (a, w), (a.T, w.T), (scatter(world, w.T), w.T):
                for x in normal((whole.shape[1], 3), dtype), normal(whole.shape[1], dtype):
                    y = product(world, spread, x)
                    if world.rank == 0:
                        assert y.dtype == dtype
                        assert_product(y, whole, x)


def a_result_is_the_next_operand(world):
    w, x = random_matrix((50, 50), 3, 0.2, np.float64), normal((50, 4), np.float64)
    a, dense = scatter(world, w, root=world.count - 1), dense_of(w)
    local = x[a.columns]
    assert np.allclose(a @ (a.T @ (a @ local)), (dense @ dense.T @ dense @ x)[a.rows])
    assert np.allclose(local.T @ a, (x.T @ dense)[:, a.columns])
    assert np.allclose(a @ local.astype(np.float32), (dense @ x.astype(np.float32))[a.rows])
    out, bias = local.copy(), np.arange(4.0)
    assert a.matmul(local, out=out, alpha=2, beta=3, bias=bias, activation="relu") is out
    assert np.allclose(out, np.maximum(2 * dense @ x + 3 * x + bias, 0)[a.rows])
    assert f"rank {world.rank} of {world.count}" in repr(copy.copy(a))
    assert len(str(a.report()).splitlines()) == 2 + world.count
    assert sum(a.report().to_dict()["per_rank"]["rows"]) == 50
    with pytest.raises(tm.ArgumentError, match="save its values"):
        pickle.dumps(a)


def local_rows_and_new_values(world):
    w, x = random_matrix((30, 30), 4, 0.4, np.float64), normal(30, np.float64)
    expected = dense_of(w) @ x
    runs = [*np.array_split(np.arange(8), max(world.count - 1, 1)), np.arange(0)]
    dealt = np.arange(world.rank, 8, world.count)
    for block_rows, listed in (runs[world.rank], None), (dealt, dealt):
        local = own_rows(w, block_rows)
        a = DistributedMatrix.from_local(local, world.comm, block_rows=listed)
        assert np.array_equal(np.unique(a.rows // 4), block_rows)
        assert np.allclose(a @ x[a.columns], expected[a.rows])
        doubled = a.with_values(2 * local.values)
        assert np.array_equal(doubled.collect_values(a.values), local.values)
        a.values[...] *= 3
        assert np.allclose(a @ x[a.columns], 3 * expected[a.rows])
        del a
        gc.collect()
        assert np.allclose(doubled @ x[doubled.columns], 2 * expected[doubled.rows])
    a = scatter(world, w).with_values(-w.values if world.rank == 0 else None)
    padded = np.pad(dense_of(w), (0, 2)).reshape(8, 4, 8, 4)
    rows, cols = a.coordinates.T
    blocks = padded[rows, :, cols]
    assert np.array_equal(a.values * (blocks != 0), -blocks)
    assert np.allclose(a.with_local_values(blocks) @ x[a.columns], expected[a.rows])


def absent_elements_meet_no_infinity(world):
    flags = np.random.default_rng(0).random((41, 41)) < 0.1
    p, x = tm.Pattern.from_elements(flags, 4), np.ones(41)
    w = tm.BlockMatrix(p, np.ones((p.num_blocks, 4, 4)))
    x[7] = np.inf
    a = scatter(world, w)
    for spread, seen in (a, flags), (a.T, flags.T):
        expected = np.where(seen, x, 0).sum(axis=1)
        assert np.array_equal(spread @ x[spread.columns], expected[spread.rows])


def bad_input_on_one_rank(world):
    odd = world.count - 1
    w = random_matrix((40, 40), 4, 0.3, np.float64)
    a = scatter(world, w)
    good = np.ones((a.local_shape[1], 2))

    def refused(error, text, call, usual, bad):
        with pytest.raises(error, match=f"^rank {odd}.*{text}"):
            call(bad if world.rank == odd else usual)

    refused(tm.ShapeError, "has shape", a.matmul, good, np.ones((77, 2)))
    refused(tm.ShapeError, "has shape", a.matmul, good, 1.0)
    refused(tm.ShapeError, "no batches", a.matmul, good, np.ones((1,) * 13))
    refused(tm.ShapeError, "no batches", a.gather_result, good, np.ones((1,) * 13))
    refused(tm.ArgumentError, "éé$", lambda x: a.matmul(good, alpha=x), 1, "é" * 900)
    refused(tm.ArgumentError, "éé$", lambda x: a.matmul(good, alpha=x), 1, "a" + "é" * 900)
    refused(tm.DTypeError, "complex128", a.matmul, good, good + 0j)
    refused(tm.DTypeError, "dict", a.matmul, good, {})
    refused(tm.ArgumentError, "is None", a.matmul, good, None)
    refused(tm.ArgumentError, "'tanh'", lambda x: a.matmul(good, activation=x), None, "tanh")
    refused(tm.ArgumentError, "out overlaps", lambda x: a.matmul(good, out=x), None, good)
    refused(tm.ShapeError, "has shape", a.gather_result, good, good[1:])
    refused(tm.ShapeError, "values", lambda x: a.with_local_values(x) @ good, a.values, good)
    if world.count > 1:
        refused(tm.ArgumentError, "3 columns", a.matmul, good, np.ones((len(good), 3)))
        refused(tm.ArgumentError, "float32", a.matmul, good, good.astype(np.float32))

    def from_local(options):
        DistributedMatrix.from_local(comm=world.comm, **{"w": local, "block_rows": own} | options)

    own = np.arange(world.rank, 10, world.count)
    local = own_rows(w, own)
    refused(tm.PatternError, "out of range", from_local, {}, {"block_rows": own + 10})
    refused(tm.PatternError, "integers", from_local, {}, {"block_rows": own / 2})
    refused(tm.ArgumentError, "BlockMatrix", from_local, {}, {"w": good})
    refused(tm.ArgumentError, "unknown option 'tread'", from_local, {}, {"tread": 1})
    refused(
        tm.ArgumentError, "matrix", lambda x: DistributedMatrix.scatter(x, world.comm, odd), w, None
    )

    def build(column):
        with together(world.comm):
            tm.Pattern.from_bsr([0, 1], [column], 1, (1, 4))

    build(3)
    refused(tm.PatternError, "out of range", build, 3, 4)
    with pytest.raises(
        ZeroDivisionError if world.rank == 0 else tm.Error, match="division by zero"
    ):
        scatter(world, w, partitioner=lambda *_: 1 / 0)
    with pytest.raises(tm.ShapeError, match=r"^rank 0: the operand has shape \[3\]"):
        a.scatter_operand(np.ones(3))
    assert np.allclose(a @ good, dense_of(w).sum(axis=1)[a.rows, None])


ON_REAL_MATRICES = [real_matrices, a_good_partition_sends_little]
ON_RANDOM_MATRICES = [
    shapes_and_types,
    a_result_is_the_next_operand,
    local_rows_and_new_values,
    absent_elements_meet_no_infinity,
    bad_input_on_one_rank,
]
