"""Each topic's messages against the steps, so that drops, bursts and delays can be seen."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from numpy.typing import NDArray

from dynexplore._base.wording import rounded, shorten
from dynexplore.data.arrivals import Arrivals
from dynexplore.data.staleness import arrivals_of
from dynexplore.data.step_columns import GAP_PERIODS
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset
from dynexplore.plots import style
from dynexplore.plots.stack import Area, Panel, draw_stack
from dynexplore.plots.style import Legend

ROW_PIXELS = 34
MAX_TOPICS = 16
# Within a row, which is 1 high and runs downwards: its name, the ticks at the stamps, and the lines to the log.
NAME_AT, TICKS, LOGGED_AT = 0.44, (0.47, 0.74), 0.92
PIXELS_FOR_DELAY = 4  # Lines to the log's time are drawn only if messages are this far apart.


def messages(
    data: DatasetLike, id: str, *, steps: tuple[int, int] | None = None, ax: Axes | None = None
) -> Figure:
    """A row for each chosen topic of one recording, with a tick at each message and the stale steps shaded.

    Where there is room, a grey line leads from a message's stamp to the time at which it was logged.

    Args:
        steps: The first and last step to show.
    """
    data = open_dataset(data)
    if not (panels := message_panels(data, id)):
        raise ValueError(
            f"{data.name} is {data.format}, which has steps and no messages. Recordings have both."
        )
    first, last = steps or (0, data.length_of(id) - 1)
    return style.figure_of(draw_stack(panels, Area(first, last, data.dt), ax)[0])


def message_panels(data: TrajectorySet, id: str) -> list[Panel]:
    """One panel, or none for a dataset that has no messages. Its values are the ages in milliseconds."""
    if not (every := arrivals_of(data, id)):
        return []
    # Of too many topics, those with stale steps are kept.
    kept = sorted(every, key=lambda own: not own.is_stale.any())[:MAX_TOPICS]
    topics = [own for own in every if own in kept]
    title = "messages" + (f"  ({len(topics)} of {len(every)} topics)" if len(topics) < len(every) else "")
    found = {
        "stale": any(own.is_stale.any() for own in topics),
        "time_gap": _before_gaps(topics, data.dt or 1),
    }
    return [
        Panel(
            title,
            ROW_PIXELS * len(topics),
            lambda ax, area: _draw(ax, area, topics, data.dt or 1),
            values=np.stack([own.ages * 1000 for own in topics], axis=1).round(1),
            lines=[(f"age, ms: {own.topic}",) for own in topics],
            reasons=[reason for reason, is_there in found.items() if is_there],
        )
    ]


def _draw(ax: Axes, area: Area, topics: Sequence[Arrivals], dt: float) -> Legend:
    ticks, delays, stale = list[Any](), list[Any](), list[Any]()
    per_step = area.pixels / (area.last - area.first + 1)
    for row, own in enumerate(topics):
        places = _in_steps(own.times, own.step_times, dt)
        is_shown = (places >= area.first - 0.5) & (places <= area.last + 0.5)
        shown = places[is_shown]
        # Two ticks to a pixel look the same as thousands.
        apart = shown[np.unique((shown * per_step * 2).round(), return_index=True)[1]]
        ticks += _segments(apart, row + TICKS[0], apart, row + TICKS[1])
        if own.delays is not None and len(shown) * PIXELS_FOR_DELAY <= area.pixels:
            logged = _in_steps((own.times + own.delays)[is_shown], own.step_times, dt)
            delays += _segments(shown, row + TICKS[1], logged, row + LOGGED_AT)
        edges = np.flatnonzero(np.diff(own.is_stale, prepend=False, append=False)) - 0.5
        stale += [_box(low, high, row, row + 1, per_step) for low, high in edges.reshape(-1, 2).tolist()]
        place: dict[str, Any] = {"transform": ax.get_yaxis_transform(), "va": "bottom", "clip_on": True}
        label = shorten(_label(own), area.pixels // 6)
        ax.text(0.004, row + NAME_AT, label, **place, **style.literal(area.theme, style.FONT_SIZE - 1.5))
    gaps = [_box(step, step + 1, 0, len(topics), per_step) for step in _before_gaps(topics, dt)]
    drawn = [
        (LineCollection(ticks, colors=style.BLUE, linewidths=0.7), "message", ticks),
        (LineCollection(delays, colors=style.GREY, linewidths=0.6), "until it was logged", delays),
        (PolyCollection(stale, facecolors=(style.RED, 0.3), linewidths=0), "stale", stale),
        (PolyCollection(gaps, facecolors=(style.ORANGE, 0.45), linewidths=0), "gap in time", gaps),
    ]
    ax.set(ylim=(len(topics), 0), yticks=[])
    return [(ax.add_collection(artist, autolim=False), words) for artist, words, parts in drawn if parts]


def _before_gaps(topics: Sequence[Arrivals], dt: float) -> list[int]:
    """The steps after which time jumps.

    If each step is a message of one topic, a dropout of that topic shows as such a jump, and not as stale steps.
    """
    return list(np.flatnonzero(np.diff(topics[0].step_times) > GAP_PERIODS * dt).tolist())


def _box(left: float, right: float, top: float, bottom: float, per_step: float) -> list[tuple[float, float]]:
    right = max(right, left + 1.5 / per_step)  # One step of thousands must still show.
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def _label(own: Arrivals) -> str:
    facts = [f"{rounded(1 / own.period)} Hz" if own.period and np.isfinite(own.max_age) else "on change"]
    if len(own.times) > 1 and np.isfinite(own.max_age):
        facts.append(f"longest gap {np.diff(own.times).max() * 1000:,.0f} ms")
    if own.delays is not None:
        facts.append(f"logged after {np.median(own.delays) * 1000:,.0f} ms")
    return f"{own.topic}   {', '.join(facts)}"


def _in_steps(times: NDArray[Any], step_times: NDArray[np.float64], dt: float) -> NDArray[np.float64]:
    """Where times lie on the axis of steps, which need not be evenly spaced in time."""
    within = times.clip(step_times[0], step_times[-1])
    return np.asarray(np.interp(within, step_times, np.arange(len(step_times))) + (times - within) / dt)


def _segments(x0: NDArray[Any], y0: float, x1: NDArray[Any], y1: float) -> list[NDArray[Any]]:
    return list(np.stack(np.broadcast_arrays(x0, y0, x1, y1), axis=1).reshape(-1, 2, 2))
