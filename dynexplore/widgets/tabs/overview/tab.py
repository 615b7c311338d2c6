"""The Overview tab: what is in here, and which trajectories stand out?"""

import pandas as pd

from dynexplore._base.wording import count
from dynexplore.analysis.overlays import worst_place
from dynexplore.analysis.pictures import moment
from dynexplore.analysis.topics import topic_table
from dynexplore.data.decisions.scores import peak_step
from dynexplore.data.staleness import has_arrivals
from dynexplore.widgets.controls.filters import Filters
from dynexplore.widgets.controls.gallery import Gallery, Moment
from dynexplore.widgets.controls.inputs import Button, Select
from dynexplore.widgets.controls.layout import row, section
from dynexplore.widgets.controls.pager import Pager
from dynexplore.widgets.controls.progress import progress_bar
from dynexplore.widgets.core import markup
from dynexplore.widgets.core.markup import Markup, tag
from dynexplore.widgets.core.view import Tab
from dynexplore.widgets.tabs.overview import table
from dynexplore.widgets.tabs.overview.plots import SurveyPlots

PAGE = 16
SUSPECTS = 6
RECORDINGS = 200  # The table of topics sums up at most this many.
FRAMES = [("first", 0), ("a quarter in", 0.25), ("middle", 0.5), ("three quarters in", 0.75), ("last", 1)]


