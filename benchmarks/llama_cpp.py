"""A model of Llama's architecture in llama.cpp's own format and programs."""

import json
import re
import subprocess
from pathlib import Path
from typing import Any

import tilemul as tm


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
    """In Q8_0. `programs` is llama.cpp's folder, and the converted model stays in `folder`."""

    def __init__(self, programs: Path, model: Any, tokenizer: Any, folder: Path) -> None:
        self._programs = programs
        self.exact, self.rounded = folder / "float32.gguf", folder / "q8_0.gguf"
        if not self.rounded.exists():
            folder.mkdir(parents=True, exist_ok=True)
            _write(model, tokenizer, self.exact)
            self._run("llama-quantize", self.exact, self.rounded, "Q8_0")

    def _run(self, program: str, *arguments: object) -> subprocess.CompletedProcess[str]:
        command = [str(each) for each in (self._programs / program, *arguments)]
        return subprocess.run(command, capture_output=True, text=True, errors="replace", check=True)

    def seconds(self, prompt: int, decoded: int, cached: int = 0) -> float:
        """With the faster of its two attentions."""
        sizes = "-p", prompt, "-n", decoded, "-d", cached, "-t", tm.info()["threads"]
        done = self._run(
            "llama-bench", "-m", self.rounded, *sizes, "-fa", "0,1", "-r", 2, "-o", "json"
        )
        return 1e-9 * float(min(min(each["samples_ns"]) for each in json.loads(done.stdout)))

    def perplexity_ratio(self, text: Path, windows: int) -> float:
        """Over that in float32, by its own program, on the first windows' second halves."""

        def perplexity(path: Path) -> float:
            done = self._run(
                "llama-perplexity", "-m", path, "-f", text, "-c", 512, "--chunks", windows
            )
            return float(re.findall(r"PPL = ([\d.]+)", done.stdout + done.stderr)[-1])

        return perplexity(self.rounded) / perplexity(self.exact)
