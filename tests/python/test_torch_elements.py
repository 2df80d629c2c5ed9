"""Partial blocks in PyTorch: gradients, layers, their state, and compiled code."""

import copy
import io
from pathlib import Path

import numpy as np
import pytest

import tilemul as tm

torch = pytest.importorskip("torch")
from tilemul.torch import BlockSparseLinear, freeze_, load_model, save_model, sparsify_  # noqa: E402

assert_close = torch.testing.assert_close
SAVED = Path(__file__).parent / "saved"
ELEMENTS = np.random.default_rng(0).random((22, 19)) < 0.6
ELEMENTS[:8, :8], ELEMENTS[8:12] = True, False
PATTERN = tm.Pattern.from_elements(ELEMENTS, 4)


def leaf(*shape):
    return torch.randint(-2, 3, shape, dtype=torch.float64).requires_grad_()


def on(pattern, dense):
    """Values that are a function of `dense`, with NaN where they are absent."""
    whole = tm.BlockMatrix.from_dense(dense + 0.5, pattern.block).with_pattern(pattern.filled())
    ones = tm.BlockMatrix(pattern, torch.ones_like(whole.values)).astype(dense.dtype)
    return tm.BlockMatrix(pattern, whole.values.where(ones.values.detach() != 0, torch.nan))


def attended(w, x, keep):
    weights = tm.softmax(tm.sampled_matmul(w @ x, x.T, w.pattern, keep=keep, alpha=0.1))
    return weights @ x


@pytest.mark.parametrize(
    "function",
    [
        lambda w, x: w @ x,
        lambda w, x: tm.matmul(x.T, w.T, activation="relu"),
        lambda w, x: tm.plan("sparse_dense", w.pattern, 3, "float64")(w, x),
        lambda w, x: attended(w, x, None),
        lambda w, x: attended(w, x, "lower"),
        lambda w, x: tm.softmax(w.T).T @ x,
        lambda w, x: w.to_dense().sum(1) + w.diagonal().sum() + x[0, 0],
        lambda w, x: tm.attention((w @ x)[None, None], *[x[None, None]] * 2, w.pattern, bias=w),
    ],
)
@pytest.mark.parametrize("odd", [1, torch.inf, torch.nan])
def test_results_and_gradients_are_those_of_single_elements(function, odd):
    torch.manual_seed(0)
    dense, x = leaf(22, 19), leaf(19, 3)
    x.data[17, 1] = odd
    found = []
    for pattern in PATTERN, tm.Pattern.from_elements(ELEMENTS, 1):
        y = function(on(pattern, dense), x)
        found.append((y, *torch.autograd.grad(y, (dense, x), y.detach())))
    assert_close(*found, equal_nan=True)


def test_second_derivatives():
    torch.manual_seed(0)
    p = tm.patterns.window(6, 4, 2, exact=True)
    leaves = leaf(p.num_blocks, 4, 4), leaf(6, 2)
    assert torch.autograd.gradgradcheck(
        lambda w, x: attended(tm.BlockMatrix(p, w), x, "lower"), leaves
    )


def make_layer(pattern=PATTERN):
    torch.manual_seed(0)
    return BlockSparseLinear(pattern)


def stray(layer):
    """How many values lie outside the pattern."""
    whole = tm.BlockMatrix(layer.pattern.filled(), layer.values.detach()).to_dense()
    return int(whole[~torch.from_numpy(layer.pattern.to_elements())].count_nonzero())


@pytest.mark.parametrize("name", ["SGD", "AdamW", "Adafactor"])
def test_an_optimizer_never_fills_an_absent_element(name):
    layer = make_layer()
    before, optimizer = layer.values.clone(), getattr(torch.optim, name)(layer.parameters())
    for pattern in PATTERN, PATTERN & tm.Pattern.from_elements(np.tri(22, 19, 3, bool), 4):
        layer.set_pattern_(pattern, optimizer)
        for _ in range(3):
            optimizer.zero_grad()
            layer(torch.randn(5, 19)).square().sum().backward()
            optimizer.step()
            assert stray(layer) == 0
    assert not torch.equal(before[0], layer.values[0])


