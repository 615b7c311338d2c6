"""Sending trajectories ahead, so that the page can play and review them while the kernel is busy."""

import dataclasses
import functools
import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from dynexplore._base.jsontext import Json
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.widgets.core.page import Page
from dynexplore.widgets.core.reels import Footage, Reels
from dynexplore.widgets.core.scenes import WHOLE_STEPS, Choices, Viewport, page_of, trajectory_scene

FIRST_REELS = 2  # Of each camera on show. The next trajectory's first comes before the rest.
HEAD_START = 0.15  # Seconds in which a page draws a trajectory that it has gone to, before it is sent others.


@dataclass(frozen=True)
class Wish:
    """What the page should hold, within ``budget`` bytes: the trajectory on show, and then the ``others``."""

    data: TrajectorySet
    id: str
    others: Sequence[str]
    choices: Choices
    view: Viewport
    codecs: tuple[str, ...]
    budget: int


class _Item(NamedTuple):
    """A scene, or a reel of some ``footage`` with these ``rows``. It is made again if its ``key`` changes."""

    id: str
    footage: str | None
    rows: tuple[int, int]
    key: object
    make: Callable[[], Json]

    @property
    def name(self) -> tuple[object, ...]:
        return self[:3]


class _Held(NamedTuple):
    item: _Item
    part: str
    size: int


class Sender:
    """Its thread runs only while something is missing, and always goes by the latest wish.

    Attributes:
        failure: What stopped the thread, until someone has taken it to report.
    """

    def __init__(self, page: Page) -> None:
        self._page, self._lock = page, threading.RLock()
        self._held: dict[object, _Held] = {}
        self._free_parts: list[
            str
        ] = []  # A widget's state never loses a name, so those of reels are used again.
        self._reel_count = 0
        self._wish: Wish | None = None
        self._basis: object = None
        self._moved_at = 0.0
        self._reels: Reels | None = None
        self._thread: threading.Thread | None = None
        self.failure: Exception | None = None

    def send(self, wish: Wish, *, in_background: bool) -> None:
        """The scene on show is made before this returns. All else follows ``in_background``, or not at all."""
        with self._lock:
            # Other pictures would have the same names, so none of the old may stay.
            if (basis := (wish.data.reader, wish.data.ids, wish.codecs)) != self._basis:
                self.clear()
                self._basis, self._reels = basis, Reels(wish.data, wish.codecs)
            if not in_background:
                self._wish = None
            elif wish != self._wish:
                if self._wish and self._wish.id != wish.id:
                    self._moved_at = time.monotonic()
                self._wish = wish
            else:
                return
        self._provide(scene := _scene(wish, wish.id), basis)
        with self._lock:
            if not in_background:
                self._drop([name for name in self._held if name != scene.name])
            elif self._thread is None:
                self._thread = threading.Thread(target=self._run, name="dynexplore-send", daemon=True)
                self._thread.start()

    def clear(self) -> None:
        with self._lock:
            self._wish = self._basis = None
            self._drop(list(self._held))

    def wait(self) -> None:
        if thread := self._thread:
            thread.join()

    def close(self) -> None:
        self.clear()
        self.wait()

    def _run(self) -> None:
        done: Wish | None = None
        while True:
            with self._lock:
                wish, basis, reels = self._wish, self._basis, self._reels
                if wish is None or wish is done or reels is None:
                    self._thread = None
                    return
            try:
                self._fulfil(wish, basis, reels)
            except Exception as error:
                self.failure = error
            done = wish

    def _fulfil(self, wish: Wish, basis: object, reels: Reels) -> None:
        wanted, size = set[object](), 0
        for item in _items(wish, reels):
            if item.id not in (wish.id, *wish.others[:2]) and item.name not in self._held:
                time.sleep(max(0, self._moved_at + HEAD_START - time.monotonic()))
            if self._wish is not wish:
                return
            if size > wish.budget:
                break
            if item.name not in wanted:
                wanted.add(item.name)
                is_new = item.name not in self._held
                size += self._provide(item, basis)
                if is_new:
                    self._make_room(wanted, wish.budget)
        with self._lock:
            if self._wish is wish:
                self._drop([name for name in self._held if name not in wanted])

    def _provide(self, item: _Item, basis: object) -> int:
        """Returns the part's size."""
        if (held := self._held.get(item.name)) and held.item.key == item.key:
            return held.size
        size = _size_of(part := item.make())
        with self._lock:
            if basis == self._basis:
                name = held.part if (held := self._held.get(item.name)) else self._name_for(item)
                self._held[item.name] = _Held(item, name, size)
                self._page.put({name: part} | self._indices([item]))
        return size

    def _name_for(self, item: _Item) -> str:
        if item.footage is None:
            return f"scene/{item.id}"
        self._reel_count += not self._free_parts
        return self._free_parts.pop() if self._free_parts else f"reel/{self._reel_count}"

    def _make_room(self, wanted: set[object], budget: int) -> None:
        """Drop the oldest of what has not been wanted so far, but never the scene on show."""
        with self._lock:
            excess, spare = sum(held.size for held in self._held.values()) - budget, []
            on_show = self._wish and _scene(self._wish, self._wish.id).name
            for name, held in self._held.items():
                if excess > 0 and name not in wanted and name != on_show:
                    excess -= held.size
                    spare.append(name)
            self._drop(spare)

    def _drop(self, names: list[object]) -> None:
        gone = [self._held.pop(name) for name in names]
        self._free_parts += [held.part for held in gone if held.item.footage]
        self._page.put({held.part: None for held in gone} | self._indices([held.item for held in gone]))

    def _indices(self, changed: list[_Item]) -> Json:
        """For each camera's footage that has changed, the rows and the part of each of its reels."""
        indices: Json = {f"reels/{item.footage}": [] for item in changed if item.footage}
        for item, part, _ in self._held.values() if indices else ():
            if (name := f"reels/{item.footage}") in indices:
                indices[name].append([*item.rows, part])
        return {name: index or None for name, index in indices.items()}


