"""Making a model's linear layers sparse."""

import logging
from collections import Counter
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from tilemul._base import arguments
from tilemul._base.arguments import Block
from tilemul._core import ArgumentError
from tilemul._pattern import Pattern
from tilemul.torch import _dense_layers as dense_layers
from tilemul.torch import _selection as selection
from tilemul.torch._holders import Holders
from tilemul.torch._linear import BlockSparseLinear, check_prunable

_SHOWN_REASONS = 5
_log = logging.getLogger("tilemul")


def _globs(value: Any, argument: str) -> list[str]:
    if value is None or isinstance(value, str):
        return [] if value is None else [value]
    if not isinstance(value, Iterable):
        raise ArgumentError(f"{argument} is {value!r}; expected a name pattern, or a list of them")
    return [arguments.instance(each, str, f"an entry of {argument}") for each in value]


def _matches(names: Iterable[str], globs: list[str]) -> bool:
    return any(fnmatchcase(name, glob) for name in names for glob in globs)


def _identity(tensor: Tensor) -> int:
    is_plain = type(tensor) in (Tensor, nn.Parameter) and not tensor.is_sparse
    return (is_plain and tensor.data_ptr()) or id(tensor)


class _Layers:
    """A model's linear layers, dense and sparse."""

    def __init__(self, model: nn.Module) -> None:
        self._modules = dict(model.named_modules(remove_duplicate=False))
        self._owners = Counter(
            _identity(each)
            for module in model.modules()
            for each in (*module.parameters(recurse=False), *module.buffers(recurse=False))
        )
        self.names: dict[Any, list[str]] = {}
        for name, module in self._modules.items():
            if dense_layers.is_linear(module):
                self.names.setdefault(module, []).append(name)

    def matching(self, include: list[str], exclude: list[str]) -> list[Any]:
        every = [name for names in self.names.values() for name in names]
        if not every:
            raise ArgumentError("the model has no linear layer to prune")
        for glob in include:
            if not _matches(every, [glob]):
                near = [name for name in every if fnmatchcase(name, f"*{glob}*")] or every
                raise ArgumentError(
                    f"include has {glob!r}, which matches no linear layer; it must match a whole "
                    f"name, such as {near[0]!r}, and * stands for any part of one"
                )
        found = [
            layer
            for layer, names in self.names.items()
            if _matches(names, include) and not _matches(names, exclude)
        ]
        if not found:
            raise ArgumentError(
                f"include is {include} and exclude {exclude}, which leaves no layer"
            )
        return found

    def _is_adapter(self, name: str) -> bool:
        parts = name.split(".")
        return any(
            part.startswith("lora_")
            or part == "prompt_encoder"
            or part in getattr(self._modules[".".join(parts[:depth])], "adapter_layer_names", ())
            for depth, part in enumerate(parts)
        )

    def why_left(self, layer: Any) -> str | None:
        is_sparse = isinstance(layer, BlockSparseLinear)
        if any(map(self._is_adapter, self.names[layer])):
            return "it belongs to an adapter"
        if is_sparse and "values" not in layer._parameters:
            return "its values are computed, as by torch.nn.utils.prune"
        if not is_sparse and (reason := dense_layers.why_dense(layer)):
            return reason
        for name in self.names[layer]:
            if reason := dense_layers.why_weight_is_read(name, self._modules):
                return reason
        is_tied = self._owners[_identity(layer.values if is_sparse else layer.weight)] > 1
        return "its weight is tied to another" if is_tied else None


def _pruned(name: str, layer: Any, block: Block | None, sparsity: float) -> Pattern:
    if not isinstance(layer, BlockSparseLinear):
        check_prunable(layer.weight, repr(name))
        weight = dense_layers.as_out_in(layer, layer.weight)
        return selection.prune_dense(
            weight, selection.DEFAULT_BLOCK if block is None else block, sparsity
        )
    check_prunable(layer.values, repr(name))
    if block is not None and arguments.block_sides(block) != layer.pattern.block:
        raise ArgumentError(
            f"block is {block}, but the layer {name!r} already has blocks of {layer.pattern.block}"
        )
    return selection.prune_sparse(layer.values, layer.pattern, sparsity)


def _nothing_to_prune(reasons: dict[str, str]) -> ArgumentError:
    shown = [f"{name!r}: {reason}" for name, reason in reasons.items()][:_SHOWN_REASONS]
    more = len(reasons) - len(shown)
    return ArgumentError(
        f"no layer can be pruned. {'; '.join(shown)}" + f"; and {more} more" * (more > 0)
    )


def sparsify_(
    model: nn.Module,
    block: Block | None = None,
    sparsity: float = selection.DEFAULT_SPARSITY,
    include: str | Iterable[str] = "*",
    exclude: str | Iterable[str] | None = None,
    optimizer: Optimizer | None = None,
) -> list[str]:
    """Prunes each linear layer to `sparsity`, by the norms of its blocks, and returns their names.

    It takes nn.Linear, Hugging Face's Conv1D, and layers that are sparse already, if their names
    match `include` and not `exclude`. A layer that must stay as it is, such as a tied one, is
    logged with the reason. `block` is by default 32, or a sparse layer's own. Optimisers follow
    the surviving blocks; naming the `optimizer` spares the search for them.
    """
    layers = _Layers(arguments.instance(model, nn.Module, "model"))
    holders, share = Holders(optimizer), selection.checked_sparsity(sparsity)
    patterns: dict[Any, Pattern] = {}
    reasons: dict[str, str] = {}
    # All that can be refused comes before the first change.
    for layer in layers.matching(_globs(include, "include"), _globs(exclude, "exclude")):
        name = layers.names[layer][0]
        if not (reason := layers.why_left(layer)):
            pattern = _pruned(name, layer, block, share)
            reason = selection.why_too_small(pattern, share)
        if reason:
            reasons[name] = reason
            continue
        if not isinstance(layer, BlockSparseLinear):
            dense_layers.check_convertible(name, layer, holders)
        patterns[layer] = pattern
    for name, reason in reasons.items():
        _log.warning("sparsify_ leaves %r as it is: %s", name, reason)
    if not patterns:
        raise _nothing_to_prune(reasons)
    for layer, pattern in patterns.items():
        if isinstance(layer, BlockSparseLinear):
            layer._move_to(pattern, holders)
        else:
            dense_layers.make_sparse(layer, pattern, holders)
    dense_layers.tell_adapters(model)
    return [layers.names[layer][0] for layer in patterns]
