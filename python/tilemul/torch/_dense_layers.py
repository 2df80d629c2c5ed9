"""Converts layers between dense, sparse and int8 in place, and says which cannot be converted."""

import copy
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.linear import NonDynamicallyQuantizableLinear

from tilemul._core import ArgumentError
from tilemul._interop import compat
from tilemul._pattern import Pattern
from tilemul._quantized import QuantizedMatrix
from tilemul._torch_ops.blocks import gather_blocks, scatter_blocks
from tilemul.torch._compressed_linear import CompressedLinear
from tilemul.torch._configs import update_notes
from tilemul.torch._holders import Holders
from tilemul.torch._linear import BlockSparseLinear, sparse_class
from tilemul.torch._quantized_linear import QuantizedLinear, quantized_class
from tilemul.torch._quantized_weight import dequantized
from tilemul.torch._stand_in import remove_stand_in
from tilemul.torch._structure import ENTRIES, unmark_values

_TAKEN_NAMES = (*ENTRIES, "values", "pattern", "_structure")
_INT8_NAMES = ("matrix", "_dtype")


def is_conv1d(module: nn.Module) -> bool:
    """Whether `module` is Hugging Face's Conv1D, a linear layer whose weight is (in, out)."""
    return type(module).__name__ == "Conv1D" and hasattr(module, "nf")


def is_linear(module: nn.Module) -> bool:
    """Whether `module` is a linear layer of any kind: dense, sparse or int8."""
    return isinstance(module, nn.Linear) or is_conv1d(module)


def is_compressed(module: nn.Module) -> bool:
    return isinstance(module, CompressedLinear)


def as_out_in(module: nn.Module, tensor: Tensor) -> Tensor:
    """A tensor shaped like a dense layer's weight, as (out, in)."""
    return tensor.T if is_conv1d(module) else tensor


@torch.no_grad()
def _is_plain_product(layer: Any) -> bool:
    """Whether the layer's `forward` computes just `F.linear`.

    The test runs on a small copy, so that neither the layer nor the random generator changes.
    """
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
    """Says which enclosing module may read a Conv1D's weight directly, if any.

    It judges by the names that occur in that module's methods.
    """
    parts = name.split(".") if name and is_conv1d(modules[name]) else []
    for depth in range(len(parts)):
        holder = modules[".".join(parts[:depth])]
        # `tell_adapters` updates PEFT's wrappers.
        if hasattr(holder, "fan_in_fan_out"):
            continue
        methods = inspect.getmembers_static(type(holder), inspect.isfunction)
        if any(_names_a_weight(method, parts[depth:]) for _, method in methods):
            return f"{type(holder).__name__} may read its weight as (in, out), not as (out, in)"
    return None


def why_dense(layer: Any) -> str | None:
    """The reason why a dense linear layer cannot become sparse."""
    if isinstance(layer, QuantizedLinear):
        return "it is in int8 already"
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
    """Refuses a layer with a hook, an optimiser or an attribute that a sparse one cannot have."""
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
    """Makes a dense layer sparse. It stays the same object, with its hooks and other tensors."""
    weight, move = layer.weight, partial(_blocks_of, layer, pattern)
    # A new Parameter, since something outside the model may share the dense one.
    with torch.inference_mode(False):
        values = nn.Parameter(move(weight), weight.requires_grad)
        values.grad = None if weight.grad is None else move(weight.grad)
        holders.follow(weight, values, move)
    holders.stop_replicating(weight)
    # Invalidates earlier graphs, which would send their gradients to the discarded weight.
    torch.autograd.graph.increment_version(weight)
    vars(values).update(vars(weight))
    adopt_values(layer, values, pattern)


def _replace_parameter(layer: Any, old: str, new: str, parameter: nn.Parameter) -> None:
    """Keeps the parameter's position, since an optimiser's saved state goes by their order."""
    layer._parameters = {
        (new if key == old else key): (parameter if key == old else each)
        for key, each in layer._parameters.items()
    }


def _change_class(layer: Any, plain: type, extended: Callable[[type], type]) -> None:
    """Changes a dense layer's class to `plain`, or a subclass of nn.Linear to `extended` of it."""
    kind = type(layer)
    if is_conv1d(layer):
        layer._conv1d_class = kind
    layer.__class__ = plain if kind is nn.Linear or is_conv1d(layer) else extended(kind)