def test_whatever_absent_values_hold_is_ignored():
    layer, x = make_layer(), torch.randn(5, 19)
    expected = layer(x)
    with torch.no_grad():
        layer.values[layer.values == 0] = torch.nan
    assert_close(layer(x), expected)
    assert_close(x @ (layer.weight + 0).T + layer.bias, expected)
    assert_close(freeze_(layer)(x), expected)
    with pytest.raises(tm.PatternError, match="where the sparse layer has none"), torch.no_grad():
        layer.weight[tuple(np.argwhere(~ELEMENTS)[0])] = 1


def test_pruning_further_keeps_the_masks():
    model = torch.nn.Sequential(make_layer())
    sparsify_(model, sparsity=0.7)
    p = model[0].pattern
    assert (p.num_blocks, p) == (9, p.filled() & PATTERN)


@pytest.mark.parametrize(
    ("source", "target"), [(PATTERN, PATTERN.filled()), (PATTERN.filled(), PATTERN)]
)
def test_the_masks_travel_with_the_state(source, target, tmp_path):
    layer, x = make_layer(source), torch.randn(5, 19)
    with torch.no_grad():
        layer.values.normal_()
    saved = io.BytesIO()
    torch.save(layer, saved)
    saved.seek(0)
    save_model(layer, tmp_path / "model.safetensors")
    loaded = make_layer(target)
    loaded.load_state_dict(layer.state_dict())
    averaged = torch.optim.swa_utils.AveragedModel(layer, use_buffers=True)
    for _ in range(3):
        averaged.update_parameters(layer)
    for each in (
        loaded,
        averaged.module,
        copy.deepcopy(layer).double().float(),
        torch.load(saved, weights_only=False),
        load_model(make_layer(target), tmp_path / "model.safetensors"),
        load_model(torch.nn.Linear(19, 22), tmp_path / "model.safetensors"),
    ):
        assert each.pattern == source
        assert_close(each(x), layer(x))
    for tensors in layer.state_dict(), dict([*layer.named_parameters(), *layer.named_buffers()]):
        assert_close(torch.func.functional_call(make_layer(target), tensors, x), layer(x))


def test_a_state_dict_that_lost_its_masks_is_refused():
    state = make_layer().state_dict()
    del state["element_masks"]
    with pytest.raises(RuntimeError, match="do not match its fingerprint"):
        make_layer().load_state_dict(state)


def test_a_stored_model_of_version_two_opens():
    layer = load_model(torch.nn.Linear(5, 5, bias=False), SAVED / "model-v2.safetensors")
    assert layer.pattern == tm.patterns.causal(5, 2)
    assert layer(torch.tensor([1, 2, 3, 4, torch.inf])).tolist() == [1, 3, 6, 10, torch.inf]


def test_compiled_and_exported_code_keeps_masks_and_triangles():
    layer, x = make_layer(), torch.randn(5, 19)
    with torch.no_grad():
        layer.values.normal_()
    assert_close(torch.export.export(layer, (x,)).module()(x), layer(x))

    def function(x, v):
        scores = tm.sampled_matmul(layer(x).T, x, PATTERN, keep="lower")
        return tm.softmax(scores) @ v + layer.weight.sum()

    v = torch.randn(19, 2)
    v[18] = torch.nan
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    assert_close(compiled(x, v), function(x, v), equal_nan=True)
    assert compiled(x, v)[:18].isfinite().all()


def test_a_model_file_has_zeros_for_absent_weights(tmp_path):
    layer = make_layer()
    torch.nn.init.ones_(layer.values)
    save_model(layer, tmp_path / "model.safetensors")
    assert (
        load_model(make_layer(), tmp_path / "model.safetensors").values.sum() == layer.pattern.nnz
    )
