"""Holding Ctrl-C back for a moment."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# Those that programs give handlers. Asking about all 64 would take longer than recording an episode.
SIGNALS = [
    signal.Signals[f"SIG{name}"] for name in ("INT", "TERM", "HUP", "QUIT", "ALRM", "CHLD", "USR1", "USR2")
]


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Run Python's signal handlers after the block, so that none can raise inside it."""
    on_main = threading.current_thread() is threading.main_thread()
    handlers = {number: own for number in SIGNALS if on_main and callable(own := signal.getsignal(number))}
    arrived: list[int] = []
    try:
        for number in handlers:
            signal.signal(number, lambda number, _: arrived.append(number))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for pending in dict.fromkeys(arrived):
            signal.raise_signal(pending)
