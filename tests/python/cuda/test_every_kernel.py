"""The first thing to run on a GPU: each kind of kernel once, in each type, within a minute."""

import pytest

import tilemul as tm

torch = pytest.importorskip("torch")

HALVES = [torch.float16, torch.bfloat16]
FLOATS = [*HALVES, torch.float32, torch.float64]


def normal(device, dtype, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(device, dtype)


def assert_close(found, expected):
    """Within a few roundings of the result, and those that a sum of 2,048 terms gathers."""
    summed = torch.promote_types(found.dtype, torch.float32)
    roundings = 4 * torch.finfo(found.dtype).eps + 2048**0.5 * torch.finfo(summed).eps
    bound = roundings * expected.abs().max()
    assert (found.double() - expected).abs().max() <= bound


def check_product(device, dtype, p, size, kernel, **options):
    w = tm.BlockMatrix(p, normal(device, dtype, p.num_blocks, *p.block))
    x = normal(device, dtype, size, p.shape[1])
    plan = tm.plan("dense_sparse", p, size, dtype, transpose=True, target="cuda", **options)
    assert kernel in plan.report().kernel
    assert_close(plan(x, w), x.double() @ w.to_dense().double().T)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("block", [16, 32, 64, 128])
def test_products_on_tensor_cores(device, dtype, block):
    p = tm.Pattern.random((2 * block, 128), block, 0.7)
    # A ragged summed axis keeps a product out of bands.
    check_product(device, dtype, tm.Pattern.random((block, 120), block, 1), 24, "tensor")
    if block < 64:
        check_product(device, dtype, p, 24, "band", bands=1)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("block", "size", "kernel"),
    [(8, 24, "fma"), (1, 1, "thin"), (3, 70, "thin"), (8, 1, "thin"), (8, 3, "thin")],
)
def test_other_products(device, dtype, block, size, kernel):
    check_product(device, dtype, tm.Pattern.random((16, 48), block, 0.7), size, kernel)


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_split_row_is_reduced(device, dtype):
    check_product(device, dtype, tm.Pattern.random((8, 2048), 8, 1), 8, "fma")


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("block", [1, 8, 16])
def test_sampled_products_and_softmax(device, dtype, block):
    p, a = tm.Pattern.random((32, 32), block, 1), normal(device, dtype, 32, 24)
    scores = tm.sampled_matmul(a, a.T, p, alpha=0.1)
    assert_close(scores.to_dense(), 0.1 * a.double() @ a.double().T)
    assert_close(tm.softmax(scores).to_dense(), scores.to_dense().double().softmax(-1))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("queries", "keys", "depth"), [(1, 520, 16), (40, 40, 64), (40, 40, 72)])
def test_attention(device, dtype, queries, keys, depth):
    q, k, v = leaves = [
        (normal(device, dtype, 1, 1, tokens + i, depth)[:, :, i:] / 2).requires_grad_()
        for i, tokens in enumerate((queries, keys, keys))
    ]
    found = tm.attention(q, k, v)
    expected = (q.double() @ k.double().mT / depth**0.5).softmax(-1) @ v.double()
    ours, theirs = ((y, *torch.autograd.grad(y.square().sum(), leaves)) for y in (found, expected))
    for a, b in zip(ours, theirs, strict=True):
        assert_close(a, b.double())
