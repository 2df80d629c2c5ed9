"""`grouped_matmul` in turns with `torch._grouped_mm`, on 32 experts of 1024², 8 for each token."""

import argparse
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

import tilemul as tm
from tables import print_header, print_line
from tilemul.cli import timing

EXPERTS, CHOSEN, SIDE = 32, 8, 1024
TOKENS = 1, 64, 512
DTYPES = torch.float32, torch.bfloat16
MEAN_TARGET, LEAST_TARGET = 1.5, 0.95
ROUNDS = 5
# A model comes back to a layer only after all others, so calls take turns on several routings.
ROUTINGS = 4
Product = Callable[[Tensor, Tensor], Tensor]


def even_routing(tokens: int) -> Tensor:
    choices = torch.rand(tokens, EXPERTS).topk(CHOSEN).indices
    return choices.flatten().bincount(minlength=EXPERTS).cumsum(0).int()


def uneven_routing(tokens: int) -> Tensor:
    """Routes so that, in a random order, each expert is half as likely as the one before."""
    choices = torch.multinomial(0.5 ** torch.randperm(EXPERTS), tokens * CHOSEN, replacement=True)
    return choices.bincount(minlength=EXPERTS).cumsum(0).int()


def check(found: Tensor, x: Tensor, dense: Tensor, ends: Tensor, roundoff: float) -> None:
    expected = torch._grouped_mm(x.float(), dense.float(), ends)
    assert (found.float() - expected).abs().max() <= roundoff * expected.abs().max()


def in_turns(products: dict[str, Product], x: Tensor, routings: list[Tensor]) -> dict[str, Any]:
    """Each product's seconds for one call, in each round."""

    def seconds(product: Product) -> float:
        total = timing.median_seconds(lambda: [product(x, each) for each in routings], 0.05)
        return total / len(routings)

    turns = {name: partial(seconds, product) for name, product in products.items()}
    return timing.take_turns(turns, ROUNDS, 10)


def compare(
    label: str, w: Any, dense: Tensor, tokens: int, routing: Callable[[int], Tensor] = even_routing
) -> float:
    """Prints a line, and returns the speed over PyTorch's on the same weights, made dense."""
    x = torch.randn(tokens * CHOSEN, SIDE).to(dense.dtype)
    routings = [routing(tokens) for _ in range(ROUTINGS)]
    products: dict[str, Product] = {
        "torch": lambda rows, ends: torch._grouped_mm(rows, dense, ends),
        "tilemul": lambda rows, ends: tm.grouped_matmul(rows, w, ends),
    }
    is_int8 = isinstance(w, tm.QuantizedMatrix)
    roundoff = 2**-5 if is_int8 else max(torch.finfo(x.dtype).eps, 2**-16)
    check(products["tilemul"](x, routings[0]), x, dense, routings[0], roundoff)
    samples = in_turns(products, x, routings)
    ratio = float(np.median(np.divide(samples["torch"], samples["tilemul"])))
    times = (f"{1e3 * statistics.median(each):.2f}" for each in samples.values())
    print_line(
        f"{label}, {str(x.dtype).removeprefix('torch.')}", str(tokens), *times, f"{ratio:.2f}"
    )
    return ratio


def header(title: str) -> None:
    print_header(title, "tokens", "PyTorch, ms", "tilemul, ms", "speed over PyTorch")


def weights(dtype: torch.dtype) -> Tensor:
    return torch.randn(EXPERTS, SIDE, SIDE).to(dtype)


def dense_experts(transposed: bool) -> None:
    label, ratios = "[E, N, K]" if transposed else "[E, K, N]", []
    header("dense experts")
    for dtype in DTYPES:
        w = weights(dtype).mT if transposed else weights(dtype)
        ratios += [compare(label, w, w, tokens) for tokens in TOKENS]
    mean, least = statistics.geometric_mean(ratios), min(ratios)
    if transposed:
        print(f"\nmean {mean:.2f}, least {least:.2f}")
    else:
        print(
            f"\nmean {mean:.2f} (target {MEAN_TARGET}), least {least:.2f} (target {LEAST_TARGET})"
        )


def sparse_weights(block: int, density: float, dtype: torch.dtype) -> tm.BlockMatrix:
    p = tm.Pattern.random((SIDE, SIDE), block, density, groups=EXPERTS)
    return tm.BlockMatrix(p, torch.randn(p.num_blocks, block, block).to(dtype))


def uneven_groups() -> None:
    header("each group half of another")
    for dtype in DTYPES:
        dense = weights(dtype).mT
        compare("[E, N, K]", dense, dense, TOKENS[-1], uneven_routing)
    w = sparse_weights(32, 0.25, torch.float32)
    compare("32x32 at 25%", w.T, w.to_dense().mT, TOKENS[-1], uneven_routing)


def sparse_experts() -> None:
    header("sparse and int8 experts")
    for block, density, dtype, int8 in (
        (32, 0.25, torch.float32, False),
        (32, 0.25, torch.bfloat16, False),
        (4, 1, torch.float32, True),
        (4, 0.25, torch.float32, True),
    ):
        w = sparse_weights(block, density, dtype)
        label = f"{block}x{block} at {density:.0%}{' in int8' if int8 else ''}"
        experts, dense = w.quantize().T if int8 else w.T, w.to_dense().mT
        for tokens in TOKENS:
            compare(label, experts, dense, tokens)


SUITES: dict[str, Callable[[], None]] = {
    "dense": partial(dense_experts, False),
    "transposed": partial(dense_experts, True),
    "uneven": uneven_groups,
    "sparse": sparse_experts,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(SUITES), default=list(SUITES))
    torch.manual_seed(0)
    print(f"{tm.info()['isa']}, {tm.info()['threads']} threads")
    for suite in parser.parse_args().only:
        SUITES[suite]()
