"""Runs FlexAttention's mask functions, which are written for one element, on whole grids."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


class _IndexWithTensors(TorchFunctionMode):
    """Keeps `document[i]` from turning its index into a Python integer, which vmap refuses.

    FlexAttention's `create_mask` has a mode for this too, but that takes milliseconds for each
    lookup.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__getitem__:
            table, index = args
            parts = index if isinstance(index, tuple | list) else (index,)
            if parts and all(isinstance(each, Tensor | int) for each in parts):
                tensors = [torch.as_tensor(each, device=table.device) for each in parts]
                return torch.ops.aten.index(table, tensors)
        return func(*args, **(kwargs or {}))


def on_grids(function: Callable[..., Tensor], *axes: Tensor) -> Tensor:
    """Evaluates `function` on n grids. Axes of [n, a], [n, b] and so on give [n, a, b, ...]."""
    for axis in reversed(range(len(axes))):
        function = torch.vmap(function, tuple(0 if i == axis else None for i in range(len(axes))))
    with torch.no_grad(), _IndexWithTensors():
        flags: Tensor = torch.vmap(function)(*axes)
    return flags
