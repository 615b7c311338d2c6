"""TrajectorySource: contexts from any dataset on disk, reading only the steps drawn."""

import functools
import hashlib
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from dynexplore._base import jsontext
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count
from dynexplore.data.catalog import bare_name
from dynexplore.data.meaning import has_picture_shape
from dynexplore.data.slots import Indices, Slots
from dynexplore.data.step_columns import GAP_PERIODS, OTHER_UNIT, read_ticks, usual_tick
from dynexplore.data.texts import StepTexts
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset
from dynexplore.errors import DatasetError
from dynexplore.sampling.damage import warn_of_losses
from dynexplore.sampling.fetch.buffers import torch_dtype
from dynexplore.sampling.fetch.cache import DEFAULT_CACHE, Cache
from dynexplore.sampling.loading.ranks import placement
from dynexplore.sampling.pipeline import Pipeline
from dynexplore.sampling.plan.index import Plan
from dynexplore.sampling.plan.runs import TIME_GAP, Anchors
from dynexplore.sources.dataset_flags import dataset_flags
from dynexplore.sources.flags import FLAG_KEYS, INTEGER_KEYS, NestedKey, SourceFlags, run_number
from dynexplore.sources.language import TEXT_KINDS
from dynexplore.sources.schema import check_against, checked_schema
from dynexplore.sources.source import GROUP, ContextSource, context_pipeline, pad
from dynexplore.sources.spec import SequenceSpecCfg

RATE_TOLERANCE = 0.025  # So that 0.033 passes for 1/30, and 24 Hz does not for 25.


@dataclass(frozen=True)
class _DiskEpisodes:
    """Reads ``obs`` and ``actions`` through the pipeline, and takes the flags and IDs from ``step_flags``."""

    step_flags: SourceFlags
    pipeline: Pipeline

    def copy(self, rows: Indices, slots: Slots) -> dict[NestedKey, torch.Tensor]:
        plan = Plan(Anchors(rows, slots.anchors, runs=rows[:0]), {GROUP: slots})  # Reading needs no runs.
        batch = {key: values.cpu() for key, values in self.pipeline.run(plan).items()}
        if batch["actions"].ndim == 2:
            batch["actions"] = batch["actions"].unsqueeze(-1)
        flat = self.step_flags.starts[rows, None] + slots.steps
        for key, column in self.step_flags.columns.items():
            if key not in ("valid", "excluded", "stale", TIME_GAP):
                batch[key] = torch.from_numpy(pad(column.take(flat, axis=0), slots, key))
        return batch


class TrajectorySource(ContextSource):
    """The contexts that ``TensorDataSource`` would give, from a dataset that need not fit in memory.

    Fields named like a source's keys, such as ``valid`` or ``segment_id``, are used as such. A gap of more
    than 1.5 periods in a ``timestamp`` field is a continuity break. Task texts become ``task_index``.

    Args:
        data: A path or a TrajectorySet.
        obs: A field, or several for a nested ``obs``. A state pairs with the action taken from it.
        actions: A field.
        split: The split to draw from, or None for every trajectory.
        step_dt: Seconds per step, where the dataset does not say.
        schema: By default one is made from the dataset's names and rate.
        rank, world_size: Take only this rank's share of the episodes.
        cache: Where rows that cannot be mapped are kept once read, or None to read them every time.
        nan: ``"error"``, or ``"keep"`` to let NaNs and infinities through.
    """

    def __init__(
        self,
        data: DatasetLike,
        *,
        obs: str | Sequence[str],
        actions: str,
        split: str | None = "train",
        step_dt: float | None = None,
        schema: Mapping[str, Any] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        cache: Cache | None = DEFAULT_CACHE,
        nan: str = "error",
    ) -> None:
        self._whole = data = open_dataset(data)
        self._split, self._has_given_rank = split, rank is not None or world_size is not None
        self.rank, self.world_size = placement(rank, world_size) if self._has_given_rank else (0, 1)
        warn_of_losses(data)
        part = data.select(split=split)
        part = part.select(part.ids[self.rank :: self.world_size])
        fields: dict[NestedKey, str] = (
            {"obs": data.full_name(obs)} if isinstance(obs, str) else _nested_obs(data, obs)
        )
        fields["actions"] = data.full_name(actions)
        schema = _default_schema(data, fields, step_dt) if schema is None else checked_schema(schema)
        if step_dt is not None and step_dt != schema["action"]["step_dt"]:
            raise ValueError(f"step_dt is {step_dt}, but the schema's is {schema['action']['step_dt']}.")
        super().__init__(schema, _source_id(data), data.metadata)
        forms = {key: data.fields[name] for key, name in fields.items()}
        check_against(
            self._schema, {key: (form.shape, torch_dtype(form.dtype)) for key, form in forms.items()}
        )
        _check_rate(part, schema["action"]["step_dt"])
        if self._has_given_rank:  # Unlike a lambda, a partial can be pickled for a worker.
            self.own_rank = functools.partial(int, self.rank)
        self._fields = tuple(fields.values())
        keys, run = (*FLAG_KEYS, *INTEGER_KEYS), run_number(self.source_id)
        step_flags = dataset_flags(part, schema["action"]["step_dt"], run, keys, self._fields)
        step_flags = self._with_texts(step_flags, part)
        self._episodes = _DiskEpisodes(step_flags, context_pipeline(part, fields, cache, nan))

    def __repr__(self) -> str:
        share = f", rank {self.rank} of {self.world_size}" if self.world_size > 1 else ""
        used = f"{len(self.trajectories):,} of {count(len(self._whole), 'episode')}"
        return f"<TrajectorySource {self._whole.name!r}: {used} ({self._split or 'every split'}{share})>"

    def episodes(self) -> _DiskEpisodes:
        return self._episodes

    @property
    def trajectories(self) -> TrajectorySet:
        return self.pipeline.data

    @property
    def pipeline(self) -> Pipeline:
        return self._episodes.pipeline

    def configure_sampling_budget(self, budget: int, hard_limit: int) -> None:
        """As for every source. In a process group, the source must have been given a rank."""
        if not self._has_given_rank and placement(None, None)[1] > 1:
            raise RuntimeError(
                "Every rank would get the whole quota. Give the source rank= and world_size= to divide the "
                "episodes, or rank=0, world_size=1 if only this process samples."
            )
        super().configure_sampling_budget(budget, hard_limit)

    def credit_in_group(self, spec: SequenceSpecCfg, batch_size: int) -> int | None:
        """As for every source, but None unless all ranks of the process group share this source's episodes."""
        return (
            super().credit_in_group(spec, batch_size) if self.world_size == placement(None, None)[1] else None
        )

    def _data_digest(self) -> str:
        data, keys = self.trajectories, {*self.step_flags.columns, "timestamp"}
        flags = [name for name in data.fields if bare_name(name) in keys]
        return data.fingerprint_of([*self._fields, *flags])

    def _with_texts(self, step_flags: SourceFlags, part: TrajectorySet) -> SourceFlags:
        """The flags with ``task_index`` and ``subtask_index``. Their texts go into ``metadata["language"]``."""
        columns = dict(step_flags.columns)
        tables = stored if isinstance(stored := self.metadata.get("language"), dict) else {}
        for kind in TEXT_KINDS:
            key, texts = f"{kind}_index", StepTexts(part, kind)
            if not texts.exist or (key in columns and kind in tables and not texts.is_labelled):
                continue
            if key in columns and not texts.is_labelled:
                # The data has numbers but no table of texts. Each first step's number gets its trajectory's text.
                firsts = columns[key][step_flags.starts[:-1]].tolist()
                own = texts.at(np.arange(len(part)), np.zeros(len(part), np.int64))
                table = {number: text for number, text in zip(firsts, own, strict=True) if text}
            else:
                columns[key], table = texts.numbered()
            tables = self.metadata["language"] = tables | {kind: table}
        return SourceFlags(step_flags.lengths, columns, step_flags.identities, fields=step_flags.fields)


