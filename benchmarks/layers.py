"""Attention and layers, each in turns with its peer in PyTorch."""

import argparse
import copy
import multiprocessing
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import cycle

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention.flex_attention import create_block_mask, create_mask, flex_attention

import tilemul as tm
from flex import compiled_flex
from memory import resident_bytes
from tables import print_header, print_line
from tilemul.cli import timing
from tilemul.torch import BlockSparseLinear, freeze_, sparsify_

Action = Callable[[], object]
Figure = tuple[str, str, str]


class Turns:
    """Times in seconds, and the limit in GFLOP/s. Ratios are taken within a turn."""

    rounds = 9

    def __init__(self, **actions: Action) -> None:
        turns = {name: partial(timing.median_seconds, run, 0.05) for name, run in actions.items()}
        limit = partial(tm.measure_peak_gflops, seconds=0.03)
        self._samples = timing.take_turns({"limit": limit, **turns}, self.rounds, 60)

    def ratio(self, slower: str, faster: str) -> float:
        return float(np.median(np.divide(self._samples[slower], self._samples[faster])))

    def share(self, name: str, gigaflop: float) -> float:
        return gigaflop / float(np.median(np.multiply(self._samples[name], self._samples["limit"])))

    def ms(self, name: str) -> str:
        return f"{1e3 * statistics.median(self._samples[name]):.1f} ms"


def attention() -> Iterator[Figure]:
    p = tm.patterns.bigbird(4096, 64, random_blocks=2)
    q, k, v, dout = torch.randn(4, 1, 12, 4096, 64)
    flex, ours = compiled_flex(p, q, k, v), partial(tm.attention, q, k, v, p)
    torch.testing.assert_close(ours(), flex())
    leaves = [each.clone().requires_grad_() for each in (q, k, v)]
    out = tm.attention(leaves[0], leaves[1], leaves[2], p)
    backward = partial(torch.autograd.grad, out, leaves, dout, retain_graph=True)
    turns = Turns(ours=ours, flex=flex, backward=backward)
    case = f"attention 12x4096x64, block 64, {p.density:.1%} of blocks"
    times = f"{turns.ms('ours')} against {turns.ms('flex')}"
    yield (
        f"{case}: speed over FlexAttention",
        f"{turns.ratio('flex', 'ours'):.2f} ({times})",
        "≥ 1.7",
    )
    gigaflop = 4e-9 * 12 * p.num_blocks * 64**3
    yield "the same: share of the limit", f"{turns.share('ours', gigaflop):.0%}", "≥ 48%"
    yield "the same: time of backward over forward", f"{turns.ratio('backward', 'ours'):.2f}", "≤ 3"


