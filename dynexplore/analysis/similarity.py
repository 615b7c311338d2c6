"""``similar``: the moments of other trajectories that are most like one moment."""

import itertools
import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dynexplore._base import arguments
from dynexplore._base.progress import ticking
from dynexplore.analysis.examination.columns import allowing_nan, bin_means, by_column, evenly_spaced
from dynexplore.analysis.examination.motion import non_clock_channels
from dynexplore.analysis.examination.thumbnails import thumbnails, to_grey, to_grid
from dynexplore.data.catalog import Field
from dynexplore.data.parallel import map_pictures
from dynexplore.data.reader import Piece, Reader
from dynexplore.data.step_columns import read_usable
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset

BATCH = 64  # Pictures that ``embed`` gets at once, at most.
SEARCHED_AT_ONCE = 4096
KEPT_INDEXES = 2  # For each dataset.

Vectors = NDArray[np.float32]
Embed = Callable[[NDArray[Any]], Any]


class MomentIndex(NamedTuple):
    """A vector for every so many steps of each trajectory, back to back.

    Attributes:
        starts: ``[N + 1]``, where each trajectory's vectors begin.
        weights: What each entry of a difference is multiplied by, so that no unit outweighs another.
    """

    vectors: Vectors
    starts: NDArray[np.int64]
    weights: Vectors


# Indexes are kept by reader, since a label or an exclusion keeps the reader. They are freed with their dataset.
_INDEXES: weakref.WeakKeyDictionary[Reader, list[tuple[object, MomentIndex]]] = weakref.WeakKeyDictionary()


def similar(
    data: DatasetLike,
    id: str,
    step: int,
    *,
    by: str | Sequence[str] | None = None,
    among: DatasetLike | None = None,
    count: int = 12,
    embed: Embed | None = None,
    every: int = 1,
    progress: bool | Callable[[float], object] = True,
) -> pd.DataFrame:
    """The nearest moment of each other trajectory, as ``trajectory``, ``step`` and ``distance``, nearest first.

    The first call reads and indexes every step. Later calls on the same open dataset only search, and exactly.
    Steps that are excluded or not valid are never found.

    Args:
        by: A camera, or fields of numbers, whose channels each count in deviations. By default the state, or
            else the only camera.
        among: Another dataset to search, such as the training data for a moment of a rollout. Channels that have
            the same names in both are matched by them.
        count: How many moments to give, at most.
        embed: For a camera, a function from pictures ``[B, ...]`` as they are stored to vectors ``[B, D]``, as an
            array or a tensor. By default a picture is its own coarse pattern of light and colour.
        every: Index only every so many steps, which saves a slow ``embed`` most of its work.
    """
    data = open_dataset(data)
    count = arguments.integer("count", count, 1)
    every = arguments.integer("every", every, 1)
    source, data = data, data if among is None else open_dataset(among)
    asked = _fields(source, by, embed)
    names = _fields(data, by, embed)
    length = source.length_of(id)
    shapes = [[own.fields[name].shape for name in each] for own, each in ((source, asked), (data, names))]
    if not len(data) or (shapes[0] != shapes[1] and not data.fields[names[0]].is_image):
        raise ValueError(
            f"among needs trajectories with the same shapes, {shapes[0]}; it has {len(data):,} with {shapes[1]}."
        )
    if not -length <= (step := operator.index(step)) < length:
        raise IndexError(f"{id!r} has steps 0 to {length - 1:,}; got {step:,}.")
    step %= length
    with allowing_nan():
        index = _index(data, names, embed, every, progress)
        rows = [
            _in_order_of(data.fields[name], source.fields[own], source.read(id, own, step, step + 1))
            for own, name in zip(asked, names, strict=True)
        ]
        wanted = (_embedded(rows[0], embed) if data.fields[names[0]].is_image else _joined(rows))[0]
        if not np.isfinite(wanted).all():
            raise ValueError(
                f"Step {step:,} of {id!r} has a NaN or an infinity in {names}, so nothing is like it."
            )
        parts = np.split(index.vectors, range(SEARCHED_AT_ONCE, len(index.vectors), SEARCHED_AT_ONCE))
        squares = np.concatenate([np.square(part - wanted) @ index.weights**2 for part in parts])
    squares[np.isnan(squares)] = np.inf
    if among is None:
        squares[index.starts[data.index(id)] : index.starts[data.index(id) + 1]] = np.inf
    if (usable := read_usable(data)) is not None:
        each = np.split(usable, np.cumsum(data.lengths)[:-1])
        squares[~np.concatenate([own[::every] for own in each])] = np.inf
    least = np.minimum.reduceat(squares, index.starts[:-1])
    nearest = [p for p in np.argsort(least, kind="stable")[:count].tolist() if np.isfinite(least[p])]
    columns = {
        "trajectory": [data.ids[p] for p in nearest],
        "step": np.array(
            [every * squares[index.starts[p] : index.starts[p + 1]].argmin() for p in nearest], int
        ),
        "distance": np.sqrt(least[nearest], dtype=float),
    }
    return pd.DataFrame(columns)


def pattern(pictures: NDArray[Any]) -> Vectors:
    """``[B, D]``: the light in 8 by 8 cells and the colour in 4 by 4, over the picture's mean brightness."""
    cells = to_grid(thumbnails(pictures), first_axis=1)
    grey = to_grey(cells)
    tints = bin_means(bin_means(cells[..., :3:2] - grey[..., None], 4, 1), 4, 2)
    values = np.hstack([grey.reshape(len(cells), -1), 3 * tints.reshape(len(cells), -1)])
    brightness = np.abs(grey).mean(axis=(1, 2))[:, None]
    return np.asarray(values / np.where(brightness > 0, brightness, 1), np.float32)


