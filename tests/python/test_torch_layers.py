import copy
import io
import pickle
from pathlib import Path

import numpy as np
import pytest

import tilemul as tm
from forks import with_torch

torch = pytest.importorskip("torch")
layers = pytest.importorskip("tilemul.torch")
nn, assert_close = torch.nn, torch.testing.assert_close
BlockSparseLinear, sparsify_ = layers.BlockSparseLinear, layers.sparsify_

X = torch.linspace(-1, 1, 90).cos().view(3, 30)


@pytest.fixture(autouse=True)
def _fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def dense_mlp():
    return nn.Sequential(nn.Linear(30, 50), nn.ReLU(), nn.Linear(50, 12, bias=False))


def sparse_mlp(sparsity=0.6):
    model = dense_mlp()
    assert sparsify_(model, 4, sparsity) == ["0", "2"]
    return model


def results(model, x=X, run=None):
    """The output, and the gradients of the input and of the parameters."""
    x = x.clone().requires_grad_()
    y = (run or model)(x)
    return y, torch.autograd.grad(y.square().sum(), (x, *model.parameters()))


def train_a_step(model, optimizer):
    optimizer.zero_grad()
    loss = model(X).square().sum()
    loss.backward()
    optimizer.step()
    return loss


def test_a_layer_is_its_dense_weight():
    layer = BlockSparseLinear(tm.Pattern.random((50, 30), (4, 8), 0.5), dtype=torch.float64)
    dense = lambda x: x @ layer.weight.to_dense().T + layer.bias  # noqa: E731
    for x in X.double(), X[0].double(), X.double().expand(2, 3, 30), X[:0].double():
        assert_close(results(layer, x), results(layer, x, dense))


def test_pruning_keeps_the_largest_blocks():
    linear = nn.Linear(5, 2)
    linear.weight.data = torch.tensor([[1.0, 1, 0, -3, 0], [1, 1, 0, 0, 2.5]])
    state = torch.get_rng_state()
    layer = BlockSparseLinear.from_linear(linear, block=2, sparsity=1 / 3)
    assert layer.weight.to_dense().tolist() == [[0, 0, 0, -3, 0], [0, 0, 0, 0, 2.5]]
    assert torch.equal(layer.bias, linear.bias)
    assert torch.equal(state, torch.get_rng_state())
    assert sparsify_(layer, sparsity=2 / 3) == [""]
    assert layer.pattern.indices.tolist() == [1]
    assert_close(BlockSparseLinear.from_linear(linear, 2, 1)(X[0, :5]), linear.bias)


def test_tied_excluded_and_subclassed_layers_are_left_and_a_shared_one_stays_shared():
    model = nn.ModuleDict({name: nn.Linear(8, 8) for name in ("tied", "a", "skip", "frozen")})
    model.update(
        {"embedding": nn.Embedding(8, 8), "heads": nn.MultiheadAttention(8, 2), "b": model.a}
    )
    model.tied.weight = model.embedding.weight
    model.frozen.requires_grad_(False)
    assert sparsify_(model.eval(), 4, 0.5, exclude=["sk*"]) == ["a", "frozen"]
    assert model.a is model.b
    assert not model.a.training
    assert not model.frozen.values.requires_grad
    assert sparsify_(model, 4, 0.5, include="s*") == ["skip"]


