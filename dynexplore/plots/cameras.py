"""Camera frames."""

import itertools
import math
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from dynexplore._base import arguments
from dynexplore._base.wording import count, shorten
from dynexplore.analysis.pictures import Shown, moment, read_shown
from dynexplore.data.catalog import bare_name, extra_rows
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.plots import style
from dynexplore.plots.stack import PAPER_WIDTH

SHEET_COLUMNS = 8


def frames(
    data: DatasetLike,
    id: str,
    step: int,
    fields: Sequence[str] | None = None,
    *,
    axes: Sequence[Axes] | None = None,
) -> Figure:
    """The cameras side by side at one step. Depth is coloured from its least to its greatest value."""
    data = open_dataset(data)
    names = _checked_cameras(data, fields)
    if axes is None:
        figure = style.PixelFigure(320 * len(names), 280, layout="constrained")
        axes = list(figure.subplots(1, len(names), squeeze=False)[0])
    for ax, name in zip(axes, names, strict=True):
        row = step if step >= 0 else step + data.length_of(id) + extra_rows(name)
        [shown] = read_shown(data, id, name, [row])
        draw_picture(ax, shown, bare_name(name), f"step {row}")
    data.reader.release()
    return style.figure_of(axes[0])


def contact_sheet(
    data: DatasetLike, field: str | None = None, *, progress: float = 0.5, limit: int = 48
) -> Figure:
    """One frame of each trajectory, side by side.

    Args:
        field: The camera; by default the first.
        progress: How far through each trajectory the frame is, from 0 to 1.
        limit: With more trajectories than this, they are taken from all over the set.
    """
    data = open_dataset(data)
    name = _checked_cameras(data, None if field is None else [field])[0]
    if not 0 <= progress <= 1 or not len(data):
        raise ValueError(f"A contact sheet needs trajectories, and a progress from 0 to 1; got {progress!r}.")
    places = np.unique(
        np.linspace(0, len(data) - 1, min(len(data), arguments.integer("limit", limit, 1))).astype(int)
    )
    lines = math.ceil(len(places) / SHEET_COLUMNS)
    figure = style.PixelFigure(PAPER_WIDTH, 30 + 100 * lines, layout="constrained")
    scope = f"{len(places):,} of " if len(places) < len(data) else ""
    title = f"{bare_name(name)}, {progress:.0%} through {scope}{count(len(data), 'trajectory')}"
    figure.suptitle(shorten(title, 110), x=0.005, ha="left", weight="bold", **style.literal())
    for ax, position in itertools.zip_longest(
        figure.subplots(lines, SHEET_COLUMNS, squeeze=False).flat, places
    ):
        ax.set_axis_off()
        if position is None:
            continue
        id = data.ids[position]
        ax.set_title(shorten(id, 14), pad=2, **style.literal(size=7.5))
        try:
            ax.imshow(thumbnail(read_shown(data, id, name, [moment(data, id, progress)])[0], 200))
        except DatasetChangedError:
            raise
        except DatasetError:
            style.say(ax, "unreadable", size=7.5)
    data.reader.release()
    return figure


def draw_picture(ax: Axes, shown: Shown, title: str, caption: str) -> None:
    style.dress(ax, style.LIGHT, title, ", ".join(filter(None, [caption, shown.remark])))
    ax.imshow(_rgb(shown), interpolation="nearest")
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_visible(False)


def thumbnail(shown: Shown, side: int) -> Image.Image:
    """The picture, at most ``side`` pixels each way."""
    picture = Image.fromarray(_rgb(shown))
    picture.thumbnail((side, side))
    return picture


def _checked_cameras(data: TrajectorySet, fields: Sequence[str] | None) -> list[str]:
    names = data.fields_of("picture") if fields is None else data.full_names(fields)
    if not names or not all(data.fields[name].is_image for name in names):
        raise ValueError(f"The fields must be pictures. This dataset's are {data.fields_of('picture')}.")
    return names


def _rgb(shown: Shown) -> NDArray[np.uint8]:
    if shown.pixels.ndim == 3:
        return shown.pixels
    colours = matplotlib.colormaps["viridis"].with_extremes(bad=style.RED)
    return np.asarray(colours(shown.pixels, bytes=True)[..., :3])
