"""With our attention, a transformers model equals its eager twin."""

import copy

import pytest

import tilemul as tm
from families import FAMILIES, GROUPED, TEXT, WIDE

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
plugin = pytest.importorskip("tilemul.transformers")

WINDOWED = GROUPED | {"sliding_window": 4, "head_dim": 8}
MORE = {
    "MistralForCausalLM": WINDOWED,
    "Gemma2ForCausalLM": WINDOWED | {"attn_logit_softcapping": 0.3},
    "GptOssForCausalLM": WINDOWED | {"num_local_experts": 2, "num_experts_per_tok": 1},
    "Llama4ForCausalLM": GROUPED
    | {"attention_chunk_size": 4, "head_dim": 8, "moe_layers": [], "intermediate_size_mlp": 40},
    "ModernBertForMaskedLM": WIDE | {"local_attention": 4, "cls_token_id": 1, "sep_token_id": 2},
}
MODELS = FAMILIES | {name: (sizes, TEXT) for name, sizes in MORE.items()}
DECODERS = [name for name in MODELS if "Causal" in name or "LMHead" in name]
# These have attention of their own, or none, and transformers keeps it.
OWN = {"DebertaV2Model", "BloomForCausalLM", "MambaForCausalLM"}
PLACES = torch.arange(10)
PADDINGS = {
    "none": PLACES.expand(2, 10) >= 0,
    "right": torch.tensor([[10], [7]]) > PLACES,
    "left": torch.tensor([[3], [0]]) <= PLACES,
    "holes": torch.tensor([[2], [5]]) != PLACES,
}


def assert_close(found, wanted):
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)


def twins(family, name="tilemul", **options):
    kind = getattr(transformers, family)
    torch.manual_seed(0)
    config = kind.config_class(**MODELS[family][0] | options, attn_implementation="eager")
    eager = kind(config).eval()
    # With the usual small weights, all keys would get about the same attention.
    for weight in eager.parameters():
        weight.data.normal_(0, 0.25) if weight.dim() > 1 else None
    ours = copy.deepcopy(eager)
    ours.set_attn_implementation(name)
    return ours, eager


@pytest.fixture
def calls(monkeypatch):
    """The options of each call of our attention."""
    from tilemul._torch_ops import functions

    found, attention = [], functions.attention
    monkeypatch.setattr(
        functions,
        "attention",
        lambda *x, **options: found.append(options) or attention(*x, **options),
    )
    return found


def output_and_gradients(model, inputs):
    y = model(**inputs)[0]
    if "attention_mask" in inputs and y.shape[:2] == inputs["attention_mask"].shape:
        y = y[inputs["attention_mask"].bool()]
    loss = (y * torch.linspace(0, 99, y.numel()).sin().view(y.shape)).mean()
    trained = [each for each in model.parameters() if each.requires_grad]
    return y, torch.autograd.grad(loss, trained, allow_unused=True)


@pytest.mark.parametrize("family", MODELS)
def test_outputs_and_gradients_with_any_padding(family, calls):
    ours, eager = twins(family)
    inputs = MODELS[family][1]
    for name, is_token in PADDINGS.items():
        if "attention_mask" in inputs and not (name == "left" and "Classification" in family):
            inputs = inputs | {"attention_mask": is_token.long()}
        elif name != "none":
            continue
        assert_close(output_and_gradients(ours, inputs), output_and_gradients(eager, inputs))
    assert bool(calls) == (family not in OWN)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize(
    "family", [*sorted(set(DECODERS) - OWN), *(f for f in MODELS if "Generation" in f)]
)
def test_generate(family, cache):
    inputs = {k: v for k, v in MODELS[family][1].items() if k != "decoder_input_ids"}
    if "attention_mask" in inputs:
        inputs["attention_mask"] = PADDINGS["left"].long()
    options = {"max_new_tokens": 4, "min_new_tokens": 4, "do_sample": False, "output_logits": True}
    options |= {"cache_implementation": cache, "return_dict_in_generate": True}
    assert_close(*(model.generate(**inputs, **options).logits for model in twins(family)))


