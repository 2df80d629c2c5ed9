"""QuantizedLinear, quantize_ and densify_."""

import copy
import pickle

import pytest

import tilemul as tm
from helpers import ROOT

torch = pytest.importorskip("torch")
layers = pytest.importorskip("tilemul.torch")
nn, assert_close = torch.nn, torch.testing.assert_close

X = torch.linspace(0, 999, 6 * 40).sin().view(2, 3, 40)


class Transposing(nn.Linear):
    def forward(self, x):
        return x @ self.weight.T + self.bias


def make_model(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(
        nn.Linear(40, 32),
        nn.GELU(),
        nn.Linear(32, 18, False),
        Transposing(18, 16),
        nn.Linear(16, 2),
    )


def make_int8(seed=0):
    model = make_model(seed)
    layers.sparsify_(model, 4, 0.5, include="0", optimizer=torch.optim.SGD(model.parameters()))
    return layers.quantize_(model)


def dense_of(layer):
    return torch.from_numpy(layer.matrix.dequantize().to_dense())


def test_layers_change_in_place_and_keep_no_floats(caplog):
    model = make_model()
    layers.sparsify_(model, (2, 4), 0.5, include="0")
    before, twin = list(model), copy.deepcopy(model)
    assert layers.quantize_(model) is model
    assert list(model) == before
    assert [name for name, _ in model.named_parameters()] == [
        "0.bias",
        "3.bias",
        "4.weight",
        "4.bias",
    ]
    assert model[0].matrix.pattern == twin[0].pattern
    assert (model[2].matrix.pattern.block, model[2].matrix.pattern.density) == ((4, 4), 1)
    assert isinstance(model[3], Transposing)
    assert "'4' as it is: at 2x16 it is too small" in caplog.text
    for i in 0, 2, 3:
        steps = twin[i].weight.abs().amax(1, keepdim=True) / 127
        assert ((dense_of(model[i]) - twin[i].weight).abs() <= 0.5001 * steps).all()
    matrix = model[0].matrix
    assert layers.quantize_(model)[0].matrix is matrix


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64])
def test_the_result_is_the_int8_product_in_the_inputs_type(dtype):
    layer, x = make_int8()[0], X.to(dtype)
    matrix = layer.matrix
    assert_close(layer(x), tm.matmul(x, matrix.T, bias=layer.bias.detach()), atol=0, rtol=0)
    assert layer(x[:0]).shape == (0, 3, 32)
    layer.to(dtype)
    assert layer.matrix is matrix
    assert layer(x).dtype == layer.weight.dtype == layer.bias.dtype == dtype


def test_autocast_and_compiling_work_and_exporting_is_refused():
    model = make_int8()
    with torch.autocast("cpu"):
        assert model[0](X).dtype == torch.bfloat16
    assert torch.equal(torch.compile(model, backend="eager")(X), model(X))
    with pytest.raises(tm.ArgumentError, match="densify_"):
        torch.export.export(model, (X,))


def test_gradients_are_those_of_the_dequantised_layer():
    layer, x = make_int8()[0], X.clone().requires_grad_()
    seed = torch.linspace(0, 99, 6 * 32).cos().view(2, 3, 32)
    layer(x).backward(seed)
    assert_close(x.grad, seed @ dense_of(layer))
    assert_close(layer.bias.grad, seed.sum((0, 1)))


def test_a_parent_may_read_the_weight():
    layer = make_int8()[0]
    weight, dense = layer.weight, dense_of(layer)
    assert (weight.shape, weight.device.type, weight.requires_grad) == ((32, 40), "cpu", False)
    assert torch.equal(nn.functional.linear(X, weight, layer.bias), layer(X))
    for read in lambda w: w[:, 3:9] * 2, lambda w: w.T.norm(dim=0), lambda w: w.data @ X[0].T:
        assert_close(read(weight), read(dense))
    block = nn.TransformerEncoderLayer(40, 4, 32, batch_first=True).eval()
    with torch.no_grad():
        before, after = block(X), layers.quantize_(block)(X)
    assert 0 < (after - before).norm() < 0.01 * before.norm()


