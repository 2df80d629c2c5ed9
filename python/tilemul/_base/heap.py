"""Giving free memory back to the system."""

import ctypes
import sys


def release_memory() -> None:
    """glibc keeps the holes between the arrays that stay, and they would add up to gigabytes."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))
