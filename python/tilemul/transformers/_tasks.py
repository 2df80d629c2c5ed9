"""The kinds of model, and how each one's quality is measured without labels."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor, nn

Pooling: TypeAlias = Literal["mean", "cls", "lasttoken"]
_MASKED_SHARE = 0.15
# The limits for a usable model. The perplexity is relative to the original's.
_CHANGED_ANSWERS, _RARE_ANSWERS = 0.03, 0.25
_LEAST_CORRELATION, _LEAST_COSINE, _MOST_PERPLEXITY = 0.98, 0.97, 1.1


@dataclass
class Batch:
    """The model's arguments, padded on the right, and the tokens before any were masked."""

    inputs: dict[str, Tensor]
    tokens: Tensor

    @property
    def is_real(self) -> Tensor:
        return self.inputs["attention_mask"].bool()


class Task(ABC):
    kind: str
    measure: str
    joins_lines = False

    def batch(self, inputs: dict[str, Tensor]) -> Batch:
        return Batch(inputs, inputs["input_ids"])

    @torch.no_grad()
    def observe(self, model: nn.Module, batches: Iterable[Batch]) -> Tensor:
        """Runs the model, and keeps what `quality` needs of its outputs."""
        return torch.cat([self._observe(model(**each.inputs)[0], each) for each in batches])

    @abstractmethod
    def _observe(self, output: Tensor, batch: Batch) -> Tensor: ...

    @abstractmethod
    def quality(self, observed: Tensor, original: Tensor) -> float: ...

    @abstractmethod
    def bar(self, original: Tensor) -> float:
        """The worst quality of a usable model."""

    def is_usable(self, quality: float, bar: float) -> bool:
        return quality >= bar


class Classifier(Task):
    """Classifies texts or tokens. Its quality is the share of answers that match the original's."""

    kind, measure = "classifier", "agreement"

    def __init__(self, *, is_multi_label: bool = False) -> None:
        self._is_multi_label = is_multi_label

    def _observe(self, output: Tensor, batch: Batch) -> Tensor:
        logits = output[batch.is_real] if output.dim() == 3 else output
        return logits > 0 if self._is_multi_label else logits.argmax(-1, keepdim=True)

    def quality(self, observed: Tensor, original: Tensor) -> float:
        return float((observed == original).all(-1).double().mean())

    def bar(self, original: Tensor) -> float:
        # If the model nearly always gives one answer, agreement is easy, so the bar is higher.
        others = 1 - int(original.unique(dim=0, return_counts=True)[1].max()) / len(original)
        return 1 - _CHANGED_ANSWERS * min(1, others / _RARE_ANSWERS)


class Scorer(Task):
    """A classifier that outputs scores instead of classes."""

    kind, measure = "scorer", "correlation"

    def _observe(self, output: Tensor, batch: Batch) -> Tensor:
        return output[batch.is_real] if output.dim() == 3 else output

    def quality(self, observed: Tensor, original: Tensor) -> float:
        new, old = (each.double() - each.double().mean(0) for each in (observed, original))
        return float(torch.cosine_similarity(new, old, dim=0, eps=1e-30).mean())

    def bar(self, original: Tensor) -> float:
        return _LEAST_CORRELATION


class Encoder(Task):
    kind, measure = "sentence encoder", "cosine similarity"

    def __init__(self, pooling: Pooling) -> None:
        self._pooling = pooling

    def _observe(self, output: Tensor, batch: Batch) -> Tensor:
        lengths = batch.is_real.sum(1)
        if self._pooling == "mean":
            return (output * batch.is_real[..., None]).sum(1) / lengths[:, None]
        return output[torch.arange(len(output)), 0 if self._pooling == "cls" else lengths - 1]

    def quality(self, observed: Tensor, original: Tensor) -> float:
        # Centred, since many encoders map all texts to nearly one direction, which hides damage.
        centre = original.double().mean(0)
        return float(torch.cosine_similarity(observed - centre, original - centre).mean())

    def bar(self, original: Tensor) -> float:
        return _LEAST_COSINE


class _LanguageModel(Task):
    measure = "perplexity"

    def quality(self, observed: Tensor, original: Tensor) -> float:
        return float(observed.double().mean().exp())

    def bar(self, original: Tensor) -> float:
        return _MOST_PERPLEXITY * self.quality(original, original)

    def is_usable(self, quality: float, bar: float) -> bool:
        return quality <= bar


class CausalModel(_LanguageModel):
    kind, joins_lines = "causal language model", True

    def _observe(self, output: Tensor, batch: Batch) -> Tensor:
        counts = batch.is_real[:, 1:]
        targets = batch.tokens[:, 1:][counts]
        return nn.functional.cross_entropy(output[:, :-1][counts], targets, reduction="none")


class MaskedModel(_LanguageModel):
    """Its perplexity is that of the tokens that are masked."""

    kind = "masked language model"

    def __init__(self, tokenizer: Any) -> None:
        self._mask, self._special = tokenizer.mask_token_id, tokenizer.all_special_ids

    def batch(self, inputs: dict[str, Tensor]) -> Batch:
        tokens = inputs["input_ids"]
        draws = torch.rand(tokens.shape, generator=torch.Generator().manual_seed(int(tokens.sum())))
        is_word = inputs["attention_mask"].bool() & ~torch.isin(tokens, torch.tensor(self._special))
        masked = tokens.masked_fill(is_word & (draws < _MASKED_SHARE), self._mask)
        return Batch(inputs | {"input_ids": masked}, tokens)

    def _observe(self, output: Tensor, batch: Batch) -> Tensor:
        counts = batch.inputs["input_ids"] != batch.tokens
        return nn.functional.cross_entropy(output[counts], batch.tokens[counts], reduction="none")
