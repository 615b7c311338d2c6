"""Per-channel statistics of one split, for normalising."""

import dataclasses
import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tqdm.auto import tqdm

from dynexplore._base.wording import count
from dynexplore.data.catalog import Field, bare_name, extra_rows
from dynexplore.data.meaning import colour_axis
from dynexplore.data.parallel import map_pictures
from dynexplore.data.reader import Piece
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset
from dynexplore.sampling.plan.flags import read_step_flags

if TYPE_CHECKING:
    import pandas as pd

EXACT_VALUES = 32_000_000  # Of one field, held for its quantiles.
CHUNK_VALUES = 1 << 21
SIDE_BY_SIDE = 64
QUANTILES = (0.01, 0.5, 0.99)


@dataclass(frozen=True, eq=False)
class FieldStatistics:
    """Each array has the shape of a row or, for a camera, one entry per colour. ``std`` is the population's.

    Attributes:
        count: The finite values, which are the only ones that count.
        rank_error: 0 if the quantiles are exact. Otherwise they come from a random sample of the rows, and
            each is the true quantile of a share that is off by less than this, but for a chance of 1e-9.
    """

    count: NDArray[np.int64]
    mean: NDArray[np.float64]
    std: NDArray[np.float64]
    min: NDArray[np.float64]
    max: NDArray[np.float64]
    q01: NDArray[np.float64]
    q50: NDArray[np.float64]
    q99: NDArray[np.float64]
    rank_error: float


