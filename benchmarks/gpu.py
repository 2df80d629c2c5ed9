"""A GPU's products and attention, in turns with cuBLAS, cuSPARSE, PyTorch and FlexAttention."""

import argparse
import ctypes
import itertools
import statistics
import sys
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import tilemul as tm
from flex import compiled_flex
from tables import print_header, print_line
from tilemul.cli import timing

Action = Callable[[], Tensor | Sequence[Tensor]]
DTYPE = torch.bfloat16
ROUNDS, TURN_SECONDS = 7, 0.02
LAYERS = 8


def seconds_of(action: Action, device: str) -> float:
    """The time of one call, among many that are queued without a gap."""

    def timed(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            action()
        torch.get_device_module(device).synchronize()
        return (time.perf_counter() - start) / calls

    return timed(1 + int(TURN_SECONDS / timed(1)))


def is_close(found: Tensor | Sequence[Tensor], expected: Sequence[Tensor]) -> bool:
    """Whether each result's error, by norm, is within a few roundings of bfloat16."""
    results = [found] if isinstance(found, Tensor) else found
    pairs = zip(results, expected, strict=True)
    return all((a.float() - b.float()).norm() <= 2**-6 * b.float().norm() for a, b in pairs)


class Race:
    """A contender is the fastest of its variants that gives the right result."""

    def __init__(
        self, device: str, expected: Sequence[Tensor], **contenders: Sequence[Action]
    ) -> None:
        turns = {}
        for name, variants in contenders.items():
            right = [each for each in variants if self._works(name, each, expected)]
            if right:
                best = min(right, key=partial(seconds_of, device=device))
                turns[name] = partial(seconds_of, best, device)
        if "ours" not in turns:
            sys.exit("tilemul gave no right result")
        self._samples = timing.take_turns(turns, ROUNDS, 20)

    @staticmethod
    def _works(name: str, action: Action, expected: Sequence[Tensor]) -> bool:
        try:
            fault = None if is_close(action(), expected) else "its result is wrong"
        except Exception as error:
            fault = f"{type(error).__name__}: {error}".splitlines()[0]
        if fault:
            print(f"a variant of {name} is left out: {fault}", file=sys.stderr)
        return not fault

    def seconds(self) -> float:
        return statistics.median(self._samples["ours"])

    def speed_over(self, peer: str, share_of_work: float = 1) -> str:
        if peer not in self._samples:
            return "did not run"
        ratios = np.divide(self._samples[peer], self._samples["ours"])
        return f"{share_of_work * np.median(ratios):.2f}"


def cusparse_variants(library: Path | None, w: tm.BlockMatrix, x: Tensor) -> Iterator[Action]:
    """cuSPARSE's two block formats, with each layout of the dense matrices that it accepts."""
    if library is None:
        return
    peer = ctypes.CDLL(str(library))
    peer.make_product.argtypes = [ctypes.c_int64] * 3 + [ctypes.c_void_p] * 5 + [ctypes.c_bool] * 2
    peer.make_product.restype, peer.run_product.restype = ctypes.c_void_p, ctypes.c_bool
    peer.run_product.argtypes = peer.free_product.argtypes = [ctypes.c_void_p]
    p, side = w.pattern, len(x)
    block = p.block[0]
    indptr, indices = (
        torch.tensor(each, dtype=torch.int32, device=x.device) for each in (p.indptr, p.indices)
    )
    ell = w.values.view(side // block, -1, block, block).transpose(1, 2).contiguous()

    def run(product: int, out: Tensor, *_kept_alive: object) -> Tensor:
        if not peer.run_product(product):
            raise RuntimeError("cusparseSpMM failed")
        return out

    for is_ell, dense_by_rows, out_by_rows in itertools.product((True, False), repeat=3):
        dense, out = x if dense_by_rows else x.T.contiguous(), torch.empty_like(x)
        arrays = indices, ell if is_ell else w.values, dense, out
        product = peer.make_product(
            side, block, p.num_blocks, None if is_ell else indptr.data_ptr(),
            *(each.data_ptr() for each in arrays), dense_by_rows, out_by_rows,
        )  # fmt: skip
        if product:
            action = partial(run, product, out if out_by_rows else out.T, indptr, arrays)
            weakref.finalize(action, peer.free_product, product)
            yield action


def products(device: str, side: int, cusparse: Path | None) -> None:
    print_header(
        f"{side}x{side}, 25%, size {side}, bfloat16", "ms", "TFLOP/s",
        "share of cuBLAS's dense rate", "speed over cuSPARSE", "over PyTorch's BSR",
    )  # fmt: skip
    x = torch.randn(side, side, device=device, dtype=DTYPE)
    for block in 16, 32, 64, 128:
        # All block rows are equally long, so that Blocked-ELL stores no padding.
        lines = side // block
        ranks = np.random.default_rng(0).random((lines, lines)).argsort(axis=1)
        p = tm.Pattern.from_mask(ranks < lines // 4, block)
        w = tm.BlockMatrix(p, torch.randn(p.num_blocks, block, block, device=device, dtype=DTYPE))
        dense, bsr = w.to_dense(), w.to_torch()
        by_rows, by_columns = x, x.T.contiguous().T
        expected = dense.float() @ x.float()
        peers: dict[str, list[Action]] = {
            "cublas": [partial(torch.mm, dense, each) for each in (by_rows, by_columns)],
            "cusparse": list(cusparse_variants(cusparse, w, x)),
            "bsr": [partial(torch.mm, bsr, each) for each in (by_rows, by_columns)],
        }
        cases: dict[str, tuple[Action, Tensor, dict[str, list[Action]]]] = {
            "S·B": (partial(w.bind(side), x), expected, peers),
            "X·Wᵀ": (partial(turned, w.T.bind(side, "dense_sparse"), by_columns), expected, peers),
            "sampled": (
                partial(sampled, x, p),
                sampled_blocks(x.float() @ x.float().T, p),
                {},
            ),
        }
        for name, (ours, result, others) in cases.items():
            race = Race(device, [result], ours=[ours], **others)
            print_line(
                f"block {block}, {name}",
                f"{1e3 * race.seconds():.2f}",
                f"{2e-12 * p.density * side**3 / race.seconds():.1f}",
                *(
                    [
                        race.speed_over("cublas", p.density),
                        race.speed_over("cusparse"),
                        race.speed_over("bsr"),
                    ]
                    if others
                    else [""] * 3
                ),
            )


def turned(product: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return product(x.T).T


def sampled(x: Tensor, p: tm.Pattern) -> Tensor:
    values: Tensor = tm.sampled_matmul(x, x.T, p).values
    return values


def sampled_blocks(dense: Tensor, p: tm.Pattern) -> Tensor:
    lines, block = len(p.indptr) - 1, p.block[0]
    mask = torch.from_numpy(p.to_mask()).to(dense.device)
    return dense.view(lines, block, lines, block).transpose(1, 2)[mask]


def replayed(action: Action, device: str) -> Action:
    """Replays the action as a CUDA graph, as servers do, so that Python's time is left out."""
    if device == "cpu":
        return action
    action()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = action()

    def replay(_kept_alive: Action = action) -> Tensor | Sequence[Tensor]:
        graph.replay()
        return results

    return replay


def apply_each(calls: Sequence[Callable[[Tensor], Tensor]], x: Tensor) -> list[Tensor]:
    return [call(x) for call in calls]


def layers(device: str, side: int) -> None:
    """Times several layers in a row, so that the weights come from memory, not the L2 cache."""
    sizes = 1, 4, 16, 128, 512, 4096
    print_header(
        f"{LAYERS} layers of {side}x{side}, bfloat16: speed over cuBLAS, by tokens",
        *map(str, sizes),
    )
    for density, block in itertools.product((0.25, 0.1), (16, 32, 64, 128)):
        p = tm.Pattern.random((side, side), block, density)
        values = torch.randn(LAYERS, p.num_blocks, block, block, device=device, dtype=DTYPE)
        sparse = [tm.BlockMatrix(p, each) for each in values]
        ours = [partial(tm.matmul, b=w.T) for w in sparse]
        cublas = [partial(torch.nn.functional.linear, weight=w.to_dense()) for w in sparse]
        speeds = []
        for size in sizes:
            x = torch.randn(size, side, device=device, dtype=DTYPE)
            race = Race(
                device,
                apply_each(cublas, x),
                ours=[replayed(partial(apply_each, ours, x), device)],
                cublas=[replayed(partial(apply_each, cublas, x), device)],
            )
            speeds.append(race.speed_over("cublas"))
        print_line(f"block {block}, {density:.0%}", *speeds)


def attention(device: str, length: int) -> None:
    print_header(
        f"attention, 16 heads, {length} tokens, bfloat16", "ms", "speed over FlexAttention"
    )
    for block, depth in (64, 64), (128, 128):
        p = tm.patterns.bigbird(length, block, window=length // 16, random_blocks=2)
        q, k, v, dout = torch.randn(4, 1, 16, length, depth, device=device, dtype=DTYPE)
        leaves = [each.clone().requires_grad_() for each in (q, k, v)]
        mask = torch.from_numpy(np.kron(p.to_mask(), np.ones((block, block), bool))).to(device)

        def with_gradients(
            forward: Callable[[], Tensor], leaves: list[Tensor] = leaves, dout: Tensor = dout
        ) -> Sequence[Tensor]:
            return torch.autograd.grad(forward(), leaves, dout)

        # FlexAttention's tiles must divide the block. Below 128, its default tiles may not.
        tiles = dict.fromkeys(
            ("BLOCK_M", "BLOCK_N", "BLOCK_M1", "BLOCK_N1", "BLOCK_M2", "BLOCK_N2"), 64
        )
        options = {} if block >= 128 else {"kernel_options": tiles}
        for name, inputs in ("forward", [q, k, v]), ("forward and backward", leaves):
            a, b, c = inputs
            calls: list[Callable[[], Tensor]] = [
                partial(torch.nn.functional.scaled_dot_product_attention, a, b, c, mask),
                partial(tm.attention, a, b, c, p),
                compiled_flex(p, a, b, c, **options),
            ]
            actions: list[Action] = [
                partial(with_gradients, each) if inputs is leaves else each for each in calls
            ]
            expected = actions[0]()
            race = Race(
                device,
                [expected] if isinstance(expected, Tensor) else expected,
                ours=actions[1:2],
                flex=actions[2:],
            )
            print_line(
                f"block {block}, depth {depth}, {p.density:.0%}, {name}",
                f"{1e3 * race.seconds():.2f}",
                race.speed_over("flex"),
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=("products", "layers", "attention"))
    parser.add_argument("--cusparse", type=Path, help="the contender's library")
    parser.add_argument("--side", type=int, default=8192, help="a multiple of 512")
    parser.add_argument("--device", default="cuda", help="cpu tries the script itself")
    options = parser.parse_args()
    if options.device != "cpu":
        print(tm.Target.cuda().name, *tm.info()["cuda_devices"], tm.info()["cuda_build"], sep="; ")
    print(f"PyTorch {torch.__version__}; medians of {ROUNDS} turns, and ratios within a turn")
    if options.table == "products":
        products(options.device, options.side, options.cusparse)
    else:
        (layers if options.table == "layers" else attention)(options.device, options.side)


if __name__ == "__main__":
    main()
