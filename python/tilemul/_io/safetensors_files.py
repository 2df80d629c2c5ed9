"""tilemul's .safetensors formats. The metadata holds a format name, a version and JSON fields."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from tilemul._base.dtypes import NumPyArray
from tilemul._core import FileError
from tilemul._interop.arrays import as_floats
from tilemul._matrix import BlockMatrix
from tilemul._pattern import Pattern
from tilemul._quantized import QuantizedMatrix


@contextmanager
def damage_as_error() -> Iterator[None]:
    """Turns the errors of safetensors, and of a missing entry, into FileError."""
    try:
        yield
    except safetensors.SafetensorError as error:
        raise FileError(f"it is damaged: {error}") from None
    except KeyError as error:
        raise FileError(f"it lacks {error}") from None


@contextmanager
def open_file(path: Path, framework: str) -> Iterator[Any]:
    """As `safetensors.safe_open`, with tilemul's errors."""
    # A missing or unreadable file thus gets the system's own message.
    path.open("rb").close()
    with damage_as_error(), safetensors.safe_open(path, framework=framework) as file:
        yield file


@dataclass(frozen=True, kw_only=True)
class Format:
    """One of tilemul's file formats.

    Version 2 adds the masks of partial blocks. Version 3 is for a complex matrix, whose values have
    a last axis for the real and imaginary parts. A file gets the lowest version that can hold it.
    """

    name: str
    holds: str
    """What such a file holds, for the error message "it is not …"."""
    siblings: tuple[str, ...] = ()
    """The names of other formats that its reader takes too."""
    newest: int = 2

    def metadata(self, *, has_masks: bool, **fields: object) -> dict[str, str]:
        fields = {"version": 2 if has_masks else 1} | fields
        return {"format": self.name} | {key: json.dumps(value) for key, value in fields.items()}

    def fields_of(self, file: Any, *keys: str) -> list[Any]:
        """Checks an open file's format and version, and returns its metadata under `keys`."""
        metadata = file.metadata() or {}
        if metadata.get("format") not in (self.name, *self.siblings):
            raise FileError(f"it is not {self.holds}")
        if json.loads(metadata["version"]) not in range(1, self.newest + 1):
            raise FileError(
                f"it has format version {metadata['version']}, and this tilemul reads "
                f"versions 1 to {self.newest}; a newer tilemul may read it"
            )
        return [json.loads(metadata[key]) for key in keys]

    @contextmanager
    def opened(self, path: Path, framework: str, *keys: str) -> Iterator[tuple[Any, list[Any]]]:
        """Yields the open file, and its `fields_of`."""
        with open_file(path, framework) as file:
            yield file, self.fields_of(file, *keys)


_INT8_FORMAT = Format(name="tilemul.QuantizedMatrix", holds="a matrix saved by tilemul.write")
_FORMAT = Format(
    name="tilemul.BlockMatrix", holds=_INT8_FORMAT.holds, siblings=(_INT8_FORMAT.name,), newest=3
)


def _saved(
    kind: Format,
    matrix: BlockMatrix | QuantizedMatrix,
    tensors: dict[str, NumPyArray],
    *,
    has_masks: bool,
    **fields: object,
) -> bytes:
    """Serialises `tensors` with the matrix's pattern and transposition, for `_pattern_in`."""
    pattern = matrix.pattern
    tensors = tensors | {"indptr": np.array(pattern.indptr), "indices": np.array(pattern.indices)}
    if has_masks:
        tensors["masks"] = np.array(pattern._masks)
    metadata = kind.metadata(
        has_masks=has_masks,
        shape=pattern.shape,
        block=pattern.block,
        groups=pattern.groups,
        transposed=matrix.is_transposed,
        **fields,
    )
    return safetensors.numpy.save(tensors, metadata)


def to_bytes(matrix: BlockMatrix) -> bytes:
    # The copy is row-major, and zero in the padding and in absent elements.
    values = matrix.astype(matrix.dtype)._numpy_values()
    is_complex = values.dtype.kind == "c"
    tensors = {"values": values[..., None].view(values.real.dtype) if is_complex else values}
    is_cut = matrix._shared_keep[1] is not None
    has_masks = matrix.pattern._masks.size > 0 or is_cut or is_complex
    fields: dict[str, Any] = ({"cut": is_cut} if has_masks else {}) | (
        {"version": 3} if is_complex else {}
    )
    return _saved(_FORMAT, matrix, tensors, has_masks=has_masks, keep=matrix.keep, **fields)


def quantized_to_bytes(matrix: QuantizedMatrix) -> bytes:
    tensors: dict[str, NumPyArray] = {
        "values": np.array(matrix.values),
        "scales": np.array(matrix.scales),
    }
    return _saved(_INT8_FORMAT, matrix, tensors, has_masks=matrix.pattern._masks.size > 0)


def _pattern_in(file: Any) -> tuple[Pattern, bool]:
    """Returns the file's pattern, and whether the matrix is transposed."""
    keys = "version", "shape", "block", "groups", "transposed"
    version, shape, block, groups, transposed = (json.loads(file.metadata()[key]) for key in keys)
    if not isinstance(transposed, bool):
        raise FileError(f"its field transposed is {transposed!r}; expected true or false")
    masks = file.get_tensor("masks") if version > 1 else np.empty(0, np.uint8)
    indptr, indices = map(file.get_tensor, ("indptr", "indices"))
    return Pattern.from_bsr(indptr, indices, block, shape, groups)._with_masks(masks), transposed


def load(path: Path, *, rounds: bool) -> BlockMatrix | QuantizedMatrix:
    with _FORMAT.opened(path, "numpy", "version") as (file, (version,)):
        metadata, values = file.metadata(), file.get_tensor("values")
        pattern, transposed = _pattern_in(file)
        if metadata["format"] == _INT8_FORMAT.name:
            quantized = QuantizedMatrix(pattern, values, file.get_tensor("scales"))
            return quantized.T if transposed else quantized
        keep = json.loads(metadata["keep"])
        is_cut = version > 1 and json.loads(metadata["cut"]) is True
    if version == 3:
        if values.shape[-1:] != (2,) or values.dtype not in (np.float64, np.float32):
            raise FileError(
                f"its complex values have shape {values.shape} in {values.dtype}; expected pairs "
                "of float64 or float32"
            )
        values = values.view(np.result_type(values.dtype, np.complex64))[..., 0]
    matrix = BlockMatrix(pattern, as_floats(values, "values", rounds=rounds), keep=keep)
    if pattern._masks.size:
        # Copying clears the absent elements, and lets products skip their check of them.
        matrix = matrix.astype(matrix.dtype)
    if is_cut:
        matrix._mark_written(keep)
    return matrix.T if transposed else matrix
