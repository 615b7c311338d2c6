"""MotionIndex: a row for every motion, the same on every rank and after every restart."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count, some
from dynexplore.io import files
from dynexplore.motions.shards import discover_motion_shards, is_pattern, load_shard, names_digest
from dynexplore.sampling.loading.collectives import failing_together, gathered
from dynexplore.sampling.loading.ranks import placement

# What one rank knows: its pattern, the indices of its shards, the path that it loaded and that shard's names.
RankLibrary = tuple[files.PathLike, Sequence[int] | None, files.PathLike, Sequence[str]]


@dataclass(frozen=True)
class MotionShard:
    """The ``count`` motions of the file at ``path`` have the rows from ``offset`` on."""

    path: str
    offset: int
    count: int
    names_digest: str


class MotionIndex:
    """Rows for per-motion parameters, although each rank loads only one shard of the library.

    Attributes:
        shards: In the order of their rows.
        ranks: For each shard's path, the ranks that had it loaded when the index was built.
    """

    def __init__(
        self, shards: Iterable[MotionShard], ranks: Mapping[str, Sequence[int]] | None = None
    ) -> None:
        self.shards, self.ranks = tuple(shards), dict(ranks or {})
        self.num_motions = 0
        for shard in self.shards:
            if type(shard.count) is not int or shard.count < 0 or shard.offset != self.num_motions:
                raise ValueError(
                    f"{shard} does not go on from row {self.num_motions} with a count of 0 or more."
                )
            self.num_motions += shard.count
        if not self.num_motions:
            raise ValueError(f"There are no motions in {some([shard.path for shard in self.shards])}.")
        if len({shard.path for shard in self.shards}) < len(self.shards):
            raise ValueError("An index lists each shard once.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MotionIndex) and self.shards == other.shards

    def __hash__(self) -> int:
        return hash(self.shards)

    def __repr__(self) -> str:
        return f"<MotionIndex: {count(self.num_motions, 'motion')} in {count(len(self.shards), 'shard')}>"

    @classmethod
    def from_sources(cls, sources: Iterable[RankLibrary]) -> Self:
        """From one ``(pattern, indices, loaded_path, loaded_names)`` per rank.

        The union of their shards is numbered in order of first appearance. A shard's names come from the
        source that first lists it, if that has it loaded, and otherwise from its file, without its poses.
        """
        shards: dict[str, MotionShard] = {}
        ranks: dict[str, list[int]] = {}
        offset = 0
        for rank, (pattern, indices, loaded_path, loaded_names) in enumerate(sources):
            loaded = _resolved(loaded_path)
            ranks.setdefault(loaded, []).append(rank)
            listed = discover_motion_shards(pattern, indices).values() if is_pattern(pattern) else [loaded]
            for path in map(_resolved, listed):
                if path not in shards:
                    names = loaded_names if path == loaded else load_shard(Path(path))["motion_files"]
                    shards[path] = MotionShard(path, offset, len(names), names_digest(names))
                    offset += len(names)
        return cls(shards.values(), ranks)

    @classmethod
    def build(cls, motion_lib: Any) -> Self:
        """Collective: every rank calls it with its own library, rank 0 alone reads files, and all get one index.

        ``motion_lib`` has ``motion_file``, ``motion_files``, ``device``, ``config.motion_file`` and
        ``config.motion_file_shard_indices``.
        """
        device, index = getattr(motion_lib, "device", "cpu"), None
        with failing_together("Describing the motion library", device):
            config, names = motion_lib.config, [str(name) for name in motion_lib.motion_files]
            indices = config.motion_file_shard_indices
            indices = None if indices is None else [int(number) for number in indices]
            source = files.absolute(config.motion_file), indices, _resolved(motion_lib.motion_file), names
        sources = gathered(source, device)
        with failing_together("Building the motion index", device):
            if placement(None, None)[0] == 0:
                index = cls.from_sources(sources)
        built: Self = gathered(index, device)[0]
        return built

    def find(self, path: files.PathLike, digest: str) -> MotionShard | None:
        """The shard at ``path`` or, if the library has moved, the one whose path ends most like it."""
        parts = Path(_resolved(path)).parts[::-1]

        def likeness(shard: MotionShard) -> tuple[bool, bool, int]:
            """The same path counts most, then the same names, and then how many last parts of the path agree."""
            common = len(os.path.commonprefix([parts, Path(shard.path).parts[::-1]]))  # noqa: RUF071
            return common == len(parts), shard.names_digest == digest, common

        namesakes = sorted(
            (shard for shard in self.shards if Path(shard.path).name == parts[0]), key=likeness
        )
        if len(namesakes) > 1 and likeness(namesakes[-1]) == likeness(namesakes[-2]):
            return None
        return namesakes[-1] if namesakes else None

    def offset_for(self, motion_lib: Any) -> int:
        """The first row of the shard that ``motion_lib`` has loaded.

        Raises:
            ValueError: The shard is unknown, or its names, their number or their order have changed.
        """
        path, names = motion_lib.motion_file, [str(name) for name in motion_lib.motion_files]
        shard = self.find(path, digest := names_digest(names))
        if shard is None:
            raise ValueError(
                f"{path} is unknown to this index, which has {some([known.path for known in self.shards], 4)}."
            )
        if (shard.count, shard.names_digest) != (len(names), digest):
            raise ValueError(
                f"The motions of {path} changed in name, number or order: the index has {shard.count} (digest "
                f"{shard.names_digest[:12]}), and it now has {len(names)} ({digest[:12]}). Rows would be mixed up."
            )
        return shard.offset

    def state_dict(self) -> list[Json]:
        """A dict of ``path``, ``offset``, ``count`` and ``names_digest`` per shard."""
        return [dataclasses.asdict(shard) for shard in self.shards]

    @classmethod
    def from_state_dict(cls, state: Iterable[Mapping[str, Any]]) -> Self:
        """The index that gave ``state``. It reads no file."""
        try:
            return cls(MotionShard(**entry) for entry in state)
        except TypeError as error:
            raise ValueError(f"That is not the state of a motion index: {error}.") from error


def _resolved(path: files.PathLike) -> str:
    return str(files.absolute(path).resolve())