def test_gpt2_with_its_transposed_layers_and_tied_head(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(
        vocab_size=50, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
    )
    model, fresh = (transformers.GPT2LMHeadModel(config).eval() for _ in range(2))
    tokens = torch.arange(20).view(2, 10)
    expected = model(tokens).logits
    assert len(sparsify_(model, (4, 8), 0)) == 4
    assert_close(model(tokens).logits, expected)
    sparsify_(model, sparsity=0.5)
    layers.save_model(model, tmp_path / "m.safetensors")
    layers.load_model(fresh, tmp_path / "m.safetensors")
    assert torch.equal(fresh(tokens).logits, model(tokens).logits)
    assert fresh.lm_head.weight is fresh.transformer.wte.weight


@pytest.mark.parametrize(
    "make",
    [
        torch.optim.AdamW,
        lambda p: torch.optim.Adam(p, fused=True),
        lambda p: torch.optim.SGD(p, momentum=0.9),
    ],
)
def test_gradual_pruning_trains_as_a_masked_dense_model_does(make):
    model = dense_mlp()
    twin = copy.deepcopy(model)
    ours, theirs = make(model.parameters()), make(twin.parameters())
    masks = {}
    for sparsity in 0.3, 0.6, 0.8, 0.8:
        # The loss keeps a graph with the old shapes alive.
        loss = train_a_step(model, ours)
        assert_close(loss, train_a_step(twin, theirs))
        sparsify_(model, 4, sparsity, optimizer=ours)
        for i in 0, 2:
            masks[i] = model[i].weight.to_dense() != 0
            twin[i].weight.data *= masks[i]
            assert_close(model[i].weight.to_dense(), twin[i].weight)
            assert model[i].pattern.density == pytest.approx(1 - sparsity, abs=0.02)


def test_new_blocks_start_at_zero_and_learn():
    model = sparse_mlp()
    optimizer = torch.optim.Adam(model.parameters())
    train_a_step(model, optimizer)
    before, layer = model(X), model[0]
    moments = tm.BlockMatrix(layer.pattern, optimizer.state[layer.values]["exp_avg"]).to_dense()
    stored = layer.weight.to_dense().count_nonzero()
    layer.set_pattern_(tm.Pattern.random((50, 30), 4, 1), optimizer)
    assert_close(model(X), before)
    assert torch.equal(
        tm.BlockMatrix(layer.pattern, optimizer.state[layer.values]["exp_avg"]).to_dense(), moments
    )
    train_a_step(model, optimizer)
    assert layer.weight.to_dense().count_nonzero() > stored


def test_factored_moments_start_afresh():
    model = dense_mlp()
    optimizer = torch.optim.Adafactor(model.parameters())
    for sparsity in 0.5, 0.7:
        train_a_step(model, optimizer)
        sparsify_(model, 4, sparsity, optimizer=optimizer)
        assert model[0].values not in optimizer.state


def through_state_dict(model, **options):
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    other = sparse_mlp(0.2)
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True), **options)
    return other


