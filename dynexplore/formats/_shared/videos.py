"""Cameras that are stored as video: which frame belongs to which step, and what its pixels mean."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.catalog import Field
from dynexplore.data.reader import Picture
from dynexplore.data.slots import Indices
from dynexplore.errors import DatasetError
from dynexplore.formats._shared.locations import DecodedRows
from dynexplore.io.files import Stream
from dynexplore.io.video import RGB, Decoders, VideoFile

DEPTH_LEVELS = 4096
MAX_NEIGHBOURS = 1024  # How many steps a group is followed beyond those that were asked for, on each side.


@dataclass(frozen=True)
class Depth:
    """Depth that was quantised to 12 bits between ``near`` and ``far`` metres, on a log scale if ``shift`` is given."""

    near: float
    far: float
    shift: float | None
    unit: str


@cache
def depths_by_level(depth: Depth) -> NDArray[np.float32]:
    """The depth that each level stands for. PyTorch's float32 arithmetic gives LeRobot's values to the last bit."""
    import torch

    near, far, shift = depth.near, depth.far, depth.shift
    low, high = (near, far) if shift is None else (math.log(near + shift), math.log(far + shift))
    metres = (
        torch.arange(DEPTH_LEVELS, dtype=torch.float32, device="cpu") * ((high - low) / (DEPTH_LEVELS - 1))
        + low
    )
    if shift is not None:
        metres = metres.exp() - shift
    return (metres.clamp(near, far) * (1000 if depth.unit == "mm" else 1)).numpy()


@dataclass(frozen=True)
class FrameTimes:
    """When an episode's steps are shown in a video, in the video's own seconds.

    Attributes:
        times: ``[T]``. Each step takes the nearest frame.
        period: The time between steps. A frame that is half of it away belongs to another step.
        span: The times from which, and before which, the frames are this episode's.
        shared_span: The same for all the episodes of the file together.
    """

    times: NDArray[np.float64]
    period: float
    span: tuple[float, float] = (-math.inf, math.inf)
    shared_span: tuple[float, float] = (-math.inf, math.inf)


@dataclass(frozen=True, slots=True, eq=False)
class VideoLocation(DecodedRows):
    """An episode's frames. Without a ``timing``, step i has frame i."""

    file: VideoFile
    decoders: Decoders
    timing: FrameTimes | None
    depth: Depth | None = None

    def pictures(
        self, handle: Stream, steps: Indices, field: Field, will_go_on: bool = False
    ) -> Iterator[Picture]:
        """Each step with its picture, in the order of the video."""
        shown_at = defaultdict(list)
        for step, number in zip(steps.tolist(), self.frame_numbers(steps, field).tolist(), strict=True):
            shown_at[number].append(step)
        form = "gray12le" if self.depth else RGB
        for number, pixels, decoded in self.decoders.decode(
            self.file, handle, sorted(shown_at), form, will_go_on
        ):
            picture = depths_by_level(self.depth)[pixels][..., None] if self.depth else pixels
            for step in shown_at[number]:
                yield Picture(step, picture, decoded if step == shown_at[number][0] else 0)

    def groups(self, steps: Indices, rows: int) -> list[range]:
        """The stretches of steps whose frames depend on one key frame. A step without a frame is in none."""
        near = np.arange(max(0, steps[0] - MAX_NEIGHBOURS), min(rows, steps[-1] + MAX_NEIGHBOURS))
        numbers, found = self._nearest(near)
        keys = np.where(found, self.file.index.keys[numbers], -1)
        edges = np.flatnonzero(np.diff(keys, prepend=-2, append=-2))
        chosen = np.unique(edges.searchsorted(steps - near[0], side="right"))
        chosen = chosen[keys[edges[chosen - 1]] >= 0]
        return list(map(range, (near[0] + edges[chosen - 1]).tolist(), (near[0] + edges[chosen]).tolist()))

    def check(self, rows: int, field: Field) -> None:
        """Raise unless the video's own index has a frame for every step. Nothing is decoded."""
        self.frame_numbers(np.arange(rows), field)

    def frame_numbers(self, steps: Indices, field: Field) -> Indices:
        index, path = self.file.index, self.file.file.path
        if (size := (index.codec.height, index.codec.width)) != field.shape[:2]:
            raise DatasetError(f"{path} has frames of {size}; the other videos' are {field.shape[:2]}.")
        cut, timing = " It is truncated." if index.is_truncated else "", self.timing
        begin, end = timing.shared_span if timing else (-math.inf, math.inf)
        times, half = index.times, index.period / 2
        # Episodes that begin after the video does, and also end after it does, were all given the wrong times.
        if begin > times[0] + half and math.inf > end > times[-1] + 3 * half and not index.is_truncated:
            raise DatasetError(
                f"its metadata puts the episodes of {path} at {begin:.6g} to {end:.6g} s, but the video runs from "
                f"{times[0]:.6g} to {times[-1] + index.period:.6g} s. They would get one another's frames."
            )
        numbers, found = self._nearest(steps)
        if found.all():
            return numbers
        step = steps[found.argmin()]
        if timing is None:
            raise DatasetError(f"{path} has {len(times):,} frames, and none for step {step:,}.{cut}")
        spans_all = timing.span[0] <= times[0] and timing.span[1] > times[-1] + half
        span = "" if spans_all else " within the episode's span"
        raise DatasetError(
            f"{path} has no frame{span} at {timing.times[step]:.4f} s, for step {step:,}.{cut}"
        )

    def _nearest(self, steps: Indices) -> tuple[Indices, NDArray[np.bool_]]:
        """Each step's frame, and whether that is near enough."""
        index = self.file.index
        times, half = index.times, index.period / 2
        if (timing := self.timing) is None:
            return np.minimum(steps, len(times) - 1), steps < len(times)
        first, stop = times.searchsorted([timing.span[0] - half, timing.span[1] - half]).tolist()
        wanted = timing.times[steps]
        after = np.minimum(times.searchsorted(wanted), len(times) - 1)
        before = np.maximum(after - 1, 0)
        nearest = np.where(wanted - times[before] <= times[after] - wanted, before, after)
        numbers = np.minimum(np.maximum(nearest, min(first, len(times) - 1)), max(stop - 1, 0))
        found = (np.abs(times[numbers] - wanted) <= timing.period / 2) & (first < stop)
        if index.is_truncated:  # The last frame that is left must not stand in for those that were cut off.
            found &= wanted <= times[-1] + half
        return numbers, found
