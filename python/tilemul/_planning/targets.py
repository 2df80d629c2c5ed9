"""The machine that plans are made for."""

import re
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from typing import Any, Self

from tilemul._base import _core, arguments
from tilemul._base.dtypes import DTypeLike, planned_name


@dataclass(frozen=True, kw_only=True)
class Chip:
    """The memory and speed of a modelled chip's tiles. Get it from `Target.chip`.

    To describe a chip of your own, use `Target.model`.

    Examples:
        >>> chip = tm.Target.ipu_mk2().chip
        >>> chip.name, chip.tile_bytes // 1024
        ('ipu-mk2', 624)
    """

    name: str
    """The name of the chip."""
    tile_bytes: int | None
    """The memory of each tile, or None for no limit."""
    clock_hz: float
    """The cycles in a second."""
    float32_macs: float
    """The float32 multiply-adds that a tile does in a cycle."""
    half_macs: float
    """The float16 or bfloat16 multiply-adds that a tile does in a cycle."""
    exchange_bytes_per_cycle: float
    """The bytes that a tile receives from other tiles in a cycle."""
    bus_tiles: int
    """How many neighbouring tiles share a bus, and so pool their rates of receiving."""


@dataclass(frozen=True, kw_only=True)
class Target:
    """The machine that a plan is made for: a CPU, a GPU or a modelled chip.

    Make one with `cpu`, `cuda`, `model`, `ipu_mk1` or `ipu_mk2`, and pass it to `tilemul.plan`.

    Examples:
        >>> p = tm.Pattern.random((16, 16), block=4, density=0.5)
        >>> plan = tm.plan("sparse_dense", p, target=tm.Target.cpu(threads=1))
        >>> plan.target.name, plan.target.tiles
        ('cpu', 1)
    """

    tiles: int
    """The most threads that a run may use, a GPU's multiprocessors, or a modelled chip's cores."""
    isa: str | None = None
    """The instruction set that the plan must use, or None for that of the machine that runs it."""
    chip: Chip | None = None
    """The description of a modelled chip, or None for a CPU or a GPU."""
    device: int | None = None
    """The CUDA device that a plan is tuned for, or None. A plan runs on its operands' device."""

    @classmethod
    def cpu(cls, threads: int | None = None, isa: str | None = None) -> Self:
        """Describes this machine's CPU.

        Args:
            threads: The most threads that a run may use. By default, as many as OpenMP would use.
            isa: An instruction set to insist on, from `info()["available_isas"]`. By default, that
                of the machine where the plan runs.

        Returns:
            The target.

        Raises:
            ArgumentError: `threads` is not from 1 to 65,536, or this CPU lacks `isa`.

        Examples:
            >>> tm.Target.cpu(threads=2, isa="portable")
            Target(tiles=2, isa='portable', chip=None, device=None)
        """
        return cls._from_core(_cpu(threads, isa))

    @classmethod
    def cuda(cls, device: int | None = None) -> Self:
        """Describes one of this machine's GPUs.

        Args:
            device: The number of the CUDA device. By default, the current one.

        Returns:
            The target.

        Raises:
            DeviceError: No GPU can be used. The message says what is missing.

        Examples:
            >>> target = tm.Target.cuda() if tm.info()["cuda"] else tm.Target.cpu()
        """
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
        """Describes a chip whose cores, the *tiles*, each have their own memory.

        A plan for it reports each tile's work and memory, and runs on this machine's CPU. The rates
        affect only the estimated times, and default to those of `ipu_mk2`.

        Args:
            tiles: The number of tiles, from 1 to 65,536.
            tile_bytes: The memory of each tile. By default there is no limit.
            name: A name for the chip.
            clock_hz: The cycles in a second.
            float32_macs: The float32 multiply-adds that a tile does in a cycle.
            half_macs: The float16 or bfloat16 multiply-adds that a tile does in a cycle.
            exchange_bytes_per_cycle: The bytes that a tile receives from other tiles in a cycle.
            bus_tiles: How many neighbouring tiles share a bus, and so pool their rates of
                receiving.
            **unknown: Any other keyword is an error.

        Returns:
            The target.

        Raises:
            ArgumentError: An option is unknown or out of range.

        Examples:
            >>> target = tm.Target.model(16, tile_bytes=64 * 1024, clock_hz=1e9)
            >>> target.tiles, target.tile_bytes
            (16, 65536)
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
        """Returns a model of Graphcore's first IPU, with 1,216 tiles of 256 KiB."""
        return cls._from_core(_core.Target.ipu_mk1())

    @classmethod
    def ipu_mk2(cls) -> Self:
        """Returns a model of Graphcore's second IPU, with 1,472 tiles of 624 KiB."""
        return cls._from_core(_core.Target.ipu_mk2())

    @property
    def name(self) -> str:
        """The name of the modelled chip, or else "cpu" or "cuda"."""
        if self.device is not None:
            return "cuda"
        return self.chip.name if self.chip else "cpu"

    @property
    def tile_bytes(self) -> int | None:
        """The memory of each tile of a modelled chip, or None if there is no such limit."""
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
    """Describes this build of tilemul, and the hardware that it can use.

    The keys are `version`; `isa`, the instruction set in use; `available_isas`; `threads`; `cuda`,
    whether a GPU can be used; `cuda_build`, which describes the build's CUDA code or is None;
    `cuda_devices`, with a line for each GPU; and `cuda_missing`, the reason why none can be used,
    or None.

    Returns:
        A new dictionary with those keys.

    Examples:
        >>> facts = tm.info()
        >>> facts["isa"] in facts["available_isas"]
        True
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
    """Measures the machine's peak multiply-add rate, which no product can exceed.

    It times the instruction that the kernels use, on registers alone, on all the target's threads.

    Args:
        dtype: The type of the operands, which may also be "int8".
        target: The machine, as in `plan`.
        seconds: About how long to measure. By default, 0.05.

    Returns:
        The rate in GFLOP/s.

    Raises:
        DTypeError: The type is unsupported.

    Examples:
        >>> tm.measure_peak_gflops("float32", seconds=0.01) > 0
        True
    """
    limit = None if seconds is None else arguments.real(seconds, "seconds")
    return _core.measure_peak_gflops(planned_name(dtype), to_target(target)._to_core(), limit)
