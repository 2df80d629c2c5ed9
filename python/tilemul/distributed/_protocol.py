"""The interface of an engine, which carries messages between ranks."""

from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Words: TypeAlias = NDArray[np.int64]
Messages: TypeAlias = list[tuple[int, NDArray[np.uint8]]]


class Engine(Protocol):
    """The methods mean the same as those of the C++ class Exchange."""

    rank: int
    ranks: int

    def maximum(self, values: Words) -> Words: ...
    def all_to_all(self, sent: Words) -> Words: ...
    def start(self, sends: Messages, receives: Messages) -> None: ...
    def wait(self) -> None: ...
