"""A .safetensors file whose metadata names one of our formats, its version, and fields as JSON."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors

from tilemul._core import FileError


@dataclass(frozen=True, kw_only=True)
class Format:
    name: str
    version: int
    holds: str
    """Completes "it is not …"."""

    def metadata(self, **fields: object) -> dict[str, str]:
        fields = {"version": self.version} | fields
        return {"format": self.name} | {key: json.dumps(value) for key, value in fields.items()}

    @contextmanager
    def opened(self, path: Path, framework: str, *keys: str) -> Iterator[tuple[Any, list[Any]]]:
        """The file, and its fields under `keys`."""
        # Opened here first, for the system's own word on a missing or unreadable file.
        path.open("rb").close()
        try:
            with safetensors.safe_open(path, framework=framework) as file:
                metadata = file.metadata() or {}
                if metadata.get("format") != self.name:
                    raise FileError(f"it is not {self.holds}")
                if json.loads(metadata["version"]) != self.version:
                    raise FileError(
                        f"it has format version {metadata['version']}, and this tilemul reads "
                        f"version {self.version}; a newer tilemul may read it"
                    )
                yield file, [json.loads(metadata[key]) for key in keys]
        except safetensors.SafetensorError as error:
            raise FileError(f"it is damaged: {error}") from None
        except KeyError as error:
            raise FileError(f"it lacks {error}") from None
