"""The folder of a compressed model, which appears whole or not at all."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import safetensors

from tilemul._base.storage import naming
from tilemul._core import FileError
from tilemul.transformers._sources import Source


def _scratch_beside(folder: Path) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix=".tilemul-", dir=folder.parent)


def check_folder(folder: Path, source_name: str) -> None:
    """Fails before the long work rather than after it."""
    with naming(folder, "write"):
        place = folder.resolve()
        if Path(source_name).is_dir() and place.is_relative_to(Path(source_name).resolve()):
            raise FileError("it is the input model's folder, or lies in it; choose another")
        # The finished folder takes the place of an empty one, unless that is in use.
        if place.exists() and (
            not place.is_dir() or any(place.iterdir()) or place.is_mount() or place == Path.cwd()
        ):
            raise FileError("it exists already; name a new folder")
        _scratch_beside(place).cleanup()


def write_folder(folder: Path, model: Any, source: Source) -> None:
    """With the source's tokenizer and companions."""
    place = folder.resolve()
    with naming(folder, "write"), _scratch_beside(place) as scratch:
        draft = Path(scratch, "model")
        try:
            model.save_pretrained(draft, save_original_format=False)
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
