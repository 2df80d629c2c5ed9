"""The folder of a compressed model, which appears whole or not at all."""

import copy
import shutil
import tempfile
from pathlib import Path
from typing import Any

import safetensors
import torch
from torch import Tensor

from tilemul._base.storage import naming
from tilemul._core import FileError
from tilemul.torch._quantized_linear import INT8_ENTRIES, QuantizedLinear
from tilemul.transformers._sources import Source
from tilemul.transformers._tied_head import ROUNDS_HEAD


def _scratch_beside(folder: Path) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix=".tilemul-", dir=folder.parent)


def check_folder(folder: Path, source_name: str) -> None:
    """Checks that the folder can be written, so that a failure comes before the long work."""
    with naming(folder, "write"):
        place = folder.resolve()
        if Path(source_name).is_dir() and place.is_relative_to(Path(source_name).resolve()):
            raise FileError("it is the input model's folder, or lies in it; choose another")
        # An empty folder can be replaced, unless it is a mount point or the current directory.
        if place.exists() and (
            not place.is_dir() or any(place.iterdir()) or place.is_mount() or place == Path.cwd()
        ):
            raise FileError("it exists already; name a new folder")
        _scratch_beside(place).cleanup()


def _narrowed(model: Any, dtype: torch.dtype) -> dict[str, Tensor]:
    """The model's state dict, with each parameter in `dtype` if that loses nothing."""
    state: dict[str, Tensor] = model.state_dict()
    # Keyed by identity, so that tied parameters stay tied.
    narrow = {id(each): each.detach().to(dtype) for each in model.parameters()}
    for name, each in model.named_parameters(remove_duplicate=False):
        if torch.equal(narrow[id(each)], each):
            state[name] = narrow[id(each)]
    return state


def _save(model: Any, source: Source, folder: Path) -> None:
    state = _narrowed(model, source.dtype)
    rounds_head = source.head is not None and isinstance(
        model.get_submodule(source.head), QuantizedLinear
    )
    if rounds_head:
        own = {f"{source.head}.{entry}" for entry in INT8_ENTRIES}
        state = {key: each for key, each in state.items() if key not in own}
    model.save_pretrained(folder, state_dict=state, save_original_format=False)
    if rounds_head:
        config = copy.deepcopy(model.config)
        config.tie_word_embeddings, config.quantization_config[ROUNDS_HEAD] = True, True
        config.save_pretrained(folder)


def write_folder(folder: Path, model: Any, source: Source) -> None:
    """Saves the model, with the source's tokenizer and companion files."""
    place = folder.resolve()
    with naming(folder, "write"), _scratch_beside(place) as scratch:
        draft = Path(scratch, "model")
        try:
            _save(model, source, draft)
        except safetensors.SafetensorError as error:
            raise FileError(f"cannot write it: {error}") from None
        # safetensors lets only the owner read its files, whatever the umask.
        for each in draft.glob("*.safetensors"):
            shutil.copymode(draft / "config.json", each)
        source.tokenizer.save_pretrained(draft)
        for each in source.companions:
            if each.is_dir():
                shutil.copytree(each, draft / each.name, copy_function=shutil.copyfile)
            else:
                shutil.copyfile(each, draft / each.name)
        draft.rename(place)
