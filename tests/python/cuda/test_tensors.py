import copy
import pickle

import numpy as np
import pytest

import tilemul as tm
from helpers import ROOT, code_in, element_mask

torch = pytest.importorskip("torch")
from tilemul.torch import BlockSparseLinear, freeze_, load_model, save_model, sparsify_  # noqa: E402

PATTERN = tm.Pattern.random((44, 48), 16, 0.7)


@pytest.fixture
def leaf(device, emulator):
    torch.manual_seed(0)
    before = emulator and emulator().launches
    yield (
        lambda *shape, dtype=torch.float64: (
            torch.randn(shape, dtype=dtype).to(device).requires_grad_()
        )
    )
    assert not emulator or emulator().launches > before, "nothing ran on the emulator"


def dense_of(values, pattern=PATTERN):
    """By PyTorch alone, in float64, and differentiable."""
    (rows, cols), (height, width) = pattern.shape, pattern.block
    dense = values.new_zeros(rows + height, cols + width, dtype=torch.float64)
    lines = np.repeat(np.arange(len(pattern.indptr) - 1), np.diff(pattern.indptr))
    for block, line, column in zip(values, lines, pattern.indices, strict=True):
        dense[line * height : (line + 1) * height, column * width : (column + 1) * width] = block
    return dense[:rows, :cols]


def assert_same_with_gradients(found, expected, leaves):
    """Within a few roundings of the largest element."""
    weights = (
        torch.linspace(-1, 1, found.numel(), dtype=found.dtype).view(found.shape).to(found.device)
    )
    ours, theirs = (
        (y, *torch.autograd.grad(y, leaves, weights.to(y.dtype))) for y in (found, expected)
    )
    for a, b in zip(ours, theirs, strict=True):
        assert a.device == leaves[0].device
        assert (a.double() - b).abs().max() <= max(
            4 * torch.finfo(found.dtype).eps, 1e-13
        ) * b.abs().max()


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_a_product_and_its_gradients(leaf, dtype):
    values, x, bias = leaves = [
        leaf(*shape, dtype=dtype) for shape in ((PATTERN.num_blocks, 16, 16), (2, 9, 48), (44,))
    ]
    w = tm.BlockMatrix(PATTERN, values)
    plan = tm.plan("dense_sparse", PATTERN, 18, dtype, transpose=True, target="cuda")
    for multiply in tm.matmul, plan:
        expected = torch.nn.functional.gelu(x.double() @ dense_of(values).T + bias)
        assert_same_with_gradients(multiply(x, w.T, bias=bias, activation="gelu"), expected, leaves)


def test_a_bound_product_passes_gradients_to_its_operand(leaf):
    values, x = leaf(PATTERN.num_blocks, 16, 16), leaf(48, 5)
    product = tm.BlockMatrix(PATTERN, values).bind(5)
    assert product.plan.target.name == "cuda"
    assert_same_with_gradients(product(x), dense_of(values) @ x, [x])


def test_out_may_be_strided_and_an_operand_lazily_negated(leaf):
    values, x = leaf(PATTERN.num_blocks, 16, 16).detach(), leaf(48, 5).detach()
    out = leaf(5, 44).detach().T
    assert tm.matmul(tm.BlockMatrix(PATTERN, values), torch._neg_view(x), out=out) is out
    torch.testing.assert_close(out, dense_of(values) @ -x)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_attention_fused_and_in_steps(leaf, dtype):
    q, k, v = leaves = [leaf(1, 2, tokens, 16, dtype=dtype) for tokens in (44, 48, 48)]
    pattern = PATTERN | tm.Pattern.from_mask(np.eye(3), 16, (44, 48))
    mask = torch.from_numpy(np.tril(element_mask(pattern))).to(q.device)

    def expected():
        scores = (q.double() @ k.double().mT / 4).masked_fill(~mask, -np.inf)
        return scores.softmax(-1) @ v.double()

    fused = tm.attention(
        q, k, v, pattern, causal="start", key_lengths=torch.tensor([48], device=q.device)
    )
    assert_same_with_gradients(fused, expected(), leaves)
    weights = tm.softmax(tm.sampled_matmul(q, k.mT, pattern, keep="lower", alpha=1 / 4))
    assert_same_with_gradients(weights @ v, expected(), leaves)