def _restore_class(layer: Any) -> None:
    """Restores the dense class, and removes what the sparse or the int8 class added."""
    kind = type(layer)
    is_sparse = isinstance(layer, BlockSparseLinear)
    for name in "_frozen", *(("_structure",) if is_sparse else _INT8_NAMES):
        vars(layer).pop(name, None)
    for name in ENTRIES:
        layer._buffers.pop(name, None)
    is_plain = kind in (BlockSparseLinear, QuantizedLinear)
    layer.__class__ = vars(layer).pop("_conv1d_class", nn.Linear) if is_plain else kind.__bases__[0]


def adopt_values(layer: Any, values: nn.Parameter, pattern: Pattern) -> None:
    """Makes a dense layer sparse with the given values. Its weight is discarded."""
    _replace_parameter(layer, "weight", "values", values)
    _change_class(layer, BlockSparseLinear, sparse_class)
    layer._take(pattern)


def _is_our_class(kind: type) -> bool:
    """Whether tilemul made this class, unlike a user's subclass of a sparse or an int8 layer."""
    return kind.__module__ == BlockSparseLinear.__module__


def why_fixed(layer: Any) -> str | None:
    """The reason why a sparse or an int8 layer cannot become another kind."""
    kind, is_sparse = type(layer), isinstance(layer, BlockSparseLinear)
    if is_sparse and "values" not in layer._parameters:
        return "its values are computed, as by torch.nn.utils.prune"
    if not _is_our_class(kind):
        return f"its class, {kind.__name__}, has no dense counterpart"
    if hasattr(layer, "nf") and kind is BlockSparseLinear and not hasattr(layer, "_conv1d_class"):
        return "its pickle does not say which Conv1D it was; use save_model and load_model first"
    return None


def check_quantizable(name: str, layer: Any) -> None:
    if taken := [each for each in _INT8_NAMES if hasattr(layer, each)]:
        raise ArgumentError(f"the layer {name!r} has a {taken[0]!r}, as an int8 layer must")


def make_quantized(layer: Any, matrix: QuantizedMatrix) -> None:
    """Makes a dense or sparse layer int8. As in `make_sparse`, it stays the same object."""
    is_sparse = isinstance(layer, BlockSparseLinear)
    dtype = layer._parameters.pop("values" if is_sparse else "weight").dtype
    if is_sparse:
        _restore_class(layer)
    _change_class(layer, QuantizedLinear, quantized_class)
    layer.out_features, layer.in_features = matrix.shape
    layer.matrix, layer._dtype = matrix, dtype


@torch.inference_mode(False)
@torch.no_grad()
def make_dense(layer: Any, holders: Holders) -> None:
    """Makes a sparse or int8 layer dense. Optimisers of its values move to the new weight."""
    if isinstance(layer, QuantizedLinear):
        dense = dequantized(layer.matrix, layer._dtype)
        _restore_class(layer)
        # The weight trains unless the layer's other parameters are frozen, as under an adapter.
        trains = all(each.requires_grad for each in layer.parameters())
        weight = nn.Parameter(as_out_in(layer, dense).contiguous(), trains)
        layer._parameters = {"weight": weight, **layer._parameters}
        return
    values, pattern = layer.values, layer.pattern

    def move(blocks: Tensor) -> Tensor:
        return as_out_in(layer, scatter_blocks(blocks, pattern._indices)).contiguous()

    _restore_class(layer)
    weight = nn.Parameter(move(values), values.requires_grad)
    weight.grad = None if values.grad is None else move(values.grad)
    holders.follow(values, weight, move)
    holders.stop_replicating(values)
    vars(weight).update(vars(values))
    unmark_values(weight)
    _replace_parameter(layer, "values", "weight", weight)


def drop_fusion(model: nn.Module) -> None:
    for module in model.modules():
        remove_stand_in(module)
        if isinstance(module, CompressedLinear) and module._frozen is not None:
            module._frozen.unfuse()


def tell_adapters(model: nn.Module) -> None:
    """Updates PEFT's wrappers and transformers' configs after layers have been converted.

    PEFT notes whether the layer in a wrapper has an (in, out) weight, as only a Conv1D has.
    """
    for wrapper in model.modules():
        if (layer := wrapper._modules.get("base_layer")) is not None and is_linear(layer):
            for each in wrapper.modules():
                if hasattr(each, "fan_in_fan_out") and (is_compressed(layer) or is_conv1d(layer)):
                    each.fan_in_fan_out = is_conv1d(layer)  # type: ignore[assignment]
    update_notes(model, is_compressed)
