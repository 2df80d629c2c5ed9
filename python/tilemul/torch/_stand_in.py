"""What takes the place of a frozen module's `forward`."""

from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any

import torch
from torch import nn


class StandIn:
    """Replaces a module's `forward`, and tries `shortcut` first. Copies and pickles drop that."""

    def __init__(self, module: nn.Module, shortcut: Callable[[Any], Any] = lambda _x: None) -> None:
        self._module, self._shortcut = module, shortcut
        self.own_forward = MethodType(type(module).forward, module)
        # Libraries inspect the signature of `forward` to choose the arguments that they pass.
        self.__wrapped__ = self.own_forward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        is_simple = len(args) == 1 and not (kwargs or self._module.training)
        result = self._shortcut(*args) if is_simple and not torch.compiler.is_compiling() else None
        return self.own_forward(*args, **kwargs) if result is None else result

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (type(self._module).forward, self._module)


def remove_stand_in(module: nn.Module) -> None:
    forward = vars(module).get("forward")
    is_copy = isinstance(forward, partial) and forward.func is type(module).forward
    if isinstance(forward, StandIn) or is_copy:
        del vars(module)["forward"]
