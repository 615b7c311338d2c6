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
from dynexplore.widgets.core.clips import ClipMaker, Footage
from dynexplore.widgets.core.page import Page
from dynexplore.widgets.core.scenes import WHOLE_STEPS, SceneContent, Viewport, page_start, trajectory_scene

# So many clips of each camera on show are sent first, then the next trajectory's first clips, then the rest.
FIRST_CLIPS = 2
# Seconds to wait after a move before distant trajectories are sent, so that the page can draw the new one.
HEAD_START = 0.15


@dataclass(frozen=True)
class SendRequest:
    """What the page should hold, within ``budget`` bytes: the trajectory on show, and then the ``others``."""

    data: TrajectorySet
    id: str
    others: Sequence[str]
    content: SceneContent
    view: Viewport
    codecs: tuple[str, ...]
    budget: int


class _Item(NamedTuple):
    """A scene, or a clip of some ``footage`` with these ``rows``. It is made again if its ``key`` changes."""

    id: str
    footage: str | None
    rows: tuple[int, int]
    key: object
    make: Callable[[], Json]

    @property
    def name(self) -> tuple[object, ...]:
        return self[:3]


class _Sent(NamedTuple):
    """An item that the page holds, with the name of its part and its size in bytes."""

    item: _Item
    part: str
    size: int


class Sender:
    """Keeps the page supplied with scenes and clips. Its thread runs only while the latest request lacks some.

    Attributes:
        failure: What stopped the thread, until someone has taken it to report.
    """

    def __init__(self, page: Page) -> None:
        self._page, self._lock = page, threading.RLock()
        self._sent: dict[object, _Sent] = {}
        # A widget's state never loses a name, so the names of dropped clips are used again.
        self._free_parts: list[str] = []
        self._clip_count = 0
        self._request: SendRequest | None = None
        self._source: object = None
        self._moved_at = 0.0
        self._maker: ClipMaker | None = None
        self._thread: threading.Thread | None = None
        self.failure: Exception | None = None

    def send(self, request: SendRequest, *, in_background: bool) -> None:
        """The scene on show is made before this returns. All else follows ``in_background``, or not at all."""
        with self._lock:
            # Another reader or other codecs give other clips under the same names, so the old ones must go.
            if (source := (request.data.reader, request.data.ids, request.codecs)) != self._source:
                self.clear()
                self._source, self._maker = source, ClipMaker(request.data, request.codecs)
            if not in_background:
                self._request = None
            elif request != self._request:
                if self._request and self._request.id != request.id:
                    self._moved_at = time.monotonic()
                self._request = request
            else:
                return
        self._provide(scene := _scene(request, request.id), source)
        with self._lock:
            if not in_background:
                self._drop([name for name in self._sent if name != scene.name])
            elif self._thread is None:
                self._thread = threading.Thread(target=self._run, name="dynexplore-send", daemon=True)
                self._thread.start()

    def clear(self) -> None:
        with self._lock:
            self._request = self._source = None
            self._drop(list(self._sent))

    def wait(self) -> None:
        if thread := self._thread:
            thread.join()

    def close(self) -> None:
        self.clear()
        self.wait()

    def _run(self) -> None:
        done: SendRequest | None = None
        while True:
            with self._lock:
                request, source, maker = self._request, self._source, self._maker
                if request is None or request is done or maker is None:
                    self._thread = None
                    return
            try:
                self._fulfil(request, source, maker)
            except Exception as error:
                self.failure = error
            done = request

    def _fulfil(self, request: SendRequest, source: object, maker: ClipMaker) -> None:
        wanted, size = set[object](), 0
        for item in _items(request, maker):
            if item.id not in (request.id, *request.others[:2]) and item.name not in self._sent:
                time.sleep(max(0, self._moved_at + HEAD_START - time.monotonic()))
            if self._request is not request:
                return
            if size > request.budget:
                break
            if item.name not in wanted:
                wanted.add(item.name)
                is_new = item.name not in self._sent
                size += self._provide(item, source)
                if is_new:
                    self._make_room(wanted, request.budget)
        with self._lock:
            if self._request is request:
                self._drop([name for name in self._sent if name not in wanted])

    def _provide(self, item: _Item, source: object) -> int:
        """Make and send an item, unless the page has it already. Returns its size."""
        if (sent := self._sent.get(item.name)) and sent.item.key == item.key:
            return sent.size
        size = _size_of(part := item.make())
        with self._lock:
            if source == self._source:
                name = sent.part if (sent := self._sent.get(item.name)) else self._name_for(item)
                self._sent[item.name] = _Sent(item, name, size)
                self._page.put({name: part} | self._indices([item]))
        return size

    def _name_for(self, item: _Item) -> str:
        if item.footage is None:
            return f"scene/{item.id}"
        self._clip_count += not self._free_parts
        return self._free_parts.pop() if self._free_parts else f"clip/{self._clip_count}"

    def _make_room(self, wanted: set[object], budget: int) -> None:
        """Drop the oldest of what has not been wanted so far, but never the scene on show."""
        with self._lock:
            excess, spare = sum(sent.size for sent in self._sent.values()) - budget, []
            on_show = self._request and _scene(self._request, self._request.id).name
            for name, sent in self._sent.items():
                if excess > 0 and name not in wanted and name != on_show:
                    excess -= sent.size
                    spare.append(name)
            self._drop(spare)

    def _drop(self, names: list[object]) -> None:
        gone = [self._sent.pop(name) for name in names]
        self._free_parts += [sent.part for sent in gone if sent.item.footage]
        self._page.put({sent.part: None for sent in gone} | self._indices([sent.item for sent in gone]))

    def _indices(self, changed: list[_Item]) -> Json:
        """For each camera's footage that has changed, the rows and the part of each of its clips."""
        indices: Json = {f"clips/{item.footage}": [] for item in changed if item.footage}
        for item, part, _ in self._sent.values() if indices else ():
            if (name := f"clips/{item.footage}") in indices:
                indices[name].append([*item.rows, part])
        return {name: index or None for name, index in indices.items()}


