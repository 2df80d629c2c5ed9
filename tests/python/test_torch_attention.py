"""Masks, as PyTorch's programs write them, through autograd."""

import pytest

import tilemul as tm
from forks import with_torch

torch = pytest.importorskip("torch")
pytest.importorskip("tilemul.torch")
assert_close = torch.testing.assert_close

DTYPES = [torch.float64, torch.float32, torch.float16, torch.bfloat16]


def leaves(tokens, dtype=torch.float32):
    torch.manual_seed(0)
    return [torch.randn(1, 1, tokens, 8).to(dtype).requires_grad_() for _ in "qkv"]


def as_bias(mask):
    """One block that holds the whole mask."""
    return tm.BlockMatrix(tm.Pattern.random(tuple(mask.shape), tuple(mask.shape), 1), mask[None])


def rows_with_nan(x):
    return x[0, 0].isnan().any(-1).nonzero().flatten().tolist()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [1e4, 1e9, 1e308])
def test_a_finite_mask_on_a_whole_row(dtype, size):
    zeros = torch.zeros(1, 1, 64, 8, dtype=dtype)
    v = leaves(64, dtype)[2]
    mask = torch.full((64, 64), max(-size, torch.finfo(dtype).min), dtype=dtype)
    tm.attention(zeros, zeros, v, bias=as_bias(mask)).sum().backward()
    assert_close(v.grad, torch.ones_like(v))


def test_left_padding_has_the_gradients_of_the_plain_formula():
    q, k, v = leaves(40, torch.float64)
    is_seen = torch.ones(40, 40).tril().bool() & (torch.arange(40) >= 7)
    mask = torch.zeros(40, 40, dtype=q.dtype).masked_fill(~is_seen, torch.finfo(q.dtype).min)
    inputs, dout = (q, k, v, mask.requires_grad_()), torch.randn_like(v)
    plain = (q @ k.mT / 8**0.5 + mask).softmax(-1) @ v
    assert_close(
        torch.autograd.grad(tm.attention(q, k, v, bias=as_bias(mask)), inputs, dout),
        torch.autograd.grad(plain, inputs, dout),
    )


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_nan_reaches_only_the_gradients_in_its_window(dtype):
    q, k, v = leaves(16, dtype)
    k.data[0, 0, 15] = torch.nan
    tm.attention(q, k, v, window=(2, 0)).sum().backward()
    assert [rows_with_nan(each.grad) for each in (q, k, v)] == [[15], [13, 14, 15], [13, 14, 15]]


@pytest.mark.parametrize("spoilt", [1, 2])
def test_a_nan_that_the_bias_hides_changes_nothing(spoilt):
    inputs = leaves(16)
    mask = torch.zeros(16, 16).index_fill(1, torch.tensor(15), -torch.inf).requires_grad_()

    def results():
        out = tm.attention(*inputs, bias=as_bias(mask))
        return out, *torch.autograd.grad(out.sum(), (*inputs, mask))

    clean = results()
    inputs[spoilt].data[0, 0, 15] = torch.nan
    assert_close(results(), clean, atol=0, rtol=0)


def test_a_bias_with_absent_blocks_is_refused_even_when_compiled():
    inputs = leaves(32)
    bias = tm.BlockMatrix.from_dense(torch.full((32, 32), -torch.inf).triu(1), 16)

    def attend(**options):
        return tm.attention(*inputs, bias=bias, **options)

    for function in attend, torch.compile(attend, fullgraph=True, backend="aot_eager"):
        with pytest.raises(tm.PatternError, match="bias lacks elements at block row 1, column 0"):
            function()
        out = function(window=(0, 0))
        assert_close(out, inputs[2])
        assert_close(torch.autograd.grad(out.sum(), inputs[2])[0], torch.ones_like(out))


def test_ctrl_c_ends_a_backward_pass_of_one_head():
    # It would run for many minutes.
    script = """
import signal, torch, tilemul.torch
q, lse = torch.zeros(1, 1, 2**21, 16), torch.zeros(1, 1, 2**21)
options = None, None, None, [], "none", [2**31, 2**31], None, None, None, None
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 1)
torch.ops.tilemul.attention_grad(q, lse, q, lse, False, q, q, q, *options)
"""
    assert with_torch.run("-c", script).stderr.endswith("KeyboardInterrupt\n")
