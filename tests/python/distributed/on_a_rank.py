"""Four processes, which run the scenarios on the last 1, 2, 3 and 4 of them.

`on_a_rank.py random|real` is one rank under mpirun. With the path of a store, it forks PyTorch's.
"""

import os
import sys
import traceback
from pathlib import Path
from types import SimpleNamespace

import scenarios


def mpi_worlds():
    from mpi4py import MPI

    rank = MPI.COMM_WORLD.rank
    for count in range(1, 5):
        comm = MPI.COMM_WORLD.Split(0 if rank >= 4 - count else MPI.UNDEFINED)
        if comm:
            # A message of ours that landed here would be lost to us.
            pending = comm.irecv()
            yield SimpleNamespace(comm=comm, rank=comm.rank, count=count, gather=comm.allgather)
            comm.send("own", comm.rank)
            assert pending.wait() == "own"


def torch_worlds(rank, store):
    import torch.distributed as dist

    def gather(value):
        values = [None] * count
        dist.all_gather_object(values, value, group)
        return values

    dist.init_process_group("gloo", Path(store).as_uri(), rank=rank, world_size=4)
    for count in range(1, 5):
        group = dist.new_group(range(4 - count, 4)) if count < 4 else None
        if dist.get_rank() >= 4 - count:
            yield SimpleNamespace(comm=group, rank=dist.get_rank(group), count=count, gather=gather)
    dist.barrier()
    dist.destroy_process_group()


def run(worlds, scenarios_for):
    try:
        for world in worlds:
            for scenario in scenarios_for(world):
                scenario(world)
            if world.rank == 0:
                print(f"passed on {world.count}", flush=True)
    # A skip is no Exception, and must not pass either.
    except BaseException:
        # The launcher then ends the other ranks, for which MPI's own exit would wait.
        traceback.print_exc()
        os._exit(1)


def main(matrices, store=None):
    is_real = matrices == "real"
    chosen = scenarios.ON_REAL_MATRICES if is_real else scenarios.ON_RANDOM_MATRICES
    if store is None:
        run(mpi_worlds(), lambda _: chosen)
        return

    import tensor_scenarios
    import torch

    # Gloo is slow on few cores, and the engine is the same for any count.
    one = (
        scenarios.a_good_partition_sends_little
        if is_real
        else scenarios.a_result_is_the_next_operand
    )
    every = chosen if is_real else chosen + tensor_scenarios.ALL

    def on_a_rank(rank):
        torch.set_num_threads(1)
        run(torch_worlds(rank, store), lambda world: every if world.count == 3 else [one])

    torch.multiprocessing.start_processes(on_a_rank, nprocs=4, start_method="fork")


main(*sys.argv[1:])