def test_masks_of_elements_and_their_gradients(leaf):
    flags = np.random.default_rng(0).random((44, 48)) < 0.3
    pattern = tm.Pattern.from_elements(flags, 16)
    values, x = leaves = leaf(pattern.num_blocks, 16, 16), leaf(48, 5)
    mask = torch.from_numpy(flags).to(x.device)
    expected = (dense_of(values, pattern) * mask) @ x
    assert_same_with_gradients(tm.BlockMatrix(pattern, values) @ x, expected, leaves)

    q, k, v, terms = leaves = *(leaf(1, 2, tokens, 16) for tokens in (44, 48, 48)), leaf(44, 48)
    expected = (q @ k.mT / 4).masked_fill(~mask, -np.inf).softmax(-1) @ v
    assert_same_with_gradients(tm.attention(q, k, v, mask=mask), expected, leaves[:3])
    expected = (q @ k.mT / 4 + terms).masked_fill(~mask, -np.inf).softmax(-1) @ v
    assert_same_with_gradients(tm.attention(q, k, v, pattern, mask=terms), expected, leaves)


def test_a_model_is_pruned_trained_saved_and_frozen(leaf, device, tmp_path):
    def dense_model():
        layers = torch.nn.Linear(48, 40), torch.nn.ReLU(), torch.nn.Linear(40, 16)
        return torch.nn.Sequential(*layers).to(device)

    model, x = dense_model(), leaf(8, 48, dtype=torch.float32).detach()
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    losses = []
    for sparsity in 0.3, 0.5, 0.5, 0.5:
        sparsify_(model, 16, sparsity, optimizer=optimizer)
        optimizer.zero_grad()
        losses.append(model(x).square().mean())
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[1]
    first = model[0]
    assert first.values.device == x.device
    torch.testing.assert_close(
        first(x), x @ dense_of(first.values, first.pattern).float().T + first.bias
    )

    save_model(model, tmp_path / "model.safetensors")
    served = freeze_(load_model(dense_model(), tmp_path / "model.safetensors"))
    torch.testing.assert_close(served(x), model(x))
    served[2].values.data.zero_()
    torch.testing.assert_close(served(x), served[2].bias.expand(8, 16))
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        torch.testing.assert_close(twin(x), model(x))


def test_a_layer_keeps_its_pattern_and_its_tensors_on_the_device(leaf, device):
    layer, x = BlockSparseLinear(PATTERN, device=device), leaf(8, 48, dtype=torch.float32)
    assert {each.device for each in layer.buffers()} == {x.device}
    mean = torch.optim.swa_utils.get_ema_multi_avg_fn(0.9999)
    average = torch.optim.swa_utils.AveragedModel(layer, multi_avg_fn=mean, use_buffers=True)
    for _ in range(3):
        average.update_parameters(layer)
        torch.testing.assert_close(average(x), layer(x))
    mirrored = tm.Pattern.from_mask(PATTERN.to_mask()[::-1, ::-1], PATTERN.block, PATTERN.shape)
    average.update_parameters(layer.set_pattern_(mirrored))
    with pytest.raises(tm.PatternError, match="another pattern"):
        average(x)


def test_freed_storage_is_refused(device):
    layer, x = BlockSparseLinear(PATTERN, device=device), torch.ones(8, 48, device=device)
    bound = layer.weight.T.bind(8, "dense_sparse")
    x.untyped_storage().resize_(0)
    for call in layer, bound:
        with pytest.raises(tm.ArgumentError, match="freed or shrunk"):
            call(x)


def test_a_layer_under_autocast(leaf, device):
    layer, x = BlockSparseLinear(PATTERN, device=device), leaf(8, 48, dtype=torch.float32)
    with torch.autocast(device, torch.bfloat16):
        y = layer(x)
    assert y.dtype == torch.bfloat16
    assert_same_with_gradients(
        y, x.double() @ dense_of(layer.values).T + layer.bias, [layer.values, x]
    )


def test_values_of_another_library_are_a_constant(leaf, cupy):
    values, x = leaf(PATTERN.num_blocks, 16, 16).detach(), leaf(48, 5)
    foreign = cupy.asarray(values.cpu().numpy())
    assert_same_with_gradients(tm.BlockMatrix(PATTERN, foreign) @ x, dense_of(values) @ x, [x])
    with pytest.raises(tm.ArgumentError, match="negative stride"):
        tm.BlockMatrix(PATTERN, foreign[::-1]) @ x


