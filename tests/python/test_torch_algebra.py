"""Arithmetic on matrices whose values are tensors keeps their gradients, or says that it cannot."""

import operator

import numpy as np
import pytest
import scipy.sparse

import tilemul as tm
from helpers import random_matrix
from sparse_samples import elements, sample

torch = pytest.importorskip("torch")

SCIPY = scipy.sparse.eye_array(11, k=1) * 3
# The same code runs on matrices and on dense tensors.
FUNCTIONS = {
    "sum": lambda a, b, t: a + 2 * b.mT,
    "difference": lambda a, b, t: -a - b / 4,
    "elementwise": lambda a, b, t: a * b * a,
    "abs": lambda a, b, t: abs(a) + b,
    "product": lambda a, b, t: a @ b.mT @ a,
    "scalar tensor": lambda a, b, t: t[0] * a + b / t[1],
    "scaled rows and columns": lambda a, b, t: a * t + t[:, None] * b,
    "dense sum": lambda a, b, t: t - a + b,
}


def with_tensor(w):
    matrix = tm.BlockMatrix(w.pattern, torch.tensor(w.values, requires_grad=True))
    return matrix.T if w.is_transposed else matrix


def dense(value):
    return value.to_dense() if isinstance(value, tm.BlockMatrix) else value


def assert_same_gradients(result, expected, leaves):
    assert torch.equal(dense(result), expected)
    weights = (torch.arange(expected.numel()).reshape(expected.shape) % 5).to(expected.dtype)
    found, wanted = (
        torch.autograd.grad(dense(each), leaves, weights, materialize_grads=True)
        for each in (result, expected)
    )
    assert all(map(torch.equal, found, wanted))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients_are_those_of_dense_tensors(name):
    rng = np.random.default_rng(list(name.encode()))
    for groups, batch in [(None, ())] * 6 + [(2, (3,))] * 2:
        a = with_tensor(sample(rng, (11, 11), dtype="float64", groups=groups, batch=batch))
        b = with_tensor(sample(rng, (11, 11), dtype="float64", groups=groups))
        t = torch.tensor(2.0 ** rng.integers(3, size=11), requires_grad=True)
        expected = FUNCTIONS[name](a.to_dense(), b.to_dense(), t)
        assert_same_gradients(FUNCTIONS[name](a, b, t), expected, [a.values, b.values, t])


def test_reductions_scipy_operands_and_plans_have_gradients():
    rng = np.random.default_rng(0)
    other = torch.tensor(SCIPY.toarray())
    for _ in range(6):
        w = with_tensor(sample(rng, (11, 11), dtype="float64"))
        flags = {"transpose_a": w.is_transposed, "transpose_b": w.is_transposed}
        product = tm.plan_sparse_product(w.pattern, w.pattern, **flags)
        for ours, theirs in (
            (lambda a: a.sum(), lambda x: x.sum()),
            (lambda a: a.sum(0), lambda x: x.sum(0)),
            (lambda a: a.mean(1), lambda x: x.sum(1) / 11),
            (lambda a: a.diagonal(-2), lambda x: x.diagonal(-2)),
            (lambda a: a.trace(3), lambda x: x.diagonal(3).sum()),
            (lambda a: a.copy().toarray(), lambda x: x),
            (lambda a: a * np.arange(11.0), lambda x: x * torch.arange(11.0)),
            (lambda a: a @ SCIPY - SCIPY, lambda x: x @ other - other),
            (lambda a, product=product: product(a, a), lambda x: x @ x),
        ):
            assert_same_gradients(ours(w), theirs(w.to_dense()), [w.values])
        assert np.array_equal(elements(w * np.zeros(11)), elements(w))


def test_a_matrix_without_groups_sums_the_gradients_of_all():
    rng = np.random.default_rng(0)
    for _ in range(5):
        a, b = (with_tensor(sample(rng, (9, 9), dtype="float64", groups=g)) for g in (None, 3))
        expected = a.to_dense() @ b.to_dense() @ a.to_dense()
        assert_same_gradients(a @ b @ a, expected, [a.values, b.values])


def test_second_derivatives():
    p = tm.Pattern.from_elements(np.tri(3, dtype=bool), 2)
    values = torch.linspace(-1, 2, 12, dtype=torch.float64).view(3, 2, 2).requires_grad_()

    def function(given):
        w = tm.BlockMatrix(p, given)
        return (w @ w.T * w + w).values

    assert torch.autograd.gradgradcheck(function, [values])


def test_what_goes_through_scipy_refuses_to_drop_a_gradient():
    w = with_tensor(random_matrix((11, 11)))
    for function in lambda a: a[1:], lambda a: a**2, lambda a: SCIPY @ a, lambda a: a.max():
        with pytest.raises(tm.ArgumentError, match="drop the gradient"):
            function(w)
        with torch.no_grad():
            function(w)
    with torch.no_grad():
        assert torch.equal(w[1:].to_dense(), w.to_dense()[1:])
    with pytest.raises(tm.ArgumentError, match="drop the gradient"):
        random_matrix((11, 11)).maximum(torch.ones(11, 11, requires_grad=True))
    with pytest.raises(tm.ArgumentError, match="leaf"):
        operator.imul(w, 2)


def test_values_that_were_overwritten_are_noticed():
    w = with_tensor(random_matrix((11, 11)))
    total = (w @ w).sum()
    with torch.no_grad():
        w *= 2
    with pytest.raises(RuntimeError, match="inplace"):
        total.backward()


def test_the_weight_of_a_sparse_layer_is_an_operand():
    from tilemul.torch import BlockSparseLinear

    w = random_matrix((8, 8), 2, 0.5)
    layer = BlockSparseLinear(w.pattern)
    result = w @ layer.weight + layer.weight
    weight = layer.weight.to_dense()
    expected = torch.from_numpy(w.to_dense()) @ weight + weight
    assert isinstance(result, tm.BlockMatrix)
    found, wanted = (torch.autograd.grad(each.sum(), layer.values) for each in (result, expected))
    torch.testing.assert_close(found, wanted)
