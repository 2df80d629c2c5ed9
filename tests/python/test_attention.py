import numpy as np
import pytest

import tilemul as tm
from helpers import DTYPES, dense_of, element_mask, normal, with_values

Q, K, V = (normal((2, 4, 37, 8), np.float64, seed) for seed in range(3))
P = tm.patterns.bigbird(37, 4, random_blocks=2)
ROWS, COLS = np.indices((37, 37))


def dense_softmax(scores, mask):
    weights = np.exp(np.where(mask, scores, -np.inf))
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300)


@pytest.mark.parametrize("block", [1, 4, (3, 8), (8, 3), 64])
@pytest.mark.parametrize(
    ("builder", "options", "pairs"),
    [
        ("window", (5, 2), (COLS >= ROWS - 5) & (COLS <= ROWS + 2)),
        ("window", (0, None), COLS >= ROWS),
        ("causal", (), COLS <= ROWS),
        ("global_tokens", (5,), (ROWS < 5) | (COLS < 5)),
        ("global_tokens", (0,), ROWS < 0),
        ("strided", (13,), (ROWS - COLS) % 13 == 0),
        ("strided", (2,), (ROWS - COLS) % 2 == 0),
        ("strided", (99,), ROWS == COLS),
    ],
)
def test_builders_give_exactly_the_covering_blocks(builder, options, pairs, block):
    build = getattr(tm.patterns, builder)
    exact, whole = (
        tm.Pattern.from_elements(pairs, block),
        tm.BlockMatrix.from_dense(pairs, block).pattern,
    )
    assert build(37, block, *options) == (exact if builder == "causal" else whole)
    assert builder == "causal" or build(37, block, *options, exact=True) == exact


@pytest.mark.parametrize("block", [1, 4, (3, 8), (8, 3), 64])
def test_bigbird_covers_its_window_and_global_tokens(block):
    built = tm.patterns.bigbird(37, block, window=2, global_tokens=1, random_blocks=0)
    pairs = (abs(ROWS - COLS) <= 2) | (ROWS < 1) | (COLS < 1)
    assert built == tm.BlockMatrix.from_dense(pairs, block).pattern


def test_bigbird_adds_as_many_random_blocks_as_there_is_room_for():
    fixed, drawn = (tm.patterns.bigbird(400, 8, random_blocks=count) for count in (0, 3))
    assert drawn & fixed == fixed
    assert np.array_equal(np.diff(drawn.indptr), np.minimum(np.diff(fixed.indptr) + 3, 50))
    assert drawn == tm.patterns.bigbird(400, 8) != tm.patterns.bigbird(400, 8, seed=1)


def test_builders_grow_with_their_blocks():
    assert tm.patterns.window(1 << 26, 64, 64, 0).num_blocks == (2 << 20) - 1
    assert tm.patterns.causal(0, 4).num_blocks == 0


@pytest.mark.parametrize("keep", [None, "lower"])
def test_three_steps_equal_the_fused_one_and_the_dense_one(keep):
    scores = tm.sampled_matmul(Q, K.mT, P, keep=keep, alpha=8**-0.5)
    fused = tm.attention(Q, K, V, P, causal=keep is not None)
    mask = element_mask(P) & ((COLS <= ROWS) | (keep is None))
    np.testing.assert_allclose(tm.softmax(scores) @ V, fused, atol=1e-13, rtol=0)
    np.testing.assert_allclose(
        dense_softmax(Q @ K.mT / 8**0.5, mask) @ V, fused, atol=1e-13, rtol=0
    )


def test_softmax_in_place_and_transposed():
    s = tm.sampled_matmul(Q[0, 0], K[0, 0].T, P, keep="lower")
    mask = np.tril(element_mask(P))
    by_columns = tm.softmax(s.T)
    assert (by_columns.is_transposed, by_columns.keep) == (True, "lower")
    np.testing.assert_allclose(
        dense_of(by_columns), dense_softmax(dense_of(s.T), mask.T), atol=1e-14
    )
    expected = dense_softmax(dense_of(s), mask)
    assert tm.softmax(s, out=s) is s
    np.testing.assert_allclose(dense_of(s), expected, atol=1e-14)
    dy = with_values(P, np.float64)
    slopes = expected * (dense_of(dy) - (expected * dense_of(dy)).sum(-1, keepdims=True))
    np.testing.assert_allclose(dense_of(tm.softmax_grad(s, dy)), slopes, atol=1e-14)


