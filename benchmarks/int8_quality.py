"""The perplexity of language models whose linear layers run in int8, over that in float32."""

import argparse
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D

import tilemul as tm
from tables import print_header, print_line

MODELS = "HuggingFaceTB/SmolLM2-135M", "openai-community/gpt2"
WINDOW = 512


class Int8Linear(nn.Module):
    def __init__(self, layer: nn.Linear | Conv1D) -> None:
        super().__init__()
        weight = (layer.weight.T if isinstance(layer, Conv1D) else layer.weight).detach()
        quantized = tm.BlockMatrix.from_dense(weight, 4).quantize()
        self.product, self.bias = quantized.T.bind(WINDOW, "dense_sparse"), layer.bias

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.product(x, bias=self.bias)
        return y


def perplexity(model: nn.Module, windows: Tensor) -> float:
    losses = [model(each[None], labels=each[None]).loss for each in windows]
    return float(torch.stack(losses).mean().exp())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--windows", type=int, default=48, help="so many, evenly spread")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    print_header(f"perplexity on {options.windows} x {WINDOW} tokens", "float32", "int8", "ratio")
    for name in MODELS:
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        text = options.text.read_text(encoding="utf-8")
        tokens = torch.tensor(AutoTokenizer.from_pretrained(name)(text).input_ids)
        windows = tokens[: len(tokens) // WINDOW * WINDOW].view(-1, WINDOW)
        windows = windows[torch.linspace(0, len(windows) - 1, options.windows).long()]
        before = perplexity(model, windows)
        # The head shares its weights with the embedding, and stays as it is.
        for parent in list(model.base_model.modules()):
            for key, layer in parent.named_children():
                if isinstance(layer, (nn.Linear, Conv1D)):
                    setattr(parent, key, Int8Linear(layer))
        after = perplexity(model, windows)
        print_line(name, f"{before:.3f}", f"{after:.3f}", f"{after / before:.4f}")


if __name__ == "__main__":
    main()
