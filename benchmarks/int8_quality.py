"""The perplexity of language models whose linear layers run in int8, over that in float32."""

import argparse
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from models import WINDOW, WINDOWS, perplexity, test_windows
from tables import print_header, print_line
from tilemul.torch import freeze_, quantize_

MODELS = "HuggingFaceTB/SmolLM2-135M", "openai-community/gpt2"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", type=Path, help="the folder with WikiText-2")
    texts = parser.parse_args().texts
    print_header(f"perplexity on {WINDOWS} x {WINDOW} tokens", "float32", "int8", "ratio")
    for name in MODELS:
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        windows = test_windows(AutoTokenizer.from_pretrained(name), texts)
        before = perplexity(model, windows)
        # The head shares its weights with the embedding, and stays as it is.
        after = perplexity(freeze_(quantize_(model)), windows)
        print_line(name, f"{before:.3f}", f"{after:.3f}", f"{after / before:.4f}")


if __name__ == "__main__":
    main()
