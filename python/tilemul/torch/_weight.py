"""A sparse layer's weight as a tensor that reads as dense, but is stored as blocks.

Products with it stay sparse. Any other function gets a dense copy, through which gradients reach
the blocks. What the function writes into the copy goes back to the blocks, and a view that it
returns stands for that part of the live weight.
"""

import copy
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor

from tilemul._core import ArgumentError, PatternError, ShapeError
from tilemul._dispatch.products import matmul
from tilemul._dispatch.torch_functions import PRODUCTS, linear_operands
from tilemul._interop import compat
from tilemul._interop.sparse_formats import register_with_scipy
from tilemul._interop.tensors import is_traced
from tilemul._matrix import BlockMatrix
from tilemul._pattern import Pattern
from tilemul._torch_ops.blocks import gather_blocks, scatter_blocks
from tilemul.torch._structure import check_values_belong

_TRANSPOSES = Tensor.t, torch.t
VIEW_ATTRIBUTES = {"T", "mT", "H", "mH", "real", "imag"}
_VIEW_FUNCTIONS = {
    *("__getitem__", "detach", "view", "reshape", "flatten", "narrow", "select", "transpose"),
    *("permute", "squeeze", "unsqueeze"),
}
_ASSIGNMENTS = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__ipow__"}
DESCRIPTIONS = {
    *("size", "dim", "ndimension", "numel", "nelement", "__len__", "stride", "storage_offset"),
    *("element_size", "get_device", "is_contiguous", "is_floating_point", "is_complex"),
    *("is_conj", "is_neg", "is_inference", "__hash__", "__dir__"),
}
_RANDOM_FILLS = {"uniform_", "normal_", "kaiming_uniform_"}
_NEED_A_PARAMETER = {
    *("data_ptr", "untyped_storage", "storage", "share_memory_", "set_", "detach_", "__set__"),
    *("register_hook", "register_post_accumulate_grad_hook", "retain_grad", "grad", "backward"),
}


def _refuse(name: str) -> NoReturn:
    raise ArgumentError(
        f"{name} cannot work on the weight of a sparse layer, which is stored as blocks; "
        "use layer.values, or the copy that layer.weight.to_dense() makes"
    )


def _blocks_of(dense: Tensor, pattern: Pattern, drops_rest: bool = False) -> Tensor:
    blocks = gather_blocks(dense, pattern._indices)
    if not (drops_rest or dense.is_meta or blocks.count_nonzero() == dense.count_nonzero()):
        raise PatternError(
            "this would put weights where the sparse layer has none; write to layer.values, "
            "or give it those elements first with set_pattern_"
        )
    return blocks


