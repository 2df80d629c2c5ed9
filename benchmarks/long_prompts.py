"""SmolLM2-135M on 8,192 tokens with PyTorch's, exact and sparse attention: speed and quality."""

import argparse
import random
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

import tilemul as tm
import tilemul.transformers
from layers import Figure, Turns
from tables import print_header, print_line

NAME = "HuggingFaceTB/SmolLM2-135M"
TOKENS = 8192
BLOCK = 64


def naive_attention(_module: Any, q: Tensor, k: Tensor, v: Tensor, *_: Any, **_options: Any) -> Any:
    """Every eighth query against each block's mean key, for three tenths of the blocks."""
    means = k.unflatten(2, (-1, BLOCK)).mean(3).repeat_interleave(q.shape[1] // k.shape[1], 1)
    scores = (q[:, :, 7::8] @ means.mT).float().unflatten(2, (-1, BLOCK // 8)) * q.shape[3] ** -0.5
    column = torch.arange(means.shape[2])
    row = column[:, None]
    shares = scores.masked_fill((column > row)[:, None], -torch.inf).softmax(-1).mean(3)
    shares = shares.masked_fill((column == 0) | (column == row) | (column == row - 1), 2)
    is_kept = column < (0.3 * (row + 1)).ceil().clamp(min=3)
    blocks = shares.argsort(-1, descending=True).where(is_kept, -1)
    return tm.attention(q, k, v, blocks=blocks, block=BLOCK, causal=True).transpose(1, 2), None


class Contest:
    def __init__(self, text: str, dtype: torch.dtype, pieces: int, keys: int) -> None:
        transformers.AttentionInterface.register("naive", naive_attention)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
        self.tokens = torch.tensor(self.tokenizer(text, verbose=False).input_ids)
        self.pieces, self.keys = pieces, keys
        load = partial(transformers.AutoModelForCausalLM.from_pretrained, NAME, dtype=dtype)
        names = "sdpa", "tilemul", "tilemul_sparse", "naive"
        self.models: dict[str, Any] = {name: load(attn_implementation=name) for name in names}
        # Weights at other addresses run at other speeds.
        weights = {key: each.clone() for key, each in self.models["sdpa"].state_dict().items()}
        for model in self.models.values():
            model.load_state_dict(weights, assign=True)

    def prompt(self) -> Iterator[Figure]:
        prompt = self.tokens[None, :TOKENS]
        names = "sdpa", "tilemul", "tilemul_sparse"
        turns = Turns(
            **{name: partial(self.models[name], prompt, logits_to_keep=1) for name in names}
        )
        for name, target in ("tilemul", "2"), ("tilemul_sparse", "3"):
            times = f"{turns.ms(name)} against {turns.ms('sdpa')}"
            yield (
                f"{name}: prompt speed over sdpa",
                f"{turns.ratio('sdpa', name):.2f} ({times})",
                target,
            )

    def decoding(self) -> Iterator[Figure]:
        def step(name: str, cache: Any) -> None:
            self.models[name](self.tokens[None, :1], cache=cache)
            cache.crop(-1)

        for length, target in (512, "1"), (TOKENS, "1.2"):
            cache = self.models["tilemul_sparse"](
                self.tokens[None, :length], logits_to_keep=1
            ).cache
            turns = Turns(**{name: partial(step, name, cache) for name in ("sdpa", "tilemul")})
            found = f"{turns.ratio('sdpa', 'tilemul'):.2f} ({turns.ms('tilemul')})"
            yield f"tilemul: decoding speed over sdpa, after {length:,} tokens", found, target

    def _perplexity(self, model: Any) -> float:
        losses = []
        for piece in self.tokens.split(TOKENS)[: self.pieces]:
            states = model.model(piece[None], use_cache=False)[0][0, :-1]
            for part, wanted in zip(states.split(256), piece[1:].split(256), strict=True):
                logits = model.lm_head(part).float()
                losses.append(torch.nn.functional.cross_entropy(logits, wanted, reduction="none"))
        return float(torch.cat(losses).mean().exp())

    def perplexity(self) -> Iterator[Figure]:
        found = {name: self._perplexity(model) for name, model in self.models.items()}
        for name, value in found.items():
            ratio = f"{value / found['sdpa']:.4f} ({value:.2f})"
            yield (
                f"{name}: perplexity over sdpa's",
                ratio,
                "1.02" if name == "tilemul_sparse" else "",
            )

    def _finds_key(self, model: Any, trial: int) -> bool:
        key = str(random.Random(trial).randrange(10_000, 100_000))
        note, question = (
            torch.tensor(self.tokenizer(text).input_ids)
            for text in (
                f" The pass key is {key}. Remember it. {key} is the pass key. ",
                # Without the last space, the model explains what a pass key is.
                "\nWhat is the pass key? The pass key is ",
            )
        )
        filler = self.tokens[trial * TOKENS :][: TOKENS - 100]
        place = len(filler) * (2 * trial + 1) // (2 * self.keys)
        prompt = torch.cat([filler[:place], note, filler[place:], question])[None]
        answer = model.generate(prompt, max_new_tokens=7, do_sample=False, pad_token_id=0)
        return key in self.tokenizer.decode(answer[0, prompt.shape[1] :])

    def pass_key(self) -> Iterator[Figure]:
        for name in "tilemul", "tilemul_sparse":
            found = [self._finds_key(self.models[name], trial) for trial in range(self.keys)]
            marks = "".join("+" if each else "-" for each in found)
            yield (
                f"{name}: pass keys found, by depth",
                f"{statistics.mean(found):.0%} ({marks})",
                "",
            )


def main() -> None:
    suites = ["prompt", "decoding", "perplexity", "pass_key"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="such as the test part of WikiText-2")
    parser.add_argument("--only", nargs="+", choices=suites, default=suites)
    parser.add_argument("--dtype", choices=["bfloat16", "float32"], default="bfloat16")
    parser.add_argument("--pieces", type=int, default=4, help="of 8,192 tokens, for the perplexity")
    parser.add_argument("--keys", type=int, default=10, help="pass keys, at evenly spread depths")
    given = parser.parse_args()
    text = given.text.read_text("utf-8-sig")
    contest = Contest(text, getattr(torch, given.dtype), given.pieces, given.keys)
    if len(contest.tokens) < TOKENS * max(given.pieces, given.keys):
        parser.error(f"the text has only {len(contest.tokens):,} tokens")
    print_header("case", "measured", "target")
    with torch.inference_mode():
        for name in given.only:
            for figure in getattr(contest, name)():
                print_line(*figure)


if __name__ == "__main__":
    main()
