"""Making a model's linear layers sparse."""

import logging
from collections import Counter
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from tilemul._base import arguments
from tilemul._base.arguments import BlockOrAuto, Sides
from tilemul._core import ArgumentError
from tilemul._pattern import Pattern
from tilemul.torch import _dense_layers as dense_layers
from tilemul.torch import _selection as selection
from tilemul.torch._batches import checked_batches
from tilemul.torch._calibration import Fitted, calibrate
from tilemul.torch._holders import Holders
from tilemul.torch._interrupts import uninterrupted
from tilemul.torch._linear import BlockSparseLinear, check_prunable

_SHOWN_REASONS = 5
# For sparsity="existing", a layer with a smaller share of zeros than this is left dense.
_LEAST_EXISTING = 0.1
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

    def why_not_refitted(self, layer: Any) -> str | None:
        if layer.bias is None or (
            "bias" in layer._parameters and self._owners[_identity(layer.bias)] == 1
        ):
            return None
        return "its bias is computed or tied to another, so it cannot be refitted"


def _block_of(name: str, layer: Any, block: Sides | None, default: int) -> Sides:
    if not isinstance(layer, BlockSparseLinear):
        return block or (default, default)
    if block not in (None, layer.pattern.block):
        raise ArgumentError(
            f"block is {block}, but the layer {name!r} already has blocks of {layer.pattern.block}"
        )
    return layer.pattern.block


def _by_norms(layer: Any, block: Sides, sparsity: float) -> Pattern:
    if isinstance(layer, BlockSparseLinear):
        return selection.prune_sparse(layer.values, layer.pattern, sparsity)
    return selection.prune_dense(dense_layers.as_out_in(layer, layer.weight), block, sparsity)


def _existing(layer: Any, block: Sides | None) -> Pattern | str:
    """The pattern of the weights that are not zero, or the reason to leave the layer."""
    if isinstance(layer, BlockSparseLinear):
        return "it is sparse already"
    weight = dense_layers.as_out_in(layer, layer.weight.detach())
    if (zeros := 1 - int(weight.count_nonzero()) / max(weight.numel(), 1)) < _LEAST_EXISTING:
        return f"only {zeros:.0%} of its weights are zero"
    return selection.nonzero_pattern(weight, block)


@torch.inference_mode(False)
@torch.no_grad()
def _reorder(layer: Any, fitted: Fitted, holders: Holders) -> None:
    """Moves a dense layer's gradients and optimiser's state to the new order of its channels."""

    def move(tensor: Tensor) -> Tensor:
        if tensor.dim() == 1:
            return tensor[fitted.rows]
        moved = dense_layers.as_out_in(layer, tensor)[fitted.rows][:, fitted.cols]
        return dense_layers.as_out_in(layer, moved).contiguous()

    for parameter in layer.weight, layer.bias:
        if parameter is not None:
            holders.follow(parameter, parameter, move)
            parameter.grad = None if parameter.grad is None else move(parameter.grad)


def _install(layer: Any, outcome: Pattern | Fitted, holders: Holders) -> None:
    pattern = outcome.pattern if isinstance(outcome, Fitted) else outcome
    if isinstance(layer, BlockSparseLinear):
        layer._move_to(pattern, holders)
    else:
        if isinstance(outcome, Fitted):
            _reorder(layer, outcome, holders)
        dense_layers.make_sparse(layer, pattern, holders)
    if isinstance(outcome, Fitted):
        with torch.no_grad():
            layer.values.copy_(outcome.values)
            if outcome.bias is not None:
                layer.bias.copy_(outcome.bias)


def _nothing_to_prune(reasons: dict[str, str]) -> ArgumentError:
    shown = [f"{name!r}: {reason}" for name, reason in reasons.items()][:_SHOWN_REASONS]
    more = len(reasons) - len(shown)
    return ArgumentError(
        f"no layer can be pruned. {'; '.join(shown)}" + f"; and {more} more" * (more > 0)
    )


def _share(sparsity: Any, is_calibrated: bool) -> float | None:
    """The sparsity as a number, or None for "existing"."""
    if sparsity is None:
        return selection.CALIBRATED_SPARSITY if is_calibrated else selection.DEFAULT_SPARSITY
    if not (isinstance(sparsity, str) and sparsity == "existing"):
        return selection.checked_sparsity(sparsity)
    if is_calibrated:
        raise ArgumentError("sparsity is 'existing', which changes no weight; omit calibration")
    return None


