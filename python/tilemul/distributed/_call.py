"""A distributed call. Its arrays are on the host, and bad input on one rank raises on all."""

from functools import partial
from typing import Any

from tilemul._base import _core, dtypes
from tilemul._base.dtypes import NumPyArray
from tilemul._core import ArgumentError, ShapeError
from tilemul._interop import arrays
from tilemul._interop.call import Array, Epilogue, Operand
from tilemul._interop.cuda import device_of
from tilemul._interop.tensors import is_tensor
from tilemul.distributed._engines import Ranks


def on_host(value: Array, argument: str) -> Array:
    if value is None:
        raise ArgumentError(f"{argument} is None; expected an array")
    if (device := device_of(value)) is not None:
        raise ArgumentError(
            f"{argument} is on cuda:{device}; distributed products run on the CPU, so copy it there"
        )
    return value


def _to_core(array: NumPyArray, argument: str) -> NumPyArray:
    # The binding would refuse very many axes before the core could tell the other ranks.
    if array.ndim > 3:
        raise ShapeError(f"{argument} has shape {list(array.shape)}; there are no batches here")
    return dtypes.to_core(array, argument)


def read(value: Array, argument: str) -> NumPyArray:
    return _to_core(arrays.as_floats(on_host(value, argument), argument), argument)


class RankCall(arrays.HostCall):
    """Runs the products of one distributed pattern, with any values."""

    def __init__(self, core: _core.DistributedMatrix, ranks: Ranks) -> None:
        self.core, self.ranks = core, ranks

    def transposed(self) -> "RankCall":
        return RankCall(self.core.transposed(), self.ranks)

    def writable(self, out: Array) -> NumPyArray:
        array = super().writable(on_host(out, "out"))
        _to_core(array, "out")
        return array

    def _prepare(self, *request: Any) -> tuple[Operand, _core.Epilogue]:
        with self.ranks:
            if (bias := request[-1].bias) is not None:
                on_host(bias, "bias")
            return super()._prepare(*request)

    def matmul(self, values: Array, x: Array, epilogue: Epilogue) -> Array:
        with self.ranks:
            blocks = arrays.as_floats(on_host(values, "values"), "values")
            dense = arrays.as_numpy(on_host(x, "the operand"), "the operand")
            dtypes.check_real({"the operand": dense.dtype})
        promotes = dense.dtype != blocks.dtype and not is_tensor(x)
        if promotes:
            # A type that only some ranks have is a mistake, so all must agree before promoting.
            self.ranks.core.agree(f"a {blocks.dtype} matrix times an operand of {dense.dtype}")
        with self.ranks:
            if promotes:
                blocks = blocks.astype(dtypes.promoted(blocks.dtype, dense.dtype), copy=False)
                dense = dtypes.exactly(dense, blocks.dtype, "the operand")
            operands = _to_core(blocks, "values"), _to_core(dense, "the operand")
        shape = (self.core.local_shape[0], *dense.shape[1:])
        kernel = partial(self.core.matmul, *operands)
        return self.run(kernel, shape, blocks.dtype, (x, values, epilogue.bias), epilogue)