def _items(wish: Wish, reels: Reels) -> Iterator[_Item]:
    """The most urgent first. One may come twice."""
    current = _reels(wish, reels, wish.id)
    yield _scene(wish, wish.id)
    yield from itertools.islice(current, FIRST_REELS * len(wish.choices.footage(wish.id)))
    for id in wish.others[:1]:
        yield _scene(wish, id)
        yield from itertools.islice(_reels(wish, reels, id), len(wish.choices.cameras))
    yield from current
    for id in wish.others:
        yield _scene(wish, id)
        yield from _reels(wish, reels, id)


def _as_it_opens(wish: Wish, id: str) -> tuple[Choices, Viewport]:
    """The cursor, the zoom and a comparison belong to the trajectory on show."""
    if id == wish.id:
        return wish.choices, wish.view
    return dataclasses.replace(wish.choices, versus=None), dataclasses.replace(wish.view, step=0, zoom=None)


def _scene(wish: Wish, id: str) -> _Item:
    choices, view = _as_it_opens(wish, id)
    view = dataclasses.replace(view, step=page_of(view.step) if wish.data.length_of(id) > WHOLE_STEPS else 0)
    return _Item(id, None, (0, 0), (choices, view), lambda: trajectory_scene(wish.data, id, choices, view))


def _reels(wish: Wish, reels: Reels, id: str) -> Iterator[_Item]:
    """From the cursor on, and then those before it, with the cameras taking turns."""
    choices, view = _as_it_opens(wish, id)

    def of_footage(footage: Footage, row: int) -> Iterator[_Item]:
        for first, stop in sorted(
            reels.stretches(footage), key=lambda own: (own[1] <= row, abs(own[0] - row))
        ):
            make = functools.partial(reels.make, footage, first, stop)
            yield _Item(id=footage.id, footage=footage.key, rows=(first, stop), key=None, make=make)

    cameras = [of_footage(footage, view.step + shift) for footage, shift in choices.footage(id)]
    for turn in itertools.zip_longest(*cameras):
        yield from filter(None, turn)


def _size_of(part: Any) -> int:
    if isinstance(part, bytes | str):
        return len(part)
    if isinstance(part, dict | list):
        return sum(map(_size_of, part.values() if isinstance(part, dict) else part))
    return 8
