"""``open_dataset``: one way in for every format, and for saved decisions."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Any

from dynexplore._base.jsontext import Json
from dynexplore._base.wording import some
from dynexplore.data.decisions.record import rate_to_add
from dynexplore.data.decisions.saved_sets import load_decisions
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.recognising import OPTIONS, WAYS_IN, belongs_to_a_dataset, readers_of
from dynexplore.formats.bags.options import Topics
from dynexplore.formats.memory.markers import Ends, Name
from dynexplore.io import files

DatasetLike = files.PathLike | TrajectorySet


def open_dataset(
    path: DatasetLike,
    *,
    dt: float | None = None,
    storage_options: Mapping[str, Any] | None = None,
    scan: bool = False,
    topics: Topics | None = None,
    clock: str | None = None,
    on_change: str | Iterable[str] | None = None,
    steps_from: str | None = None,
    ends: Ends = None,
    starts: Name | None = None,
    episode: Name | None = None,
    sticky: bool | None = None,
) -> TrajectorySet:
    """Open a store, another tool's dataset or saved decisions in place, from a file, a folder or a URL.

    Only the index is read, and of MCAP files and ROS bags the numbers. Nothing is copied, changed or left locked.
    A TrajectorySet is returned as it is.

    Args:
        path: A local path, or a URL of fsspec's such as ``hf://datasets/lerobot/pusht`` or ``s3://bucket/set``.
            Of a URL, only what is read is fetched, and that is kept in the cache folder.
        dt: The seconds per step, for a dataset that does not store them. The topics of bags are lined up at this rate.
        storage_options: For fsspec, such as ``{"anon": True}``. Credentials are found in their usual places.
        scan: Look into every data file of a LeRobot dataset now, and go by what it holds. Otherwise the episodes of
            one at a URL, or of a large v2 one, are taken from ``meta``, and each is checked when it is first read.
        topics: For bags, maps each field's name to a topic or a member, as in ``"/joint_states.position"``, or to a
            list of them to join. By default every topic that can be a field is one.
        clock: For bags. ``"header"``, the default, goes by a message's own stamp where it has one, and ``"log"`` by
            the time at which it was logged.
        on_change: For bags, the topics that publish only on change, and so never go stale.
        steps_from: For bags, the topic whose messages are the steps. Without this or ``dt``, it is the slowest camera,
            or else the slowest regular topic.
        ends, starts, episode, sticky: For ``.npz`` files, what marks their episodes, as in ``from_episodes``.

    Raises:
        FetchError: A URL cannot be reached, and is not in the cache folder.
        FileNotFoundError: Nothing is at ``path``.
        DatasetError: It is damaged or of no known layout. The message says what was found.
    """
    given: Json = {"topics": topics, "clock": clock, "on_change": on_change, "steps_from": steps_from}
    given |= {"ends": ends, "starts": starts, "episode": episode, "sticky": sticky}
    options = {name: value for name, value in given.items() if value is not None}
    with_rate = options | {"dt": dt}
    data = path if isinstance(path, TrajectorySet) else _open_set(path, storage_options, scan, with_rate)
    if foreign := [name for name in options if name not in OPTIONS.get(data.format, ())]:
        owner = next(format for format, names in OPTIONS.items() if foreign[0] in names)
        raise ValueError(
            f"{foreign[0]}= is for the format {owner!r}, and {data.name} is {data.format!r}. Leave it out."
        )
    if options and data is path:
        raise ValueError(f"{data.name} is open already. To pass {some(options)}, open its path again.")
    if (dt := rate_to_add(data.reader.catalog.metadata, dt)) is None:
        return data
    return data.with_decisions(dataclasses.replace(data.decisions, dt=dt))


def _open_set(
    path: files.PathLike, storage_options: Mapping[str, Any] | None, scan: bool, options: Json
) -> TrajectorySet:
    if not isinstance(path, str | os.PathLike) and not files.is_remote(path):
        raise TypeError(f"A dataset is a path or a TrajectorySet; got {type(path).__name__}. {WAYS_IN}")
    path = files.locate(path, storage_options)
    if not path.exists():
        raise FileNotFoundError(f"There is no file or folder at {path}.")
    if path.suffix.lower() == ".json" and path.is_file() and not belongs_to_a_dataset(path):
        if fixed := [name for name in options if name != "dt"]:
            raise ValueError(
                f"{path} holds decisions, which say how their dataset is opened. Leave {some(fixed)} out."
            )
        return load_decisions(path, lambda dataset, saved: readers_of(dataset, scan, saved), storage_options)
    return TrajectorySet(next(readers_of(path, scan, options)))
