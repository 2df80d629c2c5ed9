"""`layer.weight` does what a dense layer's weight does, and is a BlockMatrix too."""

import copy
import pickle

import numpy as np
import pytest

import tilemul as tm

torch = pytest.importorskip("torch")
layers = pytest.importorskip("tilemul.torch")
nn, assert_close = torch.nn, torch.testing.assert_close
functional = nn.functional

PATTERN = tm.Pattern.random((10, 14), (4, 3), 0.5)
X = torch.linspace(-1, 1, 42).cos().view(3, 14)


@pytest.fixture
def layer():
    torch.manual_seed(0)
    torch.compiler.reset()
    return layers.BlockSparseLinear(PATTERN)


def dense_of(values, pattern=PATTERN):
    return tm.BlockMatrix(pattern, values).to_dense()


class Custom(torch.autograd.Function):
    @staticmethod
    def forward(ctx, weight):
        ctx.save_for_backward(weight)
        return weight * weight

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad * ctx.saved_tensors[0]


PRODUCTS = [
    lambda w: X @ w.T,
    lambda w: w @ X.T,
    lambda w: X.matmul(w.t()),
    lambda w: torch.mm(w, X.T),
    lambda w: X[0] @ w.mT,
    lambda w: functional.linear(X.to(w.dtype), w, torch.ones(w.shape[0], device=w.device)),
    lambda w: functional.linear(X if isinstance(w, torch.Tensor) else None, weight=w),
]
READS = [
    lambda w: w @ w.T,
    lambda w: functional.linear(X, w, torch.tensor(2.0)),
    lambda w: functional.linear(X[:, 2:9], w[:, 2:9]),
    lambda w: functional.embedding(torch.tensor([7, 0, 7]), w),
    lambda w: torch.einsum("bi,oi->bo", X, w),
    lambda w: torch.addmm(X[0, :10], X, w.transpose(0, 1)),
    lambda w: torch.cat([w, 1 + w]),
    lambda w: w.double().norm(dim=1),
    lambda w: w.view(2, 5, 14).permute(2, 0, 1)[3] * 2,
    lambda w: w.chunk(2)[1].sum(0),
    lambda w: w.unsqueeze(0).expand(2, -1, -1) * w.detach().abs().max(),
    lambda w: w.T.contiguous(),
]


def assert_as_dense(layer, read, run):
    found, expected = run(), read(dense_of(layer.values))
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(y.square().sum(), layer.values) for y in (found, expected)))


@pytest.mark.parametrize("read", [*PRODUCTS, *READS, Custom.apply, lambda w: Custom.apply(w[1:4])])
def test_reading_gives_the_dense_results_and_gradients(layer, read):
    assert_as_dense(layer, read, lambda: read(layer.weight))
    with torch.inference_mode():
        assert_close(read(layer.weight), read(dense_of(layer.values)))


def test_reading_compiles_as_one_graph(layer):
    def read(weight):
        return torch.cat([each(weight).float().flatten() for each in PRODUCTS + READS])

    compiled = torch.compile(lambda: read(layer.weight), fullgraph=True, backend="aot_eager")
    assert_as_dense(layer, read, compiled)


@pytest.mark.parametrize(
    "write", [lambda w: w.zero_(), lambda w: w.data.zero_(), lambda w: w.detach()[:].zero_()]
)
def test_compiled_code_never_loses_a_write(layer, write):
    compiled = torch.compile(lambda: write(layer.weight), fullgraph=True, backend="aot_eager")
    with torch.no_grad(), pytest.raises(Exception, match="in compiled code, zero_"):
        compiled()


def test_a_compiled_product_makes_nothing_dense(layer):
    graphs = []

    def keep(graph, _inputs):
        graphs.append(graph)
        return graph

    def products():
        return X @ layer.weight.T + tm.matmul(X, layer.weight.T) * layer.weight.values.shape[0]

    backend = torch._dynamo.backends.common.aot_autograd(fw_compiler=keep)
    with torch.no_grad():
        assert_close(torch.compile(products, fullgraph=True, backend=backend)(), products())
    assert "tilemul.matmul" in graphs[0].code
    assert "index_put" not in graphs[0].code


@pytest.mark.parametrize("product", PRODUCTS)
def test_a_product_makes_nothing_dense(layer, product, monkeypatch):
    expected = product(dense_of(layer.values))
    monkeypatch.delattr("tilemul.torch._weight.scatter_blocks")
    assert_close(product(layer.weight), expected)


def test_it_describes_itself(layer):
    weight = layer.half().weight
    assert (weight.shape, weight.T.size(0), weight.ndim, len(weight)) == ((10, 14), 14, 2, 10)
    assert (weight.dtype, weight.device.type, weight.grad) == (torch.float16, "cpu", None)
    assert (weight.is_cpu, weight.is_meta, weight.new_ones(1).is_cpu) == (True, False, True)
    layer(X.half()).sum().backward()
    assert_close(weight.grad, dense_of(layer.values.grad))
    weight.requires_grad, weight.grad, weight.no_decay = False, None, True
    assert (layer.values.requires_grad, layer.values.grad) == (False, None)
    assert layer.values.no_decay
    assert layer.weight.no_decay
    layer.weight.requires_grad_()
    assert layer.values.requires_grad


