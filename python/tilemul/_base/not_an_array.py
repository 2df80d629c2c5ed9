"""Makes NumPy raise an error for a sparse object, instead of wrapping it in a 0-d array."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NoReturn

import numpy as np


def _ufunc(self: "NotAnArray", ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    names = self._UFUNCS.get(ufunc, ()) if method == "__call__" else ()
    # `dense += w` comes with the dense array as `out`.
    [out] = options.pop("out", [None]) if ufunc in (np.add, np.subtract) else [None]
    for at, name in enumerate(names):
        if inputs[at] is self and hasattr(self, name) and not options:
            result = getattr(self, name)(*inputs[:at], *inputs[at + 1 :])
            if out is None and result is not NotImplemented:
                return result
            if isinstance(out, np.ndarray) and isinstance(result, np.ndarray):
                np.copyto(out, result)
                return out
    raise self._refusal(f"numpy.{ufunc.__name__}")


class _OnClassOnly:
    """Makes `__array_ufunc__` a function on the class, and None on an instance.

    NumPy looks it up on the class. CuPy asks the instance, and leaves `x @ w` to `w` only if it
    finds None there.
    """

    def __get__(self, instance: object, _owner: type | None = None) -> Callable[..., Any] | None:
        return _ufunc if instance is None else None


class NotAnArray:
    __slots__ = ()
    _TO_ARRAY: ClassVar[str]
    """The error message's advice on how to get an array instead."""
    _UFUNCS: ClassVar[Mapping[Any, tuple[str, ...]]] = {np.matmul: ("__matmul__", "__rmatmul__")}
    """For each ufunc, the methods to call when this object is its first or its second operand."""
    _FUNCTIONS: ClassVar[frozenset[Any]] = frozenset(
        {np.shape, np.result_type, np.common_type, np.iscomplexobj, np.isrealobj}
    )
    """The allowed NumPy functions, which use only the object's own attributes and methods."""

    def _refusal(self, asker: str) -> TypeError:
        return TypeError(
            f"{asker} needs a dense array, not a {type(self).__name__}; {self._TO_ARRAY}"
        )

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise self._refusal("NumPy")

    def __array_function__(
        self, function: Any, _types: object, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        # Without this, array_equal and others would hide the error above, and answer False.
        if function in self._FUNCTIONS:
            return function.__wrapped__(*args, **kwargs)
        raise self._refusal(f"{function.__module__}.{function.__name__}")

    __array_ufunc__ = _OnClassOnly()
