"""A language model reads a long file with PyTorch's, exact and sparse attention.

Prints the time and the perplexity of each, and draws the blocks that sparse attention chose.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from matplotlib.figure import Figure
from torch import Tensor

import tilemul as tm
from tilemul.transformers import SPARSE_DEFAULTS

BLOCK = SPARSE_DEFAULTS["block"]


def read(model: Any, tokens: Tensor) -> tuple[float, float]:
    """The seconds that the model takes to read the tokens, and its perplexity on them."""
    model.base_model(tokens[None, :BLOCK])
    start = time.perf_counter()
    states = model.base_model(tokens[None])[0][0, :-1]
    seconds = time.perf_counter() - start
    # The logits of all tokens at once would take gigabytes.
    pieces = zip(states.split(256), tokens[1:].split(256), strict=True)
    head, loss = model.get_output_embeddings(), torch.nn.CrossEntropyLoss(reduction="none")
    losses = torch.cat([loss(head(piece).float(), wanted) for piece, wanted in pieces])
    return seconds, float(losses.mean().exp())


def chosen_blocks(model: Any, tokens: Tensor) -> Tensor:
    """Booleans, [layers, heads, query blocks, key blocks]."""
    found, count = [], -(-len(tokens) // BLOCK)
    settings = {name: SPARSE_DEFAULTS[name] for name in ("block", "keep", "threshold", "probes")}

    def attend(_module: Any, q: Tensor, k: Tensor, v: Tensor, _mask: None, **given: Any) -> Any:
        options: dict[str, Any] = {"causal": True, "scale": given.get("scaling")}
        blocks = tm.select_blocks(q, k, **settings, **options)
        # The lists are padded with -1, which lands in a spare first column that is then cut off.
        flags = torch.zeros(q.shape[1], count, count + 1, dtype=torch.bool)
        found.append(flags.scatter(2, blocks[0].long() + 1, True)[..., 1:])
        return tm.attention(q, k, v, blocks=blocks, block=BLOCK, **options).transpose(1, 2), None

    transformers.AttentionInterface.register("watched", attend)
    model.set_attn_implementation("watched")
    model.base_model(tokens[None])
    chosen = torch.stack(found)
    first_exact = (len(tokens) - SPARSE_DEFAULTS["last_tokens"]) // BLOCK
    chosen[:, :, first_exact:] = True
    return chosen.tril()


def draw(chosen: Tensor, path: Path) -> None:
    layers = torch.linspace(0, len(chosen) - 1, 3).round().int().tolist()
    heads = torch.linspace(0, chosen.shape[1] - 1, 4).round().int().tolist()
    figure = Figure((10, 8), layout="constrained")
    for row, layer in zip(figure.subplots(3, 4, sharex=True, sharey=True), layers, strict=True):
        for axes, head in zip(row, heads, strict=True):
            axes.imshow(chosen[layer, head], cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
            axes.set_title(f"layer {layer}, head {head}", size=10)
    figure.suptitle(f"Blocks of {BLOCK} tokens that sparse attention visits (dark)")
    figure.supxlabel("block of keys")
    figure.supylabel("block of queries")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="text in UTF-8")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--plot", type=Path, default=Path("blocks.png"))
    given = parser.parse_args()
    if given.plot.exists():
        parser.error(f"{given.plot} exists; name another file with --plot")
    try:
        text = given.file.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {given.file} as UTF-8: {error}")

    # Without dot products for bfloat16, PyTorch's other layers are faster in float32.
    is_fast = tm.info()["isa"] in ("amx", "avx512bf16")
    dtype = torch.bfloat16 if is_fast else torch.float32
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(given.model, dtype=dtype)
    tokenizer = transformers.AutoTokenizer.from_pretrained(given.model)
    most, least = model.config.max_position_embeddings, SPARSE_DEFAULTS["least_tokens"]
    tokens = torch.tensor(tokenizer(text, truncation=True, max_length=most).input_ids)
    if len(tokens) < least:
        parser.error(f"{len(tokens):,} tokens are too few: blocks are skipped from {least:,} on")

    print(f"{len(tokens):,} tokens in {dtype}\n{'attention':16}{'seconds':>8}{'perplexity':>12}")
    with torch.inference_mode():
        for name in "sdpa", "tilemul", "tilemul_sparse":
            model.set_attn_implementation(name)
            seconds, perplexity = read(model, tokens)
            print(f"{name:16}{seconds:8.1f}{perplexity:12.2f}", flush=True)
        chosen = chosen_blocks(model, tokens)
    draw(chosen, given.plot)
    share = chosen.sum() / torch.ones_like(chosen).tril().sum()
    print(f"Sparse attention visits {share:.0%} of the causal blocks; see {given.plot}.")


if __name__ == "__main__":
    main()
