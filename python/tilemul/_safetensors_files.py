"""Our own format: a .safetensors file that keeps all of a BlockMatrix."""

from pathlib import Path
from typing import IO

import numpy as np
import safetensors.numpy

from tilemul._arrays import as_floats
from tilemul._core import FileError
from tilemul._dtypes import NumPyArray
from tilemul._matrix import BlockMatrix
from tilemul._pattern import Pattern
from tilemul._versioned_files import Format

_FORMAT = Format(name="tilemul.BlockMatrix", version=1, holds="a matrix saved by tilemul.write")


def save(file: IO[bytes], matrix: BlockMatrix) -> None:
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
    file.write(safetensors.numpy.save(tensors, metadata))


def load(path: Path, *, rounds: bool) -> BlockMatrix:
    keys = "shape", "block", "groups", "transposed", "keep"
    with _FORMAT.opened(path, "numpy", *keys) as (file, (shape, block, groups, transposed, keep)):
        indptr, indices, values = map(file.get_tensor, ("indptr", "indices", "values"))
    if not isinstance(transposed, bool):
        raise FileError(f"its field transposed is {transposed!r}; expected true or false")
    values = as_floats(values, "values", rounds=rounds)
    matrix = BlockMatrix(Pattern.from_bsr(indptr, indices, block, shape, groups), values, keep=keep)
    return matrix.T if transposed else matrix