@pytest.mark.parametrize("family", ["LlamaForCausalLM", "MistralForCausalLM"])
def test_a_prompt_in_pieces_and_packed_sequences_need_no_dense_mask(family, calls):
    ours, eager = twins(family)
    tokens = TEXT["input_ids"]
    cache = transformers.DynamicCache(config=ours.config)
    pieces = [ours(piece, cache=cache).logits for piece in tokens.split([5, 1, 4], 1)]
    assert_close(torch.cat(pieces, 1), eager(tokens).logits)
    positions = torch.tensor([[0, 1, 2, 3, 4, 5, 0, 1, 0, 1], [0, 1, 0, 1, 2, 3, 4, 5, 6, 7]])
    inputs = {"input_ids": tokens, "position_ids": positions, "use_cache": False}
    assert_close(output_and_gradients(ours, inputs), output_and_gradients(eager, inputs))
    ours(tokens, attention_mask=PADDINGS["left"])
    assert all(each["mask"] is None for each in calls)


def test_a_flattening_collator_keeps_its_texts_apart():
    ours, eager = twins("LlamaForCausalLM")
    texts = [{"input_ids": [5, 6, 7]}, {"input_ids": [8, 9, 10, 11]}]
    batch = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True)(texts)
    apart = [eager(torch.tensor([text["input_ids"]])).logits for text in texts]
    assert_close(ours(**batch).logits, torch.cat(apart, 1))


def test_a_mask_of_the_callers_own():
    ours, eager = twins("LlamaForCausalLM")
    sees = (torch.rand(2, 1, 10, 10) < 0.5) | torch.eye(10, dtype=torch.bool)
    terms = torch.where(sees, torch.randn(sees.shape), torch.finfo().min)
    assert_close(*(m(TEXT["input_ids"], attention_mask=terms).logits for m in (ours, eager)))


def test_a_model_that_reads_the_mask_itself_gets_that_of_eager_attention(tmp_path):
    _, eager = twins("BloomForCausalLM")
    eager.save_pretrained(tmp_path)
    ours = type(eager).from_pretrained(tmp_path, attn_implementation="tilemul")
    assert_close(ours(**TEXT).logits, eager(**TEXT).logits)


def test_dropout_applies_in_training_alone():
    ours, _ = twins("LlamaForCausalLM", attention_dropout=0.5)
    assert torch.equal(ours(**TEXT).logits, ours(**TEXT).logits)
    ours.train()
    assert not torch.equal(ours(**TEXT).logits, ours(**TEXT).logits)


def test_a_compiled_model_is_one_graph():
    ours, eager = twins("LlamaForCausalLM", num_hidden_layers=1)
    compiled = torch.compile(ours, fullgraph=True, backend="eager")
    assert_close(compiled(**TEXT).logits, eager(**TEXT).logits)


@pytest.mark.parametrize("name", ["output_attentions", "head_mask", "indices"])
def test_an_argument_that_is_not_supported_is_an_error(name):
    ours, _ = twins("LlamaForCausalLM")
    with pytest.raises(tm.ArgumentError, match=f"does not support the argument '{name}'"):
        ours(**TEXT, **{name: True})


def test_sparse_attention_selects_in_long_prompts_alone(calls):
    ours, eager = twins("LlamaForCausalLM", "tilemul_sparse")
    tokens = torch.randint(3, 48, (2, 200))
    is_token = torch.arange(200) >= torch.tensor([[0], [37]])
    inputs = {"input_ids": tokens, "attention_mask": is_token.long()}
    wanted = output_and_gradients(eager, inputs)
    assert_close(output_and_gradients(ours, inputs), wanted)
    assert not any("blocks" in each for each in calls)

    ours.config.tilemul_sparse = {"least_tokens": 100, "block": 8, "keep": 1.0, "threshold": 0}
    ours.config.tilemul_sparse["last_tokens"] = 20
    assert_close(output_and_gradients(ours, inputs), wanted)
    ours.config.tilemul_sparse["keep"] = 4
    found = ours(**inputs)
    assert calls[-2]["blocks"].shape == (2, 4, 23, 4)
    assert "blocks" not in calls[-1]
    assert_close(found.logits[0, :32], wanted[0][:32])
    assert not torch.allclose(found.logits[is_token], wanted[0], atol=1e-2)
    calls.clear()
    ours(tokens[:, :1], cache=found.cache)
    assert [each.get("blocks") for each in calls] == [None] * 2

    ours.config.tilemul_sparse = {"kept": 0.5}
    with pytest.raises(tm.ArgumentError, match="unknown option 'kept'"):
        ours(**inputs)
