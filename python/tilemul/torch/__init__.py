"""Block-sparse layers for PyTorch, and the operators under `torch.ops.tilemul`."""

from tilemul._base import arguments as _arguments
from tilemul._base import pickles as _pickles

_arguments.import_extra("torch", "torch")

from tilemul.torch import _linear  # noqa: E402
from tilemul.torch._checkpoints import load_model, save_model  # noqa: E402
from tilemul.torch._densifying import densify_  # noqa: E402
from tilemul.torch._distillation import distill_  # noqa: E402
from tilemul.torch._linear import BlockSparseLinear, _blank_layer  # noqa: E402
from tilemul.torch._pruning import sparsify_  # noqa: E402
from tilemul.torch._quantized_linear import QuantizedLinear, _blank_quantized_layer  # noqa: E402
from tilemul.torch._quantizing import quantize_  # noqa: E402
from tilemul.torch._serving.freezing import freeze_  # noqa: E402
from tilemul.torch._serving.packing import Snapshot as _Snapshot  # noqa: E402, F401

__all__ = [
    "BlockSparseLinear",
    "QuantizedLinear",
    "densify_",
    "distill_",
    "freeze_",
    "load_model",
    "quantize_",
    "save_model",
    "sparsify_",
]

_pickles.publish(__name__)
# Pickles of layers refer to these two functions. Older pickles also refer to `_Snapshot`.
_blank_layer.__module__ = _blank_quantized_layer.__module__ = __name__
# Pickles of release 0.1 look for `freeze_` in `_linear`.
vars(_linear)["freeze_"] = freeze_
