"""Products of a matrix whose rows are spread over the ranks of mpi4py or torch.distributed."""

from tilemul._base import pickles as _pickles
from tilemul.distributed._engines import together
from tilemul.distributed._matrix import DistributedMatrix
from tilemul.distributed._report import DistributedReport, predict_distribution

__all__ = ["DistributedMatrix", "DistributedReport", "predict_distribution", "together"]

_pickles.publish(__name__)
