"""`__torch_function__` for an operand that is not a tensor."""

import operator
import sys
from typing import Any


class TorchFunction(classmethod):  # type: ignore[type-arg]
    """A class method that mends torch.compile's table of reflected operators when it is looked up.

    The table lacks `@`, so `w @ x` would arrive as `x.matmul(w)`: for a square matrix, a wrong
    result without an error. The compiler looks this method up just before it reads the table.
    """

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        compiler = sys.modules.get("torch._dynamo.variables.builtin")
        reflected = getattr(compiler, "BUILTIN_TO_TENSOR_RFN_MAP", None)
        if reflected is not None:
            reflected.setdefault(operator.matmul, sys.modules["torch"].Tensor.__rmatmul__)
        return super().__get__(instance, owner)