class OverviewTab(Tab):
    """All trajectories at once. A click on a row, a thumbnail or a line opens that trajectory.

    Attributes:
        browser: The filters.
        measure: The button that fills in the columns of ``quality``. A small dataset does not wait for it.
        gallery, frame: The camera and the frame of the contact sheet.
        plots: The controls ``field``, ``channel`` and ``path``.
    """

    title = "Overview"

    def build(self) -> None:
        state, self.browser = self.state, Filters(self)
        self.measure = Button(
            self, "measure", "Measure quality", state.measuring.start, "It reads the whole dataset"
        )
        self.review = Button(self, "review-suspects", "Review the most suspicious", self._review)
        self.pager = Pager(self, self._turn)
        self.gallery, self.plots = Gallery(self), SurveyPlots(self)
        self.frame = Select(self, "frame-at", "Frame", 0.5, options=lambda: FRAMES)
        self.handlers |= {
            "column": self._sort_by,
            "worst": self._plot_the_worst,
            "task": self._filter_by_task,
            "lengths": lambda bounds: state.refilter(shortest=bounds[0], longest=bounds[1]),
        }

    @property
    def table(self) -> pd.DataFrame:
        """Every row that passes the filters, as sorted, with the columns that are measured so far."""
        return self.state.listing.rows.copy()

    @property
    def code(self) -> str:
        """The line of Python that gives the table's own columns."""
        return f"{self.code_of(self.selection)}.table()"

    def render(self) -> Markup:
        state, browser = self.state, self.browser
        filters = row(browser.common(), browser.further(), browser.resets(), css="dx-filters")
        if why := browser.why_empty():
            return markup.join(filters, why)
        first, ids = state.order.page(state.trajectory, PAGE)
        total, listing = len(state.order.ids), state.listing
        shown = tag("span", f"{first + 1:,}–{first + len(ids):,} of {total:,}", css="dx-count")
        pager = self.pager.show(shown, is_first=not first, is_last=first + PAGE >= total)
        listed = table.listed(state, ids, self._worst_step)
        bars = self.memo("bars", listing, lambda: table.bars(listing))
        return markup.join(
            filters,
            self.guarded(self._most_suspicious),
            tag(
                "div",
                tag("div", listed, pager, css="dx-listing"),
                tag("div", bars, css="dx-bars"),
                css="dx-beside",
            ),
            self.guarded(self._topics),
            self.guarded(lambda: self._contact_sheet(list(ids))),
            self.guarded(self.plots.show),
        )

    def _most_suspicious(self) -> Markup | None:
        """Once the measuring has begun, this keeps its height, so that its result moves nothing under the pointer."""
        listing, measuring = self.state.listing, self.state.measuring
        if failure := measuring.failure:
            return self.memo("failure", failure, lambda: self.window.report(failure))
        if measuring.share is None:
            return section("The most suspicious", self.measure.show()) if measuring.is_possible else None
        if measuring.share < 1:
            waiting = tag("div", progress_bar("Measuring", measuring.share), css="dx-suspects")
            return markup.join(section("The most suspicious", self.review.show(disabled=True)), waiting)
        if listing.measured is None or "suspicion" not in listing.measured:
            return None
        ranked = listing.measured[listing.measured.index.isin(set(listing.ids) - set(listing.dropped))]
        why = ranked.sort_values("suspicion", ascending=False, kind="stable")["why"]
        # One of each kind first, since six alike would say less.
        kinds = why[why != ""].drop_duplicates()
        shown = pd.concat([kinds, why.drop(kinds.index)])[:SUSPECTS]
        moments = [Moment(str(id), moment(listing.data, str(id), 0.5), words) for id, words in shown.items()]
        flagged = int((why != "").sum())
        verdict = f"something stands out in {flagged:,} of {count(len(why), 'trajectory')}"
        heading = f"The most suspicious: {verdict if flagged else 'nothing stands out'}"
        return markup.join(
            section(heading, self.review.show()), self.gallery.show(moments, css="dx-suspects")
        )

    def _topics(self) -> Markup | None:
        data = self.state.data
        if not has_arrivals(data):
            return None
        scope = f", in the first {RECORDINGS} recordings" if len(data) > RECORDINGS else ""
        topics = self.memo(
            "topics", data.reader, lambda: table.topics(topic_table(data.select(data.ids[:RECORDINGS])))
        )
        return markup.join(
            section(f"Topics{scope}"), topics, markup.note(data.reader.catalog.metadata.get("steps"))
        )

    def _contact_sheet(self, ids: list[str]) -> Markup | None:
        data = self.state.data
        if not data.fields_of("picture"):
            return None
        moments = [Moment(id, moment(data, id, self.frame.value)) for id in ids]
        heading = section(
            "A frame of each trajectory on this page", self.gallery.controls(), self.frame.show()
        )
        return markup.join(heading, self.gallery.show(moments, css="dx-contact"))

    def _worst_step(self, id: str) -> int | None:
        """Where an overlay is farthest off, or a score is highest."""
        state, measured = self.state, self.state.listing.measured
        if not state.overlay:
            return peak_step(id, state.data.decisions, state.sort)
        step = None if measured is None else measured["worst_step"].get(id)
        return None if step is None or pd.isna(step) else int(step)

    def _plot_the_worst(self, id: str) -> None:
        state = self.state
        step, channels = worst_place(state.data, id, state.overlay)
        state.channels = {**state.channels, **channels}
        state.go(id, step or 0)

    def _review(self) -> None:
        self.browser.kind.value = "suspicious"
        self.state.relist(sort="", descending=False)
        if "Trajectories" in self.window.titles:
            self.window.open_tab("Trajectories")

    def _turn(self, pages: int) -> None:
        state = self.state
        first = state.order.page(state.trajectory, PAGE)[0] + pages * PAGE
        if 0 <= first < len(state.order.ids):
            state.go(state.order.ids[first], 0)

    def _sort_by(self, name: str) -> None:
        """Numbers go from the largest down, which is usually what stands out. A second click reverses the order."""
        state = self.state
        is_number = pd.api.types.is_numeric_dtype(state.listing.columns[name])
        state.relist(sort=name, descending=not state.descending if state.sort == name else is_number)

    def _filter_by_task(self, task: str) -> None:
        condition = f"= {task}"
        self.state.refilter(
            key="task", condition="" if self.state.filter.condition == condition else condition
        )
