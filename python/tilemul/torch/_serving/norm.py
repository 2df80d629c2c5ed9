"""Layer norms and RMS norms in one pass, together with the residual connection before them."""

import threading
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tilemul._base import _core
from tilemul._interop import compat
from tilemul._interop.arrays import as_numpy
from tilemul.torch._serving.buffers import LiveView, Marked, Pool, runs_directly
from tilemul.torch._serving.recording import run_kernel

ADDITIONS = torch.add, Tensor.add, Tensor.__add__, Tensor.__radd__
_FLOAT = np.dtype(np.float32)


class NormKind(NamedTuple):
    centres: bool
    epsilon: str
    """The name of the module's attribute that holds epsilon."""


def _is_readable(tensor: Tensor) -> bool:
    return tensor.dtype is torch.float32 and tensor.is_contiguous()


def _is_constant(parameter: Any) -> bool:
    is_plain = type(parameter) in (nn.Parameter, Tensor) and parameter.is_cpu
    is_trained = parameter.requires_grad and torch.is_grad_enabled()
    return is_plain and not is_trained and _is_readable(parameter)


class Norm:
    """The fast path of one norm module. A call returns None if the module must run itself."""

    def __init__(self, module: nn.Module, kind: NormKind, pool: Pool) -> None:
        self._module, self._kind, self._pool = module, kind, pool
        self._weight, self._bias = LiveView(), LiveView()
        self._waiting = threading.local()

    def _run(self, x: Tensor, addend: Tensor | None) -> tuple[Tensor, Tensor] | None:
        """Returns `x + addend`, or `x` without an addend, and its norm. None if it cannot."""
        parameters: Any = self._module._parameters
        weight, bias = parameters.get("weight"), parameters.get("bias")
        if not (runs_directly(x) and _is_readable(x)) or weight is None:
            return None
        if not (_is_constant(weight) and (bias is None or _is_constant(bias))):
            return None
        if x.shape[-1:] != weight.shape:
            return None
        values = as_numpy(x, "the input")
        out, residual = self._pool.empty(values.shape, _FLOAT), None
        if addend is not None:
            residual = as_numpy(addend, "the addend"), self._pool.empty(values.shape, _FLOAT)
        run_kernel(
            _core.normalize,
            values,
            self._weight.of(weight),
            None if bias is None else self._bias.of(bias),
            out,
            getattr(self._module, self._kind.epsilon),
            self._kind.centres,
            residual,
        )
        with torch.inference_mode(False):
            # These need a version counter even in inference mode, so that a write can be detected.
            return x if residual is None else torch.from_numpy(residual[1]), torch.from_numpy(out)

    def add(self, x: Tensor, addend: Any) -> Tensor | None:
        """Returns the sum. The same pass computes its norm, which is kept for the module's call."""
        fits = runs_directly(addend) and _is_readable(addend) and addend.shape == x.shape
        if not fits or self._module._forward_pre_hooks or not (done := self._run(x, addend)):
            return None
        total, normed = done
        self._waiting.done = total, compat.version_of(total), normed
        return total

    def __call__(self, x: Tensor) -> Tensor | None:
        total, version, normed = vars(self._waiting).pop("done", (None, 0, None))
        if x is total and compat.version_of(x) == version and not x.requires_grad:
            return normed  # type: ignore[no-any-return]
        done = self._run(x, None)
        return None if done is None else done[1]


class Summand(Marked):
    """A layer's result that is expected to be added to the residual stream, and then normalised."""

    _norm: Norm

    @staticmethod
    def of(norm: Norm, y: Tensor) -> Tensor:
        marked = y.as_subclass(Summand)
        marked._norm = norm
        return marked

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        with compat.disable_subclasses():
            if function in ADDITIONS and len(args) == 2 and not kwargs:
                own, other = args if type(args[0]) is cls else args[::-1]
                if (total := own._norm.add(own.as_subclass(Tensor), other)) is not None:
                    return total
            return function(*args, **(kwargs or {}))
