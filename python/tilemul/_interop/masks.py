"""Attention's masks, as PyTorch has them: booleans, terms to add, or the name of a triangle."""

import sys
from typing import Any

from tilemul._core import ArgumentError, DTypeError, ShapeError
from tilemul._interop.arrays import as_numpy
from tilemul._interop.call import Array
from tilemul._interop.sparse_formats import is_scipy


def as_mask(value: Array) -> Array:
    """Checks that a mask holds booleans or floats, and makes an array of it if it has no dtype."""
    if callable(value):
        raise ArgumentError(
            "mask is a function; expected booleans or floats, or the BlockMask that "
            "create_block_mask makes of it"
        )
    if is_scipy(value):
        raise ArgumentError(
            "mask is a SciPy matrix; expected an array. Pass Pattern.from_elements(mask) as p"
        )
    mask = value if hasattr(value, "dtype") else as_numpy(value, "mask")
    if not (is_boolean(mask) or "float" in str(mask.dtype)):
        raise DTypeError(
            f"mask has dtype {mask.dtype}; expected booleans that are true where a query sees a "
            "key, such as mask != 0, or floats to add to the scores"
        )
    return mask


def is_boolean(mask: Array) -> bool:
    return str(mask.dtype).endswith("bool")


def is_causal_bias(value: object) -> bool:
    """Whether `value` is PyTorch's `causal_upper_left` or `causal_lower_right`.

    Those are tensors, but their data means nothing.
    """
    module = sys.modules.get("torch.nn.attention.bias")
    return module is not None and isinstance(value, module.CausalBias)


def alignment_of(bias: Any, queries: int, keys: int) -> str:
    """The value of attention's `causal` that is equivalent to one of PyTorch's causal masks."""
    if (lengths := [bias.seq_len_q, bias.seq_len_kv]) != [queries, keys]:
        raise ShapeError(f"the causal mask has shape {lengths}; expected {[queries, keys]}")
    return "start" if bias.variant.name == "UPPER_LEFT" else "end"
