"""`attention(mask=...)`, judged by PyTorch's own attention."""

import numpy as np
import pytest

import tilemul as tm

torch = pytest.importorskip("torch")
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, create_mask  # noqa: E402

assert_close = torch.testing.assert_close
B, H, QUERIES, KEYS = 2, 4, 150, 200


def leaves():
    torch.manual_seed(0)
    shapes = (B, H, QUERIES, 8), (B, 2, KEYS, 8), (B, 2, KEYS, 8)
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def assert_as_pytorch(found, inputs, mask):
    full = mask.expand(B, H, QUERIES, KEYS)
    expected = torch.nn.functional.scaled_dot_product_attention(*inputs, full, enable_gqa=True)
    tracked = [each for each in (*inputs, mask) if each.requires_grad]
    assert_close(
        *((y, *torch.autograd.grad(y, tracked, expected.detach())) for y in (found, expected))
    )


@pytest.mark.parametrize("kind", ["boolean", "hiding", "adding", "learned"])
@pytest.mark.parametrize(
    "shape",
    [
        (KEYS,),
        (QUERIES, KEYS),
        (H, QUERIES, KEYS),
        (B, 1, 1, KEYS),
        (B, 1, QUERIES, 1),
        (B, H, QUERIES, KEYS),
    ],
)
def test_dense_masks(kind, shape):
    inputs = leaves()
    mask = torch.rand(shape) < 0.7
    mask[..., 64:128] = False
    if kind != "boolean":
        mask = (torch.randn(shape, dtype=torch.float64) * (kind != "hiding")).where(
            mask, -torch.inf
        )
        mask.requires_grad_(kind == "learned")
    found = tm.attention(*inputs, mask=mask)
    assert_as_pytorch(found, inputs, mask)
    *arrays, as_array = (each.detach().numpy() for each in (*inputs, mask))
    assert np.array_equal(tm.attention(*arrays, mask=as_array), found.detach())
    assert torch.equal(tm.attention(*inputs, mask=as_array), found)


def test_a_mask_counts_queries_and_joins_the_other_options():
    inputs, p = leaves(), tm.patterns.window(256, 16, 70, 5, exact=True)
    mask = torch.rand(B, 1, QUERIES, KEYS) < 0.7
    found = tm.attention(*inputs, p, mask=mask, causal="end")
    seen = torch.from_numpy(np.tril(p.to_elements())[KEYS - QUERIES : KEYS, :KEYS])
    assert_as_pytorch(found, inputs, mask & seen)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("additive", [False, True])
def test_a_row_that_sees_nothing_gives_zeros_and_finite_gradients(dtype, additive):
    q, k, v = (each.detach().to(dtype) for each in leaves())
    mask = torch.ones(QUERIES, KEYS, dtype=torch.bool)
    mask[3] = mask[64:128] = mask[:, 7] = False
    k[:, :, 7] = v[:, :, 7] = torch.nan
    inputs = [each.requires_grad_() for each in (q, k, v)]
    y = tm.attention(*inputs, mask=mask.to(dtype).log() if additive else mask)
    assert y[:, :, ~mask.any(1)].count_nonzero() == 0
    assert all(each.isfinite().all() for each in (y, *torch.autograd.grad(y.sum(), inputs)))


def test_a_causal_pattern_sees_no_future():
    q, k, v = (each[:, :2, :64] for each in leaves())
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    assert_close(tm.attention(q, k, v, tm.patterns.causal(64, 16)), expected)