def _sparse_product(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor | None:
    """Multiplies a whole weight and an ordinary tensor sparsely. Returns None for other calls."""
    bias = None
    if function is torch.nn.functional.linear:
        a, b, bias = linear_operands(*args, **kwargs)
        if not isinstance(b, _Whole) or (bias is not None and bias.shape != b.shape[:1]):
            return None
        b = b._as_matrix().T
    elif function in PRODUCTS and len(args) == 2 and not kwargs:
        a, b = args
        b = b._as_matrix() if isinstance(b, _Whole) else b
        a = a._as_matrix() if isinstance(a, _Whole) and isinstance(b, Tensor) else a
    else:
        return None
    dense = b if isinstance(b, Tensor) else a
    is_ordinary = isinstance(dense, Tensor) and not isinstance(dense, (_View, _Whole))
    if not is_ordinary or dense.layout != torch.strided or dense.is_nested:
        return None
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return None
    result: Tensor = matmul(a, b, bias=bias)
    return result


class _Geometry(NamedTuple):
    """The size, strides and offset of a view into the dense, row-major weight."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int = 0

    @classmethod
    def of(cls, view: Tensor) -> "_Geometry":
        return cls(tuple(view.shape), view.stride(), int(view.storage_offset()))

    @classmethod
    def whole(cls, pattern: Pattern, transposed: bool) -> "_Geometry":
        rows, cols = pattern.shape
        return cls((cols, rows), (1, cols)) if transposed else cls((rows, cols), (cols, 1))


class _Linked(torch.autograd.Function):
    """Sends a view's gradient to the blocks, for code that bypasses `__torch_function__`.

    A custom autograd Function is such code.
    """

    @staticmethod
    def forward(ctx: Any, values: Tensor, pattern: Pattern, geometry: _Geometry) -> Tensor:
        ctx.pattern, ctx.geometry = pattern, geometry
        return _unlinked(values, pattern, geometry)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        rows, cols = ctx.pattern.shape
        places = torch.arange(rows * cols, device=grads[0].device).as_strided(*ctx.geometry)
        dense = grads[0].new_zeros(rows * cols).index_add(0, places.flatten(), grads[0].flatten())
        return gather_blocks(dense.view(rows, cols), ctx.pattern._indices), None, None


def _unlinked(values: Tensor, pattern: Pattern, geometry: _Geometry) -> "_View":
    is_straight, is_transposed = (geometry == _Geometry.whole(pattern, t) for t in (False, True))
    view: _View = compat.make_wrapper_subclass(
        Weight if is_straight or is_transposed else _View,
        *geometry,
        dtype=values.dtype,
        # On a real device, `other.data = weight` would share memory that does not exist.
        device=torch.device("meta"),
        dispatch_device=True,
    )
    vars(view).update(
        _values=values, _own_pattern=pattern, _geometry=geometry, _transposed=not is_straight
    )
    return view


def _view(values: Tensor, pattern: Pattern, geometry: _Geometry) -> Any:
    is_tracked = values.requires_grad and torch.is_grad_enabled() and not is_traced()
    return (_Linked.apply if is_tracked else _unlinked)(values, pattern, geometry)


class _Copy(NamedTuple):
    view: "_View"
    dense: Tensor
    part: Tensor
    version: int
    history: object


class _DenseCall:
    """One call of a function on dense copies of the views among its arguments."""

    def __init__(self) -> None:
        self._copies: list[_Copy] = []

    def _copy(self, view: "_View") -> Tensor:
        is_tracked = torch.is_grad_enabled()
        # An inference tensor has no version counter, which is needed to detect a write.
        with torch.inference_mode(False), torch.set_grad_enabled(is_tracked):
            dense = scatter_blocks(view._values, view._pattern._indices)
            # This must not be a view, whose grad_fn changes with any write, tracked or not.
            dense = dense if compat.base_of(dense) is None else dense.clone()
            part = dense.as_strided(*view._geometry)
        self._copies.append(_Copy(view, dense, part, compat.version_of(dense), dense.grad_fn))
        return part

    def _as_view(self, result: Tensor) -> Tensor:
        for view, dense, part, *_ in self._copies:
            if result is part:
                return view
            if result.layout == torch.strided and compat.is_alias_of(result, dense):
                if result.dtype != dense.dtype:
                    _refuse("a view of another type")
                values = view._values if result.requires_grad else view._values.detach()
                return _view(values, view._pattern, _Geometry.of(result))  # type: ignore[no-any-return]
        return result

    def run(self, function: Any, name: str, args: Any, kwargs: Any) -> Any:
        args, kwargs = compat.tree_map_only(_View, self._copy, (args, kwargs))
        result = function(*args, **kwargs)
        if any(_Geometry.of(each.part) != each.view._geometry for each in self._copies):
            _refuse(name)
        written = [
            (each, _blocks_of(each.dense, each.view._pattern, name in _RANDOM_FILLS))
            for each in self._copies
            if compat.version_of(each.dense) != each.version
        ]
        for each, blocks in written:
            # The function may have turned gradients off itself, as those of nn.init do.
            with torch.set_grad_enabled(each.dense.grad_fn is not each.history):
                each.view._values.copy_(blocks)
        if isinstance(result, np.ndarray):
            # A write to it would be lost.
            result.flags.writeable = False
        return compat.tree_map_only(Tensor, self._as_view, result)


def _of_values(name: str) -> Any:
    return property(
        lambda self: getattr(self._values, name), lambda self, to: setattr(self._values, name, to)
    )


class _View(Tensor):
    """Any strided part of a weight. It has no memory of its own."""

    _values: Any
    _own_pattern: Pattern
    _geometry: _Geometry

    dtype = _of_values("dtype")
    device = _of_values("device")
    requires_grad = _of_values("requires_grad")

    @property
    def _pattern(self) -> Pattern:
        check_values_belong(self._values, self._own_pattern)
        return self._own_pattern

    def _on(self, values: Tensor) -> Any:
        return _view(values, self._pattern, self._geometry)

    def requires_grad_(self, mode: bool = True) -> Tensor:
        self._values.requires_grad_(mode)
        return self

    def detach(self) -> Any:
        return self._on(self._values.detach())

    def to_dense(self, *_args: Any, **_kwargs: Any) -> Tensor:
        """A copy, through which gradients flow."""
        return scatter_blocks(self._values, self._pattern._indices).as_strided(*self._geometry)

    @property
    def data(self) -> Any:
        return self._on(self._values.data)

    @data.setter
    def data(self, dense: Tensor) -> None:
        self._values.data = self._checked_blocks(dense, "data")

    @property
    def grad(self) -> Any:
        return None if self._values.grad is None else self._on(self._values.grad)

    @grad.setter
    def grad(self, dense: Tensor | None) -> None:
        self._values.grad = None if dense is None else self._checked_blocks(dense, "grad")

    def _checked_blocks(self, dense: Tensor, name: str) -> Tensor:
        if self._geometry != _Geometry.whole(self._pattern, False):
            _refuse(f"setting the {name} of a view")
        if dense.shape != self.shape:
            shapes = f"{tuple(dense.shape)}, but the sparse layer's weight {tuple(self.shape)}"
            raise ShapeError(f"the new {name} has shape {shapes}")
        return _blocks_of(dense.detach(), self._pattern)

    # Libraries set attributes on parameters, so these go to `values`. For example, transformers
    # marks the parameters that it must not initialise again.
    def __getattr__(self, name: str) -> Any:
        if name in (marks := vars(vars(self)["_values"])):
            return marks[name]
        raise AttributeError(f"the weight of a sparse layer has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) or hasattr(type(self), name):
            super().__setattr__(name, value)
        else:
            setattr(self._values, name, value)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self._on(copy.deepcopy(self._values, memo))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().to_dense().clone().__reduce_ex__(protocol)

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        is_attribute = name == "__get__" and (
            getattr(function.__self__, "__name__", "") not in VIEW_ATTRIBUTES
        )
        if is_attribute or name in DESCRIPTIONS:
            with compat.disable_subclasses():
                return function(*args, **kwargs)
        if name in _NEED_A_PARAMETER:
            _refuse(name)
        if function in _TRANSPOSES and args and isinstance(args[0], Weight):
            return args[0].T
        product = _sparse_product(function, args, kwargs)
        return _DenseCall().run(function, name, args, kwargs) if product is None else product

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, operator: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """For C++ code, which does not come through `__torch_function__`."""
        if compat.is_mutating(operator):
            _refuse(str(operator))
        if operator is torch.ops.prim.device.default:
            return args[0]._values.device
        if operator is torch.ops.aten.detach.default:
            return args[0].detach()
        args, kwargs = compat.tree_map_only(
            _View, lambda v: v.detach().to_dense(), (args, kwargs or {})
        )
        return operator(*args, **kwargs)


class _Whole(Tensor, BlockMatrix):  # type: ignore[misc]
    """Makes a whole weight a BlockMatrix too. Its sparse copies are plain BlockMatrix objects."""

    _values: Any
    _shared_keep: Any = None, None
    _from_core: Any = BlockMatrix._from_core

    @property
    def values(self) -> Any:
        return self._values

    @property
    def _present(self) -> Pattern:
        return self._pattern

    def _as_matrix(self) -> BlockMatrix:
        matrix = BlockMatrix(self._pattern, self._values)
        return matrix.T if self._transposed else matrix

    def _mark_written(self, keep: object) -> Any:
        return self

    def __init__(self, *_args: Any) -> None:
        pass

    def __copy__(self) -> Any:
        return self._as_matrix()


class Weight(_View, _Whole):  # type: ignore[misc, override]
    """A whole weight, or its transpose."""

    @property
    def T(self) -> Any:  # type: ignore[override]  # noqa: N802
        return _view(
            self._values, self._pattern, _Geometry.whole(self._pattern, not self._transposed)
        )

    mT = T  # noqa: N815

    def __matmul__(self, other: Any) -> Any:
        return torch.matmul(self, other) if isinstance(other, Tensor) else self._as_matrix() @ other

    def __rmatmul__(self, other: Any) -> Any:
        return torch.matmul(other, self) if isinstance(other, Tensor) else other @ self._as_matrix()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return object.__new__, (BlockMatrix,), self._as_matrix().__getstate__()

    def __repr__(self) -> str:  # type: ignore[override]
        return BlockMatrix.__repr__(self)


class _TracedView(Tensor):
    """A weight's view in torch.compile: a dense copy, which the graph drops unless it is read."""

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if (product := _sparse_product(function, args, kwargs)) is not None:
            return product
        name = getattr(function, "__name__", "")
        is_write = name in _ASSIGNMENTS or (name.endswith("_") and not name.endswith("__"))
        if isinstance(args[0] if is_write and args else kwargs.get("out"), _TracedView):
            _refuse(f"in compiled code, {name}")
        if function in _TRANSPOSES and isinstance(args[0], _Traced):
            return args[0].T
        with compat.disable_subclasses():
            result = function(*args, **kwargs)
        return result.as_subclass(_TracedView) if name in _VIEW_FUNCTIONS else result

    @property
    def data(self) -> Any:  # type: ignore[override]
        return self.detach()


class _Traced(_TracedView, _Whole):  # type: ignore[misc]
    @property
    def T(self) -> Any:  # type: ignore[override]  # noqa: N802
        return _traced(self._values, self._pattern, not self._transposed)


def _traced(values: Tensor, pattern: Pattern, transposed: bool) -> Any:
    dense = scatter_blocks(values, pattern._indices)
    weight: Any = (dense.T if transposed else dense).as_subclass(_Traced)
    weight._values, weight._pattern, weight._transposed = values, pattern, transposed
    return weight


def weight_of(layer: Any) -> Any:
    """The (out, in) tensor of a layer's live values."""
    values, pattern = layer.values, layer.pattern
    if torch.compiler.is_dynamo_compiling():
        return _traced(values, pattern, False)
    weight = _view(values, pattern, _Geometry.whole(pattern, False))
    vars(weight)["_layer"] = layer
    return weight


def is_weight_of(layer: Any, candidate: object) -> bool:
    return isinstance(candidate, Weight) and vars(candidate).get("_layer") is layer


# A weight is a BlockMatrix that is made without its constructor.
register_with_scipy(BlockMatrix)
