"""Reading one feed from its format: into a cache's table, or straight into a batch."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from importlib import metadata
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dynexplore._base import jsontext
from dynexplore._base.crew import Job, stop_if_asked
from dynexplore.data.catalog import extra_rows
from dynexplore.data.reader import Piece
from dynexplore.data.slots import Indices, Slots
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.errors import DatasetError
from dynexplore.sampling.cache import DEFAULT_CACHE, Cache
from dynexplore.sampling.feeds import Feed, delivered_form, resize
from dynexplore.sampling.shelves import FolderShelf, OpenShelf, Packing, Shelf
from dynexplore.sampling.tables import Table, fit_bytes, overflow_table

SMALL_ROW_BYTES = 4096  # A whole trajectory of such rows costs little more to read than one.

Keep = Callable[[int, NDArray[Any]], None]


class Supply:
    """One feed in one process, with its part of the cache.

    Attributes:
        sizes: int64 ``[N]``, the rows of each trajectory, or 0 for one that will not be asked for.
        is_large: Whether its rows are read one by one, on threads. Small ones are read by the trajectory.
    """

    def __init__(self, data: TrajectorySet, feed: Feed, used: NDArray[np.bool_]) -> None:
        self._data, self.feed, self._stored = data, feed, data.fields[feed.field]
        self.form = delivered_form(self._stored, feed.size)
        self.sizes: Indices = (data.lengths + extra_rows(feed.field)) * used
        self.is_large = bool(feed.size) or self._stored.row_bytes > SMALL_ROW_BYTES or self._stored.is_image
        self.table: Table | None = None
        self._shelf: Shelf | None = None
        self._packing = Packing(self.form, None)
        self._locks: dict[int, threading.Lock] = {}  # By trajectory, so that no two threads decode the same.

    @cached_property
    def is_mapped(self) -> bool:
        trajectory = int(self._data.rows[self.sizes.argmax()])
        return not self.feed.size and self._data.reader.is_mapped(trajectory, self.feed.field)

    @property
    def decodes(self) -> bool:
        """Whether what the table lacks comes from ``delivering_jobs``, and not from the format's ``take``."""
        return self.is_large and (self._shelf is not None or not self.is_mapped)

    def reserve(self, cache: Cache) -> None:
        packing = Packing.of(self.form, cache.jpeg_quality)
        is_on_cpu = cache.device.type == "cpu"
        if not self.form.row_bytes or (is_on_cpu and self.is_mapped and not packing.jpeg_quality):
            return
        if self.is_large and (cache.folder or packing.jpeg_quality):
            self._packing = packing
            self._shelf = (
                FolderShelf(cache.folder, cache.max_bytes, *self._digests())
                if cache.folder
                else cache.shelf()
            )
            return
        cache = DEFAULT_CACHE if cache.folder else cache
        is_short = int(self.sizes.sum()) * self.form.row_bytes > cache.room()
        if is_short and is_on_cpu and cache.max_bytes and not self.is_large:
            self.table = overflow_table(self.form, self.sizes)
        self.table = self.table or cache.table(
            self.form, self.sizes, as_bytes=is_short and self._looks_like_bytes()
        )

    def filling_jobs(self, positions: Indices, slots: Slots) -> list[Job]:
        """What brings the slots' rows into the table, where it has room. Small rows are brought at once."""
        table = self.table
        assert table
        lacking = ~table.holds(positions, slots) & table.has_room[positions, None]
        wanting = np.unique(positions[lacking.any(axis=1)])
        if not self.is_large:
            self.fill_whole(wanting)
            return []
        return [
            partial(
                self._fill,
                table,
                position,
                np.unique(slots.steps[lacking & (positions == position)[:, None]]),
            )
            for position in wanting.tolist()
        ]

    def fill_whole(self, positions: Indices, *, strictly: bool = False) -> None:
        """These trajectories, and those that the format decodes along with them."""
        table = self.table
        assert table
        with table.filling:
            waiting = np.isin(self._groups, self._groups[positions])
            while len(left := np.flatnonzero(waiting & table.has_room & ~table.is_whole)):
                owners = dict(zip(self._data.rows[left].tolist(), left.tolist(), strict=True))
                pieces = [
                    Piece(trajectory, self.feed.field, *block)
                    for trajectory, position in sorted(owners.items())
                    for block in self._stored.blocks(int(self.sizes[position]))
                ]
                blocks = self._data.reader.read(pieces)
                for piece in pieces:
                    try:
                        table.store(owners[piece.trajectory], piece.start, next(blocks))
                    except DatasetError:  # Reported by a read of the very rows that are damaged.
                        if strictly:
                            raise
                        table.has_room[owners[piece.trajectory]] = False
                        break
                    stop_if_asked()
                else:
                    next(blocks, None)  # The reader checks at its end that the file did not change.

    def delivering_jobs(
        self, positions: Indices, slots: Slots, out: NDArray[Any], samples: Indices
    ) -> list[Job]:
        """What puts the large rows of ``samples`` into ``out``, by way of the shelf if there is one."""
        places: dict[int, dict[int, list[tuple[int, int]]]] = {}
        for sample, position, steps in zip(
            samples.tolist(), positions[samples].tolist(), slots.steps[samples].tolist(), strict=True
        ):
            for slot, step in enumerate(steps):
                places.setdefault(position, {}).setdefault(step, []).append((sample, slot))
        return [partial(self._deliver, position, wanted, out) for position, wanted in places.items()]

    def _fill(self, table: Table, position: int, steps: Indices) -> None:
        with self._locks.setdefault(position, threading.Lock()), suppress(DatasetError):  # As in fill_whole.
            filled = table.filled(position)
            for step, picture in self._pictures(position, steps[~filled[steps]], with_neighbours=True):
                if not filled[step]:
                    table.store(position, step, self._resized(picture)[None])

    def _deliver(self, position: int, places: dict[int, list[tuple[int, int]]], out: NDArray[Any]) -> None:
        def deliver(step: int, picture: NDArray[Any]) -> None:
            for place in places.pop(step):
                out[place] = picture

        if self._shelf:
            with self._shelf.open() as shelf:
                self._through_shelf(shelf, position, places, deliver)
        for step, picture in self._pictures(position, np.array(sorted(places), np.int64)):
            if step in places:
                picture = self._resized(picture)
                is_lossy = self._packing.jpeg_quality  # A batch must not depend on what had room.
                deliver(step, self._packing.unpack(self._packing.pack(picture)) if is_lossy else picture)

    def _through_shelf(self, shelf: OpenShelf, position: int, wanted: dict[int, Any], deliver: Keep) -> None:
        first = int(self._first_numbers[position])

        def deliver_kept() -> None:
            for step in list(wanted):
                if packed := shelf.get(first + step):
                    deliver(step, self._packing.unpack(packed))

        deliver_kept()
        if not wanted or not self._shelf or self._shelf.is_full:
            return
        with self._locks.setdefault(position, threading.Lock()), suppress(DatasetError):
            deliver_kept()
            for step, picture in self._pictures(
                position, np.array(sorted(wanted), np.int64), with_neighbours=True
            ):
                if step in wanted or not shelf.get(first + step):
                    shelf.put(first + step, packed := self._packing.pack(self._resized(picture)))
                    if step in wanted:
                        deliver(step, self._packing.unpack(packed))

    def _pictures(
        self, position: int, steps: Indices, *, with_neighbours: bool = False
    ) -> Iterator[tuple[int, NDArray[Any]]]:
        trajectory = int(self._data.rows[position])
        for pair in (
            self._data.reader.pictures(trajectory, self.feed.field, steps, with_neighbours)
            if len(steps)
            else ()
        ):
            stop_if_asked()
            yield pair

    def _resized(self, picture: NDArray[Any]) -> NDArray[Any]:
        return resize(picture[None], self.feed.size)[0] if self.feed.size else picture

    def _looks_like_bytes(self) -> bool:
        if self.is_large and self.form.dtype.kind == "f":
            with suppress(DatasetError):
                pictures = self._pictures(int(self.sizes.argmax()), np.zeros(1, np.int64))
                return all(fit_bytes(self._resized(picture)) for _, picture in pictures)
        return False

    @cached_property
    def _groups(self) -> Indices:
        return self._data.reader.read_together(self.feed.field)[self._data.rows]

    @cached_property
    def _first_numbers(self) -> Indices:
        """Counted over the whole dataset, so that its splits and selections share a folder."""
        sizes = self._data.reader.catalog.lengths + extra_rows(self.feed.field)
        return np.cumsum(np.append(0, sizes))[self._data.rows]

    def _digests(self) -> tuple[str, str]:
        """Another version of a decoder or of the resize might give other pixels."""
        catalog, versions = self._data.reader.catalog, {"torch": str(torch.__version__)}
        for name in ("dynexplore", "av", "pillow", "simplejpeg"):
            with suppress(metadata.PackageNotFoundError):
                versions[name] = metadata.version(name)
        place = [str(catalog.path), *self.feed, self._packing.jpeg_quality, versions]
        content = [
            self._data.reader.identity(self.feed.field),
            catalog.lengths.tolist(),
            self.form.shape,
            self.form.dtype.str,
        ]
        return jsontext.digest(place), jsontext.digest(content)
