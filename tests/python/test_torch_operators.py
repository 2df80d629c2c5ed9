import gc
import mmap
import weakref

import numpy as np
import pytest

import tilemul as tm
from forks import with_torch
from helpers import element_mask, random_matrix, run_python

torch = pytest.importorskip("torch")
pytest.importorskip("tilemul.torch")
gradcheck, gradgradcheck = torch.autograd.gradcheck, torch.autograd.gradgradcheck
assert_close = torch.testing.assert_close

P = tm.Pattern.random((5, 7), (2, 3), 0.6)
GROUPED = tm.Pattern.random((5, 7), (2, 3), 0.6, groups=2)


@pytest.fixture(autouse=True)
def _fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def leaf(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def values_for(p, *batch, dtype=torch.float64):
    return leaf(*batch, p.num_blocks, *p.block, dtype=dtype)


@pytest.mark.parametrize("sparse_first", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("p", "values_batch", "dense_batch"),
    [(P, (), ()), (P, (), (2,)), (P, (2, 1), (2,)), (P, (), None), (P, (2,), None),
     (GROUPED, (), (2, 2)), (GROUPED, (2,), ()), (GROUPED, (), None)],
)  # fmt: skip
def test_product_gradients(sparse_first, transposed, p, values_batch, dense_batch):
    inner, outer = (7, 5) if sparse_first != transposed else (5, 7)
    sides = (inner, 2) if sparse_first else (2, inner)
    x = leaf(inner) if dense_batch is None else leaf(*dense_batch, *sides)
    bias = leaf(outer, 1) if sparse_first and dense_batch is not None else leaf(outer)

    def product(values, x, bias):
        w = tm.BlockMatrix(p, values).T if transposed else tm.BlockMatrix(p, values)
        return tm.matmul(*((w, x) if sparse_first else (x, w)), alpha=0.5, bias=bias)

    inputs = values_for(p, *values_batch), x, bias
    assert gradcheck(product, inputs)
    assert gradgradcheck(product, inputs, fast_mode=True)
    torch.library.opcheck(
        torch.ops.tilemul.matmul.default,
        (x, inputs[0], bias, *p._indices, transposed, sparse_first, 0.5, "none", torch.float64),
    )


@pytest.mark.parametrize(
    ("p", "batch"),
    [(P, (0,)), (P, (2, 0)), (tm.Pattern.random((5, 7), 2, 0), (3,)),
     (tm.Pattern.random((5, 0), 2, 1), (3,)), (tm.Pattern.random((0, 7), 2, 1), (3,))],
)  # fmt: skip
def test_empty_operands_have_zero_gradients(p, batch):
    values, x = values_for(p), leaf(*batch, p.shape[1])
    y = x @ tm.BlockMatrix(p, values).T
    y.sum().backward()
    assert_close(y, x.new_zeros((*batch, p.shape[0])))
    assert_close((values.grad, x.grad), (torch.zeros_like(values), torch.zeros_like(x)))


def test_offsets_pass_thirty_two_bits():
    # Only the pages that are touched take memory.
    pages = mmap.mmap(-1, 2**32 + 64, flags=mmap.MAP_PRIVATE)
    far = torch.frombuffer(pages, dtype=torch.float16).as_strided((3, 7), (2**30, 1))
    far.copy_(torch.randn(3, 7))
    values, results = values_for(P, dtype=torch.float16), []
    for x in far.requires_grad_(), far.detach().contiguous().requires_grad_():
        y = x @ tm.BlockMatrix(P, values).T
        results.append((y, *torch.autograd.grad(y.sum(), (values, x))))
    assert_close(*results, atol=0, rtol=0)


def test_a_pattern_and_its_tensors_are_freed_after_the_backward_pass():
    p, x = tm.Pattern.random((5, 7), (2, 3), 0.6), leaf(7, 2)
    w = tm.BlockMatrix(p, values_for(p))
    y, expected = w @ x, w.to_dense().sum(0).expand(2, 7).T.detach()
    pattern, indices = weakref.ref(p), weakref.ref(p._indices.indices)
    del p, w
    gc.collect()
    assert pattern() is None
    y.sum().backward()
    assert_close(x.grad, expected)
    del y
    gc.collect()
    assert indices() is None


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_storage_can_still_be_resized_as_fsdp_does(dtype):
    values, x = values_for(P, dtype=dtype), leaf(7, 2, dtype=dtype)
    y = tm.BlockMatrix(P, values) @ x
    for tensor in values, x, y:
        assert tensor.untyped_storage().resize_(0).nbytes() == 0


def test_forward_mode_is_refused_rather_than_zero():
    w, x = random_matrix((5, 7), dtype="float64"), leaf(7, 2).detach()
    for function in w.__matmul__, w.bind(2), lambda x: tm.BlockMatrix.from_dense(x, 2).values:
        with torch.autograd.forward_ad.dual_level(), pytest.raises(tm.Error, match="forward-mode"):
            function(torch.autograd.forward_ad.make_dual(x, x))
    with pytest.raises(tm.Error, match="forward-mode"):
        torch.func.jvp(lambda x: w @ x, (x,), (x,))
    with torch.autograd.forward_ad.dual_level():
        assert_close(w @ x, w.bind(2)(x))


@pytest.mark.parametrize("activation", ["relu", "gelu", "gelu_tanh", "silu"])
def test_gradients_through_the_fused_store(activation):
    def product(values, x, bias):
        return tm.matmul(x, tm.BlockMatrix(P, values), bias=bias, activation=activation)

    inputs = values_for(P), leaf(3, 5), leaf(7)
    assert gradcheck(product, inputs)
    assert gradgradcheck(product, inputs, fast_mode=True)


@pytest.mark.parametrize("sum_batch", [False, True])
@pytest.mark.parametrize(
    ("p", "keep", "left", "right"),
    [
        (P, None, (), ()),
        (P, "lower", (2,), ()),
        (P, "upper", (2, 1), (2,)),
        (GROUPED, "lower", (2,), (3, 1)),
    ],
)
def test_sampled_gradients(p, keep, left, right, sum_batch):
    def sampled(a, b):
        return tm.sampled_matmul(a, b, p, keep=keep, alpha=2, sum_batch=sum_batch).values

    inputs = leaf(*left, 5, 2), leaf(*right, 2, 7)
    assert gradcheck(sampled, inputs)
    assert gradgradcheck(sampled, inputs, fast_mode=True)
    arguments = *inputs, *p._indices, keep or "all", 2.0, sum_batch
    torch.library.opcheck(torch.ops.tilemul.sampled_matmul.default, arguments)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("p", "keep"), [(P, None), (GROUPED, "lower"), (P, "upper")])
