"""The operators of `torch.ops.tilemul`: their schemas, kernels and shapes."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from tilemul._base import _core
from tilemul._base.dtypes import NumPyArray, wrong_dtype
from tilemul._core import ArgumentError, DTypeError
from tilemul._interop import compat
from tilemul._interop.arrays import as_numpy
from tilemul._interop.call import PLAIN_EPILOGUE
from tilemul._interop.cuda import tensor_view
from tilemul._interop.positions import position_lists
from tilemul._interop.tensors import check_storage
from tilemul._torch_ops.indices import NO_GROUPS, pattern_of

FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
DATA = Tensor, torch.nn.Parameter
ops = torch.ops.tilemul
_NAMES = {dtype: str(dtype).removeprefix("torch.") for dtype in FLOATS}
_HOST = -1

_library = torch.library.Library("tilemul", "DEF")
_TAGS = [torch.Tag.pt2_compliant_tag]
# The operators read indices and positions on the host, which the replay of a CUDA graph would skip.
if hasattr(torch.Tag, "cudagraph_unsafe"):
    _TAGS.append(torch.Tag.cudagraph_unsafe)
_PATTERN = "Tensor indptr, Tensor indices, SymInt[] layout"
_ATTENTION = (
    "Tensor q, Tensor k, Tensor v, Tensor? bias, Tensor? indptr, Tensor? indices, SymInt[] layout, "
    "str causal, SymInt[] window, float? scale, "
    "Tensor? q_offset, Tensor? key_starts, Tensor? key_lengths, "
    "bool pattern_hides=True, Tensor? mask=None, bool by_sequence=False, "
    "Tensor? blocks=None, int[] block=[], Tensor? sequences=None, float? softcap=None, "
    "float dropout=0.0, Tensor? seed=None"
)
MASK_ARGUMENT = 14
KERNELS: dict[str, Callable[..., Any]] = {}
"""What each operator runs, by its name."""


def are_plain(*operands: Any) -> bool:
    """Whether all are ordinary CPU tensors, and neither autograd nor any mode must see the call."""
    if torch.compiler.is_compiling():
        return False
    records = torch.is_grad_enabled()
    for each in operands:
        if each is not None and (
            type(each) not in DATA
            or not each.is_cpu
            or each.layout is not torch.strided
            or each.is_nested
            or each.is_neg()
            or (records and each.requires_grad)
        ):
            return False
    return not compat.is_intercepted()


def _view(tensor: Tensor, argument: str = "out") -> NumPyArray | _core.CudaView:
    """The core's view of a tensor, which the caller must keep alive."""
    if (name := _NAMES.get(tensor.dtype)) is None:
        raise wrong_dtype(argument, tensor.dtype)
    if argument != "out":
        check_storage(tensor, argument)
    if tensor.is_cuda:
        # Looking up a stream takes microseconds, and a call only uses that of its output.
        stream = torch.cuda.current_stream(tensor.device).cuda_stream if argument == "out" else 0
        return tensor_view(tensor, stream)
    if (address := tensor.data_ptr()) % tensor.itemsize == 0:
        return _core.CudaView(address, name, tensor.shape, tensor.stride(), _HOST, 0)
    # A checkpoint's tensors may be misaligned. The returned array keeps the aligned copy alive.
    return cast(tuple[NumPyArray, bool], _core.from_dlpack(to_dlpack(tensor.clone())))[0]


def _words(integers: Tensor, argument: str) -> NumPyArray | _core.CudaView:
    if integers.dtype != torch.int32:
        raise DTypeError(f"{argument} has dtype {integers.dtype}; expected torch.int32")
    check_storage(integers, argument)
    return _view(integers.view(torch.float32), argument)


def _check_one_type(**tensors: Tensor) -> None:
    (first_name, first), *others = tensors.items()
    for name, other in others:
        if other.dtype != first.dtype:
            raise DTypeError(
                f"{name} has dtype {other.dtype}, but {first_name} has {first.dtype}; "
                "tensors must have one type"
            )


