import os

import numpy as np
import pytest

import tilemul as tm
from helpers import assert_product, dense_of, element_mask, normal, random_matrix, run_python

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_tensors_give_tensors_with_the_bits_of_arrays(dtype):
    w = random_matrix().astype(dtype)
    x = torch.from_numpy(normal((9, 50))).to(dtype)
    array = x.double().numpy().astype(w.dtype)
    as_tensor = tm.BlockMatrix.from_dense(torch.from_numpy(dense_of(w)).to(dtype), 4)
    assert as_tensor.dtype == as_tensor.to_dense().dtype == dtype
    # A plan for exactly this size may take another kernel than the one that @ keeps.
    for result, expected in (
        (x @ w.T, array @ w.T),
        (x @ as_tensor.T, array @ w.T),
        (as_tensor.T.bind(9, "dense_sparse")(x), w.T.bind(9, "dense_sparse")(array)),
    ):
        assert result.dtype == dtype
        assert np.array_equal(result.double().numpy(), expected.astype(np.float64))
    assert tm.sampled_matmul(x.T[:40], x, w.pattern).values.dtype == dtype


def test_out_is_written_in_place():
    w, x, out = random_matrix(), torch.ones(50, 3), torch.empty(3, 40).T
    version = out._version
    assert tm.matmul(w, x, out=out) is out
    assert out._version > version
    assert_product(out.numpy(), w, x.numpy())


def test_a_lazy_negation_is_not_lost():
    w, x = random_matrix(), torch.complex(torch.zeros(50), torch.ones(50)).conj().imag
    assert x.is_neg()
    assert_product((w @ x).numpy(), w, -np.ones(50, np.float32))


def test_parameters_are_read_live_and_gradients_are_never_silently_dropped():
    source = random_matrix()
    w = tm.BlockMatrix(source.pattern, torch.nn.Parameter(torch.zeros(source.values.shape)))
    w.values.data = torch.from_numpy(source.values)
    result = w @ torch.ones(50)
    assert_product(result.detach().numpy(), source, np.ones(50, np.float32))
    result.sum().backward()
    assert np.array_equal(
        dense_of(tm.BlockMatrix(w.pattern, w.values.grad)), element_mask(w.pattern)
    )
    with pytest.raises(tm.Error, match="require grad"):
        tm.matmul(w, torch.ones(50), out=torch.empty(40))
    assert (w @ np.ones(50)).dtype == np.float64


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (torch.ones(50, dtype=torch.float64), "one type"),
        (torch.ones(50, dtype=torch.complex64), "complex"),
        (torch.ones(50, device="meta"), "on the CPU"),
        (torch.ones(50).to(torch.float8_e5m2), "float8"),
        (torch.ones(50).to_sparse(), "dense"),
    ],
)
def test_unusable_tensors_are_refused(x, message):
    with pytest.raises(tm.Error, match=message):
        random_matrix() @ x


@pytest.mark.parametrize(
    ("shape", "layout"), [((12, 16), torch.sparse_bsr), ((11, 16), torch.sparse_csr)]
)
def test_sparse_tensors_round_trip(shape, layout):
    w = random_matrix(shape, (3, 4), 0.5).astype("bfloat16").T
    tensor = w.to_torch()
    assert (tensor.layout, tensor.dtype) == (layout, torch.bfloat16)
    dense = torch.from_numpy(dense_of(w))
    for source in tensor, dense.to_sparse(), dense.to_sparse_csc(), dense.to_sparse_bsc((2, 1)):
        assert torch.equal(tm.BlockMatrix.from_torch(source).to_dense().double(), dense)


def test_sparse_tensors_are_sorted_and_summed():
    repeated = torch.sparse_coo_tensor([[0, 0, 0], [1, 0, 1]], [2.0, 1, 3], check_invariants=False)
    blocks = torch.tensor([5.0, 1]).reshape(2, 1, 1)
    unsorted = torch.sparse_bsr_tensor([0, 2], [1, 0], blocks, (1, 2), check_invariants=False)
    for source in repeated, unsorted:
        assert tm.BlockMatrix.from_torch(source).to_dense().tolist() == [[1, 5]]


@pytest.mark.parametrize("modules", ["torch, tilemul", "tilemul, torch"])
def test_either_import_order_runs_on_threads(modules):
    script = f"""
import {modules}
x = torch.ones(512, 512)
print(torch.equal(tilemul.BlockMatrix.from_dense(x, 16) @ x, x @ x), tilemul.info()["threads"])
"""
    result = run_python("-c", script, env=os.environ | {"OMP_NUM_THREADS": "2"})
    assert result.stdout == "True 2\n"
