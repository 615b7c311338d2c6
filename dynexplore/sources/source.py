"""What every source does the same way: drawing, masking, quotas and language."""

import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from numpy.typing import NDArray
from tensordict import TensorDict

from dynexplore._base import arguments, jsontext
from dynexplore._base.arrays import as_array
from dynexplore._base.jsontext import Json
from dynexplore.data.catalog import bare_name
from dynexplore.data.slots import Indices, Slots
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.sampling.fetch.buffers import fill_rows
from dynexplore.sampling.fetch.cache import Cache
from dynexplore.sampling.keys import as_stored
from dynexplore.sampling.loading.ranks import OwnRank
from dynexplore.sampling.pipeline import Pipeline
from dynexplore.sampling.plan.runs import Anchors, Reason, Runs
from dynexplore.sources import language
from dynexplore.sources.draws import EligibleEpisodes
from dynexplore.sources.flags import NestedKey, SourceFlags, padding_of
from dynexplore.sources.quota import Quota
from dynexplore.sources.schema import checked_schema
from dynexplore.sources.spec import SequenceSpecCfg, checked_spec

GROUP = "context"  # The name of a context's slots in a plan. All its keys share them.
MAX_BATCH_SLOTS = 1 << 28
_CONFIGURING = threading.Lock()


@runtime_checkable
class BatchSource(Protocol):
    """Anything that ``SequenceDataset`` can draw from."""

    @property
    def schema(self) -> Json: ...

    @property
    def source_id(self) -> str: ...

    def sample_context(
        self, batch_size: int, spec: SequenceSpecCfg, *, generator: torch.Generator | None = None
    ) -> TensorDict:
        """An owned batch ``[B, H + F - 1]`` with ``valid`` and ``loss_mask``."""


class Episodes(Protocol):
    """A source's data at one moment: its step flags, and the values that go with them."""

    @property
    def step_flags(self) -> SourceFlags: ...

    def copy(self, rows: Indices, slots: Slots) -> dict[NestedKey, torch.Tensor]:
        """Every key but the masks as ``[B, slots, ...]``, padded."""


def pad(values: NDArray[Any], slots: Slots, key: NestedKey) -> NDArray[Any]:
    """Overwrite the masked slots of ``[B, slots, ...]`` with the key's padding."""
    fill_rows(values, slots.masked, padding_of(key) if values.dtype.kind in "if" else 0)
    return values


def context_pipeline(
    data: TrajectorySet, fields: Mapping[NestedKey, str], cache: Cache | None = None, nan: str = "error"
) -> Pipeline:
    """Gives each key's field as it is stored, padded with zeros. It serves every spec, since a plan has the offsets."""
    keys = {key: as_stored(data, name, range(1), GROUP, pad=0) for key, name in fields.items()}
    return Pipeline(data, keys, cache, nan=nan)


def eligible_anchors(step_flags: SourceFlags, spec: SequenceSpecCfg, rows: Any, steps: Any) -> Anchors:
    """The given steps as anchors. One that is not eligible is a ValueError that gives the reason."""
    rows = arguments.integers("rows", as_array(rows).ravel())
    steps = arguments.integers("anchors", as_array(steps).ravel())
    if 1 not in (len(rows), len(steps)) and len(rows) != len(steps):
        raise ValueError(f"There are {len(rows)} rows for {len(steps)} anchors.")
    rows, steps = np.broadcast_arrays(rows, steps)
    if (outside := (rows < 0) | (rows >= len(step_flags))).any():
        raise IndexError(f"Row {rows[outside][0]} is out of range: there are {len(step_flags):,} episodes.")
    runs = step_flags.runs(checked_spec(spec))
    reasons = runs.why(rows, steps, steps)
    if (bad := np.flatnonzero(reasons != Reason.target)).size:
        place = f"Row {rows[bad[0]]}, step {steps[bad[0]]}"
        raise ValueError(f"{place} cannot be an anchor: {Reason(reasons[bad[0]]).name}.")
    return runs.at(rows, steps)


