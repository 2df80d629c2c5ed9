"""The compiled core, and what all layers share: arguments, types, paths and pickles."""

# The other layers import `_core` from here, so that none of them imports the whole package.
from tilemul import _core

__all__ = ["_core"]
