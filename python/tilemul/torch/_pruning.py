"""Replacing a model's linear layers with sparse ones."""

from collections import Counter
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from tilemul import _arguments as arguments
from tilemul._arguments import Block
from tilemul._core import ArgumentError
from tilemul._pattern import Pattern
from tilemul.torch._indices import gather_blocks
from tilemul.torch._linear import BlockSparseLinear, check_prunable
from tilemul.torch._selection import checked_sparsity, move_state, prune_dense, prune_sparse

_DEFAULT_BLOCK = 32


def _is_conv1d(module: nn.Module) -> bool:
    kind = type(module)
    return kind.__name__ == "Conv1D" and hasattr(module, "nf")


def is_dense_layer(module: nn.Module) -> bool:
    """Subclasses may compute something else, or be read by their parents, as `out_proj` is."""
    is_plain = type(module) is nn.Linear or _is_conv1d(module)
    return is_plain and type(getattr(module, "weight", None)) is nn.Parameter


def as_out_in(module: nn.Module, tensor: Tensor) -> Tensor:
    """A tensor shaped like a dense layer's weight, as (out, in)."""
    return tensor.T if _is_conv1d(module) else tensor


def replace(model: nn.Module, replacements: dict[nn.Module, nn.Module]) -> None:
    """In every place where each is registered."""
    for name, module in list(model.named_modules(remove_duplicate=False)):
        if module in replacements:
            parent, _, child = name.rpartition(".")
            setattr(model.get_submodule(parent), child, replacements[module])


def _globs(value: Any, argument: str) -> list[str]:
    if value is None or isinstance(value, str):
        return [] if value is None else [value]
    if not isinstance(value, Iterable):
        raise ArgumentError(f"{argument} is {value!r}; expected a name pattern, or a list of them")
    return [arguments.instance(each, str, f"an entry of {argument}") for each in value]


def _chosen(model: nn.Module, include: list[str], exclude: list[str]) -> dict[str, Any]:
    owners = Counter(
        (each.data_ptr() or id(each))
        for module in model.modules()
        for each in (*module.parameters(recurse=False), *module.buffers(recurse=False))
        if not nn.parameter.is_lazy(each)
    )
    names: dict[nn.Module, list[str]] = {}
    for name, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, BlockSparseLinear) or is_dense_layer(module):
            names.setdefault(module, []).append(name)

    def is_tied(layer: Any) -> bool:
        weight = layer.values if isinstance(layer, BlockSparseLinear) else layer.weight
        return owners[weight.data_ptr() or id(weight)] > 1

    def matches(layer: nn.Module, globs: list[str]) -> bool:
        return any(fnmatchcase(name, glob) for name in names[layer] for glob in globs)

    return {
        names[layer][0]: layer
        for layer in names
        if matches(layer, include) and not matches(layer, exclude) and not is_tied(layer)
    }


def _pruned(name: str, layer: Any, block: Block | None, sparsity: float) -> Pattern:
    if not isinstance(layer, BlockSparseLinear):
        if not name:
            raise ArgumentError(
                "the model is itself a dense layer; use BlockSparseLinear.from_linear"
            )
        check_prunable(layer.weight, repr(name))
        return prune_dense(
            as_out_in(layer, layer.weight), _DEFAULT_BLOCK if block is None else block, sparsity
        )
    if block is not None and arguments.block_sides(block) != layer.pattern.block:
        raise ArgumentError(
            f"block is {block}, but the layer {name!r} already has blocks of {layer.pattern.block}"
        )
    return prune_sparse(layer.weight, sparsity)


def _blocks_of(dense: nn.Module, pattern: Pattern, tensor: Tensor) -> Tensor:
    return gather_blocks(as_out_in(dense, tensor.detach()), pattern).contiguous()


def _sparse_twin(dense: Any, pattern: Pattern, optimizer: Optimizer | None) -> BlockSparseLinear:
    layer = BlockSparseLinear._from_weight(as_out_in(dense, dense.weight), None, pattern)
    layer.bias = dense.bias
    layer.values.requires_grad_(dense.weight.requires_grad)
    move = partial(_blocks_of, dense, pattern)
    if dense.weight.grad is not None:
        layer.values.grad = move(dense.weight.grad)
    if optimizer is not None:
        move_state(optimizer, dense.weight, layer.values, move)
    return layer.train(dense.training)


def sparsify_(
    model: nn.Module,
    block: Block | None = None,
    sparsity: float = 0.9,
    include: str | Iterable[str] = "*",
    exclude: str | Iterable[str] | None = None,
    optimizer: Optimizer | None = None,
) -> list[str]:
    """Prunes each linear layer to `sparsity`, by the norms of its blocks, and returns their names.

    It takes nn.Linear, Hugging Face's Conv1D, and layers that are sparse already, if their names
    match `include` and not `exclude`. Tied weights are left alone. `block` is by default 32, or a
    sparse layer's own. The optimiser's parameters and state follow the surviving blocks.
    """
    arguments.instance(model, nn.Module, "model")
    if optimizer is not None:
        arguments.instance(optimizer, Optimizer, "optimizer")
    share = checked_sparsity(sparsity)
    layers = _chosen(model, _globs(include, "include"), _globs(exclude, "exclude"))
    # All that can be refused comes before the first change.
    patterns = {layer: _pruned(name, layer, block, share) for name, layer in layers.items()}
    twins: dict[nn.Module, nn.Module] = {}
    for layer, pattern in patterns.items():
        if isinstance(layer, BlockSparseLinear):
            layer.set_pattern_(pattern, optimizer)
        else:
            twins[layer] = _sparse_twin(layer, pattern, optimizer)
    replace(model, twins)
    return list(layers)