def documents() -> Iterator[Figure]:
    tokens = 4096
    starts = np.random.default_rng(0).choice(np.arange(1, tokens), 15, replace=False)
    document = torch.from_numpy(np.searchsorted(np.sort(starts), np.arange(tokens), "right"))

    def sees(sequence: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (document[query] == document[key]) & (query >= key)

    blocks = create_block_mask(sees, None, None, tokens, tokens, "cpu")
    flags = create_mask(sees, None, None, tokens, tokens, "cpu")
    terms = torch.zeros(flags.shape).masked_fill(~flags, -torch.inf)
    q, k, v = torch.randn(3, 1, 12, tokens, 64)
    flex = partial(torch.compile(flex_attention, dynamic=False), q, k, v, block_mask=blocks)
    sdpa = partial(nn.functional.scaled_dot_product_attention, q, k, v)
    case = "12x4096x64, 16 causal documents of uneven length"
    for name, mask, theirs, target in (
        (f"{case}, as a BlockMask: speed over FlexAttention", blocks, flex, "≥ 2"),
        ("the same, as booleans: speed over SDPA", flags, partial(sdpa, flags), "≥ 4"),
        ("the same, as 0 and -inf: speed over SDPA", terms, partial(sdpa, terms), "≥ 4"),
    ):
        ours = partial(tm.attention, q, k, v, mask=mask)
        torch.testing.assert_close(ours(), theirs())
        turns = Turns(ours=ours, theirs=theirs)
        times = f"{turns.ms('ours')} against {turns.ms('theirs')}"
        yield name, f"{turns.ratio('theirs', 'ours'):.2f} ({times})", target


def decoding() -> Iterator[Figure]:
    for heads, key_heads in (12, 12), (8, 1):
        q, (k, v) = torch.randn(1, heads, 1, 64), torch.randn(2, 1, key_heads, 65536, 64)
        ours = partial(tm.attention, q, k, v, causal="end")
        dense = partial(nn.functional.scaled_dot_product_attention, q, k, v, enable_gqa=True)
        torch.testing.assert_close(ours(), dense())
        turns = Turns(ours=ours, dense=dense)
        case = (
            f"one query against all of 65,536 keys, {heads} heads on {key_heads}: speed over SDPA"
        )
        yield case, f"{turns.ratio('dense', 'ours'):.2f} ({turns.ms('ours')})", ""


def window_step(length: int) -> Action:
    leaves = [torch.randn(1, 4, length, 64, requires_grad=True) for _ in range(3)]

    def step() -> object:
        out = tm.attention(leaves[0], leaves[1], leaves[2], window=(512, 0))
        return torch.autograd.grad(out, leaves, out)

    return step


def window_bytes(length: int) -> int:
    window_step(64)()
    before = resident_bytes("VmRSS")
    window_step(length)()
    return resident_bytes("VmHWM") - before


def growth() -> Iterator[Figure]:
    turns = Turns(short=window_step(16384), long=window_step(65536))
    case = "window of 512, 4 heads, forward and backward, 65,536 tokens over 16,384"
    yield f"{case}: time", f"{turns.ratio('long', 'short'):.2f} ({turns.ms('long')})", "≤ 4.4"
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        short, long = pool.map(window_bytes, (16384, 65536))
    yield (
        "the same: peak memory, operands included",
        f"{long / short:.2f} ({long >> 20} MiB)",
        "about 4",
    )


def with_dense_twin(model: nn.Module, block: int, sparsity: float) -> tuple[nn.Module, nn.Module]:
    sparse = copy.deepcopy(model)
    for name in sparsify_(sparse, block, sparsity):
        layer = sparse.get_submodule(name)
        assert isinstance(layer, BlockSparseLinear)
        model.get_parameter(f"{name}.weight").data = layer.weight.to_dense().detach()
    return sparse, model


def infer(model: nn.Module, x: Tensor) -> object:
    with torch.inference_mode():
        return model(x)


def step(model: nn.Module, x: Tensor) -> object:
    y = model(x)
    return torch.autograd.grad(y, (x, *model.parameters()), y)


def mlp() -> Iterator[Figure]:
    layers = nn.Sequential(nn.Linear(1024, 2816), nn.GELU(), nn.Linear(2816, 1024))
    sparse, dense = with_dense_twin(layers, 32, 0.9)
    x = torch.randn(480, 1024, requires_grad=True)
    torch.testing.assert_close(sparse(x), dense(x))
    turns = Turns(
        ours=partial(infer, sparse, x),
        frozen=partial(infer, freeze_(copy.deepcopy(sparse)), x),
        dense=partial(infer, dense, x),
        our_step=partial(step, sparse, x),
        dense_step=partial(step, dense, x),
    )
    case = "MLP 1024, 2816, 1024 on 480 rows, block 32, 90% sparse"
    for name, ours, theirs, target in (
        (f"{case}: speed of inference over dense", "ours", "dense", "≥ 4"),
        ("the same, frozen", "frozen", "dense", "≥ 4"),
        ("the same, forward and backward", "our_step", "dense_step", "≥ 3"),
    ):
        yield (
            name,
            f"{turns.ratio(theirs, ours):.2f} ({turns.ms(ours)} against {turns.ms(theirs)})",
            target,
        )


def small_layer() -> Iterator[Figure]:
    sparse, dense = with_dense_twin(nn.Sequential(nn.Linear(64, 64)), 16, 0.5)
    x = torch.randn(1, 64, requires_grad=True)
    torch.testing.assert_close(sparse(x), dense(x))
    for name, records, run, target in (
        ("a call of a 64x64 layer: speed over nn.Linear", False, nn.Module.__call__, "≥ 0.6"),
        ("the same, recorded for autograd", True, nn.Module.__call__, "≥ 0.3"),
        ("the same, forward and backward", True, step, "≥ 0.3"),
    ):
        ours, theirs = (partial(run, model.get_submodule("0"), x) for model in (sparse, dense))
        with torch.set_grad_enabled(records):
            turns = Turns(ours=ours, dense=theirs)
        yield name, f"{turns.ratio('dense', 'ours'):.2f}", target


def change_of_pattern() -> Iterator[Figure]:
    # More patterns than the plan cache holds, so that each needs a new plan.
    patterns = cycle([tm.Pattern.random((2816, 1024), 32, 0.1, seed) for seed in range(2000)])
    layer, x = BlockSparseLinear(next(patterns)), torch.randn(480, 1024, requires_grad=True)
    optimizer = torch.optim.Adam(layer.parameters())
    layer(x).sum().backward()
    optimizer.step()

    def change() -> None:
        p = layer.set_pattern_(next(patterns), optimizer).pattern
        tm.plan("dense_sparse", p, 512, transpose=True)
        tm.plan("dense_sparse", p, 512)
        tm.plan("sampled", p, 512)

    turns = Turns(change=change, forward=partial(infer, layer, x))
    case = "a new pattern for its first layer, with Adam's state and plans, in forward passes"
    yield case, f"{turns.ratio('change', 'forward'):.2f} ({turns.ms('change')})", "≤ 5"


def break_even(block: int, rows: int) -> str:
    """The lowest of the tried sparsities from which a sparse layer beats the dense one."""
    dense, x, found = nn.Linear(1024, 2816), torch.randn(rows, 1024), "none"
    for sparsity in 0.98, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0:
        layer = BlockSparseLinear.from_linear(dense, block, sparsity)
        turns = Turns(ours=partial(infer, layer, x), dense=partial(infer, dense, x))
        if turns.ratio("dense", "ours") < 1:
            break
        found = f"{sparsity:.0%}"
    return found


def main() -> None:
    suites = {
        each.__name__: each
        for each in (attention, documents, decoding, growth, mlp, small_layer, change_of_pattern)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=[*suites, "break_even"], default=[*suites, "break_even"]
    )
    chosen = parser.parse_args().only
    print(f"{tm.info()}, PyTorch {torch.__version__}")
    torch.manual_seed(0)
    print_header("case", "measured", "target")
    for name in suites:
        for figure in suites[name]() if name in chosen else ():
            print_line(*figure)
    if "break_even" in chosen:
        Turns.rounds, blocks = 3, (1, 2, 4, 8, 16, 32, 64)
        print_header("faster than dense from a sparsity of, at block", *map(str, blocks))
        for rows in 1, 512:
            print_line(f"rows: {rows}", *(break_even(block, rows) for block in blocks))


if __name__ == "__main__":
    main()
