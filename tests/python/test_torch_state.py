"""A layer's pattern survives the tools that handle a module's tensors, and earlier releases'."""

import copy
from pathlib import Path

import numpy as np
import pytest

import tilemul as tm

torch = pytest.importorskip("torch")
layers = pytest.importorskip("tilemul.torch")
nn, assert_close, swa = torch.nn, torch.testing.assert_close, torch.optim.swa_utils

SAVED = Path(__file__).parent / "saved"
# Too wide for a half type to hold its indices.
X = torch.linspace(0, 99, 2 * 5000).cos().view(2, 5000)


def layer_from(seed, **options):
    torch.manual_seed(seed)
    return layers.BlockSparseLinear(tm.Pattern.random((6, 5000), 1, 0.01, seed), **options)


AVERAGES = [
    {},
    {"multi_avg_fn": swa.get_swa_multi_avg_fn()},
    {"multi_avg_fn": swa.get_ema_multi_avg_fn(0.9999)},
    {"avg_fn": swa.get_ema_avg_fn(0.9999)},
]


@pytest.mark.parametrize("use_buffers", [False, True])
@pytest.mark.parametrize("options", AVERAGES)
def test_an_average_keeps_the_pattern_and_refuses_to_blend_two(options, use_buffers):
    layer = layer_from(0)
    average = swa.AveragedModel(layer, use_buffers=use_buffers, **options)
    for _ in range(5):
        average.update_parameters(layer)
    loaded = layer_from(1)
    loaded.load_state_dict(average.module.state_dict())
    assert average.module.pattern == loaded.pattern == layer.pattern
    assert_close([average(X), loaded(X)], [layer(X)] * 2)
    average.update_parameters(layer.set_pattern_(layer_from(1).pattern))
    with pytest.raises(tm.PatternError, match="another pattern"):
        average(X)
    average.module.load_state_dict(layer.state_dict())
    assert_close(average(X), layer(X))


def test_column_eleven_stays_column_eleven():
    layer = layers.BlockSparseLinear(tm.Pattern.from_mask(np.eye(1, 12, 11), 1), bias=False)
    layer.values.data.fill_(1)
    average = swa.AveragedModel(layer, use_buffers=True, **AVERAGES[2])
    for _ in range(2):
        average.update_parameters(layer)
    assert average(torch.arange(12.0)).item() == 11


@pytest.mark.parametrize(
    "spoil",
    [
        lambda b: b.copy_(b.bfloat16()),
        lambda b: b.mul_(0.5),
        lambda b: b.zero_(),
        lambda b: b.normal_(),
        lambda b: setattr(b, "data", b.half()),
    ],
)
def test_sums_on_the_buffers_change_nothing(spoil):
    layer, loaded = layer_from(0), layer_from(1)
    expected = layer(X)
    for buffer in layer.buffers():
        spoil(buffer)
    loaded.load_state_dict(layer.state_dict())
    for each in layer, loaded, copy.deepcopy(layer):
        assert torch.equal(each(X), expected)


def test_casts_and_moves_keep_the_pattern():
    layer = layer_from(0).type(torch.bfloat16).to("meta")
    assert {each.device.type for each in layer.buffers()} == {"meta"}
    assert layer.to_empty(device="cpu").pattern == layer_from(0).pattern
    blank = layer_from(1, device="meta")
    blank.load_state_dict(layer_from(0).state_dict(), assign=True)
    assert {each.device.type for each in blank.buffers()} == {"cpu"}
    assert torch.equal(blank(X), layer_from(0)(X))


def test_another_layers_tensors_stand_in():
    layer, other = layer_from(0), layer_from(1)
    plain = {
        key: other.state_dict()[key] for key in ("values", "bias", "indptr", "indices", "features")
    }
    for state in other.state_dict(), tensors_of(other), plain:
        assert torch.equal(torch.func.functional_call(layer, state, X), other(X))
    assert torch.equal(layer(X), layer_from(0)(X))


@pytest.mark.parametrize(
    "change",
    [lambda a, b: a.set_pattern_(b.pattern), lambda a, b: a.load_state_dict(b.state_dict())],
)
def test_what_still_has_the_old_pattern_refuses_the_new_values(change):
    layer, tied = layer_from(0), layer_from(0)
    tied.values = layer.values
    weight, loss = layer.weight, layer(X).sum()
    with torch.inference_mode():
        change(layer, layer_from(1))
    for use in weight.to_dense, lambda: X @ weight.T, lambda: tied(X):
        with pytest.raises(tm.PatternError, match="belong to another pattern"):
            use()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    layer(X).sum().backward()
    assert_close(layer.values.grad.flatten(), X.sum(0)[layer.pattern.indices.tolist()])


