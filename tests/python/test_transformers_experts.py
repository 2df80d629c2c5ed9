"""The experts implementation "tilemul" equals transformers' own eager one."""

import pytest

import tilemul as tm

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytest.importorskip("tilemul.transformers")
assert_close = torch.testing.assert_close

TOKENS = torch.arange(3, 23).view(2, 10)
TEXT = {"input_ids": TOKENS, "attention_mask": (TOKENS > 4).long()}
SIZES = {
    "vocab_size": 48,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "num_experts_per_tok": 2,
    # Large enough that the experts decide the tokens.
    "initializer_range": 0.2,
}
LOCAL = {"num_local_experts": 6}
QWEN = {"num_experts": 6, "moe_intermediate_size": 24}
ROUTED = {"n_routed_experts": 6, "moe_intermediate_size": 24, "n_group": 1, "topk_group": 1}
LATENT = {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 4, "qk_nope_head_dim": 4}
FAMILIES = {
    "mixtral": LOCAL,
    "qwen2_moe": QWEN | {"shared_expert_intermediate_size": 16},
    "qwen3_moe": QWEN,
    "olmoe": {"num_experts": 6},
    "gpt_oss": LOCAL | {"head_dim": 8},
    "deepseek_v3": ROUTED | LATENT | {"v_head_dim": 8, "first_k_dense_replace": 1},
    "granitemoe": LOCAL,
    "phimoe": LOCAL | {"router_jitter_noise": 0.01},
    # Without a gate.
    "nemotron_h": ROUTED
    | {
        "head_dim": 8,
        "layers_block_type": ["attention", "moe"],
        "moe_shared_expert_intermediate_size": 16,
    },
}


def model_of(family, dtype=torch.float32):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES | FAMILIES[family])
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("proj_bias"):
            torch.nn.init.normal_(parameter)
    return model


def experts_of(model):
    return next(each for each in model.modules() if hasattr(each, "has_gate"))


def by_each(model, action):
    """Ours, and then the eager one."""
    for name in "tilemul", "eager":
        model.set_experts_implementation(name)
        torch.manual_seed(1)
        yield action()


def is_ours(node, seen):
    if node is None or node in seen:
        return False
    seen.add(node)
    return "tilemul" in node.name() or any(is_ours(each, seen) for each, _ in node.next_functions)


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_gradients_and_generated_tokens_are_eagers(family):
    model = model_of(family)

    def train():
        model.train().zero_grad()
        result = model(**TEXT, labels=TOKENS, use_cache=False)
        result.loss.backward()
        gradients = {name: each.grad for name, each in model.named_parameters()}
        return is_ours(result.loss.grad_fn, set()), result.logits, gradients

    (ran_ours, *found), (ran_in_eager, *expected) = by_each(model, train)
    assert ran_ours
    assert not ran_in_eager
    assert_close(found, expected)

    model.eval()
    with torch.no_grad():
        assert_close(*by_each(model, lambda: model(**TEXT).logits))
    ours, eager = by_each(model, lambda: model.generate(**TEXT, max_new_tokens=5, do_sample=False))
    assert torch.equal(ours, eager)


def test_from_pretrained_takes_it_by_name(tmp_path):
    model = model_of("gpt_oss")
    model.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, experts_implementation="tilemul"
    )
    logits = loaded(**TEXT).logits
    assert is_ours(logits.grad_fn, set())
    model.set_experts_implementation("eager")
    assert_close(logits, model(**TEXT).logits)


def routed(count=12, experts=6, dtype=torch.float32):
    weights, choices = torch.rand(count, experts).topk(2)
    return torch.randn(count, 32).to(dtype), choices, weights


@pytest.mark.parametrize("under_autocast", [False, True])
@pytest.mark.parametrize("trains", [False, True])
def test_bfloat16_is_no_further_from_float32_than_eager(under_autocast, trains):
    model = model_of("mixtral").bfloat16().float().requires_grad_(trains)
    experts, (x, *routing) = experts_of(model), routed(200)
    x = x.bfloat16().float()
    exact = experts(x, *routing)
    if not under_autocast:
        model, x = model.bfloat16(), x.bfloat16()
    with torch.autocast("cpu", torch.bfloat16, enabled=under_autocast):
        ours, eager = by_each(model, lambda: experts(x, *routing))
    assert ours.dtype == eager.dtype
    assert (ours - exact).norm() <= 1.1 * (eager - exact).norm()


def test_it_compiles_into_one_graph():
    model = model_of("gpt_oss")
    model.set_experts_implementation("tilemul")
    experts, inputs = experts_of(model), routed()
    compiled = torch.compile(experts, backend="aot_eager", fullgraph=True)
    assert_close(compiled(*inputs), experts(*inputs))


def test_another_process_s_experts_and_no_tokens():
    model = model_of("gpt_oss")
    experts, (x, choices, weights) = experts_of(model), routed()
    is_local = torch.rand(choices.shape) < 0.7
    model.set_experts_implementation("eager")
    expected = experts(x, choices, weights * is_local)
    model.set_experts_implementation("tilemul")
    assert_close(experts(x, choices.where(is_local, experts.num_experts), weights), expected)
    for trains in True, False:
        assert experts.requires_grad_(trains)(x[:0], choices[:0], weights[:0]).shape == (0, 32)


def test_a_norm_after_each_expert():
    model = model_of("mixtral")
    experts, inputs = experts_of(model), routed()
    gains = torch.rand(experts.num_experts)
    model.set_experts_implementation("eager")
    expected = experts(*inputs[:2], inputs[2] * gains[inputs[1]])
    model.set_experts_implementation("tilemul")
    experts.has_post_expert_norm = True
    experts._apply_post_expert_norm = lambda rows, chosen: rows * gains[chosen, None]
    assert_close(experts(*inputs), expected)


def test_what_it_cannot_do_is_an_error():
    model = model_of("mixtral")
    model.set_experts_implementation("tilemul")
    experts, (x, choices, weights) = experts_of(model), routed()
    for shift in -6, 7:
        with pytest.raises(tm.ArgumentError, match="an expert outside 0 to 5"):
            experts(x, choices + shift, weights)
    with pytest.raises(tm.ShapeError, match=r"twice \[tokens, k\]"):
        experts(x, choices, torch.rand(12, 6))
    with pytest.raises(TypeError, match="capacity"):
        experts(x, choices, weights, capacity=3)
    experts.down_proj.data = experts.down_proj.data.to(torch.float8_e4m3fn)
    with pytest.raises(tm.DTypeError, match="float8"):
        experts(x, choices, weights)
