"""freeze_ with an example: what it fuses, and that no later call can tell."""

import copy
import inspect
import pickle
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import tilemul as tm

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

import test_transformers  # noqa: E402
from tilemul.torch import densify_, freeze_, quantize_, sparsify_  # noqa: E402

SIZES = {"vocab_size": 50, "num_hidden_layers": 2, "num_attention_heads": 4, "hidden_size": 64}
FAMILIES = {
    "bert": {"intermediate_size": 128},
    "llama": {"intermediate_size": 128, "num_key_value_heads": 2},
    "gpt2": {"bos_token_id": 0, "eos_token_id": 0},
}


@pytest.fixture(autouse=True)
def _seeded_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def transformer(family, int8=True, kind=transformers.AutoModel):
    config = transformers.AutoConfig.for_model(family, **SIZES, **FAMILIES[family], use_cache=False)
    model = kind.from_config(config).eval()
    for each in model.parameters():
        each.add_(torch.randn_like(each), alpha=0.1)
    if not int8:
        sparsify_(model, block=4, sparsity=0.5)
    return quantize_(model) if int8 else model


def batch(rows, length, padding=0):
    mask = torch.ones(rows, length, dtype=torch.long)
    mask[0, length - padding :] = 0
    return {"input_ids": torch.randint(50, (rows, length)), "attention_mask": mask}


def assert_same(found, expected, int8=True):
    """A last bit of difference can move an int8 operand by a step."""
    assert type(found) is torch.Tensor
    assert found.shape == expected.shape
    assert (found - expected).norm() <= (0.01 if int8 else 1e-5) * expected.norm()


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names[func.__name__.split(".")[0]] += 1
        return func(*args, **(kwargs or {}))


def operators_of(model, *args, **kwargs):
    with torch.inference_mode(), Operators() as seen:
        model(*args, **kwargs)
    return seen.names


def is_replayed(model, inputs):
    """The model's own code makes views, which a replay has made already."""
    for _ in range(2):
        model(**inputs)
    return "transpose" not in operators_of(model, **inputs)


@pytest.mark.parametrize("int8", [True, False])
@pytest.mark.parametrize("family", FAMILIES)
def test_any_later_shape_and_mask_gives_the_unfused_result(family, int8):
    plain = transformer(family, int8)
    model = freeze_(copy.deepcopy(plain), example=batch(2, 12))
    for shape in (2, 12), (2, 12, 5), (1, 1), (3, 70, 33), (1, 9):
        # The first call runs the model's code, the second records, and the others replay.
        for mode in torch.no_grad, torch.inference_mode, torch.no_grad, torch.inference_mode:
            with mode():
                inputs = batch(*shape)
                assert_same(model(**inputs)[0], plain(**inputs)[0], int8)


def test_without_copy_on_write_a_frozen_model_still_follows_its_weights(monkeypatch):
    for name in "has_copy_on_write", "is_copy_on_write", "lazy_clone", "_use_count":
        monkeypatch.setattr(f"tilemul._interop.compat.{name}", None)
    plain, inputs = transformer("bert", int8=False), batch(2, 12)
    model = freeze_(copy.deepcopy(plain), example=inputs)
    for _ in range(4):
        assert_same(model(**inputs)[0], plain(**inputs)[0], int8=False)
        for each in model, plain:
            each.encoder.layer[0].output.dense.values.data.mul_(1.5)


@pytest.mark.parametrize("family", test_transformers.FAMILIES)
def test_every_family_survives_freezing(family):
    (sizes, inputs), kind = test_transformers.FAMILIES[family], getattr(transformers, family)
    plain = kind(kind.config_class(**sizes | {"use_cache": False})).eval()
    sparsify_(plain, block=4, sparsity=0.25)
    model = freeze_(copy.deepcopy(quantize_(plain)), example=inputs)
    for rows in [1], [0], [1], [0], [0, 1]:
        given = {key: each[rows] for key, each in inputs.items()}
        assert_same(model(**given)[0], plain(**given)[0])


@pytest.mark.parametrize(
    ("family", "fused"),
    [("bert", {"gelu", "layer_norm"}), ("llama", {"silu", "rsqrt"}), ("gpt2", {"tanh", "pow"})],
)
def test_activations_norms_residuals_and_attention_leave_pytorch(family, fused):
    model, inputs = transformer(family), batch(2, 12)
    before = operators_of(model, **inputs)
    after = operators_of(freeze_(model, example=inputs), **inputs)
    assert {*fused, "scaled_dot_product_attention"} <= before.keys() - after.keys()
    assert after["add"] <= before["add"] - 2 * SIZES["num_hidden_layers"]


