"""One signal over another: a model's output over the truth, or one trajectory over another."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dynexplore._base.progress import ticking
from dynexplore.analysis.chunks import is_chunked, read_chunks
from dynexplore.analysis.reading import usable_rows, usable_steps
from dynexplore.analysis.signals import DEFAULT_CHANNELS, Channels, Signal, read_signals
from dynexplore.data.catalog import bare_name, extra_rows
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset


class Versus(NamedTuple):
    """Another trajectory, whose step ``t + shift`` is drawn over step ``t``."""

    id: str
    shift: int = 0


def checked_overlay(data: TrajectorySet, overlay: Mapping[str, str] | None) -> dict[str, str]:
    """The overlay under full names. Both fields of a pair need the same channels, in a row or in a chunk."""
    if not isinstance(overlay, Mapping | None):
        raise TypeError(
            f"overlay maps a field to the one drawn over it, as in {{'qd': 'qd_pred'}}; got {overlay!r}."
        )
    pairs = {data.full_name(truth): data.full_name(other) for truth, other in (overlay or {}).items()}
    for truth, other in pairs.items():
        a, b = data.fields[truth], data.fields[other]
        if (a.channels != b.channels and not is_chunked(data, truth, other)) or a.is_image or not a.channels:
            raise ValueError(
                f"An overlay needs two signals with the same channels, but a row of {truth} is {a.shape} "
                f"and a row of {other} is {b.shape}. A chunk of predictions has one more axis, in front."
            )
    return pairs


def overlaid_signals(
    data: TrajectorySet, id: str, channels: Channels, overlay: Mapping[str, str], versus: Versus | None
) -> list[Signal]:
    """The chosen signals. Each that has something drawn over it is followed by the difference."""
    signals = []
    for signal in read_signals(data, id, channels):
        if versus is None and signal.name not in overlay:
            signals.append(signal)
            continue
        if versus is None and is_chunked(data, signal.name, overlay[signal.name]):
            signals += _with_chunks(data, id, signal, overlay)
            continue
        other, shift = versus or (id, 0)
        field = signal.name if versus else overlay[signal.name]
        [read] = read_signals(data, other, {field: signal.channels})
        values = _aligned(read.values, len(signal.values), shift)
        label = f"trajectory {other}" if versus else bare_name(field)
        with np.errstate(invalid="ignore"):
            difference = (values - signal.values)[: max(0, len(read.values) - shift)]
        first = int(np.isnan(values).all(axis=1).argmin())
        signals += [
            dataclasses.replace(signal, against=(label, values)),
            dataclasses.replace(
                signal, name=f"{label} minus {bare_name(signal.name)}", values=difference, first=first
            ),
        ]
    return signals


def worst_place(data: TrajectorySet, id: str, pairs: Mapping[str, str]) -> tuple[int | None, Channels]:
    """The step with the largest error, and the channels of each true field that are furthest off there."""
    step, channels = _worst_step(data, id, pairs), {}
    for truth, other in pairs.items():
        order = np.argsort(-_channel_squares(data, id, truth, other)[step or 0], kind="stable")
        channels[truth] = tuple(sorted(order[:DEFAULT_CHANNELS].tolist()))
    return step, channels


def prediction_errors(
    data: DatasetLike, overlay: Mapping[str, str], *, progress: bool | Callable[[float], object] = True
) -> pd.DataFrame:
    """How far each trajectory's predictions are from the truth, as in ``{"qd": "qd_pred"}``. Indexed by ID.

    Row t of a prediction is compared with row t of the truth, a state's final row too. A step's error is the
    root mean square over all channels. The columns are ``error``, the same over all steps; ``worst_error``; and
    ``worst_step``. Steps that are excluded or not valid do not count, nor do those whose prediction is NaN.

    A prediction whose row is ``[H, C]``, where the truth's is ``[C]``, is a chunk. Its slot h at step t is compared
    with the truth at t + h, if that is in the same run, and the step's error is over those slots too.
    """
    data = open_dataset(data)
    if not (pairs := checked_overlay(data, overlay)):
        raise ValueError("overlay is empty. Name a field and its prediction, as in {'qd': 'qd_pred'}.")
    rows: list[tuple[float, float, int | None]] = []
    with ticking(progress, "Comparing", len(data)) as tick:
        for id in data.ids:
            squares = _squared_errors(data, id, pairs)
            if np.isnan(squares).all():
                rows.append((np.nan, np.nan, None))
            else:
                rows.append(
                    (np.nanmean(squares) ** 0.5, np.nanmax(squares) ** 0.5, int(np.nanargmax(squares)))
                )
            tick()
    table = pd.DataFrame(rows, pd.Index(data.ids, name="id"), ["error", "worst_error", "worst_step"])
    return table.astype({"error": float, "worst_error": float, "worst_step": "Int64"})


def _squared_errors(data: TrajectorySet, id: str, pairs: Mapping[str, str]) -> NDArray[np.float64]:
    """``[T + 1]``: the mean over all channels, or NaN at a step that does not count.

    Only states have the final row. It counts if the last step, which leads to it, does.
    """
    by_pair = [_channel_squares(data, id, *pair) for pair in pairs.items()]
    squares: NDArray[np.float64] = np.concatenate(by_pair, axis=1).mean(axis=1)
    if final := [own[-1] for own in by_pair if not np.isnan(own[-1]).all()]:
        squares[-1] = np.concatenate(final).mean()
    squares[~usable_rows(usable_steps(data, id), 0, len(squares))] = np.nan
    return squares


def _channel_squares(data: TrajectorySet, id: str, truth: str, other: str) -> NDArray[np.float64]:
    """``[T + 1, C]``: each channel's squared error, or NaN without a row. For a chunk, the mean over its slots."""
    squares = np.full((data.length_of(id) + 1, data.fields[truth].channels), np.nan)
    if is_chunked(data, truth, other):
        squares[:-1] = read_chunks(data, id, truth, other).squares()
        return squares
    rows = data.length_of(id) + min(extra_rows(truth), extra_rows(other))
    real, predicted = (data.read(id, name, 0, rows).reshape(rows, -1) for name in (truth, other))
    with np.errstate(invalid="ignore", over="ignore"):
        squares[:rows] = np.square(predicted.astype(float) - real)
    return squares


