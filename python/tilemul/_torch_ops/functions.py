"""Converts the public functions' arguments to those of the operators. All of it can be traced."""

import warnings
from typing import Any

import torch
from torch import Tensor

from tilemul._base import arguments, dtypes
from tilemul._base.arguments import Activation, Sides
from tilemul._base.dtypes import DTypeLike, NumPyArray
from tilemul._core import ArgumentError, DTypeError, synchronize
from tilemul._interop import arrays, compat
from tilemul._interop.call import Array
from tilemul._interop.cuda import cuda_call, device_of
from tilemul._interop.masks import is_boolean
from tilemul._interop.positions import POSITIONS, position_array
from tilemul._interop.tensors import refuse_tangents, to_tensor
from tilemul._torch_ops import gradients
from tilemul._torch_ops.indices import Indices
from tilemul._torch_ops.operators import FLOATS, are_plain, attend_directly, ops


def _constant(value: Array, argument: str) -> Any:
    if torch.compiler.is_dynamo_compiling():
        return torch.as_tensor(value)
    if (device := device_of(value)) is not None:
        if min(cuda_call(value, device).read(value, argument).core.strides, default=0) < 0:
            raise ArgumentError(f"{argument} has a negative stride, which no tensor can; copy it")
        # The array's library may reuse the memory once this returns, before the stream has read it.
        copy = to_tensor(value).clone()
        synchronize(device, torch.cuda.current_stream(device).cuda_stream)
        return copy
    return _on_same_memory(arrays.as_floats(value, argument))


def _on_same_memory(array: NumPyArray) -> Any:
    if min(array.strides, default=0) < 0:
        array = array.copy()
    if array.flags.writeable:
        return to_tensor(array)
    # PyTorch warns that it cannot protect the array, which nothing here writes to.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return to_tensor(array)


def wrong_device(name: str, tensor: Tensor) -> str:
    return f"{name} is on the device {tensor.device}; it must be on the CPU or a CUDA device"


def tensors(operands: dict[str, Array]) -> list[Any]:
    """Converts the operands to tensors, and leaves None as it is.

    They must be all on the CPU, all on one GPU, or all on the meta device.
    """
    found = [
        each if each is None or isinstance(each, Tensor) else _constant(each, name)
        for name, each in operands.items()
    ]
    present = [(name, each) for name, each in zip(operands, found) if each is not None]  # noqa: B905
    refuse_tangents(found)
    first_name, first = present[0]
    for name, each in present:
        if each.layout != torch.strided or each.is_nested:
            raise ArgumentError(f"{name} is a sparse or nested tensor; it must be dense")
        if not (each.is_cpu or each.is_cuda or all(other.is_meta for _, other in present)):
            raise ArgumentError(wrong_device(name, each))
        if each.device != first.device:
            raise ArgumentError(
                f"{name} is on {each.device}, but {first_name} on {first.device}; "
                "operands must be on one device"
            )
    return found


def torch_dtype(dtype: DTypeLike) -> torch.dtype | None:
    if dtype is None or (isinstance(dtype, torch.dtype) and dtype in FLOATS):
        return dtype
    is_name = isinstance(dtype, str) and dtype in dtypes.REAL_DTYPES
    found: torch.dtype = getattr(torch, dtype if is_name else dtypes.real_name(dtype, "out_dtype"))
    return found


def _as_floats(tensor: Any, argument: str) -> Any:
    if tensor is None or tensor.is_floating_point() or tensor.is_complex():
        return tensor
    floats = tensor.double()
    if tensor.itemsize == floats.itemsize and not tensor.is_meta:
        is_exact = floats.to(tensor.dtype) == tensor
        if torch.compiler.is_compiling():
            compat.assert_async(
                is_exact.all(), f"{argument} has an integer that float64 would round"
            )
        elif not is_exact.all():
            raise dtypes.inexact(argument, tensor[~is_exact][0].item())
    return floats


def matmul(
    dense: Array,
    values: Array,
    pattern: Indices,
    transposed: bool,
    sparse_first: bool,
    alpha: float,
    bias: Array,
    activation: Activation,
    out_dtype: DTypeLike,
    computed: Array = None,
) -> Any:
    """Runs the operator.

    If a plan has already `computed` the result, it only attaches gradients.
    """
    dense, values, bias = tensors({"the dense operand": dense, "values": values, "bias": bias})
    inputs = (
        *(dense, values, _as_floats(bias, "bias"), *pattern, transposed, sparse_first),
        *(arguments.real(alpha, "alpha"), arguments.name(activation, "activation", "none")),
        torch_dtype(out_dtype),
    )
    if computed is None:
        return ops.matmul(*inputs)
    return gradients.adopt(computed, inputs, gradients.save_matmul, gradients.matmul_backward)


