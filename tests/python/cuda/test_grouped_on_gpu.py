import numpy as np
import pytest
from imitations import ForeignArray

import tilemul as tm
from helpers import assert_product, dense_of, normal, with_values

ENDS = np.array([3, 3, 20])
PATTERN = tm.Pattern.random((32, 16), 16, 0.5, groups=3)


def test_cupy_arrays_with_ends_on_either_side(cupy):
    x, dense, sparse = normal((22, 32)), normal((3, 32, 16)), with_values(PATTERN)
    on_gpu = tm.BlockMatrix(PATTERN, cupy.asarray(sparse.values))
    spaced = cupy.asarray(np.repeat(ENDS, 2).astype(np.int32))[::2]
    for w, experts in (cupy.asarray(dense), dense), (on_gpu, dense_of(sparse).astype("f4")):
        for ends in cupy.asarray(ENDS), spaced, ENDS.tolist():
            y = tm.grouped_matmul(cupy.asarray(x), w, ends).get()
            assert_product(y[:3], x[:3], experts[0])
            assert_product(y[3:20], x[3:20], experts[2])
            assert not y[20:].any()


def test_what_a_gpu_refuses(cupy):
    x, w = normal((22, 32)), normal((3, 32, 16))
    there = cupy.asarray(x), cupy.asarray(w)
    with pytest.raises(tm.ArgumentError, match="falls from 3 to 2"):
        tm.grouped_matmul(*there, [3, 2, 20])
    with pytest.raises(tm.DTypeError, match="int32 or int64"):
        tm.grouped_matmul(*there, cupy.asarray(ENDS.astype(np.int16)))
    with pytest.raises(tm.ArgumentError, match="ends is on cuda:0, but x is on the host"):
        tm.grouped_matmul(x, w, cupy.asarray(ENDS))
    with pytest.raises(tm.DeviceError, match="int8 products run on the CPU alone"):
        tm.grouped_matmul(there[0], with_values(PATTERN).quantize(), ENDS)


def test_ends_of_another_library_are_waited_for(cupy, emulator):
    if not emulator:
        pytest.skip("hardware: only the emulator can take host memory for a GPU's")
    x, w, ends = (
        cupy.asarray(normal((22, 32))),
        cupy.asarray(normal((3, 32, 16))),
        ForeignArray(ENDS),
    )
    before = emulator().synchronisations
    found = tm.grouped_matmul(x, w, ends)
    assert emulator().synchronisations > before
    assert ends.streams == [1]
    np.testing.assert_array_equal(found.get(), tm.grouped_matmul(x, w, ENDS).get())


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_training_never_waits(device, emulator, dtype, is_sparse):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    shapes = (22, 16), (PATTERN.num_blocks, 16, 16) if is_sparse else (3, 32, 16), (3, 32)
    # Small integers, whose sums are exact in either type.
    numbers = [torch.randint(-1, 2, shape).to(device, getattr(torch, dtype)) for shape in shapes]
    x, values, bias = leaves = [each.requires_grad_() for each in numbers]
    dy, ends = torch.randint(-1, 2, (22, 32)).to(x), torch.tensor(ENDS, device=device)

    def step():
        w = tm.BlockMatrix(PATTERN, values).T if is_sparse else values.mT
        y = tm.grouped_matmul(x, w, ends, bias=bias)
        return y, *torch.autograd.grad(y, leaves, dy)

    step()
    before = emulator and emulator()
    found = step()
    if emulator:
        after = emulator()
        assert after.launches > before.launches
        assert after.synchronisations == before.synchronisations

    dense = values
    if is_sparse:
        dense = values.new_zeros(6, 16, 16)
        dense = dense.index_put((torch.tensor(np.flatnonzero(np.diff(PATTERN.indptr))),), values)
    first, _, last = dense.view(3, 32, 16).mT
    y = torch.cat([x[:3] @ first + bias[0], x[3:20] @ last + bias[2], x.new_zeros(2, 32)])
    for ours, theirs in zip(found, (y, *torch.autograd.grad(y, leaves, dy)), strict=True):
        assert torch.equal(ours, theirs)
