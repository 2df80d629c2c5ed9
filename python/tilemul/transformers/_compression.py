"""Pruning, distilling and quantising a model, at the highest sparsity that leaves it usable."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilemul._base.arguments import Sides
from tilemul._base.heap import release_memory
from tilemul._core import ArgumentError, Error
from tilemul.torch import distill_, quantize_, sparsify_
from tilemul.transformers._sources import Source
from tilemul.transformers._splits import Splits
from tilemul.transformers._tied_head import round_head

# Bisection chooses among these seven in three trials.
_SPARSITIES = 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9
# Rounding needs less text than pruning.
_ROUNDING_TOKENS = 8_000


@dataclass(frozen=True)
class Recipe:
    sparsity: float | None = None
    """None searches for the highest usable sparsity. 0 skips pruning, and only rounds to int8."""
    block: Sides = (4, 4)
    steps: int = 0
    int8: bool = True
    progress: bool = False

    def __post_init__(self) -> None:
        if self.sparsity is not None and not 0 <= self.sparsity < 1:
            raise ArgumentError(f"the sparsity is {self.sparsity}; it must be from 0 to below 1")
        if min(self.block) < 1:
            raise ArgumentError(f"the block is {self.block}; its sides must be positive")
        if self.steps < 0:
            raise ArgumentError(f"the number of steps is {self.steps}; it cannot be negative")
        if self.sparsity == 0 and not self.int8:
            raise ArgumentError("with a sparsity of 0 and without int8 there is nothing to do")
        if self.sparsity == 0 and self.steps:
            raise ArgumentError("with a sparsity of 0 there is no pruning for steps to repair")


class Trial(NamedTuple):
    """One sparsity that was tried, and its quality on the validation text."""

    sparsity: float
    quality: float
    bar: float
    is_usable: bool


def compressed(source: Source, splits: Splits, recipe: Recipe, sparsity: float) -> Any:
    """Compresses a copy of the source's model at one sparsity."""
    model = copy.deepcopy(source.model)
    calibration = [each.inputs for each in splits.calibration]
    if sparsity:
        # The head stays dense: it sees few rows, takes little time, and decides the answer.
        body = "*" if model.base_model is model else f"{model.base_model_prefix}.*"
        sparsify_(
            model,
            recipe.block,
            sparsity,
            body,
            "*pooler.*",
            calibration=calibration,
            progress=recipe.progress,
        )
        if recipe.steps:
            training = [each.inputs for each in splits.training]
            distill_(model, source.model, training, steps=recipe.steps, progress=recipe.progress)
    release_memory()
    if recipe.int8:
        tokens = sum(each.tokens.numel() for each in splits.calibration)
        quantize_(model, calibration[:: max(1, tokens // _ROUNDING_TOKENS)])
        if source.head is not None:
            round_head(model, source.head)
    release_memory()
    return model


def compress(
    source: Source, splits: Splits, recipe: Recipe, tell: Callable[[Trial], object] | None = None
) -> tuple[Any, Trial, list[Trial]]:
    """Returns the compressed copy, its trial, and all trials. `tell` gets each trial as it ends."""
    task = source.task
    original = task.observe(source.model, splits.validation)
    if not original.isfinite().all():
        raise ArgumentError("the original model gives a NaN or an infinity on this text")
    if (original == original[:1]).all():
        raise ArgumentError(
            "the model gives all of the held-out text one answer, so no damage would show; "
            "give text like its real inputs"
        )
    bar = task.bar(original)
    trials: list[Trial] = []

    def attempt(sparsity: float) -> tuple[Any, Trial]:
        model = compressed(source, splits, recipe, sparsity)
        quality = task.quality(task.observe(model, splits.validation), original)
        trials.append(trial := Trial(sparsity, quality, bar, task.is_usable(quality, bar)))
        if tell is not None:
            tell(trial)
        return model if trial.is_usable or recipe.sparsity is not None else None, trial

    if recipe.sparsity is not None:
        return *attempt(recipe.sparsity), trials
    best, low, high = None, 0, len(_SPARSITIES)
    while low < high:
        middle = (low + high) // 2
        if (outcome := attempt(_SPARSITIES[middle]))[1].is_usable:
            best, low = outcome, middle + 1
        else:
            high = middle
    if best is None and recipe.int8:
        best = attempt(0)
    if best is None or not best[1].is_usable:
        last = trials[-1]
        raise Error(
            f"even at a sparsity of {last.sparsity} the {task.measure} is {last.quality:.4g}, "
            f"where a usable model has {bar:.4g}; name a sparsity to get the model anyway"
        )
    return *best, trials
