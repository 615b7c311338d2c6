"""What is being explored."""

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dynexplore.analysis.unwrapping import is_a, unwrapped
from dynexplore.data.catalog import Catalog
from dynexplore.data.decisions import file as curation_file
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import open_dataset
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


def subject_of(given: Any) -> Subject:
    given, weights = unwrapped(given)
    if isinstance(given, Subject):
        return given
    if is_a(given, "SequenceDataset"):
        return dataclasses.replace(subject_of(given.source), spec=given.spec)
    if is_a(given, "Mixture"):
        return part_of(given, next(iter(given.parts)), weights)
    if is_a(given, "Samples"):
        return Subject(given.data, samples=given, weights=weights)
    if is_a(given, "DynamicsWindowDataset"):
        return Subject(given.data, windows=given, weights=weights)
    if is_a(given, "BatchAudit"):
        return Subject(given.data, batch=given)
    if is_a(given, "ContextSource"):
        return Subject(given.trajectories, source=given, sampler=given)
    engine = given.engine if is_a(given, "OnlineDataSource") else given
    if is_a(engine, "OnlineDataEngine"):
        source = given.snapshot() if engine.get_stats()["state"] == "running" else None
        data = source.trajectories if source else _no_data()
        return Subject(data, source=source, sampler=engine, engine=engine, live=given)
    data = open_dataset(given)
    path = (
        files.absolute(given).resolve()
        if isinstance(given, str | os.PathLike) and not files.is_url(given)
        else None
    )
    return Subject(data, saved_in=path if path and curation_file.holds_decisions(path) else None)


def part_of(mixture: Any, name: str, weights: Any) -> Subject:
    """``weights`` are those of the whole mixture, or None."""
    part = mixture.parts[name]
    own = None if weights is None else weights[mixture.first_index(name) :][: len(part)]
    return Subject(part.data, samples=part, mixture=mixture, part=name, weights=own)


def _no_data() -> TrajectorySet:
    """The episodes of an engine that no longer runs."""
    return TrajectorySet(MemoryReader(Catalog("engine", None, [], np.empty(0, np.int64), [], {}, {}, []), {}))
