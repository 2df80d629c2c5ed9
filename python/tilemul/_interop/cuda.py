"""Arrays on a GPU: which stream a call runs on, and how it reads each library's arrays."""

import math
import sys
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilemul._base import _core
from tilemul._base.dtypes import NAMES, REAL_DTYPES, to_core, wrong_dtype
from tilemul._core import ArgumentError
from tilemul._interop.call import Call, CudaArray, Shape
from tilemul._interop.tensors import check_storage, is_tensor, shareable, to_tensor

# DLPack's numbers for CUDA's device memory and managed memory, and for its legacy stream.
_CUDA_KINDS = (2, 13)
_LEGACY_STREAM = 1


def device_of(value: Any) -> int | None:
    """The CUDA device that holds an array, if one does."""
    if type(value) is np.ndarray or not hasattr(value, "__dlpack_device__"):
        return None
    if is_tensor(value):
        return int(value.get_device()) if value.is_cuda else None
    kind, number = value.__dlpack_device__()
    return int(number) if kind in _CUDA_KINDS else None


class CudaCall(Call):
    """One call on a GPU, for arrays of any library that supports DLPack.

    It runs on the legacy stream. An operand's library may reuse its memory as soon as the call
    returns, without regard to that stream, so the call waits for its work.
    """

    def __init__(self, kind: Any, device: int, stream: int = 0) -> None:
        self._kind, self._device, self._stream = kind, device, stream
        self._must_wait = False

    def _is_own(self, value: Any) -> bool:
        """Whether the library of `value` works on this call's stream."""
        return False

    def _view(self, value: Any, argument: str) -> CudaArray:
        if is_tensor(value):
            value = shareable(value, argument)
        # The producer makes this stream wait for whatever is still writing the array.
        stream = self._stream or _LEGACY_STREAM
        # Only a versioned capsule can mark an array as read-only, and older libraries make none.
        try:
            capsule = value.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:
            capsule = value.__dlpack__(stream=stream)
        core = _core.CudaView.from_capsule(capsule, self._stream)
        if core is None:
            raise wrong_dtype(argument, getattr(value, "dtype", "unknown"))
        return CudaArray(value, core)

    def read(self, value: Any, argument: str) -> CudaArray:
        device = device_of(value)
        if device != self._device:
            place = "the host" if device is None else f"cuda:{device}"
            raise ArgumentError(
                f"{argument} is on {place}, but the call runs on cuda:{self._device}; "
                "operands must be on one device"
            )
        self._must_wait |= not self._is_own(value)
        return self._view(value, argument)

    def writable(self, out: Any) -> CudaArray:
        result = self.read(out, "out")
        if result.core.is_read_only:
            raise ArgumentError("out is read-only")
        return result

    def _new(self, shape: Shape, dtype: np.dtype[Any]) -> Any:
        return _core.cuda_empty(shape, NAMES[dtype], self._device)

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> CudaArray:
        return self.read(self._new(shape, dtype), "the result")

    def finish(self) -> None:
        if self._must_wait:
            _core.synchronize(self._device, self._stream)

    def adopt(self, array: Any) -> Any:
        """Converts an array that the core allocated to an array of the caller's library."""
        namespace = getattr(self._kind, "__array_namespace__", None)
        return array if namespace is None else namespace().from_dlpack(array)

    def like(self, result: Any, kind: Any = None) -> Any:
        return result.source if self._is_own(result.source) else self.adopt(result.source)

    def upload(self, array: NDArray[Any]) -> Any:
        result = self.empty(array.shape, array.dtype)
        _core.transfer(to_core(np.asarray(array, order="C")), result.core, self._stream)
        return self.like(result)

    def download(self, argument: str) -> Any:
        """Copies the array that this call was made for to the host.

        The copy may be of any library.
        """
        found = self.read(self._kind, argument)
        if math.prod(found.shape) == 0:
            return np.empty(found.shape, found.dtype)
        size, strides = found.dtype.itemsize, found.core.strides
        reaches = [(length - 1) * step for length, step in zip(found.shape, strides, strict=True)]
        before = -sum(reach for reach in reaches if reach < 0)
        span = np.empty(sum(map(abs, reaches)) + 1, found.dtype)
        first = found.core.address - before * size
        whole = _core.CudaView(first, found.core.dtype, span.shape, (1,), self._device, 0)
        _core.transfer(whole, to_core(span), self._stream)
        steps = [step * size for step in strides]
        return np.ndarray(found.shape, found.dtype, span.view(np.uint8), before * size, steps)


