"""The charts and camera frames that a finding carries."""

import itertools
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dynexplore._base.wording import ending, shorten
from dynexplore.analysis.audits.charts import Chart
from dynexplore.analysis.audits.report import Finding
from dynexplore.analysis.pictures import read_shown
from dynexplore.data.catalog import bare_name
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.plots import style
from dynexplore.plots.cameras import thumbnail
from dynexplore.plots.style import Theme

CHART_HEIGHT, FRAME_HEIGHT = 210, 200
SOUND_COLOURS = (style.BLUE, style.GREY, style.GREEN)  # Of the series that show no fault.


def draw_evidence(
    data: TrajectorySet, finding: Finding, axes: Sequence[Axes] | None, theme: Theme, width: int
) -> Figure:
    """The charts one above the other, and under them the frames in a row."""
    charts, frames = finding.charts, finding.frames
    if axes is None:
        heights = [CHART_HEIGHT] * len(charts) + [FRAME_HEIGHT] * bool(frames)
        figure = style.PixelFigure(width, sum(heights), theme, layout="constrained")
        grid = figure.add_gridspec(len(heights), max(1, len(frames)), height_ratios=heights)
        axes = [
            *(figure.add_subplot(grid[row, :]) for row in range(len(charts))),
            *(figure.add_subplot(grid[-1, column]) for column in range(len(frames))),
        ]
    for ax, chart in zip(axes[: len(charts)], charts, strict=True):
        _draw_chart(ax, chart, theme)
    for ax, (id, camera, step) in zip(axes[len(charts) :], frames, strict=True):
        is_faulty = id in (*finding.affected, *finding.offenders)
        style.dress(ax, theme, ending(bare_name(camera), 20), f"{shorten(id, 14)}, step {step}")
        ax.set(xticks=[], yticks=[])
        ax.spines[:].set(visible=is_faulty, color=style.RED, linewidth=2)
        if id in data:
            ax.imshow(thumbnail(read_shown(data, id, camera, [step])[0], 400))
    data.reader.release()
    return style.figure_of(axes[0])


def _draw_chart(ax: Axes, chart: Chart, theme: Theme) -> None:
    style.dress(ax, theme, chart.title, chart.x_label, chart.y_label)
    ax.xaxis.set_major_locator(style.whole_numbers(10))
    if chart.ids:  # After an exclusion, a position would be mistaken for another trajectory's ID.
        places = np.unique(np.linspace(0, len(chart.ids) - 1, 8).round().astype(int)).tolist()
        ax.set_xticks(places, [ending(chart.ids[place], 12) for place in places], **style.literal(theme))
    entries, sound = style.Legend(), itertools.cycle(SOUND_COLOURS)
    for series in (own for own in chart.series if len(own.x)):
        colour, y = style.RED if series.is_faulty else next(sound), series.y
        if series.form == "ranges":
            ax.vlines(series.x, y[0], y[2], colour, linewidth=np.clip(200 / len(y[0]), 0.3, 2), alpha=0.45)
            y = y[1]
        if series.form == "line":
            [line] = ax.plot(series.x, y, color=colour, linewidth=1.3)
        else:
            [line] = ax.plot(series.x, y, "s" if series.is_faulty else "o", color=colour, markersize=3.5)
        entries.append((line, series.label))
    if chart.mark is not None:
        ax.axvline(chart.mark, color=theme.ink, linewidth=0.8, linestyle="dashed")
    style.legend(ax, entries, theme, loc="upper left", bbox_to_anchor=(1, 1))
