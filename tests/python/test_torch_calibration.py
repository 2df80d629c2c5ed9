"""sparsify_ with calibration, and of weights that are pruned already, on tiny models."""

import copy
import pkgutil
import signal
from collections import UserDict

import pytest

import tilemul as tm

torch = pytest.importorskip("torch")
layers = pytest.importorskip("tilemul.torch")
nn, assert_close, sparsify_ = torch.nn, torch.testing.assert_close, layers.sparsify_


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


class Net(nn.Module):
    """Its forward is a function of itself and the input."""

    def __init__(self, function, **modules):
        super().__init__()
        self.function = function
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, x, attention_mask=None):
        return self.function(self, x)


def mlp(function=lambda m, x: m.down(m.up(x).relu()), width=16, hidden=32, bias=True):
    up, down = nn.Linear(width, hidden, bias), nn.Linear(hidden, width, bias)
    return Net(function, up=up, down=down)


def data(count=4, width=16):
    """Correlated channels with a mean, as activations have."""
    mixing = torch.randn(5, width, generator=torch.Generator().manual_seed(1))
    return [
        torch.randn(8, 12, 5) @ mixing + 0.05 * torch.randn(8, 12, width) + 1 for _ in range(count)
    ]


def pruned(model, batches, **options):
    model = copy.deepcopy(model)
    # Naming an optimiser that holds all parameters spares the search for one.
    optimizer = torch.optim.SGD(model.parameters())
    sparsify_(model, calibration=batches, optimizer=optimizer, progress=False, **options)
    return model


@torch.no_grad()
def error(model, dense, x):
    return float((model(x) - dense(x)).float().norm() / dense(x).float().norm())


def same_state(one, other):
    found, wanted = one.state_dict(), other.state_dict()
    return found.keys() == wanted.keys() and all(torch.equal(found[k], wanted[k]) for k in found)


@pytest.mark.parametrize(
    ("width", "hidden", "block", "bias", "dtype"),
    [
        (32, 64, 4, True, torch.float32),
        (30, 61, (2, 4), False, torch.float32),
        (16, 32, 1, True, torch.bfloat16),
        (16, 32, (1, 2), True, torch.float64),
        (256, 256, 4, True, torch.float32),
    ],
)
def test_it_is_far_better_than_norms_at_the_same_sparsity(width, hidden, block, bias, dtype):
    dense = mlp(width=width, hidden=hidden, bias=bias).to(dtype)
    x, *batches = (each.to(dtype) for each in data(9, width))
    model, by_norms = pruned(dense, batches, block=block, sparsity=0.5), copy.deepcopy(dense)
    sparsify_(by_norms, block, 0.5)
    assert error(model, dense, x) < error(by_norms, dense, x) / 2
    assert model.up.pattern.density + model.down.pattern.density == pytest.approx(1, abs=0.02)
    assert (model.up.values.dtype, model.up.bias is not None) == (dtype, bias)


def test_the_defaults_are_half_of_the_blocks_of_four():
    layer = pruned(nn.Linear(16, 16), data())
    assert (layer.pattern.block, layer.pattern.density) == ((4, 4), 0.5)


def test_all_kinds_of_batches_give_the_same():
    dense, batches = mlp(), data(2)
    wanted, state = pruned(dense, batches), torch.get_rng_state()
    for wrap in lambda x: (x,), lambda x: [x], lambda x: UserDict(x=x):
        assert same_state(pruned(dense, map(wrap, batches)), wanted)
    with torch.inference_mode():
        sparsify_(dense, calibration=[each.clone() for each in batches], progress=False)
    assert same_state(dense, wanted)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("wrap", [lambda x, m: {"x": x, "attention_mask": m}, lambda x, m: (x, m)])
def test_padding_counts_for_nothing(wrap):
    dense, batches, mask = mlp(), data(2), torch.arange(12) < torch.arange(4, 12)[:, None]
    one, other = (
        pruned(dense, [wrap(x.where(mask[..., None], filler), mask) for x in batches])
        for filler in (0, 50)
    )
    assert same_state(one, other)


def test_layers_share_one_budget():
    dense = Net(lambda m, x: m.a(x) + m.b(x) / 1000, a=nn.Linear(16, 32), b=nn.Linear(16, 32))
    model = pruned(dense, data())
    assert model.a.pattern.density > 0.75 > 0.25 > model.b.pattern.density > 0


def test_outputs_count_by_what_they_do_to_the_models_output():
    dense = Net(lambda m, x: m.a(x)[..., :256], a=nn.Linear(16, 512))
    dense.a.weight.data[256:] *= 1.5
    assert pruned(dense, [torch.randn(400, 16)]).a.pattern.to_mask()[:64].mean() > 0.9


