"""Our entry in transformers' registry of experts implementations."""

from typing import Any

import torch
from torch import Tensor
from transformers.integrations.moe import ExpertsInterface

from tilemul._core import ArgumentError, DTypeError, ShapeError
from tilemul._interop import compat
from tilemul._interop.tensors import needs_gradient
from tilemul._ops.grouped import grouped_matmul

NAME = "tilemul"


def _project(experts: Any, name: str, rows: Tensor, ends: Tensor) -> Tensor:
    weight = getattr(experts, name)
    if hasattr(weight, "device_mesh"):
        raise ArgumentError(
            f"{name} is a DTensor; the experts implementation {NAME!r} needs a local tensor"
        )
    bias = getattr(experts, f"{name}_bias") if experts.has_bias else None
    result: Tensor = grouped_matmul(
        rows, weight if experts.is_transposed else weight.mT, ends, bias=bias
    )
    return result


def _check_routing(experts: Any, tokens: Tensor, choices: Tensor, weights: Tensor) -> None:
    if (
        tokens.dim() != 2
        or choices.shape != weights.shape
        or choices.shape[:-1] != tokens.shape[:1]
    ):
        raise ShapeError(
            f"the hidden states, the chosen experts and their weights have shapes "
            f"{tuple(tokens.shape)}, {tuple(choices.shape)} and {tuple(weights.shape)}; "
            "expected [tokens, hidden], and twice [tokens, k]"
        )
    if choices.is_floating_point():
        raise DTypeError(f"the chosen experts have dtype {choices.dtype}; expected integers")
    # The number `num_experts` stands for an expert that another process holds.
    is_known = ((choices >= 0) & (choices <= experts.num_experts)).all()
    message = f"the router chose an expert outside 0 to {experts.num_experts - 1}"
    if torch.compiler.is_compiling() or choices.device.type != "cpu":
        compat.assert_async(is_known, message)
    elif not is_known:
        raise ArgumentError(message)


def _weighted_sums(rows: Tensor, order: Tensor, weights: Tensor, dtype: torch.dtype) -> Tensor:
    """Sums each token's weighted rows, where row i belongs to the choice `order[i]`.

    Unlike `index_add_`, this sums in float32 and in a fixed order.
    """
    if rows.dtype != dtype or torch.compiler.is_compiling() or needs_gradient(rows, weights):
        by_token = torch.empty_like(rows).index_copy_(0, order, rows)
        return (
            (by_token.view(*weights.shape, rows.shape[-1]) * weights.unsqueeze(-1)).sum(1).to(dtype)
        )
    # embedding_bag takes one pass, and saves two copies of all rows. Not every device has its
    # backward pass.
    places = torch.empty_like(order).scatter_(
        0, order, torch.arange(len(order), device=order.device)
    )
    return torch.nn.functional.embedding_bag(
        places.view(weights.shape), rows, mode="sum", per_sample_weights=weights.to(dtype)
    )


def experts_forward(
    experts: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    """Sorts the tokens by expert, runs two grouped products, and sums each token's results."""
    _check_routing(experts, hidden_states, top_k_index, top_k_weights)
    k, total = top_k_index.shape[1], experts.num_experts
    chosen, order = top_k_index.reshape(-1).sort(stable=True)
    numbers = torch.arange(total, device=chosen.device, dtype=chosen.dtype)
    ends = torch.searchsorted(chosen, numbers, right=True)

    rows = hidden_states.index_select(0, order // k)
    if experts.has_gate:
        rows = experts._apply_gate(_project(experts, "gate_up_proj", rows, ends))
    else:
        rows = experts.act_fn(_project(experts, "up_proj", rows, ends))
    rows = _project(experts, "down_proj", rows, ends)
    if experts.has_post_expert_norm:
        rows = experts._apply_post_expert_norm(rows, chosen.clamp(max=total - 1))
        # Another process's rows are zero, which a norm with a bias would change.
        rows = rows.where((chosen < total).unsqueeze(-1), 0)

    return _weighted_sums(rows, order, top_k_weights, hidden_states.dtype)


ExpertsInterface.register(NAME, experts_forward)