def test_it_is_a_block_matrix(layer, tmp_path):
    weight, dense = layer.weight, dense_of(layer.values).detach()
    assert isinstance(weight, tm.BlockMatrix)
    assert weight.values is layer.values
    assert (weight.pattern, weight.T.is_transposed) == (PATTERN, True)
    tm.write(tmp_path / "w.safetensors", weight)
    for other in (
        weight.astype("float64"),
        weight.with_pattern(PATTERN),
        tm.read(tmp_path / "w.safetensors"),
        pickle.loads(pickle.dumps(weight.T)).T,
        copy.deepcopy(weight),
        copy.copy(weight),
    ):
        assert_close(torch.as_tensor(other.to_dense()).float(), dense)
    assert_close(weight.to_scipy().toarray(), dense.numpy())
    assert_close(tm.softmax(weight).values, tm.softmax(copy.copy(weight)).values)
    plan = tm.plan("dense_sparse", PATTERN, 3, transpose=True)
    for y in plan(X, weight), weight.T.bind(3, "dense_sparse")(X), tm.matmul(X, weight.T):
        assert_close(y, X @ dense.T)
    with torch.no_grad():
        assert_close(X.numpy() @ weight.T, (X @ dense.T).numpy())
        assert_close(weight @ X.numpy().T, (dense @ X.T).numpy())


def scale_in_place(layer):
    layer.weight *= 2
    layer.weight.data /= 3


@pytest.mark.parametrize(
    "write",
    [
        scale_in_place,
        lambda m: m.weight.data.clamp_(-0.1, 0.1),
        lambda m: m.weight.copy_(m.weight.sin()),
        lambda m: m.weight.__setitem__((slice(2, 9), 4), 0),
        lambda m: m.weight.data[4:].T[::2].zero_(),
        lambda m: m.weight.detach().view(-1)[30:].neg_(),
        lambda m: setattr(m.weight, "data", m.weight.data.double() / 7),
        lambda m: torch.mul(m.weight, 5, out=m.weight),
        lambda m: nn.init.zeros_(m.weight),
    ],
)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_writing_reaches_the_blocks(layer, write, mode):
    dense = nn.Linear(14, 10)
    dense.weight.data = dense_of(layer.values).detach()
    with mode():
        write(layer)
        write(dense)
    assert_close(dense_of(layer.values), dense.weight)


@pytest.mark.parametrize(
    "fill",
    [nn.init.normal_, nn.init.xavier_uniform_, nn.init.kaiming_normal_, nn.init.trunc_normal_],
)
@pytest.mark.parametrize("pattern", [PATTERN, tm.Pattern.random((10, 14), 2, 0.5)])
def test_a_random_fill_draws_the_stored_weights(pattern, fill):
    layer = layers.BlockSparseLinear(pattern)
    stored = dense_of(layer.values, pattern) != 0
    torch.manual_seed(1)
    expected = fill(torch.empty(10, 14)) * stored
    torch.manual_seed(1)
    fill(layer.weight)
    assert_close(dense_of(layer.values, pattern), expected)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda m: m.weight.data.add_(1), tm.PatternError, "has none"),
        (lambda m: m.weight.data[:].fill_(1), tm.PatternError, "has none"),
        (lambda m: setattr(m.weight, "data", torch.ones(10, 14)), tm.PatternError, "has none"),
        (lambda m: setattr(m.weight, "data", torch.zeros(9, 14)), tm.ShapeError, r"\(9, 14\)"),
        (lambda m: setattr(m, "weight", nn.Linear(14, 10).weight), tm.ArgumentError, "replaced"),
        (lambda m: setattr(torch.ones(1), "data", m.weight.data), RuntimeError, "incompatible"),
        (lambda m: m.weight.data.t_(), tm.ArgumentError, "t_ cannot"),
        (lambda m: m.weight.data_ptr(), tm.ArgumentError, "data_ptr cannot"),
        (lambda m: m.weight.register_hook(print), tm.ArgumentError, "layer.values"),
        (lambda m: torch.autograd.grad(m(X).sum(), m.weight), tm.ArgumentError, "layer.values"),
        (lambda m: m.weight.mul_(2), RuntimeError, "leaf Variable"),
        (lambda m: np.asarray(m.weight.detach()).fill(0), ValueError, "read-only"),
        (lambda m: torch.optim.SGD([m.weight]), ValueError, "non-leaf"),
    ],
)
def test_what_cannot_work_is_refused_and_changes_nothing(layer, action, error, message):
    before = layer(X)
    with pytest.raises(error, match=message):
        action(layer)
    assert torch.equal(layer(X), before)
