"""What PyTorch tensors need beyond DLPack. Imported only when a tensor turns up."""

from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np
import torch

from tilemul._arrays import BFLOAT16, NumPyArray
from tilemul._core import ArgumentError, Error


class _RefusesBackward(torch.autograd.Function):
    """Keeps a result in the graph, since a detached one would make gradients silently wrong."""

    @staticmethod
    def forward(_context: Any, result: NumPyArray, *_sources: torch.Tensor) -> torch.Tensor:
        return to_tensor(result, ())

    @staticmethod
    def backward(_context: Any, *_gradients: torch.Tensor) -> NoReturn:
        raise Error("tilemul's products are not differentiable; detach their operands")


def _tracked(sources: Iterable[object]) -> list[torch.Tensor]:
    if not torch.is_grad_enabled():
        return []
    return [each for each in sources if isinstance(each, torch.Tensor) and each.requires_grad]


def to_tensor(result: NumPyArray, sources: Iterable[object]) -> torch.Tensor:
    if tracked := _tracked(sources):
        guarded: torch.Tensor = _RefusesBackward.apply(result, *tracked)
        return guarded
    if result.dtype == BFLOAT16:
        return torch.from_numpy(result.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(result)


def prepare_to_write(out: torch.Tensor, sources: Iterable[object]) -> None:
    if out.is_neg():
        raise ArgumentError("out is a lazily negated view; use resolve_neg() first")
    if _tracked((out, *sources)):
        raise ArgumentError("with out, no tensor may require grad; detach it, or use no_grad()")
    if not out.is_inference():
        torch.autograd.graph.increment_version(out)
