"""The Overview tab: what is in here, and which trajectories stand out?"""

from collections.abc import Sequence
from typing import Any

import ipywidgets
import pandas as pd

from dynexplore._base.wording import shorten
from dynexplore.analysis.pictures import cameras, moment, read_shown
from dynexplore.data.catalog import bare_name
from dynexplore.data.decisions.scores import peak_step
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.widgets import markup, overview_tables
from dynexplore.widgets.browser import Filters
from dynexplore.widgets.cameras import image_tag
from dynexplore.widgets.canvas import Event, Links
from dynexplore.widgets.markup import Markup, tag
from dynexplore.widgets.parts import button, classed, column, heading, html, row, show
from dynexplore.widgets.survey import SurveyPlots
from dynexplore.widgets.view import View

PAGE = 16
THUMBNAIL_PIXELS = 240


class OverviewTab(View):
    """All trajectories at once. A click on a row, a thumbnail or a line opens that trajectory.

    Attributes:
        browser: The controls ``search``, ``split``, ``shortest``, ``longest``, ``key``, ``condition``,
            ``previous`` and ``next``.
        measure: The button that fills in the columns of ``quality``. A small dataset does not wait for it.
        camera, progress: What the contact sheet shows.
        plots: The controls ``field``, ``channel`` and ``path``.
    """

    def build(self) -> Sequence[ipywidgets.Widget]:
        state, self.browser = self.state, Filters(self, PAGE)
        self.measure = self.on(
            button("Measure quality", "It reads the whole dataset", "dx-measure"),
            lambda _: state.measuring.start(),
        )
        self._meter, self._failure = ipywidgets.FloatProgress(max=1, description="Measuring"), html()
        state.measuring.watchers.append(lambda share: setattr(self._meter, "value", share))
        self._table, self._bars, self._sheet = (
            Links(self, self._handle, css) for css in ("dx-listing", "dx-bars", "dx-sheet")
        )
        names = cameras(state.data)
        options = [(shorten(bare_name(name), 40), name) for name in names]
        self.camera = self.on(classed(ipywidgets.Dropdown(description="Camera", options=options), "dx-long"))
        moments = [
            ("first", 0.0),
            ("a quarter in", 0.25),
            ("middle", 0.5),
            ("three quarters in", 0.75),
            ("last", 1.0),
        ]
        self.progress = self.on(ipywidgets.Dropdown(description="Frame", options=moments, value=0.5))
        self._films = column(
            row(
                heading("A frame of each trajectory on this page"),
                self.camera,
                self.progress,
                css="dx-section",
            ),
            self._sheet,
        )
        show(self._films, names)
        self.plots, self._nothing = SurveyPlots(self), html()
        table = column(
            self._table, row(self.browser.pager, self.measure, self._meter, self._failure), css="dx-major"
        )
        self._body = column(row(table, self._bars, css="dx-top"), self._films, self.plots.box)
        return [self.browser.filters, self._nothing, self._body]

    @property
    def table(self) -> pd.DataFrame:
        """Every row that passes the filters, as sorted, with the columns that are measured so far."""
        return self.state.listing.rows.copy()

    @property
    def code(self) -> str:
        """The line of Python that gives the table's own columns."""
        return f"{self.state.code_of(self.selection)}.table()"

    def render(self) -> None:
        state, listing, measuring = self.state, self.state.listing, self.state.measuring
        self.browser.render()
        show(self._body, len(listing.rows))
        why = (
            "No trajectory passes the filters. Loosen them above."
            if len(state.data)
            else "The dataset has no trajectories."
        )
        self._nothing.value = "" if len(listing.rows) else markup.warning(why)
        if not len(listing.rows):
            return
        show(self.measure, measuring.is_possible and measuring.share is None)
        show(self._meter, measuring.share not in (None, 1))
        self._failure.value = (
            markup.warning("Measuring failed: ", measuring.failure) if measuring.failure else ""
        )
        page = self.browser.page()
        self._table.value = overview_tables.listed(
            listing, page, state.trajectory, state.history.unsaved_ids()
        )
        self._bars.value = self.memo("bars", listing, lambda: overview_tables.bars(listing))
        if self.camera.value:
            key = state.data.reader, tuple(page["id"]), self.camera.value, self.progress.value
            frames = self.memo("frames", key, lambda: [self._frame(id) for id in page["id"]])
            self._sheet.value = markup.join(
                self._tile(id, *frame) for id, frame in zip(page["id"], frames, strict=True)
            )
        self.plots.render()

    def _frame(self, id: str) -> tuple[int, Markup]:
        data = self.state.data
        step = moment(data, id, self.progress.value)
        try:
            return step, image_tag(read_shown(data, id, self.camera.value, [step])[0], THUMBNAIL_PIXELS)
        except DatasetChangedError:
            raise
        except DatasetError as error:
            return step, tag("div", "cannot be read", css="dx-warning", title=error)

    def _tile(self, id: str, step: int, picture: Markup) -> Markup:
        css = "dx-dropped" if id in self.state.listing.dropped else ""
        caption = tag("div", shorten(id, 18))
        return tag(
            "figure",
            picture,
            caption,
            css=css,
            title=f"{id} at step {step:,}",
            data_action="frame",
            data_value=id,
        )

    def _handle(self, event: Event) -> None:
        state, listing = self.state, self.state.listing
        value: Any = event["value"]
        match event["type"]:
            case "sort":  # The largest first, which is usually what stands out.
                is_number = pd.api.types.is_numeric_dtype(listing.columns[value])
                state.sort_by(value, not listing.descending if listing.sort == value else is_number)
            case "open":  # At the step where an overlay is farthest off, or a score is highest.
                worst: Any = (
                    listing.rows.iloc[listing.places[value]].get("worst_step", pd.NA)
                    if state.overlay
                    else peak_step(value, state.data.decisions, listing.sort)
                )
                state.open(value, 0 if pd.isna(worst) else int(worst))
            case "frame":
                state.open(value, moment(state.data, value, self.progress.value))
            case "task":
                condition = f"= {value}"
                state.refilter(
                    key="task", condition="" if listing.filter.condition == condition else condition
                )
            case "lengths":
                shortest, longest = map(int, value.split())
                state.refilter(shortest=shortest, longest=longest)
