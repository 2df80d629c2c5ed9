"""Which dense layers can become sparse, and how one does so in place."""

import copy
import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.linear import NonDynamicallyQuantizableLinear

from tilemul._core import ArgumentError
from tilemul._interop import compat
from tilemul._pattern import Pattern
from tilemul._torch_ops.blocks import gather_blocks
from tilemul.torch._holders import Holders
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


def _names_a_weight(function: Any, path: list[str]) -> bool:
    code = getattr(inspect.unwrap(function), "__code__", None)
    names = {"weight", *(part for part in path if not part.isdigit())}
    return code is not None and code.co_name != "__init__" and names <= set(code.co_names)


def why_weight_is_read(name: str, modules: Mapping[str, nn.Module]) -> str | None:
    """Judged by the names in the methods of the modules around a Conv1D."""
    parts = name.split(".") if name and is_conv1d(modules[name]) else []
    for depth in range(len(parts)):
        holder = modules[".".join(parts[:depth])]
        # PEFT's wrappers are told of the change.
        if hasattr(holder, "fan_in_fan_out"):
            continue
        methods = inspect.getmembers_static(type(holder), inspect.isfunction)
        if any(_names_a_weight(method, parts[depth:]) for _, method in methods):
            return f"{type(holder).__name__} may read its weight as (in, out), not as (out, in)"
    return None


def why_dense(layer: Any) -> str | None:
    """The reason why a dense linear layer cannot become sparse."""
    weight, kind = layer._parameters.get("weight"), type(layer)
    if weight is None:
        return "its weight is computed, as by torch.nn.utils.prune or a parametrization"
    if type(weight) is not nn.Parameter:
        return f"its weight is a {type(weight).__name__}, not a plain Parameter"
    if is_conv1d(layer):
        hooks = *layer._forward_pre_hooks.values(), *layer._forward_hooks.values()
        if "forward" in vars(layer) or any(_names_a_weight(each, []) for each in hooks):
            return "a hook may read its weight as (in, out), not as (out, in)"
    elif kind is NonDynamicallyQuantizableLinear:
        return "MultiheadAttention never calls it"
    elif kind is not nn.Linear:
        holds_more = layer._modules or layer._buffers or len(layer._parameters) > 2
        if holds_more or not _is_plain_product(layer):
            return f"its class, {kind.__name__}, computes more than a linear layer does"
        try:
            sparse_class(layer.__class__)
        except TypeError as error:
            return f"its class, {kind.__name__}, cannot be extended: {error}"
    return None


def check_convertible(name: str, layer: Any, holders: Holders) -> None:
    """Refuses a dense layer that has something which a sparse one could not keep."""
    if compat.has_gradient_hooks(layer.weight):
        raise ArgumentError(
            f"the weight of {name!r} has a gradient hook, which expects a dense gradient; "
            "remove it, and register one on the sparse layer's `values`"
        )
    holders.check_can_follow(name, layer.weight)
    if taken := [each for each in _TAKEN_NAMES if hasattr(layer, each)]:
        raise ArgumentError(f"the layer {name!r} has a {taken[0]!r}, as a sparse layer must")


def _blocks_of(layer: nn.Module, pattern: Pattern, tensor: Tensor) -> Tensor:
    return gather_blocks(as_out_in(layer, tensor.detach()), pattern._indices).contiguous()


def make_sparse(layer: Any, pattern: Pattern, holders: Holders) -> None:
    """It stays the same object, with its hooks and other tensors, wherever it is referred to."""
    weight, move = layer.weight, partial(_blocks_of, layer, pattern)
    # A new Parameter, since something outside the model may share the dense one.
    with torch.inference_mode(False):
        values = nn.Parameter(move(weight), weight.requires_grad)
        values.grad = None if weight.grad is None else move(weight.grad)
        holders.follow(weight, values, move)
    holders.stop_replicating(weight)
    # An earlier graph would send its gradient to a weight that the layer no longer has.
    torch.autograd.graph.increment_version(weight)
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