def _worst_step(data: TrajectorySet, id: str, pairs: Mapping[str, str]) -> int | None:
    squares = _squared_errors(data, id, pairs)
    return None if np.isnan(squares).all() else int(np.nanargmax(squares))


def _with_chunks(data: TrajectorySet, id: str, signal: Signal, overlay: Mapping[str, str]) -> list[Signal]:
    """The signal under chunks that are laid end to end, and their difference from it."""
    other = overlay[signal.name]
    rows, starts = read_chunks(data, id, signal.name, other).end_to_end(_worst_step(data, id, overlay))
    values, label = rows[:, list(signal.channels)], bare_name(other)
    signal = dataclasses.replace(signal, chunk_starts=starts)
    with np.errstate(invalid="ignore"):
        difference = values - signal.values
    return [
        dataclasses.replace(signal, against=(f"chunks of {label}", values)),
        dataclasses.replace(
            signal, name=f"{label} minus {bare_name(signal.name)}", values=difference, is_sparse=True
        ),
    ]


def _aligned(values: NDArray[np.generic], rows: int, shift: int) -> NDArray[np.float64]:
    """Rows ``shift`` to ``shift + rows`` of ``values``, with NaN where there are none."""
    wanted = np.arange(rows) + shift
    exists = (wanted >= 0) & (wanted < len(values))
    aligned = np.full((rows, values.shape[1]), np.nan)
    aligned[exists] = values[wanted[exists]]
    return aligned
