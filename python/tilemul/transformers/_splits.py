"""Text in three parts: one to fit on, one to choose the sparsity by, and one to report on."""

import copy
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch

from tilemul._core import ArgumentError
from tilemul.transformers._sources import Source
from tilemul.transformers._tasks import Batch
from tilemul.transformers._texts import passages

_LONGEST = 256
BATCH_TOKENS = 512
_FEWEST_PASSAGES, _FEWEST_TOKENS = 40, 4_000
# The validation and report parts each get this share of the text, up to this many tokens.
_HELD_SHARE, _HELD_TOKENS = 0.15, 12_000
_CALIBRATION_TOKENS = 32_000

_Encoded = dict[str, list[int]]


class Splits(NamedTuple):
    calibration: list[Batch]
    training: list[Batch]
    """The batches for distillation. They include `calibration`."""
    validation: list[Batch]
    report: list[Batch]


def _encoded(source: Source, texts: Iterable[str], tokens: int) -> list[_Encoded]:
    """Encodes texts until they add up to `tokens`. Texts that encode alike count once."""
    # RoBERTa reserves its first two positions.
    positions = getattr(source.model.config, "max_position_embeddings", _LONGEST + 2) - 2
    longest = min(_LONGEST, source.tokenizer.model_max_length, positions)
    # A tokenizer keeps its last truncation, and would be saved with it.
    tokenizer = copy.deepcopy(source.tokenizer)
    found: dict[tuple[int, ...], _Encoded] = {}
    for text in texts:
        each = tokenizer(text, truncation=True, max_length=longest, return_attention_mask=True)
        if len(key := tuple(each["input_ids"])) > 1 and key not in found:
            found[key] = dict(each)
            if (tokens := tokens - len(key)) <= 0:
                break
    return list(found.values())


def _length(text: _Encoded) -> int:
    return len(text["input_ids"])


def _padded(texts: Sequence[_Encoded], padding: int) -> dict[str, torch.Tensor]:
    width = max(map(_length, texts))
    fills = {key: padding if key == "input_ids" else 0 for key in texts[0]}
    return {
        key: torch.tensor([each[key] + [fill] * (width - _length(each)) for each in texts])
        for key, fill in fills.items()
    }


def _batches(source: Source, texts: Iterable[_Encoded]) -> list[Batch]:
    """Groups texts of similar length into batches, and shuffles the batches."""
    padding = getattr(source.model.config, "pad_token_id", None)
    # A classifier finds a text's end by the padding token, so without one it takes single texts.
    budget = BATCH_TOKENS if padding is not None or source.task.joins_lines else 0
    groups: list[list[_Encoded]] = []
    for text in sorted(texts, key=_length):
        if not groups or (len(groups[-1]) + 1) * _length(text) > budget:
            groups.append([])
        groups[-1].append(text)
    random.Random(0).shuffle(groups)
    return [source.task.batch(_padded(each, padding or 0)) for each in groups]


def _take(texts: Iterator[_Encoded], tokens: float) -> Iterator[_Encoded]:
    while tokens > 0 and (text := next(texts, None)) is not None:
        tokens -= _length(text)
        yield text


def split(source: Source, lines: Iterable[str], steps: int = 0) -> Splits:
    """Splits the text at random, with a fixed seed. It keeps enough to distil for `steps` steps."""
    texts = passages(lines, joins=source.task.joins_lines)
    random.Random(0).shuffle(texts)
    # Enough to fill the parts that are held out, so that those do not depend on `steps`.
    wanted = round(_HELD_TOKENS / _HELD_SHARE) + steps * BATCH_TOKENS
    encoded = _encoded(source, texts, wanted)
    total = sum(map(_length, encoded))
    if len(encoded) < _FEWEST_PASSAGES or total < _FEWEST_TOKENS:
        raise ArgumentError(
            f"there is too little text: {total:,} tokens in {len(encoded):,} different passages, "
            f"where at least {_FEWEST_TOKENS:,} tokens in {_FEWEST_PASSAGES} are needed"
        )
    rest, held = iter(encoded), min(_HELD_SHARE * total, _HELD_TOKENS)
    report, validation, calibration = (
        _batches(source, _take(rest, tokens)) for tokens in (held, held, _CALIBRATION_TOKENS)
    )
    return Splits(calibration, _batches(source, rest) + calibration, validation, report)
