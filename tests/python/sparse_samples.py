"""Seeded matrices with SciPy's twins. Values are small integers, so that arithmetic is exact."""

import numpy as np
import scipy.sparse

import tilemul as tm
from helpers import dense_of

BLOCKS = [1, 1, 2, 3, 3, 4, 6, 8, 16, (1, 4), (3, 2), (5, 7), (9, 19), (2, 70), (67, 3)]
TYPES = ["float64", "float64", "float32"]
COMPLEX = ["complex128", "complex64"]


def pick(rng, options):
    return options[rng.integers(len(options))]


def side(rng):
    return int(pick(rng, [1, 2, 12, 24, *rng.integers(3, 90, 6)]))


def on(pattern, rng, dtype="float64", batch=()):
    """With NaN wherever values must be ignored; or zero there, as conversions leave them."""
    shape = (*batch, pattern.num_blocks, *pattern.block)
    values = (rng.integers(1, 4, shape) * rng.choice([-1, 1], shape)).astype(dtype)
    if values.dtype.kind == "c":
        # These have whole absolute values.
        values *= rng.choice([1, 1j, 3 + 4j, 4 - 3j], shape)
    clean = tm.BlockMatrix(pattern, values).copy()
    if rng.random() < 0.4:
        return clean
    values = np.where(clean.values == 0, np.nan, clean.values).astype(dtype)
    return tm.BlockMatrix(pattern, np.asfortranarray(values) if rng.random() < 0.3 else values)


def sample(rng, shape, block=None, dtype=None, groups=None, batch=()):
    """Whole or partial blocks, transposed or not."""
    is_transposed = rng.random() < 0.3
    sides = np.broadcast_to(block or pick(rng, BLOCKS), 2).tolist()
    stored, sides = (shape[::-1], sides[::-1]) if is_transposed else (shape, sides)
    density = pick(rng, [0, 0.1, 0.1, 0.3, 0.3, 0.6, 1])
    pattern = tm.Pattern.random(stored, sides, density, int(rng.integers(99)), groups)
    if rng.random() < 0.6:
        flags = pattern.to_elements()
        kept = rng.random(flags.shape) < pick(rng, [0.05, 0.5, 0.97])
        pattern = tm.Pattern.from_elements(flags & kept, sides)
    w = on(pattern, rng, dtype or pick(rng, TYPES), batch)
    return w.T if is_transposed else w


def elements(w):
    flags = w.pattern.to_elements()
    return flags.swapaxes(-1, -2) if w.is_transposed else flags


def twin(w):
    rows, cols = np.nonzero(elements(w))
    values = dense_of(w)[rows, cols].astype(w.dtype)
    return scipy.sparse.csr_array((values, (rows, cols)), w.shape)


def assert_same(result, expected):
    """In kind, shape, type and every value."""
    is_matrix = scipy.sparse.issparse(expected) and expected.ndim == 2
    if is_matrix and expected.dtype.kind in "fc":
        assert isinstance(result, tm.BlockMatrix)
        # What `values` holds for absent elements and padding is zero.
        assert np.count_nonzero(result.values) == np.count_nonzero(dense_of(result))
        result, expected = dense_of(result).astype(result.dtype), expected.toarray()
    elif scipy.sparse.issparse(expected):
        result, expected = result.toarray(), expected.toarray()
    assert np.isscalar(result) == np.isscalar(expected)
    np.testing.assert_array_equal(result, expected, strict=True)