@pytest.mark.parametrize("in_place", [False, True])
def test_a_later_layer_repairs_the_residual_stream(in_place):
    # Without gradients both layers keep half, though `b` has nothing of its own to keep.
    @torch.no_grad()
    def function(m, x):
        stream = torch.zeros_like(x)
        stream[...] = m.a(x)
        return stream.add_(m.b(x)) if in_place else stream + m.b(x)

    dense = Net(function, a=nn.Linear(16, 16), b=nn.Linear(16, 16))
    nn.init.zeros_(dense.b.weight), nn.init.zeros_(dense.b.bias)
    batches = [torch.randn(400, 16)]
    model, x = pruned(dense, batches, block=1), torch.randn(100, 16)
    assert error(model, dense, x) < error(model.a, dense.a, x) / 3


def test_hidden_channels_that_matter_come_to_share_blocks():
    dense = mlp(lambda m, x: m.down(nn.functional.silu(m.gate(x)) * m.up(x)))
    dense.gate = nn.Linear(16, 32)
    dense.down.weight.data[:, torch.arange(32) % 4 > 0] = 0
    x, *batches = torch.randn(5, 200, 16)
    permuted, plain = (pruned(dense, batches, permute=each) for each in (True, False))
    assert error(permuted, dense, x) < error(plain, dense, x) / 2


def _shown(m, x):
    hidden = m.up(x).relu()
    return torch.cat([m.down(hidden), hidden], -1)


@pytest.mark.parametrize(
    ("function", "is_free"),
    [
        (lambda m, x: m.down(2 * m.up(x).relu_().view(-1, 32)), True),
        (lambda m, x: m.down(m.up(x) * torch.arange(32.0)), False),
        (lambda m, x: m.down(m.up(x).cumsum(-1)), False),
        (lambda m, x: m.down(h := m.up(x)) + h.argmax(-1, keepdim=True), False),
        (lambda m, x: m.down(m.up(x)) + m.up.weight[0], False),
        (lambda m, x: m.down(m.up(x)) + m.down(x.repeat(1, 1, 2)), False),
        (_shown, False),
    ],
)
def test_channels_move_only_where_the_function_stays(function, is_free):
    dense, (x,) = mlp(function), data(1)
    model = pruned(dense, [x], sparsity=0)
    assert error(model, dense, x) < 1e-4
    assert (error(model.up, dense.up, x) > 0.1) == is_free


def test_gradients_and_moments_follow_the_channels():
    model, (x,) = mlp(), data(1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0, momentum=0.9)
    model(x).square().mean().backward()
    optimizer.step()
    sparsify_(model, sparsity=0, calibration=[x], optimizer=optimizer, progress=False)
    wanted = torch.autograd.grad(model(x).square().mean(), list(model.parameters()))
    for parameter, gradient in zip(model.parameters(), wanted, strict=True):
        assert_close(parameter.grad, gradient)
        assert_close(optimizer.state[parameter]["momentum_buffer"], gradient)


def test_every_call_of_a_layer_counts_and_one_without_calls_goes_by_norms(caplog):
    def function(m, x):
        return m.a(m.b(m.a(0 * x)).tanh() + x)

    dense = Net(function, a=nn.Linear(16, 16), b=nn.Linear(16, 16), idle=nn.Linear(16, 16))
    x, *batches = data()
    model, by_norms = pruned(dense, batches, block=1), copy.deepcopy(dense)
    sparsify_(by_norms, 1, 0.5)
    assert error(model, dense, x) < error(by_norms, dense, x) / 3
    assert same_state(model.idle, by_norms.idle)
    assert "'idle' by norms" in caplog.text


def test_sparse_layers_are_pruned_further_and_gain_nothing():
    first = mlp()
    first.up.weight.data[:, ::3] = 0
    sparsify_(first, 4, "existing", include="up")
    first = pruned(first, data(), sparsity=0.3)
    second = pruned(first, data(), sparsity=0.6)
    assert not second.up.pattern.to_elements()[:, ::3].any()
    for old, new in (first.up, second.up), (first.down, second.down):
        assert new.pattern & old.pattern == new.pattern
    assert second.up.pattern.density + second.down.pattern.density == pytest.approx(0.8, abs=0.04)


def test_the_model_runs_once_for_each_batch_whatever_its_depth():
    model, calls = nn.Sequential(*(nn.Linear(16, 16) for _ in range(5))), []
    model.register_forward_hook(lambda *_: calls.append(1))
    pruned(model, data(2))
    assert len(calls) == 2


