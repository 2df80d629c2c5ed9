"""Importing this lets transformers' `from_pretrained` restore sparse and int8 layers."""

from tilemul._base import arguments as _arguments
from tilemul._base import pickles as _pickles

_arguments.import_extra("torch", "transformers")
_arguments.import_extra("transformers", "transformers")

from tilemul.transformers import _experts  # noqa: E402, F401 - importing it registers it
from tilemul.transformers._attention import SPARSE_DEFAULTS  # noqa: E402
from tilemul.transformers._quantizer import TilemulConfig  # noqa: E402

__all__ = ["SPARSE_DEFAULTS", "TilemulConfig"]

_pickles.publish(__name__)
