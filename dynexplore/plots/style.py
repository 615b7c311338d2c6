"""Colours, and the plain figure that everything is drawn on."""

import io
import threading
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, ScalarFormatter
from numpy.typing import NDArray
from PIL import Image

from dynexplore._base.wording import shorten

# Okabe and Ito's palette, which colour-blind readers can tell apart, with grey and sand for black and yellow.
BLUE, ORANGE, GREEN, RED, PINK, SKY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9"
GREY, SAND = "#8C8C8C", "#C9B92E"
VIOLET = "#7E57C2"  # For what the user excluded, and nothing else.
CHANNEL_COLOURS = (BLUE, ORANGE, GREEN, RED, PINK, SKY, GREY, SAND)
CHANNEL_DASHES = ("solid", "dashed", "dotted")
COVERAGE_LINES = ((SKY, "dashed"), (BLUE, "solid"))

FONT_SIZE = 8.5
PIXELS_PER_INCH = 100
CLICK_PIXELS = 20  # A click finds a point that is at most this far away.
TITLE_LETTER_PIXELS = 7.5
HUGE = 1e150  # matplotlib's arithmetic on axis limits overflows near the end of float64.
_WIDE_SCRIPT_FONTS = (
    "Noto Sans CJK JP",
    "Noto Sans CJK SC",
    "PingFang SC",
    "Hiragino Sans",
    "Arial Unicode MS",
)

# Widget callbacks may run on other threads, and matplotlib is not safe in them.
DRAWING = threading.RLock()

Legend = list[tuple[Artist, str]]


@dataclass(frozen=True)
class Look:
    """How one category is drawn everywhere. The hatch, dash and words carry it where colour cannot."""

    colour: str
    words: str
    hatch: str = ""
    dash: str = "solid"


SPLIT_LOOKS = {
    "train": Look(BLUE, "train"),
    "validation": Look(ORANGE, "validation", "///", "dashed"),
    "test": Look(GREEN, "test", "...", "dotted"),
}
DATASET_LOOKS = Look(BLUE, "this dataset"), Look(ORANGE, "the other", "///", "dashed")
REASON_LOOKS = {
    "real": Look(BLUE, "real"),
    "prefix_padding": Look(GREY, "repeated", "///"),
    "left_out": Look(SAND, "left out by the preset", "..."),
    "masked": Look(GREY, "masked", "///"),
    "crosses_episode": Look(RED, "crosses an episode", "xxx"),
    "skips_steps": Look(ORANGE, "skips steps", "///"),
    "padding_marked_real": Look(PINK, "padding marked real", "|||"),
    "real_marked_padding": Look(GREEN, "real marked padding", "---"),
    "wrong_split": Look(SAND, "wrong split", "..."),
    "not_found": Look(RED, "not found", "..."),
    "history": Look(SKY, "history"),
    "target": Look(BLUE, "target"),
    "before_start": Look(GREY, "before the start", "///"),
    "after_end": Look(GREY, "after the end", "\\\\\\"),
    "invalid_frame": Look(RED, "not valid", "xxx"),
    "stale": Look(RED, "stale", "..."),
    "generation_filtered": Look(SAND, "generation filtered", "..."),
    "time_gap": Look(ORANGE, "gap in time", "|||"),
    "continuity_break": Look(ORANGE, "break in time", "///"),
    "segment_boundary": Look(GREEN, "segment boundary", "---"),
    "segment_rejected": Look(PINK, "segment rejected", "|||"),
    "excluded": Look(VIOLET, "excluded", "xxx"),
    "no_anchor": Look(GREY, "too near an end"),
    "not_chosen": Look(GREY, "not chosen"),
    "out_of_reach": Look(GREY, "out of reach"),
}


@dataclass(frozen=True)
class Theme:
    """The colours of the background, of text, of faint lines and of shaded areas."""

    paper: str
    ink: str
    rule: str
    shade: str


LIGHT = Theme("#ffffff", "#262626", "#e4e4e4", "#c4c4c4")
DARK = Theme("#111111", "#dddddd", "#333333", "#555555")


class Target(NamedTuple):
    """Points ``[N, 2]`` of one trajectory on ``ax``, with the step of each, for a click to find."""

    ax: Axes
    id: str
    points: NDArray[Any]
    steps: NDArray[Any]


