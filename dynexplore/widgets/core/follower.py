"""Keeping live tabs current. A thread polls them, since the kernel reads no event while a cell runs."""

import threading
import time
from collections.abc import Callable

POLL_SECONDS = 1
MAX_TIME_SHARE = (
    0.05  # Polling slows down so that drawing takes no more than this share of the kernel's time.
)


def follow(probe: Callable[[], object], refresh: Callable[[], None], stop: threading.Event) -> None:
    """Call ``refresh`` whenever ``probe()`` changes, until ``stop`` is set."""
    seen: object = None
    pause: float = POLL_SECONDS
    while not stop.wait(pause):
        try:
            now = probe()
        except Exception as error:  # The refresh meets the same error and shows it.
            now = repr(error)
        if now != seen:
            seen, start = now, time.thread_time()
            refresh()
            pause = max(POLL_SECONDS, (time.thread_time() - start) / MAX_TIME_SHARE)
