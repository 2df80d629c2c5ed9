import numpy as np
import pytest

import tilemul as tm

torch = pytest.importorskip("torch")

ENDS = torch.tensor([2, 2, 7])
SHARED = tm.Pattern.from_elements(np.random.default_rng(0).random((6, 5)) < 0.6, 2)
GROUPED = tm.Pattern.random((6, 5), 2, 0.6, groups=3)
KINDS = {
    "dense": ((3, 6, 5), lambda w: w),
    "dense.T": ((3, 5, 6), lambda w: w.mT),
    "groups": ((GROUPED.num_blocks, 2, 2), lambda w: tm.BlockMatrix(GROUPED, w)),
    "groups.T": ((GROUPED.num_blocks, 2, 2), lambda w: tm.BlockMatrix(GROUPED, w).T),
    "batch": ((3, SHARED.num_blocks, 2, 2), lambda w: tm.BlockMatrix(SHARED, w)),
    "batch.T": ((3, SHARED.num_blocks, 2, 2), lambda w: tm.BlockMatrix(SHARED, w).T),
}


def leaves_of(kind, dtype=torch.float64):
    torch.manual_seed(0)
    shape, experts = KINDS[kind]
    w = torch.randn(shape, dtype=dtype)
    depth, cols = experts(w).shape[-2:]
    others = torch.randn(8, depth, dtype=dtype), torch.randn(3, cols, dtype=dtype)
    return [each.requires_grad_() for each in (others[0], w, others[1])]


def by_pytorch(x, w, ends, bias):
    chosen = torch.searchsorted(ends, torch.arange(len(x)), right=True)
    expert = chosen.clamp(max=len(ends) - 1)
    return ((x[:, None] @ w[expert])[:, 0] + bias[expert]) * (chosen < len(ends))[:, None]


@pytest.mark.parametrize("kind", KINDS)
def test_first_and_second_derivatives(kind):
    def product(x, w, bias):
        return tm.grouped_matmul(x, KINDS[kind][1](w), ENDS, bias=bias)

    x, w, bias = leaves = leaves_of(kind)
    experts = KINDS[kind][1](w)
    dense = experts if isinstance(experts, torch.Tensor) else experts.to_dense()
    torch.testing.assert_close(product(*leaves), by_pytorch(x, dense, ENDS, bias))
    assert torch.autograd.gradcheck(product, leaves, fast_mode=True)
    assert torch.autograd.gradgradcheck(product, leaves, fast_mode=True)


def test_the_gradient_lies_as_the_parameter_does():
    for kind in "dense", "dense.T":
        x, w, _ = leaves_of(kind)
        [found] = torch.autograd.grad(tm.grouped_matmul(x, KINDS[kind][1](w), ENDS).sum(), w)
        assert found.is_contiguous()


def test_int8_passes_gradients_to_x_and_the_bias():
    x, w, bias = leaves_of("groups.T", torch.float32)
    q = tm.BlockMatrix(GROUPED, w.detach()).quantize().T
    found = tm.grouped_matmul(x, q, ENDS, bias=bias)
    expected = by_pytorch(x, torch.from_numpy(q.dequantize().to_dense()), ENDS, bias)
    torch.testing.assert_close(found, expected, rtol=0, atol=0.05)
    dy = torch.randn_like(found)
    torch.testing.assert_close(*(torch.autograd.grad(y, (x, bias), dy) for y in (found, expected)))


@pytest.mark.parametrize("kind", ["dense.T", "groups.T", "batch"])
def test_one_compiled_graph_serves_all_groups(kind):
    def product(x, w, bias, ends):
        return tm.grouped_matmul(x, KINDS[kind][1](w), ends, bias=bias).tanh()

    torch.compiler.reset()
    compiled = torch.compile(product, backend="aot_eager", fullgraph=True)
    leaves = leaves_of(kind)
    compiled(*leaves, ENDS)
    with torch.compiler.set_stance("fail_on_recompile"):
        for ends in ENDS, torch.tensor([0, 8, 8]):
            results = (each(*leaves, ends) for each in (compiled, product))
            torch.testing.assert_close(
                *((y, torch.autograd.grad(y.sum(), leaves)) for y in results)
            )
        with pytest.raises(tm.ArgumentError, match="falls from 3 to 1"):
            compiled(*leaves, torch.tensor([3, 1, 8]))


def test_the_operators_keep_their_schemas():
    x, w, bias = leaves_of("groups")
    checks = "test_schema", "test_autograd_registration", "test_faketensor"
    dense, dy = leaves_of("dense")[1], torch.randn(8, 5, dtype=x.dtype)
    for values, sparse in (w, GROUPED._indices), (dense, (None, None, [])):
        for operator, inputs in (
            (torch.ops.tilemul.grouped_matmul, (x, values, ENDS, bias, *sparse, False)),
            (torch.ops.tilemul.grouped_matmul_grad, (x, dy, ENDS, *sparse)),
        ):
            torch.library.opcheck(operator, inputs, test_utils=checks)


def test_autocast_and_types():
    x, w, bias = leaves_of("dense", torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        y = tm.grouped_matmul(x, w, ENDS, bias=bias)
    assert torch.equal(y, tm.grouped_matmul(x.bfloat16(), w.bfloat16(), ENDS, bias=bias))
    gradients = torch.autograd.grad(y.sum(), (x, w, bias))
    assert [each.dtype for each in gradients] == [torch.float32] * 3
    with pytest.raises(tm.DTypeError, match="tensors must have one type"):
        tm.grouped_matmul(x, w.double(), ENDS)
    with pytest.raises(tm.DTypeError, match="expected integers"):
        tm.grouped_matmul(x, w, ENDS.float())
    assert tm.grouped_matmul(x.to("meta"), w.to("meta"), ENDS).shape == (8, 5)


def test_ends_that_change_before_the_backward_pass_mislead_nothing():
    x, w, _ = leaves_of("dense")
    [expected] = torch.autograd.grad(tm.grouped_matmul(x, w, ENDS).sum(), w)
    array, tensor = ENDS.numpy().copy(), ENDS.clone()
    from_array, from_tensor = (tm.grouped_matmul(x, w, each).sum() for each in (array, tensor))
    array[0] = tensor[0] = 1
    assert torch.equal(torch.autograd.grad(from_array, w)[0], expected)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        from_tensor.backward()
