import gc
from pathlib import Path

import numpy as np
import pytest

import tilemul as tm
from forks import with_tilemul
from helpers import DTYPES, assert_product, dense_of, normal, with_values

ENDS = [3, 3, 40, 41]
ROWS = 43


def assert_grouped(y, x, experts, ends=ENDS):
    for start, end, w in zip([0, *ends], ends, experts, strict=False):
        assert_product(y[start:end], x[start:end], w.astype(x.dtype))
    assert not y[ends[-1] :].any()


@pytest.mark.parametrize("dtype", DTYPES)
def test_dense_experts_in_either_layout(dtype):
    x, w = normal((ROWS, 24), dtype), normal((4, 24, 20), dtype, 1)
    for experts in w, w.swapaxes(1, 2).copy().swapaxes(1, 2), np.broadcast_to(w[0], w.shape):
        y = tm.grouped_matmul(x, experts, ENDS)
        assert y.dtype == dtype
        assert_grouped(y, x, experts)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("groups", [4, None])
def test_sparse_experts_and_their_transposes(dtype, groups):
    p = tm.Pattern.random((24, 20), 4, 0.5, groups=groups)
    w = with_values(p, dtype, () if groups else (4,))
    for experts in w, w.T:
        x = normal((ROWS, experts.shape[0]), dtype)
        assert_grouped(tm.grouped_matmul(x, experts, ENDS), x, dense_of(experts))


@pytest.mark.parametrize("block", [4, (1, 4), 3])
def test_int8_experts_give_the_products_of_each_alone(block):
    dense = dense_of(with_values(tm.Pattern.random((24, 72), block, 0.6, groups=4))).astype("f4")
    w, bias = tm.BlockMatrix.from_dense(dense, block).quantize(), normal((4, 72), seed=2)
    for turn in (lambda q: q), (lambda q: q.T):
        depth, cols = turn(w).shape
        x = normal((ROWS, depth))
        y = tm.grouped_matmul(x, turn(w), ENDS, bias=bias[:, :cols])
        for e, (start, end) in enumerate(zip([0, *ENDS], ENDS, strict=False)):
            alone = turn(tm.BlockMatrix.from_dense(dense[e], block).quantize())
            expected = tm.matmul(x[start:end], alone, bias=bias[e, :cols])
            np.testing.assert_allclose(y[start:end], expected, rtol=0, atol=1e-5)
        assert not y[ENDS[-1] :].any()


def test_ends_of_any_integer_type_and_strides_and_mixed_types():
    x, w = normal((ROWS, 8)), normal((4, 8, 5), seed=1)
    expected = tm.grouped_matmul(x, w, ENDS)
    spaced, backwards = np.repeat(ENDS, 2)[::2], np.array(ENDS[::-1], np.int32)[::-1]
    for ends in tuple(ENDS), spaced, backwards, *(np.array(ENDS, t) for t in ("u1", ">i4", "u8")):
        np.testing.assert_array_equal(tm.grouped_matmul(x, w, ends), expected)
    assert tm.grouped_matmul(x.astype("f8"), w, ENDS).dtype == np.float64
    assert tm.grouped_matmul([[1, 2]], [[[3], [4]]], [1], bias=[[5]]).tolist() == [[16]]


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"ends": [3, 2, 40, 41]}, tm.ArgumentError, "falls from 3 to 2 at position 1"),
        ({"ends": [-1, 2, 40, 41]}, tm.ArgumentError, r"ends\[0\] is -1"),
        ({"ends": [3, 3, 40, 44]}, tm.ArgumentError, r"ends\[3\] is 44, but x has only 43 rows"),
        ({"ends": np.full(4, 2**63, "u8")}, tm.ArgumentError, "more than the rows"),
        ({"ends": [0, *ENDS]}, tm.ShapeError, "5 entries, but there are 4 experts"),
        ({"ends": [ENDS]}, tm.ShapeError, r"ends has shape \(1, 4\)"),
        ({"ends": [3.0, 3, 40, 41]}, tm.DTypeError, "expected integers"),
        ({"x": np.ones((ROWS, 9))}, tm.ShapeError, r"need \[tokens, 8\]"),
        ({"x": np.ones((1, ROWS, 8))}, tm.ShapeError, r"need \[tokens, 8\]"),
        ({"x": tm.BlockMatrix.from_dense(np.eye(8), 4)}, tm.ArgumentError, "x is a sparse"),
        ({"w": np.ones((8, 5))}, tm.ShapeError, r"expected \[experts, rows, cols\]"),
        ({"w": tm.BlockMatrix.from_dense(np.eye(8), 4)}, tm.ShapeError, "a pattern with groups"),
        ({"bias": np.ones(5)}, tm.ShapeError, "bias has shape"),
    ],
)
def test_bad_input_is_named(changes, error, message):
    given = {"x": np.ones((ROWS, 8)), "w": np.ones((4, 8, 5)), "ends": ENDS}
    with pytest.raises(error, match=message):
        tm.grouped_matmul(**given | changes)


def test_new_groups_keep_no_more_memory():
    def resident_bytes():
        gc.collect()
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096

    w = with_values(tm.Pattern.random((128, 128), 1, 0.5, groups=4))
    x, random = normal((400, 128)), np.random.default_rng(0)
    for size in 1, 4, 32, 100:
        tm.grouped_matmul(x, w, size * np.arange(1, 5))
    before = resident_bytes()
    for _ in range(300):
        tm.grouped_matmul(x, w, np.sort(random.integers(0, 400, 4)))
    # A plan for each set of ends would take 200 MB.
    assert resident_bytes() - before < 16 << 20


@pytest.mark.parametrize(
    "experts",
    ["ones(2**10, 2**16, 64)", "tm.BlockMatrix(p, ones(2**10, p.num_blocks, 64, 64))"],
)
def test_ctrl_c_ends_a_running_call(experts):
    # Each would run for minutes.
    script = f"""
import signal, numpy as np, tilemul as tm
ones = lambda *shape: np.broadcast_to(np.float32(1), shape)
p = tm.Pattern.random((2**16, 64), 64, 1)
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.5)
tm.grouped_matmul(ones(2**22, 2**16), {experts}, 2**12 * np.arange(1, 2**10 + 1))
"""
    assert with_tilemul.run("-c", script, seconds=60).stderr.endswith("KeyboardInterrupt\n")
