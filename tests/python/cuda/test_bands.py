"""What thread blocks save on real layers by taking several block rows."""

import numpy as np
import pytest

import tilemul as tm


@pytest.mark.data("pruned/block4x4_lyra_proj.smtx", "pruned/transformer_l0_*.smtx")
@pytest.mark.parametrize("block", [16, 32])
def test_bands_halve_the_bytes_loaded(cupy, emulator, path, block):
    if not emulator:
        pytest.skip("hardware: only the emulator counts bytes")
    w = tm.read(path, block=block, dtype="float16")
    there = tm.BlockMatrix(w.pattern, cupy.asarray(w.values))
    x = np.ones((w.shape[1], 128), np.float16)
    loaded = []
    for bands in (1, w.shape[0]):
        plan = tm.plan("sparse_dense", w.pattern, 128, "float16", target="cuda", bands=bands)
        before = emulator().copied_bytes
        np.testing.assert_array_equal(plan(there, cupy.asarray(x)).get(), w @ x)
        loaded.append(emulator().copied_bytes - before)
    assert 2 * loaded[0] < loaded[1]
