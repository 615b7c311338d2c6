"""Camera frames."""

from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from dynexplore.analysis.pictures import Shown, as_shown, cameras
from dynexplore.data.catalog import bare_name
from dynexplore.datasets.opening import DatasetLike, open_dataset
from dynexplore.plots import style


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
    names = cameras(data) if fields is None else data.full_names(fields)
    if not names or not all(data.fields[name].is_image for name in names):
        raise ValueError(f"The fields must be pictures. This dataset's are {cameras(data)}.")
    if axes is None:
        axes = list(
            style.Picture(320 * len(names), 280, layout="constrained").subplots(1, len(names), squeeze=False)[
                0
            ]
        )
    for ax, name in zip(axes, names, strict=True):
        rows = data.read(id, name, step, step + 1 or None)
        if not len(rows):
            raise IndexError(f"{name} of {id!r} has no step {step}.")
        shown = as_shown(data, rows[0])
        style.dress(ax, style.LIGHT, bare_name(name), ", ".join(filter(None, [f"step {step}", shown.remark])))
        ax.imshow(rgb(shown), interpolation="nearest")
        ax.set(xticks=[], yticks=[])
        ax.spines[:].set_visible(False)
    return style.figure_of(axes[0])


def rgb(shown: Shown) -> NDArray[np.uint8]:
    if shown.pixels.ndim == 3:
        return shown.pixels
    colours = matplotlib.colormaps["viridis"].with_extremes(bad=style.RED)
    return np.asarray(colours(shown.pixels, bytes=True)[..., :3])
