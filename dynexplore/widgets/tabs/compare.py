"""The Compare tab: how do two datasets differ?"""

from typing import Any

import pandas as pd

from dynexplore._base.wording import count
from dynexplore.analysis.comparison import compare
from dynexplore.analysis.pictures import cameras, moment, read_shown
from dynexplore.data.catalog import bare_name
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.plots.datasets import compared_channel, compared_lengths
from dynexplore.plots.style import DATASET_LOOKS
from dynexplore.widgets.controls.canvas import Canvas
from dynexplore.widgets.controls.gallery import THUMBNAIL_PIXELS, image_tag
from dynexplore.widgets.controls.inputs import Options, Select
from dynexplore.widgets.controls.layout import progress, row, section
from dynexplore.widgets.core import markup
from dynexplore.widgets.core.markup import Markup, tag
from dynexplore.widgets.core.view import Tab

LISTED = 200
FRAMES = 6


class CompareTab(Tab):
    """The dataset on show beside another: what differs most, and the two drawn together.

    Attributes:
        other, difference: The other dataset's name, and the row of ``table`` that is drawn.
    """

    title = "Compare"

    def build(self) -> None:
        self._name = self.window.part
        others = [(name, name) for name in self.window.subjects if name != self._name]
        self.other = Select(self, "other", "with", options=lambda: others)
        self.difference = Select(self, "difference", options=self._rows, default=self._first_with_a_picture)
        self._canvas = Canvas(self, "compared")

    @property
    def table(self) -> pd.DataFrame:
        """What ``compare`` gives."""
        both = self._both()
        return self.memo("table", both, lambda: compare(*both, progress=self._tell))

    @property
    def code(self) -> str:
        """The line of Python that gives the table."""
        return f"dx.compare({', '.join(map(self.code_of, self._both()))})"

    def render(self) -> Markup:
        names = self._name, self.other.value
        chips = [
            markup.chip(look, f"{name}: {count(len(data), 'trajectory')}")
            for look, name, data in zip(DATASET_LOOKS, names, self._both(), strict=True)
        ]
        head = row(chips, self.other.show() if len(self.other.options) > 1 else None)
        return markup.join(head, self.guarded(lambda: self._differences(names)))

    def _differences(self, names: tuple[str, str]) -> Markup:
        table, chosen = self.table[:LISTED], self.difference.value
        rows = [
            tag(
                "tr",
                tag("td", own["what"]),
                tag(
                    "td",
                    tag("span", f"{own['difference']:.2f}", style=f"--share:{100 * own['difference']:.0f}%"),
                    css="dx-share",
                ),
                (tag("td", own[side]) for side in "ab"),
                css="dx-current" if number == chosen else "",
                **markup.sends("difference", number, own["what"]),
            )
            for number, own in enumerate(table.to_dict("records"))
        ]
        head = tag("tr", (tag("th", words) for words in ("what", "difference", *names)))
        return markup.join(
            tag("div", self._evidence(table.iloc[chosen], names), css="dx-drawn-together") if rows else None,
            section(
                "What differs, from 0 for no more than chance to 1 for no overlap. Click a row to draw it."
                if table["difference"].any()
                else "Nothing differs by more than chance. Click a row to draw it."
            ),
            tag("div", tag("table", head, rows, css="dx-table dx-wide"), css="dx-scroll dx-differences"),
            markup.code(self.code),
        )

    def _evidence(self, own: "pd.Series[Any]", names: tuple[str, str]) -> Markup | None:
        both, name = self._both(), own["field"]
        datasets, width, theme = dict(zip(names, both, strict=True)), self.window.screen.width, self.theme
        is_shared = isinstance(name, str) and all(data.has_field(bare_name(name)) for data in both)
        if is_shared and name in cameras(both[0]):
            return self.memo(
                "frames", (both, name), lambda: markup.join(_frames(*pair, name) for pair in datasets.items())
            )
        if is_shared and not pd.isna(own["channel"]):
            place = bare_name(name), int(own["channel"])
            return self._canvas.show(
                (both, place), lambda: compared_channel(datasets, *place, theme=theme, width=width)
            )
        if own["kind"] != "length":
            said = f"{own['what']}: {own['a']} in {names[0]}, and {own['b']} in {names[1]}."
            return tag("div", said, css="dx-empty")
        return self._canvas.show(both, lambda: compared_lengths(datasets, theme=theme, width=width))

    def _both(self) -> tuple[TrajectorySet, TrajectorySet]:
        return self.cleaned, self.window.state_of(self.other.value).cleaned

    def _rows(self) -> Options:
        return [(what, number) for number, what in enumerate(self.table["what"][:LISTED])]

    def _first_with_a_picture(self) -> int:
        return int(self.table["kind"].isin(["channel", "camera", "length"]).to_numpy().argmax())

    def _tell(self, share: float) -> None:
        self.window.show_work(progress("Comparing", round(share * 50) / 50))


def _frames(name: str, data: TrajectorySet, camera: str) -> Markup:
    """The middle frame of a few trajectories from all over the set."""
    camera = data.full_name(bare_name(camera))
    tiles = (
        tag(
            "figure",
            image_tag(read_shown(data, id, camera, [moment(data, id, 0.5)])[0], THUMBNAIL_PIXELS),
            tag("figcaption", tag("b", name), tag("span", id)),
            css="dx-moment",
        )
        for id in data.ids[:: max(1, len(data) // FRAMES)][:FRAMES]
    )
    return tag("div", tiles, css="dx-gallery dx-six")
