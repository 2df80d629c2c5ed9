"""Making a model ready to serve: packed weights, and fusions that an example shows to be useful.

A fusion is only a guess at what the model does next, and is checked on each call. Other shapes,
masks and branches therefore still give the same results, though they may be slower.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from tilemul._base import arguments
from tilemul.torch._batches import Batch
from tilemul.torch._linear import BlockSparseLinear, Model
from tilemul.torch._quantized_linear import QuantizedLinear
from tilemul.torch._serving import recognition
from tilemul.torch._serving.activation import (
    Preactivation,
    activation_called,
    multiply_and_activate,
)
from tilemul.torch._serving.attention import CARRIERS, Queries
from tilemul.torch._serving.buffers import Pool
from tilemul.torch._serving.layers import FrozenLayer, Siblings, can_join_biases
from tilemul.torch._serving.norm import ADDITIONS, Norm, Summand
from tilemul.torch._serving.replay import Replayer, recordable_parts
from tilemul.torch._stand_in import StandIn, remove_stand_in
from tilemul.torch._tape import Step, Tape, Value


def _outline(layer: Any, x: Tensor) -> Tensor:
    """Runs a layer unfrozen, to avoid packing it for a size that only the trace needs."""
    frozen = vars(layer).pop("_frozen")
    try:
        result: Tensor = type(layer).forward(layer, x)
        return result
    finally:
        layer._frozen = frozen


def _align(module: nn.Module) -> None:
    """Copies misaligned vectors, as a checkpoint may have, once instead of on every call."""
    for each in module.parameters(recurse=False):
        if type(each) is nn.Parameter and each.dim() == 1 and each.data_ptr() % each.itemsize:
            with torch.inference_mode(False):
                each.data = each.data.clone()


def _claim(activation: str, x: Any) -> Tensor | None:
    return x.claim(activation) if type(x) is Preactivation else None


class _Fuser:
    """Traces one run of the model, and fuses each frozen layer with the steps that follow it."""

    def __init__(self, model: nn.Module, layers: dict[Any, FrozenLayer], pool: Pool) -> None:
        self._layers, self._pool = layers, pool
        modules = list(model.modules())
        self._activations = {m: name for m in modules if (name := recognition.activation_of(m))}
        self._norms = {m: Norm(m, kind, pool) for m in modules if (kind := recognition.norm_of(m))}
        self._users: defaultdict[Value, list[Step]] = defaultdict(list)
        self._calls: dict[Any, Step] = {}
        self._observed: set[Any] = set()

    def trace(self, model: nn.Module, example: Batch) -> None:
        forwards: Any = {each: each.forward for each in (*self._activations, *self._norms)}
        tape = Tape(forwards | {layer: partial(_outline, layer) for layer in self._layers})
        tape.record(model, example, lambda _step, _x, y: y)
        self._observed = tape.observed
        for step in tape.steps:
            for value in dict.fromkeys(step.inputs):
                self._users[value].append(step)
            if step.function in self._layers:
                self._calls.setdefault(step.function, step)

    def _only_user(self, value: Value) -> Step | None:
        users = self._users[value]
        return users[0] if len(users) == 1 and value not in self._observed else None

    def _fuse_activation(self, frozen: FrozenLayer, user: Step) -> None:
        if name := self._activations.get(user.function):
            stand_in = StandIn(user.function, partial(_claim, name))
            vars(user.function)["forward"] = stand_in
        if name := name or activation_called(user.function, user.args, user.kwargs):
            frozen.activate = partial(multiply_and_activate, name)

    def _fuse_residual(self, frozen: FrozenLayer, user: Step) -> None:
        for each in self._users[user.outputs[0]] if user.function in ADDITIONS else ():
            if each.function in self._norms:
                frozen.mark = partial(Summand.of, self._norms[each.function])

    def _becomes_queries(self, value: Value) -> bool:
        return any(
            user.function is scaled_dot_product_attention
            or (user.name in CARRIERS and self._becomes_queries(user.outputs[0]))
            for user in self._users[value]
            if user.args and user.args[0] is value
        )

    def _families(self) -> Iterator[list[Any]]:
        """Groups of int8 layers that share an input and can run as one product, in call order."""
        families = defaultdict(list)
        for layer, call in self._calls.items():
            (x,) = call.args
            # Fusing an activation gains more than joining layers does. An example of one token is
            # not enough, since it would not show that the model needs a contiguous result.
            if isinstance(layer, QuantizedLinear) and self._layers[layer].activate is None:
                block = layer.matrix.pattern.block
                is_whole = layer.out_features % block[0] == 0 and x.shape[:-1].numel() > 1
                if is_whole and call.outputs[0] not in self._observed:
                    source = x if isinstance(x, Value) else (x.data_ptr(), x.shape, x.stride())
                    families[source, block].append(layer)
        return (family for family in families.values() if len(family) > 1)

    def fuse(self) -> None:
        for module, norm in self._norms.items():
            _align(module)
            vars(module)["forward"] = StandIn(module, norm)
        for layer, call in self._calls.items():
            frozen, (output,) = self._layers[layer], call.outputs
            if (user := self._only_user(output)) is not None:
                self._fuse_activation(frozen, user)
                self._fuse_residual(frozen, user)
            if output not in self._observed and self._becomes_queries(output):
                frozen.mark = partial(Queries.of, self._pool)
        for family in filter(can_join_biases, self._families()):
            siblings = Siblings(family, self._pool)
            for layer in family:
                self._layers[layer].siblings = siblings


def _fuse(model: nn.Module, layers: dict[Any, FrozenLayer], pool: Pool, example: Batch) -> None:
    fuser = _Fuser(model, layers, pool)
    fuser.trace(model, example)
    fuser.fuse()
    # This also packs the weights for inputs of the example's size.
    try:
        example.run(model)
    except RuntimeError:
        # The model needs some layer's result to be contiguous.
        for frozen in layers.values():
            frozen.siblings = None
        example.run(model)
    for part in list(recordable_parts(model)):
        vars(part)["forward"] = Replayer(part)


def freeze_(model: Model, example: Any = None) -> Model:
    """Prepares a sparse or int8 model for fast inference, in place.

    It puts the model in eval mode, and its sparse and int8 layers pack their weights once instead
    of on every call. A sparse layer packs them again if its values change. Call the model under
    `torch.inference_mode()` or `torch.no_grad()`.

    The frozen layers' parameters get no gradients. `train()`, `to()` and `load_state_dict` undo the
    freezing, and a copy of the model is not frozen.

    Args:
        model: The model, or a single layer.
        example: One batch of several tokens: a tensor, or a tuple or a dict of the model's
            arguments. The model is run on it, to find the activations, residual connections, norms
            and attention that can be fused with those layers. Inputs of other shapes still work.

    Returns:
        The same model.

    Examples:
        >>> import torch
        >>> from tilemul.torch import freeze_, quantize_
        >>> model = quantize_(torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.GELU()))
        >>> model = freeze_(model, example=torch.randn(8, 16))
        >>> with torch.inference_mode():
        ...     model(torch.randn(20, 16)).shape
        torch.Size([20, 32])
    """
    arguments.instance(model, nn.Module, "model")
    batch = None if example is None else Batch(example, model, "example")
    layers: dict[Any, FrozenLayer] = {}
    pool = Pool()
    for module in model.eval().modules():
        remove_stand_in(module)
        is_plain = type(module).forward in (BlockSparseLinear.forward, QuantizedLinear.forward)
        if is_plain or isinstance(module, BlockSparseLinear):
            _align(module)
            vars(module)["_frozen"] = frozen = FrozenLayer(module, pool)
            if is_plain:
                layers[module] = frozen
    if batch is not None:
        with torch.inference_mode(False), torch.no_grad():
            _fuse(model, layers, pool, batch)
    return model
