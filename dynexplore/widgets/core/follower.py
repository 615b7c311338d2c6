"""Keeping live tabs current. That goes on while a cell runs, when the kernel hears of no event."""

import threading
import time
from collections.abc import Callable

SECONDS = 1
SHARE = 0.05  # Of the kernel's time, at most.


def follow(probe: Callable[[], object], refresh: Callable[[], None], stop: threading.Event) -> None:
    """Call ``refresh`` whenever ``probe()`` changes, until ``stop`` is set."""
    seen: object = None
    pause: float = SECONDS
    while not stop.wait(pause):
        try:
            now = probe()
        except Exception as error:  # Drawing meets it too, and reports it once.
            now = repr(error)
        if now != seen:
            seen, start = now, time.thread_time()
            refresh()
            pause = max(SECONDS, (time.thread_time() - start) / SHARE)
