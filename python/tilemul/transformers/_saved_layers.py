"""Where a checkpoint has the tensors of each sparse or int8 layer.

transformers saves tensors under a model family's original names, which may differ from the model's
own. Some families also store several layers as one, such as query, key and value. transformers then
joins their tensors end to end, and cuts them into equal parts while it loads.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import safetensors
import torch
from torch import Tensor
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    Chunk,
    WeightConverter,
    WeightRenaming,
    rename_source_key,
)

from tilemul._core import PatternError
from tilemul.torch._dense_layers import is_linear
from tilemul.torch._structure import ENTRIES

SAVED = (*ENTRIES, "values", "scales")


class Entry(NamedTuple):
    """A tensor of a checkpoint, or one of its equal parts."""

    file: Any
    key: str
    part: int
    parts: int

    def read(self) -> Tensor:
        whole: Tensor = self.file.get_tensor(self.key)
        return whole.chunk(self.parts)[self.part]

    def slot(self) -> Tensor:
        """An empty tensor of this entry's shape and type, on the meta device."""
        stored = self.file.get_slice(self.key)
        whole = torch.empty(stored.get_shape(), dtype=stored[:0].dtype, device="meta")
        return whole.chunk(self.parts)[self.part]


class _Names:
    def __init__(self, model: Any) -> None:
        rules = get_model_conversion_mapping(model)
        self._renamings = [each for each in rules if isinstance(each, WeightRenaming)]
        self._cuts = [
            each
            for each in rules
            if isinstance(each, WeightConverter) and [*map(type, each.operations)] == [Chunk]
        ]
        self._prefix = model.base_model_prefix
        linears = [name for name, each in model.named_modules() if is_linear(each)]
        self._known = {f"{name}.{entry}": True for name in linears for entry in SAVED}

    def of(self, key: str) -> list[str]:
        """The model's names for the parts of a checkpoint's tensor, if that is one of ours."""
        for rules in (self._renamings, self._cuts), ([], []):
            own, source = rename_source_key(key, *rules, self._prefix, self._known)
            if own in self._known:
                for cut in (each for each in self._cuts if source in each.source_patterns):
                    return [own.replace(cut.target_patterns[0], t) for t in cut.target_patterns]
                return [own]
        return []


def saved_layers(model: Any, paths: Iterable[str]) -> dict[str, dict[str, Entry]]:
    """Finds the checkpoint's sparse and int8 layers, keyed by their names in the model."""
    names = _Names(model)
    found: dict[str, dict[str, Entry]] = defaultdict(dict)
    for path in paths:
        file: Any = safetensors.safe_open(path, "pt")
        for key in file.keys():  # noqa: SIM118
            for part, own in enumerate(parts := names.of(key)):
                name, _, entry = own.rpartition(".")
                found[name][entry] = Entry(file, key, part, len(parts))
    return {name: entries for name, entries in found.items() if "indptr" in entries}


def cut_anew(parts: Sequence[dict[str, Tensor]]) -> None:
    """Cuts the tensors of layers that were stored as one again, at the right places.

    transformers cut them into equal parts, but the layers differ in their numbers of blocks.
    """
    height = parts[0]["values"].shape[1]
    rows = [int(each["features"][0]) for each in parts]
    lengths = [-(-each // height) + 1 for each in rows]
    try:
        indptrs = torch.cat([each["indptr"] for each in parts]).split(lengths)
        blocks = [int(each[-1]) for each in indptrs]
        cuts = {"indptr": lengths, "indices": blocks, "values": blocks, "scales": rows}
        for key in cuts.keys() & parts[0].keys():
            pieces = torch.cat([each[key] for each in parts]).split(cuts[key])
            for each, piece in zip(parts, pieces, strict=True):
                each[key] = piece
    except RuntimeError:
        raise PatternError(
            "its tensors and those stored with them do not belong together"
        ) from None
