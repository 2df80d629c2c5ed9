"""The attention implementations "tilemul" and "tilemul_sparse" of transformers."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface

from tilemul._base import arguments
from tilemul._core import ArgumentError
from tilemul._ops.selection import select_blocks
from tilemul._torch_ops import functions
from tilemul.transformers._masks import Sight, make_mask, sight_of

SPARSE_DEFAULTS: Mapping[str, Any] = MappingProxyType(
    {
        "block": 64,
        "keep": 1.0,
        "threshold": 0.004,
        "probes": 4,
        "least_tokens": 2048,
        "last_tokens": 128,
    }
)
"""The settings of "tilemul_sparse". A dict in `model.config.tilemul_sparse` overrides them."""

# Models pass their own arguments down to attention. These can be ignored, since they add nothing to
# the mask.
_NOT_FOR_ATTENTION = frozenset(
    {
        *("position_ids", "cache_position", "use_cache", "sliding_window", "seq_idx"),
        *("max_length_q", "max_length_k", "deterministic", "position_embeddings"),
        *("output_hidden_states", "output_router_logits", "return_dict", "num_items_in_batch"),
        *("logits_to_keep", "labels", "shift_labels", "token_type_ids"),
        *("encoder_hidden_states", "encoder_attention_mask", "interpolate_pos_encoding"),
    }
)


def _refuse_unknown(others: dict[str, Any]) -> None:
    for name, value in others.items():
        if name not in _NOT_FOR_ATTENTION and value is not None and value is not False:
            raise ArgumentError(
                f"tilemul's attention does not support the argument {name!r}; "
                "use the attention implementation 'eager' for this call"
            )


def _packed(sight: Sight, q: Tensor, of_queries: Tensor | None, of_keys: Tensor | None) -> Sight:
    """Adds FlashAttention's sequence boundaries, which a collator or a vision encoder passes."""
    if (
        of_queries is None
        or of_keys is None
        or len(q) != 1
        or not (of_queries is of_keys or torch.equal(of_queries, of_keys))
    ):
        raise ArgumentError(
            "tilemul's attention takes cu_seq_lens_q and cu_seq_lens_k only if they are equal, "
            "in a batch of one"
        )
    return replace(sight, sequences=of_queries)


def _with_bias(sight: Sight, bias: Tensor) -> Sight:
    if sight.mask is None:
        return replace(sight, mask=bias)
    mask = sight.mask.to(bias.device)
    return replace(
        sight, mask=bias.where(mask, -torch.inf) if mask.dtype == torch.bool else bias + mask
    )


def _attended(
    q: Tensor, k: Tensor, v: Tensor, sight: Sight, sinks: Tensor | None, **options: Any
) -> Tensor:
    out, lse = functions.attention(
        *(q, k, v),
        causal="at_offset" if sight.is_causal else "none",
        window=arguments.window(None if sight.before is None else (sight.before, sight.after)),
        positions=(sight.q_offset, sight.key_starts, sight.key_lengths),
        mask=sight.mask,
        sequences=sight.sequences,
        needs_lse=sinks is not None,
        by_tokens=True,
        **options,
    )
    if sinks is None:
        return out
    return out * torch.sigmoid(lse.transpose(1, 2) - sinks.flatten()).unsqueeze(-1).to(out.dtype)


def _attended_sparsely(
    config: Any, q: Tensor, k: Tensor, v: Tensor, sight: Sight, sinks: Tensor | None, **options: Any
) -> Tensor:
    """Attends only to selected blocks of keys.

    It stays exact for short prompts, decoding and cross-attention, and where the model has its own
    mask, window or packed sequences.
    """
    given = getattr(config, "tilemul_sparse", None) or {}
    arguments.refuse_unknown({name: given[name] for name in given if name not in SPARSE_DEFAULTS})
    settings = {**SPARSE_DEFAULTS, **given}
    block = arguments.block_sides(settings["block"])
    least, last = (
        arguments.integer(settings.pop(each), each) for each in ("least_tokens", "last_tokens")
    )
    # The last tokens attend exactly. They usually hold the question, which may refer to any key.
    split = q.shape[2] - max(last, 0)
    has_pattern = not (sight.mask is sight.sequences is None and sight.before is None)
    is_cross = not (sight.is_causal or q.shape[2] == k.shape[2])
    if k.shape[2] < least or split <= block[0] or has_pattern or is_cross:
        return _attended(q, k, v, sight, sinks, **options)
    early, late = q[:, :, :split], q[:, :, split:]
    blocks = select_blocks(
        *(early, k),
        **settings,
        causal=sight.is_causal,
        scale=options["scale"],
        q_offset=sight.q_offset,
        key_starts=sight.key_starts,
        key_lengths=sight.key_lengths,
    )
    sparse = _attended(early, k, v, sight, sinks, blocks=blocks, block=block, **options)
    exact = _attended(late, k, v, replace(sight, q_offset=sight.q_offset + split), sinks, **options)
    return torch.cat([sparse, exact], 1)


def attend(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    *,
    is_causal: bool | None = None,
    softcap: float | None = None,
    position_bias: Tensor | None = None,
    s_aux: Tensor | None = None,
    cu_seq_lens_q: Tensor | None = None,
    cu_seq_lens_k: Tensor | None = None,
    selects: bool = False,
    **others: Any,
) -> tuple[Tensor, None]:
    """Returns the output, [B, Lq, H, Dv], and None for the weights.

    `s_aux` holds attention sinks: for each head, an extra score that takes a share of the softmax
    but adds no value.
    """
    _refuse_unknown(others)
    if attention_mask is not None:
        sight = sight_of(attention_mask, query, key)
    elif others.get("sliding_window") is not None:
        raise ArgumentError(
            "tilemul's attention takes a sliding window only together with its mask"
        )
    else:
        is_causal = getattr(module, "is_causal", False) if is_causal is None else is_causal
        sight = Sight(bool(is_causal) and query.shape[2] > 1)
    if cu_seq_lens_q is not None or cu_seq_lens_k is not None:
        sight = _packed(sight, query, cu_seq_lens_q, cu_seq_lens_k)
    if position_bias is not None:
        sight = _with_bias(sight, position_bias)
    if query.shape[0] == 1 != key.shape[0]:
        query = query.expand(len(key), -1, -1, -1)
    scale = None if scaling is None else float(scaling)
    run = partial(_attended_sparsely, getattr(module, "config", None)) if selects else _attended
    out = run(query, key, value, sight, s_aux, scale=scale, softcap=softcap, dropout=float(dropout))
    return out.contiguous(), None


for _name, _function in ("tilemul", attend), ("tilemul_sparse", partial(attend, selects=True)):
    AttentionInterface.register(_name, _function)
    AttentionMaskInterface.register(_name, make_mask)
