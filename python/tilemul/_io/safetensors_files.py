"""Our own formats: .safetensors files whose metadata has a name, a version and fields as JSON."""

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


@dataclass(frozen=True, kw_only=True)
class Format:
    name: str
    version: int
    holds: str
    """Completes "it is not …"."""

    def metadata(self, **fields: object) -> dict[str, str]:
        fields = {"version": self.version} | fields
        return {"format": self.name} | {key: json.dumps(value) for key, value in fields.items()}

    @contextmanager
    def opened(self, path: Path, framework: str, *keys: str) -> Iterator[tuple[Any, list[Any]]]:
        """The file, and its fields under `keys`."""
        # Opened here first, for the system's own word on a missing or unreadable file.
        path.open("rb").close()
        try:
            with safetensors.safe_open(path, framework=framework) as file:
                metadata = file.metadata() or {}
                if metadata.get("format") != self.name:
                    raise FileError(f"it is not {self.holds}")
                if json.loads(metadata["version"]) != self.version:
                    raise FileError(
                        f"it has format version {metadata['version']}, and this tilemul reads "
                        f"version {self.version}; a newer tilemul may read it"
                    )
                yield file, [json.loads(metadata[key]) for key in keys]
        except safetensors.SafetensorError as error:
            raise FileError(f"it is damaged: {error}") from None
        except KeyError as error:
            raise FileError(f"it lacks {error}") from None


_FORMAT = Format(name="tilemul.BlockMatrix", version=1, holds="a matrix saved by tilemul.write")


def to_bytes(matrix: BlockMatrix) -> bytes:
    pattern = matrix.pattern
    # The copy is row-major, and zero in the padding.
    values = matrix.astype(matrix.dtype)._numpy_values()
    tensors: dict[str, NumPyArray] = {
        "indptr": np.array(pattern.indptr),
        "indices": np.array(pattern.indices),
        "values": values,
    }
    metadata = _FORMAT.metadata(
        shape=pattern.shape,
        block=pattern.block,
        groups=pattern.groups,
        transposed=matrix.is_transposed,
        keep=matrix.keep,
    )
    return safetensors.numpy.save(tensors, metadata)


def load(path: Path, *, rounds: bool) -> BlockMatrix:
    keys = "shape", "block", "groups", "transposed", "keep"
    with _FORMAT.opened(path, "numpy", *keys) as (file, (shape, block, groups, transposed, keep)):
        indptr, indices, values = map(file.get_tensor, ("indptr", "indices", "values"))
    if not isinstance(transposed, bool):
        raise FileError(f"its field transposed is {transposed!r}; expected true or false")
    values = as_floats(values, "values", rounds=rounds)
    matrix = BlockMatrix(Pattern.from_bsr(indptr, indices, block, shape, groups), values, keep=keep)
    return matrix.T if transposed else matrix