@pytest.mark.parametrize("block", [1, 2])
def test_moments_follow_a_loaded_pattern(block):
    layer = layer_from(0)
    other = layers.BlockSparseLinear(tm.Pattern.random((6, 5000), block, 0.3))
    optimizer = torch.optim.SGD(layer.parameters(), momentum=0.9)

    def moments():
        return tm.BlockMatrix(layer.pattern, optimizer.state[layer.values]["momentum_buffer"])

    layer(X).sum().backward()
    optimizer.step()
    expected = moments().to_dense() * (other.weight != 0) * (block == 1)
    layer.load_state_dict(other.state_dict())
    assert_close(moments().to_dense(), expected)


def tensors_of(layer):
    return dict(layer.named_parameters()) | dict(layer.named_buffers())


def in_compiled_code(layer, other):
    def call(tensors):
        return torch.func.functional_call(layer, tensors, X)

    return torch.compile(call, fullgraph=True, backend="aot_eager")(tensors_of(other))


def in_an_exported_program(layer, other):
    program = torch.export.export(layer, (X,)).module()
    program.load_state_dict(other.state_dict(), strict=False)
    return program(X)


def in_an_ensemble(layer, other):
    stacked = torch.func.stack_module_state([layer, other])
    with torch.no_grad():
        return torch.vmap(lambda each: torch.func.functional_call(layer, each, X))(stacked)[1]


@pytest.mark.parametrize("run", [in_compiled_code, in_an_exported_program, in_an_ensemble])
def test_a_graph_takes_other_values_but_no_other_pattern(run):
    other = layer_from(0)
    other.reset_parameters()
    assert_close(run(layer_from(0), other), other(X))
    with pytest.raises(RuntimeError, match="another pattern"):
        run(layer_from(0), layer_from(1))


def test_state_dicts_of_one_pattern_may_be_averaged_and_cast():
    layer, other = layer_from(0), layer_from(1)
    state, expected = layer.state_dict(), layer(X)
    other.load_state_dict({key: sum([each / 3] * 3) for key, each in state.items()})
    assert_close(other(X), expected)
    other.load_state_dict({key: each.half() for key, each in state.items()})
    assert other.pattern == layer.pattern


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a, b: {key: each.bfloat16() for key, each in a.items()}, "sparse layer"),
        (lambda a, b: {key: (a[key] + b[key]) / 2 for key in a}, "sparse layer"),
        (lambda a, b: a | {"indices": a["indices"] + 1}, "fingerprint"),
        (lambda a, b: {key: each for key, each in a.items() if key != "indptr"}, "'indptr'"),
        (lambda a, b: a | {"values": a["values"].to("meta")}, "meta device"),
        (lambda a, b: nn.Linear(5000, 6).state_dict(), "dense weight"),
    ],
)
def test_a_spoilt_state_dict_is_refused_even_if_loading_is_not_strict(change, message):
    layer = layer_from(1)
    with pytest.raises(RuntimeError, match=message):
        layer.load_state_dict(change(layer_from(0).state_dict(), layer.state_dict()), strict=False)
    assert torch.equal(layer(X), layer_from(1)(X))


def test_a_dense_layer_refuses_a_sparse_state_dict():
    with pytest.raises(RuntimeError, match="size mismatch for weight"):
        nn.Linear(5000, 6).load_state_dict(layer_from(0).state_dict(), strict=False)


def from_the_first_state_dict():
    model = nn.Sequential(nn.Linear(6, 5), nn.ReLU(), nn.Linear(5, 4, bias=False))
    layers.sparsify_(model, 1, 0.1)
    model.load_state_dict(torch.load(SAVED / "state-dict-v1.pt"))
    return model


@pytest.mark.parametrize(
    "load",
    [
        from_the_first_state_dict,
        lambda: torch.load(SAVED / "pickle-v1.pt", weights_only=False)[0],
        lambda: torch.load(SAVED / "frozen-pickle-v1.pt", weights_only=False),
    ],
)
def test_what_the_first_release_stored_opens(load):
    model, x = load(), torch.tensor([1.0, -2, 3, 5, -7, 11])
    for each in model, copy.deepcopy(model):
        assert each(x).tolist() == [-162, 162, -162, 54]
    weight = torch.load(SAVED / "weight-v1.pt", weights_only=False)
    assert torch.equal(model[0].weight, weight.to_dense())
    assert model.state_dict().keys() == from_the_first_state_dict().state_dict().keys()


def test_an_optimiser_pickled_with_its_model_by_the_first_release_still_holds_it():
    model, optimizer = torch.load(SAVED / "pickle-v1.pt", weights_only=False)
    assert optimizer.state[model[0].values]["momentum_buffer"].sum() == -22
