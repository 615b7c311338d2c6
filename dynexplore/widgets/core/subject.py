"""What is being explored."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dynexplore.analysis.unwrapping import is_a, unwrapped
from dynexplore.data.catalog import Catalog
from dynexplore.data.decisions.file import holds_decisions
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import open_dataset
from dynexplore.datasets.own_data import from_episodes
from dynexplore.formats.memory.reader import MemoryReader
from dynexplore.io import files


@dataclass(frozen=True)
class Subject:
    """A dataset, with whatever it was given in.

    Attributes:
        saved_in: The file of decisions that it was opened from.
        mixture, part: The mixture that ``samples`` is a part of, and that part's name.
        weights: How often each of the samples or windows is expected per epoch, under a loader's weights.
        sampler: The source or engine that has the quota.
        live: What a snapshot of the engine's episodes is taken from.
        batch: The audit of a batch.
    """

    data: TrajectorySet
    saved_in: Path | None = None
    samples: Any = None
    mixture: Any = None
    part: str = ""
    windows: Any = None
    weights: Any = None
    source: Any = None
    sampler: Any = None
    engine: Any = None
    live: Any = None
    spec: Any = None
    batch: Any = None


def subjects_of(given: Any) -> dict[str, Subject]:
    """By name: the parts of a mixture, several datasets, or else one under the name ""."""
    given, weights = unwrapped(given)
    if is_a(given, "sampling.mixtures.Mixture"):
        return {name: _part_of(given, name, weights) for name in given.parts}
    if isinstance(given, Mapping) and given and all(map(_is_dataset, given.values())):
        return {str(name): _subject_of(*unwrapped(own)) for name, own in given.items()}
    return {"": _subject_of(given, weights)}


def _is_dataset(given: object) -> bool:
    """A dict may also hold episodes, each of which is a dict of arrays."""
    return isinstance(given, str | os.PathLike | TrajectorySet) or is_a(
        unwrapped(given)[0], "sampling.sampler.Sampler"
    )


def _subject_of(given: Any, weights: Any = None) -> Subject:
    if is_a(given, "sources.iterable.SequenceDataset"):
        return dataclasses.replace(_subject_of(given.source), spec=given.spec)
    if is_a(given, "sampling.samples.Samples"):
        return Subject(given.data, samples=given, weights=weights)
    if is_a(given, "sampling.presets.windows.DynamicsWindowDataset"):
        return Subject(given.data, windows=given, weights=weights)
    if is_a(given, "analysis.audits.batch.BatchAudit"):
        return Subject(given.data, batch=given)
    if is_a(given, "sources.source.ContextSource"):
        return Subject(given.trajectories, source=given, sampler=given)
    engine = given.engine if is_a(given, "online.source.OnlineDataSource") else given
    if is_a(engine, "online.engine.OnlineDataEngine"):
        source = given.snapshot() if engine.get_stats()["state"] == "running" else None
        data = source.trajectories if source else _no_data()
        return Subject(data, source=source, sampler=engine, engine=engine, live=given)
    data = from_episodes(given) if isinstance(given, list | dict) else open_dataset(given)
    is_local = isinstance(given, str | os.PathLike) and not files.is_url(given)
    path = files.absolute(given).resolve() if is_local else None
    return Subject(data, saved_in=path if path and holds_decisions(path) else None)


def _part_of(mixture: Any, name: str, weights: Any) -> Subject:
    """``weights`` are those of the whole mixture, or None."""
    part = mixture.parts[name]
    own = None if weights is None else weights[mixture.first_index(name) :][: len(part)]
    return Subject(part.data, samples=part, mixture=mixture, part=name, weights=own)


def _no_data() -> TrajectorySet:
    """The episodes of an engine that no longer runs."""
    return TrajectorySet(MemoryReader(Catalog("engine", None, [], np.empty(0, np.int64), [], {}, {}, []), {}))
