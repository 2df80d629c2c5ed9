"""A model of Llama's architecture in llama.cpp, as `make bench-models` builds it for this CPU."""

import ctypes
import json
import os
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import tilemul as tm
from tilemul.cli import timing


def _interleaved(weight: Any, heads: int) -> Any:
    """llama.cpp rotates neighbouring channels, where transformers pairs a head's two halves."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def _write(model: Any, tokenizer: Any, path: Path) -> None:
    import gguf

    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    pieces = json.loads(tokenizer.backend_tokenizer.to_str())["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(pieces["vocab"], key=pieces["vocab"].get))
    writer.add_token_merges([" ".join(pair) for pair in pieces["merges"]])
    writer.add_bos_token_id(config.bos_token_id)
    writer.add_eos_token_id(config.eos_token_id)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    for name, parameter in model.named_parameters():
        weight = parameter.detach().numpy()
        if count := heads.get(name.split(".")[-2]):
            weight = _interleaved(weight, count)
        writer.add_tensor(f"{names.get_name(name.removesuffix('.weight'))}.weight", weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class LlamaCpp:
    """In Q8_0. `source` is llama-cpp-python's folder, and the converted model stays in `folder`.

    Each time is that of the faster of its two attentions.
    """

    def __init__(
        self, source: Path, model: Any, tokenizer: Any, folder: Path, context: int
    ) -> None:
        os.environ["LLAMA_CPP_LIB_PATH"] = str(source / "native" / "bin")
        sys.path.append(str(source))
        import llama_cpp

        if not (path := folder / "q8_0.gguf").exists():
            folder.mkdir(parents=True, exist_ok=True)
            _write(model, tokenizer, exact := folder / "float32.gguf")
            options = llama_cpp.llama_model_quantize_default_params()
            options.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q8_0
            if llama_cpp.llama_model_quantize(bytes(exact), bytes(path), ctypes.byref(options)):
                path.unlink(missing_ok=True)
                raise RuntimeError(f"llama.cpp cannot quantise {exact}")
            exact.unlink()
        threads = dict.fromkeys(("n_threads", "n_threads_batch"), tm.info()["threads"])
        self._load = partial(llama_cpp.Llama, str(path), n_ctx=context, verbose=False, **threads)
        self._engines = [self._load(flash_attn=each) for each in (False, True)]
        self.features = llama_cpp.llama_print_system_info().decode()

    def prompt_seconds(self, tokens: Tensor) -> float:
        def run(engine: Any) -> None:
            engine.reset()
            engine.eval(tokens.tolist())

        return min(timing.median_seconds(partial(run, each), 0.3) for each in self._engines)

    def decoding_seconds(self, cached: Tensor, decoded: Tensor) -> float:
        def seconds(engine: Any) -> float:
            engine.reset()
            engine.eval(cached[:-1].tolist())
            engine.eval(cached[-1:].tolist())
            start = time.perf_counter()
            for token in decoded.tolist():
                engine.eval([token])
            return time.perf_counter() - start

        return min(map(seconds, self._engines))

    def perplexity(self, windows: Tensor) -> float:
        engine, losses = self._load(logits_all=True), []
        for each in windows:
            engine.reset()
            engine.eval(each.tolist())
            logits = torch.from_numpy(engine.scores[: len(each) - 1])
            losses.append(torch.nn.functional.cross_entropy(logits, each[1:]))
        return float(torch.stack(losses).mean().exp())
