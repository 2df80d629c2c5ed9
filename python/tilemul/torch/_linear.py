"""A linear layer whose weight is block-sparse."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from tilemul import _arguments as arguments
from tilemul import _dtypes as dtypes
from tilemul._arguments import Block
from tilemul._core import ArgumentError, Error, PatternError, ShapeError
from tilemul._matrix import BlockMatrix
from tilemul._pattern import Pattern
from tilemul.torch._functions import tensors, wrong_device
from tilemul.torch._indices import (
    NO_GROUPS,
    gather_blocks,
    indices_of,
    move_blocks,
    pattern_of,
    without_padding,
)
from tilemul.torch._operators import ops
from tilemul.torch._selection import checked_sparsity, move_state, prune_dense
from tilemul.torch._snapshot import _Snapshot

Model = TypeVar("Model", bound=nn.Module)
_INDEX_BUFFERS = ("indptr", "indices", "features")


def _resize(parameter: nn.Parameter, values: Tensor) -> None:
    """The same Parameter, so that an optimiser that holds it still trains it."""
    # A change of type makes autograd forget the old shape, which an earlier graph may still hold.
    parameter.grad = None
    parameter.data = values.new_empty(0, dtype=torch.complex64)
    parameter.data = values


def saved_pattern(state: dict[str, Any], prefix: str) -> Pattern:
    """That of the layer whose entries in a state dict start with `prefix`."""
    indptr, indices, features, values = (state[prefix + key] for key in (*_INDEX_BUFFERS, "values"))
    if features.shape != (2,) or values.dim() != 3 or values.shape[:1] != indices.shape:
        raise PatternError("its values, indices and features do not belong together")
    return pattern_of(indptr, indices, (*features.tolist(), *values.shape[1:], NO_GROUPS))


class BlockSparseLinear(nn.Module):
    """`x @ weight.T + bias`, where the weight has the (out, in) pattern `p`.

    Its parameters are `values` and `bias`. The pattern is part of its state dict, and loading one
    replaces it.
    """

    indptr: Tensor
    indices: Tensor
    features: Tensor
    bias: nn.Parameter | None

    def __init__(
        self, p: Pattern, bias: bool = True, device: Any = None, dtype: torch.dtype | None = None
    ) -> None:
        super().__init__()
        if arguments.instance(p, Pattern, "the pattern").groups is not None:
            raise PatternError(f"the pattern has {p.groups} groups; a linear layer takes none")
        if dtype is not None:
            dtype = getattr(torch, dtypes.to_dtype(dtype, "dtype").name)
        self.out_features, self.in_features = p.shape
        self.values = nn.Parameter(torch.empty(p.num_blocks, *p.block, device=device, dtype=dtype))
        self.register_parameter(
            "bias", nn.Parameter(self.values.new_empty(self.out_features)) if bias else None
        )
        self.register_buffer("features", torch.tensor(p.shape, device="cpu"))
        self._take(p)
        self.reset_parameters()

    def _take(self, pattern: Pattern) -> None:
        indptr, indices, self._layout = indices_of(pattern)
        self.register_buffer("indptr", indptr)
        self.register_buffer("indices", indices)
        self._pattern = pattern
        self._snapshot: _Snapshot | None = None

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """As nn.Linear does, for the mean number of inputs that an output has."""
        inputs = self.in_features * self.pattern.density
        bound = 1 / math.sqrt(max(inputs, 1))
        self.values.uniform_(-bound, bound)
        self.values.copy_(without_padding(self.values, self.pattern))
        if self.bias is not None:
            self.bias.uniform_(-bound, bound)
        self._snapshot = None

    @classmethod
    def _blank(cls, pattern: Pattern, like: Tensor, has_bias: bool) -> Self:
        """Without drawing random numbers, which would shift the caller's seeded stream."""
        return cls(pattern, has_bias, "meta", like.dtype).to_empty(device=like.device)

    @classmethod
    @torch.no_grad()
    def _from_weight(cls, weight: Tensor, bias: Tensor | None, pattern: Pattern) -> Self:
        layer = cls._blank(pattern, weight, bias is not None)
        layer.values.copy_(gather_blocks(weight, pattern))
        if layer.bias is not None and bias is not None:
            layer.bias.copy_(bias).requires_grad_(bias.requires_grad)
        return layer

    @classmethod
    def from_linear(cls, linear: nn.Linear, block: Block = 32, sparsity: float = 0.9) -> Self:
        """A copy without the share `sparsity` of the blocks: those of least Euclidean norm."""
        weight = arguments.instance(linear, nn.Linear, "linear").weight
        check_prunable(weight, "linear")
        layer = cls._from_weight(
            weight, linear.bias, prune_dense(weight, block, checked_sparsity(sparsity))
        )
        layer.values.requires_grad_(weight.requires_grad)
        return layer.train(linear.training)

    @property
    def pattern(self) -> Pattern:
        if not torch.compiler.is_compiling():
            # The buffers are the truth: DistributedDataParallel, for one, overwrites them.
            self._pattern = pattern_of(self.indptr, self.indices, self._layout)
        return self._pattern

    @property
    def weight(self) -> BlockMatrix:
        """(out, in), on the live values."""
        return BlockMatrix(self.pattern, self.values)

    def forward(self, input: Tensor) -> Tensor:
        values: Tensor = self.values
        bias: Tensor | None = self.bias
        # A tracer's proxy has no attributes to check.
        if isinstance(input, Tensor):
            tensors({"the input": input, "the layer's values": values})
        if self._snapshot is not None:
            if _runs_as_is(input) and input.dtype == values.dtype:
                return self._snapshot(input)
            values, bias = values.detach(), None if bias is None else bias.detach()
        result: Tensor = ops.matmul(
            input, values, bias, self.indptr, self.indices, self._layout, True, False
        )
        return result

    @torch.no_grad()
    def set_pattern_(self, p: Pattern, optimizer: Optimizer | None = None) -> Self:
        """Surviving blocks keep their values, gradients and optimiser's state; others are zero."""
        old = self.pattern
        arguments.instance(p, Pattern, "the pattern")
        if (p.shape, p.block, p.groups) != (old.shape, old.block, None):
            raise PatternError(f"the pattern is {p}; it needs the shape and block of {old}")

        move = partial(move_blocks, old=old, new=p)
        values, grad = (
            move(self.values),
            None if self.values.grad is None else move(self.values.grad),
        )
        if optimizer is not None:
            move_state(
                arguments.instance(optimizer, Optimizer, "optimizer"),
                self.values,
                self.values,
                move,
            )
        _resize(self.values, values)
        self.values.grad = grad
        self._take(p)
        return self

    def train(self, mode: bool = True) -> Self:
        if mode:
            self._snapshot = None
        return super().train(mode)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # Plans are made on the host, so the indices stay there, and keep their types.
        kept = {name: self._buffers[name] for name in _INDEX_BUFFERS}
        self._buffers.update(dict.fromkeys(kept))
        try:
            super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        finally:
            self._buffers.update(kept)
        self._snapshot = None
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        self._snapshot = None
        errors: list[str] = others[-1]
        if all(prefix + key in state_dict for key in (*_INDEX_BUFFERS, "values")):
            try:
                self._make_room(saved_pattern(state_dict, prefix))
            except Error as error:
                errors.append(f"the sparse layer {prefix.rstrip('.')!r}: {error}")
                return
        super()._load_from_state_dict(state_dict, prefix, *others)

    def _make_room(self, pattern: Pattern) -> None:
        if pattern.shape != self._pattern.shape:
            raise ShapeError(
                f"it has shape {self._pattern.shape}, but the saved one {pattern.shape}"
            )
        if pattern != self.pattern:
            _resize(self.values, self.values.new_empty(pattern.num_blocks, *pattern.block))
            self._take(pattern)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, block={self.pattern.block}, "
            f"density={self.pattern.density:.3g}"
        )


def _runs_as_is(x: Tensor) -> bool:
    is_watched = torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    return type(x) is Tensor and not (is_watched or torch.is_autocast_enabled(x.device.type))


def check_prunable(weight: Tensor, layer: str) -> None:
    if not (weight.is_cpu or weight.is_cuda):
        raise ArgumentError(wrong_device(f"the weight of {layer}", weight))
    dtypes.to_dtype(weight.dtype, f"the dtype of {layer}")


def freeze_(model: Model) -> Model:
    """For serving: puts the model in eval mode, and packs a snapshot of each sparse layer.

    The snapshot is a constant, so those layers get no gradients. `train()`, `to()` and
    `load_state_dict` drop it.
    """
    for layer in arguments.instance(model, nn.Module, "model").eval().modules():
        if isinstance(layer, BlockSparseLinear):
            layer._snapshot = _Snapshot(layer.weight, layer.bias)
    return model