def _fields(data: TrajectorySet, by: str | Sequence[str] | None, embed: Embed | None) -> list[str]:
    names = data.fields_of("state") if by is None else data.full_names(by)
    if by is None and not names and len(data.fields_of("picture")) == 1:
        names = data.fields_of("picture")
    cameras = [name for name in names if data.fields[name].is_image]
    if embed is not None and not cameras:
        raise ValueError(f"embed is for pictures, so by= must name one of {data.fields_of('picture')}.")
    if not names:
        raise ValueError(
            f"No field of {data.name} is known to be the state. Pass by=, from {list(data.fields)}."
        )
    if cameras and len(names) > 1:
        raise ValueError(f"by names one camera, or fields of numbers, and not both; got {names}.")
    return names


def _in_order_of(wanted: Field, own: Field, rows: NDArray[Any]) -> NDArray[Any]:
    """Rows of the field ``own`` in the channel order of ``wanted``, if the two list the same names."""
    if own.is_image or own.names == wanted.names or sorted(own.names or ()) != sorted(wanted.names or ()):
        return rows
    assert own.names and wanted.names
    return rows.reshape(len(rows), -1)[:, [own.names.index(name) for name in wanted.names]]


def _index(
    data: TrajectorySet,
    names: list[str],
    embed: Embed | None,
    every: int,
    progress: bool | Callable[[float], object],
) -> MomentIndex:
    key = (names, embed, every, data.ids)
    kept = _INDEXES.setdefault(data.reader, [])
    if found := next((index for own, index in kept if own == key), None):
        return found
    starts = np.append(0, np.cumsum(-(-data.lengths // every)))
    vectors = np.empty((0, 0), np.float32)
    is_camera = data.fields[names[0]].is_image
    each = _of_camera(data, names[0], embed, every) if is_camera else _of_numbers(data, names, every)
    with ticking(progress, "Indexing", len(data)) as tick:
        for start, own in zip(starts, each, strict=False):
            if not start:  # The width of a vector is known only now.
                vectors = np.empty((starts[-1], own.shape[1]), np.float32)
            vectors[start : start + len(own)] = own
            tick()
    weights = np.ones(vectors.shape[1], np.float32) if is_camera else _weights(data, names, vectors)
    index = MomentIndex(vectors, starts, weights)
    kept[:] = [(key, index), *kept][:KEPT_INDEXES]
    return index


def _weights(data: TrajectorySet, names: list[str], vectors: Vectors) -> Vectors:
    """One over each channel's deviation. A clock gets 0, and the weight of a nearly constant channel is capped."""
    sample = vectors[evenly_spaced(len(vectors), 100_000)].astype(np.float64)
    deviations = by_column(np.nanstd, np.where(np.isfinite(sample), sample, np.nan))
    weights, first = np.zeros(len(deviations), np.float32), 0
    for name in names:
        own = first + np.arange(data.fields[name].channels)
        first += len(own)
        if (signals := non_clock_channels(data, name)) is not None:
            own = own[signals]
            weights[own] = 1 / np.maximum(deviations[own], np.fmax.reduce(deviations[own]) / 100)
    return np.nan_to_num(weights, posinf=0)


def _of_numbers(data: TrajectorySet, names: list[str], every: int) -> Iterator[Vectors]:
    for id, length in zip(data.ids, data.lengths.tolist(), strict=True):
        yield _joined([data.read(id, name, 0, length)[::every] for name in names])


def _joined(fields: list[NDArray[Any]]) -> Vectors:
    return np.hstack([rows.reshape(len(rows), -1) for rows in fields]).astype(np.float32)


def _of_camera(data: TrajectorySet, camera: str, embed: Embed | None, every: int) -> Iterator[Vectors]:
    """Each trajectory's vectors. All cores decode, but ``embed`` runs in this process, since it may hold a GPU."""
    items = [
        [Piece(row, camera, 0, length)]
        if every == 1
        else [Piece(row, camera, step, step + 1) for step in range(0, length, every)]
        for row, length in zip(data.rows.tolist(), data.lengths.tolist(), strict=True)
    ]
    if embed is None:
        yield from (np.concatenate(list(blocks)) for blocks in map_pictures(data.reader, items, pattern))
        return
    for blocks in map_pictures(data.reader, items, np.asarray, result_bytes=data.fields[camera].row_bytes):
        yield np.concatenate([_embedded(batch, embed) for batch in _batches(blocks)])


def _batches(blocks: Iterator[NDArray[Any]]) -> Iterator[NDArray[Any]]:
    pictures = (picture for block in blocks for picture in block)
    while batch := list(itertools.islice(pictures, BATCH)):
        yield np.stack(batch)


def _embedded(pictures: NDArray[Any], embed: Embed | None) -> Vectors:
    result = (embed or pattern)(pictures)
    vectors = np.asarray(result.detach().float().cpu() if hasattr(result, "detach") else result, np.float32)
    if vectors.ndim != 2 or len(vectors) != len(pictures):
        raise ValueError(
            f"embed must give a vector for each picture, [{len(pictures)}, D]; it gave {list(vectors.shape)}."
        )
    return vectors
