"""Samples: one sample per usable step, with the slots that each key asks for."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch

from dynexplore._base import arguments
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count, some
from dynexplore.data.slots import Indices, Slots
from dynexplore.data.step_columns import column_name
from dynexplore.data.texts import StepTexts
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset
from dynexplore.sampling.batched import Transform
from dynexplore.sampling.damage import warn_of_losses
from dynexplore.sampling.fetch.cache import DEFAULT_CACHE, Cache
from dynexplore.sampling.fetch.uploads import on_device, uploaded
from dynexplore.sampling.keys import Key, fields_of, resolve
from dynexplore.sampling.loading.given_weights import at_anchors
from dynexplore.sampling.normalize.fitting import KeyStatistics, fit_normalizer, reuse_normalizer
from dynexplore.sampling.normalize.normalizer import Normalizer
from dynexplore.sampling.normalize.statistics import Statistics, channel_labels
from dynexplore.sampling.pipeline import Pipeline, Tensors
from dynexplore.sampling.plan.flags import BREAKS, StepFlags, read_step_flags
from dynexplore.sampling.plan.index import ChosenIndex, Plan, SampleIndex
from dynexplore.sampling.plan.reasons import explain, stale_at
from dynexplore.sampling.plan.runs import Anchors
from dynexplore.sampling.sampler import Sampler
from dynexplore.sampling.takes import MAX_OFFSET, Take

if TYPE_CHECKING:
    import pandas as pd


class Samples(Sampler):
    """A sample for every usable step of one split, in order of trajectory and step. A map-style Dataset.

    A batch is a dict. It has each key as ``[B, W, ...]``; ``"mask"``, a dict of bool ``[B, W]`` per key that is
    true for real slots; ``"trajectory_id"``, a list; ``"step"``, the anchors as int64 ``[B]``; ``"sample"``, the
    indices; and ``"task"``, a list of texts, where the dataset has any. No slot reaches past its anchor's run.

    Args:
        data: A path or a TrajectorySet.
        takes: Maps each key to a ``Take``, or to offsets alone where the key is a field's name.
        split: ``"train"``, ``"validation"``, ``"test"``, or None for every trajectory.
        margin: Drop this many anchors from the start, and from the end, of each run.
        where, stride: Keep only the anchors where this field is true, and only every nth of each run. No run ends.
        transform: Gets each batch, and may return anything. An item is made from a batch of one.
        augment: Gets each batch of the train split last, on the loader's device.
        cache: Where rows are kept once read, or None to read them every time.
        normalizer: Use these statistics. By default they come from the usable steps of the train split.
        nan: ``"error"``, or ``"keep"`` to let NaNs and infinities through.
        breaks: The fields that end a run, where the dataset has them.

    Attributes:
        data: The whole set that was given.
        trajectories: The part of it that is in ``split``.
        takes: Each key's Take.
    """

    reserved: ClassVar[Collection[str]] = (
        "mask",
        "trajectory_id",
        "step",
        "sample",
        "task",
        "dataset",
        "channel_mask",
    )

    def __init__(
        self,
        data: DatasetLike,
        takes: Mapping[str, Take | int | Sequence[int]],
        *,
        split: str | None = "train",
        margin: tuple[int, int] = (0, 0),
        transform: Transform | None = None,
        cache: Cache | None = DEFAULT_CACHE,
        normalizer: Normalizer | None = None,
        nan: str = "error",
        breaks: Collection[str] = BREAKS,
        where: str | None = None,
        stride: int = 1,
        augment: Transform | None = None,
    ) -> None:
        arguments.optional_function("transform", transform)
        arguments.optional_function("augment", augment)
        self.split, self.margin, self.transform, self.nan = split, _checked_margin(margin), transform, nan
        if not isinstance(breaks, Collection):
            raise TypeError(f"breaks must list some of {BREAKS}, or be () for none; got {breaks!r}.")
        self.breaks = (breaks,) if isinstance(breaks, str) else tuple(breaks)
        self.data = open_dataset(data)
        self.trajectories = self.data.select(split=split)
        self.keys = self._keys(takes)
        self.takes = {name: key.take for name, key in self.keys.items()}
        warn_of_losses(self.data)
        self.step_flags = self._step_flags()
        self.runs = self.step_flags.runs()
        self.sample_index = SampleIndex(self.runs, *self._anchor_range())
        if not len(self):
            raise ValueError(f"There are no samples: {self._why_empty()}")
        if arguments.integer("stride", stride, 1) > 1 or where is not None:
            self.sample_index = ChosenIndex(self.sample_index, self._kept_by(where, stride))
        self.is_for_training = set(self.trajectories.splits) == {"train"}
        self.augment = augment if self.is_for_training else None
        self.pipeline = Pipeline(
            self.trajectories, self.keys, cache, used=self.sample_index.counts > 0, nan=nan
        )
        self.pipeline.normalizer = (
            self._fitted() if normalizer is None else reuse_normalizer(normalizer, self.keys)
        )
        self._ids, self.tasks = np.array(self.trajectories.ids, object), StepTexts(self.trajectories)

    def __repr__(self) -> str:
        keys = [f"{name} {list(self.shape_of(name))}" for name in self.keys]
        return f"<{type(self).__name__} {self.data.name!r}: {self.summary()}; {some(keys)}>"

    @property
    def normalizer(self) -> Normalizer:
        """Does to each key what the loader does, and undoes it, also on a robot."""
        return self.pipeline.normalizer

    def summary(self) -> str:
        """How many samples there are, from how many trajectories."""
        noun = f"{self.split} trajectory" if self.split else "trajectory"
        text = f"{count(len(self), 'sample')} from {count(len(self.trajectories), noun)}"
        unused = np.count_nonzero(self.sample_index.counts == 0)
        return f"{text}, {unused:,} of which give none" if unused else text

    def shape_of(self, key: str) -> tuple[int, ...]:
        """The shape of one sample's ``key``."""
        resolved = self.keys[key]
        return (
            (len(resolved.offsets), *resolved.form.shape) if resolved.has_slot_axis else resolved.form.shape
        )

    def plan(self, indices: Any) -> Plan:
        """The anchors at ``indices``, and the rows in each key's slots. It reads no data."""
        anchors = self.sample_index.anchors(indices := self._checked(indices))
        return Plan(anchors, self._slots(anchors), indices)

    @property
    def paths(self) -> dict[str, tuple[str, ...]] | None:
        """The nested names under which a batch holds each key. None if a preset arranges it as another tool does."""
        return {name: (name,) for name in self.keys} if type(self)._arrange is Samples._arrange else None

    def statistics_of_keys(self, split: str | None, names: Iterable[str] | None) -> Statistics:
        """What ``dx.statistics(samples)`` gives."""
        if split != "train":
            raise ValueError("The statistics of samples are those of the train split. Leave split out.")
        names = list(self.keys) if names is None else arguments.names("fields", names)
        for name in names:
            arguments.one_of("Each of fields", name, self.keys)
        keys = {name: self.keys[name] for name in names}
        in_train = KeyStatistics(self.data, keys, self.breaks, for_scaling=False)
        described = {name: in_train.of(key) for name, key in keys.items()}

        def labels(name: str) -> list[str]:
            key, size = keys[name], described[name].count.size
            slots = [f"{offset:+}: " for offset in key.offsets] if key.take.per_slot else [""]
            own = channel_labels(key.form, size // len(slots), by_colour=key.is_picture)
            return [slot + label for slot in slots for label in own]

        return Statistics(in_train.train, split, described, labels, fields_of(keys))

    def explain(self, index: int) -> "pd.DataFrame":
        """A row per key and slot: ``key``, ``slot``, ``offset``, ``step``, ``valid``, ``reason``, ``blocked_at``.

        ``step`` is the one that the slot holds, and is missing where it holds a number as padding. ``reason``
        is ``real``, or says what ended the run, at the step ``blocked_at``. If that is a ``time_gap``, a column
        ``gap`` has the jump of the timestamp. If it is ``stale``, ``topic`` and ``age`` say which message is too old.
        """
        return explain(self, index)

    def arrange(self, values: Tensors, plan: Plan) -> Any:
        return self._arrange(*self.without_bare_axes(values, plan), plan)

    def without_bare_axes(self, values: Tensors, plan: Plan) -> tuple[Tensors, Tensors]:
        """Each key's values and its mask. With a bare offset, both lose their axis of slots."""
        kept, masks = {}, {}
        for name, tensor in values.items():
            mask, has_slot_axis = self.pipeline.mask(plan, name), self.keys[name].has_slot_axis
            kept[name], masks[name] = (tensor, mask) if has_slot_axis else (tensor[:, 0], mask[:, 0])
        return kept, masks

    def settings(self) -> Json:
        flags = [name for key in self.breaks if (name := column_name(self.data, key))]
        return {
            "fingerprint": self.trajectories.fingerprint_of([*fields_of(self.keys), *flags]),
            "split": self.split,
            "takes": {name: key.settings() for name, key in self.keys.items()},
            "margin": list(self.margin),
            "samples": len(self),
            **({"anchors": self.sample_index.digest()} if isinstance(self.sample_index, ChosenIndex) else {}),
            "kind": type(self).__name__,
            "statistics": self.normalizer.digest(),
        }

    # The presets override these six.

    def _keys(self, takes: Any) -> dict[str, Key]:
        return _resolved(self.trajectories, takes, self.reserved)

    def _step_flags(self) -> StepFlags:
        return read_step_flags(self.trajectories, self.breaks, fields=fields_of(self.keys))

    def _anchor_range(self) -> tuple[Indices, Indices]:
        """The first and the last anchor of each run."""
        return self.runs.first + self.margin[0], self.runs.last - self.margin[1]

    def _slots(self, anchors: Anchors) -> dict[str, Slots]:
        """Keys with the same offsets share one ``Slots``, so that its rows and mask are worked out once."""
        slots = {
            (offsets, is_state): self.runs.slots(anchors, offsets, of_state=is_state)
            for offsets, is_state in {(key.offsets, key.is_state) for key in self.keys.values()}
        }
        return {name: slots[key.offsets, key.is_state] for name, key in self.keys.items()}

    def _fitted(self) -> Normalizer:
        return fit_normalizer(self.data, self.keys, self.breaks)

    def _arrange(self, values: Tensors, masks: Tensors, plan: Plan) -> Any:
        """The batch, from each key's values and mask."""
        positions, steps = plan.anchors.positions, plan.anchors.steps
        batch = {
            **values,
            "mask": masks,
            "trajectory_id": self._ids[positions].tolist(),
            "step": torch.from_numpy(steps) if self.device.type == "cpu" else self._anchors_on_device(plan),
            "sample": on_device(np.asarray(plan.indices), self.device),
        }
        return batch | {"task": self.tasks.at(positions, steps)} if self.tasks.exist else batch

    def _anchors_on_device(self, plan: Plan) -> torch.Tensor:
        """They were uploaded with the slots, so this needs no further copy from the CPU."""
        slots = next(iter(plan.slots.values()))
        return uploaded(plan.anchors.positions, slots, self.device).anchors.clone()

    def _kept_by(self, where: str | None, stride: int) -> Indices:
        anchors = self.anchors
        firsts = anchors.runs.searchsorted(anchors.runs)
        is_kept = (np.arange(len(anchors)) - firsts) % stride == 0
        if where is not None:
            flags = at_anchors(self.trajectories, where, anchors, "where")
            if not np.isin(flags, (0, 1)).all():
                raise ValueError(
                    f"where needs a field of true and false, but {where} has {flags[~np.isin(flags, (0, 1))][0]}. "
                    "Attach one with data.with_fields, or use samples.select."
                )
            if not (is_kept := is_kept & (flags != 0)).any():
                raise ValueError(f"There are no samples: {where} is false at every anchor.")
        return np.flatnonzero(is_kept)

    def _why_empty(self) -> str:
        if not len(self.trajectories):
            if not len(self.data):
                return f"{self.data.name} has no trajectories."
            return (
                f"{self.split} has no trajectory (the dataset has {self.data.split_counts()}). "
                "Pass split=None for all of them, or make other splits with data.resplit(...)."
            )
        if (stale := self.step_flags.columns.get("stale")) is not None and stale.all():
            return (
                f"every step is stale. At the first, {stale_at(self, 0, 0)}. Take fewer fields, or name a topic "
                "that publishes only on change in open_dataset(on_change=...)."
            )
        if not len(self.runs):
            return "no step is usable, going by the fields valid and continuity_id. To ignore them, pass breaks=()."
        longest = count(int((self.runs.last - self.runs.first).max()) + 1, "step")
        return f"the longest run has {longest}, which leaves no anchor. Ask for a smaller margin or more padding."


def _resolved(data: TrajectorySet, takes: Any, reserved: Collection[str]) -> dict[str, Key]:
    if not isinstance(takes, Mapping) or not takes:
        example = "{'action': range(16), 'image': dx.Take('camera', [-1, 0])}"
        raise (ValueError if isinstance(takes, Mapping) else TypeError)(
            f"takes must map at least one key to a Take or to offsets, as in {example}; got {takes!r}."
        )
    keys = {}
    for name, take in takes.items():
        if not isinstance(name, str):
            raise TypeError(f"Each key of takes must be a string; got {name!r}.")
        if name in reserved:
            raise ValueError(
                f"A batch has its own {name!r}. Use another key, as in {{'my_{name}': dx.Take({name!r})}}."
            )
        if isinstance(take, str):
            raise TypeError(f"key {name!r}: {take!r} is not a list of offsets. Write dx.Take({take!r}).")
        try:
            keys[name] = resolve(data, take if isinstance(take, Take) else Take(name, take), name)
        except (KeyError, TypeError, ValueError) as error:
            raise type(error)(f"key {name!r}: {error.args[0]}") from None
    return keys


def _checked_margin(margin: Any) -> tuple[int, int]:
    if not isinstance(margin, Sequence) or len(margin) != 2:
        raise ValueError(f"margin must be two numbers of anchors, such as (1, 15); got {margin!r}.")
    before, after = (min(arguments.integer("Each side of margin", side, 0), MAX_OFFSET) for side in margin)
    return before, after
