"""Results that are kept from one render to the next."""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class Memo:
    """Remembers the last result of each named computation, until its key changes."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[object, Any]] = {}

    def __call__(self, name: str, key: object, compute: Callable[[], T]) -> T:
        if not self.has(name, key):
            self._kept.pop(name, None)
            self._kept[name] = (key, compute())
        result: T = self._kept[name][1]
        return result

    def has(self, name: str, key: object) -> bool:
        return name in self._kept and self._kept[name][0] == key

    def clear(self) -> None:
        self._kept.clear()
