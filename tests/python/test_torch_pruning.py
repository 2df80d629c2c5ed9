"""Which layers `sparsify_` takes, what it says of the others, and what a pruned one keeps."""

import copy
import gc
import pickle

import pytest

import tilemul as tm

torch = pytest.importorskip("torch")
layers = pytest.importorskip("tilemul.torch")
prune = pytest.importorskip("torch.nn.utils.prune")
nn, assert_close, sparsify_ = torch.nn, torch.testing.assert_close, layers.sparsify_

X = torch.linspace(-1, 1, 24).cos().view(3, 8)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def mlp():
    return nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8))


class Spelt(nn.Linear):
    scale = 1

    def forward(self, x):
        return self.scale * (x @ self.weight.T + self.bias)


class Doubling(Spelt):
    scale = 2


class Conv1D(nn.Module):
    def __init__(self):
        super().__init__()
        self.nf, self.weight, self.bias = 8, nn.Parameter(torch.randn(8, 8)), None


class ReadsConv1D(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Conv1D()

    def forward(self, x):
        return x @ self.inner.weight


class ReadsListedConv1D(nn.Module):
    def __init__(self):
        super().__init__()
        self.listed = nn.ModuleList([Conv1D()])

    def forward(self, x):
        return x @ self.listed[0].weight


def hooked_conv1d():
    layer = Conv1D()
    layer.register_forward_hook(lambda module, _inputs, y: y @ module.weight)
    return layer


def with_computed_values():
    layer = layers.BlockSparseLinear.from_linear(nn.Linear(8, 8), 2, 0)
    return prune.identity(layer, "values")


class Final(nn.Linear):
    def __init_subclass__(cls):
        raise TypeError("it is final")


def test_a_head_that_would_keep_no_block_stays_dense(caplog):
    model = nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
    assert sparsify_(model) == ["0"]
    assert type(model[2]) is nn.Linear
    assert "'2' as it is: at 10x128 it would keep no block of 32x32" in caplog.text
    with pytest.raises(tm.ArgumentError, match="'0': at 128x784 it would keep no block"):
        sparsify_(model, sparsity=0.999)
    assert model[0].pattern.num_blocks == 10


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Doubling(8, 8), "Doubling, computes more"),
        (lambda: prune.l1_unstructured(nn.Linear(8, 8), "weight", 0.5), "weight is computed"),
        (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(8, 8)), "weight is computed"),
        (lambda: nn.LazyLinear(8), "UninitializedParameter"),
        (lambda: nn.MultiheadAttention(8, 2), "never calls it"),
        (lambda: nn.ModuleDict({"lora_A": nn.Linear(8, 8)}), "adapter"),
        (ReadsConv1D, r"\(in, out\)"),
        (ReadsListedConv1D, r"\(in, out\)"),
        (hooked_conv1d, r"\(in, out\)"),
        (with_computed_values, "values are computed"),
        (lambda: Final(8, 8), "it is final"),
    ],
)
def test_a_layer_that_is_left_is_logged_and_alone_is_an_error(make, reason, caplog):
    with pytest.raises(tm.ArgumentError, match=f"no layer can be pruned. '0.*{reason}"):
        sparsify_(nn.Sequential(make()), 2, 0.5)
    caplog.clear()
    assert sparsify_(nn.Sequential(make(), nn.Linear(8, 8)), 2, 0.5) == ["1"]
    assert [each.levelname for each in caplog.records] == ["WARNING"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"include": ["q_proj"]}, "'q_proj', which matches no linear layer.*'attention.q_proj'"),
        ({"include": ["*.q_proj", "*.k_proj"]}, r"'\*.k_proj', which matches no"),
        ({"include": []}, "leaves no layer"),
        ({"exclude": "*"}, "leaves no layer"),
    ],
)
def test_names_that_choose_nothing_are_an_error(options, message):
    model = nn.ModuleDict({"attention": nn.ModuleDict({"q_proj": nn.Linear(8, 8)})})
    with pytest.raises(tm.ArgumentError, match=message):
        sparsify_(model, 2, 0.5, **options)
    assert type(model.attention.q_proj) is nn.Linear


def test_a_subclass_keeps_its_class_and_its_forward():
    model = nn.Sequential(Spelt(8, 8))
    sparsify_(model, 2, 0.5)
    model[0].scale = 3
    expected = 3 * (X @ model[0].weight.to_dense().T + model[0].bias)
    for each in model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert isinstance(each[0], Spelt)
        assert isinstance(each[0], layers.BlockSparseLinear)
        assert_close(each(X), expected)


def by_pruning(model, _folder):
    sparsify_(model, 2, 0.5)


def by_loading(model, folder):
    saved = copy.deepcopy(model)
    sparsify_(saved, 2, 0.5)
    layers.save_model(saved, folder / "m.safetensors")
    layers.load_model(model, folder / "m.safetensors")


