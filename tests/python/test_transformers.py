"""A pruned transformers model is its dense twin: the same model with those weights at zero."""

import copy
import pickle

import pytest

import tilemul as tm
from families import FAMILIES, WAVE
from forks import with_torch

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
layers = pytest.importorskip("tilemul.torch")
pytest.importorskip("tilemul.transformers")
assert_close = torch.testing.assert_close

every_family = pytest.mark.parametrize("family", FAMILIES)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    """From a checkpoint, so that the tensors lie where its file has them."""
    folder = tmp_path_factory.mktemp("checkpoints")

    def from_checkpoint(family, dtype=torch.float32):
        kind = getattr(transformers, family)
        if not (folder / family).exists():
            torch.manual_seed(0)
            kind(kind.config_class(**FAMILIES[family][0])).save_pretrained(folder / family)
        return kind.from_pretrained(folder / family, dtype=dtype)

    return from_checkpoint


def mask_of(layer, dense):
    mask = tm.BlockMatrix(layer.pattern, torch.ones_like(layer.values)).to_dense()
    return mask if isinstance(dense, torch.nn.Linear) else mask.T


def sparsify(model, *, searches=False):
    """Naming an optimiser spares the search of the process for others, which takes 0.1 s."""
    optimizer = None if searches else torch.optim.SGD(model.parameters())
    return layers.sparsify_(model, (4, 8), 0.5, optimizer=optimizer)


def prune(model, twin, **options):
    """Returns the twin's masks, by the names of its weights."""
    masks = {}
    for name in sparsify(model, **options):
        dense = twin.get_submodule(name)
        masks[f"{name}.weight"] = mask_of(model.get_submodule(name), dense)
        dense.weight.data = dense.weight.data * masks[f"{name}.weight"]
    return masks


def output(model, family):
    dtype = model.dtype
    inputs = {
        k: v.to(dtype) if v.is_floating_point() else v for k, v in FAMILIES[family][1].items()
    }
    return model(**inputs)[0]


def backward(model, family):
    y = output(model, family)
    (y.float() * torch.linspace(0, 99, y.numel()).sin().view(y.shape)).sum().backward()
    return y


def gradients(model, masks):
    """Of the twin, or of the sparse model under the twin's names and shapes."""
    found = {name: each.grad for name, each in model.named_parameters() if each.grad is not None}
    for name, mask in masks.items():
        layer = model.get_submodule(name.removesuffix(".weight"))
        if not isinstance(layer, layers.BlockSparseLinear):
            found[name] = found[name] * mask
            continue
        dense = tm.BlockMatrix(layer.pattern, found.pop(name.replace(".weight", ".values")))
        found[name] = (dense.T if hasattr(layer, "nf") else dense).to_dense()
    return found


@every_family
def test_outputs_and_gradients_are_the_twins(load, family):
    model, twin = load(family), load(family)
    masks = prune(model, twin)
    assert len(masks) >= 4
    assert_close(backward(model, family), backward(twin, family))
    assert_close(gradients(model, masks), gradients(twin, masks), atol=1e-4, rtol=1e-4)


@every_family
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_half_type_is_as_near_to_the_truth_as_the_twin(load, family, dtype):
    model, twin = load(family, dtype), load(family, dtype)
    masks = prune(model, twin)
    truth = copy.deepcopy(twin).float()
    outputs = [backward(each, family) for each in (model, twin, truth)]
    assert outputs[0].dtype == outputs[1].dtype
    found = [gradients(each, masks) for each in (model, twin, truth)]
    flat = [torch.cat([each[name].float().flatten() for name in found[2]]) for each in found]
    for ours, theirs, exact in outputs, flat:
        assert (ours - exact).norm() <= 2 * (theirs - exact).norm()


def resized(model):
    torch.manual_seed(0)
    model.resize_token_embeddings(56, mean_resizing=False)


def offloaded(model):
    pytest.importorskip("accelerate").cpu_offload(model, "cpu", offload_buffers=True)


def averaged(model):
    swa = torch.optim.swa_utils
    average = swa.AveragedModel(model, use_buffers=True, avg_fn=swa.get_ema_avg_fn(0.9999))
    for _ in range(2):
        average.update_parameters(model)
    return average.module