def test_softmax_gradients(p, keep, transposed):
    def matrix(values):
        return tm.BlockMatrix(p, values).T if transposed else tm.BlockMatrix(p, values)

    y, dy = values_for(p, 2), values_for(p, 2)
    for check in gradcheck, gradgradcheck:
        assert check(lambda scores: tm.softmax(matrix(scores), keep=keep).values, (y,))
    assert gradcheck(lambda y, dy: tm.softmax_grad(matrix(y), matrix(dy)).values, (y, dy))
    torch.library.opcheck(
        torch.ops.tilemul.softmax.default, (y, *p._indices, transposed, keep or "all")
    )
    torch.library.opcheck(torch.ops.tilemul.softmax_grad.default, (y, dy, *p._indices, transposed))


def test_attention_gradients():
    def attend(q, k, v, bias):
        options = {"causal": "end", "key_lengths": [5, 4], "return_lse": True}
        out, lse = tm.attention(q, k, v, P, bias=tm.BlockMatrix(P, bias), **options)
        return out, lse.nan_to_num(neginf=0)

    inputs = leaf(2, 2, 4, 3), leaf(2, 1, 7, 3), leaf(2, 1, 7, 2), values_for(P)
    assert gradcheck(attend, inputs)
    options = *P._indices, "none", [3, 9], 0.5, None, None, torch.tensor([7, 6])
    torch.library.opcheck(torch.ops.tilemul.attention.default, (*inputs, *options))
    arguments = *(each.detach() for each in inputs), *options
    results = torch.ops.tilemul.attention(*arguments)
    ones = map(torch.ones_like, results)
    torch.library.opcheck(
        torch.ops.tilemul.attention_grad.default, (*results, *ones, True, *arguments)
    )
    (first,) = torch.autograd.grad(attend(*inputs)[0].sum(), inputs[0], create_graph=True)
    with pytest.raises(tm.Error, match="no second derivative"):
        first.sum().backward()