@pytest.mark.parametrize("make_sparse", [by_pruning, by_loading])
def test_a_layer_keeps_its_hooks_and_whatever_else_it_holds(make_sparse, tmp_path):
    model, calls = mlp(), []
    layer = model[0]
    layer.register_buffer("shift", torch.ones(8))
    layer.gain, layer.note, layer.weight.mark = nn.Parameter(torch.tensor(3.0)), "kept", 1
    layer.register_forward_pre_hook(lambda m, inputs: inputs[0] + m.shift)
    handle = layer.register_forward_hook(lambda m, _inputs, y: y * m.gain)
    layer.register_full_backward_hook(lambda *_: calls.append("layer"))
    layer.bias.register_hook(lambda _: calls.append("bias"))
    make_sparse(model, tmp_path)
    assert model[0] is layer
    assert (layer.note, layer.values.mark) == ("kept", 1)
    assert [name for name, _ in layer.named_parameters()] == ["values", "bias", "gain"]
    plain = (X + 1) @ layer.weight.to_dense().T + layer.bias
    y = layer(X.clone().requires_grad_())
    assert_close(y, 3 * plain)
    y.sum().backward()
    assert sorted(calls) == ["bias", "layer"]
    handle.remove()
    assert_close(layer(X), plain)


@pytest.mark.parametrize("make_sparse", [by_pruning, by_loading])
@pytest.mark.parametrize("register", ["register_hook", "register_post_accumulate_grad_hook"])
def test_a_hook_on_a_dense_weight_is_refused_before_any_change(register, make_sparse, tmp_path):
    model = mlp()
    handle = getattr(model[2].weight, register)(print)
    with pytest.raises(tm.Error, match="'2' has a gradient hook"):
        make_sparse(model, tmp_path)
    assert type(model[0]) is nn.Linear
    handle.remove()
    make_sparse(model, tmp_path)


def test_a_name_that_a_sparse_layer_needs_is_refused():
    model = mlp()
    model[2].register_buffer("indices", torch.arange(3))
    with pytest.raises(tm.ArgumentError, match="'2' has a 'indices'"):
        sparsify_(model, 2, 0.5)


def test_a_weight_that_is_shared_outside_the_model_stays_whole():
    model, embedding = mlp(), nn.Embedding(8, 8)
    embedding.weight = model[0].weight
    before = embedding.weight.clone()
    sparsify_(model, 2, 0.5)
    assert torch.equal(embedding.weight, before)


@pytest.mark.parametrize("make", [torch.optim.AdamW, lambda p: torch.optim.Adam(p, fused=True)])
def test_an_optimiser_follows_without_being_named(make):
    models = [model := mlp(), copy.deepcopy(model)]
    optimizers = [make(each.parameters()) for each in models]
    for sparsity in 0.25, 0.5, None, 0.75:
        for each, optimizer, named in zip(models, optimizers, (None, optimizers[1]), strict=True):
            each(X).square().sum().backward()
            optimizer.step()
            if sparsity:
                sparsify_(each, 2, sparsity, optimizer=named)
            else:
                each[0].set_pattern_(tm.Pattern.random((8, 8), 2, 0.5), named)
    assert_close(*(each.state_dict() for each in models), atol=0, rtol=0)


def test_optimisers_are_found_beside_the_named_one_and_after_the_collector_was_frozen():
    model = mlp()
    named, other = (torch.optim.SGD(model[i].parameters()) for i in (0, 2))
    gc.freeze()
    try:
        sparsify_(model, 2, 0.5, optimizer=named)
    finally:
        gc.unfreeze()
    assert other.param_groups[0]["params"][0] is model[2].values


def test_a_saved_conv1d_loads_even_if_its_parent_reads_it(tmp_path):
    saved = nn.ModuleDict({"inner": Conv1D()})
    sparsify_(saved, 2, 0.5)
    layers.save_model(saved, tmp_path / "m.safetensors")
    loaded = layers.load_model(ReadsConv1D(), tmp_path / "m.safetensors")
    assert torch.equal(loaded.inner(X), saved.inner(X))


def test_an_optimiser_made_before_loading_trains_the_loaded_layers(tmp_path):
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), 1)
    by_loading(model, tmp_path)
    before = model[0].values.clone()
    model(X).sum().backward()
    optimizer.step()
    assert_close(model[0].values, before - model[0].values.grad)


def test_an_optimiser_of_one_vector_starts_afresh_and_one_of_matrices_is_refused():
    model = mlp()
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=3, line_search_fn="strong_wolfe")

    def loss():
        optimizer.zero_grad()
        (found := (model(X) - X).square().sum()).backward()
        return found

    optimizer.step(loss)
    muon = torch.optim.Muon([model[2].weight])
    with pytest.raises(tm.ArgumentError, match="Muon optimiser trains '2'"):
        sparsify_(model, 2, 0.5)
    del muon
    assert sparsify_(model, 2, 0.5) == ["0", "2"]
    assert optimizer.step(loss) > loss()
