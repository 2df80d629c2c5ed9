"""Mt-KaHyPar as a partitioner."""

import threading
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilemul._base import _core
from tilemul._base.arguments import import_extra
from tilemul._planning.hypergraph import Hypergraph

# Mt-KaHyPar's weights, and their sums, are 32-bit.
_MOST_TOTAL_WEIGHT = 1 << 29
# Mt-KaHyPar's seed is global.
_lock = threading.Lock()


def load() -> ModuleType:
    return import_extra("mtkahypar", "partition")


@cache
def _initializer() -> Any:
    # One thread, since its pool of workers would not survive a fork.
    return load().initialize(1, False)


def _scaled(weights: NDArray[np.int64], total: float) -> NDArray[np.int64]:
    return -(-weights // (1 + int(total) // _MOST_TOTAL_WEIGHT))


def _nets(graph: Hypergraph) -> tuple[list[list[int]], list[int]]:
    """The nets that can be cut, and their weights."""
    sizes = np.diff(graph.net_starts)
    weights = _scaled(graph.net_weights, graph.net_weights.astype(float) @ sizes)
    kept = np.flatnonzero((sizes > 1) & (weights > 0))
    pins, starts = graph.pins.tolist(), graph.net_starts.tolist()
    return [pins[starts[net] : starts[net + 1]] for net in kept], weights[kept].tolist()


def partition(graph: Hypergraph, parts: int, tolerance: float, seed: int) -> NDArray[np.int32]:
    count = graph.num_vertices
    nets, net_weights = _nets(graph)
    if parts == 1 or count <= parts or not nets:
        return _core.rebalance(graph, parts, tolerance, np.arange(count, dtype=np.int32) % parts)

    weights = _scaled(graph.vertex_weights, graph.vertex_weights.sum())
    # Mt-KaHyPar refuses a vertex that outweighs a part. Such a vertex fills a part either way.
    while weights.max() > (share := max(1, -(-int(weights.sum()) // parts))):
        weights = np.minimum(weights, share)
    library = load()
    with _lock:
        context = _initializer().context_from_preset(library.PresetType.DETERMINISTIC)
        context.logging = False
        context.set_partitioning_parameters(parts, min(tolerance, parts), library.Objective.KM1)
        # Mt-KaHyPar's own limit rounds the mean weight up first. This one uses the exact mean.
        limit = max(share, int(weights.sum() * min((1 + tolerance) / parts, 1)))
        context.set_individual_target_block_weights([limit] * parts)
        library.set_seed(seed % (1 << 31))
        hypergraph = _initializer().create_hypergraph(
            context, count, len(nets), nets, weights.tolist(), net_weights
        )
        answer = hypergraph.partition(context).get_partition()
    return _core.rebalance(graph, parts, tolerance, np.array(answer, np.int32))
