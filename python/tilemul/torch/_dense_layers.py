"""Which dense layers can become sparse, and how one does so in place."""

import copy
import inspect
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tilemul._core import ArgumentError
from tilemul._pattern import Pattern
from tilemul.torch._holders import Holders
from tilemul.torch._indices import gather_blocks
from tilemul.torch._linear import BlockSparseLinear, sparse_class
from tilemul.torch._structure import ENTRIES

_TAKEN_NAMES = (*ENTRIES, "values", "pattern", "_structure", "_snapshot")


def is_conv1d(module: nn.Module) -> bool:
    """Hugging Face's, whose weight is (in, out)."""
    return type(module).__name__ == "Conv1D" and hasattr(module, "nf")


def is_linear(module: nn.Module) -> bool:
    """Dense or sparse."""
    return isinstance(module, nn.Linear) or is_conv1d(module)


def as_out_in(module: nn.Module, tensor: Tensor) -> Tensor:
    """A tensor shaped like a dense layer's weight, as (out, in)."""
    return tensor.T if is_conv1d(module) else tensor


@torch.no_grad()
def _is_plain_product(layer: Any) -> bool:
    """Tried on a small stand-in, so that neither the layer nor the random stream changes."""
    numbers = torch.arange(1.0, 34, device="cpu").mul(7).remainder(23).sub(11).div(4)
    weight, x, bias = numbers[:15].view(3, 5), numbers[15:30].view(1, 3, 5), numbers[30:]
    stand_in = copy.copy(layer)
    stand_in._parameters = {"weight": weight, "bias": None if layer.bias is None else bias}
    stand_in.out_features, stand_in.in_features = weight.shape
    expected = nn.functional.linear(x, weight, stand_in.bias)
    with torch.random.fork_rng(devices=[]):
        try:
            return torch.equal(type(layer).forward(stand_in, x), expected)
        except Exception:
            return False


def _names_a_weight(parent: nn.Module, child: str) -> bool:
    methods = (
        inspect.unwrap(each) for _, each in inspect.getmembers_static(type(parent), callable)
    )
    codes = (each.__code__ for each in methods if inspect.isfunction(each))
    return any({child, "weight"} <= set(c.co_names) for c in codes if c.co_name != "__init__")


def why_dense(layer: Any, parent: nn.Module | None, child: str) -> str | None:
    """The reason why a dense linear layer, which is `child` in `parent`, must stay as it is."""
    weight, kind = layer._parameters.get("weight"), type(layer)
    if weight is None:
        return "its weight is computed, as by torch.nn.utils.prune or a parametrization"
    if type(weight) is not nn.Parameter:
        return f"its weight is a {type(weight).__name__}, not a plain Parameter"
    if is_conv1d(layer):
        if "forward" in vars(layer):
            return "its forward was replaced, and expects a weight that is (in, out)"
        is_told = hasattr(parent, "fan_in_fan_out")
        if parent is not None and not is_told and _names_a_weight(parent, child):
            return "its parent may read its weight as (in, out), and a sparse one is (out, in)"
    elif isinstance(parent, nn.MultiheadAttention):
        return "MultiheadAttention never calls it"
    elif kind is not nn.Linear:
        holds_more = layer._modules or layer._buffers or len(layer._parameters) > 2
        if holds_more or not _is_plain_product(layer):
            return f"its class, {kind.__name__}, computes more than a linear layer does"
    return None


def check_convertible(name: str, layer: Any, holders: Holders) -> None:
    """Refuses a dense layer that has something which a sparse one could not keep."""
    if layer.weight._backward_hooks or layer.weight._post_accumulate_grad_hooks:
        raise ArgumentError(
            f"the weight of {name!r} has a gradient hook, which expects a dense gradient; "
            "remove it, and register one on the sparse layer's `values`"
        )
    holders.check_can_follow(name, layer.weight)
    if taken := [each for each in _TAKEN_NAMES if hasattr(layer, each)]:
        raise ArgumentError(f"the layer {name!r} has a {taken[0]!r}, as a sparse layer must")


def _blocks_of(layer: nn.Module, pattern: Pattern, tensor: Tensor) -> Tensor:
    return gather_blocks(as_out_in(layer, tensor.detach()), pattern).contiguous()


def make_sparse(layer: Any, pattern: Pattern, holders: Holders) -> None:
    """It stays the same object, with its hooks and other tensors, wherever it is referred to."""
    weight, move = layer.weight, partial(_blocks_of, layer, pattern)
    # A new Parameter, since something outside the model may share the dense one.
    with torch.inference_mode(False):
        values = nn.Parameter(move(weight), weight.requires_grad)
        values.grad = None if weight.grad is None else move(weight.grad)
        holders.follow(weight, values, move)
    vars(values).update(vars(weight))
    layer._parameters = {
        ("values" if key == "weight" else key): (values if key == "weight" else each)
        for key, each in layer._parameters.items()
    }
    is_plain = type(layer) is nn.Linear or is_conv1d(layer)
    layer.__class__ = BlockSparseLinear if is_plain else sparse_class(layer.__class__)
    layer._take(pattern)


def tell_adapters(model: nn.Module) -> None:
    """PEFT notes whether the layer in a wrapper has an (in, out) weight, and no sparse one has."""
    for wrapper in model.modules():
        if isinstance(wrapper._modules.get("base_layer"), BlockSparseLinear):
            for each in wrapper.modules():
                if getattr(each, "fan_in_fan_out", False):
                    each.fan_in_fan_out = False  # type: ignore[assignment]
