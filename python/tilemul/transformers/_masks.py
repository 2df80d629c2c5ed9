"""The masks of transformers, described by a few numbers instead of [B, 1, Lq, Lk] elements."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from transformers import masking_utils

from tilemul._interop import compat

MaskFunction = Callable[..., Any]


@dataclass(frozen=True)
class Sight:
    """Which keys a query sees, in the terms of `tm.attention`."""

    is_causal: bool = False
    before: int | None = None
    after: int | None = None
    q_offset: int = 0
    key_starts: Tensor | None = None
    key_lengths: Tensor | None = None
    sequences: Tensor | None = None
    mask: Tensor | None = None


def _made_by(function: MaskFunction, maker: str, *arguments: Any) -> dict[str, Any]:
    """If transformers' function `maker` made `function`, returns the arguments that it got."""
    make = getattr(masking_utils, maker, None)
    if make is None or getattr(function, "__code__", None) is not make(*arguments).__code__:
        return {}
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells}


def _boundaries(numbers: Tensor) -> Tensor | None:
    """Turns each token's sequence number into boundaries. Returns None if the numbers ever fall."""
    if numbers.dim() != 2 or bool((numbers.diff() < 0).any()):
        return None
    wanted = torch.arange(int(numbers.min()), int(numbers.max()) + 2, device=numbers.device)
    wanted = wanted.expand(len(numbers), -1).contiguous()
    return torch.searchsorted(numbers.contiguous(), wanted, out_int32=True)


def _narrowed(sight: Sight | None, function: MaskFunction) -> Sight | None:
    """Adds a mask function's limits to `sight`. Returns None if the function is not known."""
    if sight is None or function is masking_utils.bidirectional_mask_function:
        return sight
    if function is masking_utils.causal_mask_function:
        return replace(sight, is_causal=True)
    if parts := _made_by(function, "and_masks").get("mask_functions"):
        # In reverse, since the packed sequences come last and the other parts depend on them.
        for part in reversed(parts):
            sight = _narrowed(sight, part)
        return sight
    if sight.before is None:
        if size := _made_by(function, "sliding_window_overlay", 1).get("sliding_window"):
            return replace(sight, before=size - 1)
        if size := _made_by(function, "sliding_window_bidirectional_overlay", 1).get(
            "sliding_window"
        ):
            return replace(sight, before=size, after=size)
    if sight.sequences is None:
        made = _made_by(function, "packed_sequence_mask_function", None)
        numbers = made.get("packed_sequence_mask")
        boundaries = None if numbers is None else _boundaries(numbers)
        return None if boundaries is None else replace(sight, sequences=boundaries)
    # In a packed sequence, positions differ from indices by a constant, which changes no window.
    inner = _made_by(function, "remap_positions_for_packed_sequence", None, None).get(
        "mask_function"
    )
    return None if inner is None else _narrowed(sight, inner)


def _padded(sight: Sight, is_token: Tensor, length: int) -> Sight:
    """Hides the padding. `is_token` is [B, at most `length`]; later keys are unused cache slots."""
    counts = is_token.sum(1)
    if is_token.shape[1] == length and bool((counts == length).all()):
        return sight
    is_token = torch.nn.functional.pad(is_token, (0, length - is_token.shape[1]))
    starts, places = is_token.byte().argmax(1), torch.arange(length, device=is_token.device)
    ends = starts + counts
    if torch.equal(is_token, (places >= starts[:, None]) & (places < ends[:, None])):
        return replace(sight, key_starts=starts.cpu(), key_lengths=ends.cpu())
    return replace(sight, mask=is_token[:, None, None].cpu())


class LazyMask(Tensor):
    """A mask that is built only if code other than our attention reads it.

    That code sees the additive mask of eager attention.
    """

    __torch_function__ = compat.no_torch_function

    _sight: Sight | None
    _make_flags: Callable[[], Any]

    @cached_property
    def _flags(self) -> Tensor:
        flags: Tensor = self._make_flags()
        return flags

    @cached_property
    def _terms(self) -> Tensor:
        zero = torch.zeros((), dtype=self.dtype, device=self.device)
        return torch.where(self._flags, zero, torch.finfo(self.dtype).min)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = compat.tree_map_only(cls, lambda mask: mask._terms, (args, kwargs or {}))
        return function(*args, **kwargs)


def sight_of(mask: Tensor, q: Tensor, k: Tensor) -> Sight:
    """Describes any mask that a model passes to its attention."""
    if isinstance(mask, LazyMask):
        # Once other code has seen the elements, it may have changed them.
        if "_terms" not in vars(mask):
            fits = mask.shape[2:] == (q.shape[2], k.shape[2])
            return mask._sight if mask._sight is not None and fits else Sight(mask=mask._flags)
        mask = mask._terms
    if mask.is_floating_point():
        # transformers hides keys with the lowest float. With minus infinity, blocks can be skipped.
        mask = mask.masked_fill(mask == torch.finfo(mask.dtype).min, -torch.inf)
    return Sight(mask=mask)


def make_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: Any = 0,
    kv_offset: Any = 0,
    mask_function: MaskFunction = masking_utils.causal_mask_function,
    attention_mask: Tensor | None = None,
    dtype: torch.dtype = torch.float32,
    device: torch.device | str = "cpu",
    **options: Any,
) -> Tensor:
    """The mask function that is registered beside the attention."""
    sizes = batch_size, q_length, kv_length
    options |= {
        "allow_is_causal_skip": False,
        "allow_is_bidirectional_skip": False,
        "device": device,
    }
    if torch.compiler.is_compiling() or compat.is_recorded() or 0 in sizes:
        given = *sizes, q_offset, kv_offset, mask_function, attention_mask
        terms: Tensor = masking_utils.eager_mask(*given, dtype=dtype, **options)
        return terms
    # A static cache keeps its offsets in tensors that it changes in place, so they are read now.
    q_offset, kv_offset = int(q_offset), int(kv_offset)
    sight = _narrowed(Sight(q_offset=q_offset - kv_offset), mask_function)
    if sight is not None and sight.q_offset < 0:
        sight = None
    if sight is not None and attention_mask is not None:
        sight = _padded(
            sight, attention_mask[:, kv_offset : kv_offset + kv_length].bool(), kv_length
        )
    shape = batch_size, 1, q_length, kv_length
    mask: LazyMask = compat.make_wrapper_subclass(LazyMask, shape, dtype=dtype, device=device)
    mask._sight = sight
    mask._make_flags = partial(
        masking_utils.sdpa_mask,
        *sizes,
        q_offset,
        kv_offset,
        mask_function,
        attention_mask,
        **options,
    )
    return mask
