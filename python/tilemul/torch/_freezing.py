"""Making a model ready to serve."""

from torch import nn

from tilemul._base import arguments
from tilemul.torch._linear import BlockSparseLinear, Model
from tilemul.torch._snapshot import _Snapshot


def freeze_(model: Model) -> Model:
    """For serving: puts the model in eval mode, and lets each sparse layer pack its values.

    Those layers get no gradients until `train()`, `to()` or `load_state_dict`. A layer whose values
    change packs them again.
    """
    for layer in arguments.instance(model, nn.Module, "model").eval().modules():
        if isinstance(layer, BlockSparseLinear):
            layer._snapshot = _Snapshot()
            layer._snapshot.product_for(layer.values, layer.pattern, 1)
    return model