DOCUMENTS = torch.stack([torch.arange(KEYS) // 70, torch.arange(KEYS) // 45])


def documents(b, _h, q, k):
    return (DOCUMENTS[b, q] == DOCUMENTS[b, k]) & (q >= k)


@pytest.mark.parametrize(
    ("rule", "batch", "heads", "block"),
    [
        (lambda b, h, q, k: q >= k, None, None, 128),
        (documents, B, None, 32),
        (lambda b, h, q, k: (k < 9 * h) | ((q - k).abs() < 20), None, H, (32, 64)),
        (lambda b, h, q, k: documents(b, h, q, k) & (q > 30 * h), B, H, 16),
        # All sequences and heads have the same blocks, and other elements in them.
        (lambda b, h, q, k: (q + k + b + 2 * h) % 3 == 0, None, None, 64),
        (lambda b, h, q, k: q < 0, None, None, 64),
    ],
)
def test_block_masks(rule, batch, heads, block):
    inputs = leaves()
    mask = create_block_mask(rule, batch, heads, QUERIES, KEYS, "cpu", block)
    found = tm.attention(*inputs, mask)
    assert_as_pytorch(found, inputs, create_mask(rule, B, H, QUERIES, KEYS, "cpu"))
    assert torch.equal(tm.attention(*inputs, mask=mask), found)


def test_a_block_mask_is_read_anew_and_hides_what_it_does_not_list():
    inputs, reach = leaves(), torch.tensor(0)
    counts, columns = torch.tensor([[[1, 2]]]).int(), torch.tensor([[[[0, 1], [1, 0]]]]).int()
    mask = BlockMask.from_kv_blocks(
        counts,
        columns,
        BLOCK_SIZE=128,
        mask_mod=lambda b, h, q, k: k <= q + reach,
        seq_lengths=(QUERIES, KEYS),
    )
    for _ in range(2):
        dense = torch.ones(QUERIES, KEYS, dtype=torch.bool).tril(int(reach))
        dense[:128, 128:] = False
        assert_as_pytorch(tm.attention(*inputs, mask), inputs, dense)
        reach += 30


def test_masks_in_compiled_code():
    inputs = leaves()
    flags = torch.rand(B, 1, QUERIES, KEYS) < 0.5
    whole = torch.compile(
        lambda *x, mask: tm.attention(*x, mask=mask), backend="aot_eager", fullgraph=True
    )
    for mask in flags, ~flags, torch.randn(H, 1, KEYS, dtype=torch.float64, requires_grad=True):
        assert_as_pytorch(whole(*inputs, mask=mask), inputs, mask)
    blocks = create_block_mask(documents, B, None, QUERIES, KEYS, "cpu", 32)
    found = torch.compile(lambda *x: tm.attention(*x, blocks), backend="aot_eager")(*inputs)
    assert_as_pytorch(found, inputs, create_mask(documents, B, H, QUERIES, KEYS, "cpu"))


@pytest.mark.parametrize("to_kind", [lambda x: x, lambda x: x.detach().numpy()])
def test_a_wrong_mask_says_what_was_expected(to_kind):
    inputs = [to_kind(each) for each in leaves()]
    full = r"\[batch, heads, queries, keys\], \[2, 4, 150, 200\]"
    for error, message, mask in (
        (tm.ShapeError, full, torch.ones(KEYS, QUERIES, dtype=torch.bool)),
        (tm.ShapeError, full, torch.zeros(1, B, H, QUERIES, KEYS)),
        (tm.ShapeError, r"the shape \[batch, 1, 1, keys\]", torch.ones(B, KEYS, dtype=torch.bool)),
        (tm.DTypeError, "int64; expected booleans", torch.ones(QUERIES, KEYS, dtype=torch.int64)),
        (tm.DTypeError, "complex64; expected booleans", torch.ones(KEYS, dtype=torch.complex64)),
    ):
        with pytest.raises(error, match=message):
            tm.attention(*inputs, mask=to_kind(mask))
    flags = to_kind(torch.ones(QUERIES, KEYS, dtype=torch.bool))
    with pytest.raises(tm.ArgumentError, match="Pass an array as mask="):
        tm.attention(*inputs, flags)
    with pytest.raises(tm.ArgumentError, match="a mask or a bias, not both"):
        tm.attention(
            *inputs, mask=flags, bias=tm.BlockMatrix.from_dense(np.ones((QUERIES, KEYS)), 8)
        )
    for batch, queries in (3, QUERIES), (B, KEYS):
        blocks = create_block_mask(lambda b, h, q, k: q >= k, batch, None, queries, KEYS, "cpu")
        with pytest.raises(tm.ShapeError, match=r"expected \[2 or 1, 4 or 1, 150, 200\]"):
            tm.attention(*inputs, blocks)
    with pytest.raises(tm.ArgumentError, match="counts queries from 0"):
        tm.attention(*inputs, blocks, causal="end")


@pytest.mark.parametrize("name", ["causal_upper_left", "causal_lower_right"])
def test_pytorchs_causal_masks_mean_their_triangle(name):
    make = getattr(pytest.importorskip("torch.nn.attention.bias"), name)
    q, (k, v) = torch.randn(1, 2, 4, 8), torch.randn(2, 1, 2, 6, 8)
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, make(4, 6))
    torch.testing.assert_close(tm.attention(q, k, v, mask=make(4, 6)), expected)
    with pytest.raises(tm.ShapeError, match=r"shape \[4, 5\]; expected \[4, 6\]"):
        tm.attention(q, k, v, mask=make(4, 5))
    with pytest.raises(tm.ArgumentError, match="pass causal="):
        tm.attention(q, k, v, mask=make(4, 6), key_lengths=5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda flags: flags.to("meta"), "mask is on the device meta"),
        (lambda flags: flags.to_sparse(), "it must be dense"),
        (lambda flags: tm.Pattern.from_elements(flags), "Pass a pattern as p"),
        (lambda flags: tm.BlockMatrix.from_dense(flags.numpy()).to_scipy(), "from_elements"),
        (lambda _: documents, "create_block_mask"),
    ],
)
def test_what_is_no_dense_mask_is_refused(make, message):
    q = torch.randn(1, 2, 4, 8)
    with pytest.raises(tm.ArgumentError, match=message):
        tm.attention(q, q, q, mask=make(torch.ones(4, 4, dtype=torch.bool)))