def test_query_key_and_value_are_one_product(monkeypatch):
    model, widths = freeze_(transformer("bert"), example=batch(2, 12)), []
    run = tm._core.BoundProduct.run
    spy = lambda core, x, out, rest: widths.append(out.shape[1]) or run(core, x, out, rest)  # noqa: E731
    monkeypatch.setattr(tm._core.BoundProduct, "run", spy)
    model(**batch(1, 20))
    assert widths == [192, 64, 128, 64] * 2 + [64]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_siblings_biases_stay_live_and_can_be_saved(dtype, tmp_path):
    plain, inputs = transformer("bert").to(dtype), batch(2, 12)
    plain.encoder.layer[0].attention.self.query.bias = None
    model = freeze_(copy.deepcopy(plain), example=inputs)
    assert is_replayed(model, inputs)
    first, second = (each.attention.self.value for each in model.encoder.layer)
    assert first._frozen.siblings is not None
    for each in plain.encoder.layer[0].attention.self.value, first:
        each.bias.mul_(-9)
    for each in plain.encoder.layer[1].attention.self.value, second:
        each.bias.data = each.bias * 9
    for _ in range(3):
        found, expected = model(**inputs)[0], plain(**inputs)[0]
        assert (found - expected).norm() < max(0.01, 4 * torch.finfo(dtype).eps) * expected.norm()
    model.save_pretrained(tmp_path)
    saved = type(model).from_pretrained(tmp_path).state_dict()
    assert all(torch.equal(saved[key], each) for key, each in plain.state_dict().items())


def test_a_bias_whose_memory_is_shared_stays_on_it():
    model, x = quantize_(Branches()), torch.randn(9, 64)
    kept = model.k.bias.detach().numpy()
    freeze_(model, example=x)
    kept += 1
    assert_close(model(x), copy.deepcopy(model)(x), rtol=1e-4, atol=1e-4)
    assert (model.k.bias.detach().numpy() == kept).all()


def test_a_loaded_model_has_siblings_however_often_it_is_frozen(tmp_path):
    transformer("bert").save_pretrained(tmp_path)
    model = transformers.AutoModel.from_pretrained(tmp_path)
    for _ in range(2):
        assert is_replayed(freeze_(model, example=batch(2, 12)), batch(2, 12))
        assert all(each.attention.self.key._frozen.siblings for each in model.encoder.layer)


def test_a_replay_has_the_bits_of_the_models_own_code_and_its_own_results():
    model = freeze_(transformer("bert"), example=batch(2, 12))
    cases = [batch(2, 12), batch(2, 12, 3), batch(2, 12), batch(2, 12, 7)]
    expected = [type(model).forward(model, **each) for each in cases]
    assert all(is_replayed(model, each) for each in cases)
    found = [model(**each) for each in cases]
    assert type(found[0]) is type(expected[0])
    assert_close(list(map(dict, found)), list(map(dict, expected)), rtol=0, atol=0)
    with pytest.raises(IndexError):
        model(**cases[0] | {"input_ids": torch.full((2, 12), 50)})


def last_layer(model):
    return model.encoder.layer[1].output


CHANGES = {
    "bias in place": lambda m: m.encoder.layer[0].attention.self.value.bias.data.add_(1),
    "norm's data": lambda m: setattr(last_layer(m).LayerNorm.weight, "data", torch.rand(64)),
    "new parameter": lambda m: setattr(last_layer(m).dense, "bias", nn.Parameter(torch.rand(64))),
    "epsilon": lambda m: setattr(last_layer(m).LayerNorm, "eps", 1.0),
    "module": lambda m: setattr(m.encoder.layer[0].intermediate, "intermediate_act_fn", nn.ReLU()),
    "fewer layers": lambda m: m.encoder.layer.pop(1),
    "config": lambda m: setattr(m.config, "is_decoder", True),
    "hook": lambda m: last_layer(m).dense.register_forward_hook(lambda _m, _x, y: -y),
    "state dict": lambda m: m.load_state_dict(transformer("bert").state_dict()),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_after_the_recording_is_seen(change):
    plain, inputs = transformer("bert"), batch(2, 12, 4)
    model = freeze_(copy.deepcopy(plain), example=inputs)
    assert is_replayed(model, inputs)
    before = model(**inputs)[0]
    for each in plain, model:
        torch.manual_seed(1)
        CHANGES[change](each)
    expected = plain(**inputs)[0]
    assert (expected - before).norm() > 0.03 * before.norm()
    for _ in range(3):
        assert_same(model(**inputs)[0], expected)


def test_hooks_and_the_users_own_modules_run_on_every_call():
    calls = []

    class Counting(nn.Module):
        def forward(self, x):
            calls.append("module")
            return x

    inner = nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 64))
    model, x = nn.Sequential(inner, Counting()), torch.randn(5, 64)
    freeze_(quantize_(model), example=x)
    for _ in range(3):
        model(x)
    inner[0].register_forward_hook(lambda _m, _x, y: calls.append(type(y)))
    calls.clear()
    for _ in range(3):
        model(x)
    assert calls == [torch.Tensor, "module"] * 3


def test_threads_get_their_own_results():
    model = freeze_(transformer("bert"), example=batch(2, 12))
    cases = [batch(*shape) for shape in [(2, 12), (2, 12, 4), (9, 64, 1)] * 2]
    expected = [model(**each)[0].clone() for each in cases]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(torch.no_grad()(lambda each: model(**each)[0]), cases * 6))
    assert_close(found, expected * 6, rtol=0, atol=0)


