"""A model's state as a .safetensors file, which a dense model of the same architecture can load."""

from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from tilemul import _arguments as arguments
from tilemul._core import ArgumentError, Error, FileError
from tilemul._storage import PathLike, naming, replacing, to_path
from tilemul._versioned_files import Format
from tilemul.torch._linear import BlockSparseLinear, Model, saved_pattern
from tilemul.torch._pruning import as_out_in, is_dense_layer, replace

_FORMAT = Format(name="tilemul.model", version=1, holds="a model saved by tilemul.torch.save_model")


def save_model(model: nn.Module, path: PathLike) -> None:
    """The state dict, with tied tensors once. The file appears whole or not at all."""
    stored: dict[str, Tensor] = {}
    aliases: dict[str, str] = {}
    first_names: dict[tuple[Any, ...], str] = {}
    for name, tensor in arguments.instance(model, nn.Module, "model").state_dict().items():
        if not isinstance(tensor, Tensor) or tensor.layout != torch.strided or tensor.is_meta:
            raise ArgumentError(f"the model's {name!r} is not a dense tensor with data")
        identity = tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
        if (first := first_names.setdefault(identity, name)) != name:
            aliases[name] = first
        else:
            # A copy, since safetensors refuses tensors that share any memory.
            stored[name] = tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)
    layers = [
        name
        for name, module in model.named_modules(remove_duplicate=False)
        if isinstance(module, BlockSparseLinear)
    ]
    with replacing(to_path(path)) as file:
        file.write(safetensors.torch.save(stored, _FORMAT.metadata(layers=layers, aliases=aliases)))


def _read(path: Path) -> tuple[dict[str, Tensor], list[str]]:
    with _FORMAT.opened(path, "pt", "layers", "aliases") as (file, (layers, aliases)):
        state = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        state |= {name: state[first] for name, first in dict(aliases).items()}
    return state, list(map(str, layers))


def _blank_twin(name: str, layer: Any, state: dict[str, Tensor]) -> BlockSparseLinear:
    """A layer of the saved pattern to stand where `layer` does, with the same bias."""
    is_sparse = isinstance(layer, BlockSparseLinear)
    if not (is_sparse or (name and layer is not None and is_dense_layer(layer))):
        raise FileError(f"it has a sparse layer {name!r}, where the model has no linear one")
    try:
        pattern = saved_pattern(state, f"{name}." if name else "")
    except Error as error:
        raise FileError(f"its layer {name!r} is damaged: {error}") from None
    except KeyError as error:
        raise FileError(f"it lacks {error}") from None
    weight = layer.values if is_sparse else as_out_in(layer, layer.weight)
    shape = layer.pattern.shape if is_sparse else tuple(weight.shape)
    if shape != pattern.shape:
        raise FileError(f"its layer {name!r} has shape {pattern.shape}, but the model's {shape}")
    twin = BlockSparseLinear._blank(pattern, weight, has_bias=False)
    twin.bias = layer.bias
    twin.values.requires_grad_(weight.requires_grad)
    return twin.train(layer.training)


def _check_same_entries(state: dict[str, Tensor], wanted: dict[str, Tensor]) -> None:
    for names, message in (
        (wanted.keys() - state.keys(), "it lacks the model's"),
        (state.keys() - wanted.keys(), "the model has no place for its"),
    ):
        if names:
            raise FileError(
                f"{message} {min(names)!r}" + f" and {len(names) - 1} more" * (len(names) > 1)
            )
    for name, tensor in wanted.items():
        if state[name].shape != tensor.shape:
            shapes = f"{tuple(state[name].shape)}, but the model's {tuple(tensor.shape)}"
            raise FileError(f"its {name!r} has shape {shapes}")
        if tensor.is_meta:
            raise FileError(f"the model's {name!r} has no memory to load into; use to_empty()")


def load_model(model: Model, path: PathLike) -> Model:
    """Makes the layers sparse that were saved so, and loads all state into the model's own types.

    The model may be dense, or sparse with other patterns. If the file does not fit, it stays as is.
    """
    modules = dict(
        arguments.instance(model, nn.Module, "model").named_modules(remove_duplicate=False)
    )
    file = to_path(path)
    with naming(file, "read"):
        state, layers = _read(file)
        wanted = model.state_dict()
        twins: dict[nn.Module, nn.Module] = {}
        for name in layers:
            twin = _blank_twin(name, modules.get(name), state)
            prefix = f"{name}." if name else ""
            wanted.pop(prefix + "weight", None)
            wanted |= twin.state_dict(prefix=prefix)
            if not isinstance(modules[name], BlockSparseLinear):
                twins[modules[name]] = twin
        _check_same_entries(state, wanted)
    replace(model, twins)
    model.load_state_dict(state)
    return model
