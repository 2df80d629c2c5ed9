"""Formats durations and amounts of memory for people to read."""


def duration(seconds: float) -> str:
    unit, scale = ("s", 1.0) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.{2 if seconds * scale < 100 else 0}f} {unit}"


def memory_unit(count: float) -> tuple[str, int]:
    for power, unit in (3, "GiB"), (2, "MiB"), (1, "KiB"):
        if count >= 1024**power:
            return unit, 1024**power
    return "B", 1


def memory(count: float) -> str:
    unit, scale = memory_unit(count)
    return f"{count / scale:,.{int(scale > 1)}f} {unit}"
