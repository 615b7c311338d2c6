"""Objects that a view's line of Python needs, under names that do not depend on the user's variables."""

import secrets
import weakref
from collections import deque
from typing import Any

# Each explorer keeps so many objects alive, so that a line still works for a while after a filter has changed.
KEPT = 32

_objects: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


def recall(name: str) -> Any:
    """The dataset, samples or source that an explorer's line of Python was made from, in this kernel."""
    try:
        return _objects[name]
    except KeyError:
        raise KeyError(
            f"No open explorer has {name!r}. A line with dx.recall works only in the kernel that offered it. "
            "Copy it again, or put your own variable in its place."
        ) from None


class CodeReferences:
    """The objects that one explorer has named."""

    def __init__(self) -> None:
        self._kept: deque[tuple[Any, str]] = deque(maxlen=KEPT)

    def code(self, subject: Any) -> str:
        """Python that gives ``subject``."""
        name = next((name for kept, name in self._kept if kept is subject), None)
        if name is None:
            name = secrets.token_hex(4)
            _objects[name] = subject
            self._kept.append((subject, name))
        return f"dx.recall({name!r})"

    def clear(self) -> None:
        self._kept.clear()
