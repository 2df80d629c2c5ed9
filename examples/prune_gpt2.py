"""Prunes a pretrained GPT-2 by blocks, fine-tunes it, and compares it with the dense model.

Needs `tilemul[torch]` and `transformers`. The model is downloaded on first use.
"""

import argparse
import pydoc_data.topics
import statistics
import sys
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

import tilemul as tm
from tilemul.cli.timing import median_seconds, take_turns
from tilemul.torch import save_model, sparsify_

TOKENS = 128
BATCH = 4
MOST_HELD_OUT = 32


def read_sequences(path: Path | None, model_name: str) -> tuple[Tensor, Tensor]:
    """Those to train on, and the last tenth to test on."""
    if path is None:
        # Python's own help, without the paragraphs that several topics repeat.
        paragraphs = "\n\n".join(pydoc_data.topics.topics.values()).split("\n\n")
        text = "\n".join(dict.fromkeys(" ".join(each.split()) for each in paragraphs))
    else:
        text = path.read_text(encoding="utf-8-sig")
    tokens = AutoTokenizer.from_pretrained(model_name)(text, verbose=False)["input_ids"]
    count = len(tokens) // TOKENS
    if count < 10:
        sys.exit(f"{path} has {len(tokens)} tokens; it needs at least {10 * TOKENS}")
    sequences = torch.tensor(tokens[: count * TOKENS]).view(count, TOKENS)
    return sequences[: -(count // 10)], sequences[-(count // 10) :][:MOST_HELD_OUT]


@torch.no_grad()
def held_out_loss(model: Any, sequences: Tensor) -> float:
    model.eval()
    return statistics.fmean(model(each, labels=each).loss.item() for each in sequences.split(1))


def tune(model: Any, sequences: Tensor, steps: int, block: int, sparsity: float | None) -> None:
    """With a sparsity, prunes in ever smaller steps during the first half."""
    torch.manual_seed(0)
    # The embedding is also the output layer. It stays dense, and is too slow to learn.
    model.get_input_embeddings().requires_grad_(False)
    optimizer = torch.optim.AdamW(
        [each for each in model.parameters() if each.requires_grad], lr=2e-4, fused=True
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(1, 3 * (1 - step / steps))
    )
    half = steps // 2
    model.train()
    for step in range(steps):
        if sparsity is not None and (step == half or (step < half and step % 5 == 0)):
            share = 1 - (1 - (step + 1) / (half + 1)) ** 3
            sparsify_(model, block, sparsity * share, optimizer=optimizer)
        batch = sequences[torch.randint(len(sequences), (BATCH,))]
        loss = model(batch, labels=batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        if (step + 1) % 20 == 0:
            print(f"step {step + 1} of {steps}: loss {loss.item():.3f}", file=sys.stderr)


def megabytes(model: Any) -> float:
    return float(sum(each.nbytes for each in (*model.parameters(), *model.buffers())) / 1e6)


@torch.inference_mode()
def compare(models: dict[str, Any], held_out: Tensor) -> None:
    losses = {name: held_out_loss(model, held_out) for name, model in models.items()}
    prompts = held_out[:BATCH]
    # Reading prompts, up to the scores of the next token.
    runs = {name: partial(model, prompts, logits_to_keep=1) for name, model in models.items()}
    seconds = take_turns(
        {name: partial(median_seconds, run, 0.5) for name, run in runs.items()}, 5, 60
    )
    print(f"{'model':14}{'held-out loss':>15}{'MB':>8}{'prompt tokens/s':>18}")
    for name, model in models.items():
        rate = prompts.numel() / statistics.median(seconds[name])
        print(f"{name:14}{losses[name]:15.3f}{megabytes(model):8.0f}{rate:18.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", type=Path, help="UTF-8; by default Python's help topics")
    parser.add_argument(
        "--model", default="distilbert/distilgpt2", help="a name on the hub, or a folder"
    )
    parser.add_argument("--block", type=int, default=32)
    parser.add_argument("--sparsity", type=float, default=0.5)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument(
        "--tune-dense", action="store_true", help="also tune the dense model: the fair peer"
    )
    parser.add_argument("--save", type=Path, help="a .safetensors file for the tuned model")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")

    try:
        training, held_out = read_sequences(options.text, options.model)
        load = partial(AutoModelForCausalLM.from_pretrained, options.model)
        models = {name: load() for name in ("dense", "pruned", "pruned, tuned")}
        sparsify_(models["pruned"], options.block, options.sparsity)
        tune(models["pruned, tuned"], training, options.steps, options.block, options.sparsity)
        if options.tune_dense:
            models["dense, tuned"] = load()
            tune(models["dense, tuned"], training, options.steps, options.block, None)
        compare(models, held_out)
        if options.save:
            save_model(models["pruned, tuned"], options.save)
    except UnicodeDecodeError as error:
        sys.exit(f"{options.text} is not UTF-8: {error}")
    except (OSError, tm.Error) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
