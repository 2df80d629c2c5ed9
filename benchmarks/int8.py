"""int8 layers, in turns with the float32 limit and the dense int8 of oneDNN and ONNX Runtime."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import tilemul as tm
from cases import Bench
from targets import Row
from tilemul._base.dtypes import NumPyArray
from tilemul._interop import arrays
from tilemul.cli import timing

LAYERS = (768, 768), (3072, 768), (768, 3072)
TOKENS = 512
FLOAT = np.dtype(np.float32)
# Each case is a block, a density, and the required speed as a multiple of the float32 limit.
CASES = (
    *(((4, 4), 1, 2.5), ((4, 4), 0.5, 2.3), ((4, 4), 0.3, None), ((4, 4), 0.2, 2)),
    *(((2, 4), 0.2, 1.6), ((1, 4), 0.2, 1), ((1, 1), 0.5, None), ((32, 32), 0.2, None)),
)
OVER_DENSE = {1: 0.9, 0.2: 3}
# The float32 limit is a quarter of the vector units' int8 rate. AMX's rate is unrelated to it.
HAS_AMX = tm.info()["isa"] == "amx"
VECTORS = tm.Target.cpu(isa="avx512" if HAS_AMX else None)


def quantized(
    shape: tuple[int, int], block: tuple[int, int], density: float, seed: int = 0
) -> tm.QuantizedMatrix:
    p = tm.Pattern.random(shape, block, density, seed=seed)
    values = np.random.default_rng(seed).standard_normal((p.num_blocks, *block), np.float32)
    return tm.BlockMatrix(p, values).quantize()


def onnx_runtime(weights: NumPyArray, x: NumPyArray) -> Callable[[], NumPyArray]:
    """ONNX Runtime's dynamic quantisation, with a scale for each output, and prepacked weights."""
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper
    from onnxruntime.quantization import quantize_dynamic

    shapes = {"x": x.shape, "y": (len(x), len(weights))}
    given, found = (
        helper.make_tensor_value_info(key, TensorProto.FLOAT, shapes[key]) for key in "xy"
    )
    constant = numpy_helper.from_array(weights.T.copy(), "w")
    graph = helper.make_graph(
        [helper.make_node("MatMul", "xw", "y")], "layer", [given], [found], [constant]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = tm.info()["threads"]
    with tempfile.TemporaryDirectory() as folder:
        quantize_dynamic(model, path := Path(folder, "layer.onnx"), per_channel=True)
        session = onnxruntime.InferenceSession(path, options)
    out, binding = arrays.empty(shapes["y"], FLOAT), session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y", "cpu", 0, np.float32, out.shape, out.ctypes.data)

    def run() -> NumPyArray:
        session.run_with_iobinding(binding)
        return out

    return run


def in_turns(bench: Bench, **actions: Callable[[], object]) -> dict[str, NumPyArray]:
    """Each action's seconds in each round, and under "int8" the peak rate in GOP/s."""
    turns = {name: partial(timing.median_seconds, run, 0.05) for name, run in actions.items()}
    limits = {"int8": partial(tm.measure_peak_gflops, "int8", VECTORS, seconds=0.03)}
    samples = timing.take_turns(limits | turns, bench.rounds, 60)
    return {name: np.array(each) for name, each in samples.items()}


def layer(bench: Bench, q: tm.QuantizedMatrix, *, has_peers: bool) -> dict[str, float]:
    """tilemul's rate, and its ratios to the peers' rates and to a quarter of the int8 limit."""
    x = arrays.empty((TOKENS, q.shape[1]), FLOAT)
    np.random.default_rng(1).standard_normal(dtype=np.float32, out=x)
    dense, product = q.dequantize().to_dense(), q.T.bind(TOKENS, "dense_sparse")
    actions: dict[str, Callable[[], NumPyArray]] = {"ours": partial(product, x, product(x))}
    if HAS_AMX:
        without = q.T.bind(TOKENS, "dense_sparse", target=VECTORS)
        actions["AVX-512"] = partial(without, x, without(x))
    if has_peers:
        actions["ONNX Runtime"] = onnx_runtime(dense, x)
        elements = tm.BlockMatrix.from_dense(dense, 1)
        if onednn := bench.library.product("onednn_int8", elements, x, dense_first=True):
            actions["oneDNN"] = onednn
    expected = x @ dense.T
    for name, run in actions.items():
        if np.linalg.norm(run() - expected) > 0.03 * np.linalg.norm(expected):
            raise SystemExit(f"{name} gave a wrong result")
    samples = in_turns(bench, **actions)
    rates = 2e-9 * q.pattern.nnz * TOKENS / samples["ours"]
    figures = {name: samples[name] / samples["ours"] for name in actions if name != "ours"}
    figures |= {"limit": 4 * rates / samples["int8"], "rate": rates}
    return {name: float(np.median(each)) for name, each in figures.items()}


def one_token(bench: Bench) -> Iterator[Row]:
    """Times one token through layers that together are far larger than the caches."""
    matrices = [quantized((14336, 4096), (4, 4), 0.2, seed) for seed in range(24)]
    products = [each.T.bind(1, "dense_sparse") for each in matrices]
    x = np.random.default_rng(1).standard_normal(4096, np.float32)
    words = np.ones(sum(each.nbytes for each in matrices) // 8, np.uint64)
    samples = in_turns(
        bench, ours=lambda: [each(x) for each in products], read=bench.library.reader(words)
    )
    share = float(np.median(samples["read"] / samples["ours"]))
    rate = 1e-9 * words.nbytes / float(np.median(samples["ours"]))
    yield Row(
        f"int8, one token ({rate:.0f} GB/s): share of the memory's rate",
        [share],
        0.8,
        is_share=True,
    )
    each = quantized((768, 768), (4, 4), 0.2)
    size = each.nbytes / each.pattern.nnz
    yield Row("int8, 768x768, 4x4, 20%: bytes for each weight", [size], 1.3, is_ceiling=True)


def int8(bench: Bench, _data: Path | None) -> Iterator[Row]:
    for block, density, least in CASES:
        has_peers = block == (4, 4)
        found = [
            layer(bench, quantized(shape, block, density), has_peers=has_peers) for shape in LAYERS
        ]
        means = {key: geometric_mean(each[key] for each in found) for key in found[0]}
        name = f"int8, {block[0]}x{block[1]}, {density:.0%}"
        limit, rate = means.pop("limit"), means.pop("rate")
        yield Row(f"{name} ({rate:.0f} GOP/s): multiple of the limit", [limit], least)
        if HAS_AMX:
            yield Row(f"{name}: speed over ours without AMX", [means.pop("AVX-512")], 0.95)
        for peer, speed in means.items():
            yield Row(f"{name}: speed over {peer}'s dense int8", [speed], OVER_DENSE.get(density))
    yield from one_token(bench)
