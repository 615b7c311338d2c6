"""The numbers behind a finding, kept with it so that drawing it needs no second audit."""

from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Series:
    """Points of a chart. ``is_faulty`` ones are drawn in the colour of faults.

    Attributes:
        y: ``[N]``, or for ``"ranges"`` the low, middle and high of each, ``[3, N]``.
    """

    label: str
    x: NDArray[Any]
    y: NDArray[Any]
    form: Literal["line", "dots", "ranges"] = "line"
    is_faulty: bool = False


@dataclass(frozen=True, eq=False)
class Chart:
    """One panel of a finding's evidence.

    Attributes:
        mark: Where on the x axis to draw a vertical line.
        ids: The name of each place on the x axis, if the places are trajectories.
    """

    title: str
    x_label: str
    y_label: str
    series: tuple[Series, ...]
    mark: float | None = None
    ids: tuple[str, ...] = ()
