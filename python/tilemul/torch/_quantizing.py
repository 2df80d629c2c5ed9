"""Rounding a model's linear layers to int8."""

import logging
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from tilemul._base import arguments
from tilemul._core import ArgumentError, DeviceError, Error
from tilemul._matrix import BlockMatrix
from tilemul._pattern import Pattern
from tilemul._quantized import QuantizedMatrix
from tilemul._torch_ops.blocks import gather_blocks
from tilemul.torch import _dense_layers as dense_layers
from tilemul.torch._batches import checked_batches
from tilemul.torch._interrupts import uninterrupted
from tilemul.torch._linear import BlockSparseLinear, Model, check_prunable
from tilemul.torch._pruning import _globs, _Layers
from tilemul.torch._quantized_linear import QuantizedLinear
from tilemul.torch._rounding import calibrate

_BLOCK = 4
# A narrower layer, such as a classifier's head or a router, saves no time in int8, and matters much
# to the result.
_NARROWEST = 16
_log = logging.getLogger("tilemul")


def _why_left(layers: _Layers, layer: Any) -> str | None:
    if reason := layers.why_left(layer):
        return reason
    if isinstance(layer, BlockSparseLinear):
        return dense_layers.why_fixed(layer)
    rows, cols = dense_layers.as_out_in(layer, layer.weight).shape
    return f"at {rows}x{cols} it is too small to gain" if min(rows, cols) < _NARROWEST else None


@torch.no_grad()
def rounded(name: str, layer: Any) -> QuantizedMatrix:
    is_sparse = isinstance(layer, BlockSparseLinear)
    stored = layer.values if is_sparse else layer.weight
    check_prunable(stored, repr(name))
    if not stored.is_cpu:
        raise DeviceError(f"the layer {name!r} is on {stored.device}, and int8 runs on the CPU")
    dense_layers.check_quantizable(name, layer)
    if is_sparse:
        pattern, values = layer.pattern, stored.detach()
    else:
        weight = dense_layers.as_out_in(layer, stored.detach())
        pattern = Pattern.random((weight.shape[0], weight.shape[1]), _BLOCK, 1)
        values = gather_blocks(weight, pattern._indices)
    try:
        return BlockMatrix(pattern, values).quantize()
    except Error as error:
        raise type(error)(f"the layer {name!r}: {error}") from None


def quantize_(
    model: Model,
    calibration: Iterable[Any] | None = None,
    include: str | Iterable[str] = "*",
    exclude: str | Iterable[str] | None = None,
) -> Model:
    """Rounds a model's linear layers to int8 in place, and turns them into `QuantizedLinear`.

    A sparse layer keeps its pattern, and a dense one is stored in 4x4 blocks. No float copy
    remains, so prune and train first. Some layers stay in floats, such as tied ones, and dense ones
    with fewer than 16 inputs or outputs. For each of them, the logger "tilemul" gets a warning with
    the reason. After an error the weights are unchanged.

    Args:
        model: The model, or a single layer, on the CPU.
        calibration: Batches of typical inputs. Each is a tensor, or a tuple or a dict of the
            model's arguments. The weights are then rounded, and the biases corrected, so that the
            outputs on these batches change least. By default each weight is rounded to nearest.
        include: The layers to round, as a shell pattern for their whole names, such as
            `"*.q_proj"`, or a list of such patterns.
        exclude: The layers to leave out, in the same form.

    Returns:
        The same model.

    Raises:
        ArgumentError: An entry of `include` matches no linear layer, no layer can be quantised, or
            a weight is not finite.
        DeviceError: A layer is on a GPU.

    Examples:
        >>> from torch import nn
        >>> from tilemul.torch import quantize_
        >>> model = quantize_(nn.Sequential(nn.Linear(16, 32), nn.ReLU()))
        >>> model[0].matrix
        QuantizedMatrix(Pattern(shape=(32, 16), block=(4, 4), num_blocks=32))
    """
    layers = _Layers(arguments.instance(model, nn.Module, "model"))
    batches = None if calibration is None else checked_batches(calibration, "calibration")
    chosen = layers.matching(_globs(include, "include"), _globs(exclude, "exclude"))
    names = {each: layers.names[each][0] for each in chosen}
    floats = [each for each in chosen if not isinstance(each, QuantizedLinear)]
    reasons = {each: reason for each in floats if (reason := _why_left(layers, each))}
    if len(reasons) == len(chosen):
        first, reason = next(iter(reasons.items()))
        raise ArgumentError(f"no layer can be quantised. The first is {names[first]!r}: {reason}")
    matrices = {each: rounded(names[each], each) for each in floats if each not in reasons}
    # A fusion could skip the call of a layer, and the layers are about to change.
    dense_layers.drop_fusion(model)
    biases: dict[Any, Tensor] = {}
    if batches is not None:
        refined, biases = calibrate(model, matrices, names, batches)
        matrices |= refined
    for layer, reason in reasons.items():
        _log.warning("quantize_ leaves %r as it is: %s", names[layer], reason)
    with uninterrupted():
        for layer, bias in biases.items():
            layer.bias.data = bias
        for layer, matrix in matrices.items():
            dense_layers.make_quantized(layer, matrix)
        dense_layers.tell_adapters(model)
    return model
