import numpy as np
import pytest

import tilemul as tm

Q, K, V = np.random.default_rng(0).standard_normal((3, 1, 2, 70, 8))
STARTS = np.array([0, 30, 70], np.int32)
OPTIONS = {"block": 8, "causal": True, "softcap": 2.0, "dropout": 0.25, "seed": 7}


def select(q, k):
    return tm.select_blocks(q, k, block=8, keep=4, causal=True)


def waits(emulator):
    """A copy to the host would wait."""
    return emulator and emulator().synchronisations


def test_cupy_keeps_lists_and_boundaries_on_the_device(cupy, emulator):
    q, k, v, starts = map(cupy.asarray, (Q, K, V, STARTS))
    before = waits(emulator)
    blocks = select(q, k)
    y = tm.attention(q, k, v, blocks=blocks, sequences=starts, **OPTIONS)
    assert waits(emulator) == before
    assert np.array_equal(blocks.get(), select(Q, K))
    wanted = tm.attention(Q, K, V, blocks=select(Q, K), sequences=STARTS, **OPTIONS)
    np.testing.assert_allclose(y.get(), wanted, atol=1e-13)
    y = tm.attention(q, k, v, blocks=select(Q, K), sequences=STARTS.tolist(), **OPTIONS)
    np.testing.assert_allclose(y.get(), wanted, atol=1e-13)
    with pytest.raises(tm.DTypeError, match="on a GPU it must be int32"):
        tm.attention(q, k, v, sequences=cupy.asarray(STARTS.astype(np.int64)))


def test_tensors_drop_the_weights_that_the_cpu_drops(device, emulator):
    torch = pytest.importorskip("torch")
    q, k, v = (torch.tensor(each, device=device, requires_grad=True) for each in (Q, K, V))
    starts, before = torch.tensor(STARTS, device=device), waits(emulator)
    y = tm.attention(q, k, v, blocks=select(q, k), sequences=starts, **OPTIONS)
    (dk,) = torch.autograd.grad(y.sum(), k)
    assert waits(emulator) == before

    def on_cpu(keys):
        return tm.attention(Q, keys, V, blocks=select(Q, K), sequences=STARTS, **OPTIONS)

    np.testing.assert_allclose(y.detach().cpu(), on_cpu(K), atol=1e-13)
    slope = (on_cpu(K + 1e-6 * V) - on_cpu(K - 1e-6 * V)).sum() / 2e-6
    assert np.vdot(dk.cpu().numpy(), V) == pytest.approx(slope, rel=1e-6)
