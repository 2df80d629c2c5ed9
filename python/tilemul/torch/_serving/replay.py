"""Skips a frozen model's Python code, by recording and replaying each call shape that repeats.

Between large kernels Python runs from cold caches, and takes longer than a short sentence's
arithmetic. A recording sees only operations on tensors, and would miss any other effect. So only
modules of known libraries are recorded, whose `forward` has no other effect. The recordings are
dropped when a module changes.
"""

import copy
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tilemul._interop import arrays, compat
from tilemul.torch._linear import BlockSparseLinear
from tilemul.torch._quantized_linear import QuantizedLinear
from tilemul.torch._serving.buffers import runs_directly
from tilemul.torch._serving.recording import PLAIN_VALUES, Graph, Recording, active, is_plain_result
from tilemul.torch._stand_in import StandIn

_LIBRARIES = "torch.nn.", "transformers.", "tilemul."
# In a call that needs more memory, Python's time is negligible. Untouched pages take no memory.
_ARENA_BYTES = 64 << 20
_MOST_SIGNATURES = 512
_MOST_BRANCHES = 4


def _is_known(code: object) -> bool:
    return str(getattr(code, "__module__", "")).startswith(_LIBRARIES)


def _is_recordable(module: nn.Module) -> bool:
    """Whether a recording may cover `module`.

    It may not cover a float sparse layer, whose values can change after they are packed.
    """
    hooks = *module._forward_pre_hooks.values(), *module._forward_hooks.values()
    return (
        all(map(_is_known, (type(module), vars(module).get("forward", nn.Module), *hooks)))
        and not (module.training or isinstance(module, BlockSparseLinear))
        and (not isinstance(module, QuantizedLinear) or module._frozen is not None)
    )


def recordable_parts(model: nn.Module) -> Iterator[nn.Module]:
    """The largest recordable submodules that have a `forward` and contain int8 layers."""
    modules = list(model.modules())
    if type(model).forward is nn.Module.forward or not all(map(_is_recordable, modules)):
        for child in model.children():
            yield from recordable_parts(child)
    elif any(isinstance(each, QuantizedLinear) for each in modules[1:]):
        yield model


class _State:
    """A snapshot of what a model's code can read: attributes, config, hooks, tensor addresses."""

    def __init__(self, model: nn.Module) -> None:
        self._live: list[Any] = []
        self.tensors: list[Tensor] = []
        seen, waiting = set(), [model, *compat.global_forward_hooks]
        while waiting:
            if id(value := waiting.pop()) in seen:
                continue
            seen.add(id(value))
            if isinstance(value, Tensor):
                self.tensors.append(value)
            elif isinstance(value, nn.Module) or type(value).__module__.startswith("transformers."):
                waiting.append(getattr(value, "__dict__", None))
            elif isinstance(value, (dict, list, tuple, set)):
                self._live.append(value)
                waiting.extend(value.values() if isinstance(value, dict) else value)
        # Most containers are empty tables of hooks. Testing those for emptiness is quicker.
        self._empty = [each for each in self._live if not each]
        self._live = [each for each in self._live if each]
        self._copies = [dict(x) if isinstance(x, dict) else copy.copy(x) for x in self._live]
        self.is_recordable = (
            all(map(_is_recordable, model.modules()))
            and not any(compat.global_forward_hooks)
            and all(
                type(t) in (Tensor, nn.Parameter) and t.layout is torch.strided
                for t in self.tensors
            )
        )
        self._places = self._find_places()

    def _find_places(self) -> list[int]:
        return list(map(Tensor.data_ptr, self.tensors)) if self.is_recordable else []

    def holds(self) -> bool:
        try:
            is_same = self._live == self._copies and not any(self._empty)
        except (RuntimeError, ValueError):
            # Comparing two different arrays raises, so one array has replaced another.
            return False
        return is_same and self._find_places() == self._places


def _signature(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...] | None:
    parts: list[Any] = [*kwargs]
    for each in *args, *kwargs.values():
        if type(each) in PLAIN_VALUES:
            parts.append((type(each), repr(each)))
        elif runs_directly(each):
            parts.append((each.dtype, each.shape))
        else:
            return None
    return tuple(parts)


class Replayer(StandIn):
    """Replaces a model's `forward`. While one thread replays, the others run the model's code."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__(model)
        self._turn = threading.Lock()
        self._state: _State | None = None
        self._arena = arrays.empty((_ARENA_BYTES,), np.dtype(np.uint8))
        self._graphs: dict[Any, list[Graph | None]] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        is_watched = torch.is_grad_enabled() or torch.compiler.is_compiling() or active.recording
        signature = None if is_watched else _signature(args, kwargs)
        if signature is not None and self._turn.acquire(blocking=False):
            try:
                if (result := self._replay(signature, args, kwargs)) is not None:
                    return result[0]
            finally:
                self._turn.release()
        return self.own_forward(*args, **kwargs)

    def _replay(self, signature: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any] | None:
        if self._state is None or not self._state.holds():
            self._state, self._graphs = _State(self._module), {}
        if (graphs := self._graphs.get(signature)) is None:
            result = self.own_forward(*args, **kwargs)
            if self._state.is_recordable and len(self._graphs) < _MOST_SIGNATURES:
                self._graphs[signature] = [] if is_plain_result(result) else [None]
            return (result,)
        inputs = [each for each in (*args, *kwargs.values()) if type(each) is Tensor]
        for graph in graphs:
            if graph is None:
                return None
            if (result := graph.run(inputs)) is not None:
                return (result,)
        recording = Recording(self._state.tensors, inputs)
        if len(graphs) == _MOST_BRANCHES or not recording.can_begin():
            return None
        result = recording.run(lambda: self.own_forward(*args, **kwargs))
        graphs.append(recording.graph(result, self._arena))
        return (result,)
