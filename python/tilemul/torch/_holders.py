"""Finds the objects that hold a model's parameters, and updates them when pruning changes those."""

import gc
import weakref
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from tilemul._base import arguments
from tilemul._core import ArgumentError, Error
from tilemul._interop import compat
from tilemul._torch_ops.operators import FLOATS

# Some Python versions freeze a few hundred objects themselves. A program that calls gc.freeze()
# after importing torch freezes far more.
_FROZEN_BY_PYTHON = 10_000


def is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _with_subclasses(kind: type) -> set[type]:
    return {kind}.union(*map(_with_subclasses, kind.__subclasses__()))


def _refuse_training(_wrapper: nn.Module, _inputs: Any) -> None:
    if torch.is_grad_enabled():
        raise Error(
            "the model got other blocks after it was wrapped in DistributedDataParallel, which "
            "would not average its new gradients; wrap it anew"
        )


def _holds(optimizer: Optimizer, parameter: Tensor) -> bool:
    # An optimiser whose constructor failed has no groups.
    groups = getattr(optimizer, "param_groups", ())
    return any(each is parameter for group in groups for each in group["params"])


def _move_state(
    optimizer: Optimizer, old: Tensor, new: Tensor, move: Callable[[Tensor], Tensor]
) -> None:
    if isinstance(optimizer, torch.optim.LBFGS):
        # LBFGS keeps its history for all parameters in one vector.
        optimizer.state.clear()
        compat.forget_size(optimizer)
    for group in optimizer.param_groups:
        group["params"][:] = [new if each is old else each for each in group["params"]]
    state = optimizer.state.pop(old, {})
    arrays = {
        key: each for key, each in state.items() if isinstance(each, Tensor) and each.dim() > 0
    }
    # Factored or quantised moments do not belong to single weights, so they start afresh.
    if state and all(each.shape == old.shape and each.dtype in FLOATS for each in arrays.values()):
        optimizer.state[new] = state | {key: move(each) for key, each in arrays.items()}


def _instances(kind: type) -> weakref.WeakSet[Any]:
    kinds, is_frozen = _with_subclasses(kind), gc.get_freeze_count() > _FROZEN_BY_PYTHON
    if is_frozen:
        gc.unfreeze()
    found = gc.get_referrers(*kinds)
    if is_frozen:
        gc.freeze()
    return weakref.WeakSet(each for each in found if type(each) in kinds)


class Holders:
    """The process's optimisers and DistributedDataParallel wrappers.

    A parameter has no link to them, and one that is not updated silently stops training it. So this
    class asks the garbage collector for them, unless the caller names the optimiser.
    """

    def __init__(self, optimizer: Optimizer | None = None) -> None:
        if optimizer is not None:
            arguments.instance(optimizer, Optimizer, "optimizer")
        self._named = optimizer

    @cached_property
    def _optimizers(self) -> weakref.WeakSet[Optimizer]:
        return _instances(Optimizer)

    @cached_property
    def _replicators(self) -> weakref.WeakSet[nn.Module]:
        return _instances(DistributedDataParallel) if is_distributed() else weakref.WeakSet()

    def _optimizers_of(self, parameter: Tensor) -> list[Optimizer]:
        if self._named is not None and _holds(self._named, parameter):
            return [self._named]
        if self._named is not None and not parameter.requires_grad:
            return []
        # An optimiser that wraps another shares its state, which must move only once.
        found = {id(each.state): each for each in self._optimizers if _holds(each, parameter)}
        return list(found.values())

    def replicators_of(self, parameter: Tensor) -> list[nn.Module]:
        made = (each for each in self._replicators if hasattr(each, "module"))
        return [each for each in made if any(held is parameter for held in each.parameters())]

    def check_can_follow(self, name: str, weight: Tensor) -> None:
        if any(type(each).__name__ == "Muon" for each in self._optimizers_of(weight)):
            raise ArgumentError(
                f"a Muon optimiser trains {name!r}, and needs a dense matrix; use another for it"
            )

    def follow(self, old: Tensor, new: Tensor, move: Callable[[Tensor], Tensor]) -> None:
        """Moves the optimisers from `old` to `new`.

        Call it before changing `old`. `move` converts a tensor shaped like `old`, such as Adam's
        moments, to the shape of `new`.
        """
        for optimizer in self._optimizers_of(old):
            _move_state(optimizer, old, new, move)

    def stop_replicating(self, parameter: Tensor) -> None:
        for wrapper in self.replicators_of(parameter):
            wrapper.register_forward_pre_hook(_refuse_training)


_last_load: tuple[object, Holders] = None, Holders()


def holders_during(load: object) -> Holders:
    """Shares one search among all layers of a `load_state_dict`.

    `load` identifies that call, and is its list of errors.
    """
    global _last_load
    if _last_load[0] is not load:
        _last_load = load, Holders()
    return _last_load[1]
