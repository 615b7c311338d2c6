"""The Gallery tab: what do these moments look like?"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dynexplore._base.wording import count
from dynexplore.analysis.audits.report import Finding
from dynexplore.analysis.similarity import similar
from dynexplore.data.catalog import bare_name
from dynexplore.data.decisions.scores import peak_step
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.widgets.controls.channels import camera_options
from dynexplore.widgets.controls.gallery import Gallery, Moment
from dynexplore.widgets.controls.inputs import Options, Select
from dynexplore.widgets.controls.layout import placeholder, row
from dynexplore.widgets.controls.pager import Pager
from dynexplore.widgets.controls.progress import progress_on
from dynexplore.widgets.core import markup
from dynexplore.widgets.core.markup import Markup, tag
from dynexplore.widgets.core.view import Tab

PAGE = 24
MAX_MOMENTS = 100_000
GIVEN, SAMPLES, SIMILAR = "given", "samples", "similar"


class GalleryTab(Tab):
    """Any list of moments: those given, the given samples, the highest scores, or those like one moment.

    Attributes:
        shown, by: Which list is on show, and what makes moments alike.
    """

    title = "Gallery"

    def build(self) -> None:
        self._given: list[Moment] = []
        self._like: Moment | None = None
        self._first = 0  # The first moment of the page on show.
        self._chosen: str | None = None
        self.gallery = Gallery(self)
        self.shown = Select(
            self, "shown", "Show", options=self._lists, get=lambda: self._chosen, set=self._choose
        )
        self.by = Select(self, "alike", "Alike in", options=self._compared_fields)
        self.pager = Pager(self, self._turn)

    @property
    def code(self) -> str:
        """The line of Python that gives the similar moments or, for any other list, opens the dataset."""
        data = self.code_of(self.state.data)
        if self.shown.value != SIMILAR or self._like is None:
            return data
        return f"dx.similar({data}, {self._like.id!r}, {self._like.step}, by={self.by.value!r}, count={PAGE - 1})"

    @property
    def moments(self) -> Sequence[Moment]:
        """Those on show, on all pages."""
        name, data = self.shown.value, self.state.data
        if name in (GIVEN, None):
            return self._given
        key = name, data.reader, data.decisions.cuts, self._like, self.by.value
        return self.memo("moments", key, lambda: self._find(name))

    def show(self, moments: Any) -> None:
        """Show a table with the columns ``trajectory`` and ``step``, scores, a finding, or pairs of ID and step."""
        self._given = _checked_moments(self.state.data, moments)
        with self.window.acting():
            self._choose(GIVEN)

    def show_similar(self, id: str, step: int) -> None:
        self._like = Moment(id, min(step, self.state.data.length_of(id) - 1), "this moment")
        self._choose(SIMILAR)

    def render(self) -> Markup:
        if self.shown.value is None:
            return placeholder(
                "Click ",
                tag("b", "Find like moments"),
                " under a trajectory, or pass any list of moments as ",
                tag("code", "dx.explore(data, moments=…)"),
                ".",
            )
        controls = (
            self.shown.show(),
            self.by.show() if self.shown.value == SIMILAR else None,
            self.gallery.controls(),
        )
        return markup.join(row(controls), self.guarded(self._page))

    def _page(self) -> Markup:
        moments, first = self.moments, self._first
        if not moments:
            return markup.note("There are no such moments.")
        stop = min(first + PAGE, len(moments))
        listed = f"{'the first ' if len(moments) == MAX_MOMENTS else ''}{count(len(moments), 'moment')}"
        said = f"{first + 1:,}–{stop:,} of {listed}. Click one to open it."
        pager = self.pager.show(
            tag("span", said, css="dx-faint"), is_first=not first, is_last=stop == len(moments)
        )
        return markup.join(self.gallery.show(moments[first:stop], css="dx-large"), pager)

    def _lists(self) -> Options:
        subject, like = self.state.subject, self._like
        return [
            *([("the given moments", GIVEN)] if self._given else []),
            *([("your samples", SAMPLES)] if subject.samples is not None else []),
            *((f"the highest {name}", f"score {name}") for name in self.state.data.decisions.scores),
            *([(f"moments like step {like.step:,} of {like.id}", SIMILAR)] if like else []),
        ]

    def _compared_fields(self) -> Options:
        data = self.state.data
        return [
            *([("the state", None)] if data.fields_of("state") else []),
            *camera_options(data),
            *((bare_name(name), name) for name in self.state.channels),
        ]

    def _choose(self, name: str) -> None:
        self._chosen, self._first = name, 0

    def _turn(self, pages: int) -> None:
        self._first = max(0, min(self._first + pages * PAGE, (len(self.moments) - 1) // PAGE * PAGE))

    def _find(self, name: str) -> list[Moment]:
        if name == SAMPLES:
            return self._of_samples()
        if name == SIMILAR and self._like:
            return [self._like, *self._similar_to(self._like)]
        return self._highest(name.removeprefix("score "))

    def _of_samples(self) -> list[Moment]:
        samples = self.state.subject.samples
        anchors = samples.plan(np.arange(min(len(samples), MAX_MOMENTS))).anchors
        places = zip(anchors.positions.tolist(), anchors.steps.tolist(), strict=True)
        return [
            Moment(samples.trajectories.ids[position], step, f"sample {index:,}")
            for index, (position, step) in enumerate(places)
        ]

    def _similar_to(self, like: Moment) -> list[Moment]:
        data, progress = self.state.data, progress_on(self, "Indexing")
        hits = similar(data, like.id, like.step, by=self.by.value, count=PAGE - 1, progress=progress)
        return _checked_moments(data, hits)

    def _highest(self, score: str) -> list[Moment]:
        """The peak of each trajectory, the highest first."""
        column, decisions = f"{score}_max", self.state.data.decisions
        peaks = self.state.listing.table.set_index("id")[column].dropna().nlargest(MAX_MOMENTS)
        return [
            Moment(str(id), int(peak_step(str(id), decisions, column) or 0), f"{score} {markup.brief(value)}")
            for id, value in peaks.items()
        ]


def _checked_moments(data: TrajectorySet, given: Any) -> list[Moment]:
    moments = []
    for id, step, remark in _rows(given):
        if not 0 <= step <= data.length_of(id):
            raise ValueError(
                f"moments has step {step:,} of {id!r}, which has {count(data.length_of(id), 'step')}."
            )
        moments.append(Moment(id, int(step), remark))
    return moments


def _rows(given: Any) -> Iterable[tuple[str, int, str]]:
    """Each moment's ID, step and remark. The remark is made of a table's next two columns."""
    expected = "a table with the columns trajectory and step, what score gave, a finding, or pairs of an ID and a step"
    if isinstance(given, pd.Series | pd.DataFrame):
        table = given.to_frame() if isinstance(given, pd.Series) else given
        table = table[:MAX_MOMENTS].reset_index(drop="step" in table)
        if not {"trajectory", "step"} <= set(table):
            raise ValueError(f"moments must be {expected}; its columns are {list(table)}.")
        for record in table.to_dict("records"):
            id, step = record.pop("trajectory"), record.pop("step")
            further = list(record.items())[:2]
            yield id, step, ", ".join(f"{name} {markup.brief(value)}" for name, value in further)
        return
    for pair in given.moments if isinstance(given, Finding) else given:
        if isinstance(pair, str) or not isinstance(pair, Sequence) or len(pair) != 2:
            raise TypeError(f"moments must be {expected}; it holds {pair!r}.")
        yield pair[0], pair[1], ""
