"""A language model's output layer in int8, though its weight is tied to the embeddings.

It is a fifth of a small model's weights, and each new token reads all of it. A folder holds the
embeddings alone, and says that loading is to round the layer from them.
"""

from typing import Any

from torch import nn

from tilemul.torch import _dense_layers as dense_layers
from tilemul.torch._quantizing import rounded

ROUNDS_HEAD = "rounds_head"


def tied_head(model: Any) -> str | None:
    """The output layer's name, if it is a plain one on the embeddings, and nothing else is tied."""
    head, names = model.get_output_embeddings(), model.named_parameters(remove_duplicate=False)
    tied = len(list(names)) - len(list(model.parameters()))
    if type(head) is not nn.Linear or head.weight is not model.get_input_embeddings().weight:
        return None
    return next(n for n, each in model.named_modules() if each is head) if tied == 1 else None


def round_head(model: Any, name: str) -> None:
    """Unties it, so the model is then like any other with an int8 head."""
    head = model.get_submodule(name)
    dense_layers.make_quantized(head, rounded(name, head))
    model.config.tie_word_embeddings = False
    model.all_tied_weights_keys.pop(f"{name}.weight", None)
