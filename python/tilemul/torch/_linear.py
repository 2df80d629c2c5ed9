"""A linear layer whose weight is block-sparse."""

import math
from collections.abc import Callable
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from tilemul._base import arguments, dtypes
from tilemul._base.arguments import Block
from tilemul._core import ArgumentError, DTypeError, Error, PatternError, ShapeError
from tilemul._interop import compat
from tilemul._interop.tensors import check_storage, untraced_property
from tilemul._pattern import Pattern
from tilemul._torch_ops.blocks import gather_blocks, move_blocks, without_absent
from tilemul._torch_ops.direct import plain_matmul
from tilemul._torch_ops.functions import tensors, wrong_device
from tilemul._torch_ops.operators import ops
from tilemul.torch import _selection as selection
from tilemul.torch._compressed_linear import CompressedLinear, subclass_of
from tilemul.torch._holders import Holders, holders_during
from tilemul.torch._interrupts import uninterrupted
from tilemul.torch._structure import (
    ENTRIES,
    INDEX_ENTRIES,
    MASKS,
    Structure,
    mark_values,
    saved_pattern,
)
from tilemul.torch._weight import is_weight_of, weight_of

Model = TypeVar("Model", bound=nn.Module)

# The shape of the placeholder `weight` in a state dict. No dense layer has it, so a dense layer
# refuses the state dict even with strict=False, instead of keeping its random weights.
PLACEHOLDER_SHAPE = (1, 1, 1)


def is_placeholder(weight: object) -> bool:
    return isinstance(weight, Tensor) and weight.shape == PLACEHOLDER_SHAPE


def _replace_data(parameter: nn.Parameter, values: Tensor) -> None:
    """Replaces the data but keeps the Parameter, so that whatever holds it still trains it."""
    parameter.grad = None
    if values.shape != parameter.shape:
        # A change of type makes autograd forget the old shape, which an earlier graph may hold.
        parameter.data = values.new_empty(0, dtype=torch.complex64)
    parameter.data = values
    # Invalidates earlier graphs, which would send their gradients to the wrong blocks.
    torch.autograd.graph.increment_version(parameter)


