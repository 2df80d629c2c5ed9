"""Tiny models of many families of transformers, and an input for each."""

import pytest

torch = pytest.importorskip("torch")

TOKENS = torch.arange(3, 23).view(2, 10)
TEXT = {"input_ids": TOKENS, "attention_mask": (TOKENS < 21).long()}
TWO_TEXTS = TEXT | {"decoder_input_ids": TOKENS[:, :6]}
WAVE = torch.linspace(0, 99, 2 * 3 * 8 * 8).cos()
IMAGE = {"pixel_values": WAVE.view(2, 3, 8, 8)}
SOUND = {"input_features": WAVE.view(2, 8, 24), "decoder_input_ids": TOKENS[:, :6]}

IDS = {"vocab_size": 48, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
SIZES = IDS | {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
WIDE = SIZES | {"intermediate_size": 40}
GROUPED = WIDE | {"num_key_value_heads": 2}
HALVES = IDS | {"d_model": 32, "decoder_start_token_id": 1}
HALVES |= {
    f"{half}_{name}": size
    for half in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 4, "ffn_dim": 40}.items()
}
T5 = IDS | {"d_model": 32, "d_kv": 8, "d_ff": 40, "num_layers": 1, "num_heads": 4}
FAMILIES = {
    "BertForMaskedLM": (WIDE, TEXT),
    "DistilBertForSequenceClassification": (SIZES | {"hidden_dim": 40}, TEXT),
    "DebertaV2Model": (WIDE, TEXT),
    "GPT2LMHeadModel": (SIZES, TEXT),
    "LlamaForCausalLM": (GROUPED, TEXT),
    "Qwen2ForCausalLM": (GROUPED, TEXT),
    "GPTNeoXForCausalLM": (WIDE, TEXT),
    "BloomForCausalLM": (SIZES | {"pretraining_tp": 2, "slow_but_exact": True}, TEXT),
    "FalconForCausalLM": (SIZES, TEXT),
    "MixtralForCausalLM": (GROUPED | {"num_local_experts": 3}, TEXT),
    "MambaForCausalLM": (IDS | {"hidden_size": 32, "num_hidden_layers": 1}, TEXT),
    "T5ForConditionalGeneration": (T5 | {"decoder_start_token_id": 1}, TWO_TEXTS),
    "BartForConditionalGeneration": (HALVES, TWO_TEXTS),
    "ViTForImageClassification": (WIDE | {"image_size": 8, "patch_size": 4}, IMAGE),
    "WhisperForConditionalGeneration": (
        HALVES | {"num_mel_bins": 8, "max_source_positions": 12, "begin_suppress_tokens": None},
        SOUND,
    ),
}
