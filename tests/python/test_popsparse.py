"""The products that PopSparse's own tests run, and its defects that concern products."""

import numpy as np
import pytest

import tilemul as tm
from helpers import METHODS, OPS, assert_plan, dense_of, normal, with_values

pytestmark = pytest.mark.parametrize("method", ["rows", *METHODS])


def full(shape, block):
    return tm.Pattern.random(shape, block, 1)


def first_blocks(shape, block, count):
    grid = full(shape, block).to_mask()
    return tm.Pattern.from_mask(np.arange(grid.size).reshape(grid.shape) < count, block)


# (op, pattern, size, dtype, transpose).
POPSPARSE = [
    ("dense_sparse", first_blocks((24, 16), 8, 4), 16, "float32", False),
    ("sampled", first_blocks((16, 32), 8, 6), 24, "float32", False),
    ("sampled", first_blocks((16, 16), 8, 3), 16, "float32", False),
    ("sampled", first_blocks((16, 24), 8, 5), 16, "float32", False),
    ("sampled", first_blocks((12, 24), (6, 8), 5), 16, "float32", False),
    ("sampled", first_blocks((2, 2), 1, 3), 2, "float32", False),
    ("dense_sparse", full((2, 2), 1), 2, "float32", False),
    ("dense_sparse", full((32, 16), 16), 6, "float16", False),
    *(
        ("dense_sparse", full((k, n), 8), m, "float32", False)
        for m in (6, 8, 12, 16)
        for k in (8, 16)
        for n in (8, 16)
    ),
    *(
        ("dense_sparse", full((24, 16), 8), m, "float32", turned)
        for m in (12, 16)
        for turned in (False, True)
    ),
    *(
        ("sparse_dense", tm.Pattern.random((512, 8), 4, density), 7, "float16", False)
        for density in (0.1, 0.0001)
    ),
    *(
        ("sparse_dense", tm.Pattern.random(shape, b, density), size, dtype, False)
        for b in (1, 4, 8, 16)
        for dtype in ("float16", "float32")
        for shape, size, density in [
            ((b, b), 1, 1),
            ((64, 64), 32, 1),
            ((512, 64), 8, 0.01),
            ((512, 64), 13, 0.1),
            ((128, 112), 8, 0.5),
            ((32, 512), 8, 0.1),
        ]
    ),
]


def check(method, op, p, size, dtype="float32", transpose=False, tiles=(1, 4, 16)):
    for target in tm.Target.cpu(16), *map(tm.Target.model, tiles):
        assert_plan(tm.plan(op, p, size, dtype, transpose=transpose, target=target, method=method))


def test_its_cases(method):
    for case in POPSPARSE:
        check(method, *case)


def test_its_case_with_a_memory_share(method):
    p, target = tm.Pattern.random((512, 8), 4, 0.1), tm.Target.model(4, 256 << 10)
    assert_plan(
        tm.plan("sparse_dense", p, 7, "float16", target=target, method=method, memory_share=0.45)
    )


def test_float_input_refuses_half_partials(method):
    with pytest.raises(tm.DTypeError, match="partial_dtype"):
        tm.plan("sampled", first_blocks((16, 32), 8, 6), 24, partial_dtype="float16", method=method)


@pytest.mark.data("masks/bs-m8x8_0.8_nr.txt")
def test_its_block_mask(method, path):
    p = tm.read(path, 8).pattern
    assert (p.shape, p.num_blocks) == ((64, 64), 12)
    check(method, "dense_sparse", p, 64)
    check(method, "sampled", p, 64)
    for transpose in False, True:
        check(method, "dense_sparse", tm.read(path, 16).pattern, 64, "float16", transpose)
    halves = tm.Pattern.from_mask(p.to_mask().reshape(2, 8, 4), 8)
    check(method, "dense_sparse", halves, 16, transpose=True)


@pytest.mark.data("masks/static_sparse_T71209_mask.txt")
def test_its_element_mask(method, path):
    p = tm.read(path, 1).pattern
    assert (p.shape, p.num_blocks) == ((129, 52), 1375)
    check(method, "dense_sparse", p, 1)


def planned(method, op, p, size=64, dtype="float32", tiles=12, **options):
    return tm.plan(op, p, size, dtype, target=tm.Target.model(tiles), method=method, **options)


def test_every_pass_adds_to_a_sampled_result(method):
    plan = planned(method, "sampled", full((8, 8), 4), passes=4)
    assert np.all(plan(np.ones((8, 64), "f"), np.ones((64, 8), "f")).values == 64)


@pytest.mark.parametrize("op", OPS)
def test_the_output_has_its_own_type(method, op):
    # The sums pass float16's range.
    p = full((64, 64), 8)
    w, x = tm.BlockMatrix(p, np.full((64, 8, 8), 100, "e")), np.full((64, 64), 100, "e")
    plan = planned(method, op, p, dtype="float16", out_dtype="float32", tiles=100)
    result = plan(w if op == "sparse_dense" else x, w if op == "dense_sparse" else x)
    assert result.dtype == np.float32
    assert np.all((dense_of(result) if op == "sampled" else result) == 640_000)


@pytest.mark.parametrize("passes", [1, 2])
def test_nothing_leaks_through_a_triangle(method, passes):
    plan = planned(method, "sampled", full((12, 12), (2, 3)), keep="lower", passes=passes)
    result = dense_of(plan(np.full((12, 64), np.nan, "f"), np.ones((64, 12), "f")))
    assert np.array_equal(np.isnan(result), np.tri(12, dtype=bool))
    assert not np.triu(result, 1).any()


def test_empty_rows_are_cleared(method):
    p = first_blocks((32, 8), 4, 3)
    out = planned(method, "sparse_dense", p)(
        with_values(p), normal((8, 64)), np.full((32, 64), np.nan, "f")
    )
    assert not out[8:].any()


@pytest.mark.parametrize("op", ["sparse_dense", "dense_sparse"])
def test_bound_values_come_back_under_a_permutation_that_is_its_own_inverse(method, op):
    mask = np.ones((2, 40), bool)
    mask[0, 1:] = False
    w = with_values(tm.Pattern.from_mask(mask if op == "sparse_dense" else mask.T, (2, 3)))
    plan = planned(method, op, w.pattern)
    if method == "static":
        side = "row" if op == "sparse_dense" else "column"
        assert plan.report().details[f"{side}_permutation"] == [1, 0]
    assert np.array_equal(plan.bind(w).__reduce__()[1][1].values, w.values)
