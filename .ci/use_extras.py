"""Uses what the extras install, on each rank of an MPI job."""

import numpy as np
import torch
from mpi4py import MPI

import tilemul as tm
from tilemul.distributed import DistributedMatrix
from tilemul.torch import BlockSparseLinear

pattern = tm.Pattern.random((64, 64), 4, 0.3)
layer = BlockSparseLinear(pattern, bias=False)
expected = layer(torch.ones(64)).detach().numpy()

root = MPI.COMM_WORLD.rank == 0
w = tm.BlockMatrix(pattern, layer.values.detach().numpy())
a = DistributedMatrix.scatter(w if root else None, MPI.COMM_WORLD, partitioner="mtkahypar")
y = a.gather_result(a @ np.ones(a.local_shape[1], np.float32))
if root:
    np.testing.assert_allclose(y, expected, atol=1e-5)
