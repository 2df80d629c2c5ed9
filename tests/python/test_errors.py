import numpy as np
import pytest
import scipy.sparse
from numpy.lib.stride_tricks import as_strided

import tilemul as tm
from helpers import normal, random_matrix, with_values

W, X = random_matrix(), normal((50, 3))
P = W.pattern
PLAN = tm.plan("sparse_dense", P, 3)
SQUARE, BOTH = random_matrix((50, 50)), normal((51, 3))


def out(shape=(40, 3), dtype=np.float32):
    return np.zeros(shape, dtype)


def broken_csr(row, pointer):
    matrix = scipy.sparse.csr_array(np.eye(2))
    matrix.indptr[row] = pointer
    return matrix


CASES = [
    (tm.ShapeError, r"\[3, 50\].*needs 50 rows", lambda: W @ X.T),
    (tm.ShapeError, r"shape \[\]", lambda: W @ 2.0),
    (tm.ShapeError, "3 groups", lambda: random_matrix(groups=3) @ normal((2, 50, 3))),
    (tm.ShapeError, "do not broadcast", lambda: with_values(P, batch=(3,)) @ normal((2, 50, 3))),
    (tm.ShapeError, r"out has shape \[40, 4\]", lambda: tm.matmul(W, X, out=out((40, 4)))),
    (tm.ShapeError, r"bias has shape \[40\]", lambda: tm.matmul(W, X, bias=np.ones(40))),
    (tm.ShapeError, "inner", lambda: tm.sampled_matmul(normal((40, 2)), normal((3, 50)), P)),
    (tm.ShapeError, "values has shape", lambda: tm.BlockMatrix(P, W.values[1:])),
    (tm.ShapeError, "block is 0x2", lambda: tm.Pattern.from_mask([[1]], (0, 2))),
    (tm.ShapeError, "needs 2x1", lambda: tm.Pattern.from_mask([[1]], 4, (5, 4))),
    (tm.ShapeError, "2147483647", lambda: tm.Pattern.random((2**31, 1), 16, 0)),
    (tm.ShapeError, "12 axes", lambda: W @ X[(None,) * 12]),
    (tm.ShapeError, "groups", lambda: random_matrix(groups=2).to_scipy()),
    (tm.DTypeError, "complex64.*float32", lambda: PLAN(W, X.astype(np.complex64))),
    (tm.DTypeError, "timedelta64", lambda: tm.matmul(W, X.astype("m8[s]"))),
    (tm.DTypeError, "float64.*float32", lambda: PLAN(W, X.astype(np.float64))),
    (tm.DTypeError, "uint16", lambda: W.astype("bfloat16").bind()(np.ones(50, np.uint16))),
    (tm.DTypeError, "out has dtype int32", lambda: tm.matmul(W, X, out=out(dtype=np.int32))),
    (
        tm.DTypeError,
        "out has dtype float32",
        lambda: tm.matmul(W, X, out=out(), out_dtype="float16"),
    ),
    (tm.DTypeError, "out has dtype float64", lambda: PLAN(W, X, out(dtype=np.float64))),
    (tm.DTypeError, "dtype is 'float8'", lambda: tm.plan("sampled", P, dtype="float8")),
    (tm.DTypeError, "csr_array", lambda: tm.matmul(W, scipy.sparse.csr_array(X))),
    (tm.PatternError, "not the planned one", lambda: PLAN(random_matrix(density=0.5), X)),
    (tm.PatternError, "repeats", lambda: tm.Pattern.from_bsr([0, 2], [1, 1], 2, (2, 4))),
    (tm.PatternError, "4294967296", lambda: tm.Pattern.from_bsr([0, 1], [2**32], 2, (2, 4))),
    (tm.PatternError, "integers", lambda: tm.Pattern.from_bsr([0, 1], [0.5], 2, (2, 4))),
    (tm.PatternError, "indptr", lambda: tm.BlockMatrix.from_scipy(broken_csr(1, 7))),
    (tm.PatternError, "indptr ends at", lambda: tm.BlockMatrix.from_scipy(broken_csr(-1, 1))),
    (tm.PatternError, "another pattern", lambda: tm.sampled_matmul(out(), X.T, P, out=SQUARE)),
    (tm.ArgumentError, "exactly one", lambda: tm.matmul(W, W.T)),
    (tm.ArgumentError, "BlockMatrix first", lambda: PLAN(X.T, W.T)),
    (tm.ArgumentError, "without transpose", lambda: PLAN(W.T, out())),
    (tm.ArgumentError, "overlaps", lambda: tm.matmul(SQUARE, BOTH[:50], out=BOTH[1:])),
    (
        tm.ArgumentError,
        "overlaps itself",
        lambda: tm.matmul(W, X, out=as_strided(out(), strides=(4, 4))),
    ),
    (tm.ArgumentError, "read-only", lambda: tm.matmul(W, X, out=np.broadcast_to(out(), (40, 3)))),
    (tm.ArgumentError, "no out", lambda: tm.matmul(W, X, beta=1)),
    (tm.ArgumentError, "alpha", lambda: tm.matmul(W, X, alpha=1j)),
    (tm.ArgumentError, "'tanh'", lambda: tm.matmul(W, X, activation="tanh")),
    (tm.ArgumentError, "masked", lambda: W @ np.ma.masked_less(X, 0)),
    (tm.ArgumentError, "keep is 'diagonal'", lambda: tm.plan("sampled", P, keep="diagonal")),
    (tm.ArgumentError, "unknown op 'spmm'", lambda: tm.plan("spmm", P)),
    (tm.ArgumentError, "unknown option 'sise'", lambda: tm.plan("sampled", P, sise=3)),
    (tm.ArgumentError, "unknown target", lambda: tm.plan("sampled", P, target="tpu")),
    (tm.ArgumentError, "size is 2.5", lambda: tm.plan("sampled", P, size=2.5)),
    (tm.ArgumentError, "sampled plan", lambda: tm.plan("sampled", P).bind(W)),
    (tm.ArgumentError, "threads is 0", lambda: tm.Target.cpu(0)),
    (tm.ArgumentError, "capacity", lambda: tm.PlanCache(0)),
    (tm.ArgumentError, "density is nan", lambda: tm.Pattern.random((4, 4), 2, np.nan)),
]


@pytest.mark.parametrize(("kind", "message", "action"), CASES, ids=[case[1] for case in CASES])
def test_bad_input_names_its_cause(kind, message, action):
    assert issubclass(kind, tm.Error)
    assert issubclass(kind, ValueError)
    with pytest.raises(kind, match=message):
        action()


def test_running_out_of_memory_is_an_exception():
    with pytest.raises(MemoryError):
        tm.Pattern.random((2**28, 2**28), 1, 0.5)
