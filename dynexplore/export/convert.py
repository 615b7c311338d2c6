"""Copying any dataset into a store, or into LeRobot."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dynexplore._base import arguments
from dynexplore._base.wording import count, sentences, some
from dynexplore.data.catalog import Problem
from dynexplore.data.staleness import read_stale
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset
from dynexplore.errors import DatasetError
from dynexplore.export.store import ADVICE, StoreCopy
from dynexplore.io import files
from dynexplore.sampling.as_lerobot.dataset import AsLeRobot
from dynexplore.sampling.as_lerobot.keys import check_trainable, keys_of
from dynexplore.store.staging import staged

FORMATS = ("store", "lerobot", "lerobot-v2")
LEROBOT_ADVICE = (
    "Leave it out with data.exclude(ids) or data.exclude(fields=names), or pass reject_invalid=True "
    "(--reject-invalid) to export what is left."
)


@dataclass(frozen=True, repr=False)
class Conversion:
    """What ``convert`` wrote and what it left out. It can be used as the new dataset's path."""

    path: Path
    trajectories: int
    steps: int
    left_out: tuple[Problem, ...]

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        head = f"Wrote {count(self.trajectories, 'trajectory')} ({count(self.steps, 'step')}) to {self.path}."
        lines = [f"  {problem}" for problem in self.left_out]
        return "\n".join([head, "Left out, changed or inconsistent:", *lines] if lines else [head])


def convert(
    source: DatasetLike,
    destination: files.PathLike,
    *,
    format: str = "store",
    size: tuple[int, int] | None = None,
    dt: float | None = None,
    fields: Iterable[str] | None = None,
    state: str | Iterable[str] | None = None,
    action: str | Iterable[str] | None = None,
    environment_state: str | Iterable[str] | None = None,
    cameras: str | None = None,
    split_seed: int | None = None,
    compression: str | None = None,
    reject_invalid: bool = False,
    progress: bool = True,
) -> Conversion:
    """Copy a dataset into a new store, or into LeRobot. The copy streams, and appears whole or not at all.

    Every decision is applied. Excluded steps are left out, and each stretch that remains is a trajectory, which
    records its origin. Labels and spans are carried.

    Args:
        source: A path or a TrajectorySet. A selection or a new split is saved as it is.
        destination: A folder that does not exist or is empty.
        format: ``"store"``, ``"lerobot"`` for LeRobot v3, or ``"lerobot-v2"`` for v2.1, which openpi and GR00T read.
        size: Resize every camera to ``(height, width)``.
        dt: The seconds per step, for a source that does not say. LeRobot needs them.
        fields: The fields to keep; by default all but the scores.
        state, action, environment_state: For LeRobot, the field that becomes ``observation.state``, ``action`` or
            ``observation.environment_state``, or several to join, or ``[]`` for none. By default the only state
            and the only action are taken.
        cameras: For LeRobot, store colour cameras as ``"av1"`` or ``"h264"`` video, or as exact ``"png"``. By
            default video is copied, and other pictures become PNG in v3 and H.264 in v2.1.
        split_seed: Assign new splits with this seed, in place of the source's.
        compression: For a store: None, ``"lzf"`` or ``"gzip"``.
        reject_invalid: Go on although the source has lost data. A store enters that in its rejection ledger, and
            likewise a trajectory that it cannot hold, such as one with a NaN. By default these stop the conversion.
        progress: Show a progress bar.
    """
    data, destination = open_dataset(source, dt=dt), files.absolute(destination)
    arguments.one_of("format", format, FORMATS)
    inputs = {"state": state, "action": action, "environment_state": environment_state}
    named = [name for name, parts in inputs.items() if parts is not None]
    if format == "store" and (named or cameras):
        raise ValueError(
            f'{next(iter(named), "cameras")} is for LeRobot. Pass format="lerobot", or leave it out.'
        )
    if format != "store" and compression:
        raise ValueError("compression is for a store. LeRobot's files are always compressed.")
    if cameras is not None:
        arguments.one_of("cameras", cameras, ("av1", "h264", "png"))
    if size is not None:
        size = arguments.picture_size(size)
    if split_seed is not None:
        data = data.resplit(split_seed)
    kept = data.full_names(fields)
    keys = {} if format == "store" else keys_of(data, kept, state, action, environment_state, renames=True)
    kept = list(dict.fromkeys([*kept, *(name for parts in keys.values() for name in parts)]))
    losses = [loss for loss in data.losses if fields is None or not _is_of_another_field(loss, data, kept)]
    if losses and not reject_invalid:
        advice = ADVICE if format == "store" else LEROBOT_ADVICE
        raise DatasetError(
            f"{data.name} has lost data: {sentences(losses, 3)} Nothing was converted. {advice}"
        )
    if format == "store":
        copy = StoreCopy(data, kept, size)
        copy.write(destination, losses, compression, reject_invalid=reject_invalid, progress=progress)
        kept, written, changes = copy.fields, copy.written, copy.changes
    else:
        # It imports pandas, which writing a store does not need.
        from dynexplore.export.lerobot.writing import write_lerobot

        is_v2 = format == "lerobot-v2"
        as_video = cameras != "png" if cameras or is_v2 else None  # None lets the source decide.
        view = AsLeRobot(data, keys, size=size, as_video=as_video)
        check_trainable(data, keys, named)
        with staged(destination) as draft:
            changes = write_lerobot(view, draft, cameras, is_v2=is_v2, progress=progress)
        written = view.episodes
    steps = sum(stretch.length for stretch in written)
    return Conversion(destination, len(written), steps, (*_left_out(data, kept), *changes))


def _left_out(data: TrajectorySet, kept: Sequence[str]) -> Iterator[Problem]:
    yield from data.problems
    for name in data.reader.catalog.fields:
        if name not in kept:
            yield Problem(name, "not chosen" if name in data.fields else "excluded")
    if (stale := read_stale(data, kept)) is not None:
        positions = np.unique(np.cumsum(data.lengths).searchsorted(np.flatnonzero(stale), side="right"))
        ids = tuple(data.ids[position] for position in positions)
        reason = f"left out: {count(int(stale.sum()), 'step')} of {some(ids)}, where a message is too old"
        yield Problem("stale", reason, ids=ids)


def _is_of_another_field(loss: Problem, data: TrajectorySet, kept: list[str]) -> bool:
    """Whether a loss is of a field that was not chosen, or of something else that is no trajectory."""
    if any(map(loss.concerns, kept)) or loss.is_about_absent_steps:
        return False
    return not loss.ids or any(map(loss.concerns, data.fields))