@every_family
def test_it_survives_what_people_do_next(load, family):
    model, twin = load(family), load(family)
    prune(model, twin)
    steps = [
        lambda m: m.tie_weights(),
        lambda m: m.init_weights(),
        copy.deepcopy,
        lambda m: pickle.loads(pickle.dumps(m)),
        lambda m: m.half().float(),
        *([resized] if "input_ids" in FAMILIES[family][1] else []),
        # Other families' integer buffers do not survive an average themselves.
        *([averaged] if all(each.is_floating_point() for each in twin.buffers()) else []),
        # These read layers without calling them, so that even the twin's are never brought back.
        *([] if family.startswith(("Bloom", "Mamba")) else [offloaded]),
    ]
    for step in steps:
        model, twin = step(model) or model, step(twin) or twin
        assert_close(output(model, family), output(twin, family), msg=lambda m, s=step: f"{s}: {m}")


@pytest.mark.parametrize(
    "family", [name for name in FAMILIES if name.endswith(("CausalLM", "Generation", "HeadModel"))]
)
def test_it_generates_what_the_twin_does(load, family):
    model, twin = load(family), load(family)
    prune(model, twin)
    prompt = dict([next(iter(FAMILIES[family][1].items()))])
    texts = [each.generate(**prompt, max_new_tokens=4) for each in (layers.freeze_(model), twin)]
    assert_close(*texts)


@every_family
def test_an_earlier_optimiser_trains_it_with_checkpointing(load, family):
    model, twin = load(family), load(family)
    optimizers = [torch.optim.SGD(each.parameters(), 1e-4, momentum=0.9) for each in (model, twin)]
    masks = {}
    for step in range(3):
        for each, optimizer in zip((model, twin), optimizers, strict=True):
            torch.manual_seed(step)
            each.gradient_checkpointing_enable()
            optimizer.zero_grad()
            backward(each.train(), family)
            optimizer.step()
        masks = masks or prune(model, twin, searches=True)
        for name, mask in masks.items():
            twin.get_parameter(name).data *= mask
    assert_close(output(model.eval(), family), output(twin.eval(), family), atol=1e-4, rtol=1e-4)


@every_family
def test_a_saved_model_comes_back_with_its_sparse_and_int8_layers(load, family, tmp_path):
    model = load(family)
    layers.quantize_(model, exclude=sparsify(model)[1::2])
    layers.save_model(model, tmp_path / "m.safetensors")
    loaded = layers.load_model(load(family), tmp_path / "m.safetensors")
    assert torch.equal(output(loaded, family), output(model, family))
    model.save_pretrained(tmp_path / "folder")
    loaded = type(model).from_pretrained(tmp_path / "folder")
    assert torch.equal(output(loaded, family), output(model, family))


def test_a_process_without_tilemul_refuses_the_folder(load, tmp_path):
    model = load("GPT2LMHeadModel")
    layers.sparsify_(model, 4, 0.5)
    layers.quantize_(model).save_pretrained(tmp_path)
    script = "import transformers; transformers.AutoModel.from_pretrained('.'); print('loaded')"
    result = with_torch.run(
        "-c", script, cwd=tmp_path, imports=["transformers.models.gpt2.modeling_gpt2"]
    )
    assert result.stdout == ""
    assert "mismatch" in result.stderr


def test_a_parent_that_reads_a_weights_type_compiles(load):
    family = "T5ForConditionalGeneration"
    model = load(family, torch.float16)
    layers.sparsify_(model, 4, 0.5)
    block, x = model.encoder.block[0].layer[1], WAVE.view(12, 32).half()
    assert block.DenseReluDense.wo.values.dtype == torch.float32
    assert_close(torch.compile(block, fullgraph=True, backend="aot_eager")(x), block(x))


@pytest.mark.parametrize("family", ["GPT2LMHeadModel", "LlamaForCausalLM"])
@pytest.mark.parametrize("prunes_first", [False, True])
@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_adapters_stay_dense_and_train_on_sparse_layers(load, family, prunes_first):
    peft = pytest.importorskip("peft")

    def adapted(model):
        torch.manual_seed(0)
        targets = ["c_proj"] if "GPT2" in family else ["q_proj", "down_proj"]
        config = peft.LoraConfig(
            r=16, target_modules=targets, init_lora_weights=False, use_dora=True
        )
        return peft.get_peft_model(model, config)

    model, twin = load(family), load(family)
    if prunes_first:
        prune(model, twin)
    model, twin = adapted(model), adapted(twin)
    if not prunes_first:
        names = list(prune(model, twin))
        assert any("base_layer" in name for name in names)
        assert not any("lora" in name for name in names)
    expected = backward(twin, family)
    assert_close(backward(model, family), expected)
    assert_close(gradients(model, {}), gradients(twin, {}), atol=1e-4, rtol=1e-4)
    with pytest.raises(tm.PatternError, match="has none"):
        model.merge_and_unload()
    assert_close(output(model, family), expected)
