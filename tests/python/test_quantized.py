import copy
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

import tilemul as tm
from helpers import DTYPES, ROOT, dense_of, normal, random_matrix


def assert_near(found, x, dense):
    """x @ dense, where each element of x errs by at most half a step of its token."""
    x = np.asarray(x, np.float64)
    steps = (x.max(-1, keepdims=True).clip(0) - x.min(-1, keepdims=True).clip(None, 0)) / 252
    exact = x @ dense
    bound = 0.501 * steps * abs(dense).sum(-2) + 2**-8 * abs(exact) * (found.itemsize == 2) + 1e-5
    assert found.shape == exact.shape
    assert np.all(abs(found - exact) <= bound)


@pytest.fixture
def q():
    return random_matrix((41, 300), 4, 0.5).quantize()


def test_values_and_scales_give_the_matrix_within_half_a_step():
    w = random_matrix((41, 50), (4, 8), 0.5, groups=2)
    q = w.quantize()
    assert (q.values.dtype, q.values.shape) == (np.int8, w.values.shape)
    assert (q.pattern, q.shape, q.T.shape, q.dtype) == (w.pattern, (41, 50), (50, 41), np.int8)
    np.testing.assert_allclose(q.scales, abs(dense_of(w)).max(-1) / 127, rtol=1e-7)
    assert np.all(abs(dense_of(q.dequantize()) - dense_of(w)) <= 0.5001 * q.scales[..., None])
    np.testing.assert_array_equal(dense_of(w.T.quantize().dequantize()), dense_of(q.T.dequantize()))
    for array in q.values, q.scales:
        with pytest.raises(ValueError, match="read-only"):
            array[...] = 0


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_way_to_multiply(q, dtype):
    x, dense = normal((2, 5, 300), dtype), dense_of(q.dequantize())
    plan = tm.plan("dense_sparse", q.pattern, 10, "int8", transpose=True, out_dtype=dtype)
    bound = q.T.bind(10, "dense_sparse", out_dtype=dtype)
    assert (plan.dtype, "int8" in plan.report().kernel) == (np.int8, True)
    for y in x @ q.T, plan(x, q), plan(x, q.T), bound(x), (q @ x.swapaxes(1, 2)).swapaxes(1, 2):
        assert y.dtype == dtype
        assert_near(y, x, dense.T)
    assert_near(q.bind()(x[0, 0]), x[0, 0], dense.T)


def test_scales_on_the_summed_axis_are_folded_into_the_operand(q):
    x = normal((7, 41))
    integers = dense_of(tm.BlockMatrix(q.pattern, q.values.astype(np.float64)))
    assert_near(x @ q, x * q.scales, integers)
    assert_near(q.bind().rmatvec(x[0]), x[0] * q.scales, integers)


def test_bias_activation_and_a_residual(q):
    x, bias, residual = normal((6, 300)), normal(41), normal((6, 41), seed=3)
    plain = x @ q.T
    found = tm.matmul(x, q.T, bias=bias, activation="relu")
    np.testing.assert_array_equal(found, np.maximum(plain + bias, 0))
    expected = plain + residual + bias
    assert tm.matmul(x, q.T, bias=bias, out=residual, beta=1) is residual
    np.testing.assert_array_equal(residual, expected)


def test_concatenated_layers_share_one_operand():
    flags = np.random.default_rng(0).random((3, 16, 70)) < 0.6
    parts = [
        tm.BlockMatrix(
            p := tm.Pattern.from_elements(each, (4, 4)), normal((p.num_blocks, 4, 4))
        ).quantize()
        for each in flags
    ]
    parts[1] = random_matrix((8, 70), 4, 1).quantize()
    joined, x = tm.QuantizedMatrix.concatenate(parts), normal((5, 70))
    assert joined.pattern.nnz == sum(each.pattern.nnz for each in parts)
    np.testing.assert_array_equal(x @ joined.T, np.hstack([x @ each.T for each in parts]))
    for bad in [], [parts[0], parts[1].T], [random_matrix((7, 70), 4).quantize(), parts[0]]:
        with pytest.raises(tm.Error, match=r"no matrices|cannot put"):
            tm.QuantizedMatrix.concatenate(bad)


def test_a_stored_weight_takes_at_most_1_3_bytes(tmp_path):
    q = random_matrix((768, 768), 4, 0.2).quantize()
    tm.write(tmp_path / "q.safetensors", q)
    assert q.nbytes < (tmp_path / "q.safetensors").stat().st_size <= 1.3 * q.pattern.nnz


AMX_PERMISSION = """
import ctypes, sys
import numpy as np
import tilemul as tm

libc = ctypes.CDLL(None)

def has_permission():
    bits = ctypes.c_uint64()
    assert libc.syscall(158, 0x1022, ctypes.byref(bits)) == 0
    return bool(bits.value >> 18 & 1)

is_refused = sys.argv[1] == "refused"
if is_refused:
    # A signal stack that is too small for the matrix registers.
    stack = ctypes.create_string_buffer(8192)
    assert libc.sigaltstack((ctypes.c_size_t * 3)(ctypes.addressof(stack), 0, 8192), None) == 0
w, x = tm.BlockMatrix.from_dense(np.full((256, 256), 127, np.float32), 4), np.full((64, 256), 252)
x, q = x.astype(np.float32), w.quantize()
x @ w.T, x[0] @ q.T
assert not has_permission()
plan = tm.plan("dense_sparse", q.pattern, 64, "int8", transpose=True)
assert np.all(plan(x, q) == 256 * 127 * 252)
assert has_permission() == plan.report().kernel.endswith("amx") == (not is_refused)
"""


