"""Run by a test, since it starts processes of its own. It prints the checks that passed."""

import os
import sys
from pathlib import Path

import pytest
import torch
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import tilemul as tm
from tilemul.torch import BlockSparseLinear, sparsify_

X = torch.linspace(0, 99, 256 * 256).cos().view(2, 128, 256)


def layer_from(seed):
    torch.manual_seed(seed)
    return BlockSparseLinear(tm.Pattern.random((256, 256), 16, 0.5, seed), dtype=torch.float64)


def check_sharding(rank):
    layer, alone = layer_from(0), layer_from(0)
    fully_shard(layer, mesh=init_device_mesh("cpu", (2,)))
    layer(X[rank].double()).square().mean().backward()
    alone(X.double()).square().mean().backward()
    torch.testing.assert_close(layer.values.grad.full_tensor(), alone.values.grad)
    loaded = layer_from(1)
    loaded.load_state_dict(get_model_state_dict(layer, options=StateDictOptions(True)))
    assert torch.equal(loaded(X.double()), alone(X.double()))


def train_on_a_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store = (folder / "store").as_uri()
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
    # The second rank starts from another pattern, and must take the first's.
    layer, alone = layer_from(rank), layer_from(0)
    model = DistributedDataParallel(layer)
    for _ in range(2):
        model(model(X[rank].double())).square().mean().backward()
        alone(alone(X.double())).square().mean().backward()
    assert layer.pattern == alone.pattern
    torch.testing.assert_close(layer.values.grad, alone.values.grad)
    for each in layer, alone:
        each.load_state_dict(layer_from(2).state_dict())
        each.zero_grad()
    model(X[rank].double()).square().mean().backward()
    alone(X.double()).square().mean().backward()
    torch.testing.assert_close(layer.values.grad, alone.values.grad)
    sparsify_(layer, sparsity=0.75)
    with pytest.raises(tm.Error, match="wrap it anew"):
        model(X[rank].double())
    DistributedDataParallel(layer)(X[rank].double()).sum().backward()
    check_sharding(rank)
    torch.distributed.destroy_process_group()


def check_forked_loaders():
    layer = layer_from(0).float().requires_grad_(False)

    def encode(batch):
        y = layer(batch[0])[None, None]
        return tm.attention(y, y, y, causal=True)

    expected = [encode([each]) for each in X]
    loader = torch.utils.data.DataLoader(
        X, num_workers=2, collate_fn=encode, multiprocessing_context="fork", timeout=60
    )
    torch.testing.assert_close(list(loader), expected)


if __name__ == "__main__":
    # First, since PyTorch's own threads would not survive the fork.
    torch.multiprocessing.start_processes(
        train_on_a_rank, (Path(sys.argv[1]),), 2, start_method="fork"
    )
    print("ranks", flush=True)
    check_forked_loaders()
    print("loaders")
