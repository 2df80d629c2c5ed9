"""Delays Ctrl-C while a model is being changed."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C takes effect at the end of the block."""
    handler = signal.getsignal(signal.SIGINT)
    # Only a handler in Python raises, and only in the main thread.
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    presses: list[int] = []
    signal.signal(signal.SIGINT, lambda number, _frame: presses.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if presses:
            handler(signal.SIGINT, None)