@pytest.mark.parametrize(
    "write",
    [
        lambda layer: layer.weight.mul_(2),
        lambda layer: layer.weight.data[0].zero_(),
        lambda layer: layer.weight.T.__setitem__(0, 1),
        lambda layer: nn.init.normal_(layer.weight),
        lambda layer: layer.weight.requires_grad_(),
        lambda layer: setattr(layer.weight, "data", torch.ones(32, 40)),
        lambda layer: setattr(layer, "weight", nn.Parameter(torch.ones(32, 40))),
        lambda layer: layer.reset_parameters(),
    ],
)
def test_a_write_to_the_weight_is_refused(write):
    with pytest.raises(tm.ArgumentError, match="densify_"):
        write(make_int8()[0])


def test_it_survives_copies_state_dicts_and_files(tmp_path):
    model, other = make_int8(), make_int8(seed=1)
    other.load_state_dict(model.state_dict())
    layers.save_model(model, file := tmp_path / "m.safetensors")
    sparse = make_model(2)
    layers.sparsify_(sparse, 2, 0.3, exclude="4")
    loaded = [layers.load_model(each, file) for each in (make_model(1), sparse, make_int8(1))]
    for each in copy.deepcopy(model), pickle.loads(pickle.dumps(model)), other, *loaded:
        assert torch.equal(each(X), model(X))
        assert list(map(type, each)) == list(map(type, model))


def test_a_file_of_this_release_opens():
    model = layers.load_model(make_model(), ROOT / "tests/python/saved/model-int8-v1.safetensors")
    assert model[0].matrix.pattern.density == 0.5
    assert_close(model(X)[0, 0], torch.tensor([0.0060653, -0.198374]))


