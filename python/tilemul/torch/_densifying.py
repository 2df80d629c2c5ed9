"""Turning sparse and int8 layers into plain ones again."""

from torch import nn

from tilemul._base import arguments
from tilemul._core import ArgumentError
from tilemul.torch import _dense_layers as dense_layers
from tilemul.torch._holders import Holders
from tilemul.torch._interrupts import uninterrupted
from tilemul.torch._linear import Model


def densify_(model: Model) -> Model:
    """Gives each sparse or int8 layer its dense class again, in place, and returns the model.

    Absent weights are zero, and int8 ones are dequantised. The model then needs no tilemul, so it
    can be exported to ONNX, and LoRA can be merged into it. After an error it is unchanged.
    """
    modules = arguments.instance(model, nn.Module, "model").named_modules()
    layers = {name: each for name, each in modules if dense_layers.is_compressed(each)}
    for name, layer in layers.items():
        if reason := dense_layers.why_fixed(layer):
            raise ArgumentError(f"the layer {name!r} cannot become dense: {reason}")
    dense_layers.drop_fusion(model)
    holders = Holders()
    with uninterrupted():
        for layer in layers.values():
            dense_layers.make_dense(layer, holders)
        dense_layers.tell_adapters(model)
    return model
