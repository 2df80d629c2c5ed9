"""Runs FlexAttention's mask functions, which are written for one element, on many."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


class _IndexWithTensors(TorchFunctionMode):
    """`document[i]` would turn a single index into a Python integer, which vmap refuses.

    The mode of FlexAttention's own `create_mask` takes milliseconds for each such lookup.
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
    """With axes [n, a], [n, b] and so on: the function on each of n grids, [n, a, b, ...]."""
    for axis in reversed(range(len(axes))):
        function = torch.vmap(function, tuple(0 if i == axis else None for i in range(len(axes))))
    with torch.no_grad(), _IndexWithTensors():
        flags: Tensor = torch.vmap(function)(*axes)
    return flags
