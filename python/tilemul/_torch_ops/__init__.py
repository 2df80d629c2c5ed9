"""`torch.ops.tilemul`. This layer imports PyTorch, so others import it when a tensor turns up."""

from tilemul._torch_ops import gradients, grouped  # noqa: F401 - importing them registers everything
