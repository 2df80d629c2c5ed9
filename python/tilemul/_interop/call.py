"""The steps of every call to the core: read the operands, allocate, run, and wrap the result."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from tilemul._base import _core, arguments, dtypes
from tilemul._base.arguments import Activation
from tilemul._base.dtypes import DTYPES, DTypeLike, NumPyArray
from tilemul._core import ArgumentError, DTypeError, Error, ShapeError
from tilemul._interop.tensors import is_tensor, prepare_to_write

Array: TypeAlias = Any
"""A NumPy array, a PyTorch tensor, or anything else with DLPack, on the CPU or on a GPU."""
Shape: TypeAlias = tuple[int, ...]

PLAIN_EPILOGUE = _core.Epilogue(1.0, 0.0, None, "none", False, None)


@dataclass(frozen=True)
class CudaArray:
    """An array on a GPU, with those attributes of a NumPy array that the entry points use."""

    source: Any
    core: _core.CudaView

    @property
    def shape(self) -> tuple[int, ...]:
        return self.core.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return DTYPES[self.core.dtype]

    def astype(self, dtype: np.dtype[Any], copy: bool) -> Self:
        if dtype != self.dtype:
            raise DTypeError(
                f"an operand has dtype {self.dtype}, and not {dtype}; on a GPU all need one type"
            )
        return self


Operand: TypeAlias = NumPyArray | CudaArray


def to_core(operand: Operand, argument: str = "the dense operand") -> NumPyArray | _core.CudaView:
    return operand.core if isinstance(operand, CudaArray) else dtypes.to_core(operand, argument)


def checked_beta(beta: Any, out: object) -> float:
    factor = arguments.real(beta, "beta")
    if factor != 0 and out is None:
        raise ArgumentError(f"beta is {factor}, but there is no out for it to scale")
    return factor


@dataclass(slots=True)
class Epilogue:
    """The caller's options for `out = activation(alpha * result + beta * out + bias)`."""

    out: Array = None
    alpha: float = 1
    beta: float = 0
    bias: Array = None
    activation: Activation = None
    out_dtype: DTypeLike = None
    sum_batch: bool = False


class Call(ABC):
    """How a call reads and allocates arrays.

    Subclasses run on the host, a GPU, or several ranks.
    """

    @abstractmethod
    def read(self, value: Array, argument: str) -> Operand: ...

    def read_floats(self, value: Array, argument: str) -> Operand:
        """Like `read`, but a subclass may also convert integers to floats."""
        return self.read(value, argument)

    @abstractmethod
    def writable(self, out: Array) -> Operand:
        """Returns a view of the caller's own memory, never a copy."""

    @abstractmethod
    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> Operand: ...

    @abstractmethod
    def like(self, result: Any, kind: Array) -> Array:
        """A result as the same kind of array as `kind`."""

    def finish(self) -> None:  # noqa: B027
        """Waits for the work, if that is needed."""

    def run(
        self,
        kernel: Callable[[Any, _core.Epilogue], None],
        shape: Shape,
        dtype: np.dtype[Any],
        inputs: Sequence[Array],
        epilogue: Epilogue,
    ) -> Array:
        """Runs `kernel` to fill `epilogue.out`, or else a new array of the first input's kind.

        `inputs` are the caller's own arrays. A new result has the type `dtype`, unless the epilogue
        has an `out_dtype`.
        """
        result, checked = self._prepare(shape, dtype, inputs, epilogue)
        kernel(to_core(result), checked)
        self.finish()
        return self.like(result, inputs[0]) if epilogue.out is None else epilogue.out

    def _prepare(
        self, shape: Shape, dtype: np.dtype[Any], inputs: Sequence[Array], given: Epilogue
    ) -> tuple[Operand, _core.Epilogue]:
        out, alpha, beta, checked = given.out, given.alpha, given.beta, PLAIN_EPILOGUE
        has_extras = given.sum_batch or not (
            given.bias is given.activation is given.out_dtype is None
        )
        if has_extras or not (type(alpha) is type(beta) is int and alpha == 1 and beta == 0):
            name = None if given.out_dtype is None else dtypes.name_of(given.out_dtype, "out_dtype")
            dtype = dtype if name is None else DTYPES[name]
            checked = _core.Epilogue(
                arguments.real(alpha, "alpha"),
                checked_beta(beta, out),
                None if given.bias is None else to_core(self.read_floats(given.bias, "bias")),
                arguments.name(given.activation, "activation", "none"),
                bool(given.sum_batch),
                name,
            )
        if out is not None:
            if is_tensor(out):
                prepare_to_write(out, inputs)
            return self.writable(out), checked
        try:
            return self.empty(shape, dtype), checked
        except Error:
            raise
        except ValueError:
            raise ShapeError(f"the result, of shape {shape}, is larger than any memory") from None
