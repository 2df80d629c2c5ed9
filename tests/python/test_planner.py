import pickle
from pathlib import Path

import numpy as np
import pytest

import tilemul as tm
from helpers import METHODS, OPS, assert_plan, normal, with_values

P = tm.Pattern.random((96, 80), 4, 0.25)
SAVED = Path(__file__).parent / "saved" / "plan-v1.plan"


def planned(op="sparse_dense", p=P, size=64, tiles=12, tile_bytes=None, **options):
    return tm.plan(op, p, size, target=tm.Target.model(tiles, tile_bytes), **options)


def test_the_named_targets():
    for name, tiles, kib in ("ipu-mk1", 1216, 256), ("ipu-mk2", 1472, 624):
        plan = tm.plan("dense_sparse", P, 32, target=name)
        assert (plan.target.name, plan.target.tiles, plan.target.tile_bytes) == (
            name,
            tiles,
            kib << 10,
        )
        assert_plan(plan)
    assert tm.plan("sampled", P).target == tm.Target.cpu()


@pytest.mark.parametrize("op", OPS)
def test_auto_takes_the_lowest_estimate(op):
    estimates = {name: planned(op, method=name).report().estimated_seconds for name in METHODS}
    plan = planned(op)
    assert plan.method == min(estimates, key=estimates.get)
    assert plan.report().details["estimates"] == estimates


def test_auto_passes_over_methods_that_do_not_fit():
    peaks = {
        name: planned(method=name, memory_share=1).report().peak_tile_bytes for name in METHODS
    }
    least = min(peaks.values())
    report = planned(tile_bytes=least, passes=1, memory_share=1).report()
    assert report.peak_tile_bytes <= least
    assert report.details["refused"]
    assert all(needed > least for needed in report.details["refused"].values())


def test_auto_says_what_it_skipped():
    p = tm.Pattern.random((1024, 1024), 8, 0.5)
    assert "too long" in planned(p=p, size=1024, tiles=512).report().details["skipped"]["block"]


def test_a_refusal_names_the_bytes():
    with pytest.raises(tm.CapacityError, match="but the target has 100 ") as refusal:
        planned(tile_bytes=100)
    needed = pickle.loads(pickle.dumps(refusal.value)).needed_bytes
    assert f"needs {needed} bytes" in str(refusal.value)
    assert planned(tile_bytes=needed).report().peak_tile_bytes <= needed


@pytest.mark.parametrize(
    ("method", "option"),
    [
        ("strip", {"grain": 64}),
        ("strip", {"partitioner": "contiguous"}),
        ("stripv0", {"seed": 1}),
        ("block", {"memory_cycle_ratio": 0.9}),
        ("block-naive", {"tasks_per_tile": 40}),
        ("block-group2", {"passes": 2}),
        ("static", {"bands": 5}),
        ("static", {"size_split": 1}),
        ("static", {"permute": False}),
    ],
)
def test_each_option_changes_the_plan_and_its_key(method, option):
    mask = P.to_mask()
    mask[3] = np.arange(20) == 2
    mask[8:22] = True
    p, cache = tm.Pattern.from_mask(mask, 4), tm.PlanCache()
    usual, other = (planned(p=p, method=method, cache=cache, **each) for each in ({}, option))
    assert not (
        np.array_equal(usual.schedule.tasks, other.schedule.tasks)
        and np.array_equal(usual.schedule.order, other.schedule.order)
    )
    assert planned(p=p, method=method, cache=cache, **option) is other
    assert_plan(other)


def test_the_target_and_the_types_are_in_the_key():
    cache = tm.PlanCache()
    for options in (
        {},
        {"tiles": 13},
        {"tile_bytes": 1 << 20},
        {"dtype": "float16"},
        {"dtype": "float16", "partial_dtype": "float16"},
    ):
        planned(method="static", cache=cache, **options)
    assert (len(cache), cache.hits) == (5, 0)


def test_static_shows_what_it_chose():
    mask = np.ones((30, 30), bool)
    mask[2:, 0] = mask[1, 1:] = False
    p = tm.Pattern.from_mask(mask, 2)
    details = planned(p=p, method="static", bands=3, size_split=2).report().details
    assert details["row_permutation"] == [0, *range(2, 30), 1]
    assert details["column_permutation"] == [*range(1, 30), 0]
    assert (details["bands"], details["size_split"]) == (3, 2)
    assert details["grains"] == {"rows": 2, "columns": 2, "size": 16, "tiles": 1}
    counts = mask.sum(axis=0)[details["column_permutation"]]
    assert (
        details["blocks_per_band"]
        == np.add.reduceat(counts, details["band_boundaries"][:-1]).tolist()
    )
    assert max(details["blocks_per_band"]) == 290


