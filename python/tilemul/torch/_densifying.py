"""Turning sparse and int8 layers into plain ones again."""

from torch import nn

from tilemul._base import arguments
from tilemul._core import ArgumentError
from tilemul.torch import _dense_layers as dense_layers
from tilemul.torch._holders import Holders
from tilemul.torch._interrupts import uninterrupted
from tilemul.torch._linear import Model


def densify_(model: Model) -> Model:
    """Turns a model's sparse and int8 layers back into dense ones, in place.

    Each layer gets its original class again. Absent weights become zero, and int8 weights are
    dequantised. The model then runs without tilemul, so you can export it to ONNX, or merge LoRA
    into it.

    Args:
        model: The model, or a single layer.

    Returns:
        The same model.

    Raises:
        ArgumentError: A layer cannot become dense. The message says why, and the model is
            unchanged.

    Examples:
        >>> import torch
        >>> from tilemul.torch import densify_, quantize_
        >>> densify_(quantize_(torch.nn.Linear(16, 16)))
        Linear(in_features=16, out_features=16, bias=True)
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