def sampled_matmul(
    a: Array,
    b: Array,
    pattern: Indices,
    keep: str,
    alpha: float,
    sum_batch: bool,
    out_dtype: DTypeLike,
    computed: Array = None,
) -> Any:
    lhs, rhs = tensors({"lhs": a, "rhs": b})
    if lhs.dtype == rhs.dtype:
        lhs, rhs = _as_floats(lhs, "lhs"), _as_floats(rhs, "rhs")
    options = keep, arguments.real(alpha, "alpha"), bool(sum_batch), torch_dtype(out_dtype)
    inputs = lhs, rhs, *pattern, *options
    if computed is None:
        return ops.sampled_matmul(*inputs)
    return gradients.adopt(computed, inputs, gradients.save_sampled, gradients.sampled_backward)


def softmax(scores: Array, pattern: Indices, transposed: bool, keep: str) -> Any:
    return ops.softmax(*tensors({"s": scores}), *pattern, transposed, keep)


def softmax_grad(y: Array, dy: Array, pattern: Indices, transposed: bool) -> Any:
    return ops.softmax_grad(*tensors({"y": y, "dy": dy}), *pattern, transposed)


def _positions(value: Any, argument: str) -> Tensor | None:
    if value is None or isinstance(value, Tensor):
        if value is not None and not (value.is_cpu or value.is_cuda):
            raise ArgumentError(wrong_device(argument, value))
        # The host checks positions, and uses them to divide the work.
        return None if value is None else value.cpu()
    if not torch.compiler.is_compiling():
        value = position_array(value, argument).copy()
    if isinstance(value, (int, torch.SymInt)):
        return torch.full((), value, dtype=torch.int64, device="cpu")
    return torch.as_tensor(value, device="cpu")


def _flags(mask: Array, q: Tensor) -> Any:
    """Moves a boolean mask to the host, where the core reads it."""
    if isinstance(mask, Tensor):
        tensors({"q": q, "mask": mask} if mask.is_meta else {"mask": mask})
        return mask if mask.is_meta else mask.cpu()
    if torch.compiler.is_dynamo_compiling():
        return torch.as_tensor(mask)
    return _on_same_memory(arrays.as_numpy(mask, "mask"))


def _integers(value: Array, argument: str, q: Tensor) -> Tensor | None:
    """Converts `value` to an int32 tensor on the device of `q`."""
    if value is None:
        return None
    if not isinstance(value, Tensor):
        if not torch.compiler.is_compiling():
            is_on_gpu = device_of(value) is not None
            value = to_tensor(value) if is_on_gpu else position_array(value, argument).astype(int)
        value = torch.as_tensor(value)
    if value.dtype != torch.int32:
        if value.is_floating_point() or value.is_complex() or value.dtype == torch.bool:
            raise DTypeError(f"{argument} has dtype {value.dtype}; expected integers")
        # Clamped, so that a number that is out of range cannot wrap around into it.
        value = value.long().clamp(-(2**31), 2**31 - 1).int()
    on_device: Tensor = value.to(q.device)
    return on_device


def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    causal: str,
    window: Sides,
    scale: float | None,
    positions: tuple[Any, Any, Any],
    mask: Array = None,
    bias: Array = None,
    pattern: Indices | None = None,
    pattern_hides: bool = True,
    by_sequence: bool = False,
    blocks: Array = None,
    block: Sides | tuple[()] = (),
    sequences: Array = None,
    softcap: float | None = None,
    dropout: float = 0.0,
    seed: int | None = None,
    needs_lse: bool = False,
    by_tokens: bool = False,
) -> tuple[Tensor, Any]:
    """Returns the output, and the log-sum-exp, which may be None unless `needs_lse` is set.

    With `by_tokens`, the output is [B, Lq, H, Dv].
    """
    is_direct = not needs_lse and are_plain(q, k, v, bias, mask)
    if not is_direct:
        has_flags = mask is not None and is_boolean(mask)
        q, k, v, bias, terms = tensors(
            {"q": q, "k": k, "v": v, "bias": bias, "mask": None if has_flags else mask}
        )
        mask = _flags(mask, q) if has_flags else terms
        positions = tuple(_positions(each, name) for each, name in zip(positions, POSITIONS))  # type: ignore[assignment]  # noqa: B905
    drawn = None
    if dropout and seed is None:
        drawn = torch.randint(2**63 - 1, (), device="cpu")
    elif dropout and seed is not None:
        drawn = torch.full((), (seed + 2**63) % 2**64 - 2**63, dtype=torch.int64, device="cpu")
    inputs = (
        *(q, k, v, bias),
        *((None, None, []) if pattern is None else pattern),
        *(causal, window, scale, *positions, pattern_hides, mask, by_sequence),
        *(_integers(blocks, "blocks", q), block, _integers(sequences, "sequences", q)),
        *(softcap, dropout, drawn),
    )
    if is_direct:
        return compat.never_traced(attend_directly, by_tokens, *inputs), None
    out, lse = ops.attention(*inputs)
    return out.transpose(1, 2).contiguous() if by_tokens else out, lse
