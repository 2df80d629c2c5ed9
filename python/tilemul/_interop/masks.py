"""Attention's dense masks, as PyTorch has them: booleans, or terms to add."""

from tilemul._core import DTypeError
from tilemul._interop.arrays import as_numpy
from tilemul._interop.call import Array


def as_mask(value: Array) -> Array:
    """An array with a dtype, of booleans or floats."""
    mask = value if hasattr(value, "dtype") else as_numpy(value, "mask")
    if not (is_boolean(mask) or "float" in str(mask.dtype)):
        raise DTypeError(
            f"mask has dtype {mask.dtype}; expected booleans that are true where a query sees a "
            "key, such as mask != 0, or floats to add to the scores"
        )
    return mask


def is_boolean(mask: Array) -> bool:
    return str(mask.dtype).endswith("bool")
