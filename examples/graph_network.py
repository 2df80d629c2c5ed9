"""Trains a two-layer graph convolutional network whose nodes are spread over ranks.

    torchrun --nproc-per-node 2 examples/graph_network.py

The graph is synthetic: nodes mostly link within their own class, and their features are too noisy
to tell the class alone.
"""

import argparse
from typing import Any

import numpy as np
import scipy.sparse
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

import tilemul as tm
from tilemul.distributed import DistributedMatrix

CLASSES, FEATURES, HIDDEN, LINKS = 8, 32, 16, 6


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Linear(FEATURES, HIDDEN)
        self.second = nn.Linear(HIDDEN, CLASSES)

    def forward(self, adjacency: DistributedMatrix, features: Tensor) -> Tensor:
        # The linear layers come before the products, so that the ranks exchange narrower features.
        hidden = adjacency.matmul(self.first(features), activation="relu")
        scores: Tensor = adjacency @ self.second(hidden)
        return scores


def make_graph(nodes: int) -> tuple[tm.BlockMatrix, Tensor, Tensor]:
    """The normalised adjacency matrix, the features and the classes."""
    random = np.random.default_rng(0)
    classes = np.arange(nodes) % CLASSES
    sources = np.repeat(np.arange(nodes), LINKS)
    strides = np.where(random.random(sources.size) < 0.02, 1, CLASSES)
    targets = (sources + strides * random.integers(1, 30, sources.size)) % nodes
    # As in real data, a node's number says nothing about its neighbours.
    names = random.permutation(np.arange(nodes))
    links: Any = scipy.sparse.csr_array(
        (np.ones(sources.size), (names[sources], names[targets.astype(int)])), shape=(nodes, nodes)
    )
    links = (links + links.T + scipy.sparse.eye_array(nodes)).sign()
    scale = scipy.sparse.diags_array(links.sum(axis=1) ** -0.5)
    adjacency = tm.BlockMatrix.from_scipy(scale @ links @ scale, block=1).astype("float32")
    labels = classes[np.argsort(names)]
    features = np.eye(CLASSES, FEATURES)[labels] + 2 * random.standard_normal((nodes, FEATURES))
    return adjacency, torch.tensor(features).float(), torch.tensor(labels).float()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=20000)
    parser.add_argument("--steps", type=int, default=50)
    options = parser.parse_args()
    dist.init_process_group("gloo")
    is_root = dist.get_rank() == 0
    whole, all_features, all_labels = make_graph(options.nodes) if is_root else (None, None, None)

    adjacency = DistributedMatrix.scatter(whole, dist.group.WORLD)
    features = adjacency.scatter_operand(all_features)
    labels = adjacency.scatter_operand(all_labels).long()
    if is_root:
        print(adjacency.report(HIDDEN))

    torch.manual_seed(0)
    model = DistributedDataParallel(Network())
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    for step in range(1, options.steps + 1):
        scores = model(adjacency, features)
        loss = nn.functional.cross_entropy(scores, labels, reduction="sum") / options.nodes
        optimizer.zero_grad()
        # DistributedDataParallel averages the ranks' gradients, and we want their sum.
        (loss * dist.get_world_size()).backward()
        optimizer.step()
        if step % 10 == 0 or step == 1:
            totals = torch.stack(
                [loss.detach(), (scores.argmax(1) == labels).sum() / options.nodes]
            )
            dist.all_reduce(totals)
            if is_root:
                print(f"step {step}: loss {totals[0]:.4f}, {totals[1]:.0%} right")
    # Gloo's threads abort the process if they still hold a tensor when Python exits.
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
