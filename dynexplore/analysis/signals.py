"""Channels over time, ready to be drawn."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.wording import some
from dynexplore.data.catalog import Field, extra_rows
from dynexplore.data.decisions.record import Cut
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.errors import DatasetError

Channels = Mapping[str, tuple[int, ...]]
FieldChoice = str | Iterable[str] | Mapping[str, Sequence[int | str]] | None

DEFAULT_FIELDS = 3
DEFAULT_CHANNELS = 8
SAMPLED_TRAJECTORIES, SAMPLED_STEPS = 3, 2000  # What is read to see which channels move.


@dataclass(frozen=True)
class Signal:
    """Some ``channels`` of one field of one trajectory. ``values`` is ``[rows, len(channels)]``.

    Attributes:
        cuts: The trajectory's excluded steps.
        against: The name and the values, row for row, of what is drawn over it.
        first: The rows before this one have no value, as where nothing predicts them.
        worst: The step to mark as the one with the largest error.
        is_sparse: Whether a NaN only means that a step has no value, as with a score.
        chunk_starts: Where each predicted chunk begins. No line joins it to the one before.
    """

    name: str
    field: Field
    channels: tuple[int, ...]
    values: NDArray[Any]
    cuts: tuple[Cut, ...] = ()
    against: tuple[str, NDArray[np.float64]] | None = None
    first: int = 0
    worst: int | None = None
    is_sparse: bool = False
    chunk_starts: tuple[int, ...] = ()

    @property
    def labels(self) -> list[str]:
        return [self.field.label(channel) for channel in self.channels]


def plottable(fields: Mapping[str, Field]) -> list[str]:
    return [name for name, field in fields.items() if field.channels and not field.is_image]


def choose_channels(data: TrajectorySet, choice: FieldChoice = None) -> Channels:
    """Full field names with flat channel numbers, from fields, or fields with channel names or numbers."""
    if isinstance(choice, Mapping):
        named = {data.full_name(name): wanted for name, wanted in choice.items()}
        return {
            name: tuple(channel_number(name, data.fields[name], c) for c in named[name]) for name in named
        }
    names = data.full_names(choice)
    if choice is None:  # Whoever attached a score wants to see it.
        scores = data.score_fields[-1:]
        names = [*scores, *_default_fields({name: data.fields[name] for name in names})][:DEFAULT_FIELDS]
    return {name: tuple(range(min(data.fields[name].channels, DEFAULT_CHANNELS))) for name in names}


def moving_channels(data: TrajectorySet, choice: Iterable[str] | None = None) -> Channels:
    """Like ``choose_channels``, but with channels that move and are no clocks, as a few trajectories show them.

    If no fields are given, one in which nothing moves gives way to the next.
    """
    chosen = choose_channels(data, choice)
    others = [name for name in plottable(data.fields) if data.fields[name].is_measured and name not in chosen]
    moving: dict[str, tuple[int, ...]] = {}
    for name in [*chosen, *(others[:DEFAULT_FIELDS] if choice is None else ())]:
        if len(moving) < len(chosen) and (found := _moving(data, name)[:DEFAULT_CHANNELS]):
            moving[name] = found
    return (moving or chosen) if choice is None else {**chosen, **moving}


def _moving(data: TrajectorySet, name: str) -> tuple[int, ...]:
    field = data.fields[name]
    moves = np.full(field.channels, name in data.score_fields)
    for id in data.ids[:: max(1, len(data) // SAMPLED_TRAJECTORIES)][:SAMPLED_TRAJECTORIES]:
        # Whoever draws the field reports any damage.
        with suppress(DatasetError), np.errstate(invalid="ignore", over="ignore"):
            rows = data.read(id, name, 0, min(field.block_rows, SAMPLED_STEPS))
            changes = np.diff(rows.reshape(len(rows), field.channels).astype(np.float64), axis=0)
            # A constant and a clock both change by the same amount at every step.
            moves |= ~np.isclose(changes, changes[:1], rtol=0.01, atol=0).all(axis=0)
    return tuple(np.flatnonzero(moves).tolist())


def channel_number(name: str, field: Field, channel: int | str) -> int:
    if isinstance(channel, str) and channel in (field.names or ()):
        return (field.names or ()).index(channel)
    if not isinstance(channel, str) and 0 <= channel < field.channels:
        return int(channel)
    raise KeyError(f"{name} has no channel {channel!r}; it has {some(field.names or range(field.channels))}.")


def read_signals(data: TrajectorySet, id: str, channels: Channels) -> list[Signal]:
    """Reads block by block, so that only the chosen channels are ever held whole."""
    signals = []
    for name, chosen in channels.items():
        if chosen:
            field, rows = data.fields[name], data.length_of(id) + extra_rows(name)
            blocks = (data.read(id, name, *bounds) for bounds in field.blocks(rows))
            values = np.concatenate([block.reshape(len(block), -1)[:, list(chosen)] for block in blocks])
            cuts = data.decisions.cuts.get(id, ())
            signals.append(Signal(name, field, chosen, values, cuts, is_sparse=name in data.score_fields))
    return signals


def bucket_starts(rows: int, buckets: int) -> NDArray[np.int64]:
    """The first row of each of at most ``buckets`` nearly equal stretches that cover ``rows`` rows."""
    buckets = min(rows, buckets)
    return np.arange(buckets) * rows // max(buckets, 1)


def envelope(values: NDArray[Any], buckets: int) -> tuple[NDArray[Any], NDArray[np.float64]]:
    """Rows and values ``[N, C]`` that draw like ``values`` on ``buckets`` pixels: every extreme is kept.

    Non-finite values become gaps.
    """
    values = values.astype(np.float64)
    values[np.isinf(values)] = np.nan
    if len(values) <= 2 * buckets:
        return np.arange(len(values)), values
    starts = bucket_starts(len(values), buckets)
    extremes = np.stack([np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)], axis=1)
    middles = (starts + np.append(starts[1:], len(values)) - 1) / 2
    return np.repeat(middles, 2), extremes.reshape(-1, values.shape[1])


def _default_fields(fields: Mapping[str, Field]) -> list[str]:
    """The fields to draw by default: a state, an action, and then other measurements, floats first."""
    names = plottable(fields)
    usual = [next((n for n in names if fields[n].role == role), None) for role in ("state", "action")]
    rest = sorted(
        (name for name in names if fields[name].is_measured), key=lambda n: fields[n].dtype.kind != "f"
    )
    return list(dict.fromkeys(name for name in [*usual, *(rest or names)] if name))[:DEFAULT_FIELDS]
