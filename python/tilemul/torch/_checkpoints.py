"""A model's state as a .safetensors file, which a dense model of the same architecture can load."""

from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from tilemul._base import arguments
from tilemul._base.storage import PathLike, naming, to_path, write_file
from tilemul._core import ArgumentError, Error, FileError
from tilemul._io.model_files import FORMAT
from tilemul._pattern import Pattern
from tilemul._quantized import QuantizedMatrix
from tilemul._torch_ops.blocks import without_absent
from tilemul.torch import _dense_layers as dense_layers
from tilemul.torch._holders import Holders
from tilemul.torch._interrupts import uninterrupted
from tilemul.torch._linear import BlockSparseLinear, Model
from tilemul.torch._quantized_linear import QuantizedLinear, saved_matrix
from tilemul.torch._structure import INDEX_ENTRIES, MASKS, saved_pattern

_STORED = (*INDEX_ENTRIES, "values")
_OPTIONAL = (MASKS, "scales")


def _key(layer: str, entry: str) -> str:
    return f"{layer}.{entry}" if layer else entry


def _layer_entries(state: dict[str, Tensor], layer: str) -> dict[str, Tensor]:
    keys = *_STORED, *(key for key in _OPTIONAL if _key(layer, key) in state)
    return {key: state[_key(layer, key)] for key in keys}


def _stored_entries(model: nn.Module, layers: list[str]) -> dict[str, Any]:
    """The state dict, without the placeholder weights and fingerprints that guard our layers."""
    guards = {_key(name, key) for name in layers for key in ("weight", "fingerprint")}
    return {name: each for name, each in model.state_dict().items() if name not in guards}


def save_model(model: nn.Module, path: PathLike) -> None:
    """Saves a model's state, with its sparse and int8 layers, for `load_model`.

    The file is in the safetensors format, and holds tied tensors once. It appears whole or not at
    all.

    Args:
        model: The model.
        path: The file. One that exists is replaced.

    Raises:
        ArgumentError: An entry of the state dict is not a dense tensor with data, as on the meta
            device.
        FileError: The file cannot be written.

    Examples:
        >>> from torch import nn
        >>> from tilemul.torch import quantize_, save_model
        >>> save_model(quantize_(nn.Linear(16, 16)), "model.safetensors")
    """
    modules = arguments.instance(model, nn.Module, "model").named_modules(remove_duplicate=False)
    ours = {name: module for name, module in modules if dense_layers.is_compressed(module)}
    layers = list(ours)
    owners = {_key(n, "values"): x for n, x in ours.items() if isinstance(x, BlockSparseLinear)}
    stored: dict[str, Tensor] = {}
    aliases: dict[str, str] = {}
    first_names: dict[tuple[Any, ...], str] = {}
    for name, tensor in _stored_entries(model, layers).items():
        if not isinstance(tensor, Tensor) or tensor.layout != torch.strided or tensor.is_meta:
            raise ArgumentError(f"the model's {name!r} is not a dense tensor with data")
        identity = tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
        if (first := first_names.setdefault(identity, name)) != name:
            aliases[name] = first
        else:
            # A copy, since safetensors refuses tensors that share any memory.
            stored[name] = tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)
            if name in owners:
                stored[name] = without_absent(stored[name], owners[name].pattern._indices)
    has_masks = not {_key(name, MASKS) for name in layers}.isdisjoint(stored)
    metadata = FORMAT.metadata(has_masks=has_masks, layers=layers, aliases=aliases)
    file = to_path(path)
    with naming(file, "write"):
        write_file(file, safetensors.torch.save(stored, metadata))


def _read(path: Path) -> tuple[dict[str, Tensor], list[str]]:
    with FORMAT.opened(path, "pt", "layers", "aliases") as (file, (layers, aliases)):
        state = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        state |= {name: state[first] for name, first in dict(aliases).items()}
    return state, list(map(str, layers))