def test_a_model_without_gradients_is_pruned_evenly():
    dense = mlp(torch.no_grad()(lambda m, x: m.down(m.up(x).relu())))
    model, by_norms, (x,) = pruned(dense, data()), copy.deepcopy(dense), data(1)
    sparsify_(by_norms, 4, 0.5)
    assert model.up.pattern.density == model.down.pattern.density == 0.5
    assert error(model, dense, x) < error(by_norms, dense, x) / 2


def test_conv1d_layers_of_a_language_model():
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=8, n_embd=16, n_layer=1, n_head=2)
    dense, tokens = transformers.GPT2LMHeadModel(config), torch.randint(8, (16, 12))
    by_norms = copy.deepcopy(dense)
    sparsify_(by_norms, 4, 0.5)
    models = [pruned(dense, [{"input_ids": tokens}], sparsity=each) for each in (0, 0.5)]
    assert all(each.training for each in models[0].modules())
    wanted = dense.eval()(tokens).logits
    whole, half, crude = ((e.eval()(tokens).logits - wanted).norm() for e in (*models, by_norms))
    assert 1000 * whole < half < crude / 2


def test_progress_goes_to_stderr_unless_it_is_off(capsys):
    pruned(mlp(), data(1))
    assert capsys.readouterr() == ("", "")
    sparsify_(mlp(), calibration=data(1))
    out, err = capsys.readouterr()
    assert not out
    assert "Pruning layers" in err


def test_after_an_error_or_an_interruption_the_model_is_unchanged():
    def interrupt(m, x):
        m.up(x)
        raise KeyboardInterrupt

    model, (x,) = mlp(), data(1)
    before = copy.deepcopy(model)
    for options, message in [
        ({"calibration": x}, "calibration is a Tensor"),
        ({"calibration": {"x": x}}, "calibration is a dict"),
        ({"calibration": iter([])}, "no batch"),
        ({"calibration": ["text"]}, "a str without a tensor"),
        ({"calibration": [x, x * torch.nan]}, "'up' has or is given a NaN"),
        ({"calibration": [x], "sparsity": "existing"}, "omit calibration"),
        ({"calibration": [x], "block": "auto"}, "needs sparsity='existing'"),
        ({"calibration": [x], "block": 64}, "would keep no block"),
        ({"sparsity": "existing"}, "only 0% of its weights are zero"),
    ]:
        with pytest.raises(tm.ArgumentError, match=message):
            sparsify_(model, progress=False, **options)
    model.function = interrupt
    with pytest.raises(KeyboardInterrupt):
        sparsify_(model, calibration=[x], progress=False)
    assert same_state(model, before)
    assert all(each.training and "forward" not in vars(each) for each in model.modules())


@pytest.mark.parametrize(
    ("step", "change"),
    [
        ("_dense_layers.make_sparse", lambda m, x: sparsify_(m, calibration=x, progress=False)),
        ("_dense_layers.make_quantized", layers.quantize_),
        ("_dense_layers.make_dense", lambda m, _x: layers.densify_(layers.quantize_(m))),
        (
            "_distillation._Trainee.write_back",
            lambda m, x: sparsify_(m, 4, 0.5) and layers.distill_(m, m.teacher[0], x, steps=2),
        ),
    ],
)
def test_ctrl_c_waits_until_all_layers_are_written(step, change, monkeypatch, request):
    model, batches, handler = mlp(), data(1), signal.default_int_handler
    # A process that was started in the background ignores Ctrl-C.
    before = signal.signal(signal.SIGINT, handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    model.teacher = [mlp()]
    change(finished := copy.deepcopy(model), batches)
    write = pkgutil.resolve_name(path := f"tilemul.torch.{step}")
    monkeypatch.setattr(path, lambda *args: (write(*args), signal.raise_signal(signal.SIGINT)))
    with pytest.raises(KeyboardInterrupt):
        change(model, batches)
    assert same_state(model, finished)
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.mark.parametrize("block", [None, "auto", (2, 4)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_existing_keeps_exactly_the_weights_that_are_not_zero(block, dtype):
    model = mlp(width=18, hidden=30).to(dtype)
    weight = model.up.weight.data.mul_(torch.rand(30, 18) < 0.3).clone()
    assert sparsify_(model, block, "existing") == ["up"]
    assert torch.equal(model.up.weight.clone(), weight)
    assert (model.up.pattern.to_elements() == (weight != 0).numpy()).all()
    assert block != (2, 4) or model.up.pattern.block == block
