"""Stores a layer's pattern in buffers and state dicts, which other tools may cast or average.

The pattern itself is immutable, and is not a tensor. The buffers only carry a copy, for tools that
hand one layer's tensors to another. A fingerprint of zeros and ones identifies the copy. Casting
it, or averaging it with itself, leaves its zeros exactly zero. Averaging it with another pattern's
fingerprint does not.
"""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tilemul._base.dtypes import NumPyArray
from tilemul._core import PatternError
from tilemul._interop import compat
from tilemul._interop.arrays import as_numpy
from tilemul._pattern import Pattern
from tilemul.torch._holders import Holders, is_distributed

INDEX_ENTRIES = ("indptr", "indices", "features")
# Only a pattern with partial blocks has this entry.
MASKS = "element_masks"
ENTRIES = (*INDEX_ENTRIES, "fingerprint", MASKS)
_HASH_BITS = 64
# These bits are zero in every fingerprint and every average of fingerprints, unlike in
# uninitialised memory.
_SPARE_BITS = 8
_FLOAT32_INTEGERS = 1 << 24
_MARK = "_tilemul_pattern"


def _fingerprint(pattern: Pattern) -> list[float]:
    digest = hashlib.blake2b(digest_size=_HASH_BITS // 8)
    for numbers in (*pattern.shape, *pattern.block), pattern.indptr, pattern.indices:
        digest.update(np.asarray(numbers, "<i8").data)
    digest.update(pattern._masks.data)
    bits = int.from_bytes(digest.digest(), "little")
    return [float(bits >> place & 1) for place in range(_HASH_BITS + _SPARE_BITS)]


def _bits(fingerprint: Tensor) -> list[float]:
    return [float(each != 0) for each in fingerprint.tolist()]


def _integers(entry: Tensor) -> Any:
    whole = entry.detach().cpu()
    return (whole.round().long() if whole.is_floating_point() else whole).numpy()


def _unless_float(entry: Tensor | None) -> Tensor | None:
    """A layer's own buffers are floats, and a state dict's entries are not."""
    return None if entry is None or entry.is_floating_point() else entry


def saved_pattern(entries: Mapping[str, Any], own: "Structure | None" = None) -> Pattern:
    """Builds the pattern from a layer's tensors, by name.

    If they are a float copy of `own`, it returns that pattern, even if a cast has rounded the
    indices.
    """
    indptr, indices, features, values = (entries[key] for key in (*INDEX_ENTRIES, "values"))
    if features.shape != (2,) or values.dim() != 3 or values.shape[:1] != indices.shape:
        raise PatternError("its values, indices and features do not belong together")
    bits = _bits(entries["fingerprint"]) if "fingerprint" in entries else None
    if own and bits == own.bits and indices.is_floating_point():
        return own.pattern
    if bits is None and any(each.itemsize < 4 for each in (indptr, indices, features)):
        raise PatternError(f"its indices were cast to {indices.dtype}, which may have rounded them")
    rows, cols = _integers(features).tolist()
    pattern = Pattern.from_bsr(
        _integers(indptr), _integers(indices), tuple(values.shape[1:]), (rows, cols)
    )
    if entries.get(MASKS) is not None:
        pattern = pattern._with_masks(_integers(entries[MASKS]).astype(np.uint8))
    if bits not in (None, _fingerprint(pattern)):
        raise PatternError(
            "its indices do not match its fingerprint: they were rounded, edited, or averaged "
            "with those of another pattern"
        )
    return pattern


def mark_values(values: Tensor, pattern: Pattern) -> None:
    """Notes the pattern on the Parameter, so that other holders notice when the pattern changes."""
    vars(values)[_MARK] = hash(pattern)


def unmark_values(values: Tensor) -> None:
    vars(values).pop(_MARK, None)


def check_values_belong(values: Tensor | None, pattern: Pattern) -> None:
    if getattr(values, _MARK, None) not in (None, hash(pattern)):
        raise PatternError(
            "the values belong to another pattern: they are another layer's, or were pruned or "
            "loaded after this weight was taken or they were tied"
        )


class Structure:
    """A layer's pattern, and what it knows of the buffers that carry a copy."""

    def __init__(self, pattern: Pattern) -> None:
        self.pattern = pattern
        self.bits = _fingerprint(pattern)
        self._own: Tensor | None = None
        self._own_masks: Tensor | None = None
        self._last: tuple[Tensor | None, int, Pattern] = None, 0, pattern
        self._was_rewritten = False
        self._watched: tuple[int, NumPyArray, bytes] | None = None

    def entries(self, device: torch.device) -> dict[str, Tensor]:
        """New tensors for a state dict. They have data even if the layer is on the meta device."""
        p, place = self.pattern, "cpu" if device.type == "meta" else device
        numbers = p.indptr, p.indices, p.shape, np.array(self.bits, np.float32), p._masks
        return {
            key: torch.tensor(each, device=place)
            for key, each in zip(ENTRIES, numbers, strict=True)
            if key != MASKS or p._masks.size
        }

    def buffers(self, device: torch.device) -> dict[str, Tensor]:
        """The layer's buffers. They are floats, since many tools that average fail on integers."""
        is_small = max(self.pattern.num_blocks, *self.pattern.shape) <= _FLOAT32_INTEGERS
        dtype = torch.float32 if is_small else torch.float64
        with torch.inference_mode(False):
            made = {key: each.to(device, dtype) for key, each in self.entries(device).items()}
        self._own, self._own_masks = made["fingerprint"], made.get(MASKS)
        self._last, self._was_rewritten = (
            (self._own, compat.version_of(self._own), self.pattern),
            False,
        )
        self._watched = None
        if type(self._own) is Tensor and self._own.is_cpu and not compat.is_intercepted():
            memory = as_numpy(self._own, "the fingerprint")
            self._watched = self._own.data_ptr(), memory, memory.tobytes()
        return made

    def read(self, layer: Any) -> Pattern:
        """The pattern to which the layer's values belong now."""
        pattern = self._carried(layer)
        check_values_belong(layer._parameters.get("values"), pattern)
        return pattern

    def _carried(self, layer: Any) -> Pattern:
        fingerprint = layer._buffers["fingerprint"]
        if type(fingerprint) is not Tensor or fingerprint.is_meta:
            return self.pattern
        if fingerprint is self._own:
            if not layer._buffers["indices"].is_floating_point():
                # Tensors of a state dict without a fingerprint have replaced the layer's own.
                stand_ins = {key: getattr(layer, key, None) for key in (*INDEX_ENTRIES, MASKS)}
                given = {**stand_ins, MASKS: _unless_float(stand_ins[MASKS])}
                return saved_pattern({**given, "values": layer.values})
            # Comparing the bytes is much faster than making a list of the numbers.
            if self._watched is not None:
                address, memory, written = self._watched
                if fingerprint.data_ptr() == address and memory.tobytes() == written:
                    return self.pattern
        else:
            stacked = torch.func.debug_unwrap(fingerprint)
            if stacked is not fingerprint:
                self.assert_in_graph(stacked)
                return self.pattern
        if not fingerprint.is_cuda:
            return self._pattern_in(layer, fingerprint)
        # Reading a tensor on a GPU makes the host wait, so the answer is cached. That includes
        # DistributedDataParallel's broadcast, which rewrites the buffer in each step.
        tensor, version, pattern = self._last
        now = 0 if fingerprint.is_inference() else compat.version_of(fingerprint)
        is_repeat = self._was_rewritten and is_distributed()
        if fingerprint is not tensor or (now != version and not is_repeat):
            pattern = self._pattern_in(layer, fingerprint)
            self._last, self._was_rewritten = (fingerprint, now, pattern), fingerprint is tensor
        return pattern

    def assert_in_graph(self, fingerprints: Any) -> None:
        """Checks fingerprints that Python cannot read: a graph's inputs, or a stack under vmap."""
        zeros = torch.tensor([not bit for bit in self.bits], device=fingerprints.device)
        compat.assert_async(
            (fingerprints * zeros == 0).all(),
            "a sparse layer that is compiled, exported or mapped got tensors of another pattern",
        )

    def _pattern_in(self, layer: Any, fingerprint: Tensor) -> Pattern:
        if fingerprint.tolist() == self.bits:
            return self.pattern
        bits = _bits(fingerprint)
        is_foreign = any(bit and not own for bit, own in zip(bits, self.bits, strict=True))
        if not is_foreign or any(bits[_HASH_BITS:]):
            return self.pattern
        # Substituted tensors may bring masks that the layer lacks, or leave its own masks in place.
        masks = getattr(layer, MASKS, None)
        if masks is self._own_masks and fingerprint is not self._own:
            masks = None
        with suppress(PatternError):
            found = saved_pattern({**layer._buffers, MASKS: masks, "values": layer.values})
            if fingerprint is not self._own:
                # Another layer's tensors are substituted, as in functional_call.
                return found
            # Only DistributedDataParallel may bring a new pattern, since it copies the values too.
            # An average may also copy the buffers, but it blends the values.
            if Holders().replicators_of(layer.values):
                self.pattern, self.bits, self._watched = found, bits, None
                mark_values(layer.values, found)
                return found
        raise PatternError(
            "the layer's tensors were averaged with, or copied from, those of a layer with another "
            "pattern; start the average anew after pruning, or copy with load_state_dict"
        )