def test_static_keeps_its_share_of_memory():
    p, tile_bytes = tm.Pattern.random((512, 512), 8, 0.2), 1 << 17

    def temporary(share):
        tiles = (
            planned(p=p, tiles=32, tile_bytes=tile_bytes, method="static", memory_share=share)
            .report()
            .per_tile
        )
        resident = np.add(tiles["lhs"], tiles["rhs"]) + tiles["out"]
        return (np.maximum(tiles["multiply_bytes"], tiles["reduce_bytes"]) - resident).max()

    assert temporary(0.1) <= 0.1 * tile_bytes < temporary(1)


def test_the_strips_show_their_teams():
    wide = tm.Pattern.random((8, 400), 4, 1)
    strip, whole = (
        planned(p=wide, tiles=40, method=name).report().details for name in ("strip", "stripv0")
    )
    assert (strip["teams"], strip["team_tiles"], strip["split_factor"], strip["score"]) == (
        4,
        10,
        10,
        1,
    )
    assert (whole["teams"], whole["strips"], whole["score"]) == (4, "columns", 1)


@pytest.mark.parametrize(
    ("op", "count", "tasks_per_tile", "tasks"),
    [("dense_sparse", 4, 4, 4), ("dense_sparse", 4, 8, 8), ("sampled", 3, 3, 3)],
)
def test_the_tasks_of_popsparses_smallest_hypergraphs(op, count, tasks_per_tile, tasks):
    p = tm.Pattern.from_mask(np.arange(4).reshape(2, 2) < count, 1)
    plan = planned(op, p, 2, 1, method="block", grain=1, tasks_per_tile=tasks_per_tile)
    assert plan.report().details["tasks"] == len(plan.schedule.tasks) == tasks


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "strips"}, "unknown method 'strips'.*block-group2"),
        ({"passes": 0}, "passes is 0"),
        ({"passes": -2}, "passes is -2"),
        ({"passes": "many"}, "passes is 'many'"),
        ({"memory_share": 0}, "memory_share is 0"),
        ({"memory_cycle_ratio": float("nan")}, "memory_cycle_ratio is nan"),
        ({"bands": 0}, "bands is 0"),
        ({"size_split": 1.5}, "size_split is 1.5"),
        ({"method": "static", "bands": 5, "size_split": 3}, "is 15, but the target has 12"),
        ({"partitioner": "zoltan"}, "unknown partitioner 'zoltan'"),
        ({"tiles": 0}, "tiles is 0"),
        ({"tiles": 65537}, "tiles is 65537"),
        ({"tile_bytes": 0}, "tile_bytes is 0"),
        ({"numberOfPass": 2}, "unknown option 'numberOfPass'"),
    ],
)
def test_a_bad_option_is_named(options, cause):
    with pytest.raises(tm.ArgumentError, match=cause):
        planned(**options)


@pytest.mark.parametrize(
    "target", ["cpu", tm.Target.cpu(3, "portable"), tm.Target.model(9, 1 << 20, clock_hz=5)]
)
def test_a_plan_is_saved_and_pickled_whole(target, tmp_path):
    plan = tm.plan(
        "dense_sparse",
        P,
        50,
        "bfloat16",
        transpose=True,
        target=target,
        method="block",
        partitioner=lambda graph, parts, *_: np.arange(graph.num_vertices) % parts,
    )
    plan.save(tmp_path / "a.plan")
    w, x = with_values(P, plan.dtype), normal((7, 80), plan.dtype)
    for again in tm.load_plan(tmp_path / "a.plan"), pickle.loads(pickle.dumps(plan)):
        assert (again.target, again.pattern, repr(again)) == (plan.target, P, repr(plan))
        timeless = {"planning_seconds": 0}
        assert again.report().to_dict() | timeless == plan.report().to_dict() | timeless
        assert np.array_equal(again(x, w), plan(x, w))


def test_a_plan_of_format_version_1_opens():
    plan = tm.load_plan(SAVED)
    assert (plan.op, plan.keep, plan.size, plan.dtype, plan.out_dtype) == (
        "sampled",
        "lower",
        40,
        "float16",
        "float32",
    )
    assert plan.pattern == tm.Pattern.random((9, 11), (2, 3), 0.5, groups=2)
    assert plan.target == tm.Target.model(6, 4096)
    assert (plan.method, plan.schedule.passes, plan.report().details["bands"]) == ("static", 2, 2)
    assert_plan(plan)


def test_a_bad_file_is_named(tmp_path):
    path, saved = tmp_path / "a.plan", SAVED.read_bytes()
    with pytest.raises(tm.FileError, match=r"a\.plan: cannot read it"):
        tm.load_plan(path)
    for content, cause in (
        (b"", "is empty"),
        (saved[:-20], "checksum"),
        (pickle.dumps(P), "no saved plan"),
    ):
        path.write_bytes(content)
        with pytest.raises(tm.FileError, match=rf"a\.plan: .*{cause}"):
            tm.load_plan(path)
