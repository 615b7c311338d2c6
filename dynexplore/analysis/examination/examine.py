"""The examination itself, which reads each trajectory once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.analysis.examination.budget import examined_bytes, examined_steps, liveliest_stretch
from dynexplore.analysis.examination.cameras import CameraSummary, summarise_camera
from dynexplore.analysis.examination.columns import Mask, Rows, allowing_nan, bin_means, complete_rows
from dynexplore.analysis.examination.every_core import on_every_core
from dynexplore.analysis.examination.motion import Motion, Summary, read_rows, summarise
from dynexplore.analysis.examination.pairs import Pairing, Response
from dynexplore.analysis.examination.timing import row_repeats
from dynexplore.analysis.examination.turns import Flip, flips
from dynexplore.analysis.reading import usable_steps
from dynexplore.data.slots import Indices
from dynexplore.data.texts import StepTexts
from dynexplore.errors import DatasetChangedError, DatasetError

PROFILE_BINS = 8
JOB_TRAJECTORIES = 64  # Of those that have no pictures to decode. One that has pictures starts a new job.
MAX_POSE_CHANNELS = 16

Measure = Callable[[Rows], Mapping[str, Any]]


@dataclass(frozen=True, slots=True)
class ExaminedTrajectory:
    """What is kept of one trajectory.

    Attributes:
        summary, response: The statistics of a ``Summary`` and of a ``Response``, one in each row.
        profile: ``[PROFILE_BINS, column]``, the means of equal stretches from its start to its end.
        repeats: How many times each row of the states is written.
        flips: Each rotation that flips, with the name of its field.
        cameras: By name, those that were examined and could be read.
        damage: Why a camera could not be read, under its name. Why the numbers could not, under None.
        measures: What the caller's own function gave.
    """

    summary: Rows
    response: Rows
    profile: NDArray[np.float32]
    repeats: float
    has_nonfinite: bool = False
    flips: Sequence[tuple[str, Flip]] = ()
    cameras: Mapping[str, CameraSummary] = field(default_factory=dict)
    damage: Mapping[str | None, str] = field(default_factory=dict)
    measures: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_damaged(self) -> bool:
        return bool(self.damage)


class Examination:
    """Reads every trajectory of ``motion.data``, and calls ``tick`` after each.

    Attributes:
        trajectories: What is kept of each.
        summary, response: Their statistics, as arrays with a row for each trajectory.
        pairs: Each action with the state that follows it.
        cameras, steps: The cameras' names, and at how many steps of each trajectory they were decoded.
    """

    def __init__(
        self, motion: Motion, tick: Callable[[], object], *, all_frames: bool, measure: Measure | None
    ) -> None:
        data, pairing = motion.data, Pairing(motion)
        self.motion, self.data, self.pairs = motion, data, pairing.pairs
        self.cameras = data.fields_of("picture")
        self.steps = examined_steps(data, all_frames=all_frames)
        examiner = _Examiner(motion, pairing, self.steps, measure)
        starts_job = (self.steps > 0) | (np.arange(len(data)) % JOB_TRAJECTORIES == 0)
        size = examined_bytes(data, all_frames=all_frames)
        self.trajectories: list[ExaminedTrajectory] = []
        for examined in on_every_core(examiner.examine, data, starts_job, picture_bytes=size):
            self.trajectories.append(examined)
            tick()
        self.summary = Summary.stacked([each.summary for each in self.trajectories], len(motion.places))
        shape = len(data), len(Response._fields), len(self.pairs)
        responses = np.reshape([each.response for each in self.trajectories], shape)
        self.response = Response(*responses.swapaxes(0, 1))

    def camera_summaries(self, camera: str) -> dict[int, CameraSummary]:
        """By position, for the trajectories in which the camera was examined and could be read."""
        return {p: each.cameras[camera] for p, each in enumerate(self.trajectories) if camera in each.cameras}

    @cached_property
    def tasks(self) -> list[str] | None:
        """Each trajectory's text at its middle step, or else any that it has. None if the dataset has no tasks."""
        readable = [position for position, each in enumerate(self.trajectories) if None not in each.damage]
        data = self.data.select(self.data.ids[position] for position in readable)
        if not readable or not (tasks := StepTexts(data)).exist:
            return None
        numbers, table = tasks.numbered()
        starts = np.cumsum(data.lengths) - data.lengths
        numbers = np.where(np.isin(numbers, [number for number, text in table.items() if text]), numbers, -1)
        middle = numbers[starts + data.lengths // 2]
        highest = np.maximum.reduceat(numbers, starts)
        texts = ["unreadable"] * len(self.data)
        for position, number in zip(readable, np.where(middle < 0, highest, middle).tolist(), strict=True):
            texts[position] = table.get(number, "")
        return texts

    def task_groups(self, least: int) -> list[Indices]:
        """The positions of each task that has at least so many trajectories, and then those of all the rest."""
        tasks = self.tasks or [""] * len(self.data)
        _, numbers, sizes = np.unique(tasks, return_inverse=True, return_counts=True)
        numbers = np.where(sizes[numbers] >= least, numbers, len(sizes))
        order = np.argsort(numbers, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)

    @cached_property
    def profiles(self) -> NDArray[np.float32]:
        """``[N, values]``: each trajectory's profile, with every channel in units of its range. 0 where unknown."""
        shape = len(self.data), PROFILE_BINS, len(self.motion.places)
        profiles = np.reshape([each.profile for each in self.trajectories], shape)
        low = np.fmin.reduce(self.motion.sampled.low, initial=np.inf)
        high = np.fmax.reduce(self.motion.sampled.high, initial=-np.inf)
        scaled = np.nan_to_num((profiles - low) / (high - low), posinf=0, neginf=0).clip(-1e6, 1e6)
        return np.asarray(scaled.reshape(len(self.data), -1), np.float32)


class _Examiner:
    """The part of an examination that runs in any process."""

    def __init__(self, motion: Motion, pairing: Pairing, steps: Indices, measure: Measure | None) -> None:
        self._motion, self._pairing, self._steps, self._measure = motion, pairing, steps, measure
        data = motion.data
        self._cameras = data.fields_of("picture")
        self._poses = [  # Fields that are neither actions nor states, but may hold a rotation.
            name
            for name in data.fields_of("numbers")
            if name not in motion.channels
            and (form := data.fields[name]).is_measured
            and form.dtype.kind == "f"
            and 3 <= form.channels <= MAX_POSE_CHANNELS
        ]

    def examine(self, positions: range) -> Iterator[ExaminedTrajectory]:
        for position in positions:
            with allowing_nan():
                try:
                    examined = self._examine_one(position)
                except DatasetChangedError:
                    raise
                except DatasetError as error:
                    unknown = np.full((1, len(self._motion.places)), np.nan)
                    examined = ExaminedTrajectory(*self._statistics(unknown), damage={None: str(error)})
            yield examined

    def _examine_one(self, position: int) -> ExaminedTrajectory:
        motion, id = self._motion, self._motion.data.ids[position]
        usable = usable_steps(motion.data, id)
        rows = motion.rows(position, usable)
        flipping = list(self._flips(id, rows, usable))
        cameras, damage = {}, dict[str | None, str]()
        if self._steps[position]:
            steps = liveliest_stretch(motion.posture(rows), int(self._steps[position]))
            for camera in self._cameras:
                try:
                    cameras[camera] = summarise_camera(motion, id, camera, steps, rows, usable)
                except DatasetChangedError:
                    raise
                except DatasetError as error:
                    damage[camera] = str(error)
        measures = self._measure(rows) if self._measure and not np.isnan(rows).all() else {}
        has_nonfinite = bool(np.isnan(rows[usable]).any())
        return ExaminedTrajectory(*self._statistics(rows), has_nonfinite, flipping, cameras, damage, measures)

    def _statistics(self, rows: Rows) -> tuple[Rows, Rows, NDArray[np.float32], float]:
        """The summary, the response, the profile and the repeats."""
        known = complete_rows(rows)
        profile = bin_means(known if len(known) else rows, PROFILE_BINS).astype(np.float32)
        repeats = row_repeats(rows[:, self._motion.is_state])
        return summarise(rows), self._pairing.response(rows), profile, repeats

    def _flips(self, id: str, rows: Rows, usable: Mask) -> Iterator[tuple[str, Flip]]:
        motion = self._motion
        for name, channels in motion.channels.items():
            for flip in flips(rows[:, motion.columns_of[name]]):
                # The rows lack the field's clocks, so a column's number is not always its channel's.
                yield name, flip._replace(channels=tuple(channels[list(flip.channels)].tolist()))
        for name in self._poses:
            for flip in flips(read_rows(motion.data, id, name, usable)):
                yield name, flip
