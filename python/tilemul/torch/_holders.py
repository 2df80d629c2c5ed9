"""What else holds a model's parameters, and must follow when pruning changes them."""

import gc
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from tilemul import _arguments as arguments
from tilemul._core import ArgumentError, Error
from tilemul.torch._operators import FLOATS


def _with_subclasses(kind: type) -> set[type]:
    return {kind}.union(*map(_with_subclasses, kind.__subclasses__()))


def _refuse_training(_wrapper: nn.Module, _inputs: Any) -> None:
    if torch.is_grad_enabled():
        raise Error(
            "the model was pruned after it was wrapped in DistributedDataParallel, which would "
            "not average its new gradients; wrap it anew"
        )


def _holds(optimizer: Optimizer, parameter: Tensor) -> bool:
    return any(each is parameter for group in optimizer.param_groups for each in group["params"])


def _move_state(
    optimizer: Optimizer, old: Tensor, new: Tensor, move: Callable[[Tensor], Tensor]
) -> None:
    if not _holds(optimizer, old):
        return
    if isinstance(optimizer, torch.optim.LBFGS):
        # Its history is of all parameters in one vector.
        optimizer.state.clear()
        optimizer._numel_cache = None
    for group in optimizer.param_groups:
        group["params"][:] = [new if each is old else each for each in group["params"]]
    state = optimizer.state.pop(old, {})
    arrays = {
        key: each for key, each in state.items() if isinstance(each, Tensor) and each.dim() > 0
    }
    # Factored or quantised moments do not belong to single weights, so they start afresh.
    if state and all(each.shape == old.shape and each.dtype in FLOATS for each in arrays.values()):
        optimizer.state[new] = state | {key: move(each) for key, each in arrays.items()}


class Holders:
    """The process's optimisers and DistributedDataParallel wrappers.

    A parameter does not know them, and one that is left behind stops training without a word. So
    the garbage collector is asked, unless the caller names the optimiser and runs alone.
    """

    def __init__(self, optimizer: Optimizer | None = None) -> None:
        if optimizer is not None:
            arguments.instance(optimizer, Optimizer, "optimizer")
        self._named = optimizer

    @staticmethod
    def _all(kind: type) -> list[Any]:
        kinds = _with_subclasses(kind)
        return [each for each in gc.get_referrers(*kinds) if type(each) in kinds]

    @cached_property
    def _optimizers(self) -> list[Optimizer]:
        found = self._all(Optimizer) if self._named is None else [self._named]
        # A wrapper shares the state of the optimiser in it, and one whose making failed has none.
        return list({id(each.state): each for each in found if hasattr(each, "state")}.values())

    @cached_property
    def _replicators(self) -> list[tuple[nn.Module, set[int]]]:
        if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
            return []
        found = [each for each in self._all(DistributedDataParallel) if hasattr(each, "module")]
        return [(each, set(map(id, each.parameters()))) for each in found]

    def replicators_of(self, parameter: Tensor) -> list[nn.Module]:
        return [each for each, held in self._replicators if id(parameter) in held]

    def check_can_follow(self, name: str, weight: Tensor) -> None:
        if any(type(each).__name__ == "Muon" and _holds(each, weight) for each in self._optimizers):
            raise ArgumentError(
                f"a Muon optimiser trains {name!r}, and needs a dense matrix; use another for it"
            )

    def follow(self, old: Tensor, new: Tensor, move: Callable[[Tensor], Tensor]) -> None:
        """`move` takes a tensor shaped like `old` to the new blocks. Call it before any change."""
        for optimizer in self._optimizers:
            _move_state(optimizer, old, new, move)
        for wrapper in self.replicators_of(old):
            wrapper.register_forward_pre_hook(_refuse_training)
