"""The engine that sends messages with torch.distributed."""

from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from tilemul._core import ArgumentError
from tilemul.distributed._protocol import Messages, Words

# A group's members cannot duplicate it alone, so a tag keeps our messages apart from the caller's.
_TAG = 0x746D


class ProcessGroupEngine:
    def __init__(self, group: dist.ProcessGroup) -> None:
        backends = dist.get_backend_config(group)
        if "cpu:" not in backends:
            raise ArgumentError(
                f"the process group has only {backends!r}, and the product runs on the CPU; "
                "start it with the back end 'cpu:gloo,cuda:nccl'"
            )
        self._group = group
        self.rank, self.ranks = dist.get_rank(group), dist.get_world_size(group)
        self._global_ranks = [dist.get_global_rank(group, rank) for rank in range(self.ranks)]
        self._requests: list[Any] = []

    def maximum(self, values: Words) -> Words:
        dist.all_reduce(torch.from_numpy(values), dist.ReduceOp.MAX, self._group)
        return values

    def all_to_all(self, sent: Words) -> Words:
        received = np.empty_like(sent)
        dist.all_to_all_single(
            torch.from_numpy(received), torch.from_numpy(sent), group=self._group
        )
        return received

    def start(self, sends: Messages, receives: Messages) -> None:
        self._requests = [
            post(torch.from_numpy(data), self._global_ranks[rank], self._group, _TAG)
            for post, messages in ((dist.irecv, receives), (dist.isend, sends))
            for rank, data in messages
        ]

    def wait(self) -> None:
        for request in self._requests:
            request.wait()
        self._requests = []
