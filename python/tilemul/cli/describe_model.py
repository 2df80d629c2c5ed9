"""`tilemul inspect` on a saved model."""

import dataclasses
import math
from pathlib import Path

from tilemul import FileError
from tilemul._base.storage import printable
from tilemul._base.units import memory
from tilemul._io.model_files import Layer
from tilemul.cli import plots
from tilemul.cli.console import say, say_json, say_table, times


def describe_model(
    path: Path, layers: list[Layer], total_bytes: int, plot: Path | None, *, as_json: bool
) -> None:
    if not layers:
        raise FileError(
            f"{printable(path)}: it has no .safetensors file with sparse or int8 layers, as "
            "`tilemul compress` writes them"
        )
    weights = [math.prod(layer.shape) for layer in layers]
    kept = sum(count * layer.density for count, layer in zip(weights, layers, strict=True))
    density = kept / max(sum(weights), 1)
    if plot is not None:
        plots.draw_layers(plot, printable(Path(path.name)), layers)
    if as_json:
        listed = list(map(dataclasses.asdict, layers))
        say_json({"file": str(path), "bytes": total_bytes, "density": density, "layers": listed})
        return
    own_bytes = sum(layer.bytes for layer in layers)
    say(f"{printable(path)}: a model of {memory(total_bytes)}")
    say(f"Sparse or int8 layers: {len(layers)}, in {memory(own_bytes)}, density {density:.1%}\n")
    say_table(
        ["layer", "shape", "block", "type", "density", "size"],
        (
            [
                printable(Path(layer.name)),
                times(layer.shape),
                times(layer.block),
                layer.dtype,
                f"{layer.density:.1%}",
                memory(layer.bytes),
            ]
            for layer in layers
        ),
    )
