"""The model that is to be compressed, from a folder or from the Hub."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError, RemoteEntryNotFoundError

from tilemul._core import ArgumentError, Error, FileError
from tilemul.transformers import _tasks as tasks
from tilemul.transformers._tied_head import tied_head

_MODULES = "modules.json"
_COMPANIONS = (_MODULES, "sentence_*_config.json", "config_sentence_transformers.json", "LICENSE*")
_CLASSIFIERS = "ForSequenceClassification", "ForTokenClassification"
_CAUSAL = "ForCausalLM", "LMHeadModel"


@dataclass
class Source:
    model: Any
    """The model, in float32."""
    tokenizer: Any
    task: tasks.Task
    companions: list[Path]
    """The files and folders that belong beside the model, such as sentence-transformers'."""
    dtype: torch.dtype
    """The type in which the model was published."""
    head: str | None
    """The name of a causal model's output layer, if that is tied to the embeddings."""

    @property
    def nbytes(self) -> int:
        """The size of the model's parameters, in their published type."""
        return int(self.model.num_parameters()) * self.dtype.itemsize


@contextmanager
def _failing_as(failure: str) -> Iterator[None]:
    try:
        yield
    except (Error, MemoryError):
        raise
    # The Hub's client, transformers, tokenizers and safetensors have no error in common.
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise FileError(f"{failure}: {cause}") from error


def _folder_with(name: str, patterns: list[str]) -> Path:
    if Path(name).is_dir():
        return Path(name)
    return Path(huggingface_hub.snapshot_download(name, allow_patterns=patterns))


def _file_of(name: str, file: str) -> list[Path]:
    try:
        return [Path(huggingface_hub.hf_hub_download(name, file))]
    except RemoteEntryNotFoundError:
        return []
    except LocalEntryNotFoundError as error:
        # A mirror's answer may lack the header by which the Hub's client knows a missing file.
        cause = error.__cause__
        if isinstance(cause, HfHubHTTPError) and cause.response.status_code == HTTPStatus.NOT_FOUND:
            return []
        raise


def _companions(name: str) -> list[Path]:
    try:
        folder = _folder_with(name, ["config.json", *_COMPANIONS])
    except LocalEntryNotFoundError:
        # A mirror may serve a model's files but not list them. Only an encoder needs the list.
        if _file_of(name, _MODULES):
            raise
        return _file_of(name, "LICENSE")
    found = [path for pattern in _COMPANIONS for path in sorted(folder.glob(pattern))]
    if (folder / _MODULES).exists():
        parts = {each["path"] for each in json.loads((folder / _MODULES).read_bytes())} - {""}
        folder = _folder_with(name, ["config.json", *(f"{each}/*" for each in parts)])
        found += [path for path in sorted(folder.iterdir()) if path.name in parts]
    return found


def _pooling(companions: list[Path]) -> tasks.Pooling:
    for folder in (each for each in companions if each.name.endswith("_Pooling")):
        settings = json.loads((folder / "config.json").read_bytes())
        if settings.get("pooling_mode_cls_token") or settings.get("pooling_mode") == "cls":
            return "cls"
        if settings.get("pooling_mode_lasttoken") or settings.get("pooling_mode") == "lasttoken":
            return "lasttoken"
    return "mean"


def _class_and_task(
    name: str, config: Any, tokenizer: Any, companions: list[Path]
) -> tuple[Any, tasks.Task]:
    architecture = (config.architectures or ["AutoModel"])[0]
    kind = getattr(transformers, architecture, None)
    if kind is not None and not config.is_encoder_decoder:
        if architecture.endswith(_CLASSIFIERS):
            if config.num_labels == 1 or config.problem_type == "regression":
                return kind, tasks.Scorer()
            is_multi_label = config.problem_type == "multi_label_classification"
            return kind, tasks.Classifier(is_multi_label=is_multi_label)
        # A sentence encoder's config may still name the model that it was trained from.
        is_encoder = any(each.name == _MODULES for each in companions)
        if architecture.endswith("ForMaskedLM") and not is_encoder:
            return kind, tasks.MaskedModel(tokenizer)
        if architecture.endswith(_CAUSAL) and not is_encoder:
            return kind, tasks.CausalModel()
        if is_encoder or (architecture.endswith("Model") and not config.sub_configs):
            return transformers.AutoModel, tasks.Encoder(_pooling(companions))
    raise ArgumentError(
        f"{name!r} is a {architecture}; compress takes text classifiers, sentence encoders, and "
        "masked and causal language models. For others, call sparsify_ and quantize_"
    )


def load_source(name: str) -> Source:
    """`name` is a folder, or a model's name on the Hub. None of the model's own code is run."""
    what = "has no model" if Path(name).is_dir() else "is no folder, nor a model on the Hub"
    with _failing_as(f"{name!r} {what} that can be loaded"):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        companions = _companions(name)
    if getattr(config, "quantization_config", None) is not None:
        raise ArgumentError(f"{name!r} is compressed already; start from its original")
    with _failing_as(f"cannot load the tokenizer of {name!r}"):
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    # If the files are missing, transformers makes a tokenizer that has only special tokens.
    if tokenizer.get_vocab().keys() <= set(tokenizer.all_special_tokens):
        raise FileError(f"{name!r} has no tokenizer; save the model's own beside it")
    with _failing_as(f"cannot load the weights of {name!r}"):
        kind, task = _class_and_task(name, config, tokenizer, companions)
        model, report = kind.from_pretrained(name, dtype=torch.float32, output_loading_info=True)
    # No sentence embedding passes through the pooler.
    if missing := [each for each in report["missing_keys"] if not each.startswith("pooler.")]:
        raise FileError(f"{name!r} lacks the weight {min(missing)!r}, which would be random")
    head = tied_head(model) if isinstance(task, tasks.CausalModel) else None
    return Source(model, tokenizer, task, companions, config.dtype or torch.float32, head)
