"""The machine that plans are made for."""

import re
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from typing import Any, Self

from tilemul._base import _core, arguments
from tilemul._base.dtypes import DTypeLike, planned_name


@dataclass(frozen=True, kw_only=True)
class Chip:
    """The tiles of a model target. `Target.model` explains the fields."""

    name: str
    tile_bytes: int | None
    clock_hz: float
    float32_macs: float
    half_macs: float
    exchange_bytes_per_cycle: float
    bus_tiles: int


@dataclass(frozen=True, kw_only=True)
class Target:
    """What a plan is made for. Make one with `cpu`, `cuda`, `model`, `ipu_mk1` or `ipu_mk2`."""

    tiles: int
    """On a CPU, the most threads that a run may use; on a GPU, its multiprocessors."""
    isa: str | None = None
    """An instruction set to insist on. By default, that of the machine where the plan runs."""
    chip: Chip | None = None
    device: int | None = None
    """The CUDA device that a plan is tuned for. It runs on that of its operands."""

    @classmethod
    def cpu(cls, threads: int | None = None, isa: str | None = None) -> Self:
        """This machine, by default with as many threads as OpenMP would use."""
        return cls._from_core(_cpu(threads, isa))

    @classmethod
    def cuda(cls, device: int | None = None) -> Self:
        """A GPU, by default the current one. Without any, a DeviceError says what is missing."""
        return cls._from_core(
            _core.Target.cuda(arguments.optional_integer(device, "device", bits=32))
        )

    @classmethod
    def model(
        cls,
        tiles: int,
        tile_bytes: int | None = None,
        *,
        name: str = "model",
        clock_hz: float | None = None,
        float32_macs: float | None = None,
        half_macs: float | None = None,
        exchange_bytes_per_cycle: float | None = None,
        bus_tiles: int | None = None,
        **unknown: Any,
    ) -> Self:
        """A chip of `tiles` cores, each with `tile_bytes` of its own, by default without limit.

        Its plans run on this machine. The rates only enter estimates, and default to those of
        `ipu_mk2`: what a tile multiplies and receives in a cycle, and how many neighbours pool
        what they receive.
        """
        arguments.refuse_unknown(unknown)
        rates = {
            "clock_hz": clock_hz,
            "float32_macs": float32_macs,
            "half_macs": half_macs,
            "exchange_bytes_per_cycle": exchange_bytes_per_cycle,
        }
        given: dict[str, Any] = {
            key: arguments.real(rate, key) for key, rate in rates.items() if rate is not None
        }
        if bus_tiles is not None:
            given["bus_tiles"] = arguments.integer(bus_tiles, "bus_tiles", bits=32)
        defaults = cls.ipu_mk2().chip
        assert defaults is not None
        chip = replace(
            defaults,
            name=arguments.name(name, "name"),
            tile_bytes=arguments.optional_integer(tile_bytes, "tile_bytes"),
            **given,
        )
        return cls._from_core(
            _core.Target(arguments.integer(tiles, "tiles", bits=32), None, astuple(chip))
        )

    @classmethod
    def ipu_mk1(cls) -> Self:
        """A model of Graphcore's first processor: 1,216 tiles of 256 KiB."""
        return cls._from_core(_core.Target.ipu_mk1())

    @classmethod
    def ipu_mk2(cls) -> Self:
        """A model of Graphcore's second processor: 1,472 tiles of 624 KiB."""
        return cls._from_core(_core.Target.ipu_mk2())

    @property
    def name(self) -> str:
        if self.device is not None:
            return "cuda"
        return self.chip.name if self.chip else "cpu"

    @property
    def tile_bytes(self) -> int | None:
        return self.chip.tile_bytes if self.chip else None

    @classmethod
    def _from_core(cls, core: _core.Target) -> Self:
        chip: dict[str, Any] = dict(zip(Chip.__annotations__, core.chip or (), strict=False))
        return cls(
            tiles=core.tiles,
            isa=core.isa if core.insists_on_isa else None,
            chip=Chip(**chip) if chip else None,
            device=core.device,
        )

    def _to_core(self) -> _core.Target:
        if self.device is not None:
            return _core.Target.cuda(self.device)
        return _cpu(self.tiles, self.isa, self.chip)


def _cpu(threads: int | None, isa: str | None, chip: Chip | None = None) -> _core.Target:
    count = arguments.optional_integer(threads, "threads", bits=32)
    return _core.Target(
        count, None if isa is None else arguments.name(isa, "isa"), astuple(chip) if chip else None
    )


_NAMED: dict[str, Callable[[], Target]] = {
    "cpu": Target.cpu,
    "cuda": Target.cuda,
    "ipu-mk1": Target.ipu_mk1,
    "ipu-mk2": Target.ipu_mk2,
}


def to_target(target: Target | str) -> Target:
    if isinstance(target, Target):
        return target
    if isinstance(target, str) and target in _NAMED:
        return _NAMED[target]()
    if isinstance(target, str) and (numbered := re.fullmatch("cuda:([0-9]+)", target)):
        return Target.cuda(int(numbered[1]))
    raise _core.ArgumentError(
        f"unknown target {target!r}; expected {', '.join(map(repr, _NAMED))} or a Target"
    )


def info() -> dict[str, Any]:
    """The version, the instruction set in use and those available, the threads, and the GPUs.

    `cuda` says whether a GPU can be used, and `cuda_missing` why not.
    """
    target = _cpu(None, None)
    build, devices, missing = _core.cuda_info()
    return {
        "version": _core.version,
        "isa": target.isa,
        "available_isas": _core.available_isas(),
        "threads": target.tiles,
        "cuda": bool(devices),
        "cuda_build": build or None,
        "cuda_devices": [
            f"cuda:{number} {name} (sm_{capability} with {count} multiprocessors)"
            for number, name, capability, count in devices
        ],
        "cuda_missing": missing or None,
    }


def measure_peak_gflops(
    dtype: DTypeLike = "float32", target: Target | str = "cpu", *, seconds: float | None = None
) -> float:
    """Times multiply-adds from registers on all threads: the limit for any product of this type."""
    limit = None if seconds is None else arguments.real(seconds, "seconds")
    return _core.measure_peak_gflops(planned_name(dtype), to_target(target)._to_core(), limit)