def _why_not(layer: Any, is_int8: bool) -> str | None:
    """The reason why `layer` cannot become the saved kind of layer, or None if it can."""
    if isinstance(layer, QuantizedLinear if is_int8 else BlockSparseLinear):
        return None
    is_sparse = isinstance(layer, BlockSparseLinear)
    return dense_layers.why_fixed(layer) if is_sparse else dense_layers.why_dense(layer)


def _saved_layer(
    name: str, modules: dict[str, Any], state: dict[str, Tensor]
) -> Pattern | QuantizedMatrix:
    """Reads a saved layer's pattern or int8 matrix, and checks it against the model's layer."""
    layer, is_int8 = modules.get(name), _key(name, "scales") in state
    if layer is None or not dense_layers.is_linear(layer):
        raise FileError(f"it has a sparse layer {name!r}, where the model has no linear one")
    if reason := _why_not(layer, is_int8):
        kind = "int8" if is_int8 else "sparse"
        raise FileError(f"its layer {name!r} is {kind}, and the model's cannot be: {reason}")
    try:
        saved = (saved_matrix if is_int8 else saved_pattern)(_layer_entries(state, name))
    except Error as error:
        raise FileError(f"its layer {name!r} is damaged: {error}") from None
    except KeyError as error:
        raise FileError(f"it lacks {error}") from None
    shape = tuple(dense_layers.as_out_in(layer, layer.weight).shape)
    if shape != saved.shape:
        raise FileError(f"its layer {name!r} has shape {saved.shape}, but the model's {shape}")
    return saved


def _check_has_memory(model: nn.Module) -> None:
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if tensor.is_meta:
            raise FileError(
                f"the model's {name!r} is on the meta device, and has no memory to load into. "
                "Build the model on a real device, since it may compute tensors that no file holds"
            )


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


def load_model(model: Model, path: PathLike) -> Model:
    """Loads what `save_model` wrote into a model of the same architecture, in place.

    Layers become sparse or int8 as they were when saved. Float tensors are converted to the model's
    own types.

    Args:
        model: The model to load into. It may be dense or have other patterns, but must not be on
            the meta device.
        path: The file.

    Returns:
        The same model.

    Raises:
        FileError: The file is missing or damaged, or does not fit the model. The model is then
            unchanged.
        ArgumentError: A dense layer cannot be converted, for example because its weight has a
            gradient hook.

    Examples:
        >>> from torch import nn
        >>> from tilemul.torch import BlockSparseLinear, load_model, save_model
        >>> pruned = BlockSparseLinear.from_linear(nn.Linear(16, 16), block=4, sparsity=0.5)
        >>> save_model(pruned, "model.safetensors")
        >>> load_model(nn.Linear(16, 16), "model.safetensors").pattern == pruned.pattern
        True
    """
    modules = dict(
        arguments.instance(model, nn.Module, "model").named_modules(remove_duplicate=False)
    )
    file = to_path(path)
    with naming(file, "read"):
        state, layers = _read(file)
        _check_has_memory(model)
        saved = {name: _saved_layer(name, modules, state) for name in layers}
        wanted = _stored_entries(model, layers)
        for name in layers:
            wanted.pop(_key(name, MASKS), None)
            wanted |= {_key(name, key): each for key, each in _layer_entries(state, name).items()}
        _check_same_entries(state, wanted)
    holders = Holders()
    patterns: dict[nn.Module, Pattern] = {}
    matrices: dict[nn.Module, QuantizedMatrix] = {}
    for name, each in saved.items():
        layer = modules[name]
        if isinstance(each, Pattern) and not isinstance(layer, BlockSparseLinear):
            dense_layers.check_convertible(name, layer, holders)
            patterns[layer] = each
        elif isinstance(each, QuantizedMatrix) and not isinstance(layer, QuantizedLinear):
            dense_layers.check_quantizable(name, layer)
            matrices[layer] = each
    with uninterrupted():
        for layer, pattern in patterns.items():
            dense_layers.make_sparse(layer, pattern, holders)
        for layer, matrix in matrices.items():
            dense_layers.make_quantized(layer, matrix)
        dense_layers.tell_adapters(model)
        model.load_state_dict(state)
    return model
