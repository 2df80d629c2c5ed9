"""Records one call of a model as a list of kernels on fixed memory, to replay without its code.

It is to a CPU what a CUDA graph is to a GPU. Shapes are fixed, so views cost nothing. Each value
that the model's code took from a tensor, as for an `if`, is checked again on every run.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from tilemul._base.dtypes import NumPyArray
from tilemul._interop import compat

PLAIN_VALUES = type(None), bool, int, float, str
_CACHE_LINE = 64
# Nothing is freed during a recording, so that an address names one buffer.
_MOST_RECORDED_BYTES = 512 << 20
# These hand a tensor's elements to Python without an operator.
_UNSEEN_READS = {"tolist", "numpy", "__array__", "__dlpack__"}


class _Active(threading.local):
    recording: "Recording | None" = None


active = _Active()


def run_kernel(kernel: Callable[..., None], *arguments: Any) -> None:
    """Runs a kernel, and records it if a recording is active.

    The kernel may read and write only the arrays among its arguments.
    """
    kernel(*arguments)
    if (recording := active.recording) is not None:
        recording.add_kernel(kernel, arguments)


@dataclass(eq=False)
class _Buffer:
    address: int
    size: int
    owner: object
    is_written: bool = False


@dataclass
class _Step:
    bind: Callable[[Callable[[Any], Any]], Callable[[], object]]
    """Builds the step's call, given a function that moves tensors and arrays to the arena."""
    buffers: set[_Buffer]
    writes: set[_Buffer]
    is_check: bool = False


def _operator(function: Any, is_new: list[bool], args: Any, kwargs: Any, expected: Any) -> bool:
    """Replays one operator.

    Returns True if a shape or a Python value differs from the recording.
    """
    found = function(*args, **kwargs)
    results = [found] if isinstance(found, Tensor) else compat.tree_leaves(found)
    for result, place, stores in zip(results, expected, is_new, strict=True):
        if result.shape != place.shape if isinstance(place, Tensor) else result != place:
            return True
        if stores:
            place.copy_(result)
    return False


class Graph(NamedTuple):
    inputs: list[Tensor]
    calls: list[Callable[[], object]]
    outputs: list[Any]
    tree: Any

    def run(self, inputs: Iterable[Tensor]) -> Any:
        """Replays the call. Returns None if the model would take another branch on these inputs."""
        for place, given in zip(self.inputs, inputs, strict=True):
            place.copy_(given)
        for call in self.calls:
            if call():
                return None
        copies = [each.clone() if isinstance(each, Tensor) else each for each in self.outputs]
        return compat.tree_unflatten(copies, self.tree)


class _Operators(compat.DispatchMode):  # type: ignore[misc]
    def __init__(self, recording: "Recording") -> None:
        super().__init__()
        self._recording = recording

    def __torch_dispatch__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self._recording.add_operator(func, args, kwargs or {}, result)
        return result


class _Functions(TorchFunctionMode):
    def __init__(self, recording: "Recording") -> None:
        super().__init__()
        self._recording = recording

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _UNSEEN_READS:
            self._recording.give_up()
        return func(*args, **(kwargs or {}))


def is_plain_result(output: Any) -> bool:
    """Whether a graph can rebuild `output`. It can rebuild tensors and scalars, but not a cache."""
    kinds = set(map(type, compat.tree_leaves(output)))
    return output is not None and kinds <= {Tensor, *PLAIN_VALUES}


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _is_plain(tensor: Tensor) -> bool:
    is_lazy = tensor.is_neg() or tensor.is_conj()
    return tensor.is_cpu and tensor.layout is torch.strided and not (is_lazy or tensor.is_nested)


