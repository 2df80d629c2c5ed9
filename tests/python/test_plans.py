import os
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse.linalg

import tilemul as tm
from helpers import OPS, assert_plan, assert_product, dense_of, normal, random_matrix, run_python


@pytest.mark.parametrize("planned", [1, 512])
def test_a_plan_is_right_at_any_size_and_thread_count(planned):
    w = random_matrix((300, 260), 8)
    for threads in 1, 2, 64:
        plan = tm.plan("sparse_dense", w.pattern, planned, target=tm.Target.cpu(threads))
        for size in 0, 1, 17, 600:
            x = normal((260, size))
            assert_product(plan(w, x), w, x)


def test_a_transposing_plan_takes_the_matrix_or_its_transpose():
    w, x = random_matrix(), normal((9, 50))
    plan = tm.plan("dense_sparse", w.pattern, 9, transpose=True)
    for result in plan(x, w), plan(x, w.T), plan.bind(w)(x), plan.bind(w.T)(x):
        assert_product(result, x, w.T)


def test_the_schedule_covers_every_block_once():
    p = tm.Pattern.random((512, 512), 4, 0.3)
    schedule = tm.plan("dense_sparse", p, 256, target=tm.Target.cpu(6)).schedule
    units = np.zeros((p.num_blocks, len(schedule.boundaries) - 1), int)
    for task in schedule.tasks:
        units[
            schedule.order[task["block_begin"] : task["block_end"]],
            task["piece_begin"] : task["piece_end"],
        ] += 1
    assert (units == 1).all()
    assert set(schedule.tasks["tile"]) == set(range(6))


def test_plans_and_bound_products_pickle_to_the_same_bits():
    w, x = random_matrix((200, 300), dtype=np.float16), normal((33, 300), np.float16)
    plan = tm.plan("dense_sparse", w.pattern, 33, "float16", transpose=True, out_dtype="float32")
    plan_again, bound_again = pickle.loads(pickle.dumps((plan, plan.bind(w))))
    assert plan_again(x, w).dtype == np.float32
    assert np.array_equal(plan_again(x, w), plan(x, w))
    assert np.array_equal(bound_again(x), plan(x, w))


def test_the_cache_is_bounded_and_keyed_by_content():
    cache = tm.PlanCache(2)

    def plan(seed=0, **options):
        return tm.plan("sampled", tm.Pattern.random((32, 32), 4, 0.5, seed), cache=cache, **options)

    first = plan()
    assert plan() is first
    assert plan(dtype="float16") is not first
    plan(seed=1)
    assert plan() is not first
    assert (len(cache), cache.hits, cache.misses) == (2, 1, 4)


def test_one_plan_gives_the_same_bits_from_many_threads():
    w, x = random_matrix((400, 400), 1), normal((400, 100))
    bound = w.bind(100)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: bound(x), range(64)))
    assert all(np.array_equal(result, bound(x)) for result in results)


def test_the_gil_is_released():
    bound, x = random_matrix((512, 512), 16).bind(64), normal((512, 64))
    out = np.empty_like(x)
    go, ran = threading.Event(), threading.Event()
    interval = sys.getswitchinterval()
    # With switching off, the other thread can run only if the product lets it.
    sys.setswitchinterval(1000)
    try:
        other = threading.Thread(target=lambda: go.wait() and ran.set())
        other.start()
        go.set()
        assert any(bound(x, out) is out and ran.is_set() for _ in range(20000))
    finally:
        sys.setswitchinterval(interval)
    other.join()


def test_a_forked_child_reuses_a_threaded_plan():
    script = """
import multiprocessing, numpy as np, tilemul as tm
w = tm.BlockMatrix.from_dense(np.eye(512) + 1, 8)
op = w.bind(512)
def check(_): return np.array_equal(op(np.eye(512)), w @ np.eye(512))
assert op.plan.schedule.tiles == 2 and check(0)
with multiprocessing.get_context("fork").Pool(2) as pool: print(pool.map(check, range(2)))
"""
    result = run_python("-c", script, env=os.environ | {"OMP_NUM_THREADS": "2"})
    assert result.stdout == "[True, True]\n", result.stderr


def test_threadpoolctl_limits_the_threads():
    with pytest.importorskip("threadpoolctl").threadpool_limits(3, user_api="openmp"):
        assert tm.info()["threads"] == tm.Target.cpu().tiles == 3