def random_attention(rng):
    """Inputs, options, and the mask [B, H, Lq, Lk] that they mean."""
    batch, key_heads, sharing, queries, keys = map(int, rng.integers(1, [3, 3, 4, 80, 80]))
    heads, depth = key_heads * sharing, int(rng.integers(1, 20))
    inputs = (
        leaf(batch, heads, queries, depth),
        leaf(batch, key_heads, keys, depth),
        leaf(batch, key_heads, keys, 6),
    )
    options = {"causal": [None, "start", "end", True][rng.integers(4)]}
    starts, lengths, offsets = np.zeros(batch, int), np.full(batch, keys), np.zeros(batch, int)
    if rng.random() < 0.5:
        options["key_starts"] = starts = rng.integers(0, keys // 2 + 1, batch)
        lengths = rng.integers(keys // 2, keys + 1, batch)
        options["key_lengths"] = torch.from_numpy(lengths)
    if options["causal"] == "end":
        offsets = lengths - queries
    elif options["causal"] != "start":
        offsets = rng.integers(-3, keys, batch)
        options["q_offset"] = offsets.tolist()
    starts, lengths, offsets = (each.reshape(-1, 1, 1, 1) for each in (starts, lengths, offsets))
    row, col = offsets + np.arange(queries)[:, None], np.arange(keys)
    mask = (row >= 0) & (col >= starts) & (col < lengths) & ((col <= row) | (not options["causal"]))
    if rng.random() < 0.4:
        options["window"] = before, after = rng.integers(0, 30, 2).tolist()
        mask &= (col >= row - before) & (col <= row + after)
    cells = np.arange(heads)[:, None, None], row.clip(0), col
    if rng.random() < 0.8:
        block, groups = tuple(rng.choice([1, 3, 16, 32], 2)), [None, heads][rng.integers(2)]
        options["p"] = p = tm.Pattern.random((160, 80), block, 0.6, rng.integers(99), groups)
        mask = mask & np.broadcast_to(element_mask(p), (heads, 160, 80))[cells]
    return inputs, options, torch.from_numpy(mask), tuple(map(torch.from_numpy, cells))


@pytest.mark.parametrize("seed", range(60))
def test_attention_equals_masked_dense_attention(seed):
    inputs, options, mask, cells = random_attention(np.random.default_rng(seed))
    q, k, v = inputs
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    scores = q @ k.mT / q.shape[-1] ** 0.5
    if "p" in options and seed % 2:
        options["bias"] = bias = tm.BlockMatrix(options["p"], values_for(options["p"]))
        inputs = *inputs, bias.values
        scores = scores + bias.to_dense().expand(q.shape[1], -1, -1)[cells]
    totals = (scores.exp() * mask).sum(-1)
    dense = scores.exp() * mask / totals.clamp(min=1e-100)[..., None] @ v
    out, lse = tm.attention(*inputs[:3], return_lse=True, **options)
    assert_close((out, lse), (dense, totals.log()), atol=1e-12, rtol=0)
    incoming = torch.randn_like(out)
    ours, theirs = (torch.autograd.grad(each, inputs, incoming) for each in (out, dense))
    assert_close(ours, theirs, atol=1e-11, rtol=0)


def test_plans_bound_products_and_constants_are_differentiable():
    plan = tm.plan("dense_sparse", P, 3, "float64", transpose=True, target=tm.Target.model(4))
    assert gradcheck(
        lambda x, values: plan(x, tm.BlockMatrix(P, values)), (leaf(3, 7), values_for(P))
    )
    sampled = tm.plan("sampled", P, 2, "float64", keep="lower")
    assert gradcheck(lambda a, b: sampled(a, b, alpha=3).values, (leaf(5, 2), leaf(2, 7)))
    w = random_matrix((5, 7), 2, 0.6, np.float64)
    w.values.flags.writeable = False
    left, right = w.bind(3), w.T.bind(3, "dense_sparse")
    assert gradcheck(lambda x, bias: left(x, bias=bias, activation="gelu"), (leaf(7, 3), leaf(3)))
    assert gradcheck(lambda x: right(x) + x @ w.T, (leaf(3, 7),))


@pytest.mark.parametrize("p", [P, GROUPED])
@pytest.mark.parametrize(
    "convert",
    [
        lambda w: w.to_dense(),
        lambda w: w.T.to_dense(),
        lambda w: w.diagonal(),
        lambda w: w.astype("float64").values,
        lambda w: (
            w.with_pattern(tm.Pattern.random((5, 7), (2, 3), 0.5, 3, w.pattern.groups)).values
        ),
        lambda w: tm.BlockMatrix.from_dense(w.to_dense(), (2, 3)).values,
    ],
)
def test_conversions_are_differentiable(p, convert):
    assert gradcheck(lambda values: convert(tm.BlockMatrix(p, values)), (values_for(p),))


def all_functions(x, w, step):
    y = (
        tm.matmul(x @ w.T, w, alpha=2, activation="silu")
        + torch.nn.functional.linear(x, w.T.T).sum()
    )
    q = y.expand(1, 2, *y.shape)
    three_steps = (
        tm.softmax(tm.sampled_matmul(y[:1].expand(w.shape), y.T @ y, w.pattern, keep="lower")) @ y.T
    )
    return (
        tm.attention(q, q, q, w.pattern, causal=True, q_offset=step, window=(2, None))
        + three_steps.sum()
    )


def test_functions_compile_whole_for_any_size_pattern_and_offset():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    compiled = torch.compile(all_functions, fullgraph=True, backend=backend)
    for seed in range(10):
        p = tm.Pattern.random((20, 12), 4, 0.8, seed)
        w, x = tm.BlockMatrix(p, values_for(p)), leaf(2 + seed, 12)
        results = [each(x / 9, w, seed) for each in (compiled, all_functions)]
        assert_close(*results)
        assert_close(*(torch.autograd.grad(each.sum(), (x, w.values)) for each in results))
    assert len(graphs) <= 3


@pytest.mark.parametrize("fullgraph", [False, True])
def test_compiling_keeps_the_order_of_square_operands(fullgraph):
    script = f"""
import torch, tilemul as tm
w, x = tm.BlockMatrix.from_dense(torch.arange(4.0).view(2, 2), 1), torch.ones(2)
both = lambda x: torch.cat([w @ x, x @ w, torch.matmul(w, x), x.matmul(w)])
print(torch.compile(both, fullgraph={fullgraph}, backend="eager")(x).int().tolist())
"""
    # The compiler is imported after tilemul in one case, and before it in the other.
    result = (run_python if fullgraph else with_torch.run)("-c", script)
    assert result.stdout == "[1, 5, 2, 4, 1, 5, 2, 4]\n", result.stderr


@pytest.mark.parametrize("fullgraph", [False, True])
def test_the_order_is_never_swapped_where_the_compilers_table_cannot_be_mended(fullgraph):
    script = f"""
import torch, tilemul as tm
from torch._dynamo.variables import builtin
class Closed(dict):
    setdefault = lambda *_: None
builtin.BUILTIN_TO_TENSOR_RFN_MAP = Closed()
w, x = tm.BlockMatrix.from_dense(torch.arange(4.0).view(2, 2), 1), torch.ones(2)
for product in lambda x: tm.matmul(w, x), lambda x: w @ x:
    print(torch.compile(product, fullgraph={fullgraph}, backend="eager")(x).int().tolist())
"""
    result = with_torch.run("-c", script)
    assert result.stdout == "[1, 5]\n" * (1 if fullgraph else 2), result.stderr
    assert ("write tilemul.matmul" in result.stderr) == fullgraph


def test_integer_tensors_are_never_rounded():
    p, ones = tm.Pattern.random((1, 1), 1, 1), torch.ones(1, 1, dtype=torch.int64)
    assert tm.sampled_matmul(ones * 2**60, ones, p).values.item() == 2**60
    with pytest.raises(tm.DTypeError, match=r"lhs.*9007199254740993"):
        tm.sampled_matmul(ones * (2**53 + 1), ones, p)


def test_plans_and_numpy_values_work_in_compiled_code():
    w, x = random_matrix(), torch.randn(3, 50)
    assert_close(torch.compile(lambda x: x @ w.T, fullgraph=True, backend="aot_eager")(x), x @ w.T)
    bound = w.T.bind(3, "dense_sparse")
    assert_close(
        torch.compile(lambda x: bound(x + 1) * 2, backend="aot_eager")(x), bound(x + 1) * 2
    )


def test_autocast_casts_products_and_attention_but_not_doubles():
    w, x = (
        tm.BlockMatrix(P, values_for(P, dtype=torch.float32)),
        leaf(1, 1, 7, 7, dtype=torch.float32),
    )
    with torch.autocast("cpu", torch.bfloat16):
        results = (
            w @ x,
            tm.sampled_matmul(x[:, :, :5], x.bfloat16(), P).values,
            tm.attention(x, x, x),
        )
        assert (w.astype("float64") @ x.double()).dtype == torch.float64
    assert [each.dtype for each in results] == [torch.bfloat16] * 3
    assert torch.equal(results[0], w.astype("bfloat16") @ x.bfloat16())
    sum(each.sum() for each in results).backward()
    assert w.values.grad.dtype == x.grad.dtype == torch.float32


def test_index_tensors_are_read_live():
    indptr, indices, x = (
        torch.tensor([0, 1]),
        torch.tensor([0], dtype=torch.int32),
        torch.tensor([3.0, 4.0]),
    )
    arguments = x, torch.ones(1, 1, 1), None, indptr, indices, [1, 2, 1, 1, -1], False, True
    assert torch.ops.tilemul.matmul(*arguments).item() == 3
    indices.data[0] = 1
    assert torch.ops.tilemul.matmul(*arguments).item() == 4
    indices.data[0] = 2
    with pytest.raises(tm.PatternError):
        torch.ops.tilemul.matmul(*arguments)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"k": torch.ones(1, 1, 5, 2, device="meta")}, "k is on the device meta"),
        ({"v": torch.ones(1, 1, 5, 2).half()}, "v has dtype torch.float16"),
        ({"q": torch.ones(1, 1, 5, 2, dtype=torch.int64)}, "q has dtype torch.int64"),
        ({"q": torch.ones(5, 2)}, "q has shape"),
        ({"key_lengths": torch.tensor([1.0])}, "key_lengths has dtype"),
        ({"q_offset": "1"}, "q_offset has dtype"),
        ({"p": tm.patterns.causal(4, 2)}, "does not cover"),
    ],
)
def test_errors_name_the_tensor(changes, message):
    with pytest.raises(tm.Error, match=message):
        tm.attention(**dict.fromkeys("qkv", torch.ones(1, 1, 5, 2)) | changes)