class Recording:
    """Records one call.

    It gives up if that uses unknown memory, or writes to inputs or constants.
    """

    def __init__(self, constants: list[Tensor], inputs: list[Tensor]) -> None:
        self._constants = {*map(_address, constants), *map(Tensor.data_ptr, constants)}
        self._buffers: dict[int, _Buffer] = {}
        self._steps: list[_Step] = []
        self._inputs = inputs
        self._bytes = 0
        self._is_whole = True
        for each in inputs:
            self.add_buffer(each.data_ptr(), each.nbytes, each, is_written=True)
        self._read_only = set(self._buffers.values())

    def can_begin(self) -> bool:
        """Whether each input is a whole buffer of its own, as it will be in the graph."""
        storages = set(map(_address, self._inputs)) - self._constants
        is_whole = all(each.is_contiguous() and _is_plain(each) for each in self._inputs)
        return is_whole and len(storages) == len(self._inputs)

    def add_constant(self, array: NumPyArray) -> None:
        """Declares an array that lives as long as the graph, but is not a tensor of the model."""
        self._constants.add(array.ctypes.data)

    def give_up(self) -> None:
        self._is_whole = False
        self._buffers.clear()
        self._steps.clear()

    def add_buffer(self, address: int, size: int, owner: object, is_written: bool = False) -> None:
        self._bytes += size
        if self._bytes > _MOST_RECORDED_BYTES:
            self.give_up()
        if self._is_whole and size > 0:
            self._buffers[address] = _Buffer(address, size, owner, is_written)

    def _buffer_of(self, value: Any) -> _Buffer | None:
        """The buffer that holds `value`, or None for a constant.

        Unknown memory ends the recording.
        """
        if not isinstance(value, (Tensor, np.ndarray)) or 0 in value.shape:
            return None
        address = value.data_ptr() if isinstance(value, Tensor) else value.ctypes.data
        if (_address(value) if isinstance(value, Tensor) else address) in self._constants:
            return None
        found = self._buffers.get(address) or next(
            (b for b in reversed(self._buffers.values()) if 0 <= address - b.address < b.size), None
        )
        if found is None:
            self.give_up()
        return found

    def _buffers_in(self, tree: Any) -> set[_Buffer]:
        return set(filter(None, map(self._buffer_of, compat.tree_leaves(tree))))

    def _append(self, step: _Step) -> None:
        for buffer in step.writes:
            buffer.is_written = True
        if self._is_whole:
            self._steps.append(step)

    def add_kernel(self, kernel: Callable[..., None], arguments: tuple[Any, ...]) -> None:
        buffers = self._buffers_in(arguments)
        writes = {each for each in buffers if not each.is_written}
        self._append(_Step(lambda move: partial(kernel, *move(arguments)), buffers, writes))

    def add_operator(self, function: Any, args: Any, kwargs: Any, result: Any) -> None:
        results = compat.tree_leaves(result)
        tensors = [
            each for each in compat.tree_leaves((args, kwargs, result)) if isinstance(each, Tensor)
        ]
        if not all(map(_is_plain, tensors)):
            self.give_up()
        if not self._is_whole:
            return
        if function is torch.ops.aten.lift_fresh.default and result.untyped_storage().resizable():
            # A literal, which the model may go on to change.
            function, args = torch.clone, (result.clone(),)
            self._constants.add(_address(args[0]))
            targets = []
        else:
            targets = compat.written_arguments(function, args, kwargs)
        buffers = self._buffers_in((args, kwargs))
        known = {
            0,
            *(_address(t) for t in compat.tree_leaves((args, kwargs)) if isinstance(t, Tensor)),
        }
        is_new = [isinstance(each, Tensor) and _address(each) not in known for each in results]
        is_check = not all(isinstance(each, Tensor) and each.numel() > 0 for each in results)
        if not (targets or is_check or any(is_new)):
            return
        if any(self._buffer_of(each) in (None, *self._read_only) for each in targets):
            self.give_up()
        made = [each for each, stores in zip(results, is_new, strict=True) if stores]
        for each in made:
            self.add_buffer(_address(each), each.untyped_storage().nbytes(), each)
        # A later operator may change the shape of a tensor itself.
        given = compat.tree_map_only(Tensor, Tensor.detach, (args, kwargs, results))
        writes = self._buffers_in((targets, made))
        is_check |= torch.Tag.dynamic_output_shape in getattr(function, "tags", ())
        self._append(
            _Step(
                lambda move: partial(_operator, function, is_new, *move(given)),
                buffers | writes,
                writes,
                is_check,
            )
        )

    def run(self, function: Callable[[], Any]) -> Any:
        active.recording = self
        try:
            with _Functions(self), _Operators(self):
                return function()
        finally:
            active.recording = None

    def _needed_steps(self, needed: set[_Buffer]) -> list[_Step]:
        steps = []
        for step in reversed(self._steps):
            if step.is_check or not needed.isdisjoint(step.writes):
                steps.append(step)
                needed = needed | step.buffers
        return steps[::-1]

    def graph(self, output: Any, arena: NumPyArray) -> Graph | None:
        """Builds the graph with all buffers in `arena`.

        Returns None if they do not fit, or if the call cannot be replayed. Graphs that share an
        arena must not run at the same time.
        """
        outputs, tree = compat.tree_flatten(output)
        if not is_plain_result(output):
            return None
        first, last = self._buffers_in(self._inputs), self._buffers_in(outputs)
        steps = self._needed_steps(last)
        offsets, size = _lay_out([first, *(each.buffers for each in steps), last])
        if not self._is_whole or size > len(arena):
            return None

        def moved(value: Any) -> Any:
            if (buffer := self._buffer_of(value)) is None:
                return value
            memory = arena[offsets[buffer] :][: buffer.size]
            if isinstance(value, np.ndarray):
                start = value.ctypes.data - buffer.address
                return np.ndarray(value.shape, value.dtype, memory, start, value.strides)
            start = (value.data_ptr() - buffer.address) // value.itemsize
            elements = torch.frombuffer(memory, dtype=value.dtype)
            return elements.as_strided(value.shape, value.stride(), start)

        move = partial(compat.tree_map_only, (Tensor, np.ndarray), moved)
        with torch.inference_mode(False), torch.no_grad():
            return Graph(
                move(self._inputs), [each.bind(move) for each in steps], move(outputs), tree
            )


def _lay_out(uses: list[set[_Buffer]]) -> tuple[dict[_Buffer, int], int]:
    """Returns each buffer's offset, and the total bytes.

    A buffer reuses the most recently freed place of the same size.
    """
    last_use = {buffer: time for time, buffers in enumerate(uses) for buffer in buffers}
    free: defaultdict[int, list[int]] = defaultdict(list)
    offsets: dict[_Buffer, int] = {}
    end = 0
    for time, buffers in enumerate(uses):
        for buffer in buffers - offsets.keys():
            if free[buffer.size]:
                offsets[buffer] = free[buffer.size].pop()
            else:
                offsets[buffer], end = end, end + buffer.size + -buffer.size % _CACHE_LINE
        for buffer in buffers:
            if last_use[buffer] == time:
                free[buffer.size].append(offsets[buffer])
    return offsets, end
