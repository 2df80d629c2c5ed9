"""A record of what a model computes from its linear layers, to be replayed a layer at a time."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from tilemul._interop import compat
from tilemul.torch._affine import Affine
from tilemul.torch._batches import Batch, replaced_forwards, tensors_in

# These functions read only a tensor's metadata.
_METADATA = {"__get__", "__len__", "dim", "is_contiguous", "is_floating_point", "numel", "size"}


@dataclass(frozen=True, eq=False)
class Value:
    """A float tensor that depends on one of the tape's layers. All other tensors are constants."""

    shape: torch.Size


@dataclass(eq=False)
class Step:
    """One call of a PyTorch function, or of one of the tape's layers."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: list[Value]
    outputs: list[Value] = field(default_factory=list)
    row_weights: Tensor | None = None
    """For the call of a layer, how much each row of its input counts."""

    @property
    def name(self) -> str:
        return str(getattr(self.function, "__name__", ""))

    @property
    def writes_first_argument(self) -> bool:
        return self.name == "__setitem__" or (self.name[-1:] == "_" and self.name[-2:] != "__")

    def floats_in(self, args: tuple[Any, ...], result: Any) -> list[Tensor]:
        written = args[0] if self.name == "__setitem__" else result
        return [each for each in tensors_in(written) if each.is_floating_point()]


def _mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    if type(tree) in (list, tuple):
        return type(tree)(_mapped(function, each) for each in tree)
    if type(tree) is dict:
        return {key: _mapped(function, each) for key, each in tree.items()}
    return function(tree)


class Tape(TorchFunctionMode):
    """The steps of one batch. Integer tensors are constants, so a replay repeats the same routing.

    `observed` holds the values that the model returns, or reads in a way that no step records. It
    also holds the layers whose parameters the model reads without calling them.
    """

    def __init__(self, layers: Mapping[Any, Affine]) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.observed: set[Value | nn.Module] = set()
        self._layers = layers
        self._owners = {id(each): layer for layer in layers for each in layer.parameters()}
        self._values = WeakTensorKeyDictionary()
        self._is_paused = False

    def record(
        self, model: nn.Module, batch: Batch, watch: Callable[[Step, Tensor, Tensor], Tensor]
    ) -> Any:
        """Returns the model's output. `watch` sees each layer's call, and returns its output."""

        def forward(layer: nn.Module, *args: Tensor, **kwargs: Tensor) -> Tensor:
            (x,) = *args, *kwargs.values()
            self._is_paused = True
            step = self._step(layer, (x,), {})
            y = watch(step, x, self._layers[layer](x))
            self._append(step, [y])
            self._is_paused = False
            return y

        with replaced_forwards({layer: partial(forward, layer) for layer in self._layers}), self:
            output = batch.run(model)
        self.observed.update(filter(None, map(self._values.get, tensors_in(output))))
        self._values.clear()
        return output

    def _step(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Step:
        def symbolic(each: Any) -> Any:
            return (self._values.get(each) or each.detach()) if isinstance(each, Tensor) else each

        inputs = list(filter(None, map(self._values.get, tensors_in((args, kwargs)))))
        step = Step(function, _mapped(symbolic, args), _mapped(symbolic, kwargs), inputs)
        step.kwargs.pop("out", None)
        if step.writes_first_argument and isinstance(step.args[0], Tensor):
            step.args = step.args[0].clone(), *step.args[1:]
        return step

    def _append(self, step: Step, results: list[Tensor]) -> None:
        step.outputs = [Value(each.shape) for each in results]
        self._values.update(dict(zip(results, step.outputs, strict=True)))
        self.steps.append(step)

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        given = [] if self._is_paused else list(tensors_in((args, kwargs)))
        variables = [each for each in given if each in self._values]
        step = self._step(func, args, kwargs) if variables else None
        versions = [compat.version_of(each) for each in variables]
        result = func(*args, **kwargs)
        if getattr(func, "__name__", "") in _METADATA and not isinstance(result, Tensor):
            return result
        self.observed.update(self._owners[id(each)] for each in given if id(each) in self._owners)
        # Dropout in eval mode, or a cast to the same type, returns its input and needs no step.
        is_identity = len(variables) == 1 and result is variables[0]
        if step is None or (is_identity and versions == [compat.version_of(result)]):
            return result
        if floats := step.floats_in(args, result):
            self._append(step, floats)
        else:
            self.observed.update(step.inputs)
        return result


class Sample(NamedTuple):
    """One call of a layer, as rows.

    A drift is the original model's value minus the pruned one's.
    """

    x: Tensor
    weights: Tensor
    input_drift: Tensor
    residual_drift: Tensor | None


class Replay:
    """Runs a tape with the original layers and with the pruned ones, side by side.

    It waits at the first layer that is not pruned yet, and holds only the values still needed.
    """

    def __init__(
        self, steps: list[Step], original: Mapping[Any, Affine], pruned: Mapping[Any, Affine]
    ) -> None:
        self._steps, self._original, self._pruned = steps, original, pruned
        self._position = 0
        self._memories: list[dict[Value, Tensor]] = [{}, {}]
        self._last_use = {value: step for step in steps for value in (*step.outputs, *step.inputs)}
        self._last_call = {
            step.function: place for place, step in enumerate(steps) if step.function in original
        }

    def _run(self, step: Step, memory: dict[Value, Tensor], layers: Mapping[Any, Affine]) -> None:
        args, kwargs = _mapped(
            lambda each: memory[each] if isinstance(each, Value) else each, (step.args, step.kwargs)
        )
        if step.writes_first_argument and isinstance(step.args[0], Tensor):
            args = args[0].clone(), *args[1:]
        function = layers.get(step.function) or self._original.get(step.function, step.function)
        results = step.floats_in(args, function(*args, **kwargs))
        memory.update(zip(step.outputs, results, strict=True))
        for value in {*step.inputs, *step.outputs}:
            if self._last_use[value] is step:
                del memory[value]

    def _advance(self, step: Step, memories: list[dict[Value, Tensor]]) -> None:
        self._run(step, memories[0], self._original)
        self._run(step, memories[1], self._pruned)

    def _sample(self, step: Step, memories: list[dict[Value, Tensor]]) -> Sample:
        def rows(tensor: Tensor) -> Tensor:
            return tensor.reshape(-1, tensor.shape[-1]).float()

        (source,), (output,) = step.args, step.outputs
        original, x = (rows(memory.get(source, source)) for memory in memories)
        user, drift = self._last_use[output], None
        if user.name in ("add", "add_") and not user.kwargs:
            for each in user.inputs:
                if each in memories[0] and each.shape == output.shape:
                    drift = rows(memories[0][each]) - rows(memories[1][each])
        assert step.row_weights is not None
        return Sample(x, step.row_weights, original - x, drift)

    def samples(self, layer: nn.Module) -> Iterator[Sample]:
        """Yields a sample for each call of `layer`, which must not be pruned yet."""
        if layer not in self._last_call:
            return
        while (step := self._steps[self._position]).function in self._pruned or (
            step.function not in self._original
        ):
            self._advance(step, self._memories)
            self._position += 1
        *ahead, last = self._steps[self._position : self._last_call[layer] + 1]
        memories = self._memories
        # A copy runs ahead, since these steps must run again once their layers are pruned.
        if ahead:
            memories = [{key: each.clone() for key, each in old.items()} for old in memories]
        for step in ahead:
            if step.function is layer:
                yield self._sample(step, memories)
            self._advance(step, memories)
        yield self._sample(last, memories)