class PixelFigure(Figure):
    """A Figure that shows itself in a notebook without pyplot. Sizes are in CSS pixels."""

    def __init__(self, width: float, height: float, theme: Theme = LIGHT, **options: Any) -> None:
        size = (width / PIXELS_PER_INCH, height / PIXELS_PER_INCH)
        super().__init__(figsize=size, dpi=PIXELS_PER_INCH, facecolor=theme.paper, **options)
        FigureCanvasAgg(self)
        self.targets: list[Target] = []

    def target_at(self, x: float, y: float) -> tuple[str, int] | None:
        """The trajectory and step drawn nearest to a place, given as fractions from the top left."""
        place = np.array([x, 1 - y]) * self.bbox.size
        nearest, least = None, float(CLICK_PIXELS)
        for ax, id, points, steps in self.targets:
            distances = np.nan_to_num(np.hypot(*(ax.transData.transform(points) - place).T), nan=np.inf)
            if len(distances) and distances.min() < least:
                nearest, least = (id, int(steps[distances.argmin()])), distances.min()
        return nearest

    def png(self, pixel_ratio: float = 2) -> bytes:
        """Drawn by the canvas itself, since savefig would apply the user's ``savefig.bbox``."""
        with DRAWING:
            self.set_dpi(PIXELS_PER_INCH * pixel_ratio)
            canvas = FigureCanvasAgg(self)
            canvas.draw()  # type: ignore[no-untyped-call]
            self.set_dpi(PIXELS_PER_INCH)
            image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")  # type: ignore[no-untyped-call]
            # A figure is full of reference cycles, so its pixels would stay until a full garbage collection.
            vars(canvas.renderer).clear()
            FigureCanvasAgg(self)
        buffer = io.BytesIO()
        image.save(buffer, "png", compress_level=1)
        return buffer.getvalue()

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return self.png(), {"width": round(self.get_figwidth() * PIXELS_PER_INCH)}


def channel_look(number: int) -> tuple[str, str]:
    """The colour and dash of the ``number``-th line of a panel."""
    lap, colour = divmod(number, len(CHANNEL_COLOURS))
    return CHANNEL_COLOURS[colour], CHANNEL_DASHES[lap % len(CHANNEL_DASHES)]


def drawable(values: NDArray[Any]) -> NDArray[Any]:
    """The values, with any floats limited to the range that matplotlib can draw."""
    return values.clip(-HUGE, HUGE) if values.dtype.kind == "f" else values


def fitted_title(title: str, pixels: float) -> str:
    return shorten(title, int(pixels / TITLE_LETTER_PIXELS))


def literal(theme: Theme = LIGHT, size: float = FONT_SIZE) -> dict[str, Any]:
    """Text options under which a user's words stay as written: ``$`` starts no mathematics."""
    return {"parse_math": False, "usetex": False, "color": theme.ink, "size": size, "family": _families()}


def axes_or_new(ax: Axes | None, width: float, height: float, theme: Theme = LIGHT) -> Axes:
    return ax or PixelFigure(width, height, theme, layout="constrained").add_subplot()


def figure_of(ax: Axes) -> Figure:
    figure = ax.figure.figure  # A subfigure's own `figure` is the root.
    assert isinstance(figure, Figure)
    return figure


def dress(
    ax: Axes, theme: Theme, title: str = "", xlabel: str = "", ylabel: str = "", *, room: int = 0
) -> None:
    """Give axes the common look, with ``room`` free pixels under the title."""
    ax.set_facecolor(theme.paper)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(colors=GREY, labelcolor=theme.ink, labelsize=FONT_SIZE - 0.5, length=2.5, pad=2)
    ax.set_axisbelow(True)
    ax.set_title(
        shorten(title, 110),
        loc="left",
        y=1,
        pad=4 + room * 72 / PIXELS_PER_INCH,
        weight="bold",
        **literal(theme),
    )
    ax.set_xlabel(shorten(xlabel, 60), **literal(theme))
    ax.set_ylabel(shorten(ylabel, 24), **literal(theme))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(ScalarFormatter(useMathText=False))
        axis.get_offset_text().set(**literal(theme, FONT_SIZE - 1))
    ax.yaxis.get_offset_text().set(x=1, horizontalalignment="right")  # Clear of the title.
    ax.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))


def whole_numbers(bins: int = 4) -> MaxNLocator:
    return MaxNLocator(bins, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])


def progress_axis(ax: Axes) -> None:
    """Make x run through a trajectory, from 0% to 100%."""
    ax.set_xlim(0, 1)
    ax.xaxis.set_major_formatter(PercentFormatter(1))


def say(ax: Axes, words: str, theme: Theme = LIGHT, size: float = FONT_SIZE) -> None:
    """Write in the middle of the axes why they are empty."""
    ax.text(0.5, 0.5, words, ha="center", va="center", transform=ax.transAxes, **literal(theme, size))


def legend_beside(ax: Axes, entries: Legend, theme: Theme = LIGHT, **options: Any) -> None:
    legend(ax, entries, theme, loc="center left", bbox_to_anchor=(1.005, 0.5), **options)


def legend(ax: Axes, entries: Legend, theme: Theme, **options: Any) -> None:
    """The labels are set afterwards, since matplotlib would hide one that starts with an underscore."""
    if entries:
        handles = [handle for handle, _ in entries]
        box = ax.legend(handles, ["-"] * len(handles), frameon=False, fontsize=FONT_SIZE - 1, **options)
        for text, (_, label) in zip(box.get_texts(), entries, strict=True):
            text.set(text=shorten(label, 28), **literal(theme, FONT_SIZE - 1))


@cache
def _families() -> list[str]:
    """matplotlib's own font, and one for Chinese, Japanese and Korean if any is installed."""
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return ["DejaVu Sans", *[name for name in _WIDE_SCRIPT_FONTS if name in installed][:1]]
