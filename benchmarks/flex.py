"""FlexAttention, as a peer."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention

import tilemul as tm


def compiled_flex(
    p: tm.Pattern, q: Tensor, k: Tensor, v: Tensor, **options: Any
) -> Callable[[], Tensor]:
    """Tells FlexAttention that all blocks are full, which is its fastest path."""
    mask = torch.from_numpy(p.to_mask())[None, None].to(q.device, torch.int32)
    counts, columns = mask.sum(-1).int(), mask.argsort(descending=True, stable=True).int()
    blocks = BlockMask.from_kv_blocks(
        torch.zeros_like(counts), columns.clone(), counts, columns, p.block
    )
    return partial(
        torch.compile(flex_attention, dynamic=False), q, k, v, block_mask=blocks, **options
    )
