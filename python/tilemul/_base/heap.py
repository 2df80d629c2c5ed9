"""Giving free memory back to the system."""

import ctypes
import sys


def release_memory() -> None:
    """Trims glibc's heap, in which the free gaps between live arrays would add up to gigabytes."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))