def sum_type(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def _new_like(tensor: Tensor, *_others: Any) -> Tensor:
    return tensor.new_empty(tensor.shape)


def _matmul(
    dense: Tensor,
    values: Tensor,
    bias: Tensor | None,
    indptr: Tensor,
    indices: Tensor,
    layout: Sequence[int],
    transposed: bool,
    sparse_first: bool,
    alpha: float = 1.0,
    activation: str = "none",
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    pattern = pattern_of(indptr, indices, layout)
    matrix = _core.Matrix(pattern, _view(values, "values"), transposed)
    operand = _view(dense, "the dense operand")
    if dense.dtype != values.dtype:
        _check_one_type(**{"the sparse operand": values, "the dense operand": dense})
    epilogue = PLAIN_EPILOGUE
    if bias is not None or alpha != 1 or activation != "none":
        terms = None if bias is None else _view(bias, "bias")
        epilogue = _core.Epilogue(alpha, 0.0, terms, activation, False, None)
    shape = _core.matmul_shape(None, matrix, operand.shape, sparse_first)
    out = dense.new_empty(shape, dtype=out_dtype)
    _core.matmul(None, matrix, operand, sparse_first, _view(out), epilogue)
    return out


def _matmul_shape(
    dense: Tensor,
    values: Tensor,
    _bias: Tensor | None,
    _indptr: Tensor,
    _indices: Tensor,
    layout: Sequence[int],
    transposed: bool,
    sparse_first: bool,
    _alpha: float = 1.0,
    _activation: str = "none",
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    groups = [] if layout[4] == NO_GROUPS else [layout[4]]
    leading = torch.broadcast_shapes((*values.shape[:-3], *groups), dense.shape[:-2])
    outer = layout[0] if sparse_first != transposed else layout[1]
    sides = [outer]
    if dense.dim() > 1:
        sides = [outer, dense.shape[-1]] if sparse_first else [dense.shape[-2], outer]
    return dense.new_empty((*leading, *sides), dtype=out_dtype)


def _sampled_matmul(
    lhs: Tensor,
    rhs: Tensor,
    indptr: Tensor,
    indices: Tensor,
    layout: Sequence[int],
    keep: str = "all",
    alpha: float = 1.0,
    sum_batch: bool = False,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    pattern = pattern_of(indptr, indices, layout)
    a, b = _view(lhs, "lhs"), _view(rhs, "rhs")
    _check_one_type(lhs=lhs, rhs=rhs)
    out = lhs.new_empty(
        _core.sampled_matmul_shape(a.shape, b.shape, pattern, sum_batch), dtype=out_dtype
    )
    epilogue = _core.Epilogue(alpha, 0.0, None, "none", sum_batch, None)
    _core.sampled_matmul(None, a, b, pattern, keep, _view(out), epilogue)
    return out


def _sampled_matmul_shape(
    lhs: Tensor,
    rhs: Tensor,
    _indptr: Tensor,
    indices: Tensor,
    layout: Sequence[int],
    _keep: str = "all",
    _alpha: float = 1.0,
    sum_batch: bool = False,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    axes = 2 if layout[4] == NO_GROUPS else 3
    leading = () if sum_batch else torch.broadcast_shapes(lhs.shape[:-axes], rhs.shape[:-axes])
    return lhs.new_empty((*leading, indices.shape[0], *layout[2:4]), dtype=out_dtype)


def _softmax(
    scores: Tensor,
    indptr: Tensor,
    indices: Tensor,
    layout: Sequence[int],
    transposed: bool,
    keep: str,
) -> Tensor:
    pattern, out = pattern_of(indptr, indices, layout), _new_like(scores)
    _core.softmax(_core.Matrix(pattern, _view(scores, "s"), transposed), _view(out), keep)
    return out


def _softmax_grad(
    y: Tensor, dy: Tensor, indptr: Tensor, indices: Tensor, layout: Sequence[int], transposed: bool
) -> Tensor:
    pattern, out = pattern_of(indptr, indices, layout), _new_like(y)
    weights = _core.Matrix(pattern, _view(y, "y"), transposed)
    _core.softmax_grad(weights, _core.Matrix(pattern, _view(dy, "dy"), transposed), _view(out))
    return out


def _checked_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    indptr: Tensor | None,
    indices: Tensor | None,
    layout: Sequence[int],
    causal: str,
    window: Sequence[int],
    scale: float | None,
    q_offset: Tensor | None,
    key_starts: Tensor | None,
    key_lengths: Tensor | None,
    pattern_hides: bool = True,
    mask: Tensor | None = None,
    by_sequence: bool = False,
    blocks: Tensor | None = None,
    block: Sequence[int] = (),
    sequences: Tensor | None = None,
    softcap: float | None = None,
    dropout: float = 0.0,
    seed: Tensor | None = None,
) -> tuple[_core.Attention, list[NumPyArray | _core.CudaView]]:
    inputs = [_view(q, "q"), _view(k, "k"), _view(v, "v")]
    if not q.dtype == k.dtype == v.dtype:
        _check_one_type(q=q, k=k, v=v)
    batch = _core.attention_shape(q.shape, k.shape, v.shape)[0]
    pattern = terms = None
    if indptr is not None and indices is not None:
        pattern = pattern_of(indptr, indices, layout)
        terms = None if bias is None else _core.Matrix(pattern, _view(bias, "bias"), False)
    elif bias is not None:
        raise ArgumentError("bias needs the indices of its pattern")
    positions = position_lists((q_offset, key_starts, key_lengths), batch)
    reach = window[0], window[1]
    flags = additive = None
    if mask is not None and mask.dtype == torch.bool:
        flags = as_numpy(mask, "mask")
    elif mask is not None:
        additive = _view(mask, "mask")
    hiding = pattern if pattern_hides else None
    options = hiding, causal, reach, scale, terms
    q_offsets, starts, lengths = positions
    attention = _core.Attention(*options, q_offsets, starts, lengths, flags, additive, by_sequence)
    if blocks is not None:
        attention.follow(_words(blocks, "blocks"), (block[0], block[1]))
    if sequences is not None:
        attention.pack(_words(sequences, "sequences"))
    if softcap is not None:
        attention.cap(softcap)
    if dropout:
        attention.drop(dropout, 0 if seed is None else int(seed) % 2**64)
    return attention, inputs


def _attention_shape(q: Tensor, _k: Tensor, v: Tensor, *_options: Any) -> tuple[Tensor, Tensor]:
    return q.new_empty((*q.shape[:3], v.shape[-1])), q.new_empty(
        q.shape[:3], dtype=sum_type(q.dtype)
    )


def _attention(*arguments: Any) -> tuple[Tensor, Tensor]:
    attention, (q, k, v) = _checked_attention(*arguments)
    out, lse = _attention_shape(*arguments)
    attention.forward(q, k, v, _view(out), _view(lse))
    return out, lse


def attend_directly(by_tokens: bool, *arguments: Any) -> Tensor:
    """Computes attention's output without the dispatcher, which takes longer than a short call."""
    attention, (q, k, v) = _checked_attention(*arguments)
    like = arguments[0]
    batch, heads, tokens, _ = like.shape
    width = arguments[2].shape[3]
    sides = (tokens, heads) if by_tokens else (heads, tokens)
    result = like.new_empty((batch, *sides, width))
    attention.forward(q, k, v, _view(result.transpose(1, 2) if by_tokens else result), None)
    return cast(Tensor, result)


def _attention_grad_shape(
    _out: Tensor, _lse: Tensor, _dout: Tensor, _dlse: Tensor, of_bias: bool, *arguments: Any
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    q, k, v, bias = arguments[:4]
    if not of_bias:
        dbias = q.new_empty(0)
    elif bias is not None:
        dbias = _new_like(bias)
    else:
        mask = arguments[MASK_ARGUMENT]
        dbias = mask.new_empty((*mask.shape[:-2], q.shape[2], k.shape[2]))
    return _new_like(q), _new_like(k), _new_like(v), dbias


def _attention_grad(
    out: Tensor, lse: Tensor, dout: Tensor, dlse: Tensor, of_bias: bool, *arguments: Any
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    attention, (q, k, v) = _checked_attention(*arguments)
    dq, dk, dv, dbias = _attention_grad_shape(out, lse, dout, dlse, of_bias, *arguments)
    attention.backward(
        q, k, v, _view(out, "the output"), _view(lse, "lse"),
        _view(dout, "dout"), _view(dlse, "dlse"),
        _view(dq), _view(dk), _view(dv), _view(dbias) if of_bias else None,
    )  # fmt: skip
    return dq, dk, dv, dbias


def _autocasting(name: str, operands: int, device: str) -> Callable[..., Any]:
    """Makes a kernel that casts the first `operands` to autocast's type, as PyTorch's own do."""

    def cast_and_run(*arguments: Any) -> Any:
        dtype = torch.get_autocast_dtype(device)
        # The indices are on the CPU, so CPU autocast comes here even for operands on a GPU.
        cast = [
            each.to(dtype) if each.dtype in FLOATS[1:] and each.device.type == device else each
            for each in arguments[:operands]
        ]
        with torch.autocast(device, enabled=False):
            return getattr(ops, name)(*cast, *arguments[operands:])

    return cast_and_run


def _define(
    schema: str, kernel: Callable[..., Any], shape: Callable[..., Any], autocast: int = 0
) -> None:
    name = schema.partition("(")[0]
    KERNELS[name] = kernel
    _library.define(schema, tags=_TAGS)
    torch.library.register_fake(f"tilemul::{name}", shape, lib=_library)
    for device in "cpu", "cuda":
        _library.impl(name, kernel, device.upper())
        if autocast:
            _library.impl(name, _autocasting(name, autocast, device), f"Autocast{device.upper()}")


_define(
    f"matmul(Tensor dense, Tensor values, Tensor? bias, {_PATTERN}, bool transposed, "
    "bool sparse_first, float alpha=1.0, str activation='none', "
    "ScalarType? out_dtype=None) -> Tensor",
    _matmul,
    _matmul_shape,
    autocast=2,
)
_define(
    f"sampled_matmul(Tensor lhs, Tensor rhs, {_PATTERN}, str keep='all', float alpha=1.0, "
    "bool sum_batch=False, ScalarType? out_dtype=None) -> Tensor",
    _sampled_matmul,
    _sampled_matmul_shape,
    autocast=2,
)
_define(
    f"softmax(Tensor scores, {_PATTERN}, bool transposed, str keep) -> Tensor", _softmax, _new_like
)
_define(
    f"softmax_grad(Tensor y, Tensor dy, {_PATTERN}, bool transposed) -> Tensor",
    _softmax_grad,
    _new_like,
)
_define(
    f"attention({_ATTENTION}) -> (Tensor, Tensor)",
    _attention,
    _attention_shape,
    autocast=3,
)
_define(
    "attention_grad(Tensor out, Tensor lse, Tensor dout, Tensor dlse, bool of_bias, "
    f"{_ATTENTION}) -> (Tensor, Tensor, Tensor, Tensor)",
    _attention_grad,
    _attention_grad_shape,
)
