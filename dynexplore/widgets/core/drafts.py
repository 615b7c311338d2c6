"""Unsaved decisions on disk: a journal of commands for each explorer, in the user's data folder."""

import json
import os
import re
import secrets
from contextlib import suppress
from pathlib import Path

import platformdirs
import xxhash

from dynexplore._base.jsontext import Json
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.io import files


class Draft:
    """A file with a command on each line. It is only appended to, so a crash can tear no more than the last."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def new(cls, data: TrajectorySet) -> "Draft":
        """One with a name of its own, so that two explorers of one dataset never overwrite each other."""
        folder = platformdirs.user_data_path("dynexplore") / "drafts" / _dataset_key(data)
        return cls(folder / f"{secrets.token_hex(8)}.jsonl")

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def dataset(self) -> str:
        return self.path.parent.name

    def sibling(self, name: str) -> "Draft":
        """Another draft of the same dataset."""
        if not re.fullmatch(r"[0-9a-f]{16}", name):
            raise ValueError(f"{name!r} is not the name of a draft.")
        return Draft(self.path.with_stem(name))

    def siblings(self) -> list["Draft"]:
        """The dataset's other drafts, the oldest first."""
        paths = (path for path in self.path.parent.glob("*.jsonl") if path != self.path)
        return sorted(map(Draft, paths), key=Draft.time)

    def time(self) -> float:
        with suppress(FileNotFoundError):  # Its explorer may have saved meanwhile.
            return self.path.stat().st_mtime
        return 0

    def commands(self) -> list[Json]:
        commands = []
        with suppress(FileNotFoundError):
            for line in self.path.read_bytes().splitlines():
                with suppress(ValueError):
                    commands.append(json.loads(line))
        # A page's leftovers may repeat what its own kernel has written, before or since.
        by_key: dict[object, Json] = {}
        for place, command in enumerate(own for own in commands if isinstance(own, dict)):
            by_key.setdefault(str(command.get("key", place)), command)
        return list(by_key.values())

    def append(self, commands: list[Json]) -> None:
        files.make_folder(self.path.parent)
        with self.path.open("a", encoding="ascii") as stream:
            # The line break comes first, so that a torn line cannot swallow the next.
            stream.write("".join(f"\n{json.dumps(command)}" for command in commands))
            stream.flush()
            os.fsync(stream.fileno())

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)


def _dataset_key(data: TrajectorySet) -> str:
    """The same for a dataset and for all decisions saved on it. Data in memory is known by its shape."""
    catalog = data.reader.catalog
    if data.path is None:
        known_by: object = list(catalog.ids), catalog.lengths.tolist()
    else:
        known_by = str(data.path if files.is_remote(data.path) else data.path.resolve()), catalog.options
    return xxhash.xxh3_64_hexdigest(json.dumps(known_by, sort_keys=True).encode())
