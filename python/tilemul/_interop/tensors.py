"""Helpers for tensors and torch.compile.

They never import PyTorch: a caller with a tensor has already done so.
"""

import operator
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from tilemul._base import _core
from tilemul._base.dtypes import BFLOAT16
from tilemul._core import ArgumentError


def is_tensor(value: object) -> bool:
    torch = None if type(value) is np.ndarray else sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_traced() -> bool:
    """Whether torch.compile or torch.export is running this, with tensors that have no data."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_compiling()


def untraced(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function that torch.compile cannot trace.

    The compiler ends its graph at this call.
    """
    if not is_traced():
        return function(*arguments)
    from tilemul._interop import compat

    return compat.call_untraced(function, *arguments)


if TYPE_CHECKING:
    untraced_property = property
else:

    def untraced_property(getter: Any) -> property:
        """A property that torch.compile calls instead of tracing, since its getter looks like C."""
        return property(_core.opaque(getter), doc=getter.__doc__)


class TorchFunction(classmethod):  # type: ignore[type-arg]
    """A class method that mends torch.compile's table of reflected operators when it is looked up.

    The table lacks `@`, so `w @ x` would arrive as `x.matmul(w)`. For a square matrix, that would
    silently give a wrong result. The compiler looks this method up just before it reads the table.
    Where the entry could not be added, compiled products are refused.
    """

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if torch := sys.modules.get("torch"):
            from tilemul._interop import compat

            compat.reflected_operators().setdefault(operator.matmul, torch.Tensor.__rmatmul__)
        return super().__get__(instance, owner)


def refuse_tangents(values: Iterable[object]) -> None:
    """Refuses forward-mode tangents, which PyTorch would silently treat as a zero derivative."""
    from tilemul._interop import compat

    if compat.in_forward_mode():
        unpack = sys.modules["torch"].autograd.forward_ad.unpack_dual
        if any(is_tensor(each) and unpack(each).tangent is not None for each in values):
            raise ArgumentError(
                "an operand has a tangent, but there are no forward-mode derivatives"
            )


def needs_gradient(*values: Any) -> bool:
    has_tensor = requires_grad = False
    for each in values:
        if each is not None and is_tensor(each):
            has_tensor, requires_grad = True, requires_grad or each.requires_grad
    if has_tensor:
        refuse_tangents(values)
    return requires_grad and bool(sys.modules["torch"].is_grad_enabled())


def check_storage(tensor: Any, argument: str) -> None:
    """Refuses a tensor whose storage was freed or shrunk.

    It keeps its shape, so DLPack would export it all the same.
    """
    if tensor.layout is not sys.modules["torch"].strided or tensor.is_nested:
        return
    count = tensor.numel()
    if count and not tensor.is_contiguous():
        steps = zip(tensor.shape, tensor.stride(), strict=True)
        count = 1 + sum((length - 1) * step for length, step in steps)
    needed = (tensor.storage_offset() + count) * tensor.itemsize
    if count and (size := tensor.untyped_storage().nbytes()) < needed:
        raise ArgumentError(
            f"the storage of {argument} was freed or shrunk: it has {size} bytes, "
            f"and the tensor needs {needed}"
        )


def shareable(tensor: Any, argument: str) -> Any:
    """Prepares a tensor for DLPack, which refuses Parameters and silently drops a lazy negation."""
    check_storage(tensor, argument)
    return tensor.detach().resolve_neg().resolve_conj()


def to_tensor(array: Any) -> Any:
    """Returns a tensor on the same memory as `array`."""
    torch = sys.modules["torch"]
    if not isinstance(array, np.ndarray):
        return array if isinstance(array, torch.Tensor) else torch.utils.dlpack.from_dlpack(array)
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def prepare_to_write(out: Any, inputs: Iterable[object]) -> None:
    if out.is_neg():
        raise ArgumentError("out is a lazily negated view; use resolve_neg() first")
    if needs_gradient(out, *inputs):
        raise ArgumentError("with out, no tensor may require grad; detach it, or use no_grad()")
    if not out.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(out)
