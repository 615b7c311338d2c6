"""The IDs that a writer has committed."""

from collections.abc import Iterable, Iterator, Set
from typing import Any


class CommittedIds(Set[str]):
    """The first ``count`` IDs of a dict that only grows. It acts as a frozenset, without the copy."""

    def __init__(self, places: dict[str, int], count: int) -> None:
        self._places, self._count = places, count

    def __contains__(self, id: object) -> bool:
        return isinstance(id, str) and self._places.get(id, self._count) < self._count

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._places)[: self._count])

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return repr(frozenset(self))

    def __hash__(self) -> int:
        return hash(frozenset(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return frozenset, (list(self),)

    def __getattr__(self, name: str) -> Any:
        return getattr(frozenset(self), name)

    @classmethod
    def _from_iterable(cls, ids: Iterable[Any]) -> frozenset[Any]:
        return frozenset(ids)
