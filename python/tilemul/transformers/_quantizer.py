"""Our entry in transformers' registry of quantizers.

Before the weights load, each saved layer trades its dense weight, which is still on the meta
device, for buffers of the saved shapes. transformers fills those, and the layer is made from them.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import safetensors
import torch
from torch import Tensor, nn
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming, rename_source_key
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from tilemul._core import ArgumentError, Error, FileError
from tilemul.torch import _dense_layers as dense_layers
from tilemul.torch._configs import METHOD, VERSION
from tilemul.torch._linear import PLACEHOLDER_SHAPE
from tilemul.torch._quantized_linear import saved_matrix
from tilemul.torch._structure import ENTRIES, saved_pattern

_SAVED = (*ENTRIES, "values", "scales")


@register_quantization_config(METHOD)
class TilemulConfig(QuantizationConfigMixin):
    """Says that a checkpoint has sparse or int8 layers.

    `sparsify_` and `quantize_` put it into the model's config. Pass one to `from_pretrained`, as
    `quantization_config`, only if they got a part of the model that has no config.
    """

    def __init__(self, version: int = VERSION, **_others: Any) -> None:
        if version != VERSION:
            raise FileError(
                f"the checkpoint has format version {version}, and this tilemul reads version "
                f"{VERSION}; a newer tilemul may read it"
            )
        self.quant_method, self.version = METHOD, version  # type: ignore[assignment]


class _Entry(NamedTuple):
    """Where a checkpoint has a tensor."""

    file: Any
    key: str

    def slot(self) -> Tensor:
        part = self.file.get_slice(self.key)
        # Reading none of it gives its type.
        return torch.empty(part.get_shape(), dtype=part[:0].dtype, device="meta")


def _saved_layers(model: Any, paths: Iterable[str]) -> dict[str, dict[str, _Entry]]:
    """By the names that this model has for them, which may not be those of the checkpoint."""
    renamings = [
        each for each in get_model_conversion_mapping(model) if isinstance(each, WeightRenaming)
    ]
    linears = [name for name, each in model.named_modules() if dense_layers.is_linear(each)]
    known = dict.fromkeys((f"{name}.{entry}" for name in linears for entry in _SAVED), True)
    found: dict[str, dict[str, _Entry]] = defaultdict(dict)
    for path in paths:
        file: Any = safetensors.safe_open(path, "pt")
        for key in file.keys():  # noqa: SIM118
            for rules in renamings, []:
                own, _ = rename_source_key(key, rules, [], model.base_model_prefix, known)
                if own in known:
                    name, _, entry = own.rpartition(".")
                    found[name][entry] = _Entry(file, key)
                    break
    return {name: entries for name, entries in found.items() if "indptr" in entries}


def _prepare(name: str, layer: Any, entries: dict[str, _Entry]) -> bool:
    """False for a layer of another shape, such as a new head, which transformers then reports."""
    if missing := [key for key in ("indices", "features", "values") if key not in entries]:
        raise FileError(f"the checkpoint's layer {name!r} lacks {missing[0]!r}")
    if reason := dense_layers.why_dense(layer):
        raise FileError(f"the model's layer {name!r} cannot be as it was saved: {reason}")
    file, key = entries["features"]
    if file.get_tensor(key).tolist() != list(dense_layers.as_out_in(layer, layer.weight).shape):
        return False
    for entry, place in entries.items():
        slot = place.slot()
        is_weight = entry == "values" and slot.is_floating_point()
        layer.register_buffer(entry, slot.to(layer.weight.dtype) if is_weight else slot)
    layer.weight = nn.Parameter(layer.weight.new_empty(PLACEHOLDER_SHAPE))
    return True


def _finish(layer: Any) -> None:
    entries = {key: layer._buffers.pop(key) for key in _SAVED if key in layer._buffers}
    if any(each.is_meta for each in entries.values()):
        raise ArgumentError("it was offloaded, but must be in memory")
    if "scales" in entries or not entries["values"].is_floating_point():
        dense_layers.make_quantized(layer, saved_matrix(entries))
        return
    # A copy, since a frozen layer packs only values whose memory is its own.
    values = nn.Parameter(entries["values"].clone())
    # With transformers' marks, which keep it from being initialised again.
    vars(values).update(vars(entries["values"]))
    dense_layers.adopt_values(layer, values, saved_pattern(entries))


@register_quantizer(METHOD)
class _Quantizer(HfQuantizer):
    def __init__(self, quantization_config: TilemulConfig, **options: Any) -> None:
        super().__init__(quantization_config, **options)
        self._was_asked_for, self.pre_quantized = not self.pre_quantized, True
        self._names: list[str] = []

    def _process_model_before_weight_loading(self, model: Any, **options: Any) -> None:
        paths = [p for p in options["checkpoint_files"] or () if str(p).endswith(".safetensors")]
        saved = _saved_layers(model, paths)
        if self._was_asked_for and not saved:
            raise ArgumentError(
                "the checkpoint has no sparse or int8 layer; load it without a TilemulConfig, "
                "and then call sparsify_ or quantize_"
            )
        self._names = [n for n, each in saved.items() if _prepare(n, model.get_submodule(n), each)]

    def postprocess_model(self, model: Any, **_options: Any) -> Any:
        for name in self._names:
            try:
                _finish(model.get_submodule(name))
            except Error as error:
                raise FileError(f"cannot load the layer {name!r}: {error}") from None
        # It is now as after sparsify_ or quantize_, and so can be cast, trained and pickled.
        self.remove_quantization_config(model)  # type: ignore[no-untyped-call]
        dense_layers.tell_adapters(model)
        return model

    def is_serializable(self) -> bool:
        return True

    @property
    def is_trainable(self) -> bool:
        return True
