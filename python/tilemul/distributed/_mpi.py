"""The engine that sends messages with mpi4py."""

import weakref

import numpy as np
from mpi4py import MPI

from tilemul._core import ArgumentError, Error
from tilemul.distributed._protocol import Messages, Words


def _check_running() -> None:
    if not MPI.Is_initialized() or MPI.Is_finalized():
        raise Error("MPI is not running: work between its Init and its Finalize")


def _free(comm: MPI.Comm) -> None:
    # The garbage collector may run on a thread that must not call MPI. MPI's Finalize then frees
    # the communicator instead.
    if not MPI.Is_finalized() and (
        MPI.Query_thread() == MPI.THREAD_MULTIPLE or MPI.Is_thread_main()
    ):
        comm.Free()


class MpiEngine:
    def __init__(self, comm: MPI.Comm) -> None:
        _check_running()
        if comm == MPI.COMM_NULL:
            raise ArgumentError("comm is COMM_NULL")
        if comm.Is_inter():
            raise ArgumentError("comm joins two groups; expected one group")
        # On a duplicate, our messages never meet the caller's.
        self._comm = comm.Dup()
        weakref.finalize(self, _free, self._comm)
        self.rank, self.ranks = comm.Get_rank(), comm.Get_size()
        self._requests: list[MPI.Request] = []

    def maximum(self, values: Words) -> Words:
        _check_running()
        self._comm.Allreduce(MPI.IN_PLACE, values, MPI.MAX)
        return values

    def all_to_all(self, sent: Words) -> Words:
        received = np.empty_like(sent)
        self._comm.Alltoall(sent, received)
        return received

    def start(self, sends: Messages, receives: Messages) -> None:
        self._requests = [self._comm.Irecv(data, rank, 0) for rank, data in receives]
        self._requests += [self._comm.Isend(data, rank, 0) for rank, data in sends]
        # A long message needs a handshake first, which MPI advances only inside its own calls.
        MPI.Request.Testall(self._requests)

    def wait(self) -> None:
        MPI.Request.Waitall(self._requests)
        self._requests = []
