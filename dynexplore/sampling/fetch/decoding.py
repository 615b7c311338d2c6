"""A field whose rows are decoded one by one, and the job that does so. This is what runs in a pool's processes."""

import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dynexplore._base import extras, jsontext
from dynexplore._base.shared_files import SharedFile
from dynexplore.data.catalog import extra_rows
from dynexplore.data.meaning import colour_axis
from dynexplore.data.reader import Picture, Reader
from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetError
from dynexplore.io import files
from dynexplore.sampling.fetch.budget import Budget
from dynexplore.sampling.fetch.file_cache import FileCache
from dynexplore.sampling.fetch.resized_field import ResizedField, delivered_form, is_photo, resize

# How long to wait for a group that another process has claimed. That process may have been suspended.
PATIENCE_SECONDS = 5
PROBED_STEPS = 1024
# In place of a number of decoded rows, a job yields these when the cache is full, and when it decoded nothing.
NO_ROOM, NOT_DECODED = -1, -2


class DecodedField:
    """A field of large rows, with its cache. Its rows are numbered through the whole dataset, so splits share them.

    A *group* is some rows that are compressed together, such as the frames from one key frame to the next. The
    methods that decode are generators, as ``DecodeJob`` describes, so that a pool can stop them between two rows.

    Args:
        longest: The trajectory from which to learn how the rows are compressed.
        jpeg_quality: It applies to three colours of bytes. Anything else, such as depth or labels, stays exact.

    Attributes:
        can_leave_process: Whether another process can read the data too.
        first_rows: int64 ``[N + 1]``, the number of each trajectory's first row.
    """

    def __init__(
        self,
        reader: Reader,
        field: ResizedField,
        longest: int,
        budget: Budget | None,
        jpeg_quality: int | None,
    ) -> None:
        portable = reader.for_processes(field.name)
        self.reader, self.can_leave_process = portable or reader, bool(portable)
        self.resized, self._longest = field, longest
        self.form = delivered_form(reader.catalog.fields[field.name], field.size)
        self.first_rows: Indices = np.cumsum(np.append(0, reader.catalog.lengths + extra_rows(field.name)))
        self._colours = colour_axis(self.form.shape) or 0
        self.jpeg_quality = jpeg_quality if is_photo(self.form) else None
        self.cache: FileCache | None = None
        if budget and budget.max_bytes:
            with suppress(OSError):  # A folder that cannot be written to keeps nothing.
                self.cache = FileCache(budget, int(self.first_rows[-1]), *self._digests())

    @property
    def plain_cache(self) -> FileCache | None:
        """The cache, if it holds rows just as they are delivered."""
        return None if self.jpeg_quality else self.cache

    @cached_property
    def group_steps(self) -> int:
        """The most steps in a group, going by the start of the longest trajectory."""
        steps = np.arange(min(PROBED_STEPS, self.reader.catalog.lengths[self._longest]))
        with suppress(DatasetError):  # Damage is reported by the batch that needs the rows.
            return max(map(len, self.reader.groups(self._longest, self.resized.name, steps)), default=1)
        return 1

    def fill(self, rows: Indices) -> Iterator[int]:
        """Put the sorted ``rows`` into the cache, with the rest of their groups, while there is room."""
        if self.cache is None:
            yield NO_ROOM
            return
        cache, groups, deadline = self.cache, deque[tuple[int, range]](), 0.0
        for trajectory, steps in self._by_trajectory(rows[cache.missing(rows)]):
            groups += (
                (trajectory, group) for group in self.reader.groups(trajectory, self.resized.name, steps)
            )
        while groups:
            trajectory, group = groups.popleft()
            first = int(self.first_rows[trajectory])
            if not (is_ours := cache.claim(first + group.start)):
                deadline = deadline or time.monotonic() + PATIENCE_SECONDS
                if time.monotonic() < deadline:  # Do the other groups first. By then this one will be there.
                    groups.append((trajectory, group))
                    time.sleep(0.001)
                    yield NOT_DECODED
                    continue
            try:
                steps = np.arange(group.start, group.stop)
                for step, pixels, decoded in self._decode(trajectory, steps[cache.missing(first + steps)]):
                    yield decoded
                    if not cache.keep(first + step, self._pack(pixels)):
                        yield NO_ROOM
                        return
            finally:
                if is_ours:
                    cache.end_claim(first + group.start)

    def read(self, outs: Mapping[int, NDArray[Any]], will_go_on: bool) -> Iterator[int]:
        """Write each row of ``outs``, which are sorted, to its array. Those that the cache lacks are decoded.

        Args:
            will_go_on: Whether a later job will read the rows that follow, so that the decoder is worth keeping.
        """
        rows = np.array(list(outs))
        kept = self.cache.get(rows) if self.cache else [None] * len(rows)
        for out, packed in zip(outs.values(), kept, strict=True):
            if packed:
                self._unpack(packed, out)
                yield NOT_DECODED
        for trajectory, steps in self._by_trajectory(rows[[not packed for packed in kept]]):
            for step, pixels, decoded in self._decode(trajectory, steps, will_go_on):
                # By way of bytes, so that a batch has JPEG's losses whether or not the cache had room.
                self._unpack(self._pack(pixels), outs[int(self.first_rows[trajectory]) + step])
                yield decoded

    def trajectories_of(self, rows: Indices) -> Indices:
        return self.first_rows.searchsorted(rows, side="right") - 1

    def _by_trajectory(self, rows: Indices) -> Iterator[tuple[int, Indices]]:
        trajectories = self.trajectories_of(rows)
        for trajectory in dict.fromkeys(trajectories.tolist()):
            yield trajectory, rows[trajectories == trajectory] - self.first_rows[trajectory]

    def _decode(self, trajectory: int, steps: Indices, will_go_on: bool = False) -> Iterator[Picture]:
        if not len(steps):
            return
        wanted, passed = set(steps.tolist()), 0
        for step, pixels, decoded in self.reader.pictures(trajectory, self.resized.name, steps, will_go_on):
            passed += decoded
            if step in wanted:
                if size := self.resized.size:
                    pixels = resize(pixels[None], size, self.resized.fit, colour_axis(pixels.shape))[0]
                yield Picture(step, pixels, passed)
                passed = 0

    def _pack(self, pixels: NDArray[Any]) -> bytes | memoryview:
        if not self.jpeg_quality:
            return files.bytes_of(np.ascontiguousarray(pixels))
        pixels = np.ascontiguousarray(np.moveaxis(pixels, self._colours, 2))
        return bytes(_jpeg().encode_jpeg(pixels, self.jpeg_quality, colorsubsampling="420"))

    def _unpack(self, packed: bytes | memoryview, out: NDArray[Any]) -> None:
        if not self.jpeg_quality:
            out[...] = np.frombuffer(packed, out.dtype).reshape(out.shape)
        elif self._colours == 2:
            _jpeg().decode_jpeg(packed, buffer=out)
        else:
            out[...] = _jpeg().decode_jpeg(packed).transpose(2, 0, 1)

    def _digests(self) -> tuple[str, str]:
        """The ``place`` and the ``content`` of a ``FileCache``."""
        catalog = self.reader.catalog
        content = self.reader.identity(self.resized.name), catalog.lengths.tolist(), self.form.shape
        return (
            jsontext.digest([str(catalog.path), *self.resized, self.jpeg_quality]),
            jsontext.digest([*content, self.form.dtype.str, _versions()]),
        )


