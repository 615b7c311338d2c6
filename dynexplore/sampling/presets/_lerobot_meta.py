"""What LeRobot's training code reads from ``dataset.meta``."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dynexplore._base.jsontext import Json
from dynexplore.data.catalog import bare_name
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.formats.lerobot import language
from dynexplore.sampling.as_lerobot.dataset import AsLeRobot
from dynexplore.sampling.as_lerobot.features import PICTURES, declared
from dynexplore.sampling.as_lerobot.keys import INDEX_COLUMNS, Keys
from dynexplore.sampling.as_lerobot.statistics import measure
from dynexplore.sampling.plan.runs import Anchors

if TYPE_CHECKING:
    import pandas as pd

MILLIMETRES = {"m": 1000}  # How many there are in each other unit of depth.


class EpisodeTable:
    """Like LeRobot's table of episodes, it gives a column for a name and a row for a number."""

    def __init__(self, columns: Mapping[str, Sequence[Any]]) -> None:
        self._columns, self.column_names = columns, list(columns)

    def __len__(self) -> int:
        return len(self._columns["length"])

    def __getitem__(self, which: str | int) -> Any:
        if isinstance(which, str):
            return self._columns[which]
        return {name: column[which] for name, column in self._columns.items()}


def episode_table(ids: Sequence[str], anchors: Anchors, tasks: Sequence[str]) -> EpisodeTable:
    """A row for each run. Its indices count samples, and ``tasks`` has the text of each sample."""
    firsts = np.flatnonzero(np.diff(anchors.runs, prepend=-1))
    starts, stops = firsts.tolist(), [*firsts[1:].tolist(), len(anchors)]
    spans = list(zip(starts, stops, strict=True))
    return EpisodeTable(
        {
            "episode_index": list(range(len(spans))),
            "tasks": [list(dict.fromkeys(tasks[start:stop])) for start, stop in spans],
            "length": [stop - start for start, stop in spans],
            "dataset_from_index": starts,
            "dataset_to_index": stops,
            "origin_id": [ids[position] for position in anchors.positions[firsts].tolist()],
            "origin_start": anchors.steps[firsts].tolist(),
        }
    )


class LeRobotMeta:
    """Stands in for ``LeRobotDatasetMetadata``, with the same members. It describes the data after all decisions.

    Args:
        measured: The trajectories that the statistics are of.
        tasks: The text of each ``task_index``.
        text_features: The features of the columns that hold strings or rows of language.
    """

    def __init__(
        self,
        measured: TrajectorySet,
        keys: Keys,
        size: tuple[int, int] | None,
        episodes: EpisodeTable,
        tasks: Sequence[str],
        text_features: Mapping[str, Json],
    ) -> None:
        self._view = view = AsLeRobot(
            measured, {key: parts for key, parts in keys.items() if key not in INDEX_COLUMNS}, size=size
        )
        self.repo_id, self.root, self.fps = measured.name, measured.path, view.fps
        self.robot_type = measured.reader.catalog.metadata.get("robot_type")
        self.episodes, self._texts = episodes, list(tasks)
        self.total_episodes, self.total_tasks = len(episodes), len(tasks)
        self.total_frames = sum(episodes["length"])
        self.features = {key: self._feature(key, keys[key]) for key in keys if key in view.features}
        self.features |= text_features

    @cached_property
    def stats(self) -> dict[str, dict[str, Any]]:
        """Measured at first use, from all numbers and a sample of each camera's frames."""
        stats = {}
        for key, measured in measure(self._view, progress=True).items():
            if key in self.features:
                scale = MILLIMETRES.get(self._view.form(key).unit or "", 1) if key in self.depth_keys else 1
                found = measured.overall()
                stats[key] = {name: own if name == "count" else own * scale for name, own in found.items()}
        return stats

    @cached_property
    def tasks(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame({"task_index": range(self.total_tasks)}, pd.Index(self._texts, name="task"))

    def get_task_index(self, task: str) -> int | None:
        return self._texts.index(task) if task in self._texts else None

    @property
    def names(self) -> dict[str, Any]:
        return {key: feature["names"] for key, feature in self.features.items()}

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {key: feature["shape"] for key, feature in self.features.items()}

    @property
    def camera_keys(self) -> list[str]:
        return self._keys_of(*PICTURES)

    @property
    def image_keys(self) -> list[str]:
        return self._keys_of("image")

    @property
    def video_keys(self) -> list[str]:
        return self._keys_of("video")

    @property
    def depth_keys(self) -> list[str]:
        return [key for key in self.camera_keys if self._view.form(key).unit]

    @property
    def has_language_columns(self) -> bool:
        return language.PERSISTENT in self.features

    def _keys_of(self, *dtypes: str) -> list[str]:
        return [key for key, feature in self.features.items() if feature["dtype"] in dtypes]

    def _feature(self, key: str, parts: Sequence[str]) -> Json:
        """An export would hold depth images as numbers, but in place they stay the cameras that LeRobot declares."""
        feature, declared_feature = self._view.features[key], declared(self._view.data, bare_name(parts[0]))
        if (
            feature["dtype"] not in PICTURES
            and declared_feature.get("dtype") in PICTURES
            and self._view.data.format == "lerobot"
        ):
            feature = declared_feature | {"shape": self._view.form(key).shape}
        return feature | {"shape": tuple(feature["shape"])}
