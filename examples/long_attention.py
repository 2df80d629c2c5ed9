"""Trains a small model on long sequences with block-sparse attention, and then decodes with it.

Each sequence starts with a secret code for its symbols. Every later token is a symbol, and the task
is to name its code. Only the global block reaches back that far, so the window alone can but guess.
"""

import argparse
import time

import torch
from torch import Tensor, nn

import tilemul as tm

SYMBOLS = 16
BLOCK = 64
HEADS = 4
DEPTH = 16


class Decoder(nn.Module):
    """One layer, whose query heads share one head of keys."""

    def __init__(self) -> None:
        super().__init__()
        width = HEADS * DEPTH
        self.symbols = nn.Embedding(SYMBOLS, width)
        self.codes = nn.Embedding(SYMBOLS + 1, width)
        self.project = nn.Linear(width, width + 2 * DEPTH)
        self.answer = nn.Linear(width, SYMBOLS)

    def split(self, tokens: Tensor) -> list[Tensor]:
        """q, k and v, as strided views of one projection."""
        x = self.project(self.symbols(tokens[..., 0]) + self.codes(tokens[..., 1]))
        heads: list[Tensor] = x.unflatten(-1, (-1, DEPTH)).transpose(1, 2).split([HEADS, 1, 1], 1)
        return heads

    def read(self, attended: Tensor) -> Tensor:
        scores: Tensor = self.answer(attended.transpose(1, 2).flatten(2))
        return scores

    def forward(self, tokens: Tensor, p: tm.Pattern) -> Tensor:
        q, k, v = self.split(tokens)
        return self.read(tm.attention(q, k, v, p, causal=True))


def make_task(batch: int, length: int) -> tuple[Tensor, Tensor]:
    """Tokens [batch, length, 2], each a symbol and its code or a blank, and the right codes."""
    secret = torch.rand(batch, SYMBOLS).argsort()
    symbols = torch.randint(SYMBOLS, (batch, length))
    symbols[:, :SYMBOLS] = torch.arange(SYMBOLS)
    codes = torch.full_like(symbols, SYMBOLS)
    codes[:, :SYMBOLS] = secret
    return torch.stack([symbols, codes], -1), secret.gather(1, symbols)


@torch.inference_mode()
def decode(model: Decoder, tokens: Tensor, p: tm.Pattern, count: int) -> Tensor:
    """The scores of the last `count` tokens, one at a time, against a cache."""
    start = tokens.shape[1] - count
    # Keys past the current length are never read, so the cache needs no clearing.
    keys, values = torch.empty(2, len(tokens), 1, tokens.shape[1], DEPTH)
    _, keys[:, :, :start], values[:, :, :start] = model.split(tokens[:, :start])
    scores = []
    for position in range(start, start + count):
        here = slice(position, position + 1)
        q, keys[:, :, here], values[:, :, here] = model.split(tokens[:, here])
        scores.append(
            model.read(tm.attention(q, keys, values, p, causal="end", key_lengths=position + 1))
        )
    return torch.cat(scores, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--length", type=int, default=8192, help="tokens in a sequence, at least 1024"
    )
    parser.add_argument("--steps", type=int, default=150)
    options = parser.parse_args()
    if options.length < 1024:
        parser.error("--length must be at least 1024")

    torch.manual_seed(0)
    window = tm.patterns.window(options.length, BLOCK, before=128, after=0)
    p = window | tm.patterns.global_tokens(options.length, BLOCK, SYMBOLS)
    print(f"{options.length} tokens, {p.density:.1%} of the blocks")
    model = Decoder()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    for step in range(1, options.steps + 1):
        tokens, answers = make_task(4, options.length)
        loss = nn.functional.cross_entropy(model(tokens, p).flatten(0, 1), answers.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 25 == 0:
            print(f"step {step}: loss {loss.item():.3f}")

    count = 256
    tokens, answers = make_task(4, options.length)
    decode(model, tokens, p, count)  # A warm-up, for the times below.
    for name, pattern in ("window and global block", p), ("window alone", window):
        start = time.perf_counter()
        scores = decode(model, tokens, pattern, count)
        microseconds = 1e6 * (time.perf_counter() - start) / count
        torch.testing.assert_close(scores, model(tokens, pattern)[:, -count:], atol=1e-3, rtol=1e-3)
        right = (scores.argmax(-1) == answers[:, -count:]).float().mean()
        print(f"decoding with the {name}: {right:.0%} right, {microseconds:.0f} us a step")


if __name__ == "__main__":
    main()
