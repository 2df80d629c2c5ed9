"""The work of `tilemul compress`, from its arguments to its report."""

import gc
import logging
import statistics
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

# This import comes first, since it explains what to install if the extra is missing.
from tilemul.transformers._compression import Recipe, Trial, compress

# isort: split
import torch
import transformers

from tilemul._base.heap import release_memory
from tilemul._base.storage import printable
from tilemul.cli import timing
from tilemul.torch import freeze_
from tilemul.transformers._folders import check_folder, write_folder
from tilemul.transformers._sources import load_source
from tilemul.transformers._splits import split
from tilemul.transformers._texts import read_lines

__all__ = ["Recipe", "run"]

_TURNS, _TURN_SECONDS, _TIMING_SECONDS = 7, 0.2, 30


@contextmanager
def _quiet() -> Iterator[None]:
    """Silences the libraries, whose notes would repeat in each trial and surround an error."""
    loggers = map(logging.getLogger, ("tilemul", "transformers", "huggingface_hub"))
    levels = {each: each.level for each in loggers}
    switches: Any = transformers.logging
    had_bars = switches.is_progress_bar_enabled()
    switches.disable_progress_bar()
    for each in levels:
        each.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for each, level in levels.items():
            each.setLevel(level)
        if had_bars:
            switches.enable_progress_bar()


def _tell(measure: str, trial: Trial) -> None:
    verdict = "usable" if trial.is_usable else "not usable"
    print(f"sparsity {trial.sparsity}: {measure} {trial.quality:.4f}, {verdict}", file=sys.stderr)


@torch.no_grad()
def _seconds(models: Mapping[str, Any], inputs: Mapping[str, Any]) -> dict[str, float]:
    measurements = {
        name: partial(timing.median_seconds, partial(model, **inputs), _TURN_SECONDS)
        for name, model in models.items()
    }
    samples = timing.take_turns(measurements, _TURNS, _TIMING_SECONDS)
    return {name: statistics.median(each) for name, each in samples.items()}


@_quiet()
def run(name: str, text: Path, folder: Path, recipe: Recipe) -> dict[str, Any]:
    check_folder(folder, name)
    lines = read_lines(text)
    source = load_source(name)
    task, splits = source.task, split(source, lines, recipe.steps)
    model, chosen, trials = compress(source, splits, recipe, partial(_tell, task.measure))
    write_folder(folder, model, source)
    kind = type(model)
    del model
    gc.collect()
    release_memory()

    # Measures the model as a user gets it: loaded from the folder, and frozen.
    typical = sorted(splits.report, key=lambda each: each.tokens.shape[1])[len(splits.report) // 2]
    model = freeze_(kind.from_pretrained(folder), example=typical.inputs)
    models = {"before": source.model, "after": model}
    observed = {side: task.observe(each, splits.report) for side, each in models.items()}
    sizes = source.nbytes, sum(each.stat().st_size for each in folder.glob("*.safetensors"))
    sides = {
        side: {"quality": task.quality(observed[side], observed["before"]), "bytes": size}
        for side, size in zip(models, sizes, strict=True)
    }
    timed = {"batch": typical.inputs, "single": {k: v[:1] for k, v in typical.inputs.items()}}
    for key, inputs in timed.items():
        for side, seconds in _seconds(models, inputs).items():
            sides[side][f"{key}_seconds"] = seconds
    return {
        "model": name,
        "folder": printable(folder),
        "kind": task.kind,
        "sparsity": chosen.sparsity,
        "block": recipe.block,
        "steps": recipe.steps if chosen.sparsity else 0,
        "int8": recipe.int8,
        "measure": task.measure,
        "bar": chosen.bar,
        "usable": chosen.is_usable,
        "trials": [
            {"sparsity": each.sparsity, "quality": each.quality, "usable": each.is_usable}
            for each in trials
        ],
        "held_out_tokens": sum(int(each.is_real.sum()) for each in splits.report),
        "threads": torch.get_num_threads(),
        "shapes": {key: list(inputs["input_ids"].shape) for key, inputs in timed.items()},
        **sides,
    }
