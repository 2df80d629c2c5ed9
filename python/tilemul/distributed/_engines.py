"""Picks the engine for the caller's communicator, and sends one rank's errors to all ranks."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

import numpy as np

from tilemul._base import _core
from tilemul._core import ArgumentError, Error
from tilemul.distributed._protocol import Engine

Communicator: TypeAlias = Any
"""An mpi4py intracommunicator or a torch.distributed process group; None is PyTorch's default."""


def _engine_for(comm: Communicator) -> Engine:
    # Importing mpi4py would start MPI. A caller who has its communicator has imported it already.
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is not None and isinstance(comm, mpi.Comm):
        from tilemul.distributed._mpi import MpiEngine

        return MpiEngine(comm)
    dist = sys.modules.get("torch.distributed")
    if dist is not None and dist.is_available() and dist.is_initialized():
        group = dist.group.WORLD if comm is None else comm
        if isinstance(group, dist.ProcessGroup):
            from tilemul.distributed._process_group import ProcessGroupEngine

            return ProcessGroupEngine(group)
    raise ArgumentError(
        f"comm is {comm!r}; expected a communicator of mpi4py (pip install 'tilemul[mpi]'), or a "
        "running process group of torch.distributed that this process is in"
    )


class Ranks:
    """The ranks of a communicator.

    An error inside `with ranks:` is sent to the other ranks, which raise it in their next
    collective call.
    """

    def __init__(self, comm: Communicator) -> None:
        self._engine = _engine_for(comm)
        self.rank, self.count = self._engine.rank, self._engine.ranks
        self.core = _core.Exchange(self._engine)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, Exception):
            return
        name, text = type(error).__name__, str(error).encode(errors="backslashreplace").decode()
        if isinstance(error, Error):
            try:
                self.core.fail(name, text)
            except Error as shared:
                raise shared from None
        with suppress(Error):
            self.core.fail("Error", f"{name}: {text}")

    def any(self, *flags: bool) -> list[bool]:
        """Whether each flag is set on any rank.

        Call it only right after a collective call, when no rank can have failed.
        """
        return [bool(each) for each in self._engine.maximum(np.array(flags, np.int64))]


@contextmanager
def together(comm: Communicator) -> Iterator[None]:
    """Raises an error on all ranks if a `with` block raises on any of them. Collective.

    Use it around work that each rank does alone, such as reading its rows. Otherwise one rank could
    fail while the others wait for it. The block must not make a collective call.

    Args:
        comm: An mpi4py intracommunicator or a `torch.distributed` process group. None is PyTorch's
            default group.

    Raises:
        Error: The block raised on some rank. The message names the rank and the cause. A rank whose
            error is not one of tilemul's raises that error itself.

    Examples:
        ```python
        with together(comm):
            own = tm.read(f"rows-{comm.rank}.safetensors")
        a = DistributedMatrix.from_local(own, comm)
        ```
    """
    ranks = Ranks(comm)
    with ranks:
        yield
    ranks.core.agree("the end of a block")
