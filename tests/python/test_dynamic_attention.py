"""Block lists, packed sequences, dropout, softcap and the choice of blocks."""

import ml_dtypes
import numpy as np
import pytest

import tilemul as tm

RNG = np.random.default_rng(0)
Q = RNG.standard_normal((2, 4, 100, 32), np.float32)
K, V = RNG.standard_normal((2, 2, 2, 100, 32), np.float32)
LISTS = RNG.integers(-1, 7, (2, 4, 7, 5))
STARTS = [0, 10, 10, 77, 100]


def listed(lists, block, queries=100, keys=100):
    seen = (np.asarray(lists)[..., None] == np.arange(keys) // block).any(-2)
    return seen.repeat(block, -2)[..., :queries, :]


def together(starts):
    number = np.searchsorted(starts, np.arange(starts[-1]), "right")
    return number[:, None] == number


def plain(torch, q, k, v, sees, softcap=None, kept=1):
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    scores = q @ k.mT / q.shape[3] ** 0.5
    scores = scores if softcap is None else softcap * torch.tanh(scores / softcap)
    sees = torch.as_tensor(sees)
    weights = scores.masked_fill(~sees, -1e300).softmax(-1) * sees
    return weights * kept @ v


def leaves(torch, dtype=None):
    return [torch.tensor(x, dtype=dtype or torch.float64, requires_grad=True) for x in (Q, K, V)]


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_lists_give_the_bits_of_the_same_pattern(dtype):
    q, k, v = (each.astype(dtype) for each in (Q, K, V))
    p = tm.Pattern.from_elements(listed(LISTS[0], 16), 16)
    for lists in LISTS[:1], LISTS[:1, ..., ::-1].astype(np.int32), LISTS[:1].tolist():
        found = tm.attention(q, k, v, blocks=lists, block=16, causal=True)
        assert np.array_equal(found, tm.attention(q, k, v, p, causal=True))


def test_lists_are_read_anew_in_each_call():
    lists = np.zeros((1, 1, 1, 1), np.int32)
    for lists[...] in 0, 1:
        keys = slice(50 * lists.item(), 50 * lists.item() + 50)
        found = tm.attention(Q, K, V, blocks=lists, block=(100, 50))
        np.testing.assert_allclose(found, tm.attention(Q, K[:, :, keys], V[:, :, keys]), atol=2e-6)


def test_all_of_it_together_has_the_plain_gradients(torch):
    options = {"blocks": torch.tensor(LISTS), "block": 16, "sequences": STARTS, "softcap": 1.5}
    options |= {"dropout": 0.3, "seed": 2**63 + 5}
    # With the identity as values, the result is the weights.
    eye = np.broadcast_to(np.eye(100), (2, 2, 100, 100))
    kept = tm.attention(Q * 0, K, eye, dropout=0.3, seed=2**63 + 5) * 100
    ours, theirs = leaves(torch), leaves(torch)
    found = tm.attention(*ours, **options)
    wanted = plain(torch, *theirs, listed(LISTS, 16) & together(STARTS), 1.5, torch.tensor(kept))
    torch.testing.assert_close(found, wanted)
    with torch.no_grad():
        assert torch.equal(tm.attention(*(x.detach() for x in ours), **options), found)
    dout = torch.randn_like(found)
    torch.testing.assert_close(
        torch.autograd.grad(found, ours, dout), torch.autograd.grad(wanted, theirs, dout)
    )


def test_it_compiles_to_one_graph(torch):
    def attend(q, k, v, lists, starts):
        options = {"sequences": starts, "softcap": 2.0, "dropout": 0.2, "causal": True}
        return tm.attention(q, k, v, blocks=lists, block=16, **options)

    results = []
    for function in attend, torch.compile(attend, fullgraph=True, backend="aot_eager"):
        torch.manual_seed(0)
        inputs = leaves(torch)
        y = function(*inputs, torch.tensor(LISTS), torch.tensor(STARTS))
        results.append([y, *torch.autograd.grad(y.square().sum(), inputs)])
    torch.testing.assert_close(*results)


def test_lists_that_change_before_the_backward_pass_are_noticed(torch):
    lists = torch.tensor(LISTS, dtype=torch.int32)
    y = tm.attention(*leaves(torch), blocks=lists, block=16)
    lists.zero_()
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


def test_dropout_is_independent_across_every_axis_and_seed():
    zeros, eye = np.zeros((4, 4, 256, 1)), np.broadcast_to(np.eye(256), (4, 4, 256, 256))
    weights = np.array([tm.attention(zeros, zeros, eye, dropout=0.25, seed=s) for s in range(4)])
    np.testing.assert_allclose(np.unique(weights), [0, 1 / 256 / 0.75])
    centred = ((weights == 0) - 0.25) / np.sqrt(0.25 * 0.75)
    limit = 5 / np.sqrt(centred.size)
    assert abs(centred.mean()) < limit
    for axis in range(5):
        assert abs((centred * np.roll(centred, 1, axis)).mean()) < limit
        assert 0.9 < centred.sum(axis).var() / centred.shape[axis] < 1.1
    square = centred * np.roll(centred, 1, 3)
    assert abs((square * np.roll(square, 1, 4)).mean()) < limit
    assert not np.array_equal(*(tm.attention(Q, K, V, dropout=0.5) for _ in range(2)))
    assert not tm.attention(Q, K, V, dropout=1).any()


def test_dropout_follows_the_generator_and_survives_checkpointing(torch):
    def gradient(wrap):
        torch.manual_seed(3)
        inputs = leaves(torch)
        y = wrap(lambda *x: tm.attention(*x, dropout=0.5).square(), *inputs)
        return torch.autograd.grad(y.sum(), inputs)

    from torch.utils.checkpoint import checkpoint

    direct = gradient(lambda function, *x: function(*x))
    torch.testing.assert_close(direct, gradient(lambda *x: checkpoint(*x, use_reentrant=False)))
    assert not torch.equal(*(tm.attention(*leaves(torch), dropout=0.5) for _ in range(2)))


@pytest.mark.parametrize("spoilt", range(4))
@pytest.mark.parametrize("options", [{}, {"softcap": 3.0, "dropout": 0.2, "seed": 1}])
def test_in_bfloat16_a_nan_changes_no_bit_of_what_does_not_see_it(torch, spoilt, options):
    def results(value):
        inputs = [x.detach() for x in (*leaves(torch, torch.bfloat16), torch.tensor(Q).bfloat16())]
        inputs[spoilt][:, :, 40, 3] = value
        *inputs, dout = (x.requires_grad_() for x in inputs)
        y = tm.attention(*inputs, window=(2, 0), **options)
        return y, *torch.autograd.grad(y, inputs, dout)

    far = abs(torch.arange(100) - 40) > 2
    dirty = results(torch.nan)
    assert dirty[1][:, :, 40].isnan().any()
    for found, clean in zip(dirty, results(1), strict=True):
        assert torch.equal(found[:, :, far], clean[:, :, far])


def test_selecting_everything_is_exact_and_a_share_is_obeyed():
    q, k = RNG.standard_normal((2, 1, 2, 1000, 16), np.float32)
    blocks = tm.select_blocks(q, k, block=16, keep=1.0, causal=True)
    found = tm.attention(q, k, k, blocks=blocks, block=16, causal=True)
    np.testing.assert_allclose(found, tm.attention(q, k, k, causal=True), atol=2e-6)
    blocks = tm.select_blocks(q, k, block=16, keep=0.25, causal=True)
    assert (blocks.dtype, blocks.shape) == (np.int32, (1, 2, 63, 16))
    counts = [max(min(row + 1, 3), -(-(row + 1) // 4)) for row in range(63)]
    assert ((blocks >= 0).sum(3) == counts).all()
    assert tm.select_blocks(q, k, block=16, keep=7).shape == (1, 2, 63, 7)


def test_selection_takes_tensors_that_need_gradients(torch):
    q, k, _ = leaves(torch)
    blocks = tm.select_blocks(q, k, block=8, keep=5)
    assert blocks.dtype == torch.int32
    assert np.array_equal(blocks, tm.select_blocks(Q.astype(float), K.astype(float), 8, 5))


@pytest.mark.parametrize("tensors", [False, True])
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"blocks": LISTS}, tm.ArgumentError, "blocks and block go together"),
        ({"block": 16}, tm.ArgumentError, "blocks and block go together"),
        ({"blocks": LISTS, "block": 32}, tm.ShapeError, r"expected \[2 or 1, 4 or 2 or 1, 4, n\]"),
        ({"blocks": LISTS, "block": 0}, tm.ArgumentError, "block's rows"),
        ({"blocks": LISTS + 1, "block": 16}, tm.ArgumentError, "blocks has 7 at"),
        ({"blocks": LISTS + 2**32, "block": 16}, tm.ArgumentError, "blocks"),
        ({"blocks": LISTS * 1.0, "block": 16}, tm.DTypeError, "expected integers"),
        ({"blocks": LISTS, "block": 16, "mask": together(STARTS)}, tm.ArgumentError, "alone"),
        ({"sequences": STARTS[1:]}, tm.ArgumentError, "runs from 10 to 100"),
        ({"sequences": [[0, 100]] * 3}, tm.ShapeError, r"expected \[S \+ 1\] or \[2, S \+ 1\]"),
        ({"softcap": 0}, tm.ArgumentError, "softcap is 0"),
        ({"dropout": 1.5}, tm.ArgumentError, "dropout is 1.5"),
        ({"dropout": float("nan")}, tm.ArgumentError, "dropout is nan"),
    ],
)
def test_errors_name_the_cause(tensors, options, error, message):
    convert = pytest.importorskip("torch").tensor if tensors else np.asarray
    with pytest.raises(error, match=message):
        tm.attention(convert(Q), convert(K), convert(V), **options)


@pytest.mark.parametrize(
    "options", [{"keep": 1.5}, {"keep": -1}, {"keep": True}, {"threshold": 2}, {"probes": 17}]
)
def test_selection_names_a_wrong_setting(options):
    with pytest.raises(tm.ArgumentError, match=f"^{next(iter(options))} is "):
        tm.select_blocks(Q, K, **options)