def test_values_of_another_library_may_change_once_the_call_returns(leaf, cupy, emulator):
    values, x = leaf(PATTERN.num_blocks, 16, 16).detach(), leaf(48, 5)
    foreign = cupy.asarray(values.cpu().numpy().copy())
    tm.BlockMatrix(PATTERN, foreign) @ x
    before = emulator and emulator().synchronisations
    y = tm.BlockMatrix(PATTERN, foreign) @ x
    assert not emulator or emulator().synchronisations == before + 1
    torch.utils.dlpack.from_dlpack(foreign).zero_()
    assert_same_with_gradients(y, dense_of(values) @ x, [x])


def test_work_goes_to_the_current_stream(leaf, emulator):
    values, x = leaf(PATTERN.num_blocks, 16, 16), leaf(48, 5)
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.testing.assert_close(tm.BlockMatrix(PATTERN, values) @ x, dense_of(values) @ x)
    assert not emulator or emulator().stream == stream.cuda_stream


def test_a_graph_and_the_compiler_take_a_layer(device, emulator):
    if emulator:
        pytest.skip("hardware: PyTorch's graphs and compiler need a real GPU")
    layer, x = BlockSparseLinear(PATTERN, device=device), torch.zeros(8, 48, device=device)
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad(), torch.cuda.graph(graph):
        y = layer(x)
    x.normal_()
    graph.replay()
    assert torch.equal(y, layer(x))
    for mode in "default", "reduce-overhead":
        compiled = torch.compile(layer, fullgraph=True, mode=mode)
        for _ in range(3):
            torch.testing.assert_close(compiled(x.normal_()), layer(x))
    model = torch.nn.Sequential(layer, torch.nn.ReLU())
    compiled = torch.compile(model, fullgraph=True)
    for batch in 3, 5:
        x = torch.randn(batch, 48, device=device, requires_grad=True)
        assert_same_with_gradients(compiled(x), model(x), [layer.values, x])


def test_the_example_in_the_docs_runs(device):
    [example] = code_in(ROOT / "docs/gpu.md", "python")
    names = {}
    exec(example.replace('device="cuda"', f"device={device!r}"), names)
    assert names["y"].shape == (256, 512)


def test_scratch_memory_is_pytorchs(leaf, emulator):
    p = tm.Pattern.random((16, 4096), 16, 1)
    w, x = tm.BlockMatrix(p, leaf(p.num_blocks, 16, 16).detach()), leaf(4096, 8).detach()
    assert tm.plan("sparse_dense", p, 8, "float64", target="cuda").workspace_bytes() > 0

    def allocations():
        return (
            emulator().allocations
            if emulator
            else torch.cuda.memory_stats()["allocation.all.allocated"]
        )

    out = w @ x
    before = allocations()
    tm.matmul(w, x, out=out)
    # The emulator counts the library's own, and PyTorch those that it makes.
    assert allocations() - before == (0 if emulator else 1)
    torch.testing.assert_close(out, dense_of(w.values, p) @ x)


def test_a_state_dict_is_assigned_on_the_device(leaf, device):
    layer, x = BlockSparseLinear(PATTERN, device=device), leaf(8, 48, dtype=torch.float32)
    blank = BlockSparseLinear(PATTERN, device="meta")
    blank.load_state_dict(layer.state_dict(), assign=True)
    assert {each.device for each in (*blank.buffers(), *blank.parameters())} == {x.device}
    assert torch.equal(blank(x), layer(x))


@pytest.mark.parametrize("wrapper", ["DataParallel", "DistributedDataParallel", "fully_shard"])
def test_pytorchs_parallel_wrappers_train_a_layer(leaf, device, emulator, wrapper, request):
    layer, x = BlockSparseLinear(PATTERN, device=device), leaf(8, 48, dtype=torch.float32)
    layer(x).square().sum().backward()
    if emulator:
        pytest.skip("hardware: PyTorch's wrappers need a real GPU")
    twin = copy.deepcopy(layer)
    twin.zero_grad()
    if wrapper == "DataParallel":
        model = torch.nn.DataParallel(twin, device_ids=[0, torch.cuda.device_count() - 1])
    else:
        from torch.distributed.fsdp import fully_shard

        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
        request.addfinalizer(torch.distributed.destroy_process_group)
        model = getattr(torch.nn.parallel, wrapper, fully_shard)(twin)
    model(x).square().sum().backward()
    found = twin.values.grad
    torch.testing.assert_close(getattr(found, "full_tensor", lambda: found)(), layer.values.grad)
