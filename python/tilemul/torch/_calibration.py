"""Chooses and refits blocks by their error on calibration data. Nothing here changes the model."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tilemul._base.arguments import Sides
from tilemul._base.heap import release_memory
from tilemul._core import ArgumentError
from tilemul._pattern import Pattern
from tilemul._torch_ops.blocks import gather_blocks
from tilemul.torch._affine import Affine, weight_matrix
from tilemul.torch._batches import Batch, evaluating, progress_bars
from tilemul.torch._channel_order import Side, best_order, free_channels
from tilemul.torch._fitting import Moments, block_sums, fit, moments_of
from tilemul.torch._linear import BlockSparseLinear
from tilemul.torch._sensitivity import Sensitivity, survey
from tilemul.torch._tape import Replay, Sample

# The budget ranks a layer's blocks in at most this many runs, instead of one by one.
_RUNS = 4096
# A layer keeps at least this share of the blocks that equal sparsity in all layers would leave it.
_LEAST_SHARE = 0.1
_BATCHES_PER_RELEASE = 16


class Fitted(NamedTuple):
    """A pruned layer. `rows` and `cols` give the old index of each output and each input."""

    pattern: Pattern
    values: Tensor
    bias: Tensor | None
    rows: Tensor
    cols: Tensor


class _Layer:
    """A layer that is to be pruned, with its sensitivity and its order of channels."""

    def __init__(self, module: Any, name: str, block: Sides) -> None:
        self.module, self.name, self.block = module, name, block
        weight = weight_matrix(module)
        self.affine = Affine(weight, module.bias)
        self.sensitivity = Sensitivity(weight, module.bias is not None)
        self.orders = [torch.arange(side, device=weight.device) for side in weight.shape]
        self.size = weight.numel()
        self.grid_size = -(-weight.shape[0] // block[0]) * -(-weight.shape[1] // block[1])
        self.pattern = module.pattern if isinstance(module, BlockSparseLinear) else None
        self.most = self.grid_size if self.pattern is None else self.pattern.num_blocks

    def ordered(self, matrix: Tensor) -> Tensor:
        return matrix[self.orders[0]].index_select(1, self.orders[1])

    def saliency(self) -> Tensor:
        return self.ordered(self.sensitivity.saliency(weight_matrix(self.module)))

    def prune(self, moments: Moments, count: int) -> tuple[Fitted, Affine]:
        """Prunes to `count` blocks. The Affine is the same layer in the tapes' channel order."""
        rows, cols = self.orders
        weight, bias = weight_matrix(self.module), self.module.bias
        x, e, xx, ex = moments
        if not all(each.isfinite().all() for each in (weight, *moments)):
            raise ArgumentError(f"the layer {self.name!r} has or is given a NaN or an infinity")
        if bias is None:
            xx.addr_(x, x)
            ex.addr_(e, x)
        scales, directions, gains = self.sensitivity.metric()
        allowed = None
        if self.pattern is not None:
            allowed = torch.as_tensor(self.pattern.to_elements(), device=weight.device)
        new, mask = fit(
            self.ordered(weight),
            Moments(x[cols], e[rows], xx[cols].index_select(1, cols), self.ordered(ex)),
            (scales[rows], directions[rows], gains),
            self.block,
            count,
            allowed,
        )
        pattern = Pattern.from_mask(mask.cpu(), self.block, (len(rows), len(cols)))
        pattern = pattern if self.pattern is None else pattern & self.pattern
        unordered = new[rows.argsort()].index_select(1, cols.argsort())
        if bias is not None:
            bias = bias.float() + e - (unordered - weight) @ x
        values = gather_blocks(new, pattern._indices)
        fitted = Fitted(pattern, values, None if bias is None else bias[rows], rows, cols)
        return fitted, Affine(unordered, bias)


