"""A language model's output layer in int8, though its weight is tied to the embeddings.

That layer has a fifth of a small model's weights, and each new token reads all of it. A saved
folder holds only the embeddings, and its config tells the loader to round the layer from them.
"""

from typing import Any

from torch import nn

from tilemul.torch import _dense_layers as dense_layers
from tilemul.torch._quantizing import rounded

ROUNDS_HEAD = "rounds_head"


def tied_head(model: Any) -> str | None:
    """The output layer's name, if it is an nn.Linear tied to the embeddings, and the only tie."""
    head, names = model.get_output_embeddings(), model.named_parameters(remove_duplicate=False)
    tied = len(list(names)) - len(list(model.parameters()))
    if type(head) is not nn.Linear or head.weight is not model.get_input_embeddings().weight:
        return None
    return next(n for n, each in model.named_modules() if each is head) if tied == 1 else None


def round_head(model: Any, name: str) -> None:
    """Rounds the head to int8 and unties it from the embeddings."""
    head = model.get_submodule(name)
    dense_layers.make_quantized(head, rounded(name, head))
    model.config.tie_word_embeddings = False
    model.all_tied_weights_keys.pop(f"{name}.weight", None)