@pytest.mark.skipif(tm.info()["isa"] != "amx", reason="needs AMX")
@pytest.mark.parametrize("answer", ["granted", "refused"])
def test_amx_is_asked_for_at_its_first_use_and_may_be_refused(answer):
    subprocess.run([sys.executable, "-c", AMX_PERMISSION, answer], check=True)


def test_files_pickles_and_copies_keep_every_bit(q, tmp_path):
    x = normal((3, 300))
    tm.write(path := tmp_path / "q.safetensors", q.T)
    for twin in (
        tm.read(path),
        tm.read(path, 4),
        pickle.loads(pickle.dumps(q.T)),
        copy.deepcopy(q.T),
    ):
        np.testing.assert_array_equal(x @ twin, x @ q.T)
    np.testing.assert_array_equal(
        tm.read(path, dtype="float32").to_dense(), q.T.dequantize().to_dense()
    )
    bound = pickle.loads(pickle.dumps(q.T.bind(3, "dense_sparse")))
    bound.plan.save(tmp_path / "plan")
    for y in bound(x), tm.load_plan(tmp_path / "plan")(x, q):
        np.testing.assert_array_equal(y, x @ q.T)
    with pytest.raises(tm.FileError, match="cannot hold int8"):
        tm.write(tmp_path / "q.mtx", q)


def test_the_saved_sample_opens():
    q = tm.read(ROOT / "tests/python/saved/quantized-v2.safetensors")
    np.testing.assert_array_equal(q.dequantize().to_dense().T, [[127, 0, -3], [0, 10, -254]])


def test_bad_input_is_named(q):
    p, x = q.pattern, normal((3, 300))
    spoilt = random_matrix()
    spoilt.values[0, 0, 0] = np.inf
    for message, call in {
        "holds inf in row": spoilt.quantize,
        "not a batch": tm.BlockMatrix(p, normal((2, *q.values.shape))).quantize,
        "expected int8": lambda: tm.QuantizedMatrix(p, q.values.astype(int), q.scales),
        "scales has shape": lambda: tm.QuantizedMatrix(p, q.values, q.scales[1:]),
        "must be finite": lambda: tm.QuantizedMatrix(p, q.values, q.scales * np.nan),
        "needs 41 columns": lambda: x @ q,
        "planned for int8": lambda: tm.plan("sparse_dense", p, 3, "int8")(q.dequantize(), x.T),
        "planned for float32": lambda: tm.plan("sparse_dense", p, 3)(q, x.T),
        "no int8 form": lambda: tm.plan("sampled", p, 3, "int8"),
        "expected one of float64": lambda: spoilt.astype("int8"),
    }.items():
        with pytest.raises(tm.Error, match=message):
            call()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_tensors_and_their_gradients(dtype):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    weight = torch.nn.Linear(70, 24, dtype=getattr(torch, dtype)).weight
    q = tm.BlockMatrix.from_dense(weight, 4).quantize()
    x, bias = (
        torch.randn(shape, dtype=weight.dtype, requires_grad=True) for shape in ((5, 70), 24)
    )
    dense = torch.from_numpy(q.dequantize().to_dense())
    bound = q.T.bind(5, "dense_sparse", out_dtype=dtype)
    linear = torch.nn.functional.linear
    for y in (
        x @ q.T + bias,
        linear(x, q, bias),
        bound(x, bias=bias),
        torch.compile(linear, backend="eager")(x, q, bias),
    ):
        assert y.dtype == x.dtype
        torch.testing.assert_close(
            y.float(), linear(x.float(), dense, bias.float()), atol=0.04, rtol=0
        )
        by_x, by_bias = torch.autograd.grad(y.sum(), (x, bias))
        torch.testing.assert_close(by_x.float(), dense.sum(0).expand(5, 70), atol=0.01, rtol=0)
        assert by_bias.tolist() == [5] * 24


def test_the_commands_take_int8(tilemul, q):
    report = json.loads(
        tilemul("bench", "--random", "256x300", "--size", 20, "--dtype", "int8", "--json")
    )
    assert (report["dtype"], report["block"], report["correct"]) == ("int8", [4, 4], True)
    tm.write("q.safetensors", q)
    np.save("x.npy", x := normal((300, 2)))
    assert " int8, " in tilemul("bench", "q.safetensors", "--size", 2)
    assert "41" in tilemul("inspect", "q.safetensors")
    tilemul("multiply", "q.safetensors", "x.npy", "-o", "y.npy")
    np.testing.assert_allclose(np.load("y.npy"), q.dequantize() @ x, rtol=1e-5, atol=1e-5)