def sparsify_(
    model: nn.Module,
    block: BlockOrAuto | None = None,
    sparsity: float | Literal["existing"] | None = None,
    include: str | Iterable[str] = "*",
    exclude: str | Iterable[str] | None = None,
    optimizer: Optimizer | None = None,
    *,
    calibration: Iterable[Any] | None = None,
    permute: bool = True,
    progress: bool = True,
) -> list[str]:
    """Prunes a model's linear layers in place, and turns them into `BlockSparseLinear`.

    It takes `nn.Linear`, Hugging Face's `Conv1D`, and sparse layers, which it prunes further. Some
    layers must stay as they are, such as tied or tiny ones. For each of them, the logger "tilemul"
    gets a warning with the reason. After an error the model is unchanged. Ctrl-C leaves it either
    unchanged or fully pruned.

    Without `calibration`, each layer keeps its blocks of greatest Euclidean norm, and the model
    needs training afterwards. With `calibration`, blocks are chosen by the error that they cause on
    your inputs, and the remaining weights are refitted to make up for it.

    Args:
        model: The model, or a single layer.
        block: The side of a square block, or `(rows, cols)`. The default is 32, or 4 with
            `calibration`, and a sparse layer keeps its own. With `sparsity="existing"` the default
            is "auto", which takes the block predicted to be fastest for each layer. Other
            sparsities do not accept "auto".
        sparsity: The share of each layer's blocks to drop, by default 0.9. With `calibration` it is
            the share of all chosen layers' weights together, by default 0.5, and layers that matter
            more keep more. "existing" drops only the weights that are already zero.
        include: The layers to prune, as a shell pattern for their whole names, such as
            `"*.q_proj"`, or a list of such patterns.
        exclude: The layers to leave out, in the same form.
        optimizer: The optimiser that trains the model. Its state follows the remaining blocks. By
            default, tilemul searches the process for such optimisers, which takes longer.
        calibration: Batches of typical inputs, without labels. Each is a tensor, or a tuple or a
            dict of the model's arguments.
        permute: Whether calibration may reorder an MLP's hidden channels, so that weak ones share
            blocks. This does not change what the model computes.
        progress: Whether calibration shows progress bars on stderr.

    Returns:
        The names of the layers that were pruned.

    Raises:
        ArgumentError: An entry of `include` matches no linear layer, no layer can be pruned,
            `sparsity` is out of range, or `block` differs from a sparse layer's own.

    Examples:
        >>> from torch import nn
        >>> from tilemul.torch import sparsify_
        >>> model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 16))
        >>> sparsify_(model, block=4, sparsity=0.75)
        ['0', '2']
        >>> model[0].pattern.density
        0.25
    """
    layers = _Layers(arguments.instance(model, nn.Module, "model"))
    batches = None if calibration is None else checked_batches(calibration, "calibration")
    holders, share = Holders(optimizer), _share(sparsity, batches is not None)
    sides = None if block is None else arguments.block_or_auto(block)
    if block is not None and sides is None and share is not None:
        raise ArgumentError("block is 'auto', which needs sparsity='existing'; name a block")
    default = selection.DEFAULT_BLOCK if batches is None else selection.CALIBRATED_BLOCK

    def plan(name: str, layer: Any) -> Pattern | Sides | str:
        """Returns the pattern, or the block to calibrate with, or a reason to leave the layer."""
        check_prunable(
            layer.values if dense_layers.is_compressed(layer) else layer.weight, repr(name)
        )
        if share is None:
            return _existing(layer, sides)
        own = _block_of(name, layer, sides, default)
        if batches is None:
            pattern = _by_norms(layer, own, share)
            return selection.why_too_small(pattern, share) or pattern
        shape = layer.weight.shape[::-1] if dense_layers.is_conv1d(layer) else layer.weight.shape
        reason = layers.why_not_refitted(layer) or selection.why_keeps_nothing(shape, own, share)
        return reason or own

    # Every check comes before the first change, so that an error leaves the model unchanged.
    plans: dict[Any, Any] = {}
    reasons: dict[str, str] = {}
    for layer in layers.matching(_globs(include, "include"), _globs(exclude, "exclude")):
        name = layers.names[layer][0]
        if isinstance(outcome := layers.why_left(layer) or plan(name, layer), str):
            reasons[name] = outcome
            continue
        if not isinstance(layer, BlockSparseLinear):
            dense_layers.check_convertible(name, layer, holders)
        plans[layer] = outcome
    for name, reason in reasons.items():
        _log.warning("sparsify_ leaves %r as it is: %s", name, reason)
    if not plans:
        raise _nothing_to_prune(reasons)
    if batches is not None and share is not None:
        chosen = {layer: (layers.names[layer][0], own) for layer, own in plans.items()}
        plans = dict(calibrate(model, chosen, share, batches, permute, progress))
        for layer, (name, own) in chosen.items():
            if layer not in plans:
                _log.warning(
                    "sparsify_ prunes %r by norms: no batch of calibration reaches it", name
                )
            plans[layer] = plans.pop(layer, None) or _by_norms(layer, own, share)
    with uninterrupted():
        for layer, outcome in plans.items():
            _install(layer, outcome, holders)
        dense_layers.tell_adapters(model)
    return [layers.names[layer][0] for layer in plans]
