"""What `tilemul compress` makes of three real models, in turns with the best dense engines.

Each model's speed stands beside its quality on text that nothing was fitted to or chosen by.
Compressed and converted models are kept in build/models; delete one there to make it anew.
"""

import argparse
import csv
import io
import json
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import (
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
)

import tilemul as tm
import tilemul.transformers
from engines import Engine, Inputs, dense_engines, run_module
from llama import LlamaCpp
from memory import resident_bytes
from tables import print_header, print_line
from tilemul.cli import app, timing
from tilemul.torch import freeze_

BUILD = Path(__file__).resolve().parent.parent / "build"
SHAPES = (4, 128), (1, 32)
WINDOW, WINDOWS, DECODED, CACHED = 512, 48, 32, 128
ROUNDS = 15


class Subject(NamedTuple):
    name: str
    kind: Any
    text: str
    """The text to calibrate on."""
    recipes: tuple[str, ...]
    """Options of `tilemul compress`."""

    @property
    def folder(self) -> Path:
        return BUILD / "models" / self.name.split("/")[1]

    def load(self, source: str | Path | None = None) -> Any:
        return self.kind.from_pretrained(source or self.name, dtype=torch.float32)

    def compressed(self, texts: Path) -> Iterator[tuple[str, Any]]:
        """Yields the model of each recipe, and prints the time and memory that it took to make."""
        print_header(f"tilemul compress {self.name}", "sparsity", "CPU minutes", "peak GB", "MB")
        for options in self.recipes:
            folder = self.folder / ("-".join(options.replace("--", "").split()) or "defaults")
            if not (record := folder / "benchmark.json").exists():
                arguments = self.name, "--text", texts / self.text, "-o", folder, *options.split()
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    record.write_text(json.dumps(pool.submit(run_compress, arguments).result()))
            made = json.loads(record.read_text())
            costs = made["seconds"] / 60, made["peak_bytes"] / 1e9, made["after"]["bytes"] / 1e6
            label = options or "defaults"
            print_line(label, f"{made['sparsity']:.0%}", *(f"{each:.1f}" for each in costs))
            yield f"tilemul, {label}", self.load(folder)


def run_compress(arguments: tuple[object, ...]) -> dict[str, Any]:
    """Runs `tilemul compress`. The costs are the whole process's, so call it in a new one."""
    with redirect_stdout(io.StringIO()) as report:
        app(["compress", "--json", *map(str, arguments)], standalone_mode=False)
    costs = {"seconds": time.process_time(), "peak_bytes": resident_bytes("VmHWM")}
    return dict(json.loads(report.getvalue())) | costs


def read_sentences(path: Path) -> tuple[list[str], Tensor]:
    with path.open(encoding="utf-8", newline="") as file:
        _, *rows = csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
    return [text for _, text in rows], torch.tensor([int(label) for label, _ in rows])


def encoded(tokenizer: Any, sentences: list[str], together: int) -> list[Inputs]:
    options = {"padding": True, "return_tensors": "pt", "return_token_type_ids": False}
    firsts = range(0, len(sentences), together)
    return [dict(tokenizer(sentences[first : first + together], **options)) for first in firsts]


def print_turns(
    quality: str,
    qualities: Mapping[str, str],
    measurements: Mapping[str, Mapping[str, Callable[[], float]]],
) -> None:
    """Each case's time, and the speed over the dense engine that is fastest at it."""
    columns = []
    for turns in measurements.values():
        samples = timing.take_turns(turns, ROUNDS, 100)
        medians = {name: statistics.median(each) for name, each in samples.items()}
        best = min((name for name in turns if "tilemul" not in name), key=medians.__getitem__)
        speeds = {name: np.median(np.divide(samples[best], samples[name])) for name in turns}
        columns.append({n: (f"{1e3 * medians[n]:.1f}", f"{speeds[n]:.2f}") for n in turns})
    print_header("engine", quality, *(f"{c}, {u}" for c in measurements for u in ("ms", "speed")))
    for name, figure in qualities.items():
        print_line(name, figure, *(cell for column in columns for cell in column[name]))


def compare_encoders(
    subject: Subject, texts: Path, quality: str, judge: Callable[[Engine], str]
) -> None:
    tokenizer = AutoTokenizer.from_pretrained(subject.name)
    training, _ = read_sentences(texts / subject.text)
    tokens = tokenizer(" ".join(training[:200]), return_tensors="pt").input_ids[0]
    timed = {
        f"{rows}x{length}": {
            "input_ids": tokens[: rows * length].view(rows, length),
            "attention_mask": torch.ones(rows, length, dtype=torch.long),
        }
        for rows, length in SHAPES
    }
    ours = dict(subject.compressed(texts))
    calibration = encoded(tokenizer, training[:1200], 4)
    engines = dict(dense_engines(subject.load(), calibration, subject.folder / "dense"))
    for name, model in ours.items():
        engines[name] = partial(run_module, freeze_(model, example=calibration[0]))
    print_turns(
        quality,
        {name: judge(engine) for name, engine in engines.items()},
        {
            case: {
                name: partial(timing.median_seconds, partial(engine, inputs), 0.15)
                for name, engine in engines.items()
            }
            for case, inputs in timed.items()
        },
    )