@pytest.mark.parametrize("isa", tm.info()["available_isas"])
def test_the_environment_forces_an_instruction_set(isa, monkeypatch):
    monkeypatch.setenv("TILEMUL_ISA", isa)
    assert tm.info()["isa"] == isa
    w, x = random_matrix(), normal((50, 20))
    assert np.array_equal(w @ x, w.bind(32, target=tm.Target.cpu(isa=isa))(x))


@pytest.mark.parametrize(
    "isa", ["sse9", "avx2" if "neon" in tm.info()["available_isas"] else "neon"]
)
def test_an_instruction_set_that_is_not_there_is_an_error(isa, monkeypatch):
    monkeypatch.setenv("TILEMUL_ISA", isa)
    with pytest.raises(tm.Error, match=f"TILEMUL_ISA.*{isa}"):
        random_matrix() @ normal(50)


@pytest.mark.parametrize(
    "wrap", [lambda w: w, lambda w: w.bind(), lambda w: w.T.bind(op="dense_sparse")]
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_scipy_solves_least_squares_with_it(wrap, dtype):
    w, b = random_matrix((60, 30), 3, 0.5, dtype), normal(60, np.float64)
    operator = wrap(w)
    assert operator.matvec(b[:30]).dtype == np.float64
    assert operator.matvec(normal((30, 1), dtype)).shape == (60, 1)
    solution = scipy.sparse.linalg.lsqr(operator, b, atol=1e-14, btol=1e-14, iter_lim=500)[0]
    np.testing.assert_allclose(solution, np.linalg.lstsq(dense_of(w), b)[0], atol=1e-10)


@pytest.mark.data("pruned/*.smtx", "suitesparse/*.mtx")
def test_sixty_four_threads_get_equal_work(path):
    entries = tm.read(path, 1).pattern
    for p in entries, tm.read(path).pattern:
        for op in "sparse_dense", "dense_sparse", "sampled":
            report = tm.plan(op, p, 256, target=tm.Target.cpu(64)).report()
            if entries.num_blocks > 10_000:
                assert report.imbalance < 1.1, (op, p.block)
            elif entries.num_blocks < 1000:
                assert report.idle_tiles > 32, (op, p.block)


@pytest.mark.parametrize("isa", tm.info()["available_isas"])
@pytest.mark.parametrize("blocks", [48, 100, 144])
def test_few_large_blocks_are_dealt_evenly(isa, blocks):
    p = tm.Pattern.random((3072, 1024), 64, blocks / 768)
    for op in OPS:
        plan = tm.plan(op, p, 256, target=tm.Target.cpu(64, isa))
        assert plan.report().imbalance < 1.1
        if blocks == 100:
            assert_plan(plan, 40)


def test_a_measured_plan_is_right_and_keeps_its_findings(tmp_path):
    w, x = random_matrix((600, 520), 4), normal((520, 40))
    product = w.bind(40, effort="measure", target=tm.Target.cpu(2))
    assert_product(product(x), w, x)
    found = product.plan.report().details["measured"]
    assert len(found["tiling"]) == 4
    product.plan.save(tmp_path / "measured.plan")
    loaded = tm.load_plan(tmp_path / "measured.plan")
    assert loaded.report().details["measured"] == found
    assert np.array_equal(loaded(w, x), product(x))
    assert "measured" not in w.bind(40).plan.report().details
    with pytest.raises(tm.Error, match=r"effort.*estimate, measure"):
        w.bind(40, effort="high")


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
def test_a_small_bound_call_takes_any_numpy_array(dtype):
    w = random_matrix((30, 26), 2).astype(dtype)
    product = w.bind()
    x = normal((52, 3)).astype(w.dtype)
    unaligned = np.empty(x[:26].nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(26, 3)
    unaligned[...] = x[:26]
    frozen = np.broadcast_to(x[:1, 0], 26)
    operands = [
        x[:26, 0],
        x[::-2],
        np.asfortranarray(x[:26]),
        x.reshape(2, 26, 3),
        unaligned,
        frozen,
    ]
    if dtype != "bfloat16":
        operands.append(x[:26].astype(x.dtype.newbyteorder()))
    for operand in [*operands, x[:26, :0]]:
        result, general = product(operand), product(operand, alpha=1.0)
        assert (result.dtype, result.shape) == (general.dtype, general.shape)
        assert np.array_equal(result, general)
    assert_product(product(x[:26]), w, x[:26])
    with pytest.raises(tm.Error, match="26 rows"):
        product(x)
    with pytest.raises(tm.Error, match=dtype):
        product(np.ones(26, "float32" if dtype == "float64" else "float64"))
