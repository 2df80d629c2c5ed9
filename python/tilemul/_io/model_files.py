"""What a saved model holds, from the headers of its files and without PyTorch."""

import math
import re
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilemul._base.arguments import Sides
from tilemul._base.storage import naming
from tilemul._core import FileError
from tilemul._io.safetensors_files import Format, damage_as_error, open_file

FORMAT = Format(name="tilemul.model", holds="a model saved by tilemul.torch.save_model")
_TYPES = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16", "I8": "int8"}
_ENTRIES = ("values", "indptr", "indices", "features", "scales", "element_masks", "bias")


@dataclass(frozen=True)
class Layer:
    """A sparse or int8 linear layer. Its density is the share of its blocks that are stored."""

    name: str
    shape: Sides
    block: Sides
    dtype: str
    density: float
    bytes: int


def _bytes_of(tensor: Any) -> int:
    bits = re.search(r"\d+", tensor.get_dtype())
    return int(math.prod(tensor.get_shape())) * (int(bits[0]) if bits else 8) // 8


def _layer(name: str, tensors: dict[str, Any]) -> Layer:
    own = {
        key: tensors[full] for key in _ENTRIES if (full := f"{name}.{key}".lstrip(".")) in tensors
    }
    shape = own["values"].get_shape()
    features = own["features"][:].tolist() if own["features"].get_shape() == [2] else []
    if len(shape) != 3 or 0 in shape[1:] or not features:
        raise FileError(f"its layer {name!r} is damaged")
    count, height, width = shape
    places = -(-features[0] // height) * -(-features[1] // width)
    dtype = own["values"].get_dtype()
    return Layer(
        name,
        (features[0], features[1]),
        (height, width),
        _TYPES.get(dtype, dtype),
        count / max(places, 1),
        sum(map(_bytes_of, own.values())),
    )


def _in_natural_order(name: str) -> list[str]:
    return [part.zfill(9) if part.isdigit() else part for part in name.split(".")]


def layers_in(path: Path) -> tuple[list[Layer], int]:
    """The layers of a .safetensors file or of a folder of them, and the bytes of all tensors."""
    tensors: dict[str, Any] = {}
    aliases: dict[str, str] = {}
    with ExitStack() as files:
        for each in sorted(path.glob("*.safetensors")) if path.is_dir() else [path]:
            with naming(each, "read"), damage_as_error():
                file = files.enter_context(open_file(each, "numpy"))
                tensors |= {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
                if (file.metadata() or {}).get("format") == FORMAT.name:
                    aliases |= dict(*FORMAT.fields_of(file, "aliases"))
        total = sum(map(_bytes_of, tensors.values()))
        # A layer that is stored once and used twice is listed once.
        names = [name.rpartition(".")[0] for name in tensors if name.split(".")[-1] == "values"]
        with naming(path, "read"), damage_as_error():
            tensors |= {name: tensors[first] for name, first in aliases.items()}
            layers = [
                _layer(name, tensors)
                for name in sorted(names, key=_in_natural_order)
                if f"{name}.features".lstrip(".") in tensors
            ]
    return layers, total
