"""Fuses an activation into a layer's product, before the model has called that activation.

The layer returns a tensor without memory, which holds the activated result. If the model then does
anything else with it, the product is computed again without the activation.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tilemul._base.dtypes import NumPyArray
from tilemul._interop import compat
from tilemul._interop.tensors import to_tensor
from tilemul._planning.plan import BoundProduct
from tilemul.torch._serving.buffers import Pool
from tilemul.torch._serving.layers import multiply

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
}
_NAMES: dict[Any, str] = {
    **dict.fromkeys((functional.relu, torch.relu, Tensor.relu), "relu"),
    functional.silu: "silu",
    functional.gelu: "gelu",
}
_DESCRIPTIONS = {Tensor.size, Tensor.dim, Tensor.numel} | {
    getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device")
}


def activation_called(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    """If this call is an activation, returns the core's name for it."""
    name = _NAMES.get(function) if len(args) == 1 else None
    if name is None or not kwargs.keys() <= {"inplace", "approximate"}:
        return None
    return {"none": name, "tanh": "gelu_tanh"}.get(kwargs.get("approximate", "none"))


class Preactivation(Tensor):
    """A layer's result before its activation. It is computed only if the model reads it."""

    _activation: str
    _activated: Tensor | None
    _source: Tensor | Callable[[], Tensor]

    def claim(self, activation: str | None) -> Tensor | None:
        """Hands over the activated result, at most once, and only if this tensor was never used."""
        if activation != self._activation:
            return None
        activated, self._activated = self._activated, None
        return activated

    def plain(self) -> Tensor:
        self._activated = None
        if not isinstance(self._source, Tensor):
            self._source = self._source()
        return self._source

    @classmethod
    def _on_plain(cls, function: Any, args: Any, kwargs: Any) -> Any:
        args, kwargs = compat.tree_map_only(cls, cls.plain, (args, kwargs or {}))
        return function(*args, **kwargs)

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function in _DESCRIPTIONS:
            with compat.disable_subclasses():
                return function(*args, **kwargs)
        name = activation_called(function, args, kwargs)
        if name is None or (activated := args[0].claim(name)) is None:
            return cls._on_plain(function, args, kwargs)
        if kwargs.get("inplace"):
            args[0]._source = activated
        return activated

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, operator: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """For C++ code, which does not come through `__torch_function__`."""
        return cls._on_plain(operator, args, kwargs)


def multiply_and_activate(
    activation: str, product: BoundProduct, x: NumPyArray, bias: NumPyArray | None, pool: Pool
) -> Tensor:
    activated = multiply(product, x, bias, activation, pool)
    # The model may overwrite the input and the bias, so a recomputation needs copies.
    kept = pool.empty(x.shape, x.dtype)
    to_tensor(kept).copy_(to_tensor(x))
    shift = None if bias is None else bias.copy()
    result: Preactivation = compat.make_wrapper_subclass(
        Preactivation, activated.shape, dtype=activated.dtype, device="cpu"
    )
    result._activation, result._activated = activation, activated
    result._source = partial(multiply, product, kept, shift, "none", pool)
    return result
