"""The statistics that LeRobot keeps of each feature, for every episode and for all together.

As there, a row of several axes is measured along its last, and a camera by colour, from a sample of its pixels.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm.auto import tqdm

from dynexplore.data.meaning import colour_axis
from dynexplore.data.parallel import map_pictures
from dynexplore.data.reader import Piece
from dynexplore.sampling.as_lerobot.dataset import AsLeRobot
from dynexplore.sampling.fetch.resized_field import resize

QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
NAMES = ("min", "max", "mean", "std", "count", *QUANTILES)
KEPT_VALUES = 8_000_000  # Of one feature, for the quantiles of all episodes. More are sampled.
# Of one camera, so many frames are decoded, or fewer if they are large. Each episode gives at least one.
SAMPLED_FRAMES, DECODED_BYTES = 300, 32 << 20
SAMPLED_SIDE = 64  # Pixels along each side of a frame, at least.

Summary = dict[str, NDArray[Any]]


class Measured:
    """One feature's statistics, to which the episodes are added in order. Only finite values count.

    Args:
        values: About how many will be added in all.
        scale, shape: Each statistic is divided by ``scale``, and reshaped to ``shape``.
    """

    def __init__(self, values: int, scale: float = 1, shape: tuple[int, ...] = (-1,)) -> None:
        self._share, self._scale, self._shape = min(1, KEPT_VALUES / values), scale, shape
        self._tables: list[NDArray[np.float64]] = []
        self._weights: list[NDArray[np.float64]] = []
        self._counts: list[int] = []
        self._kept: list[NDArray[Any]] = []
        self._random = np.random.default_rng(0)

    def add(self, rows: NDArray[Any], frames: int) -> None:
        """``[N, C]`` values from an episode of so many frames."""
        table, finite = _table(rows)
        self._tables.append(table)
        self._weights.append(finite * (frames / len(rows)))
        self._counts.append(frames)
        taken = math.ceil(len(rows) * self._share)
        self._kept.append(rows if self._share == 1 else rows[self._random.integers(len(rows), size=taken)])

    def episodes(self) -> Summary:
        """Each statistic with the episodes on a first axis."""
        tables = np.stack(self._tables, axis=1)
        return self._named(tables, np.array(self._counts)[:, None], (len(self._counts), *self._shape))

    def overall(self) -> Summary:
        (low, high, mean, std), weights = np.stack(self._tables, axis=1)[:4], np.stack(self._weights)
        table, _ = _table(np.concatenate(self._kept))
        is_seen = weights > 0
        if (known := is_seen.any(axis=0)).any():
            shares = weights / np.where(known, weights.sum(axis=0), 1)
            table[0] = np.where(known, low.min(axis=0, where=is_seen, initial=np.inf), 0)
            table[1] = np.where(known, high.max(axis=0, where=is_seen, initial=-np.inf), 0)
            table[2] = np.clip((mean * shares).sum(axis=0), table[0], table[1])
            table[3] = np.sqrt(((std**2 + (mean - table[2]) ** 2) * shares).sum(axis=0))
        return self._named(table, np.array([sum(self._counts)]), self._shape)

    def _named(self, table: NDArray[np.float64], counts: NDArray[Any], shape: tuple[int, ...]) -> Summary:
        values = [own.reshape(shape) for own in table / self._scale]
        return dict(zip(NAMES, [*values[:4], counts, *values[4:]], strict=True))


def measure(view: AsLeRobot, *, progress: bool = False) -> dict[str, Measured]:
    """Every feature that LeRobot keeps statistics of. It reads all numbers, and a few frames of each episode."""
    measured, frames = dict[str, Measured](), int(view.starts[-1])
    bar = partial(
        tqdm, total=len(view.episodes), unit=" episodes", disable=not progress, delay=1, leave=False
    )
    for columns in bar(view.columns(), "Statistics"):
        for key, values in columns.items():
            if key not in measured:
                measured[key] = Measured(frames * values[0].size)
            measured[key].add(values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1), len(values))
    for key, (name, *_) in view.keys.items():
        if (field := view.data.fields[name]).is_image:
            items = list(_sampled_frames(view, name))
            sample = partial(_sampled_pixels, view.size, key in view.cameras)
            pixels = map_pictures(view.data.reader, items, sample, imports=["torch"] if view.size else [])
            for own, blocks in zip(view.episodes, bar(pixels, f"Statistics of {key}"), strict=True):
                rows = np.concatenate(list(blocks))
                if key not in measured:
                    values = rows.size // len(items[0]) * sum(map(len, items))
                    form = (1 if field.unit else 255, (-1, 1, 1)) if key in view.cameras else ()
                    measured[key] = Measured(values, *form)
                measured[key].add(rows, own.length)
    # LeRobot takes any key with "image" in it for a camera, and refuses its statistics if they have another shape.
    return {
        key: measured[key]
        for key in view.features
        if key in view.cameras or (key in measured and "image" not in key)
    }


def _table(rows: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[Any]]:
    """``[9, C]``: least, greatest, mean, deviation and quantiles of each column. Also how many values are finite.

    A column without any has zeros, since a NaN would spread to every dataset that this one is merged with.
    """
    ordered = np.array(rows.T, np.result_type(rows.dtype, np.float32), order="C")
    ordered[np.isinf(ordered)] = np.nan
    ordered.sort()  # NaNs go last.
    is_finite = ordered == ordered
    finite = is_finite.sum(axis=1, keepdims=True)
    ranks = np.maximum(finite - 1, 0) * np.array([0, 1, *QUANTILES.values()])
    lines, below = np.arange(len(ordered))[:, None], ranks.astype(int)
    low, high = (ordered[lines, at].astype(np.float64) for at in (below, np.ceil(ranks).astype(int)))
    marks = low + (high - low) * (ranks - below)
    # Measured from the least value, so that a constant's deviation is exactly 0.
    above_least = np.where(is_finite, ordered - marks[:, :1], 0)
    offset = above_least.sum(axis=1, keepdims=True) / np.maximum(finite, 1)
    squares = np.square(above_least - offset).sum(axis=1, keepdims=True, where=is_finite)
    table = np.hstack(
        [marks[:, :2], marks[:, :1] + offset, np.sqrt(squares / np.maximum(finite, 1)), marks[:, 2:]]
    )
    return np.where(finite > 0, table, 0).T, finite[:, 0]


def _sampled_frames(view: AsLeRobot, name: str) -> Iterator[Sequence[Piece]]:
    """For each episode, frames that are spread evenly. Of many, each is moved back to one that decodes alone."""
    wanted = min(SAMPLED_FRAMES, DECODED_BYTES / view.data.fields[name].row_bytes)
    share = min(1, wanted / int(view.starts[-1]))
    for episode, own in enumerate(view.episodes):
        whole, frames = own.piece(view.data, name), max(1, round(own.length * share))
        phase = episode * 0.618 % 1  # So that episodes with one frame each do not all give their first.
        steps = own.start + ((np.arange(frames) + phase) * own.length / frames).astype(int)
        if share < 1 and (groups := view.data.reader.groups(whole.trajectory, name, steps)):
            steps = np.maximum([group.start for group in groups], own.start)
        yield [whole._replace(start=step, stop=step + 1) for step in steps.tolist()]


def _sampled_pixels(size: tuple[int, int] | None, by_colour: bool, block: NDArray[Any]) -> NDArray[Any]:
    """``[N, colours]``, or ``[N, 1]`` for pictures that LeRobot holds as plain numbers."""
    axis = colour_axis(block.shape[1:])
    block = resize(block, size, "stretch", axis) if size else block
    block = block[..., None] if axis is None else np.moveaxis(block, axis + 1, 3)
    down, across = (max(1, side // SAMPLED_SIDE) for side in block.shape[1:3])
    return block[:, down // 2 :: down, across // 2 :: across].reshape(-1, block.shape[3] if by_colour else 1)
