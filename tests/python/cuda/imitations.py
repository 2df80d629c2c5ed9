"""As much of CuPy and of PyTorch's CUDA side as tilemul uses, on the emulator's memory."""

import contextlib
import ctypes
import sys
from types import SimpleNamespace

import numpy as np

from tilemul import _core


class Counts(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            "calls",
            "allocations",
            "frees",
            "synchronisations",
            "launches",
            "copied_bytes",
            "device",
            "stream",
        )
    )


def counters(path):
    function = ctypes.CDLL(path).tilemul_emulator_counts
    function.restype = Counts
    return function


def _move_to_device(capsule, kind, number, *, is_versioned=False):
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    # The device follows the data pointer in a DLTensor, which follows the version and flags.
    name, offset = (b"dltensor_versioned", 40) if is_versioned else (b"dltensor", 8)
    (ctypes.c_int32 * 2).from_address(pointer_of(capsule, name) + offset)[:] = kind, number
    return capsule


class ForeignArray:
    """Of a library that has nothing but DLPack. It notes the streams that it is asked for."""

    def __init__(self, array, device=0):
        self.array, self.number, self.streams = array, device, []
        self.dtype, self.shape = array.dtype, array.shape

    def __dlpack_device__(self):
        return 2, self.number

    def __dlpack__(self, *, stream=None):
        assert stream != 0, "DLPack forbids 0, which is ambiguous"
        self.streams.append(stream)
        return _move_to_device(self.array.__dlpack__(), 2, self.number)


class VersionedArray(ForeignArray):
    def __dlpack__(self, *, stream=None, max_version=None):
        capsule = self.array.__dlpack__(max_version=max_version)
        return _move_to_device(capsule, 2, self.number, is_versioned=max_version is not None)


class CuPyArray(ForeignArray):
    def __init__(self, array, device):
        super().__init__(array, device)
        self.strides, self.itemsize = array.strides, array.itemsize
        self.data = SimpleNamespace(ptr=array.ctypes.data)

    def get(self):
        return self.array.copy()

    def view(self, dtype):
        return CuPyArray(self.array.view(dtype), self.number)

    def __getitem__(self, key):
        return CuPyArray(self.array[key], self.number)


def on_host(array):
    """The memory of an array on the emulator."""
    capsule = _move_to_device(array.__dlpack__(stream=1), 1, 0)
    return _core.from_dlpack(capsule)[0]


_current = SimpleNamespace(device=0, stream=0)


@contextlib.contextmanager
def _using(field, value):
    previous = getattr(_current, field)
    setattr(_current, field, value)
    try:
        yield SimpleNamespace(ptr=value, cuda_stream=value, synchronize=lambda: None)
    finally:
        setattr(_current, field, previous)


def _allocate(size):
    memory = np.full(size, 255, np.uint8)
    return SimpleNamespace(ptr=memory.ctypes.data, memory=memory)


cupy = SimpleNamespace(
    ndarray=CuPyArray,
    asarray=lambda array: CuPyArray(np.array(array), _current.device),
    empty=lambda shape, dtype: CuPyArray(np.empty(shape, dtype), _current.device),
    cuda=SimpleNamespace(
        alloc=_allocate,
        Device=lambda number: _using("device", number),
        Stream=lambda non_blocking: _using("stream", 0x5000),
        get_current_stream=lambda device: SimpleNamespace(ptr=_current.stream),
    ),
)


def disguise_tensors(torch, monkeypatch):
    def is_asked_by_tilemul(_tensor):
        # PyTorch itself must not be misled.
        return sys._getframe(1).f_globals["__name__"].startswith("tilemul")

    def is_asked_by_others(_tensor):
        return not sys._getframe(1).f_globals["__name__"].startswith("tilemul")

    monkeypatch.setattr(torch.Tensor, "is_cuda", property(is_asked_by_tilemul), raising=False)
    monkeypatch.setattr(torch.Tensor, "is_cpu", property(is_asked_by_others), raising=False)
    monkeypatch.setattr(torch.Tensor, "get_device", lambda _: 0, raising=False)
    monkeypatch.setattr(
        torch.utils.dlpack, "from_dlpack", lambda array: torch.from_numpy(on_host(array))
    )
    monkeypatch.setattr(torch.cuda, "Stream", lambda: SimpleNamespace(cuda_stream=0x7000))
    monkeypatch.setattr(torch.cuda, "stream", lambda stream: _using("stream", stream.cuda_stream))
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setattr(
        torch.cuda, "current_stream", lambda device: SimpleNamespace(cuda_stream=_current.stream)
    )