class DecodeContext(NamedTuple):
    """What every job of a pool is given: the fields, and the shared memory into which rows go that no cache takes."""

    fields: Sequence[DecodedField]
    scratch: SharedFile


@dataclass(frozen=True)
class DecodeJob:
    """Gets some sorted rows of one field. For each it yields how many rows were decoded to reach it.

    Attributes:
        field: Its place among the context's fields.
        fills: Whether to keep them in the cache.
        cells: Where each row goes in the scratch memory, if it goes there.
    """

    field: int
    rows: list[int]
    fills: bool
    cells: list[int] | None
    will_go_on: bool

    def __call__(self, context: DecodeContext) -> Iterator[int]:
        field = context.fields[self.field]
        if self.fills:
            # The damage may be in a row that nobody needs. A needed row is then read again alone, which reports it.
            with suppress(DatasetError):
                yield from field.fill(np.array(self.rows))
        if self.cells:
            form, cells = field.form, zip(self.rows, self.cells, strict=True)
            memory = context.scratch.mapped(max(self.cells) + form.row_bytes)
            outs = {row: np.ndarray(form.shape, form.dtype, memory, cell) for row, cell in cells}
            yield from field.read(outs, self.will_go_on)


@cache
def _jpeg() -> Any:
    return extras.require("simplejpeg", "formats")


@cache
def _versions() -> dict[str, str]:
    """Another version of a decoder or of the resize might give other pixels."""
    versions = {}
    for name in ("dynexplore", "torch", "av", "pillow", "simplejpeg"):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
