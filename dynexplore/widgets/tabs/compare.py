"""The Compare tab: how do two datasets differ?"""

from typing import Any

import pandas as pd

from dynexplore._base.wording import count
from dynexplore.analysis.comparison import compare
from dynexplore.analysis.differences import matched_fields
from dynexplore.analysis.pictures import moment
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.plots.comparison import compared_channel, compared_lengths
from dynexplore.plots.style import DATASET_LOOKS
from dynexplore.widgets.controls.canvas import Canvas
from dynexplore.widgets.controls.gallery import camera_thumbnail
from dynexplore.widgets.controls.inputs import Options, Select, plain_options
from dynexplore.widgets.controls.layout import placeholder, row, scrolling_table, section, share_cell
from dynexplore.widgets.controls.progress import progress_on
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
        others = plain_options(name for name in self.window.subjects if name != self._name)
        self.other = Select(self, "other", "with", options=lambda: others)
        self.difference = Select(self, "difference", options=self._rows, default=self._first_with_a_picture)
        self._canvas = Canvas(self, "compared")

    @property
    def table(self) -> pd.DataFrame:
        """What ``compare`` gives."""
        both = self._both()
        return self.memo("table", both, lambda: compare(*both, progress=progress_on(self, "Comparing")))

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
                share_cell(own["difference"]),
                (tag("td", own[side]) for side in "ab"),
                css="dx-current" if number == chosen else "",
                **markup.sends("difference", number, own["what"]),
            )
            for number, own in enumerate(table.to_dict("records"))
        ]
        head = (tag("th", words) for words in ("what", "difference", *names))
        return markup.join(
            tag("div", self._evidence(table.iloc[chosen], names), css="dx-drawn-together"),
            section(
                "What differs, from 0 for no more than chance to 1 for no overlap. Click a row to draw it."
                if table["difference"].round(2).any()
                else "Nothing differs by more than chance. Click a row to draw it."
            ),
            scrolling_table(head, rows, "dx-differences"),
            markup.note("Numbers are given as mean ± standard deviation."),
            markup.code(self.code),
        )

    def _evidence(self, chosen: "pd.Series[Any]", names: tuple[str, str]) -> Markup | None:
        """A picture of one row of the table or, if it has none, the row as a sentence."""
        both = self._both()
        datasets, width, theme = dict(zip(names, both, strict=True)), self.window.screen.width, self.theme
        if chosen["kind"] == "length":
            return self._canvas.show(
                (both, names), lambda: compared_lengths(datasets, theme=theme, width=width)
            )
        other_field = matched_fields(*both).get(chosen["field"])
        fields = chosen["field"], other_field or ""
        if other_field and fields[0] in both[0].fields_of("picture"):
            frames = map(_frames, names, both, fields)
            return self.memo("frames", (both, names, fields), lambda: markup.join(frames))
        if chosen["kind"] == "channel":
            channel = int(chosen["channel"])
            return self._canvas.show(
                (both, names, fields, channel),
                lambda: compared_channel(datasets, fields, channel, theme=theme, width=width),
            )
        return placeholder(f"{chosen['what']}: {chosen['a']} in {names[0]}, and {chosen['b']} in {names[1]}.")

    def _both(self) -> tuple[TrajectorySet, TrajectorySet]:
        return self.cleaned, self.window.state_of(self.other.value).cleaned

    def _rows(self) -> Options:
        return [(what, number) for number, what in enumerate(self.table["what"][:LISTED])]

    def _first_with_a_picture(self) -> int:
        return int(self.table["kind"].isin(["channel", "camera", "length"]).to_numpy().argmax())


def _frames(name: str, data: TrajectorySet, camera: str) -> Markup:
    """The middle frame of a few trajectories from all over the set."""
    tiles = (
        tag(
            "figure",
            camera_thumbnail(data, id, camera, moment(data, id, 0.5)),
            tag("figcaption", tag("b", name), tag("span", id)),
            css="dx-moment",
        )
        for id in data.ids[:: max(1, len(data) // FRAMES)][:FRAMES]
    )
    return tag("div", tiles, css="dx-gallery dx-six")
