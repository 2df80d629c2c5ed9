"""What NumPy gets from a matrix that is not dense: an error, never a 0-d array of one object."""

from collections.abc import Callable
from typing import Any, ClassVar, NoReturn

import numpy as np

# These go by the attributes `shape` and `dtype`.
_ANSWERED = frozenset({np.shape, np.result_type, np.iscomplexobj, np.isrealobj})


def _ufunc(self: "NotAnArray", ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    if ufunc is np.matmul and method == "__call__" and not options:
        a, b = inputs
        operator = getattr(self, "__matmul__" if a is self else "__rmatmul__", None)
        if operator is not None:
            return operator(b if a is self else a)
    raise self._refusal(f"numpy.{ufunc.__name__}")


class _OnClassOnly:
    """NumPy looks `__array_ufunc__` up on the class. CuPy asks the instance, and leaves `x @ w` to
    `w` only if it finds None there.
    """

    def __get__(self, instance: object, _owner: type | None = None) -> Callable[..., Any] | None:
        return _ufunc if instance is None else None


class NotAnArray:
    __slots__ = ()
    _TO_ARRAY: ClassVar[str]
    """How to get an array instead."""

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
        if function in _ANSWERED:
            return function.__wrapped__(*args, **kwargs)
        raise self._refusal(f"{function.__module__}.{function.__name__}")

    __array_ufunc__ = _OnClassOnly()