def test_floats_and_int8_never_load_into_each_other(tmp_path):
    sparse, int8 = make_model(), make_int8()
    layers.sparsify_(sparse, 4, 0.5, include="0")
    for target, source, message in [
        (sparse, int8, "call quantize_"),
        (make_model(), int8, "size mismatch"),
        (int8, sparse, "no scales"),
        (int8, make_model(), "no scales"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            copy.deepcopy(target).load_state_dict(source.state_dict(), strict=False)
    layers.save_model(sparse, tmp_path / "m.safetensors")
    with pytest.raises(tm.FileError, match="in int8 already"):
        layers.load_model(int8, tmp_path / "m.safetensors")
    assert "0.scales" in int8.load_state_dict({}, strict=False).missing_keys


@pytest.mark.parametrize("is_int8", [False, True])
def test_a_fusion_lasts_until_the_layer_changes(is_int8):
    layer = layers.BlockSparseLinear(tm.Pattern.random((32, 40), 4, 0.5))
    layer = layers.quantize_(layer) if is_int8 else layer
    y = layer(X)
    for change in [
        lambda: layer.train(),
        lambda: layer.float(),
        lambda: layer.load_state_dict(layer.state_dict()) and layer,
        lambda: copy.deepcopy(layer),
        lambda: pickle.loads(pickle.dumps(layer)),
    ]:
        layer._frozen = lambda _layer, x: x
        assert layer.eval()(X) is X
        assert torch.equal(change()(X), y)


def test_tied_weights_are_left_and_an_error_changes_nothing():
    model = nn.Sequential(
        nn.Linear(40, 40), nn.Linear(40, 40), nn.Linear(40, 40), nn.Linear(40, 40)
    )
    model[1].weight = model[0].weight
    with pytest.raises(tm.ArgumentError, match="tied"):
        layers.quantize_(model, include=["0", "1"])
    for batches, message in ([], "no batch"), (X, "expected batches"), ([X / 0], "NaN"):
        with pytest.raises(tm.ArgumentError, match=message):
            layers.quantize_(model, batches)
    model[3].weight.data[0, 0] = torch.nan
    with pytest.raises(tm.Error, match="the layer '3'"):
        layers.quantize_(model)
    assert {type(each) for each in model} == {nn.Linear}
    layers.quantize_(model, exclude="3")
    assert [type(each) is nn.Linear for each in model] == [True, True, False, True]


def correlated(rows, seed):
    """Channels that mostly move together, about a large mean, as a transformer's do."""
    mixing = torch.randn(6, 96, generator=torch.Generator().manual_seed(0))
    torch.manual_seed(seed)
    return torch.randn(rows, 6) @ mixing + 0.1 * torch.randn(rows, 96) + 3


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("sparsity", [0, 0.5])
def test_calibration_lowers_the_error_on_other_inputs(bias, sparsity):
    batches, x = [correlated(100, seed) for seed in (1, 2, 3)], correlated(500, 4)
    layer = nn.Linear(96, 30, bias)
    layer = layers.BlockSparseLinear.from_linear(layer, 4, sparsity) if sparsity else layer
    plain, calibrated = (layers.quantize_(copy.deepcopy(layer), b) for b in (None, iter(batches)))
    assert calibrated.matrix.pattern == plain.matrix.pattern
    before, after = (
        (nn.functional.linear(x, dense_of(each), each.bias) - layer(x)).norm()
        for each in (plain, calibrated)
    )
    assert after < 0.6 * before


class Masked(nn.Sequential):
    def forward(self, x, attention_mask):
        return super().forward(x)


def test_calibration_ignores_padding_and_may_take_several_passes(monkeypatch):
    x, mask = correlated(60, 1).view(2, 30, 96), torch.arange(30).expand(2, 30) < 20
    model = Masked(nn.Linear(96, 32), nn.Linear(32, 32))
    first = layers.quantize_(copy.deepcopy(model), [(x, mask)])
    monkeypatch.setattr("tilemul.torch._rounding._MOST_ELEMENTS", 100)
    batch = {"x": x.where(mask[..., None], 1e3), "attention_mask": mask}
    assert_close(layers.quantize_(model, [batch]).state_dict(), first.state_dict(), atol=0, rtol=0)


def test_densify_restores_the_classes_and_the_weights():
    model = layers.freeze_(make_int8(), X)
    expected = [dense_of(model[i]) for i in (0, 2, 3)]
    assert layers.densify_(model) is model
    for layer, original in zip(model, make_model(), strict=True):
        assert (type(layer), vars(layer).keys()) == (type(original), vars(original).keys())
    assert list(model.state_dict()) == list(make_model().state_dict())
    assert_close([model[i].weight.data for i in (0, 2, 3)], expected, atol=0, rtol=0)


def test_an_optimiser_follows_a_layer_that_becomes_dense():
    model = make_model()
    layers.sparsify_(model, 4, 0.5, exclude="4")
    optimizer = torch.optim.Adam(model.parameters())
    model(X).sum().backward()
    optimizer.step()
    y = model(X)
    assert_close(layers.densify_(model)(X), y)
    weight = model[0].weight
    assert (weight == 0).sum() == weight.numel() / 2
    assert torch.equal(optimizer.state[weight]["exp_avg"] != 0, weight != 0)
    assert b"tilemul" not in pickle.dumps(model)


def test_a_layer_takes_only_a_matrix_that_fits():
    matrix = make_int8()[0].matrix
    layer = layers.QuantizedLinear(matrix, torch.ones(32))
    assert_close(layer(X), tm.matmul(X, matrix.T) + 1)
    with pytest.raises(tm.PatternError, match="transpose"):
        layers.QuantizedLinear(matrix.T)
    with pytest.raises(tm.ShapeError, match="bias"):
        layers.QuantizedLinear(matrix, torch.ones(40))
    with pytest.raises(tm.ShapeError, match="matrix"):
        layer.matrix = make_int8()[2].matrix
    with pytest.raises(tm.DTypeError, match="floats"):
        layer(X.long())
