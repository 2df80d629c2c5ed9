import pickle

import numpy as np
import pytest
from imitations import ForeignArray, VersionedArray

import tilemul as tm
from helpers import assert_product, dense_of, element_mask, normal, random_matrix


def to_gpu(cupy, w):
    return tm.BlockMatrix(w.pattern, cupy.asarray(w.values))


def to_host(w):
    return tm.BlockMatrix(w.pattern, w.values.get())


@pytest.mark.parametrize(("dtype", "block"), [("float64", 3), ("float32", 8), ("float16", 16)])
def test_every_way_to_multiply_stays_on_the_gpu(cupy, dtype, block):
    w, x = random_matrix((40, 48), block, 0.6, dtype), normal((48, 16), dtype)
    on_gpu, dense = to_gpu(cupy, w), cupy.asarray(x)
    plan = tm.plan("sparse_dense", w.pattern, 16, dtype, target="cuda")
    out = cupy.empty((40, 16), dtype)
    assert tm.matmul(on_gpu, dense, out=out) is out
    assert on_gpu.dtype == dtype
    for y in out, on_gpu @ dense, plan(on_gpu, dense), on_gpu.bind(16)(dense), plan.bind(w)(dense):
        assert isinstance(y, cupy.ndarray)
        assert_product(y.get(), w, x)
    assert_product(tm.matmul(cupy.asarray(x.T), on_gpu.T).get(), x.T, w.T)
    assert_product((on_gpu @ dense[::-1, 3]).get(), w, x[::-1, 3])


def test_the_store_and_the_sampled_product_are_those_of_the_cpu(cupy):
    w, x, bias, a = random_matrix(), normal((50, 7)), normal(7), normal((40, 7))
    options = {"alpha": 2, "activation": "silu", "out_dtype": "float64"}
    y = tm.matmul(to_gpu(cupy, w), cupy.asarray(x), bias=cupy.asarray(bias), **options)
    np.testing.assert_allclose(y.get(), tm.matmul(w, x, bias=bias, **options), rtol=1e-5, atol=1e-5)
    plan = tm.plan("sampled", w.pattern, 7, keep="lower", target="cuda:0")
    operands = cupy.asarray(a), cupy.asarray(x.T)
    for s in plan(*operands), tm.sampled_matmul(*operands, w.pattern, keep="lower"):
        assert_product(to_host(s), a, x.T, np.tril(element_mask(w.pattern)))


def test_softmax_and_attention_are_those_of_the_cpu(cupy):
    s = random_matrix(dtype="float64")
    y = tm.softmax(to_gpu(cupy, s))
    np.testing.assert_allclose(y.values.get(), tm.softmax(s).values, rtol=1e-13)
    expected = tm.softmax_grad(to_host(y), s).values
    assert tm.softmax_grad(y, to_gpu(cupy, s), out=y) is y
    np.testing.assert_allclose(y.values.get(), expected, atol=1e-14)

    q, k, v = normal((3, 2, 2, 40, 8), "float64")
    options = {"causal": True, "return_lse": True}
    found = tm.attention(
        *map(cupy.asarray, (q, k, v)),
        s.pattern,
        bias=to_gpu(cupy, s),
        key_lengths=cupy.asarray(np.array([40, 9])),
        **options,
    )
    expected = tm.attention(q, k, v, s.pattern, bias=s, key_lengths=[40, 9], **options)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours.get(), theirs, atol=1e-13)


def test_absent_elements_and_dense_masks_are_those_of_the_cpu(cupy):
    flags = np.random.default_rng(0).random((40, 40)) < 0.2
    p, x = tm.Pattern.from_elements(flags, 8), np.ones((40, 3), np.float32)
    w = to_gpu(cupy, tm.BlockMatrix(p, np.ones((p.num_blocks, 8, 8), np.float32)))
    x[7] = np.inf
    for y in w @ cupy.asarray(x), w.bind(3)(cupy.asarray(x)):
        np.testing.assert_array_equal(y.get()[:, 0], np.where(flags, x[:, 0], 0).sum(axis=1))

    q, k, v = normal((3, 2, 2, 40, 8), "float64")
    for mask in flags, np.where(flags, normal((2, 1, 40, 40), "float64"), -np.inf):
        found = tm.attention(*map(cupy.asarray, (q, k, v)), mask=cupy.asarray(mask))
        np.testing.assert_allclose(found.get(), tm.attention(q, k, v, mask=mask), atol=1e-13)


def test_conversions_come_back_to_the_gpu(cupy, tmp_path):
    w = random_matrix()
    on_gpu = to_gpu(cupy, w)
    np.testing.assert_array_equal(on_gpu.to_dense().get(), dense_of(w))
    np.testing.assert_array_equal(dense_of(to_host(on_gpu.astype("float64"))), dense_of(w))
    assert isinstance(tm.BlockMatrix.from_dense(on_gpu.to_dense(), 4).values, cupy.ndarray)
    tm.write(tmp_path / "w.safetensors", on_gpu)
    np.testing.assert_array_equal(tm.read(tmp_path / "w.safetensors").to_dense(), dense_of(w))


