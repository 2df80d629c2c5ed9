"""Running a model on the batches of calibration and distillation."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import torch
from rich.console import Console
from rich.progress import Progress
from torch import Tensor, nn

from tilemul._core import ArgumentError

_SEQUENCES = list, tuple


def tensors_in(tree: Any) -> Iterator[Tensor]:
    if isinstance(tree, Tensor):
        yield tree
    elif isinstance(tree, (Mapping, *_SEQUENCES)):
        for each in tree.values() if isinstance(tree, Mapping) else tree:
            yield from tensors_in(each)


def predictions(output: Any) -> tuple[list[Tensor], bool]:
    """Returns the output tensors to compare, and whether they are logits over several classes."""
    named = output.items() if isinstance(output, Mapping) else ()
    logits = list(tensors_in([each for name, each in named if str(name).endswith("logits")]))
    found = [each for each in logits or tensors_in(output) if each.is_floating_point()]
    # A scalar is a loss.
    found = [each for each in found if each.dim() > 0]
    return found, bool(logits) and all(each.shape[-1] > 1 for each in found)


def _for_autograd(value: Any) -> Any:
    return value.clone() if isinstance(value, Tensor) and value.is_inference() else value


class Batch:
    """The arguments of one call of a model."""

    def __init__(self, given: Any, model: nn.Module, argument: str) -> None:
        if not isinstance(given, (Tensor, Mapping, *_SEQUENCES)) or not any(
            True for _ in tensors_in(given)
        ):
            raise ArgumentError(
                f"a batch of {argument} is a {type(given).__name__} without a tensor; expected a "
                "tensor, or a tuple or a dict of the model's arguments"
            )
        is_named = isinstance(given, Mapping)
        args = () if is_named else (given,) if isinstance(given, Tensor) else given
        kwargs = given if isinstance(given, Mapping) else {}
        self._args = tuple(map(_for_autograd, args))
        self._kwargs = {name: _for_autograd(each) for name, each in kwargs.items()}
        names: list[str] = []
        with suppress(TypeError, ValueError):
            names = list(inspect.signature(model.forward).parameters)
        named = dict(zip(names, self._args, strict=False)) | self._kwargs
        masks = named.get("attention_mask"), named.get("decoder_attention_mask")
        self._masks = [each != 0 for each in masks if isinstance(each, Tensor) and each.dim() == 2]
        if "use_cache" in names and "use_cache" not in named:
            self._kwargs["use_cache"] = False

    def run(self, model: nn.Module) -> Any:
        return model(*self._args, **self._kwargs)

    def is_real(self, tensor: Tensor) -> Tensor:
        """For each row of `tensor`, [..., channels], whether it is a real token and not padding."""
        rows = tensor.shape[:-1]
        masks = [each.flatten() for each in self._masks if rows in (each.shape, (each.numel(),))]
        every = torch.ones(rows.numel(), dtype=torch.bool, device=tensor.device)
        return torch.stack([every, *(each.to(tensor.device) for each in masks)]).all(0)


def checked_batches(batches: Any, argument: str) -> Iterable[Any]:
    if isinstance(batches, (Tensor, Mapping, str)) or not (
        isinstance(batches, Iterable) or hasattr(batches, "__getitem__")
    ):
        raise ArgumentError(
            f"{argument} is a {type(batches).__name__}; expected batches, such as a list of them"
        )
    return batches  # type: ignore[no-any-return]


@contextmanager
def evaluating(*models: nn.Module) -> Iterator[None]:
    """Runs the models in eval mode, without gradients or autocast.

    It sets `training` directly, since `train()` has other effects too.
    """
    modes = {module: module.training for model in models for module in model.modules()}
    try:
        for module in modes:
            module.training = False
        exact = torch.autocast("cpu", enabled=False)
        with torch.inference_mode(False), torch.no_grad(), exact:
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode


@contextmanager
def replaced_forwards(forwards: Mapping[nn.Module, Callable[..., Tensor]]) -> Iterator[None]:
    """Replaces each module's `forward` for the length of the block. Hooks still run."""
    before = {module: vars(module).get("forward") for module in forwards}
    try:
        for module, forward in forwards.items():
            vars(module)["forward"] = forward
        yield
    finally:
        for module, own in before.items():
            vars(module).pop("forward", None)
            if own is not None:
                vars(module)["forward"] = own


def progress_bars(is_shown: bool) -> Progress:
    """Progress bars on stderr. If that is not a terminal, they are written once, at the end."""
    # Older versions of rich end even disabled bars with a new line.
    console = Console(stderr=True, quiet=not is_shown)
    return Progress(console=console, disable=not is_shown, redirect_stdout=False)
