"""distill_, on tiny models."""

import copy

import pytest

import tilemul as tm

torch = pytest.importorskip("torch")
layers = pytest.importorskip("tilemul.torch")
nn, distill_, freeze_, sparsify_ = torch.nn, layers.distill_, layers.freeze_, layers.sparsify_


class Tagger(nn.Module):
    """Residual stages, and logits for each token."""

    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(nn.Linear(14, 30), nn.GELU(), nn.Dropout(), nn.Linear(30, 14, bias=False))
            for _ in range(2)
        )
        self.norm, self.head = nn.LayerNorm(14), nn.Linear(14, 5)

    def forward(self, x, attention_mask=None):
        for stage in self.stages:
            x = x + stage(x)
        return {"logits": 3 * self.head(self.norm(x))}


def pair(dtype=torch.float32):
    torch.manual_seed(0)
    teacher = Tagger().to(dtype).eval()
    model = copy.deepcopy(teacher)
    sparsify_(model, block=4, sparsity=0.5, exclude="head")
    return model, teacher


def data(count=8, dtype=torch.float32):
    mixing = torch.randn(3, 14, generator=torch.Generator().manual_seed(1))
    return [(torch.randn(8, 6, 3) @ mixing).to(dtype) for _ in range(count)]


def error(model, teacher, x):
    with torch.no_grad():
        found, wanted = (each(x)["logits"].float().softmax(-1) for each in (model, teacher))
    return float((found - wanted).square().sum())


def state(model):
    return copy.deepcopy(model.state_dict())


def changed(model, before):
    return {key for key, each in model.state_dict().items() if not torch.equal(each, before[key])}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_it_recovers_the_teachers_outputs_and_trains_only_sparse_layers(dtype):
    model, teacher = pair(dtype)
    *batches, held_out = data(9, dtype)
    start, before, teacher_before = error(model, teacher, held_out), state(model), state(teacher)
    assert distill_(model, teacher, iter(batches), 60, learning_rate=0.1, progress=False) is model
    assert error(model, teacher, held_out) < start / 4
    names = "0.values", "0.bias", "3.values"
    assert changed(model, before) == {f"stages.{i}.{name}" for i in (0, 1) for name in names}
    assert not changed(teacher, teacher_before)
    assert all(each.grad is None for each in (*model.parameters(), *teacher.parameters()))


def test_one_rate_suits_weights_of_any_size():
    gains = []
    for scale in 1e-3, 1e3:
        torch.manual_seed(0)
        teacher = nn.Linear(14, 16, bias=False)
        teacher.weight.data *= scale
        model, (x,) = copy.deepcopy(teacher), data(1)
        sparsify_(model, block=4, sparsity=0.5)
        start = (model(x) - teacher(x)).norm()
        distill_(model, teacher, [x], 30, learning_rate=0.01, progress=False)
        gains.append(((model(x) - teacher(x)).norm() / start).item())
    assert gains[0] < 0.98
    assert gains[0] == pytest.approx(gains[1], rel=1e-3)


def test_hidden_states_teach_what_the_output_does_not_show():
    teacher, _ = pair()
    teacher.head.weight.data.zero_()
    model = copy.deepcopy(teacher)
    model.stages[0][3].values.data *= 0.5
    x, *batches = data()
    start = (model.stages[0](x) - teacher.stages[0](x)).norm()
    distill_(model, teacher, batches, 40, learning_rate=0.1, progress=False)
    assert (model.stages[0](x) - teacher.stages[0](x)).norm() < start / 2


def test_padding_teaches_nothing():
    results = []
    for filler in 0, 50:
        model, teacher = pair()
        mask = torch.arange(6) < torch.arange(8)[:, None]
        batches = [{"x": x.where(mask[..., None], filler), "attention_mask": mask} for x in data(2)]
        results.append(distill_(model, teacher, batches, 4, progress=False))
    assert not changed(results[0], state(results[1]))


def test_modes_stay_and_a_frozen_layer_sees_its_new_values():
    model, teacher = pair()
    (x,) = data(1)
    before = freeze_(model)(x)["logits"]
    with torch.inference_mode():
        distill_(model, teacher.train(), [x], 3, learning_rate=0.1, progress=False)
    assert (model.training, teacher.stages[0][2].training) == (False, True)
    assert not torch.allclose(model(x)["logits"], before)
    assert not any("forward" in vars(each) for each in (*model.modules(), *teacher.modules()))


def test_an_interruption_leaves_the_model_unchanged():
    model, teacher = pair()
    before = state(model)

    def batches():
        yield from data(3)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        distill_(model, teacher, batches(), 10, progress=False)
    assert not changed(model, before)


def test_progress_goes_to_stderr_unless_it_is_off(capsys):
    model, teacher = pair()
    distill_(model, teacher, data(1), 1, progress=False)
    assert capsys.readouterr() == ("", "")
    distill_(model, teacher, data(1), 1)
    out, err = capsys.readouterr()
    assert not out
    assert "Distilling" in err


def test_bad_input_names_its_cause():
    model, teacher = pair()
    (x,), before = data(1), state(model)
    for arguments, options, message in [
        ((teacher, model, [x]), {}, "no sparse layer"),
        ((model, model, [x]), {}, "shares sparse layers"),
        ((model, teacher, x), {}, "batches is a Tensor"),
        ((model, teacher, []), {}, "no batch"),
        ((model, teacher, iter([])), {}, "no batch"),
        ((model, teacher, ["text"]), {}, "a str without a tensor"),
        ((model, teacher, [x], -1), {}, "steps is -1"),
        ((model, teacher, [x]), {"learning_rate": 0}, "learning_rate is 0"),
        ((model, nn.Identity(), [x]), {}, r"\(8, 6, 5\).*\(8, 6, 14\)"),
        ((model, teacher, [x, x * torch.nan]), {}, "the loss became nan"),
    ]:
        with pytest.raises(tm.Error, match=message):
            distill_(*arguments, **options, progress=False)
    assert not changed(model, before)
