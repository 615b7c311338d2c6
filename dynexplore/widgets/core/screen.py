"""The browser's width, theme and codecs."""

from dataclasses import dataclass

from dynexplore._base.jsontext import Json
from dynexplore.plots import style

MIN_WIDTH, MAX_WIDTH = 280, 3000
# As in style.css: below this width a tab has one column, and above it a side column of these pixels.
NARROW, SIDE = 720, 236


@dataclass(frozen=True)
class Screen:
    """The defaults hold until the browser's first report, which the kernel cannot read while a cell runs."""

    width: int = 960
    theme: style.Theme = style.LIGHT
    pixel_ratio: float = 1
    codecs: tuple[str, ...] = ("av1", "h264", "vp9")

    @classmethod
    def of(cls, event: Json) -> "Screen":
        width, ratio = max(MIN_WIDTH, min(event["width"], MAX_WIDTH)), max(1, min(event["ratio"], 3))
        return cls(int(width), style.DARK if event["dark"] else style.LIGHT, ratio, tuple(event["codecs"]))

    @property
    def main_width(self) -> int:
        """The pixels of a tab's main column."""
        return self.width if self.width < NARROW else self.width - SIDE