class ContextSource:
    """The base of the sources. A subclass supplies ``episodes``, ``trajectories`` and ``_data_digest``.

    Attributes:
        quota: The credit, once a budget is configured.
    """

    makes_frame_ids = True  # Whether batches get frame_ids when the data has none.

    def __init__(self, schema: Mapping[str, Any], source_id: str, metadata: Mapping[str, Any] | None) -> None:
        if not isinstance(source_id, str) or not source_id.strip():
            raise ValueError(f"source_id must be a nonempty string; got {source_id!r}.")
        self._schema = checked_schema(schema)
        self.source_id = source_id
        self.metadata = jsontext.plain_mapping(metadata, "metadata")
        self.quota: Quota | None = None
        self.own_rank: Callable[[], int] = OwnRank()
        self._sampled = False
        self._clock_origin = time.monotonic_ns()

    def episodes(self) -> Episodes:
        raise NotImplementedError

    @property
    def trajectories(self) -> TrajectorySet:
        """The episodes as a dataset, in the order of the source's rows."""
        raise NotImplementedError

    @property
    def pipeline(self) -> Pipeline:
        """What gives ``obs`` and ``actions`` from ``trajectories``."""
        data = self.trajectories
        names = [name for name in data.fields if bare_name(name).split(".")[0] in ("obs", "actions")]
        return context_pipeline(data, {name: name for name in names})

    def _data_digest(self) -> str:
        raise NotImplementedError

    @property
    def schema(self) -> Json:
        """A copy of the schema."""
        return jsontext.plain_mapping(self._schema, "schema")

    @property
    def step_flags(self) -> SourceFlags:
        return self.episodes().step_flags

    def sample_context(
        self, batch_size: int, spec: SequenceSpecCfg, *, generator: torch.Generator | None = None
    ) -> TensorDict:
        """An owned TensorDict ``[B, H + F - 1]``, with each anchor at position ``H - 1``.

        ``valid`` marks the real slots and ``loss_mask`` the real ones from the anchor on. Padding is -1 in
        IDs and times, and zero elsewhere. In a process group, ranks that seed alike draw different contexts.

        Raises:
            DataUnavailableError: No step is eligible.
            DataBudgetExhaustedError: The quota cannot pay for the whole batch.
        """
        size, episodes = arguments.integer("batch_size", batch_size, 1), self.episodes()
        runs = episodes.step_flags.runs(checked_spec(spec))
        if size * spec.slots > MAX_BATCH_SLOTS:
            raise ValueError(f"A batch may have {MAX_BATCH_SLOTS:,} slots; this has {size * spec.slots:,}.")
        if (quota := self.quota) is None:
            anchors = runs.nth(
                *EligibleEpisodes.of(runs, spec).draw(runs, size, spec.weighting, generator, self.own_rank())
            )
            batch = self._assemble(episodes, runs, anchors, spec)
        else:
            quota.check(episodes.step_flags)
            with quota.lock:
                anchors = quota.draw(runs, size, spec, generator, self.own_rank())
                batch = self._assemble(episodes, runs, anchors, spec)
                quota.charge(anchors.positions)
        self._sampled = True
        return batch

    def peek_context(self, rows: Any, anchors: Any, spec: SequenceSpecCfg) -> TensorDict:
        """What ``sample_context`` would return for these anchors. It charges nothing and draws nothing."""
        episodes = self.episodes()
        return self._assemble(
            episodes,
            episodes.step_flags.runs(checked_spec(spec)),
            eligible_anchors(episodes.step_flags, spec, rows, anchors),
            spec,
        )

    def resolve_language(self, batch: TensorDict) -> dict[str, Any]:
        """``task`` and ``subtask`` as nested lists of text, from ``metadata["language"]``. Padding is None.

        Raises:
            ValueError: The batch is from another source, whose numbers may stand for other texts.
        """
        if (ids := batch.get("frame_ids", None)) is not None:
            drawn = ids[batch["valid"]][:, :2].numpy(force=True)
            language.check_origin(drawn, self.step_flags.identities, self.source_id)
        return language.resolve_language(self.metadata.get("language"), batch)

    def configure_sampling_budget(self, budget: int, hard_limit: int) -> None:
        """Limit each episode that has a valid step to ``budget`` contexts in all, over every epoch.

        Raises:
            ValueError: ``0 < budget <= hard_limit < 2**63`` does not hold.
            RuntimeError: There is a quota already, or a batch has been drawn.
        """
        quota = Quota(self.step_flags, budget, hard_limit)
        with _CONFIGURING:
            if self.quota is not None or self._sampled:
                raise RuntimeError("A budget can be configured once, before any sampling. Make a new source.")
            self.quota = quota

    def get_sampling_budget_snapshot(self) -> Json:
        """The quota's accounts, as a dict that the caller owns."""
        counters = ("remaining_chunks", "unlocked_remaining_chunks", "total_delivered_chunks")
        snapshot: Json = {"enabled": False, "rows": [], **dict.fromkeys(counters)}
        if quota := self.quota:
            quota.check(step_flags := self.step_flags)
            with quota.lock:
                snapshot = quota.snapshot(step_flags)
        return {**snapshot, "clock_origin_monotonic_ns": self._clock_origin}

    def credit_in_group(self, spec: SequenceSpecCfg, batch_size: int) -> int | None:
        """The credit that ``spec`` can reach, for the ranks to compare. None if there is no quota."""
        step_flags, quota = self.quota_copy()
        return None if quota is None else quota.credit(step_flags.runs(spec))

    def quota_copy(self) -> tuple[SourceFlags, Quota | None]:
        """The step flags and a private copy of the quota, for views and what-if runs."""
        step_flags = self.step_flags
        if (quota := self.quota) is None:
            return step_flags, None
        quota.check(step_flags)
        with quota.lock:
            return step_flags, quota.copy(step_flags)

    def state_dict(self) -> Json:
        """The quota's credit as plain JSON, tied to this source's data."""
        snapshot = self.get_sampling_budget_snapshot()
        delivered = [[row["slot"], row["delivered"]] for row in snapshot["rows"]]
        limits = {
            "budget": snapshot.get("episode_sample_budget"),
            "hard_limit": snapshot.get("episode_sample_hard_limit"),
        }
        return {**self._identity(), **limits, "delivered": delivered}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take up saved credit. A budget that is configured already must be the saved one.

        Raises:
            ValueError: The state is malformed, or was saved with other data or another budget.
        """
        limits = {"budget": self.quota.budget, "hard_limit": self.quota.hard_limit} if self.quota else {}
        arguments.same_settings("This source", state, self._identity() | limits)
        if state.get("budget") is None:
            return
        step_flags = self.step_flags
        quota = self.quota or Quota(step_flags, state["budget"], state.get("hard_limit", 0))
        quota.check(step_flags)
        delivered = _checked_deliveries(state.get("delivered"), len(step_flags), quota.budget)
        rows = range(len(step_flags))
        remaining = [quota.budget - delivered.get(row, quota.budget) for row in rows]
        with quota.lock:
            quota.restore([row in delivered for row in rows], remaining, sum(delivered.values()))
        self.quota = quota

    def _assemble(
        self, episodes: Episodes, runs: Runs, anchors: Anchors, spec: SequenceSpecCfg
    ) -> TensorDict:
        slots = runs.slots(anchors, spec.offsets)
        batch = episodes.copy(anchors.positions, slots)
        if self.makes_frame_ids and "frame_ids" not in batch:
            ids = np.empty((len(slots), slots.width, 3), np.int64)
            identities = episodes.step_flags.identities.take(anchors.positions, axis=0)
            ids[..., 0], ids[..., 1] = identities[:, :1], identities[:, 1:]
            ids[..., 2] = slots.steps
            batch["frame_ids"] = torch.from_numpy(pad(ids, slots, "frame_ids"))
        supervised = slots.real.copy()
        supervised[:, : spec.history_length - 1] = False
        batch["valid"], batch["loss_mask"] = torch.from_numpy(slots.real), torch.from_numpy(supervised)
        return TensorDict(batch, batch_size=[len(slots), slots.width])

    def _identity(self) -> Json:
        return {
            "source_id": self.source_id,
            "schema": jsontext.digest(self._schema),
            "data": self._data_digest(),
        }


def _checked_deliveries(pairs: Any, rows: int, budget: int) -> dict[int, int]:
    try:
        delivered = {arguments.integer("row", row, 0): arguments.integer("count", n, 0) for row, n in pairs}
        if len(delivered) == len(pairs) and all(row < rows and n <= budget for row, n in delivered.items()):
            return delivered
    except (TypeError, ValueError):
        pass
    raise ValueError(
        f"The state's delivered must pair distinct rows below {rows} with counts up to {budget}."
    )
