"""All the private PyTorch names that tilemul uses. Importing this module checks that they exist."""

import operator
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from tilemul._core import Error

_Function = TypeVar("_Function")


def _require(name: str, owner: object = torch, owner_name: str = "torch") -> Any:
    try:
        return operator.attrgetter(name)(owner)
    except AttributeError:
        raise Error(
            f"tilemul needs {owner_name}.{name}, which PyTorch {torch.__version__} lacks; "
            "install a newer tilemul, or an older PyTorch"
        ) from None


assert_async = _require("_assert_async")
disable_dynamo: Callable[[_Function], _Function] = _require("_disable_dynamo")
disable_dispatch_modes = _require("utils._python_dispatch._disable_current_modes")
disable_subclasses = _require("_C.DisableTorchFunctionSubclass")
no_torch_function = _require("_C._disabled_torch_function_impl")
is_alias_of = _require("_C._is_alias_of")
make_wrapper_subclass = _require("Tensor._make_wrapper_subclass")
tree_map_only = _require("utils._pytree.tree_map_only")
tree_flatten = _require("utils._pytree.tree_flatten")
tree_leaves = _require("utils._pytree.tree_leaves")
tree_unflatten = _require("utils._pytree.tree_unflatten")
DispatchMode: Any = _require("utils._python_dispatch.TorchDispatchMode")
global_forward_hooks = [
    _require(f"nn.modules.module._global_forward{when}_hooks") for when in ("", "_pre")
]
uncoalesced_indices = _require("Tensor._indices")
uncoalesced_values = _require("Tensor._values")
_tracing_state = _require("_C._get_tracing_state")
_transforms_are_active = _require("_C._are_functorch_transforms_active")
_dispatch_modes = _require("_C._len_torch_dispatch_stack")
_has_function_mode = _require("_C._is_torch_function_mode_enabled")
_is_any_autocast_on = _require("_C._is_any_autocast_enabled")
_profiler_is_on = _require("_C._autograd._profiler_enabled")
base_of = _require("Tensor._base").__get__
version_of = _require("Tensor._version").__get__

_require("autograd.forward_ad._current_level")
_require("ops.aten.detach.default._schema.is_mutable")
_require("Tensor._backward_hooks")
_require("Tensor._post_accumulate_grad_hooks")
# A sparse layer is a Module, and reads or overrides these as any subclass does.
for _name in (
    *("_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks"),
    *("_apply", "_save_to_state_dict", "_load_from_state_dict"),
):
    _require(_name, nn.Module(), "torch.nn.Module")

# These are optional. Without them, a frozen float layer does not pack its weights.
is_copy_on_write: Any = getattr(torch._C, "_is_cow_tensor", None)
lazy_clone: Any = getattr(torch, "_lazy_clone", None)
_use_count: Any = getattr(torch._C, "_storage_Use_Count", None)
has_copy_on_write = None not in (is_copy_on_write, lazy_clone, _use_count)


@disable_dynamo
def call_untraced(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def never_traced(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function` outside torch.compile.

    Unlike `untraced`, this also works where the compiler has given up on the caller, and would try
    to compile `function` instead.
    """
    is_possible = "torch._dynamo" in sys.modules
    return call_untraced(function, *arguments) if is_possible else function(*arguments)


def use_count(storage: torch.UntypedStorage) -> int:
    return int(_use_count(storage._cdata))


def in_forward_mode() -> bool:
    return torch.autograd.forward_ad._current_level >= 0


def is_recorded() -> bool:
    """Whether tracing, forward mode or a transform of torch.func must see each operation."""
    return _tracing_state() is not None or _transforms_are_active() or in_forward_mode()


def is_intercepted() -> bool:
    """Whether autocast, a mode, the profiler or a tracer must see or may change each operator."""
    return bool(
        _is_any_autocast_on()
        or _has_function_mode()
        or _dispatch_modes()
        or _profiler_is_on()
        or is_recorded()
    )


def is_mutating(overload: Any) -> bool:
    return bool(overload._schema.is_mutable)


def written_arguments(overload: Any, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    """The tensors that a call of an operator writes to."""
    formal = overload._schema.arguments
    given = dict(zip((each.name for each in formal), args, strict=False)) | kwargs
    names = [each.name for each in formal if each.alias_info and each.alias_info.is_write]
    return [each for each in tree_leaves([*map(given.get, names)]) if isinstance(each, Tensor)]


def has_gradient_hooks(tensor: Tensor) -> bool:
    return bool(tensor._backward_hooks or tensor._post_accumulate_grad_hooks)


def forget_size(optimizer: torch.optim.LBFGS) -> None:
    optimizer._numel_cache = None


def reflected_operators() -> dict[Any, Any]:
    """torch.compile's table of reflected operators, or an empty one if PyTorch has moved it."""
    compiler = sys.modules.get("torch._dynamo.variables.builtin")
    return getattr(compiler, "BUILTIN_TO_TENSOR_RFN_MAP", {})
