"""What the sparse and the int8 linear layer have in common."""

from collections.abc import Callable
from functools import cache
from typing import Any, Protocol, Self

import torch
from torch import Tensor, nn

from tilemul._pattern import Pattern


class Frozen(Protocol):
    """The fast path that `freeze_` attaches to a layer."""

    def __call__(self, layer: Any, x: Tensor, /) -> Tensor | None:
        """Returns the layer's result, or None if the layer must compute it itself."""

    def unfuse(self) -> None:
        """Drops the fusions, and keeps the packed weights."""


class CompressedLinear(nn.Linear):
    _frozen: Frozen | None = None

    def _stored_pattern(self) -> Pattern:
        raise NotImplementedError

    def _frozen_result(self, input: Tensor) -> Tensor | None:
        if self._frozen is None or torch.compiler.is_compiling():
            return None
        return self._frozen(self, input)

    def _thaw(self) -> None:
        vars(self).pop("_frozen", None)

    def train(self, mode: bool = True) -> Self:
        """Sets the training mode, as in any module. Training also undoes `freeze_`."""
        if mode:
            self._thaw()
        return super().train(mode)

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        state.pop("_frozen", None)
        return state

    def extra_repr(self) -> str:
        """Describes the layer as `nn.Linear` does, and adds its block and density."""
        pattern = self._stored_pattern()
        return f"{super().extra_repr()}, block={pattern.block}, density={pattern.density:.3g}"


@cache
def subclass_of(ours: type, make_blank: Callable[[type], object], dense: type) -> type:
    """Combines `ours` with `dense`, a subclass of nn.Linear. The methods of `dense` come first.

    Those methods then read our sparse or int8 `weight`. A pickle cannot name the new class, so it
    calls `make_blank(dense)` instead.
    """

    def reduce(layer: CompressedLinear, _protocol: int) -> tuple[Any, ...]:
        return make_blank, (dense,), layer.__getstate__()

    members = {"__reduce_ex__": reduce, "__module__": ours.__module__}
    return type(ours.__name__.removesuffix("Linear") + dense.__name__, (dense, ours), members)
