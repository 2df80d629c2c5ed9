"""Recognises activations and norms by what they compute, since every model has its own classes."""

import copy
import inspect
from typing import Any

import torch
from torch import Tensor, nn

from tilemul.torch._serving.activation import ACTIVATIONS
from tilemul.torch._serving.norm import NormKind

_LARGEST_EPSILON = 0.01


def _is_simple(module: nn.Module) -> bool:
    has_more = module._modules or module._buffers or "forward" in vars(module)
    return not has_more and len(inspect.signature(module.forward).parameters) == 1


def _computes(module: nn.Module, parameters: Any, x: Tensor, expected: Tensor) -> bool:
    """Whether the module maps `x` to `expected`, and leaves `x` unchanged.

    The test runs on a copy, so that neither the module nor the random generator changes.
    """
    trial, given = copy.copy(module), x.clone()
    trial._parameters = parameters
    with torch.random.fork_rng(devices=[]):
        try:
            is_close = torch.allclose(result := trial.forward(given), expected, 1e-5, 1e-5)
        except Exception:
            return False
    return is_close and result.shape == expected.shape and torch.equal(given, x)


def activation_of(module: nn.Module) -> str | None:
    """The core's name for the module's activation. None if it is unknown, or works in place."""
    if module._parameters or not _is_simple(module):
        return None
    # From 1e-3 to 1e6, so that a function that clips its output fails the test.
    sizes = torch.logspace(-3, 6, 256, dtype=torch.float32, device="cpu")
    x = torch.stack([sizes, -sizes])[None]
    return next((name for name, f in ACTIVATIONS.items() if _computes(module, {}, x, f(x))), None)


def _normalized(x: Tensor, centres: bool, epsilon: float) -> Tensor:
    x = x - x.mean(-1, keepdim=True) if centres else x
    return x * (x.square().mean(-1, keepdim=True) + epsilon).rsqrt()


def norm_of(module: nn.Module) -> NormKind | None:
    """The module's kind of norm, or None if it is not one.

    A norm normalises the last axis of an input of any rank, multiplies by a weight, and may add a
    bias.
    """
    own = {name: each for name, each in module._parameters.items() if each is not None}
    if own.keys() - {"bias"} != {"weight"} or own["weight"].dim() != 1 or not _is_simple(module):
        return None
    if not own["weight"].is_cpu:
        return None
    # Rows of very different magnitudes, so that epsilon affects some of them.
    waves = torch.arange(12 * len(own["weight"]), dtype=torch.float32, device="cpu").sin() + 0.5
    rows = waves.view(12, -1)
    x = rows * torch.logspace(-8, 3, 12, dtype=torch.float32, device="cpu")[:, None]
    trial = dict(module._parameters) | {name: rows[len(name)] for name in own}
    for name, value in vars(module).items():
        for centres in (True, False) if type(value) is float else ():
            if not 0 <= value <= _LARGEST_EPSILON:
                continue
            shift: Any = trial["bias"] if "bias" in own else 0
            y = _normalized(x, centres, value) * rows[len("weight")] + shift
            shapes = (12, -1), (3, 4, -1), (2, 3, 2, -1)
            if all(_computes(module, trial, x.view(each), y.view(each)) for each in shapes):
                return NormKind(centres, name)
    return None
