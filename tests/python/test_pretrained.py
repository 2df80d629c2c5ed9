"""Sparse and int8 models in transformers' and PEFT's own tools."""

import copy
import json
import pickle

import pytest

import tilemul as tm

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
layers = pytest.importorskip("tilemul.torch")
plugin = pytest.importorskip("tilemul.transformers")
safetensors = pytest.importorskip("safetensors.torch")
assert_close = torch.testing.assert_close

TOKENS = torch.arange(3, 23).view(2, 10)
SIZES = {"vocab_size": 48, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
SIZES |= {"intermediate_size": 40, "bos_token_id": 1, "eos_token_id": 2}
BERT, GPT2 = "BertForSequenceClassification", "GPT2LMHeadModel"
both_kinds = pytest.mark.parametrize("is_int8", [False, True], ids=["sparse", "int8"])


def make(family, is_int8, **options):
    torch.manual_seed(0)
    kind = getattr(transformers, family)
    model = kind(kind.config_class(**SIZES, **options)).eval()
    layers.sparsify_(model.base_model, 4, 0.5, optimizer=torch.optim.SGD(model.parameters()))
    return layers.quantize_(model) if is_int8 else model


@both_kinds
def test_shards_load_into_another_class_with_no_dense_weight(is_int8, tmp_path):
    model = make(BERT, is_int8)
    model.save_pretrained(tmp_path, max_shard_size="4KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 3
    shapes = set()

    class Watcher(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, _types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor) and not result.is_meta:
                shapes.add(result.shape)
            return result

    with Watcher():
        body = transformers.AutoModel.from_pretrained(tmp_path)
    assert shapes
    assert shapes.isdisjoint([(32, 32), (40, 32), (32, 40)])
    assert torch.equal(body(TOKENS)[0], model.bert(TOKENS)[0])
    body.save_pretrained(tmp_path / "body")
    again = type(model).from_pretrained(tmp_path / "body", num_labels=3)
    assert torch.equal(pickle.loads(pickle.dumps(again)).float().bert(TOKENS)[0], body(TOKENS)[0])


@both_kinds
def test_layers_that_are_stored_as_one_come_apart_again(is_int8, tmp_path):
    model = make("NomicBertModel", is_int8=False)
    layers.sparsify_(model, 4, 0.8, include="*.k_proj")
    (layers.quantize_(model) if is_int8 else model).save_pretrained(tmp_path)
    assert "encoder.layers.0.attn.Wqkv.values" in safetensors.load_file(
        tmp_path / "model.safetensors"
    )
    loaded = type(model).from_pretrained(tmp_path)
    loaded.init_weights()
    assert torch.equal(loaded(TOKENS)[0], model(TOKENS)[0])


def test_a_half_type_leaves_the_scales_alone(tmp_path):
    model = make(GPT2, is_int8=True)
    model.save_pretrained(tmp_path)
    half = type(model).from_pretrained(tmp_path, dtype=torch.bfloat16)
    assert torch.equal(half(TOKENS)[0], model.bfloat16()(TOKENS)[0])


def test_a_compressed_head_gives_way_only_when_asked(tmp_path):
    make(BERT, is_int8=True, num_labels=16).save_pretrained(tmp_path)
    kind = getattr(transformers, BERT)
    with pytest.raises(RuntimeError, match="mismatch"):
        kind.from_pretrained(tmp_path, num_labels=3)
    model = kind.from_pretrained(tmp_path, num_labels=3, ignore_mismatched_sizes=True)
    assert isinstance(model.bert.pooler.dense, layers.QuantizedLinear)
    assert model(TOKENS)[0].shape == (2, 3)


def test_a_part_without_a_config_loads_when_named(tmp_path):
    model = layers.densify_(make(BERT, is_int8=False))
    model.save_pretrained(tmp_path)
    with pytest.raises(tm.ArgumentError, match="no sparse or int8 layer"):
        type(model).from_pretrained(tmp_path, quantization_config=plugin.TilemulConfig())
    layers.quantize_(model.bert.pooler)
    model.save_pretrained(tmp_path)
    with pytest.raises(RuntimeError, match="mismatch"):
        type(model).from_pretrained(tmp_path)
    loaded = type(model).from_pretrained(tmp_path, quantization_config=plugin.TilemulConfig())
    assert torch.equal(loaded(TOKENS)[0], model(TOKENS)[0])


@pytest.mark.parametrize("entry", ["scales", "values", "indices", "indptr", "version"])
def test_a_damaged_or_newer_folder_is_refused(entry, tmp_path):
    model = make(BERT, is_int8=True)
    model.save_pretrained(tmp_path)
    if entry == "version":
        config = json.loads((tmp_path / "config.json").read_text())
        config["quantization_config"]["version"] = 2
        (tmp_path / "config.json").write_text(json.dumps(config))
    else:
        state = model.state_dict()
        del state[f"bert.pooler.dense.{entry}"]
        safetensors.save_file(state, tmp_path / "model.safetensors")
    with pytest.raises((tm.FileError, RuntimeError), match=entry.replace("indptr", "mismatch")):
        type(model).from_pretrained(tmp_path)


@both_kinds
@pytest.mark.parametrize("family", [BERT, GPT2])
def test_a_trainer_resumes_where_it_stopped(is_int8, family, tmp_path):
    pytest.importorskip("accelerate")
    make(family, is_int8).save_pretrained(tmp_path / "start")
    data = [{"input_ids": each, "labels": each if family == GPT2 else 1} for each in TOKENS]
    options = {"max_steps": 2, "save_steps": 1, "learning_rate": 0.01, "use_cpu": True}

    def trained(folder, checkpoint=None):
        model = getattr(transformers, family).from_pretrained(tmp_path / "start")
        arguments = transformers.TrainingArguments(tmp_path / folder, disable_tqdm=True, **options)
        transformers.Trainer(model, arguments, train_dataset=data).train(checkpoint)
        return model.eval()

    whole, resumed = trained("whole"), trained("resumed", str(tmp_path / "whole/checkpoint-1"))
    assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)
    half = type(whole).from_pretrained(tmp_path / "whole/checkpoint-1")
    assert not torch.allclose(half(TOKENS)[0], whole(TOKENS)[0])


@both_kinds
@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_lora_trains_comes_back_and_merges_into_dense_layers(is_int8, tmp_path):
    peft = pytest.importorskip("peft")
    make(GPT2, is_int8).save_pretrained(tmp_path / "base")
    base = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    config = peft.LoraConfig(target_modules=["c_attn", "c_proj"], task_type="CAUSAL_LM")
    model = peft.get_peft_model(base, config).eval()
    optimizer, losses = torch.optim.Adam(model.parameters(), 0.01), []
    for _ in range(8):
        optimizer.zero_grad()
        losses.append(model(TOKENS, labels=TOKENS).loss)
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] - 0.05
    assert all(each.grad.any() for each in model.parameters() if each.requires_grad)
    model.save_pretrained(tmp_path / "adapter")
    loaded = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter")
    assert torch.equal(loaded(TOKENS)[0], model(TOKENS)[0])
    with pytest.raises(tm.Error):
        copy.deepcopy(model).merge_and_unload()
    expected = layers.densify_(model)(TOKENS)[0]
    model.merge_and_unload().save_pretrained(tmp_path / "merged")
    assert "tilemul" not in (tmp_path / "merged/config.json").read_text()
    assert_close(type(base).from_pretrained(tmp_path / "merged")(TOKENS)[0], expected)


@pytest.mark.release
@both_kinds
def test_a_densified_model_exports_to_onnx(is_int8, tmp_path):
    import onnxruntime

    model = layers.densify_(layers.freeze_(make(BERT, is_int8), TOKENS))
    torch.onnx.export(model, (TOKENS,), tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    (logits,) = session.run(None, {"input_ids": TOKENS.numpy()})
    assert_close(torch.from_numpy(logits), model(TOKENS).logits)
