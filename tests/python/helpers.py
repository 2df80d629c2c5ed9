"""Operands, and a dense float64 reference that uses nothing of tilemul but its patterns."""

import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import scipy.sparse

import tilemul as tm

ROOT = Path(__file__).parents[2]
DTYPES = [np.float64, np.float32, np.float16, ml_dtypes.bfloat16]
OPS = ["sparse_dense", "dense_sparse", "sampled"]
METHODS = ["strip", "stripv0", "block", "block-naive", "block-group2", "static"]


def normal(shape, dtype=np.float32, seed=0):
    draw = np.random.default_rng(seed).standard_normal
    return (draw(shape) + 1j * draw(shape) if np.dtype(dtype).kind == "c" else draw(shape)).astype(
        dtype
    )


def widened(array):
    return np.asarray(array, np.complex128 if np.iscomplexobj(array) else np.float64)


def with_values(pattern, dtype=np.float32, batch=(), seed=1):
    return tm.BlockMatrix(
        pattern, normal((*batch, pattern.num_blocks, *pattern.block), dtype, seed)
    )


def random_matrix(shape=(40, 50), block=4, density=0.3, dtype=np.float32, groups=None):
    return with_values(tm.Pattern.random(shape, block, density, groups=groups), dtype)


def dense_of(w):
    p = w.pattern
    values = widened(w.values)
    (rows, cols), (height, width) = p.shape, p.block
    lines = -(-rows // height)
    dense = np.zeros(
        (*values.shape[:-3], p.groups or 1, lines * height, cols + width), values.dtype
    )
    for line in range(len(p.indptr) - 1):
        top = line % lines * height
        for block in range(p.indptr[line], p.indptr[line + 1]):
            left = p.indices[block] * width
            dense[..., line // lines, top : top + height, left : left + width] = values[
                ..., block, :, :
            ]
    dense = dense[..., :rows, :cols] if p.groups else dense[..., 0, :rows, :cols]
    if p != p.filled():
        dense = np.where(p.to_elements(), dense, 0)
    return dense.swapaxes(-1, -2) if w.is_transposed else dense


def element_mask(pattern):
    ones = np.ones((pattern.num_blocks, *pattern.block))
    return dense_of(tm.BlockMatrix(pattern, ones)) != 0


def assert_product(result, a, b, mask=True):
    """Within a roundoff of the sum's type for each term, and one of the result's type."""
    summed = (
        np.float64 if a.dtype == b.dtype and a.dtype in (np.float64, np.complex128) else np.float32
    )
    stored = ml_dtypes.finfo(result.dtype)
    if isinstance(result, tm.BlockMatrix):
        result = dense_of(result)
    a, b = (dense_of(x) if isinstance(x, tm.BlockMatrix) else widened(x) for x in (a, b))
    exact = (a @ b) * mask
    assert result.shape == exact.shape
    terms = (a != 0).astype(np.float64) @ (b != 0).astype(np.float64)
    # Each part of a complex product is a sum of two.
    terms *= 2 if np.iscomplexobj(exact) else 1
    bound = np.finfo(summed).eps * (terms + 1) * (abs(a) @ abs(b)) * mask
    bound = bound + float(stored.eps) * abs(exact) + float(stored.smallest_subnormal)
    assert np.all(abs(widened(result) - exact) <= bound)


def assert_plan(plan, size=None):
    """Runs it on random operands, by default of the planned size."""
    p, size = plan.pattern, plan.size if size is None else size
    w = with_values(p, plan.dtype).T if plan.transpose else with_values(p, plan.dtype)
    (rows, cols), groups = w.shape, [p.groups] if p.groups else []
    left = (rows, size) if plan.op == "sampled" else (size, rows)
    right = (size, cols) if plan.op == "sampled" else (cols, size)
    a = w if plan.op == "sparse_dense" else normal((*groups, *left), plan.dtype)
    b = w if plan.op == "dense_sparse" else normal((*groups, *right), plan.dtype, seed=2)
    mask = element_mask(p) if plan.op == "sampled" else True
    if plan.keep:
        mask = (np.tril if plan.keep == "lower" else np.triu)(mask)
    stored = (each.T if each is w and plan.transpose else each for each in (a, b))
    assert_product(plan(*stored), a, b, mask)


def read_independently(path):
    if path.suffix == ".mtx":
        return scipy.sparse.csr_array(scipy.io.mmread(path), dtype=np.float64)
    header, offsets, columns = path.read_text().splitlines()
    rows, cols, count = map(int, header.split(","))
    arrays = np.ones(count), np.array(columns.split(), int), np.array(offsets.split(), int)
    return scipy.sparse.csr_array(arrays, shape=(rows, cols))


def code_in(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def run_python(*arguments, **options):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
        **options,
    )