def judged(subject: Subject, texts: Path) -> tuple[list[Inputs], Tensor]:
    sentences, labels = read_sentences(texts / "sst2-dev.tsv")
    order = sorted(range(len(sentences)), key=lambda each: len(sentences[each]))
    tokenizer = AutoTokenizer.from_pretrained(subject.name)
    return encoded(tokenizer, [sentences[each] for each in order], 8), labels[order]


def classifier(subject: Subject, texts: Path) -> None:
    batches, labels = judged(subject, texts)

    def accuracy(engine: Engine) -> str:
        answers = torch.cat([engine(each).argmax(-1) for each in batches])
        return f"{100 * (answers == labels).double().mean():.1f}"

    compare_encoders(subject, texts, "accuracy", accuracy)


def encoder(subject: Subject, texts: Path) -> None:
    batches, _ = judged(subject, texts)

    def embeddings(engine: Engine) -> Tensor:
        sums = [(engine(each) * each["attention_mask"][..., None]).sum(1) for each in batches]
        return torch.nn.functional.normalize(torch.cat(sums))

    def neighbours(points: Tensor) -> Tensor:
        return (points @ points.T).fill_diagonal_(-1).topk(10).indices

    original = embeddings(partial(run_module, subject.load()))

    def similarity(engine: Engine) -> str:
        found = embeddings(engine)
        kept = (neighbours(found)[:, :, None] == neighbours(original)[:, None]).any(-1)
        return f"{(found * original).sum(1).mean():.3f}; {kept.double().mean():.0%}"

    compare_encoders(subject, texts, "cosine; nearest 10 kept", similarity)


@torch.inference_mode()
def perplexity(model: Any, windows: Tensor) -> float:
    losses = [model(each[None], labels=each[None], use_cache=False).loss for each in windows]
    return float(torch.stack(losses).mean().exp())


def test_windows(tokenizer: Any, texts: Path) -> Tensor:
    """Windows of tokens, spread evenly over WikiText-2's test set."""
    text = (texts / "wikitext2-test.txt").read_text(encoding="utf-8")
    tokens = torch.tensor(tokenizer(text).input_ids)
    windows = tokens[: len(tokens) // WINDOW * WINDOW].view(-1, WINDOW)
    return windows[torch.linspace(0, len(windows) - 1, WINDOWS).long()]


@torch.inference_mode()
def prompt_seconds(model: Any, tokens: Tensor) -> float:
    return timing.median_seconds(partial(model, tokens[None], logits_to_keep=1), 0.3)


@torch.inference_mode()
def decoding_seconds(model: Any, tokens: Tensor) -> float:
    cache = model(tokens[None, : CACHED - 1], logits_to_keep=1).cache
    model(tokens[None, CACHED - 1 : CACHED], cache=cache)
    start = time.perf_counter()
    for token in tokens[CACHED : CACHED + DECODED]:
        model(token.view(1, 1), cache=cache)
    return time.perf_counter() - start


def language_model(subject: Subject, texts: Path) -> None:
    tokenizer, dense = AutoTokenizer.from_pretrained(subject.name), subject.load()
    windows = test_windows(tokenizer, texts)
    models = {"PyTorch float32": dense, "PyTorch bfloat16": subject.load().bfloat16()}
    models |= {n: freeze_(each, example=windows[:1]) for n, each in subject.compressed(texts)}
    found = {name: perplexity(model, windows) for name, model in models.items()}
    prompts = {name: partial(prompt_seconds, each, windows[0]) for name, each in models.items()}
    steps = {name: partial(decoding_seconds, each, windows[0]) for name, each in models.items()}
    name = "llama.cpp Q8_0"
    peer = LlamaCpp(BUILD / "llama", dense, tokenizer, subject.folder / "dense", WINDOW)
    print(f"llama.cpp: {peer.features}")
    found[name] = peer.perplexity(windows)
    prompts[name] = partial(peer.prompt_seconds, windows[0])
    steps[name] = partial(peer.decoding_seconds, windows[0, :CACHED], windows[0, CACHED:][:DECODED])
    qualities = {name: f"{each / found['PyTorch float32']:.3f}" for name, each in found.items()}
    cases = {f"prompt of {WINDOW}": prompts, f"{DECODED} tokens after {CACHED}": steps}
    print_turns("perplexity over float32", qualities, cases)


SUITES = {
    "distilbert": (
        classifier,
        Subject(
            "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
            AutoModelForSequenceClassification,
            "sst2-train.tsv",
            ("--sparsity 0", "--sparsity 0.6", "", "--sparsity 0.75 --steps 1000"),
        ),
    ),
    "minilm": (
        encoder,
        Subject("sentence-transformers/all-MiniLM-L6-v2", AutoModel, "sst2-train.tsv", ("",)),
    ),
    "smollm2": (
        language_model,
        Subject(
            "HuggingFaceTB/SmolLM2-135M",
            AutoModelForCausalLM,
            "wikitext2-valid.txt",
            ("--sparsity 0", "--sparsity 0.5 --block 1"),
        ),
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", type=Path, help="the folder with SST-2 and WikiText-2")
    parser.add_argument("--only", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--recipe", action="append", help="options of compress, to try others")
    options = parser.parse_args()
    print(f"{tm.info()}, PyTorch {torch.__version__}")
    for compare, subject in map(SUITES.__getitem__, options.only):
        subject.folder.mkdir(parents=True, exist_ok=True)
        compare(subject._replace(recipes=options.recipe or subject.recipes), options.texts)


if __name__ == "__main__":
    main()