@pytest.mark.parametrize(
    "clone",
    [
        copy.deepcopy,
        lambda m: pickle.loads(pickle.dumps(m)),
        through_state_dict,
        lambda m: through_state_dict(m, assign=True),
    ],
)
def test_copies_are_equal_and_independent(clone):
    model = sparse_mlp()
    expected = results(model)
    other = clone(model)
    assert other[0].pattern == model[0].pattern
    assert_close(results(other), expected, atol=0, rtol=0)
    other[0].values.data.zero_()
    assert_close(results(model), expected, atol=0, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_to_changes_the_type(dtype):
    model = sparse_mlp()
    expected = model(X)
    y, gradients = results(model.to(dtype), X.to(dtype))
    assert {each.dtype for each in (y, *gradients)} == {dtype}
    assert_close(y.float(), expected, atol=4 * torch.finfo(dtype).eps + 1e-6, rtol=0)


def test_the_pattern_survives_the_meta_device():
    model = sparse_mlp()
    blank = copy.deepcopy(model).to("meta")
    assert blank(X.to("meta")).shape == (3, 12)
    assert blank.to_empty(device="cpu")[0].pattern == model[0].pattern


# Inductor spends over a minute in the C++ compiler.
@pytest.mark.parametrize(
    "backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.release)]
)
def test_compiled_as_one_graph_with_changing_batches_and_patterns(backend):
    model = sparse_mlp()
    compiled = torch.compile(model, fullgraph=True, backend=backend)
    for batch in 3, 5, 8:
        x = torch.randn(batch, 30)
        assert_close(results(model, x, compiled), results(model, x))
    sparsify_(model, sparsity=0.8)
    assert_close(results(model, X, compiled), results(model))


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_runs_in_another_process(strict, tmp_path):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.mlp, self.p = sparse_mlp(), tm.patterns.window(64, 2, 2, 0)

        def forward(self, x):
            q = (self.mlp(x) + (x @ self.mlp[0].weight.T)[:, :12])[None, None]
            return tm.attention(q, q, q, self.p, causal="end", key_starts=1)

    model, shapes = Block(), [{0: torch.export.Dim("batch", max=64)}]
    torch.export.save(
        torch.export.export(model, (X,), dynamic_shapes=shapes, strict=strict), tmp_path / "m.pt2"
    )
    x = torch.randn(9, 30)
    torch.save((x, model(x)), tmp_path / "xy.pt")
    script = """
import torch, tilemul.torch
x, y = torch.load("xy.pt")
print(torch.equal(torch.export.load("m.pt2").module()(x), y))
"""
    result = with_torch.run("-c", script, cwd=tmp_path)
    assert result.stdout == "True\n", result.stderr


def test_backward_outside_autocast_gives_float32_gradients():
    model = sparse_mlp()
    with torch.autocast("cpu", torch.bfloat16):
        y = model(X)
    gradients = torch.autograd.grad(y.float().square().sum(), list(model.parameters()))
    assert y.dtype == torch.bfloat16
    assert_close(gradients, results(model)[1][1:], atol=0.02, rtol=0.02)


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(reentrant):
    model, x = sparse_mlp(), X.clone().requires_grad_()
    torch.utils.checkpoint.checkpoint(model, x, use_reentrant=reentrant).square().sum().backward()
    assert_close([each.grad for each in (x, *model.parameters())], results(model)[1])


def test_a_first_use_in_inference_mode_does_not_stop_training():
    w = tm.BlockMatrix(tm.Pattern.random((8, 30), 2, 1), torch.ones(60, 2, 2, requires_grad=True))
    with torch.inference_mode():
        X @ w.T
    torch.compile(lambda x: x @ w.T, fullgraph=True, backend="aot_eager")(X).sum().backward()
    assert_close(w.values.grad.sum(), 8 * X.sum())


@pytest.mark.parametrize("compiles", [False, True])
def test_an_encoder_layer_in_eval_mode_leaves_its_fused_path(compiles):
    dense = nn.TransformerEncoder(nn.TransformerEncoderLayer(30, 2, 40, batch_first=True), 2).eval()
    model = copy.deepcopy(dense)
    names = sparsify_(model, 4, 0.5)
    assert len(names) == 4
    with torch.no_grad():
        for name in names:
            dense.get_submodule(name).weight.copy_(model.get_submodule(name).weight.to_dense())
        run = torch.compile(model, fullgraph=True, backend="aot_eager") if compiles else model
        assert_close(run(X[None]), dense(X[None]))


def test_two_processes_and_forked_loaders(tmp_path):
    result = with_torch.run(Path(__file__).with_name("torch_processes.py"), tmp_path)
    # Some versions of Gloo print before these.
    assert result.stdout.endswith("ranks\nloaders\n"), result.stderr


def write_through_numpy(values):
    values.detach().numpy()[:] *= 2


@pytest.mark.parametrize(
    "double",
    [
        lambda v: v.detach().mul_(2),
        lambda v: v.data.mul_(2),
        lambda v: setattr(v, "data", v.data * 2),
        lambda v: torch._foreach_mul_([v.data], 2),
        write_through_numpy,
    ],
)
def test_a_frozen_model_follows_its_values(double):
    model = sparse_mlp()
    expected = model(X)
    layers.freeze_(model)
    for rows in 1, 3, 2, 1:
        double(model[2].values)
        expected = 2 * expected
        assert_close(model(X[:rows]), expected[:rows])
        assert_close(copy.deepcopy(model)(X[:rows]), expected[:rows])


@pytest.mark.parametrize("share", [np.asarray, np.from_dlpack, torch.from_dlpack])
def test_a_frozen_model_follows_memory_that_was_shared_before(share):
    if share is np.from_dlpack:
        pytest.importorskip("numpy", "2.3", "from_dlpack's arrays were read-only")
    model = sparse_mlp()
    expected, array = model(X), share(model[2].values.detach())
    layers.freeze_(model)(X)
    array *= 2
    assert_close(model(X), 2 * expected)


def test_frozen_layers_that_share_values_both_follow_them():
    first, second = sparse_mlp()[2], sparse_mlp()[2]
    second.load_state_dict(first.state_dict())
    second.values, x = first.values, torch.randn(50)
    expected = first(x)
    layers.freeze_(nn.ModuleList([first, second]))
    first.values.data.mul_(2)
    assert_close([first(x), second(x)], [2 * expected] * 2)


def test_a_frozen_layer_takes_substitutes():
    layer = sparse_mlp()[0]
    product = layer(X) - layer.bias
    layers.freeze_(layer)(X)
    call = torch.func.functional_call
    assert_close(call(layer, {"bias": torch.ones(50)}, X), product + 1)
    assert_close(call(layer, {"values": layer.values * 3}, X), 3 * product + layer.bias)
    assert_close(layer(X), product + layer.bias)


@pytest.mark.parametrize(
    "thaw",
    [lambda m: m.train(), lambda m: m.to("cpu"), lambda m: m.load_state_dict(m.state_dict())],
)
def test_a_frozen_model_packs_once_and_only_its_input_gets_a_gradient(thaw, monkeypatch):
    model = sparse_mlp()
    _, (dx, d_values, *_) = results(model)
    layers.freeze_(model)(X)
    monkeypatch.setattr(tm.BlockMatrix, "bind", None)
    monkeypatch.delattr(tm._core, "matmul")
    x = X.clone().requires_grad_()
    y = model(x)
    monkeypatch.undo()
    y.square().sum().backward()
    assert_close(x.grad, dx)
    assert [each.grad for each in model.parameters()] == [None] * 3
    thaw(model)
    assert_close(results(model)[1][1], d_values)


@pytest.mark.parametrize(
    "fresh", [dense_mlp, lambda: sparse_mlp(0.1), lambda: dense_mlp().double()]
)
def test_a_checkpoint_loads_into_a_fresh_model(fresh, tmp_path):
    model = sparse_mlp()
    layers.save_model(model, tmp_path / "m.safetensors")
    loaded = layers.load_model(fresh(), tmp_path / "m.safetensors")
    assert loaded[2].pattern == model[2].pattern
    assert torch.equal(loaded.float()(X), model(X))


def test_the_first_format_version_opens():
    model = nn.Sequential(nn.Linear(3, 2))
    layers.load_model(model, Path(__file__).parent / "saved/model-v1.safetensors")
    assert model(torch.tensor([1.0, 10, 100])).tolist() == [307, 548]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (
            nn.Sequential(nn.Linear(30, 50), nn.ReLU(), nn.Linear(50, 13, bias=False)),
            "layer '2' has shape",
        ),
        (
            nn.Sequential(nn.Linear(30, 50), nn.ReLU(), nn.Linear(50, 12)),
            "lacks the model's '2.bias'",
        ),
        (nn.Sequential(nn.Linear(30, 50)), "sparse layer '2'"),
        (dense_mlp().to("meta"), "no memory.*Build the model on a real device"),
    ],
)
def test_a_checkpoint_that_does_not_fit_changes_nothing(other, message, tmp_path):
    layers.save_model(sparse_mlp(), tmp_path / "m.safetensors")
    with pytest.raises(tm.FileError, match=message):
        layers.load_model(other, tmp_path / "m.safetensors")
    assert type(other[0]) is nn.Linear


