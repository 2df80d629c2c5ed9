"""A report as text and as HTML."""

from collections.abc import Iterator, Mapping
from html import escape
from itertools import accumulate, pairwise
from typing import Any

from tilemul._base.units import duration, memory
from tilemul._report.histograms import Histogram, histograms_of

_BAR_CHARACTERS = 48
_BAR_PIXELS = 220
_MOST_LISTED = 12
_MEMORY = ("lhs", "rhs", "out", "partials", "lhs_copies", "rhs_copies", "partial_copies")


def _tile(facts: Mapping[str, Any], number: int) -> str:
    own = {key: column[number] for key, column in facts["per_tile"].items()}
    phases = f"{memory(own['multiply_bytes'])} multiplying, {memory(own['reduce_bytes'])} reducing"
    parts = ", ".join(f"{key.replace('_', ' ')} {memory(own[key])}" for key in _MEMORY if own[key])
    return f"{number}: {phases}\n{parts}".strip()


def _summary(facts: Mapping[str, Any]) -> dict[str, str]:
    work = facts["work"]
    partials = f"{facts['fewest_partials']:,} to {facts['most_partials']:,} in a reduction"
    return {
        "method": facts["method"],
        **({"kernel": facts["kernel"]} if facts.get("kernel") else {}),
        "tiles": f"{facts['tiles']:,}, of which {facts['idle_tiles']:,} idle",
        "passes": f"{facts['passes']:,}",
        "imbalance": f"{facts['imbalance']:.3f}",
        "work": ", ".join(f"{key} {value:,.0f}" for key, value in work.items()),
        "partials": partials if facts["most_partials"] else "none",
        "exchange": memory(facts["exchange_bytes"]),
        "peak memory": f"{memory(facts['peak_tile_bytes'])} on a tile",
        "fullest tile": _tile(facts, facts["fullest_tile"]),
        "emptiest tile": _tile(facts, facts["emptiest_tile"]),
        "estimated time": f"{duration(facts['estimated_seconds'])} (modelled, not measured)",
        "planning time": duration(facts["planning_seconds"]),
    }


def _details(details: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in details.items():
        name = prefix + key
        if isinstance(value, Mapping):
            yield from _details(value, f"{name}.")
        elif isinstance(value, list):
            rest = f" ... ({len(value):,} in all)" if len(value) > _MOST_LISTED else ""
            yield name, " ".join(map(str, value[:_MOST_LISTED])) + rest
        elif isinstance(value, float):
            yield name, duration(value) if prefix == "estimates." else f"{value:.4g}"
        else:
            yield name, f"needs {memory(value)}" if prefix == "refused." else str(value)


def _text_table(rows: Mapping[str, str]) -> str:
    width = max(map(len, rows)) + 2
    return "\n".join(
        key.ljust(width) + value.replace("\n", "\n" + " " * width) for key, value in rows.items()
    )


def _text_histogram(histogram: Histogram) -> str:
    legend = ", ".join(f"{kind.letter} {kind.label}" for kind in histogram.kinds)
    lines = [histogram.title, f"({legend})"]
    longest = max(bucket.tiles for bucket in histogram.buckets)
    width = max(len(bucket.label) for bucket in histogram.buckets)
    for label, tiles, totals in histogram.buckets:
        length = -(-tiles * _BAR_CHARACTERS // longest)
        # Ends are rounded, not lengths, so that the parts add up to the bar.
        ends = (round(length * end / (sum(totals) or 1)) for end in accumulate(totals, initial=0))
        spans = zip(histogram.kinds, pairwise(ends), strict=True)
        bar = "".join(kind.letter * (end - start) for kind, (start, end) in spans)
        lines.append(f"{label:>{width}} {tiles:>6,} {bar.ljust(length, '.')}".rstrip())
    return "\n".join(lines)


def as_text(facts: Mapping[str, Any]) -> str:
    tables = (_summary(facts), dict(_details(facts["details"])))
    histograms = map(_text_histogram, histograms_of(facts["per_tile"]))
    return "\n\n".join([*map(_text_table, filter(None, tables)), *histograms])


def _html_table(rows: Mapping[str, str]) -> str:
    cell = 'style="text-align:left;white-space:pre-line"'
    body = "".join(
        f"<tr><th {cell}>{escape(key)}</th><td {cell}>{escape(value)}</td></tr>"
        for key, value in rows.items()
    )
    return f"<table>{body}</table>"


def _swatch(colour: str, pixels: float) -> str:
    style = f"display:inline-block;height:0.9em;width:{pixels:.1f}px;background:{colour}"
    return f'<span style="{style}"></span>'


def _html_histogram(histogram: Histogram) -> str:
    scale = _BAR_PIXELS / max(bucket.tiles for bucket in histogram.buckets)
    rows = []
    for bucket, bar in zip(histogram.buckets, histogram.bars(), strict=True):
        parts = zip(histogram.kinds, bar, strict=True)
        drawn = "".join(_swatch(kind.colour, length * scale) for kind, length in parts)
        rows.append(
            f"<tr><td>{bucket.label}</td><td>{bucket.tiles:,}</td>"
            f'<td style="text-align:left;white-space:nowrap">{drawn}</td></tr>'
        )
    legend = " ".join(f"{_swatch(kind.colour, 12)} {kind.label}" for kind in histogram.kinds)
    return f"<div><b>{histogram.title}</b><br>{legend}<table>{''.join(rows)}</table></div>"


def as_html(facts: Mapping[str, Any]) -> str:
    tables = (_summary(facts), dict(_details(facts["details"])))
    row = '<div style="display:flex;flex-wrap:wrap;gap:2em;align-items:flex-start">{}</div>'
    return row.format("".join(map(_html_table, filter(None, tables)))) + row.format(
        "".join(map(_html_histogram, histograms_of(facts["per_tile"])))
    )
