import json
from collections import Counter

import numpy as np
import pytest

import tilemul as tm
from helpers import METHODS, OPS
from tilemul._report.histograms import histograms_of
from tilemul._report.views import _text_histogram

P = tm.Pattern.random((24, 45), (2, 3), 0.3, groups=2)


def blocks_of_unit(plan, block, piece):
    """For lhs, rhs and out: where the unit's block is in `homes`, and its elements."""
    p = plan.pattern
    line = int(np.searchsorted(p.indptr, block, "right")) - 1
    group, row = divmod(line, -(-p.shape[0] // p.block[0]))
    sides = [(row, p.block[0]), (int(p.indices[block]), p.block[1])]
    (r, height), (c, width) = sides[::-1] if plan.transpose else sides
    length = int(np.diff(plan.schedule.boundaries)[piece])
    stored = (block,), height * width
    if plan.op == "sparse_dense":
        return stored, ((group, c, piece), width * length), ((group, r, piece), height * length)
    if plan.op == "dense_sparse":
        return ((group, piece, r), height * length), stored, ((group, piece, c), width * length)
    return ((group, r, piece), height * length), ((group, piece, c), width * length), stored


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("op", "transpose"), [*((op, False) for op in OPS), ("dense_sparse", True)]
)
def test_the_bytes_equal_a_count_unit_by_unit(method, op, transpose):
    plan = tm.plan(
        op, P, 40, "float16", transpose=transpose, target=tm.Target.model(50), method=method
    )
    schedule, homes = plan.schedule, {name: plan.homes(name) for name in ("lhs", "rhs", "out")}
    found = {key: set() for key in ("lhs_copies", "rhs_copies", "partials", "partial_copies")}
    work = np.zeros(50, int)
    for number, (first, last, begin, end, tile, _, sink) in enumerate(schedule.tasks.tolist()):
        for block in schedule.order[first:last].tolist():
            for piece in range(begin, end):
                work[tile] += 6 * np.diff(schedule.boundaries)[piece]
                *inputs, (output, elements) = blocks_of_unit(plan, block, piece)
                for name, (place, count) in zip(("lhs", "rhs"), inputs, strict=True):
                    if homes[name][place] != tile:
                        found[f"{name}_copies"].add((tile, place, 2 * count))
                home = homes["out"][output]
                assert sink == 2 or home == tile
                if sink == 2:
                    found["partials"].add((tile, (number, output), 4 * elements))
                if home != tile:
                    found["partial_copies"].add((home, (number, output), 4 * elements))

    report = plan.report()
    for key, items in found.items():
        totals = Counter()
        for tile, _, count in items:
            totals[tile] += count
        assert report.per_tile[key] == [totals[tile] for tile in range(50)], key
    for name, tiles in homes.items():
        assert (
            report.per_tile[f"{name}_blocks"] == np.bincount(tiles.ravel(), minlength=50).tolist()
        )
    assert report.per_tile["work"] == work.tolist()
    assert report.work == pytest.approx(
        {"least": work.min(), "mean": work.mean(), "most": work.max(), "deviation": work.std()}
    )
    assert report.exchange_bytes == sum(
        sum(report.per_tile[key]) for key in found if key != "partials"
    )


@pytest.mark.parametrize("target", ["cpu", "ipu-mk1"])
@pytest.mark.parametrize("density", [0, 0.3])
def test_every_plan_has_a_report_in_every_form(target, density):
    report = tm.plan("sampled", tm.Pattern.random((64, 64), 4, density), target=target).report()
    facts = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert {len(column) for column in facts["per_tile"].values()} == {facts["tiles"]}
    assert density or (facts["imbalance"], facts["idle_tiles"]) == (1, facts["tiles"])
    for view in str(report), report._repr_html_():
        assert "modelled, not measured" in view
        assert view.count("Tiles by") == 3


def test_a_bar_gives_each_kind_its_own_length():
    per_tile = dict.fromkeys(
        ("lhs", "rhs", "lhs_copies", "rhs_copies", "lhs_blocks", "rhs_blocks"), (0, 0, 0)
    )
    per_tile |= {"out": (30, 30, 1), "partials": (10, 10, 0), "partial_copies": (8, 8, 0)}
    per_tile |= {"out_blocks": (1, 1, 1), "tasks": (3, 3, 3)}
    counts, _, reducing = (
        _text_histogram(each).splitlines()[2:] for each in histograms_of(per_tile)
    )
    assert counts == ["4      3 " + "O" * 12 + "T" * 36]
    assert reducing[0].split()[-2:] == ["1", "O" * 24]
    assert reducing[-1].split()[-2:] == ["2", "O" * 30 + "P" * 10 + "p" * 8]


def test_details_stay_text_in_html():
    report = tm.plan("sampled", P, method="strip").report()
    report.details["<i>"] = "<b>"
    assert "&lt;i&gt;" in report._repr_html_()
    assert "&lt;b&gt;" in report._repr_html_()


def test_an_unknown_operand_has_no_homes():
    with pytest.raises(
        tm.ArgumentError, match="unknown operand 'a'; expected one of lhs, rhs, out"
    ):
        tm.plan("sampled", P).homes("a")
