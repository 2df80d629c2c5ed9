"""A figure, and the target that it is held to."""

from dataclasses import dataclass
from pathlib import Path

import tilemul as tm


@dataclass(frozen=True)
class Row:
    """Figures for S·B and X·Wᵀ, or a single one, against a target if there is one."""

    case: str
    figures: list[float]
    target: float | None = None
    is_share: bool = False
    is_ceiling: bool = False

    def cells(self) -> tuple[str, str, str, str]:
        style = "{:.0%}" if self.is_share else "{:.2f}"
        figures = " / ".join(map(style.format, self.figures))
        if self.target is None:
            return self.case, figures, "", ""
        if self.is_ceiling:
            sign, met = "≤", max(self.figures) <= self.target
        else:
            sign, met = "≥", min(self.figures) >= self.target
        return self.case, figures, f"{sign} {style.format(self.target)}", "yes" if met else "**no**"


def share(case: str, figures: list[float], target: float | None = None) -> Row:
    isa = tm.info()["isa"]
    if target and isa == "avx2":
        target -= 0.1
    elif (
        target
        and isa.startswith(("avx512", "amx"))
        and "GenuineIntel" in Path("/proc/cpuinfo").read_text()
    ):
        # With two FMA units in a core, loads and caches limit the speed before multiply-adds do.
        target *= 0.75
    return Row(f"{case}: share of the limit", figures, target, is_share=True)
