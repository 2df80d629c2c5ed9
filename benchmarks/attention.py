"""Attention with block lists, in float32 and bfloat16, and its memory up to 131,072 tokens."""

import argparse
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

import tilemul as tm
from layers import Figure, Turns
from memory import resident_bytes
from tables import print_header, print_line

TYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}


def check(found: Tensor, wanted: Tensor) -> None:
    """The tolerance allows for rounded weights and results, with values up to about 4."""
    torch.testing.assert_close(
        found, wanted, rtol=0, atol=max(1e-5, 8 * torch.finfo(found.dtype).eps)
    )


def lists_of(p: tm.Pattern) -> Tensor:
    rows = torch.tensor(p.indices, dtype=torch.int32).tensor_split(p.indptr[1:-1].tolist())
    return torch.nn.utils.rnn.pad_sequence(list(rows), True, -1)[None, None]


def kernels() -> Iterator[Figure]:
    p = tm.patterns.bigbird(4096, 64, random_blocks=2)
    q, k, v = torch.randn(3, 1, 12, 4096, 64).bfloat16()
    floats, halves = (q.float(), k.float(), v.float()), (q, k, v)
    by_pattern = partial(tm.attention, *floats, p)
    by_lists = partial(tm.attention, *floats, blocks=lists_of(p), block=64)
    in_halves = partial(tm.attention, *halves, p)
    assert torch.equal(by_lists(), by_pattern())
    check(in_halves(), by_pattern().bfloat16())
    turns = Turns(pattern=by_pattern, lists=by_lists, halves=in_halves)
    share = turns.share("pattern", 4e-9 * 12 * p.num_blocks * 64**3)
    case = f"12x4096x64, {p.density:.1%} of the blocks of 64"
    yield f"{case}: share of the limit in float32", f"{share:.0%} ({turns.ms('pattern')})", "65%"
    yield (
        "the same: speed of bfloat16 over float32",
        f"{turns.ratio('pattern', 'halves'):.2f}",
        "1.6",
    )
    yield (
        "the same: speed of lists over a Pattern",
        f"{turns.ratio('pattern', 'lists'):.2f}",
        "0.97",
    )
    for name, inputs in zip(TYPES, (floats, halves), strict=True):
        patterns = {
            str(side): tm.Pattern.random((4096, 4096), side, 0.125) for side in (64, 32, 16)
        }
        turns = Turns(**{side: partial(tm.attention, *inputs, p) for side, p in patterns.items()})
        ratios = ", ".join(f"{turns.ratio(side, '64'):.2f}" for side in ("32", "16"))
        yield f"12.5% at random, {name}: time of blocks of 32 and 16 over 64", ratios, ""


def causal() -> Iterator[Figure]:
    for name, dtype in TYPES.items():
        q, (k, v) = torch.randn(1, 9, 8192, 64).to(dtype), torch.randn(2, 1, 3, 8192, 64).to(dtype)
        exact = partial(tm.attention, q, k, v, causal=True)
        dense = partial(scaled_dot_product_attention, q, k, v, is_causal=True, enable_gqa=True)
        check(exact(), dense())
        select = partial(tm.select_blocks, q, k, causal=True)
        sparse = partial(exact, blocks=select(), block=64)
        turns = Turns(exact=exact, dense=dense, select=select, sparse=sparse)
        case = f"9 heads on 3, 8,192 tokens, causal, {name}: speed over SDPA"
        yield case, f"{turns.ratio('dense', 'exact'):.2f} ({turns.ms('exact')})", ""
        yield "the same, a quarter of the blocks", f"{turns.ratio('dense', 'sparse'):.2f}", ""
        yield "choosing them, over that attention", f"{turns.ratio('select', 'sparse'):.0%}", "10%"


def peak_bytes(tokens: int) -> int:
    """The peak memory of choosing blocks, attention and its gradients, operands included."""

    def step(length: int) -> None:
        q, k, v = (
            torch.randn(1, 2, length, 64, dtype=torch.bfloat16).requires_grad_() for _ in "qkv"
        )
        blocks = tm.select_blocks(q, k, keep=16, causal=True)
        packed = [0, length // 2, length]
        y = tm.attention(
            q, k, v, blocks=blocks, block=64, causal=True, sequences=packed, dropout=0.1
        )
        torch.autograd.grad(y, (q, k, v), y)

    step(64)
    before = resident_bytes("VmRSS")
    step(tokens)
    return resident_bytes("VmHWM") - before


def memory() -> Iterator[Figure]:
    context, lengths = multiprocessing.get_context("spawn"), (8192, 32768, 131072)
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for tokens, size in zip(lengths, pool.map(peak_bytes, lengths), strict=True):
            case = f"16 blocks a row chosen, forward and backward, 2 heads, {tokens:,} tokens"
            yield (
                f"{case}: peak bytes a token",
                f"{size // tokens:,} ({size >> 20} MiB)",
                "the same",
            )


def main() -> None:
    suites = {each.__name__: each for each in (kernels, causal, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=suites, default=list(suites))
    torch.manual_seed(0)
    print_header("case", "measured", "target")
    for name in parser.parse_args().only:
        for figure in suites[name]():
            print_line(*figure)


if __name__ == "__main__":
    main()