def _items(request: SendRequest, maker: ClipMaker) -> Iterator[_Item]:
    """All that the page should hold, the most urgent first. An item may come twice."""
    current = _clips(request, maker, request.id)
    yield _scene(request, request.id)
    yield from itertools.islice(current, FIRST_CLIPS * len(request.content.footage(request.id)))
    for id in request.others[:1]:
        yield _scene(request, id)
        yield from itertools.islice(_clips(request, maker, id), len(request.content.cameras))
    yield from current
    for id in request.others:
        yield _scene(request, id)
        yield from _clips(request, maker, id)


def _as_it_opens(request: SendRequest, id: str) -> tuple[SceneContent, Viewport]:
    """The cursor, the zoom and a comparison belong to the trajectory on show."""
    if id == request.id:
        return request.content, request.view
    return dataclasses.replace(request.content, versus=None), dataclasses.replace(
        request.view, step=0, zoom=None
    )


def _scene(request: SendRequest, id: str) -> _Item:
    content, view = _as_it_opens(request, id)
    view = dataclasses.replace(
        view, step=page_start(view.step) if request.data.length_of(id) > WHOLE_STEPS else 0
    )
    return _Item(id, None, (0, 0), (content, view), lambda: trajectory_scene(request.data, id, content, view))


def _clips(request: SendRequest, maker: ClipMaker, id: str) -> Iterator[_Item]:
    """From the cursor on, and then those before it, with the cameras taking turns."""
    content, view = _as_it_opens(request, id)

    def of_footage(footage: Footage, row: int) -> Iterator[_Item]:
        for first, stop in sorted(
            maker.stretches(footage), key=lambda own: (own[1] <= row, abs(own[0] - row))
        ):
            make = functools.partial(maker.make, footage, first, stop)
            yield _Item(id=footage.id, footage=footage.key, rows=(first, stop), key=None, make=make)

    cameras = [of_footage(footage, view.step + shift) for footage, shift in content.footage(id)]
    for turn in itertools.zip_longest(*cameras):
        yield from filter(None, turn)


def _size_of(part: Any) -> int:
    if isinstance(part, bytes | str):
        return len(part)
    if isinstance(part, dict | list):
        return sum(map(_size_of, part.values() if isinstance(part, dict) else part))
    return 8