def _budget(layers: list[_Layer], sparsity: float) -> dict[_Layer, int]:
    """How many blocks each layer keeps: those whose saliency is above a limit common to all."""
    counts = {each: min(round((1 - sparsity) * each.grid_size), each.most) for each in layers}
    sharing = [each for each in layers if each.sensitivity.total > 0 and each.most > 0]
    if not sharing or sparsity in (0, 1):
        return counts
    scores, sizes, owners = [], [], []
    for number, layer in enumerate(sharing):
        ranked = block_sums(layer.saliency(), layer.block).flatten().cpu().numpy()
        ranked.sort()
        edges = torch.linspace(0, layer.most, min(_RUNS, layer.most) + 1).round().long()
        found = torch.from_numpy(ranked)[-1 - edges[:-1]].double() * (layer.grid_size / layer.size)
        # Saliency ignores the refitting, so it overstates how much layers differ. Take each layer's
        # score at the block where equal sparsity would cut it. This shrinks the ratios between
        # those scores to their square roots.
        found /= found[int((edges[1:-1] < counts[layer]).sum())].clamp(min=1e-300).sqrt()
        found[edges[:-1] < max(_LEAST_SHARE * counts[layer], 1)] = torch.inf
        scores.append(found)
        sizes.append(edges.diff())
        owners.append(torch.full((len(found),), number))
    best, order = torch.cat(scores).sort(descending=True, stable=True)
    blocks, owner = torch.cat(sizes)[order], torch.cat(owners)[order]
    weights = (
        blocks * torch.tensor([each.size / each.grid_size for each in sharing]).double()[owner]
    )
    is_kept = weights.cumsum(0) - weights / 2 <= (1 - sparsity) * sum(e.size for e in sharing)
    kept = torch.zeros(len(sharing), dtype=torch.long).index_add_(
        0, owner, blocks * (is_kept | best.isinf())
    )
    return counts | dict(zip(sharing, kept.tolist(), strict=True))


def _samples(replays: list[Replay], module: nn.Module) -> Iterator[Sample]:
    for number, replay in enumerate(replays):
        if number % _BATCHES_PER_RELEASE == 0:
            release_memory()
        yield from replay.samples(module)


def calibrate(
    model: nn.Module,
    chosen: Mapping[Any, tuple[str, Sides]],
    sparsity: float,
    batches: Iterable[Any],
    permute: bool,
    progress: bool,
) -> dict[Any, Fitted]:
    """Prunes the layers that the batches reach. `chosen` maps each layer to its name and block."""
    if not (batches := list(batches)):
        raise ArgumentError("calibration has no batch")
    with evaluating(model), progress_bars(progress) as bars:
        layers = {module: _Layer(module, *each) for module, each in chosen.items()}
        original = {module: layer.affine for module, layer in layers.items()}
        sensitivities = {module: layer.sensitivity for module, layer in layers.items()}
        generator = torch.Generator().manual_seed(0)
        tapes = []
        for given in bars.track(batches, description="Reading batches"):
            batch = Batch(given, model, "calibration")
            tapes.append(survey(model, batch, original, sensitivities, generator))
            release_memory()
        calls = (step.function for tape in tapes for step in tape.steps)
        called = [layers[each] for each in dict.fromkeys(calls) if each in layers]

        fixed = [e.module for e in called if e.pattern is not None or not e.sensitivity.total]
        groups: list[list[Side]] = free_channels(tapes, fixed) if permute else []
        for sides in groups:
            block = layers[sides[0][0]].block
            if any(block[axis] > 1 for _, axis in sides):
                order = best_order(sides, lambda module: layers[module].saliency())
                for module, axis in sides:
                    layers[module].orders[axis] = order

        counts = _budget(called, sparsity)
        pruned: dict[Any, Affine] = {}
        replays = [Replay(tape.steps, original, pruned) for tape in tapes]
        fitted = {}
        task = bars.add_task("Pruning layers", total=sum(each.size for each in called))
        for layer in called:
            moments = moments_of(_samples(replays, layer.module), layer.affine.weight)
            if moments is None:
                pruned[layer.module] = layer.affine
            else:
                fitted[layer.module], pruned[layer.module] = layer.prune(moments, counts[layer])
            bars.advance(task, layer.size)
        return fitted
