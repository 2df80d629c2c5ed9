import importlib.util
import sys

import numpy as np
import pytest

import tilemul as tm
from helpers import assert_plan, read_independently

MTKAHYPAR = pytest.param(
    "mtkahypar",
    marks=pytest.mark.skipif(not importlib.util.find_spec("mtkahypar"), reason="no Mt-KaHyPar"),
)
P = tm.Pattern.random((120, 100), 2, 0.1)


def volume(p, parts):
    touches = set(zip(p.indices, np.repeat(parts, np.diff(p.indptr)), strict=True))
    return len(touches) - len(set(p.indices))


def imbalance(p, parts, count):
    return np.bincount(parts, np.diff(p.indptr)).max() * count / p.num_blocks


@pytest.mark.parametrize("partitioner", ["builtin", MTKAHYPAR])
def test_shuffled_islands_are_found(partitioner):
    islands = np.random.default_rng(0).permutation(np.repeat(np.arange(6), 20))
    p = tm.Pattern.from_mask(islands[:, None] == islands, 3)
    parts = tm.partition_rows(p, 6, partitioner=partitioner)
    assert (volume(p, parts), imbalance(p, parts, 6)) == (0, 1)


@pytest.mark.parametrize("partitioner", ["builtin", "balanced", "contiguous", MTKAHYPAR])
def test_no_part_is_empty_while_another_holds_two_rows(partitioner, capfd):
    lopsided = np.eye(9, 200, dtype=bool)
    lopsided[4] = True
    empty, grouped = tm.Pattern.random((9, 9), 1, 0), tm.Pattern.random((5, 9), 1, 0.4, groups=3)
    for p in P, tm.Pattern.from_mask(lopsided, 1), empty, grouped, tm.Pattern.random((0, 4), 1, 1):
        for count in 1, 2, 7, 59, 1000:
            for tolerance in 0, 0.05, 100:
                parts = tm.partition_rows(p, count, partitioner=partitioner, tolerance=tolerance)
                assert parts.shape == (len(p.indptr) - 1,)
                assert len(set(parts)) == min(count, len(parts))
                assert set(parts) <= set(range(count))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("partitioner", ["builtin", MTKAHYPAR])
def test_one_seed_gives_one_partition(partitioner):
    first, _, again = (
        tm.partition_rows(P, 5, partitioner=partitioner, seed=seed) for seed in (3, -1, 3)
    )
    assert np.array_equal(first, again)


@pytest.mark.parametrize("partitioner", ["balanced", "contiguous", MTKAHYPAR])
@pytest.mark.parametrize("method", ["strip", "stripv0", "block"])
def test_methods_take_any_partitioner(partitioner, method):
    # Without weight on memory, a part cannot consist of data alone.
    options = {"method": method, "partitioner": partitioner, "memory_cycle_ratio": 0}
    plan = tm.plan("sampled", P, 32, target=tm.Target.model(10), **options)
    assert plan.report().idle_tiles == 0
    assert_plan(plan)


def test_a_function_of_the_callers_gets_the_hypergraph():
    def alternate(graph, parts, tolerance, seed):
        answer = np.arange(graph.num_vertices) % parts
        assert (parts, tolerance, seed) == (4, 0.25, 9)
        assert np.array_equal(graph.vertex_weights, np.diff(P.indptr))
        assert graph.volume(answer) == volume(P, answer)
        return answer.tolist()

    parts = tm.partition_rows(P, 4, partitioner=alternate, tolerance=0.25, seed=9)
    assert np.array_equal(parts, np.arange(60) % 4)


def test_a_cache_tells_functions_apart():
    def planned(function):
        return tm.plan(
            "sampled",
            P,
            16,
            target=tm.Target.model(3),
            method="block",
            partitioner=function,
            cache=cache,
        )

    cache = tm.PlanCache()
    functions = [lambda graph, *_, tile=tile: [tile] * graph.num_vertices for tile in range(3)]
    assert [set(planned(each).schedule.tasks["tile"]) for each in functions] == [{0}, {1}, {2}]
    assert planned(functions[1]) is planned(functions[1])


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ([0] * 59, "59 entries"),
        ([4] * 60, "vertex 0 in part 4"),
        ([-1] * 60, "part -1"),
        ([1 << 40] * 60, "out of range"),
        ([0.5] * 60, "list of integers"),
        (None, "list of integers"),
    ],
)
def test_a_wrong_answer_is_refused(answer, cause):
    with pytest.raises(tm.ArgumentError, match=f"partitioner '<lambda>'.*{cause}"):
        tm.partition_rows(P, 4, partitioner=lambda *_: answer)


def test_the_functions_own_error_comes_through():
    with pytest.raises(ZeroDivisionError):
        tm.plan("sampled", P, target="ipu-mk1", partitioner=lambda *_: 1 / 0)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mtkahypar", None)
    with pytest.raises(tm.Error, match=r"tilemul\[partition\]"):
        tm.partition_rows(P, 2, partitioner="mtkahypar")


@pytest.mark.data("suitesparse/*.mtx")
def test_real_matrices_are_cut_better_than_into_runs(path):
    a = read_independently(path)
    a.eliminate_zeros()
    p = tm.BlockMatrix.from_scipy(a, 1).pattern
    parts, runs = (tm.partition_rows(p, 16, partitioner=name) for name in ("auto", "contiguous"))
    assert imbalance(p, parts, 16) <= 1.05
    # bcsstk16 is a narrow band, for which runs are nearly the best.
    assert volume(p, parts) < volume(p, runs) * (1.15 if path.stem == "bcsstk16" else 1)
