"""What tilemul's functions do with tensors. All but the `adopt` functions can be traced."""

import operator
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils import dlpack

from tilemul import _arguments as arguments
from tilemul import _arrays as arrays
from tilemul import _dtypes as dtypes
from tilemul._arguments import Activation, Sides
from tilemul._arrays import Array
from tilemul._attention import POSITIONS, position_array
from tilemul._core import ArgumentError, Error, synchronize
from tilemul._cuda import call_for, device_of
from tilemul._dtypes import DTypeLike
from tilemul._matrix import BlockMatrix
from tilemul._pattern import Pattern
from tilemul._places import Operand
from tilemul._torch_function import reflected_operators
from tilemul._torch_support import to_tensor
from tilemul.torch import _gradients
from tilemul.torch._operators import FLOATS, ops

PRODUCTS = operator.matmul, torch.matmul, torch.mm, Tensor.matmul, Tensor.mm, Tensor.__matmul__


def _constant(value: Array, argument: str) -> Tensor:
    if torch.compiler.is_dynamo_compiling():
        return torch.as_tensor(value)
    if (device := device_of(value)) is not None:
        if min(call_for(value, device).read(value, argument).core.strides, default=0) < 0:
            raise ArgumentError(f"{argument} has a negative stride, which no tensor can; copy it")
        # Its library may reuse the memory once this call returns, before the stream has read it.
        copy = dlpack.from_dlpack(value).clone()
        synchronize(device, torch.cuda.current_stream(device).cuda_stream)
        return copy
    array = arrays.as_floats(value, argument)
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
    """All on the CPU, all on one GPU, or all without data. None stays None."""
    found = [
        each if each is None or isinstance(each, Tensor) else _constant(each, name)
        for name, each in operands.items()
    ]
    present = [(name, each) for name, each in zip(operands, found) if each is not None]  # noqa: B905
    arrays.refuse_tangents(found)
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
    is_name = isinstance(dtype, str) and dtype in dtypes.DTYPES
    found: torch.dtype = getattr(
        torch, dtype if is_name else dtypes.to_dtype(dtype, "out_dtype").name
    )
    return found


def _as_floats(tensor: Any, argument: str) -> Any:
    if tensor is None or tensor.is_floating_point() or tensor.is_complex():
        return tensor
    floats = tensor.double()
    if tensor.itemsize == floats.itemsize and not tensor.is_meta:
        is_exact = floats.to(tensor.dtype) == tensor
        if torch.compiler.is_compiling():
            torch._assert_async(
                is_exact.all(), f"{argument} has an integer that float64 would round"
            )
        elif not is_exact.all():
            raise dtypes.inexact(argument, tensor[~is_exact][0].item())
    return floats


def _product_arguments(
    sparse: BlockMatrix,
    dense: Array,
    sparse_first: bool,
    alpha: float,
    bias: Array,
    activation: Activation,
) -> tuple[Any, ...]:
    dense, values, bias = tensors(
        {"the dense operand": dense, "values": sparse.values, "bias": bias}
    )
    return (
        *(
            dense,
            values,
            _as_floats(bias, "bias"),
            *sparse.pattern._indices,
            sparse.is_transposed,
            sparse_first,
        ),
        *(arguments.real(alpha, "alpha"), arguments.name(activation, "activation", "none")),
    )


def matmul(
    sparse: BlockMatrix,
    dense: Array,
    sparse_first: bool,
    alpha: float,
    bias: Array,
    activation: Activation,
    out_dtype: DTypeLike,
) -> Tensor:
    inputs = _product_arguments(sparse, dense, sparse_first, alpha, bias, activation)
    result: Tensor = ops.matmul(*inputs, torch_dtype(out_dtype))
    return result


def _sampled_arguments(
    a: Array, b: Array, pattern: Pattern, keep: str, alpha: float, sum_batch: bool
) -> tuple[Any, ...]:
    lhs, rhs = tensors({"lhs": a, "rhs": b})
    if lhs.dtype == rhs.dtype:
        lhs, rhs = _as_floats(lhs, "lhs"), _as_floats(rhs, "rhs")
    return lhs, rhs, *pattern._indices, keep, arguments.real(alpha, "alpha"), bool(sum_batch)


