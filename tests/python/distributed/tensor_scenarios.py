"""The same for PyTorch's tensors, beside autograd on the dense matrix."""

import pytest
import torch
from scenarios import scatter
from torch.testing import assert_close

import tilemul as tm
from helpers import normal, random_matrix


def leaf(shape, seed=0):
    return torch.from_numpy(normal(shape, "float64", seed)).requires_grad_()


def tracked_matrix(shape, block):
    pattern = random_matrix(shape, block).pattern
    return tm.BlockMatrix(pattern, leaf((pattern.num_blocks, *pattern.block), 1))


def gradients_reach_the_root(world):
    for shape, block in ((22, 17), (4, 3)), ((7, 7), 4):
        for transposed in False, True:
            for size in (), (3,):
                w = tracked_matrix(shape, block)
                given = w.T if transposed else w
                x, weights = (
                    leaf((given.shape[1], *size)),
                    leaf((given.shape[0], *size), 2).detach(),
                )
                a = scatter(world, given)
                y = a.matmul(a.scatter_operand(x), alpha=0.5, activation="gelu")
                (y * weights[a.rows]).sum().backward()
                expected = torch.nn.functional.gelu(0.5 * given.to_dense() @ x)
                assert_close(y, expected[a.rows])
                if world.rank == 0:
                    gradients = torch.autograd.grad((expected * weights).sum(), (x, w.values))
                    assert_close((x.grad, w.values.grad), gradients)


def local_parameters_and_second_derivatives(world):
    w, x, bias = tracked_matrix((20, 20), 2), leaf((20, 3)), leaf(3, 5)

    def penalty_gradients(multiply, inputs):
        first = torch.autograd.grad(multiply(*inputs).sin().sum(), inputs[:2], create_graph=True)
        return torch.autograd.grad(sum(each.square().sum() for each in first), inputs)

    d_values, d_x, d_bias = penalty_gradients(
        lambda _, x, bias: w.to_dense() @ x + bias, (w.values, x, bias)
    )
    with torch.no_grad():
        a = scatter(world, w)
    inputs = a.values.requires_grad_(), x[a.columns].detach().requires_grad_(), bias
    found = penalty_gradients(lambda _, x, bias: a.matmul(x, bias=bias), inputs)
    assert_close(found[0], a.with_values(d_values if world.rank == 0 else None).values)
    assert_close(found[1], d_x[a.columns])
    assert_close(sum(world.gather(found[2])), d_bias)
    a.values.data.zero_()
    assert not (a @ inputs[1]).any()


def tensors_keep_their_kind(world):
    w = random_matrix((20, 20), 2)
    a, x = scatter(world, w), leaf((20, 3)).detach().float()
    local = a.scatter_operand(x if world.rank == 0 else None).requires_grad_()
    whole = a.gather_result(a @ local)
    if world.rank == 0:
        assert_close(whole, w @ x)
        with pytest.raises(tm.ArgumentError, match="gather_result"):
            (whole.sum() + local.sum()).backward()
    with pytest.raises(TypeError, match="to_dense"):
        torch.ones(1).numpy() * a
    assert_close(local.T @ a, (x.T @ w)[:, a.columns])
    assert_close(
        torch.compile(lambda x: (a @ x).relu(), backend="eager")(local), (a @ local).relu()
    )
    values = torch.tensor(a.values, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        y = a.with_local_values(values) @ local
        assert_close(y, (w @ x)[a.rows])
    y.sum().backward()
    assert (y.dtype, local.grad.dtype) == (torch.bfloat16, torch.float32)
    assert values.grad.dtype == torch.float32

    odd = world.count - 1
    for error, text, bad in (
        (tm.DTypeError, "float64", local.double()),
        (tm.ShapeError, "shape", local[1:]),
        (tm.ArgumentError, "meta", local.to("meta")),
        *[(tm.ArgumentError, "gradient of the operand", local.detach())] * (world.count > 1),
    ):
        with pytest.raises(error, match=f"^rank {odd}.*{text}"):
            a @ (bad if world.rank == odd else local)


def backward_passes_that_differ(world):
    w, x = random_matrix((20, 20), 2, dtype="float64"), leaf((20, 3))
    a = scatter(world, w)
    local = x[a.columns].detach().requires_grad_()
    a.matmul(local, alpha=world.rank + 1).sum().backward()
    factors = torch.zeros(20, dtype=torch.float64)
    factors[a.rows] = world.rank + 1
    assert_close(local.grad[:, 0], (w.T @ sum(world.gather(factors)))[a.columns])

    y = a @ local
    loss = y.sum() if world.rank == 1 else y.square().sum()
    with pytest.raises(tm.ArgumentError, match=r"^rank 1 .* constant gradient"):
        torch.autograd.grad(loss, local, create_graph=True)

    learned, operand = a.with_local_values(torch.tensor(a.values).requires_grad_()), local.detach()
    y = learned @ operand
    if world.rank == 1:
        operand.zero_()
    with pytest.raises(RuntimeError if world.rank == 1 else tm.Error, match="inplace operation"):
        y.sum().backward()


ALL = [
    backward_passes_that_differ,
    gradients_reach_the_root,
    local_parameters_and_second_derivatives,
    tensors_keep_their_kind,
]