class BlockSparseLinear(CompressedLinear):
    """An `nn.Linear` with a block-sparse weight. It computes `x @ weight.T + bias`.

    Its parameters are `values` and `bias`, so training never changes the pattern. The pattern is
    part of the state dict, so loading a state dict replaces the pattern. To prune a trained model,
    use `sparsify_`.

    Args:
        p: The pattern of the weight, of shape `(out_features, in_features)`.
        bias: Whether the layer has a bias.
        device: The device of the parameters.
        dtype: The type of the parameters: float64, float32, float16 or bfloat16.

    Raises:
        PatternError: The pattern has groups.
        DTypeError: `dtype` is unsupported.

    Examples:
        >>> import torch
        >>> from tilemul.torch import BlockSparseLinear
        >>> layer = BlockSparseLinear(tm.Pattern.random((16, 32), block=8, density=0.5))
        >>> layer(torch.ones(3, 32)).shape
        torch.Size([3, 16])
        >>> layer.values.shape
        torch.Size([4, 8, 8])
    """

    values: nn.Parameter
    """The stored blocks of the weight, `[num_blocks, *block]`."""
    indices: Tensor
    """A buffer with a copy of `pattern.indices`, for the state dict."""
    _structure: Structure

    def __init__(
        self, p: Pattern, bias: bool = True, device: Any = None, dtype: torch.dtype | None = None
    ) -> None:
        nn.Module.__init__(self)
        if arguments.instance(p, Pattern, "the pattern").groups is not None:
            raise PatternError(f"the pattern has {p.groups} groups; a linear layer takes none")
        if dtype is not None:
            dtype = getattr(torch, dtypes.real_name(dtype))
        self.values = nn.Parameter(torch.empty(p.num_blocks, *p.block, device=device, dtype=dtype))
        self.register_parameter(
            "bias", nn.Parameter(self.values.new_empty(p.shape[0])) if bias else None
        )
        self._take(p)
        self.reset_parameters()

    def _take(self, pattern: Pattern) -> None:
        self.out_features, self.in_features = pattern.shape
        self._structure = Structure(pattern)
        self._thaw()
        self._buffers.pop(MASKS, None)
        self._buffers.update(self._structure.buffers(self.values.device))
        mark_values(self.values, pattern)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draws new parameters as `nn.Linear` does.

        The fan-in is a row's mean number of weights.
        """
        inputs = self.in_features * self.pattern.density
        if self.pattern._masks.size:
            inputs = self.pattern.nnz / self.out_features
        bound = 1 / math.sqrt(max(inputs, 1))
        self.values.uniform_(-bound, bound)
        self.values.copy_(without_absent(self.values, self.pattern._indices))
        if self.bias is not None:
            self.bias.uniform_(-bound, bound)
        self._thaw()

    @classmethod
    @torch.no_grad()
    def from_linear(
        cls,
        linear: nn.Linear,
        block: Block = selection.DEFAULT_BLOCK,
        sparsity: float = selection.DEFAULT_SPARSITY,
    ) -> Self:
        """Makes a pruned copy of a dense layer, with the blocks of greatest Euclidean norm.

        Args:
            linear: The dense layer, which is left unchanged.
            block: The side of a square block, or `(rows, cols)`.
            sparsity: The share of the blocks to drop, from 0 to 1.

        Returns:
            A sparse layer with the same type, device and training mode.

        Raises:
            ArgumentError: `sparsity` is out of range, or the layer is so small that it would keep
                no block.

        Examples:
            >>> import torch
            >>> from tilemul.torch import BlockSparseLinear
            >>> layer = BlockSparseLinear.from_linear(torch.nn.Linear(32, 16), 8, sparsity=0.75)
            >>> layer.pattern
            Pattern(shape=(16, 32), block=(8, 8), num_blocks=2)
        """
        weight, bias = arguments.instance(linear, nn.Linear, "linear").weight, linear.bias
        check_prunable(weight, "linear")
        share = selection.checked_sparsity(sparsity)
        pattern = selection.prune_dense(weight, block, share)
        if reason := selection.why_too_small(pattern, share):
            raise ArgumentError(f"the layer is too small to prune: {reason}")
        # Built on the meta device, since random weights would advance the caller's generator.
        layer = cls(pattern, bias is not None, "meta", weight.dtype).to_empty(device=weight.device)
        layer.values.copy_(gather_blocks(weight, pattern._indices)).requires_grad_(
            weight.requires_grad
        )
        if bias is not None:
            layer.bias.copy_(bias).requires_grad_(bias.requires_grad)
        return layer.train(linear.training)

    @property
    def pattern(self) -> Pattern:
        """The pattern of the weight, of shape `(out_features, in_features)`."""
        if not torch.compiler.is_compiling():
            return self._structure.read(self)
        # A compiled graph fixes the pattern, even if a caller swaps in another layer's tensors.
        fingerprint = self._buffers["fingerprint"]
        if fingerprint is self._untraced_fingerprint and not self.indices.is_floating_point():
            raise PatternError("compiled code needs the fingerprint of the indices that stand in")
        if torch.compiler.is_exporting() or fingerprint is not self._untraced_fingerprint:
            self._structure.assert_in_graph(fingerprint)
        return self._untraced_pattern

    # Compiled code calls this to get a graph's inputs, and must not compile it too.
    @untraced_property
    @compat.disable_dynamo
    def _untraced_pattern(self) -> Pattern:
        return self._structure.read(self)

    @untraced_property
    def _untraced_fingerprint(self) -> Tensor | None:
        return self._buffers["fingerprint"]

    @property
    def weight(self) -> Any:  # type: ignore[override]
        """The weight, `[out_features, in_features]`, as a view of `values`.

        It is both a tensor and a BlockMatrix. Products with it are sparse, and other functions read
        a dense copy. It cannot be replaced or tied. Get it again after the pattern changes.
        """
        return weight_of(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "weight":
            super().__setattr__(name, value)
        # Allowed: `weight *= 2` assigns the weight itself, and functional_call the placeholder.
        elif not (is_weight_of(self, value) or is_placeholder(value)):
            raise ArgumentError(
                "the weight of a sparse layer cannot be replaced or tied, since its parameter is "
                "`values`; write into it with copy_, or leave the layer out of pruning"
            )

    def forward(self, input: Tensor) -> Tensor:
        """Maps `[..., in_features]` to `[..., out_features]`."""
        if self._frozen is None and not torch.compiler.is_compiling():
            # Looking up a parameter as an attribute takes a microsecond.
            own = self._parameters
            if "bias" in own:
                plain = plain_matmul(
                    input, own.get("values"), own["bias"], self.pattern, True, False
                )
                if plain is not None:
                    return plain
        elif (frozen := self._frozen_result(input)) is not None:
            return frozen
        values: Tensor = self.values
        bias: Tensor | None = self.bias
        pattern = self.pattern
        # A tracer's proxy has no attributes to check.
        if isinstance(input, Tensor):
            tensors({"the input": input, "the layer's values": values})
        if self._frozen is not None:
            values, bias = values.detach(), None if bias is None else bias.detach()
        result: Tensor = ops.matmul(input, values, bias, *pattern._indices, True, False)
        return result

    def set_pattern_(self, p: Pattern, optimizer: Optimizer | None = None) -> Self:
        """Changes the layer's pattern in place, as pruning and regrowing during training need.

        Elements that both patterns have keep their values, gradients and optimiser state. New
        elements start at zero.

        Args:
            p: The new pattern, with the same shape and block.
            optimizer: The optimiser that trains the layer. By default, tilemul searches the process
                for such optimisers, which takes longer.

        Returns:
            The layer itself.

        Raises:
            PatternError: `p` has another shape or block, or has groups.

        Examples:
            >>> from tilemul.torch import BlockSparseLinear
            >>> layer = BlockSparseLinear(tm.Pattern.from_mask([[1, 0], [0, 1]], block=4))
            >>> grown = layer.pattern | tm.Pattern.from_mask([[0, 1], [0, 0]], block=4)
            >>> layer.set_pattern_(grown).values.shape
            torch.Size([3, 4, 4])
        """
        old = self.pattern
        arguments.instance(p, Pattern, "the pattern")
        if (p.shape, p.block, p.groups) != (old.shape, old.block, None):
            raise PatternError(f"the pattern is {p}; it needs the shape and block of {old}")
        self._check_values_are_stored()
        with uninterrupted():
            self._move_to(p, Holders(optimizer))
        return self

    @torch.inference_mode(False)
    @torch.no_grad()
    def _move_to(self, pattern: Pattern, holders: Holders) -> None:
        old, before = self.values, self._structure.pattern

        def move(blocks: Tensor) -> Tensor:
            if pattern.block != before.block:
                return blocks.new_zeros(pattern.num_blocks, *pattern.block)
            return move_blocks(blocks, before._indices, pattern._indices)

        values, grad = move(old), None if old.grad is None else move(old.grad)
        holders.follow(old, old, move)
        if values.shape != old.shape:
            holders.stop_replicating(old)
        _replace_data(old, values)
        old.grad = grad
        self._take(pattern)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        pattern = self.pattern
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        self._take(pattern)
        return self

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        pattern, structure = self.pattern, self._structure
        super()._save_to_state_dict(destination, prefix, keep_vars)
        live = destination[prefix + "fingerprint"]
        saved = structure if pattern is structure.pattern else Structure(pattern)
        entries = saved.entries(live.device)
        # Keep the live fingerprint in the state dict. If a tool averages into the state dict's
        # tensors, the layer then notices.
        if type(live) is Tensor and not live.is_meta and live.tolist() == saved.bits:
            del entries["fingerprint"]
        entries["weight"] = entries["indptr"].new_zeros(PLACEHOLDER_SHAPE, dtype=self.values.dtype)
        destination.update({prefix + key: each for key, each in entries.items()})

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        keys = [
            key for key in (*ENTRIES, "values", "scales", "weight") if prefix + key in state_dict
        ]
        given = {key: state_dict[prefix + key] for key in keys}
        metadata, errors = others[0], others[-1]
        try:
            pattern = self._pattern_to_load(given, metadata.get("assign_to_params_buffers", False))
        except Error as error:
            errors.append(f"the sparse layer {prefix.rstrip('.')!r}: {error}")
            return
        if pattern != self._structure.pattern:
            self._move_to(pattern, holders_during(errors))
        self._take(pattern)
        state_dict.pop(prefix + "weight", None)
        if "indices" in given:
            state_dict.update(
                {prefix + key: self._buffers[key] for key in ENTRIES if key in self._buffers}
            )
        super()._load_from_state_dict(state_dict, prefix, *others)
        # With `assign`, the values may have moved to another device.
        self._take(pattern)

    def _pattern_to_load(self, given: dict[str, Any], assigns: bool) -> Pattern:
        if "weight" in given and not is_placeholder(given["weight"]):
            raise PatternError("the state dict has a dense weight; load it before you prune")
        if "scales" in given and not hasattr(self, "scales"):
            raise DTypeError("the state dict has it in int8; call quantize_ before you load it")
        if given.keys().isdisjoint(ENTRIES):
            return self.pattern
        if "values" not in self._parameters:
            # The values are computed from entries with other names, as by torch.nn.utils.prune.
            given = {**given, "values": self.values}
        if missing := [key for key in (*INDEX_ENTRIES, "values") if key not in given]:
            raise PatternError(f"the state dict has only a part of it, without {missing[0]!r}")
        own, pattern = self._structure.pattern, saved_pattern(given, self._structure)
        if pattern.shape != own.shape:
            raise ShapeError(f"it has shape {own.shape}, but the saved one {pattern.shape}")
        if pattern == own:
            return own
        self._check_values_are_stored()
        if given["values"].is_meta and not (assigns or self.values.is_meta):
            raise ArgumentError("its values in the state dict are on the meta device")
        return pattern

    def _check_values_are_stored(self) -> None:
        if "values" not in self._parameters:
            raise ArgumentError("the pattern cannot change while the layer's values are computed")

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        del state["_structure"]
        buffers = {key: each for key, each in self._buffers.items() if key not in ENTRIES}
        return state | {"_buffers": buffers, "_pattern": self.pattern}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        pattern = vars(self).pop("_pattern")
        # Older pickles have this entry, which says whether the layer was frozen.
        vars(self).pop("_snapshot", None)
        # If a pickle holds the indices as buffers, those define the pattern.
        if vars(self).pop("_layout", None):
            pattern = saved_pattern({**self._buffers, "values": self.values})
        self._take(pattern)

    def _stored_pattern(self) -> Pattern:
        return self._structure.pattern


def sparse_class(dense: type) -> type[BlockSparseLinear]:
    return subclass_of(BlockSparseLinear, _blank_layer, dense)


def _blank_layer(dense: type) -> BlockSparseLinear:
    return object.__new__(sparse_class(dense))


def check_prunable(weight: Tensor, layer: str) -> None:
    if not (weight.is_cpu or weight.is_cuda):
        raise ArgumentError(wrong_device(f"the weight of {layer}", weight))
    dtypes.real_name(weight.dtype, f"the dtype of {layer}")
    if type(weight) is nn.Parameter:
        check_storage(weight, f"the weight of {layer}")