def sampled_matmul(
    a: Array,
    b: Array,
    pattern: Pattern,
    keep: str,
    alpha: float,
    sum_batch: bool,
    out_dtype: DTypeLike,
) -> Tensor:
    inputs = _sampled_arguments(a, b, pattern, keep, alpha, sum_batch)
    values: Tensor = ops.sampled_matmul(*inputs, torch_dtype(out_dtype))
    return values


def softmax(s: BlockMatrix, keep: str) -> Tensor:
    values: Tensor = ops.softmax(
        *tensors({"s": s.values}), *s.pattern._indices, s.is_transposed, keep
    )
    return values


def softmax_grad(y: BlockMatrix, dy: BlockMatrix) -> Tensor:
    inputs = tensors({"y": y.values, "dy": dy.values})
    values: Tensor = ops.softmax_grad(*inputs, *y.pattern._indices, y.is_transposed)
    return values


def _positions(value: Any, argument: str) -> Tensor | None:
    if value is None or isinstance(value, Tensor):
        if value is not None and not (value.is_cpu or value.is_cuda):
            raise ArgumentError(wrong_device(argument, value))
        # The host checks them, and cuts the work by them.
        return None if value is None else value.cpu()
    if not torch.compiler.is_compiling():
        value = position_array(value, argument).copy()
    if isinstance(value, (int, torch.SymInt)):
        return torch.full((), value, dtype=torch.int64, device="cpu")
    return torch.as_tensor(value, device="cpu")


def attention(
    q: Array,
    k: Array,
    v: Array,
    bias: Array,
    pattern: Pattern | None,
    causal: str,
    window: Sides,
    scale: float | None,
    positions: tuple[Any, Any, Any],
    pattern_hides: bool,
) -> tuple[Tensor, Tensor]:
    results: tuple[Tensor, Tensor] = ops.attention(
        *tensors({"q": q, "k": k, "v": v, "bias": bias}),
        *((None, None, []) if pattern is None else pattern._indices),
        causal,
        window,
        scale,
        *(_positions(each, name) for each, name in zip(positions, POSITIONS)),  # noqa: B905
        pattern_hides,
    )
    return results


class _Adopted(torch.autograd.Function):
    """A result that a plan has computed, with the gradients of the operator that would have."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        result, save, ctx.rule = inputs[-1]
        output = to_tensor(result)
        save(ctx, inputs[:-1], output)
        return output

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return *ctx.rule(ctx, *grads), None


def _adopt(result: Operand, inputs: tuple[Any, ...], *rules: Callable[..., Any]) -> Tensor:
    output: Tensor = _Adopted.apply(*inputs, None, (result, *rules))
    return output


def adopt_product(result: Operand, *operands: Any) -> Tensor:
    """`operands` are those of `matmul`, without the last."""
    return _adopt(
        result, _product_arguments(*operands), _gradients.save_matmul, _gradients.matmul_backward
    )


def adopt_sampled(result: Operand, *operands: Any) -> Tensor:
    return _adopt(
        result, _sampled_arguments(*operands), _gradients.save_sampled, _gradients.sampled_backward
    )


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _keeps_order() -> bool:
    return operator.matmul in reflected_operators()


def _check_order_is_kept() -> None:
    if not _keeps_order():
        raise Error(
            "this version of torch.compile does not tell `w @ x` from `x @ w` for a BlockMatrix; "
            "write tilemul.matmul(a, b)"
        )


def torch_function(function: Any, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Those of PyTorch's functions that take a BlockMatrix."""
    import tilemul

    if function in (Tensor.matmul, Tensor.__matmul__) and torch.compiler.is_dynamo_compiling():
        _check_order_is_kept()
    if function in PRODUCTS:
        return tilemul.matmul(*inputs, **options)
    if function is Tensor.__rmatmul__:
        return tilemul.matmul(inputs[1], inputs[0])
    if function is torch.nn.functional.linear:
        named = dict(zip(("input", "weight", "bias"), inputs), **options)  # noqa: B905
        return tilemul.matmul(named["input"], named["weight"].T, bias=named.get("bias"))
    return NotImplemented
