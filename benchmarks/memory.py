"""This process's memory, as Linux counts it."""

import re
from pathlib import Path


def resident_bytes(field: str) -> int:
    """`field` is VmRSS for now, or VmHWM for the most so far."""
    found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found
    return 1024 * int(found[1])
