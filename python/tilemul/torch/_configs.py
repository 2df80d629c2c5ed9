"""The note in a transformers config that tells `from_pretrained` about sparse or int8 layers."""

import sys
from collections.abc import Callable
from typing import Any

from torch import nn

METHOD = "tilemul"
VERSION = 1


def _is_ours(note: Any) -> bool:
    return isinstance(note, dict) and note.get("quant_method") == METHOD


def update_notes(model: nn.Module, is_compressed: Callable[[nn.Module], bool]) -> None:
    """Adds or removes the note. `save_pretrained` has no hook, so this runs when layers change."""
    if (transformers := sys.modules.get("transformers")) is None:
        return
    holders = [each for each in model.modules() if "config" in vars(each)]
    needed, whole = {}, {}
    for holder in holders:
        if isinstance(config := holder.config, transformers.PreTrainedConfig):
            if any(map(is_compressed, holder.modules())):
                needed[id(config)] = config
            # Only a whole model may drop the note, since a part shares its config with others.
            elif isinstance(holder, transformers.PreTrainedModel):
                whole[id(config)] = config
    for key, config in whole.items():
        if key not in needed and _is_ours(getattr(config, "quantization_config", None)):
            del config.quantization_config
    for config in needed.values():
        if getattr(config, "quantization_config", None) is None:
            config.quantization_config = {"quant_method": METHOD, "version": VERSION}
