"""Our entry in transformers' registry of quantizers.

Before the weights load, each sparse or int8 layer of the checkpoint gets buffers of the saved
shapes in place of its dense weight, which is still on the meta device. transformers fills those
buffers, and the layer is then made from them.
"""

from collections import defaultdict
from typing import Any

from torch import Tensor, nn
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from tilemul._core import ArgumentError, Error, FileError
from tilemul.torch import _dense_layers as dense_layers
from tilemul.torch._configs import METHOD, VERSION
from tilemul.torch._linear import PLACEHOLDER_SHAPE
from tilemul.torch._quantized_linear import saved_matrix
from tilemul.torch._structure import saved_pattern
from tilemul.transformers._saved_layers import SAVED, Entry, cut_anew, saved_layers
from tilemul.transformers._tied_head import round_head, tied_head


@register_quantization_config(METHOD)
class TilemulConfig(QuantizationConfigMixin):
    """Says that a checkpoint has sparse or int8 layers.

    `sparsify_` and `quantize_` note this in the model's config, so you rarely need the class. They
    cannot do so if you call them on a part of the model that has no config. In that case, pass a
    `TilemulConfig` to `from_pretrained` as `quantization_config`.
    """

    def __init__(self, version: int = VERSION, rounds_head: bool = False, **_others: Any) -> None:
        if version != VERSION:
            raise FileError(
                f"the checkpoint has format version {version}, and this tilemul reads version "
                f"{VERSION}; a newer tilemul may read it"
            )
        self.quant_method, self.version = METHOD, version  # type: ignore[assignment]
        self.rounds_head = rounds_head


def _prepare(name: str, layer: Any, entries: dict[str, Entry]) -> bool:
    """Gives the layer buffers for its saved tensors.

    Returns False if its shape differs from the saved one, as a new head's may. transformers then
    reports the mismatch.
    """
    if missing := [key for key in ("indices", "features", "values") if key not in entries]:
        raise FileError(f"the checkpoint's layer {name!r} lacks {missing[0]!r}")
    if reason := dense_layers.why_dense(layer):
        raise FileError(f"the model's layer {name!r} cannot be as it was saved: {reason}")
    if entries["features"].read().tolist() != list(
        dense_layers.as_out_in(layer, layer.weight).shape
    ):
        return False
    for entry, place in entries.items():
        slot = place.slot()
        is_weight = entry == "values" and slot.is_floating_point()
        layer.register_buffer(entry, slot.to(layer.weight.dtype) if is_weight else slot)
    layer.weight = nn.Parameter(layer.weight.new_empty(PLACEHOLDER_SHAPE))
    return True


def _finish(layers: list[Any]) -> None:
    """Converts a loaded layer, or several that were stored as one, to sparse or int8."""
    parts = [{k: each._buffers.pop(k) for k in SAVED if k in each._buffers} for each in layers]
    if any(tensor.is_meta for each in parts for tensor in each.values()):
        raise ArgumentError("it was offloaded, but must be in memory")
    if len(parts) > 1:
        cut_anew(parts)
    for layer, entries in zip(layers, parts, strict=True):
        _convert(layer, entries)


def _convert(layer: Any, entries: dict[str, Tensor]) -> None:
    if "scales" in entries or not entries["values"].is_floating_point():
        dense_layers.make_quantized(layer, saved_matrix(entries))
        return
    # A copy, since a frozen layer packs only values whose memory is its own.
    values = nn.Parameter(entries["values"].clone())
    # Copies transformers' marks, which keep the parameter from being initialised again.
    vars(values).update(vars(layer.weight))
    dense_layers.adopt_values(layer, values, saved_pattern(entries))


@register_quantizer(METHOD)
class _Quantizer(HfQuantizer):
    def __init__(self, quantization_config: TilemulConfig, **options: Any) -> None:
        super().__init__(quantization_config, **options)
        self._was_asked_for, self.pre_quantized = not self.pre_quantized, True
        self._rounds_head = quantization_config.rounds_head
        self._groups: defaultdict[str, list[str]] = defaultdict(list)

    def _process_model_before_weight_loading(self, model: Any, **options: Any) -> None:
        paths = [p for p in options["checkpoint_files"] or () if str(p).endswith(".safetensors")]
        saved = saved_layers(model, paths)
        if self._was_asked_for and not saved:
            raise ArgumentError(
                "the checkpoint has no sparse or int8 layer; load it without a TilemulConfig, "
                "and then call sparsify_ or quantize_"
            )
        for name, entries in saved.items():
            if _prepare(name, model.get_submodule(name), entries):
                self._groups[entries["indptr"].key].append(name)

    def postprocess_model(self, model: Any, **_options: Any) -> Any:
        for names in self._groups.values():
            try:
                _finish([model.get_submodule(each) for each in names])
            except Error as error:
                raise FileError(f"cannot load the layer {names[0]!r}: {error}") from None
        if self._rounds_head and (head := tied_head(model)) is not None:
            round_head(model, head)
        # The model is now as after sparsify_ or quantize_, and can be cast, trained and pickled.
        self.remove_quantization_config(model)  # type: ignore[no-untyped-call]
        dense_layers.tell_adapters(model)
        return model

    def is_serializable(self) -> bool:
        return True

    @property
    def is_trainable(self) -> bool:
        return True
