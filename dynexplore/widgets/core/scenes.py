"""A trajectory as the page draws it: its signals' numbers, its cameras and its spans."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.jsontext import Json
from dynexplore.analysis.overlays import Versus, overlaid_signals
from dynexplore.analysis.signals import Channels, Signal, envelope
from dynexplore.data.catalog import bare_name
from dynexplore.data.decisions.record import Decisions
from dynexplore.data.meaning import colour_axis
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.errors import DatasetError
from dynexplore.plots import style
from dynexplore.plots.signals import last_step, not_finite_steps, signal_title
from dynexplore.plots.stack import LEFT, Area, Panel
from dynexplore.plots.topics import message_panels
from dynexplore.widgets.core import markup
from dynexplore.widgets.core.clips import Footage

WHOLE_STEPS = (
    4000  # The page gets every value of a trajectory of up to so many steps, and an outline of a longer one.
)
PAGE_VALUES = 100_000  # Of a longer one, each panel also gets so many exact values around the cursor.
AROUND_AXES = 56 + 176  # The pixels of the ticks and the legend, as in style.css.
LINE_PIXELS = 13


@dataclass(frozen=True)
class Viewport:
    """The steps on show, and what a picture of them is drawn for."""

    step: int = 0
    zoom: tuple[int, int] | None = None
    width: int = 720
    theme: style.Theme = style.LIGHT
    pixel_ratio: float = 1


@dataclass(frozen=True)
class SceneContent:
    """What the user has chosen to see of each trajectory."""

    channels: Channels
    cameras: Sequence[str]
    overlay: Mapping[str, str]
    versus: Versus | None = None

    def footage(self, id: str) -> list[tuple[Footage, int]]:
        """Each camera's footage, with the steps by which it is ahead of the cursor."""
        places = [(id, 0), *([self.versus] if self.versus else [])]
        return [(Footage(own, field), shift) for field in self.cameras for own, shift in places]


def trajectory_scene(data: TrajectorySet, id: str, content: SceneContent, view: Viewport) -> Json:
    """All that the page draws of a trajectory. No decision but a shift changes it, so the page can keep it."""
    stored = data.with_decisions(Decisions(shifts=data.decisions.shifts))
    metadata, length = stored.metadata_of(id), data.length_of(id)
    scene = empty_scene(data, id) | {
        "task": task if isinstance(task := metadata.get("task"), str) else None,
        "cameras": [_camera(data, footage, shift, content) for footage, shift in content.footage(id)],
        "metadata": markup.details("Metadata of this trajectory", markup.json_tree(metadata), open=True),
    }
    try:
        signals = overlaid_signals(data, id, content.channels, content.overlay, content.versus)
        height = (104 if content.cameras else 170) if len(signals) <= 2 else (84 if content.cameras else 116)
        panels = [signal_panel(signal, height, view) for signal in signals]
        panels += [picture_panel(panel, data, id, view) for panel in message_panels(data, id)]
        spans = [list(span) for span in stored.spans(id) if span[:3] != (0, length, "task")]
    except DatasetError as error:  # The cameras may still be sound.
        return scene | {"error": str(error)}
    return scene | {"panels": panels, "spans": spans}


def empty_scene(data: TrajectorySet, id: str) -> Json:
    return {"id": id, "length": data.length_of(id), "panels": [], "cameras": [], "spans": []}


def signal_panel(signal: Signal, height: int, view: Viewport) -> Json:
    is_long = len(signal.values) > WHOLE_STEPS
    first, last = view.zoom if view.zoom and is_long else (0, len(signal.values) - 1)
    values = _values(signal.values, view.step)

    def curve(rows: NDArray[Any]) -> Json:
        if not is_long:
            return {"y": _packed(rows)}
        steps, outline = envelope(rows[first : last + 1], WHOLE_STEPS // 2)
        return {"x": _packed(steps + float(first)), "y": _packed(outline)}

    return {
        "title": signal_title(signal) + (f", in {signal.field.unit}" if signal.field.unit else ""),
        "height": max(height, LINE_PIXELS * min(len(signal.channels), 8)),
        "lines": [[label, *style.channel_look(number)] for number, label in enumerate(signal.labels)],
        "values": values,
        "outline": curve(signal.values) if is_long else None,
        "against": curve(signal.against[1]) if signal.against else None,
        "chunkStarts": [step for step in signal.chunk_starts if first <= step <= last][:WHOLE_STEPS],
        "notFinite": not_finite_steps(signal, first, last, WHOLE_STEPS).tolist(),
    }


def picture_panel(panel: Panel, data: TrajectorySet, id: str, view: Viewport) -> Json:
    """A panel that matplotlib draws. Only its axes' inside is a picture, which the page lines up with the others."""
    first, last = view.zoom or (0, last_step(data, id))
    pixels = max(200, view.width - AROUND_AXES)
    area = Area(first, last, data.dt, pixels + LEFT, view.theme, has_legend=False)
    with style.DRAWING:
        figure = style.PixelFigure(pixels, panel.height, view.theme, layout="none")
        ax = figure.add_axes((0, 0, 1, 1))
        panel.draw(ax, area)
        ax.set_xlim(first - 0.5, last + 0.5)
        (bottom, top), places = ax.get_ylim(), ax.get_yticks()
        labels = ax.yaxis.get_major_formatter().format_ticks(list(places))
        ticks = [(float((top - y) / (top - bottom)), text) for y, text in zip(places, labels, strict=True)]
        ax.set_axis_off()
        png = figure.png(view.pixel_ratio)
    return {
        "title": panel.title,
        "height": panel.height,
        "lines": [list(line) for line in panel.lines],
        "values": None if panel.values is None else _values(panel.values, view.step),
        "png": png,
        "steps": [first, last + 1],
        "ticks": [tick for tick in ticks if 0 <= tick[0] <= 1],
        "chips": markup.join(
            markup.tag("div", markup.chip(style.REASON_LOOKS[own])) for own in panel.reasons
        ),
    }


def page_start(step: int) -> int:
    """``step`` rounded down, so that a long trajectory's values are sent again only once the cursor has gone far."""
    return step // (WHOLE_STEPS // 4) * (WHOLE_STEPS // 4)


def _values(values: NDArray[Any], step: int) -> Json:
    """The exact values that the legend shows: those around ``step``, or all of a short trajectory."""
    rows = max(WHOLE_STEPS, PAGE_VALUES // max(1, values.shape[1]))
    first = 0 if len(values) <= rows else max(0, step - rows // 2)
    return {"first": first, "stop": first + rows, **_packed(values[first : first + rows])}


def _packed(array: NDArray[Any]) -> Json:
    """Whole numbers stay whole, since a float would round a clock's nanoseconds."""
    floats = "float64" if array.dtype.itemsize > 4 else "float32"
    dtype = {"f": floats, "u": "uint64"}.get(array.dtype.kind, "int64")
    return {"dtype": dtype, "data": np.ascontiguousarray(array, dtype).tobytes()}


def _camera(data: TrajectorySet, footage: Footage, shift: int, content: SceneContent) -> Json:
    shape = data.fields[footage.field].shape
    height, width = shape[1:] if colour_axis(shape) == 0 else shape[:2]
    return {
        "key": footage.key,
        "name": bare_name(footage.field) + (f" of {footage.id}" if content.versus else ""),
        "size": f"{height}×{width}",
        "aspect": width / height,
        "shift": shift,
        "rows": [0, footage.rows(data) - 1],
    }
