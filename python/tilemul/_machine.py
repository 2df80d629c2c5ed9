"""The machine that plans are made for."""

from dataclasses import dataclass
from typing import Any, Self

from tilemul import _arguments as arguments
from tilemul import _core
from tilemul._arrays import NAMES, DTypeLike, to_dtype


@dataclass(frozen=True, kw_only=True)
class Target:
    """What a plan is made for. Make one with `Target.cpu`."""

    tiles: int
    """On a CPU, the most threads that a run may use."""
    isa: str | None = None
    """An instruction set to insist on. By default, that of the machine where the plan is made."""

    @classmethod
    def cpu(cls, threads: int | None = None, isa: str | None = None) -> Self:
        """This machine, by default with as many threads as OpenMP would use."""
        return cls(tiles=_cpu(threads, isa).tiles, isa=isa)

    def _to_core(self) -> _core.Target:
        return _cpu(self.tiles, self.isa)


def _cpu(threads: int | None, isa: str | None) -> _core.Target:
    count = arguments.optional_integer(threads, "threads", bits=32)
    return _core.Target(count, None if isa is None else arguments.name(isa, "isa"))


def to_target(target: Target | str) -> Target:
    if isinstance(target, Target):
        return target
    if isinstance(target, str) and target == "cpu":
        return Target.cpu()
    raise _core.ArgumentError(f"unknown target {target!r}; expected 'cpu' or a Target")


def info() -> dict[str, Any]:
    """The version, the instruction set in use and those available, and the number of threads."""
    target = _cpu(None, None)
    return {
        "version": _core.version,
        "isa": target.isa,
        "available_isas": _core.available_isas(),
        "threads": target.tiles,
        "cuda": False,
    }


def measure_peak_gflops(
    dtype: DTypeLike = "float32", target: Target | str = "cpu", seconds: float = 0.05
) -> float:
    """Times multiply-adds from registers on all threads: the limit for any product of this type."""
    name = NAMES[to_dtype(dtype, "dtype")]
    return _core.measure_peak_gflops(
        name, to_target(target)._to_core(), arguments.real(seconds, "seconds")
    )
