"""Small pictures without axes, as SVG. They take microseconds, so they can follow the cursor."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.analysis.signals import envelope
from dynexplore.plots import style
from dynexplore.widgets.core.markup import Markup, tag

POINTS, BINS = 60, 40


def extent(values: NDArray[Any]) -> tuple[float, float]:
    """The least and the greatest finite value."""
    known = values[np.isfinite(values)]
    return (float(known.min()), float(known.max())) if len(known) else (0, 0)


def lines(values: NDArray[Any], marked_row: int | None = None) -> Markup:
    """A line for each column of ``values``. A single row is drawn as levels."""
    values = values.repeat(2, axis=0) if len(values) == 1 else values
    rows, outline = envelope(values, POINTS)
    (low, high), last = extent(outline), len(values) - 1
    xs, ys = (100 * rows / last).tolist(), 57 - 54 * (outline - low) / ((high - low) or 1)
    drawn = [
        tag(
            "polyline",
            points=" ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, column, strict=True) if not math.isnan(y)),
            stroke=style.channel_look(number)[0],
        )
        for number, column in enumerate(ys.T.tolist())
    ]
    if marked_row is not None:
        x = f"{100 * marked_row / last:.1f}"
        drawn.append(tag("polyline", points=f"{x},0 {x},60", stroke="currentColor"))
    return tag("svg", drawn, css="dx-sketch", viewBox="-1 0 102 60", preserveAspectRatio="none")


def histogram(values: NDArray[np.float64], low: float, high: float) -> Markup:
    """A histogram of the finite values. A bin with any value at all is high enough to be seen."""
    places = (values[np.isfinite(values)] - low) / ((high - low) or 1)
    counts = np.histogram(places, BINS, (0, 1))[0]
    heights = np.where(counts > 0, np.maximum(1, 20 * counts / max(1, counts.max())), 0)
    outline = "".join(f"V{20 - height:.1f}h1" for height in heights)
    shape = tag("path", d=f"M0,20{outline}V20Z")
    return tag("svg", shape, css="dx-histogram", viewBox=f"0 0 {BINS} 20", preserveAspectRatio="none")
