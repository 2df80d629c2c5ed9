"""`__torch_function__` for an operand that is not a tensor."""

import operator
import sys
from typing import Any


def reflected_operators() -> dict[Any, Any]:
    """torch.compile's private table, or an empty one if it is not where it was."""
    compiler = sys.modules.get("torch._dynamo.variables.builtin")
    return getattr(compiler, "BUILTIN_TO_TENSOR_RFN_MAP", {})


class TorchFunction(classmethod):  # type: ignore[type-arg]
    """A class method that mends torch.compile's table of reflected operators when it is looked up.

    The table lacks `@`, so `w @ x` would arrive as `x.matmul(w)`: for a square matrix, a wrong
    result. The compiler looks this method up just before it reads the table. Where the entry could
    not be added, compiled products are refused.
    """

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if torch := sys.modules.get("torch"):
            reflected_operators().setdefault(operator.matmul, torch.Tensor.__rmatmul__)
        return super().__get__(instance, owner)