def test_plans_and_bound_products_pickle(cupy):
    w, x = random_matrix(), normal(40)
    product = pickle.loads(pickle.dumps(to_gpu(cupy, w).T.bind()))
    assert product.plan.target == tm.Target.cuda()
    assert product.plan.target.name == "cuda"
    assert_product(product.matvec(cupy.asarray(x)).get(), w.T, x)
    assert_product(product.rmatvec(cupy.asarray(normal(50))).get(), w, normal(50))


def test_work_goes_to_the_current_stream_and_is_not_waited_for(cupy, emulator):
    w, x = random_matrix(), normal((50, 3))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        on_gpu, dense = to_gpu(cupy, w), cupy.asarray(x)
        on_gpu @ dense
        before = emulator and emulator()
        y = on_gpu @ dense
        if emulator:
            assert emulator().stream == stream.ptr
            assert emulator().synchronisations == before.synchronisations
        assert_product(y.get(), w, x)


def test_another_librarys_array_is_ordered_by_dlpack_and_waited_for(cupy, emulator):
    if not emulator:
        pytest.skip("hardware: without a GPU, the array is an imitation")
    w, x = random_matrix(), normal((50, 3))[::-1]
    values, dense = ForeignArray(w.values, 1), ForeignArray(x, 1)
    foreign = tm.BlockMatrix(w.pattern, values)
    y = foreign @ dense
    assert (y.__dlpack_device__(), emulator().device, dense.streams) == ((2, 1), 1, [1])
    np.testing.assert_array_equal(tm.BlockMatrix.from_dense(dense, 2).to_scipy().toarray(), x)
    with cupy.cuda.Device(1), cupy.cuda.Stream(non_blocking=True) as stream:
        before = emulator().synchronisations
        assert_product((foreign @ cupy.asarray(x)).get(), w, x)
    assert (values.streams[-1], emulator().synchronisations) == (stream.ptr, before + 1)


@pytest.mark.usefixtures("emulator")
def test_a_read_only_array_is_read_and_never_written(cupy):
    w, x, out = random_matrix(), normal((50, 3)), normal((40, 3))
    x.flags.writeable = False
    tm.matmul(to_gpu(cupy, w), VersionedArray(x), out=VersionedArray(out))
    assert_product(out, w, x)
    out.flags.writeable = False
    with pytest.raises(tm.ArgumentError, match="out is read-only"):
        tm.matmul(to_gpu(cupy, w), VersionedArray(x), out=VersionedArray(out))


def test_what_is_in_the_wrong_place_or_of_the_wrong_type_is_named(cupy):
    w, x = random_matrix(), normal((50, 3))
    on_gpu, dense = to_gpu(cupy, w), cupy.asarray(x)
    on_cpu = tm.plan("sparse_dense", w.pattern)
    for message, call in {
        "the sparse operand is on the host, but the call runs on cuda:0": lambda: w @ dense,
        "the dense operand is on the host": lambda: on_gpu @ x,
        "bias is on the host": lambda: tm.matmul(on_gpu, dense, bias=normal(3)),
        "out is on the host": lambda: tm.matmul(on_gpu, dense, out=normal((40, 3))),
        "make it with the target cuda": lambda: on_cpu(on_gpu, dense),
        "the bound matrix is on the host": lambda: on_cpu.bind(w)(dense),
        "the bound matrix is on cuda:0": lambda: on_gpu.bind()(x),
        "must have one type": lambda: on_gpu @ cupy.asarray(x.astype("float64")),
        "has dtype int32": lambda: on_gpu @ cupy.asarray(x.astype("int32")),
        "out overlaps": lambda: tm.matmul(on_gpu, dense, out=dense[:40]),
        "there is no cuda:99": lambda: tm.Target.cuda(99),
    }.items():
        with pytest.raises(tm.Error, match=message):
            call()


def test_flags_and_conversions_are_as_strict_as_on_the_cpu(cupy):
    w, x = to_gpu(cupy, random_matrix((16, 16), 8, 1)), cupy.asarray(normal((16, 16)))
    plan = tm.plan("sparse_dense", w.pattern, 16, transpose=True, target="cuda")
    assert_product(w.T.bind(16)(x).get(), to_host(w).T, x.get())
    with pytest.raises(tm.ArgumentError, match="transposed already"):
        plan(w.T, x)
    with pytest.raises(TypeError, match="to_dense"):
        np.asarray(w)
    with pytest.raises(tm.DTypeError, match="not exact in float64"):
        tm.BlockMatrix.from_dense(cupy.asarray([[2**53 + 1]]), 1)
    view = w.T
    tm.sampled_matmul(x, x, w.pattern, keep="lower", out=w)
    assert view.keep == "lower"


def test_int8_is_refused_on_a_gpu(cupy):
    w, x = random_matrix(), cupy.asarray(normal(50))
    q = to_gpu(cupy, w).quantize()
    for call in (
        lambda: q @ x,
        lambda: q.bind()(x),
        lambda: tm.plan("sparse_dense", w.pattern, 1, "int8", target="cuda"),
    ):
        with pytest.raises(tm.DeviceError, match="CPU alone"):
            call()