def test_a_bias_does_not_hide_by_its_absent_blocks():
    bias = tm.BlockMatrix.from_dense(np.where(COLS <= ROWS, 0, -np.inf), 8)
    with pytest.raises(tm.PatternError, match="bias lacks elements at block row 1, column 0"):
        tm.attention(Q, K, V, bias=bias)
    whole = bias.with_pattern(tm.Pattern.random((37, 37), 8, 1))
    expected = dense_softmax(Q @ K.mT / 8**0.5, COLS <= ROWS) @ V
    np.testing.assert_allclose(tm.attention(Q, K, V, bias=whole), expected, atol=1e-13, rtol=0)
    lower = bias.with_pattern(tm.patterns.causal(37, 8))
    for found in (
        tm.attention(Q, K, V, bias=lower, causal=True),
        tm.attention(Q, K, V, lower.pattern, bias=lower),
    ):
        np.testing.assert_allclose(found, expected, atol=1e-13, rtol=0)


def test_one_pattern_serves_prefill_and_decoding():
    whole, lse = tm.attention(Q, K[:, :2], V[:, :2], P, causal=True, return_lse=True)
    for i in 0, 17, 36:
        q, k, v = Q[:, :, i : i + 1], K[:, :2], V[:, :2]
        for step in (
            tm.attention(q, k[:, :, : i + 1], v[:, :, : i + 1], P, causal="end", return_lse=True),
            tm.attention(q, k, v, P, causal="end", key_lengths=[i + 1] * 2, return_lse=True),
            tm.attention(q, k, v, P, causal=True, q_offset=i, return_lse=True),
        ):
            np.testing.assert_allclose(step[0][:, :, 0], whole[:, :, i], atol=1e-14)
            np.testing.assert_allclose(step[1][:, :, 0], lse[:, :, i], atol=1e-14)


@pytest.mark.parametrize("dtype", DTYPES)
def test_results_have_the_type_of_the_inputs_or_of_the_sums(dtype):
    q = Q.astype(dtype)
    out, lse = tm.attention(q, q, q, window=(0, 0), return_lse=True)
    assert (out.dtype, lse.dtype) == (dtype, np.float64 if dtype == np.float64 else np.float32)
    assert np.array_equal(out, q)
    assert tm.softmax(with_values(P, dtype)).dtype == dtype
    assert tm.attention(q, K, q).dtype == np.float64


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"q": Q[0]}, "q has shape"),
        ({"k": K[..., :7]}, "k has shape"),
        ({"v": V[:, :, :5]}, "v has shape"),
        ({"k": K[:, :3], "v": V[:, :3]}, "4 heads"),
        ({"v": V + 0j}, "v has dtype complex"),
        ({"p": tm.patterns.causal(36, 4)}, "pattern is 36x36, and does not cover 37"),
        ({"q_offset": 1}, "does not cover 38 query positions"),
        ({"p": tm.Pattern.random((37, 37), 4, 1, groups=2)}, "2 groups"),
        ({"p": np.ones((37, 37))}, "Pass an array as mask="),
        ({"causal": "left"}, "causal is 'left'"),
        ({"causal": True, "q": Q[:, :, :3]}, "causal is ambiguous"),
        ({"causal": "start", "q_offset": -2}, "q_offset is -2"),
        ({"window": 3}, "window is 3"),
        ({"window": (-1, 0)}, "window's before is -1"),
        ({"scale": np.nan}, "scale is nan"),
        ({"key_lengths": 38}, "key_lengths is 38"),
        ({"key_lengths": [1, 2, 3]}, "key_lengths has shape"),
        ({"key_starts": [0.5, 1]}, "key_starts has dtype"),
        ({"bias": with_values(tm.patterns.causal(37, 4))}, "bias has another pattern"),
        ({"bias": with_values(P, batch=(3,))}, "bias has the leading axes"),
        ({"bias": with_values(P).T}, "bias is a transposed"),
    ],
)
def test_errors_name_the_argument(changes, message):
    with pytest.raises(tm.Error, match=message):
        tm.attention(**{"q": Q, "k": K, "v": V, "p": P} | changes)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda s: tm.softmax(s.values), "s is a ndarray"),
        (lambda s: tm.softmax(s, keep="all"), "keep is 'all'"),
        (lambda s: tm.softmax(s, out=s.T), "transposed"),
        (lambda s: tm.softmax_grad(s, s.astype("float16")), "dy has dtype"),
        (lambda s: tm.softmax_grad(s, with_values(P, batch=(2,))), "dy has shape"),
        (lambda s: tm.softmax_grad(s, with_values(tm.patterns.causal(37, 4))), "another pattern"),
        (lambda s: tm.patterns.strided(8, 2, 0), "stride is 0"),
        (lambda s: tm.patterns.window(8, 2, 1, -1), "after is -1"),
        (lambda s: tm.patterns.bigbird(8, 2, random_blocks=-1), "random_blocks is -1"),
    ],
)
def test_errors_of_softmax_and_the_builders(action, message):
    with pytest.raises(tm.Error, match=message):
        action(with_values(P))