def test_damaged_checkpoints_are_refused(tmp_path):
    path, model = tmp_path / "m.safetensors", sparse_mlp()
    layers.save_model(model, path)
    whole = path.read_bytes()
    for damaged, message in (
        (whole[:-9], "damaged"),
        (whole.replace(b'"version":"1"', b'"version":"7"'), "version 7"),
    ):
        path.write_bytes(damaged)
        with pytest.raises(tm.FileError, match=message):
            layers.load_model(dense_mlp(), path)
    first = model.state_dict()["0.indices"].numpy().tobytes()
    path.write_bytes(whole.replace(first, b"\x63" + first[1:]))
    with pytest.raises(tm.FileError, match="layer '0' is damaged"):
        layers.load_model(dense_mlp(), path)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda m: m(X[:, 1:]), "needs 30 columns"),
        (lambda m: m(X.double()), "dtype torch.float64"),
        (lambda m: m(X.to("meta")), "the input is on the device meta"),
        (lambda m: m[0].set_pattern_(tm.Pattern.random((50, 30), 2, 1)), "shape and block"),
        (lambda m: sparsify_(m, 8), "already has blocks"),
        (lambda m: sparsify_(m, sparsity=90), "sparsity is 90"),
        (lambda m: sparsify_(m, include=3), "include is 3"),
        (lambda m: BlockSparseLinear.from_linear(nn.Linear(2, 2)), "too small"),
        (lambda m: sparsify_(dense_mlp().to("meta")), "'0' is on the device meta"),
        (lambda m: BlockSparseLinear(tm.Pattern.random((4, 4), 2, 1, groups=2)), "2 groups"),
    ],
)
def test_errors_name_the_cause(action, message):
    with pytest.raises(tm.Error, match=message):
        action(sparse_mlp())


@pytest.mark.parametrize("freezes", [False, True])
@pytest.mark.parametrize("name", ["values", "bias", "input"])
@pytest.mark.parametrize("bytes_left", [0, 8])
def test_freed_storage_is_refused(name, bytes_left, freezes):
    layer, x = sparse_mlp()[0], X.clone()
    (layers.freeze_(layer) if freezes else layer)(x)
    getattr(layer, name, x).untyped_storage().resize_(bytes_left)
    with pytest.raises(tm.ArgumentError, match="freed or shrunk"):
        layer(x)


def test_tensors_at_odd_addresses_are_read():
    def at_an_odd_address(tensor):
        memory = bytearray(b"\0" + tensor.detach().numpy().tobytes())
        return torch.frombuffer(memory, dtype=tensor.dtype, offset=1).view(tensor.shape)

    layer = sparse_mlp()[0]
    expected = results(layer)
    for each in layer.parameters():
        each.data = at_an_odd_address(each)
    assert layer.bias.data_ptr() % 2
    assert_close(results(layer), expected, atol=0, rtol=0)
    assert_close(layer(at_an_odd_address(X)), expected[0], atol=0, rtol=0)
    assert_close(layers.freeze_(layer)(at_an_odd_address(X)), expected[0])
