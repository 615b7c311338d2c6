"""ProtoMotions: a packaged library (``.pt``) of motions back to back, or single clips (``.motion``)."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base import jsontext
from dynexplore._base.arrays import as_array
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import some
from dynexplore.data.catalog import Field, Problem
from dynexplore.data.meaning import Kind, Role
from dynexplore.errors import DatasetError
from dynexplore.formats.assembly import (
    check_required,
    cut_episodes,
    first_damage,
    left_out_if_damaged,
    named_files,
    positive,
)
from dynexplore.formats.listing import Array, Episode, Listing
from dynexplore.io import files, torch_files

ROLES: dict[str, Role] = {"dps": "state", "dof_pos": "state"}
REQUIRED = ("gts", "grs", "gvs", "gavs", "dps", "dvs")
PER_FRAME = (*REQUIRED, "lrs", "contacts")
EXTENTS = ("length_starts", "motion_num_frames")  # Each motion's first frame in a library, and its frames.
PER_MOTION = (*EXTENTS, "motion_dt", "motion_weights", "motion_files", "motion_lengths")


class _Loader:
    """Keeps the latest file mapped, since loading one takes far longer than reading a motion from it."""

    def __init__(self) -> None:
        self._latest: tuple[Path, dict[Any, Any]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Loader, ()

    def load(self, path: Path) -> dict[Any, Any]:
        if (latest := self._latest) is None or latest[0] != path:
            latest = self._latest = path, torch_files.load_dict(path)
        return latest[1]

    def release(self) -> None:
        self._latest = None


@dataclass(frozen=True, eq=False)
class _TorchFile:
    file: files.WatchedFile
    loader: _Loader

    @contextmanager
    def open(self) -> Iterator[dict[Any, Any]]:
        with self.file.open():
            yield self.loader.load(self.file.path)


@dataclass(frozen=True, slots=True)
class _Tensor:
    file: _TorchFile
    key: str

    def read(self, handle: dict[Any, Any], start: int, stop: int, field: Field) -> NDArray[Any]:
        return as_array(handle[self.key][start:stop]).copy()


def read(path: Path, members: Sequence[Path]) -> Listing:
    """The motions of ``members``: the file at ``path``, or the clips or shards under that folder."""
    problems: list[Problem] = []
    episodes: list[Episode] = []
    skeletons, loader = {}, _Loader()  # For each file, the shapes of a frame of its bodies' positions.
    for name, member in named_files(path, members).items():
        with left_out_if_damaged(name, problems, episodes=int(member.suffix == ".motion")):
            file = _TorchFile(files.open_whole(member), loader)
            motions = _motions(file, name.removesuffix(member.suffix), member != path, problems)
            arrays = motions[0].arrays if motions else {}
            skeletons[name] = {arrays[key].shape[1:] for key in ("gts", "rigid_body_pos") if key in arrays}
            episodes += motions
    loader.release()
    if not skeletons:
        raise first_damage(problems)
    if len(set().union(*skeletons.values())) > 1:
        raise DatasetError(
            f"{path} holds motions of different robots ({some(skeletons)}). Open one of the files."
        )
    periods = {episode.metadata.get("dt") for episode in episodes}
    if len(periods) > 1:
        reason = "it differs between motions, so the dataset has no one rate; see each one's metadata"
        problems.append(Problem("dt", reason))
    metadata = {"dt": periods.pop()} if len(periods) == 1 and None not in periods else {}
    kinds: dict[str, Kind] = {name: "numbers" for episode in episodes for name in episode.arrays}
    return Listing(
        "protomotions", path, episodes, metadata, problems, keeps=(loader,), kinds=kinds, roles=ROLES
    )


def _motions(file: _TorchFile, name: str, is_in_a_folder: bool, problems: list[Problem]) -> list[Episode]:
    path = file.file.path
    with file.open() as content:
        tensors = {
            key: value
            for key, value in content.items()
            if getattr(value, "ndim", 0) and key not in PER_MOTION
        }
        arrays = {
            str(key): Array(tuple(t.shape), as_array(t[:0]).dtype, _Tensor(file, key))
            for key, t in tensors.items()
        }
        rest: Json = jsontext.plain(
            {str(k): v for k, v in content.items() if k not in tensors}, path.name, accepting="anything"
        )
        if "contacts" in tensors and not tensors["contacts"].any():
            problems.append(Problem("contacts", "all are false, which in ProtoMotions means unlabelled"))
    if "rigid_body_pos" in arrays:  # A single clip.
        if rate := positive(rest.get("fps")):
            rest["dt"] = 1 / rate
        return [Episode(name, arrays["rigid_body_pos"].shape[0], arrays, rest)]
    if "gts" not in arrays or not all(isinstance(rest.get(key), list) for key in EXTENTS):
        raise DatasetError(
            f"{path} is a PyTorch file, but no motion library or clip. Its keys: {some(content)}."
        )
    check_required(REQUIRED, arrays, problems)
    starts, frames = (np.array(rest[key]) for key in EXTENTS)
    rows = arrays["gts"].shape[0]
    if (
        starts.shape != frames.shape
        or starts.ndim != 1
        or (starts < 0).any()
        or (starts + frames > rows).any()
    ):
        raise DatasetError(f"{path}: length_starts and motion_num_frames do not fit its {rows:,} frames.")
    episodes = cut_episodes(
        arrays, starts.astype(int), (starts + frames).astype(int), rows, problems, PER_FRAME
    )
    columns = {
        key: value for key, value in rest.items() if isinstance(value, list) and len(value) == len(episodes)
    }
    for number, episode in enumerate(episodes):
        episode.id = f"{name}/{episode.id}" if is_in_a_folder else episode.id
        episode.metadata = {
            key: columns[key][number] if key in columns else value for key, value in rest.items()
        }
        if dt := positive(episode.metadata.get("motion_dt")):
            episode.metadata["dt"] = dt
    return episodes