def _nested_obs(data: TrajectorySet, obs: Sequence[str]) -> dict[NestedKey, str]:
    names = data.full_names(obs)
    fields: dict[NestedKey, str] = {("obs", bare_name(name)): name for name in names}
    if not names or len(fields) < len(names):
        raise ValueError(
            f"obs needs at least one field, and no state and transition of one name; got {names}."
        )
    return fields


def _default_schema(data: TrajectorySet, fields: Mapping[NestedKey, str], step_dt: float | None) -> Json:
    if step_dt is None and data.dt is None:
        raise ValueError(f"{data.name} does not store its rate. Pass step_dt, the seconds per step.")
    schema: Json = {"observation": {}, "action": {"semantics": "as_recorded"}}
    schema["action"]["step_dt"] = data.dt if step_dt is None else step_dt
    for key, section in (("obs", "observation"), ("actions", "action")):
        if key in fields:
            field = data.fields[fields[key]]
            schema[section]["dtype"] = field.dtype.name
            if field.names and all(map(str.strip, field.names)) and len(set(field.names)) == len(field.names):
                schema[section]["names"] = list(field.names)
    return checked_schema(schema)


def _check_rate(data: TrajectorySet, step_dt: float) -> None:
    ticks = read_ticks(data)
    if (
        ticks is not None
        and (usual := usual_tick(ticks))
        and GAP_PERIODS * step_dt < usual < OTHER_UNIT * step_dt
        and step_dt != data.dt  # A slow recorder is the dataset's fault, which the audit reports.
    ):
        raise ValueError(
            f"The timestamps of {data.name} usually advance by {usual:.6g}, but step_dt is {step_dt:.6g}. "
            "Pass the true step_dt."
        )
    if data.dt and not math.isclose(step_dt, data.dt, rel_tol=RATE_TOLERANCE):
        raise ValueError(
            f"step_dt is {step_dt:.6g}, but {data.name} has a step every {data.dt:.6g} s, and a source does not "
            "resample. Leave step_dt out, or put the dataset's in the schema."
        )


def _source_id(data: TrajectorySet) -> str:
    """An ID that is the same for every subset and every copy of a dataset. It reads only a few rows."""
    catalog = data.reader.catalog
    if catalog.checksum:
        return catalog.checksum
    hasher = hashlib.sha256(
        jsontext.canonical([catalog.ids, catalog.lengths.tolist(), catalog.metadata]).encode()
    )
    whole = TrajectorySet(data.reader)
    for id in whole.ids[:1]:
        for name, field in whole.fields.items():
            with suppress(DatasetError):  # Damage matters only where it is drawn from.
                if not has_picture_shape(field.shape, field.dtype):  # Saved states rely on this rule.
                    hasher.update(whole.read(id, name, 0, 64).tobytes())
    return hasher.hexdigest()
