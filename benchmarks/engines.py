"""The dense engines that people serve an encoder with, each in its best documented settings."""

import copy
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import tilemul as tm

Inputs = dict[str, Tensor]
Engine = Callable[[Inputs], Tensor]
NAMES = "input_ids", "attention_mask"


@torch.inference_mode()
def run_module(model: nn.Module, inputs: Inputs) -> Tensor:
    output: Tensor = model(**inputs)[0]
    return output.float()


class _FirstOutput(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Any:
        return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]


def _exported(model: Any, example: Inputs, folder: Path) -> Path:
    """Exports to ONNX, in the only form in which ONNX Runtime's optimiser finds the attention."""
    if not (path := folder / "float32.onnx").exists():
        folder.mkdir(parents=True, exist_ok=True)
        model = copy.deepcopy(model)
        model.set_attn_implementation("eager")
        torch.onnx.export(
            _FirstOutput(model).eval(),
            tuple(example[name] for name in NAMES),
            path,
            input_names=list(NAMES),
            dynamic_axes={name: {0: "batch", 1: "tokens"} for name in NAMES},
            opset_version=17,
            dynamo=False,
        )
    return path


def _arrays(inputs: Inputs) -> dict[str, Any]:
    return {name: inputs[name].numpy() for name in NAMES}


def _onnx_runtime(source: Path, config: Any, *, optimises: bool) -> Engine:
    import onnx
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    if not (path := source.with_stem("optimised-int8" if optimises else "int8")).exists():
        sides = config.num_attention_heads, config.hidden_size
        graph = (
            optimize_model(str(source), "bert", *sides).model if optimises else onnx.load(source)
        )
        defaults = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        quantize_dynamic(graph, path, per_channel=True, extra_options=defaults)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = tm.info()["threads"]
    session = onnxruntime.InferenceSession(path, options)
    return lambda inputs: torch.from_numpy(session.run(None, _arrays(inputs))[0])


def _openvino(source: Path, calibration: list[Inputs], precision: str) -> Engine:
    """`precision` applies to everything that is not quantised."""
    # These stop OpenVINO and NNCF from sending usage reports.
    os.environ |= {"CI": "true", "NNCF_CI": "1"}
    import nncf
    import openvino

    core = openvino.Core()
    if not (path := source.with_name("int8.xml")).exists():
        samples = nncf.Dataset(calibration, _arrays)
        kind = nncf.ModelType.TRANSFORMER
        model = nncf.quantize(core.read_model(source), samples, model_type=kind)
        openvino.save_model(model, path, compress_to_fp16=False)
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": tm.info()["threads"],
        "INFERENCE_PRECISION_HINT": precision,
        # Pinning would keep the calling thread on one core for the other engines too.
        "ENABLE_CPU_PINNING": False,
    }
    request = core.compile_model(path, "CPU", settings).create_infer_request()
    return lambda inputs: torch.from_numpy(request.infer(_arrays(inputs), share_inputs=True)[0])


def dense_engines(
    model: Any, calibration: list[Inputs], folder: Path
) -> Iterator[tuple[str, Engine]]:
    """The converted models are kept in `folder`."""
    has_bfloat16 = tm.info()["isa"] in ("avx512bf16", "amx")
    yield "PyTorch float32", partial(run_module, model)
    if has_bfloat16:
        yield "PyTorch bfloat16", partial(run_module, copy.deepcopy(model).bfloat16())
    padded = next(each for each in calibration if not each["attention_mask"].all())
    source = _exported(model, padded, folder)
    yield "ONNX Runtime int8", _onnx_runtime(source, model.config, optimises=False)
    yield "ONNX Runtime int8, optimised", _onnx_runtime(source, model.config, optimises=True)
    yield "OpenVINO int8", _openvino(source, calibration, "f32")
    if has_bfloat16:
        yield "OpenVINO int8 and bfloat16", _openvino(source, calibration, "bf16")
