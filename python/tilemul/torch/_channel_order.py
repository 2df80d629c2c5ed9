"""Reordering hidden channels, so that weights that matter share blocks."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from tilemul.torch._batches import tensors_in
from tilemul.torch._tape import Step, Tape, Value

Side: TypeAlias = tuple[nn.Module, int]
"""`(layer, 0)` stands for a layer's outputs, and `(layer, 1)` for its inputs."""

_ELEMENTWISE = {
    *("add", "sub", "mul", "div", "neg", "pow", "square", "clamp", "clone", "contiguous", "to"),
    *("float", "erf", "tanh", "sigmoid", "relu", "relu6", "leaky_relu", "elu", "gelu", "silu"),
    *("mish", "softplus", "hardswish", "hardtanh", "rsub", "view", "reshape", "flatten"),
}
_FIXED = object()


def _treats_channels_alike(step: Step) -> bool:
    constants = tensors_in((step.args, step.kwargs))
    return (
        step.name.strip("_") in _ELEMENTWISE
        and len({each.shape[-1:] for each in (*step.inputs, *step.outputs)}) == 1
        and all(each.shape[-1:].numel() == 1 for each in constants)
    )


def _links(tape: Tape) -> Iterator[tuple[Any, Any]]:
    """Pairs whose channels must have the same order."""
    for each in tape.observed:
        for node in [each] if isinstance(each, Value) else [(each, 0), (each, 1)]:
            yield node, _FIXED
    for step in tape.steps:
        if isinstance(step.function, nn.Module):
            yield (step.function, 0), step.outputs[0]
            yield (step.function, 1), step.inputs[0] if step.inputs else _FIXED
        else:
            anchor = step.outputs[0] if _treats_channels_alike(step) else _FIXED
            yield from ((anchor, each) for each in (*step.inputs, *step.outputs))


def free_channels(tapes: Iterable[Tape], fixed: Collection[nn.Module]) -> list[list[Side]]:
    """Finds the groups of sides that can share a permutation.

    Only elementwise steps may lie between the sides of a group.
    """
    neighbours: dict[Any, list[Any]] = defaultdict(list)
    pinned = [((layer, axis), _FIXED) for layer in fixed for axis in (0, 1)]
    for one, other in [*pinned, *(link for tape in tapes for link in _links(tape))]:
        neighbours[one].append(other)
        neighbours[other].append(one)
    groups = []
    while neighbours:
        members = [next(iter(neighbours))]
        for member in members:
            members += neighbours.pop(member, ())
        sides = [each for each in dict.fromkeys(members) if isinstance(each, tuple)]
        if not any(each is _FIXED for each in members) and {axis for _, axis in sides} == {0, 1}:
            groups.append(sides)
    return groups


def best_order(sides: list[Side], saliency: Callable[[Any], Tensor]) -> Tensor:
    """Orders the channels by the loss from dropping each, largest first."""
    losses = torch.stack([saliency(layer).sum(1 - axis) for layer, axis in sides])
    return losses.sum(0).argsort(descending=True, stable=True)