def _cupy_scratch(cupy: Any, size: int) -> tuple[Any, int]:
    memory = cupy.cuda.alloc(size)
    return memory, memory.ptr


class _CuPy(CudaCall):
    def __init__(self, kind: Any, device: int) -> None:
        self._cupy = sys.modules["cupy"]
        super().__init__(kind, device, self._cupy.cuda.get_current_stream(device).ptr)

    def _is_own(self, value: Any) -> bool:
        return isinstance(value, self._cupy.ndarray)

    def _view(self, value: Any, argument: str) -> CudaArray:
        if not self._is_own(value):
            return super()._view(value, argument)
        if value.dtype not in NAMES or value.dtype.kind == "c":
            raise wrong_dtype(argument, value.dtype)
        # This avoids DLPack, through which some releases of CuPy export negative strides wrongly.
        steps = tuple(each // value.itemsize for each in value.strides)
        if any(each % value.itemsize for each in value.strides):
            raise ArgumentError(f"{argument} is not aligned")
        view = _core.CudaView(
            value.data.ptr, NAMES[value.dtype], value.shape, steps, self._device, self._stream
        )
        view.allocate_with(partial(_cupy_scratch, self._cupy))
        return CudaArray(value, view)

    def _new(self, shape: Shape, dtype: np.dtype[Any]) -> Any:
        with self._cupy.cuda.Device(self._device):
            return self._cupy.empty(shape, dtype)

    def adopt(self, array: Any) -> Any:
        with self._cupy.cuda.Device(self._device):
            return self._cupy.from_dlpack(array)

    def download(self, argument: str) -> Any:
        return self._kind.get()


def _torch_scratch(tensor: Any, size: int) -> tuple[Any, int]:
    memory = tensor.new_empty(size, dtype=sys.modules["torch"].uint8)
    return memory, memory.data_ptr()


def tensor_view(tensor: Any, stream: int) -> _core.CudaView:
    """Views a tensor without DLPack, which would be slower and record events in a CUDA graph."""
    name, shape = str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape)
    view = _core.CudaView(
        tensor.data_ptr(), name, shape, tensor.stride(), tensor.get_device(), stream
    )
    view.allocate_with(partial(_torch_scratch, tensor))
    return view


class _Torch(CudaCall):
    def __init__(self, kind: Any, device: int) -> None:
        self._torch = sys.modules["torch"]
        super().__init__(kind, device, self._torch.cuda.current_stream(device).cuda_stream)
        self._resolved: list[Any] = []

    def _is_own(self, value: Any) -> bool:
        return isinstance(value, self._torch.Tensor)

    def _view(self, value: Any, argument: str) -> CudaArray:
        if not self._is_own(value):
            return super()._view(value, argument)
        if value.layout != self._torch.strided or value.is_nested:
            raise ArgumentError(f"{argument} is a sparse or nested tensor; it must be dense")
        if str(value.dtype).removeprefix("torch.") not in REAL_DTYPES:
            raise wrong_dtype(argument, value.dtype)
        check_storage(value, argument)
        # Resolving a lazy negation makes a copy, which must live until the work is queued.
        self._resolved.append(value.resolve_neg())
        return CudaArray(value, tensor_view(self._resolved[-1], self._stream))

    def _new(self, shape: Shape, dtype: np.dtype[Any]) -> Any:
        return self._torch.empty(
            shape, dtype=getattr(self._torch, NAMES[dtype]), device=self._kind.device
        )

    def adopt(self, array: Any) -> Any:
        return to_tensor(array)

    def download(self, argument: str) -> Any:
        check_storage(self._kind, argument)
        return self._kind.detach().cpu()


def cuda_call(kind: Any, device: int) -> CudaCall:
    """A call whose stream and results are those of the library of the array `kind`."""
    if is_tensor(kind):
        return _Torch(kind, device)
    is_cupy = isinstance(kind, getattr(sys.modules.get("cupy"), "ndarray", ()))
    return (_CuPy if is_cupy else CudaCall)(kind, device)