class Statistics(Mapping[str, FieldStatistics]):
    """Maps each field's full name, or each key of some samples, to its statistics.

    Attributes:
        dataset, split, fingerprint: Where they came from. The fingerprint is of the fields read, in that split.
    """

    def __init__(
        self,
        data: TrajectorySet,
        split: str | None,
        fields: Mapping[str, FieldStatistics],
        labels: Callable[[str], Sequence[str]],
        read: Iterable[str],
    ) -> None:
        self._data, self._fields, self._labels = data, fields, labels
        self.dataset, self.split = str(data.path or data.name), split
        self.fingerprint = data.fingerprint_of(read)

    def __getitem__(self, field: str) -> FieldStatistics:
        return self._fields[field if field in self._fields else self._data.full_name(field)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return f"<Statistics of {count(len(self), 'field')} in {self.split or 'every split'} of {self._data.name!r}>"

    def table(self) -> "pd.DataFrame":
        """A row per field and channel."""
        import pandas as pd

        parts = {}
        for name, summary in self._fields.items():
            columns, labels = dataclasses.asdict(summary), list(self._labels(name))
            parts[name] = pd.DataFrame(
                {key: np.ravel(v) for key, v in columns.items() if key != "rank_error"}, labels
            )
        return pd.concat(parts, names=["field", "channel"]) if parts else pd.DataFrame()

    def to_json(self) -> str:
        """A channel without a finite value has null statistics."""
        fields = {
            name: {key: _with_nulls(v) for key, v in dataclasses.asdict(summary).items()}
            for name, summary in self._fields.items()
        }
        return json.dumps(
            {"dataset": self.dataset, "split": self.split, "fingerprint": self.fingerprint, "fields": fields}
        )


@runtime_checkable
class HasKeys(Protocol):
    """Samples, which measure their own keys."""

    def statistics_of_keys(self, split: str | None, names: Iterable[str] | None) -> Statistics: ...


def channel_labels(form: Field, size: int, *, by_colour: bool) -> list[str]:
    return [f"colour {channel}" if by_colour else form.label(channel) for channel in range(size)]


def statistics(
    data: DatasetLike | HasKeys,
    *,
    split: str | None = "train",
    fields: Iterable[str] | None = None,
    progress: bool = True,
) -> Statistics:
    """Count, mean, deviation, range and quantiles per channel, over all rows of ``split`` together.

    Only usable steps count: not those that ``valid`` masks, or a negative ``continuity_id``. A constant
    channel has a deviation of exactly 0. Quantiles are exact for pictures of bytes, and otherwise up to
    32 million values a field. ``progress`` shows a bar for each field that takes a while.

    Given ``Samples``, it measures each key as it reaches the normalizer: after its operations, in the train split.
    """
    if isinstance(data, HasKeys):
        return data.statistics_of_keys(split, fields)
    data = open_dataset(data).select(split=split)
    if not len(data):
        raise ValueError(f"{data.name} has no trajectory in {split or 'any split'}, so it has no statistics.")
    names = data.full_names(fields)
    step_flags = read_step_flags(data, ("valid", "continuity_id"), fields=names)
    described = {
        name: describe(
            data,
            name,
            step_flags.usable_rows(name),
            by_colour=data.fields[name].is_image,
            progress=progress,
        )
        for name in names
        if data.fields[name].channels
    }
    forms = data.fields

    def labels(name: str) -> list[str]:
        return channel_labels(forms[name], described[name].count.size, by_colour=forms[name].is_image)

    return Statistics(data, split, described, labels, described)


def rounding_noise(low: NDArray[Any], high: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[np.float64]:
    """How far each channel of a field with this range can wander by rounding alone.

    A zero that comes out of a calculation, such as a quaternion's, has the noise of the numbers beside it.
    """
    if dtype.kind != "f":
        return np.zeros(np.shape(low))
    sizes = np.nan_to_num(np.fmax(np.abs(low), np.abs(high)), posinf=0).astype(float)
    precision = float(min(np.finfo(dtype).eps, np.finfo(np.float32).eps))
    return np.asarray(precision * np.maximum(4 * sizes, 64 * min(1, sizes.max(initial=0))))


def _with_nulls(values: Any) -> Any:
    plain = np.array(values, object)
    plain[~np.isfinite(values)] = None
    return plain.tolist()


def describe(
    data: TrajectorySet,
    name: str,
    usable: NDArray[np.bool_],
    *,
    by_colour: bool,
    progress: bool = True,
    with_quantiles: bool = True,
) -> FieldStatistics:
    """The statistics of a field's ``usable`` rows: per channel or, for pictures, ``by_colour``.

    Quantiles take the most time and memory. Without them, they may be NaN.
    """
    field = data.fields[name]
    shape = _colour_shape(field) if by_colour else field.shape
    if by_colour and field.dtype == np.uint8 and usable.any():
        return _from_histograms(_count_levels(data, name, usable, progress), shape)
    blocks = _usable_blocks(data, name, usable, by_colour, progress)
    total = int((data.lengths + extra_rows(name)).sum()) * field.channels
    return summarise(blocks, shape, field.dtype, total, with_quantiles=with_quantiles)


def summarise(
    blocks: Iterable[NDArray[Any]],
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    total: int,
    *,
    with_quantiles: bool = True,
) -> FieldStatistics:
    """The statistics of blocks whose last axes are ``shape``, and that hold at most ``total`` values."""
    share = min(1, EXACT_VALUES / total)
    number, mean, squares = (np.zeros(math.prod(shape)) for _ in range(3))
    low, high = np.full_like(mean, np.nan), np.full_like(mean, np.nan)
    exact_type = np.result_type(dtype, np.float32)
    kept, random = [np.empty((len(mean), 0), exact_type)], np.random.default_rng(0)
    for rows in _chunks(blocks, len(mean), exact_type):
        # A saved loader state has a digest of these sums, so the order of their terms must stay as it is.
        finite = np.isfinite(rows)
        if finite.all():
            counted, where = np.full(len(mean), len(rows)), True
        else:
            counted, where, rows[~finite] = finite.sum(axis=0), finite, np.nan
        chunk = rows.astype(np.float64)
        own_mean = chunk.sum(axis=0, where=where) / np.maximum(counted, 1)
        # Chunks are merged by their means and squared deviations, which cannot cancel as raw sums do.
        shift, weight = own_mean - mean, counted / np.maximum(number + counted, 1)
        chunk -= own_mean
        squares += np.square(chunk, out=chunk).sum(axis=0, where=where) + shift**2 * number * weight
        mean, number = mean + shift * weight, number + counted
        low, high = np.fmin(low, _extremes(np.fmin, rows)), np.fmax(high, _extremes(np.fmax, rows))
        if with_quantiles:
            kept.append(
                (rows if share == 1 else rows.compress(random.random(len(rows)) < share, axis=0)).T.copy()
            )
    quantiles = _quantiles(kept)
    sampled = max(1, share * number[number > 0].min(initial=math.inf))
    # The Dvoretzky-Kiefer-Wolfowitz inequality bounds how far a sample's quantiles are off.
    error = 0 if share == 1 else math.sqrt(math.log(2 / 1e-9) / (2 * sampled))
    mean, std = (
        np.where(number > 0, value, np.nan) for value in (mean, np.sqrt(squares / np.maximum(number, 1)))
    )
    is_constant = low == high  # Sums round, which would leave such a channel a tiny deviation to divide by.
    mean, std = np.where(is_constant, low, mean), np.where(is_constant, 0.0, std)
    arrays: list[Any] = [
        array.reshape(shape) for array in (number.astype(np.int64), mean, std, low, high, *quantiles)
    ]
    return FieldStatistics(*arrays, rank_error=error)  # type: ignore[misc]


def _extremes(extreme: np.ufunc, rows: NDArray[Any]) -> Any:
    """``extreme.reduce(rows)``. NumPy is slow on narrow rows, so many are first laid side by side."""
    width = rows.shape[1]
    if width > SIDE_BY_SIDE:
        return extreme.reduce(rows.astype(np.float64))
    joined = len(rows) - len(rows) % SIDE_BY_SIDE
    wide = extreme.reduce(rows[:joined].reshape(-1, SIDE_BY_SIDE * width), initial=np.nan)
    found = extreme.reduce(np.concatenate([wide.reshape(-1, width), rows[joined:]]))
    at_zero = rows[:, found == 0]
    # Whether 0.0 or -0.0 wins depends on the order, and a saved loader state has a digest that tells them apart.
    if np.signbit(at_zero[at_zero == 0]).any():
        return extreme.reduce(rows.astype(np.float64))
    return found


def _quantiles(chunks: list[NDArray[Any]]) -> NDArray[np.float64]:
    """``np.nanquantile`` over chunks of ``[channel, row]``, as ``[3, channel]``. Sorting gives it much sooner.

    A few channels at a time bound the memory.
    """
    rows, channels = sum(chunk.shape[1] for chunk in chunks), len(chunks[0])
    quantiles, stride = np.full((channels, 3), np.nan), max(1, CHUNK_VALUES // max(1, rows))
    for first in range(0, channels if rows else 0, stride):
        values = np.concatenate([chunk[first : first + stride] for chunk in chunks], axis=1)
        values.sort()  # NaNs go last.
        lasts = np.maximum(rows - 1 - np.count_nonzero(np.isnan(values), axis=1, keepdims=True), 0)
        ranks = lasts * np.array(QUANTILES)
        below, above = (
            np.take_along_axis(values, rounded(ranks).astype(int), axis=1).astype(np.float64)
            for rounded in (np.floor, np.ceil)
        )
        gap, part = above - below, ranks % 1
        quantiles[first : first + stride] = np.where(part < 0.5, below + gap * part, above - gap * (1 - part))
    return quantiles.T


def _colour_shape(field: Field) -> tuple[int, ...]:
    return () if (axis := colour_axis(field.shape)) is None else (field.shape[axis],)


def _count_levels(
    data: TrajectorySet, name: str, usable: NDArray[np.bool_], progress: bool
) -> NDArray[np.int64]:
    """``[colour, 256]``: how often each level occurs in the usable pictures."""
    items, ends = [], np.cumsum(data.lengths + extra_rows(name))
    for trajectory, own in zip(data.rows.tolist(), np.split(usable, ends[:-1]), strict=True):
        if edges := np.flatnonzero(np.diff(own, prepend=False, append=False)).reshape(-1, 2).tolist():
            items.append([Piece(trajectory, name, start, stop) for start, stop in edges])
    counts = np.zeros((math.prod(_colour_shape(data.fields[name])), 256), np.int64)
    with _bar(name, int(usable.sum()), progress) as bar:
        for rows, own_counts in itertools.chain.from_iterable(map_pictures(data.reader, items, _levels_of)):
            counts += own_counts
            bar.update(rows)
    return counts


def _levels_of(block: NDArray[np.uint8]) -> tuple[int, NDArray[np.int64]]:
    pictures = np.moveaxis(block, 1, 3) if colour_axis(block.shape[1:]) == 0 else block
    pictures = pictures[..., 0] if pictures.shape[3:] == (1,) else pictures
    counts = [Image.fromarray(picture).histogram() for picture in pictures]  # Pillow counts fastest.
    return len(block), np.sum(counts, axis=0).reshape(-1, 256)


def _bar(name: str, rows: int, progress: bool) -> "tqdm[Any]":
    return tqdm(
        desc=f"Statistics of {bare_name(name)}",
        total=rows,
        unit=" rows",
        disable=not progress,
        delay=1,
        leave=False,
    )


def _from_histograms(counts: NDArray[np.int64], shape: tuple[int, ...]) -> FieldStatistics:
    """Pictures of bytes have 256 levels, so counting those gives everything exactly."""
    levels = np.arange(256)
    number = counts.sum(axis=1)
    mean = counts @ levels / number
    std = np.sqrt((counts * np.square(levels - mean[:, None])).sum(axis=1) / number)
    ranks = np.array([0, 1, *QUANTILES]) * (number[0] - 1)
    below, above = (
        np.array([histogram.cumsum().searchsorted(rounded(ranks), side="right") for histogram in counts])
        for rounded in (np.floor, np.ceil)
    )
    arrays: list[Any] = [
        array.reshape(shape) for array in (number, mean, std, *(below + (above - below) * (ranks % 1)).T)
    ]
    return FieldStatistics(*arrays, rank_error=0)  # type: ignore[misc]


def _usable_blocks(
    data: TrajectorySet, name: str, usable: NDArray[np.bool_], by_colour: bool, progress: bool
) -> Iterator[NDArray[Any]]:
    """The field's usable rows, with any colours last."""
    colours_first = by_colour and colour_axis(data.fields[name].shape) == 0
    with _bar(name, len(usable), progress) as bar:
        for _, block in data.stream([name]):
            kept, usable = usable[: len(block)], usable[len(block) :]
            block = block if kept.all() else block[kept]
            yield np.moveaxis(block, 1, 3) if colours_first else block
            bar.update(len(kept))


def _chunks(blocks: Iterable[NDArray[Any]], width: int, dtype: np.dtype[Any]) -> Iterator[NDArray[Any]]:
    """The rows as ``[N, width]``, with short trajectories joined."""
    waiting: list[NDArray[Any]] = []
    size = 0
    for block in blocks:
        waiting.append(block.reshape(-1, width))
        size += block.size
        if size >= CHUNK_VALUES:
            yield np.concatenate(waiting, dtype=dtype)
            waiting, size = [], 0
    if size:
        yield np.concatenate(waiting, dtype=dtype)
