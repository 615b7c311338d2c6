"""The pass itself: each trajectory is read once, on every core."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.pool import Pool, default_threads
from dynexplore.analysis.examination.budget import examined_bytes, examined_steps, liveliest
from dynexplore.analysis.examination.cameras import CameraSummary, read_film
from dynexplore.analysis.examination.columns import Rows, bin_means, complete, quietly
from dynexplore.analysis.examination.motion import Motion, Summary, read_rows, summarise
from dynexplore.analysis.examination.pairs import Pairs, Response
from dynexplore.analysis.examination.timing import row_repeats
from dynexplore.analysis.examination.turns import Flip, flips
from dynexplore.data.parallel import PROCESSES_FROM, THREADS_FROM
from dynexplore.data.texts import StepTexts
from dynexplore.errors import DatasetChangedError, DatasetError

PROFILE_BINS = 8
PROCESSES_FROM_TRAJECTORIES = 2000
JOB_TRAJECTORIES = 64  # Of those that have no pictures to decode.
MAX_POSE_CHANNELS = 16

Measure = Callable[[Rows], Mapping[str, Any]]


@dataclass(frozen=True, slots=True)
class Examined:
    """What is kept of one trajectory.

    Attributes:
        profile: ``[PROFILE_BINS, column]``, its means from start to end.
        repeats: How many times each row of the states is written.
        films: By camera, for those that were looked at and could be read.
        damage: Why a camera could not be read, by its name, or why the numbers could not, under None.
        measures: What the caller's own function gave.
    """

    summary: Rows
    response: Rows
    profile: NDArray[np.float32]
    repeats: float
    has_nonfinite: bool = False
    flips: Sequence[tuple[str, Flip]] = ()
    films: Mapping[str, CameraSummary] = field(default_factory=dict)
    damage: Mapping[str | None, str] = field(default_factory=dict)
    measures: Mapping[str, Any] = field(default_factory=dict)


class Examiner:
    """Reads one trajectory at a time, in any process.

    Attributes:
        steps: ``[N]``, at how many steps of each the cameras are looked at.
    """

    def __init__(self, motion: Motion, *, all_frames: bool, measure: Measure | None = None) -> None:
        self.motion, self.pairs, self._measure = motion, Pairs(motion), measure
        data = motion.data
        self.cameras, self.steps = data.fields_of("picture"), examined_steps(data, all_frames=all_frames)
        self.picture_bytes = examined_bytes(data, all_frames=all_frames)
        self._poses = [  # Other fields that may hold a rotation.
            name
            for name in data.fields_of("numbers")
            if name not in motion.channels
            and (form := data.fields[name]).is_measured
            and form.dtype.kind == "f"
            and 3 <= form.channels <= MAX_POSE_CHANNELS
        ]

    def examine(self, position: int) -> Examined:
        try:
            return self._examined(position)
        except DatasetChangedError:
            raise
        except DatasetError as error:
            nothing = np.full((1, len(self.motion.places)), np.nan)
            return Examined(*self._numbers(nothing), damage={None: str(error)})

    def _numbers(self, rows: Rows) -> tuple[Rows, Rows, NDArray[np.float32], float]:
        known = complete(rows)
        profile = bin_means(known if len(known) else rows, PROFILE_BINS).astype(np.float32)
        return summarise(rows), self.pairs.response(rows), profile, row_repeats(rows[:, self.motion.is_state])

    def _examined(self, position: int) -> Examined:
        motion, id = self.motion, self.motion.data.ids[position]
        usable = motion.usable(position)
        rows, found, first = motion.rows(position, usable), [], 0
        for name, channels in motion.channels.items():
            own, first = rows[:, first : first + len(channels)], first + len(channels)
            found += [
                (name, f._replace(channels=tuple(channels[list(f.channels)].tolist()))) for f in flips(own)
            ]
        for name in self._poses:
            found += [(name, flip) for flip in flips(read_rows(motion.data, id, name, usable))]
        films, damage = {}, dict[str | None, str]()
        if self.steps[position]:
            steps = liveliest(motion.posture(rows), int(self.steps[position]))
            for camera in self.cameras:
                try:
                    films[camera] = read_film(motion, id, camera, steps, rows, usable)
                except DatasetChangedError:
                    raise
                except DatasetError as error:
                    damage[camera] = str(error)
        measures = self._measure(rows) if self._measure and not np.isnan(rows).all() else {}
        has_nonfinite = bool(np.isnan(rows[usable]).any())
        return Examined(*self._numbers(rows), has_nonfinite, found, films, damage, measures)


class Examination:
    """Every trajectory's ``Examined``, and the same numbers as arrays with a row for each trajectory."""

    def __init__(self, examiner: Examiner, tick: Callable[[], object]) -> None:
        self.motion, self.pairs, self.data = examiner.motion, examiner.pairs, examiner.motion.data
        self.cameras, self.steps = examiner.cameras, examiner.steps
        self.each: list[Examined] = []
        for examined in _on_every_core(examiner):
            self.each.append(examined)
            tick()
        self.summary = Summary.stacked([own.summary for own in self.each], len(self.motion.places))
        shape = len(self.each), len(Response._fields), len(self.pairs.pairs)
        self.response = Response(*np.reshape([own.response for own in self.each], shape).swapaxes(0, 1))

    def films(self, camera: str) -> dict[int, CameraSummary]:
        """By position."""
        return {position: own.films[camera] for position, own in enumerate(self.each) if camera in own.films}

    @cached_property
    def tasks(self) -> list[str] | None:
        """Each trajectory's text at its middle step, or else any that it has. None if the dataset has no tasks."""
        readable = [position for position, own in enumerate(self.each) if None not in own.damage]
        data = self.data.select(self.data.ids[position] for position in readable)
        if not readable or not (tasks := StepTexts(data)).exist:
            return None
        (numbers, table), starts = tasks.numbered(), np.cumsum(data.lengths) - data.lengths
        numbers = np.where(np.isin(numbers, [number for number, text in table.items() if text]), numbers, -1)
        middle, highest = numbers[starts + data.lengths // 2], np.maximum.reduceat(numbers, starts)
        texts = ["unreadable"] * len(self.each)
        for position, number in zip(readable, np.where(middle < 0, highest, middle).tolist(), strict=True):
            texts[position] = table.get(number, "")
        return texts

    def task_groups(self, least: int) -> list[NDArray[np.int64]]:
        """The positions of each task that has at least so many trajectories, and then those of all the rest."""
        _, numbers, sizes = np.unique(
            self.tasks or [""] * len(self.each), return_inverse=True, return_counts=True
        )
        numbers = np.where(sizes[numbers] >= least, numbers, len(sizes))
        order = np.argsort(numbers, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)

    @cached_property
    def profiles(self) -> NDArray[np.float32]:
        """``[N, values]``: each trajectory's course, with every channel in units of its spread. 0 where unknown."""
        shape = len(self.each), PROFILE_BINS, len(self.motion.places)
        profiles = np.reshape([own.profile for own in self.each], shape)
        low = np.fmin.reduce(self.motion.sampled.low, initial=np.inf)
        scaled = (profiles - low) / (np.fmax.reduce(self.motion.sampled.high, initial=-np.inf) - low)
        scaled = np.nan_to_num(scaled, posinf=0, neginf=0).clip(-1e6, 1e6)
        return np.asarray(scaled.reshape(len(self.each), -1), np.float32)


def _on_every_core(examiner: Examiner) -> Iterator[Examined]:
    data, size = examiner.motion.data, examiner.picture_bytes
    is_large = size >= PROCESSES_FROM or len(data) >= PROCESSES_FROM_TRAJECTORIES
    in_processes = is_large and all(data.reader.for_processes(name) for name in data.full_names(None))
    threads = default_threads() if in_processes or size >= THREADS_FROM else 0
    cuts = np.flatnonzero((examiner.steps > 0) | (np.arange(len(data)) % JOB_TRAJECTORIES == 0)).tolist()
    jobs = (partial(_examine, range(*ends)) for ends in zip(cuts, [*cuts[1:], len(data)], strict=False))
    try:
        with closing(Pool(examiner, threads, in_processes=in_processes)) as pool:
            for task in pool.run_ahead(jobs):
                yield from task.join()
    finally:
        data.reader.release()


def _examine(positions: range, examiner: Examiner) -> Iterator[Examined]:
    for position in positions:
        with quietly():
            examined = examiner.examine(position)
        yield examined