def test_generation_with_a_cache_and_hidden_states_are_unchanged():
    plain = transformer("llama", False, transformers.AutoModelForCausalLM)
    model, inputs = freeze_(copy.deepcopy(plain), example=batch(2, 12)), batch(1, 10)
    options = {"max_new_tokens": 5, "use_cache": True, "pad_token_id": 0}
    assert_close(*(each.generate(**inputs, **options) for each in (model, plain)))
    states = (each(**inputs, output_hidden_states=True).hidden_states for each in (model, plain))
    assert_close(*states, rtol=1e-4, atol=1e-4)


class Branches(nn.Module):
    """An example takes the usual way. With `twist`, the tensors are used otherwise."""

    def __init__(self):
        super().__init__()
        self.q, self.k, self.up, self.down = (nn.Linear(64, 64) for _ in range(4))
        self.norm = nn.LayerNorm(64)

    def forward(self, x, twist=None):
        x = x * 1
        q = self.q(x)
        x = x.mul_(2) if twist == "input changes between siblings" else x
        x = q * self.k(x + 1 if twist == "another input" else x)
        before = self.up(x)
        if twist == "input changes before the result is read":
            x.neg_()
            before = before * 1
        before = before.add_(1) if twist == "result changes" else before
        after = (torch.relu if twist == "another activation" else functional.gelu)(before)
        if twist == "activated twice":
            after = after.mul_(2) + functional.gelu(before)
        after = after + torch.stack([before]).sum(0) if twist == "result is read too" else after
        y = self.down(after)
        total = y + (x[0] if twist == "broadcast" else x)
        total = total.mul_(x) if twist == "sum changes" else total
        return self.norm(total) + (y if twist == "summand is read too" else 0)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "twist",
    [
        *("input changes between siblings", "another input", "result changes", "activated twice"),
        *("input changes before the result is read", "another activation", "result is read too"),
        *("broadcast", "sum changes", "summand is read too"),
    ],
)
def test_a_branch_that_the_example_did_not_take_is_right(twist, mode):
    plain, x = quantize_(Branches()), torch.randn(9, 64)
    model = freeze_(copy.deepcopy(plain), example=x)
    assert not {"gelu", "layer_norm"} & operators_of(model, x).keys()
    with mode():
        assert_close(model(x, twist), plain(x, twist), rtol=1e-4, atol=1e-4)


def test_results_stay_apart_where_the_model_needs_them_contiguous():
    class Flattens(Branches):
        def forward(self, x):
            return self.q(x).view(-1) * self.k(x).view(-1)

    plain, x = quantize_(Flattens()), torch.randn(9, 64)
    for example in x, x[:1]:
        assert_close(freeze_(copy.deepcopy(plain), example=example)(x), plain(x))


def test_modules_that_only_resemble_an_activation_or_a_norm_stay():
    class Clipped(nn.Module):
        def forward(self, x):
            return functional.gelu(x).clamp(max=10)

    class OnePlus(nn.RMSNorm):
        def forward(self, x):
            return functional.rms_norm(x, (64,), 1 + self.weight, self.eps)

    plain = quantize_(nn.Sequential(nn.Linear(64, 64), Clipped(), OnePlus(64, 1e-6)))
    x = torch.randn(9, 64)
    assert_close(freeze_(copy.deepcopy(plain), example=x)(100 * x), plain(100 * x))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_memory_is_reused_only_once_nothing_is_on_it(dtype):
    model, x = freeze_(quantize_(nn.Sequential(nn.Linear(64, 512)))), torch.randn(128, 64).to(dtype)
    kept = model(x)[3].view(torch.int16).numpy()
    expected, place = kept.copy(), model(-x).data_ptr()
    assert model(2 * x).data_ptr() == place
    assert (kept == expected).all()


def test_copies_pickles_gradients_and_dense_layers_work_afterwards():
    plain, inputs = transformer("bert"), batch(2, 12)
    model = freeze_(copy.deepcopy(plain), example=inputs)
    assert is_replayed(model, inputs)
    assert inspect.signature(model.forward) == inspect.signature(plain.forward)
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert_close(twin(**inputs)[0], plain(**inputs)[0], rtol=0, atol=0)
        assert is_replayed(freeze_(twin, example=inputs), inputs)
    with torch.enable_grad():
        ends = [
            (each(**inputs)[0].square().sum(), each.embeddings.LayerNorm.weight)
            for each in (model, plain)
        ]
        assert_close(*(torch.autograd.grad(*each) for each in ends))
    for _ in range(3):
        assert_same(densify_(model)(**inputs)[0], densify_(plain)(**inputs)[0], int8=False)


def test_an_example_that_is_no_batch_is_refused():
    with pytest.raises(tm.ArgumentError, match="example is a str"):
        freeze_(transformer("bert"), example="a sentence")
