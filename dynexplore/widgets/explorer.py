"""``explore``: every view of a dataset in one widget."""

from collections.abc import Sequence
from typing import Any

import ipywidgets

import dynexplore
from dynexplore._base.wording import count
from dynexplore.analysis.rejections import rejection_log
from dynexplore.data.splits import SPLITS
from dynexplore.datasets.own_data import from_episodes
from dynexplore.widgets import markup
from dynexplore.widgets.check_grid import CheckGrid
from dynexplore.widgets.markup import Markup, tag
from dynexplore.widgets.mixture import MixtureExplorer
from dynexplore.widgets.state import is_a
from dynexplore.widgets.view import View, column, html, show


def explore(subject: Any, spec: Any = None) -> Any:
    """A widget that shows a dataset and what a model is fed from it. Looking changes nothing.

    Args:
        subject: A path, a TrajectorySet, samples, a mixture, a window dataset, a source, an engine or an
            audited batch. An EpisodeContext, or its snapshots, gives a grid of rows by checks. A list of dicts
            goes through ``from_episodes``.
        spec: The SequenceSpecCfg that the Masks and Quotas tabs start from.
    """
    if is_a(subject, "Mixture"):
        return MixtureExplorer(subject, Explorer)
    if is_a(subject, "EpisodeContext"):
        subject = subject.snapshot()
    if isinstance(subject, list) and subject and isinstance(subject[0], dict) and "recordable" in subject[0]:
        return CheckGrid(subject)
    if isinstance(subject, list | dict):
        subject = from_episodes(subject)
    return Explorer(subject, spec)


class Explorer(View):
    """The tabs that apply to one dataset, over one ``trajectory``, ``step`` and ``selection``.

    Attributes:
        titles: The tabs' names.
    """

    def build(self) -> Sequence[ipywidgets.Widget]:
        state = self.state
        self.titles: tuple[str, ...] = (
            "Trajectories",
            *(("Masks", "Quotas") if state.sampler else ("Windows", "Masks", "Splits")),
        )
        if state.samples is not None:
            self.titles = ("Samples", "Trajectories", "Splits")
        if state.engine or rejection_log(state.data):
            self.titles += ("Rejections",)
        self.titles += () if state.sampler else ("Audit",)
        state.open_tab = self.open_tab
        self._built: dict[str, View] = {}
        self._header = html(css="dx-header")
        self._tabs = ipywidgets.Tab(
            [column(html(markup.note("Loading…"))) for _ in self.titles], titles=self.titles
        )
        first = (
            "Masks" if state.sampler or state.spec else "Trajectories" if state.windows is None else "Windows"
        )
        first = first if state.samples is None else "Samples"
        self._tabs.selected_index = self.titles.index("Audit" if state.batch else first)
        self._tabs.observe(lambda _: self.act(self._show_current), "selected_index")
        self._show_current()
        return [self._header, self._tabs]

    @property
    def tab(self) -> Any:
        """The tab on show."""
        return self._built[self.titles[self._tabs.selected_index]]

    @property
    def code(self) -> str:
        """The line of Python that reproduces what the tab on show displays."""
        return str(self.tab.code)

    def open_tab(self, title: str) -> Any:
        """Show the tab called ``title`` and return it. A tab computes nothing until it is first opened."""
        if title not in self.titles:
            raise KeyError(f"There is no tab {title!r} here. The tabs are {', '.join(self.titles)}.")
        self._tabs.selected_index = self.titles.index(title)
        if title not in self._built:  # It could not be built, and the caller should see why.
            raise self.errors[-1]
        return self.tab

    def render(self) -> None:
        self._header.value = self.memo("header", self.state.listing, self._describe)

    def _show_current(self) -> None:
        index = self._tabs.selected_index
        current = self.titles[index]
        for title, tab in self._built.items():
            tab.shown = title == current
        if current in self._built:
            self.state.update()
        else:
            # Looked up by name, so that a tab's imports, PyTorch among them, wait until it is opened.
            self._built[current] = getattr(dynexplore, f"{current}Tab")(self.state)
            page = self._tabs.children[index]
            show(page.children[0], False)
            page.children += (self._built[current],)

    def _describe(self) -> Markup:
        data, selected = self.state.data, len(self.selection)
        splits = " / ".join(f"{data.splits.count(split):,} {split}" for split in SPLITS)
        assigned = None if data.split_seed is None else f" (assigned here with seed {data.split_seed})"
        problems = sorted(data.problems, key=lambda problem: not problem.is_damage)
        cuts = [cut for id, own in data.decisions.cuts.items() if id in data for cut in own]
        excluded = sum(cut.stop - cut.start for cut in cuts)
        lost = sum(problem.is_damage for problem in problems)
        return markup.join(
            tag(
                "div",
                tag("b", data.name, title=data.path),
                tag("span", data.format),
                tag("span", f"{count(len(data), 'trajectory')}, {count(int(data.lengths.sum()), 'step')}"),
                tag("mark", f"{count(excluded, 'step')} excluded") if excluded else None,
                tag("span", f"{1 / data.dt:.4g} Hz" if data.dt else "rate not stored"),
                tag("span", splits, assigned) if data.path else None,
                tag("mark", f"{selected:,} selected") if selected < len(data) else None,
                css="dx-facts",
            ),
            markup.warning(
                markup.details(
                    f"{count(len(problems), 'problem')}: {f'{lost:,} with lost data' if lost else 'no data is lost'}",
                    markup.bullets(
                        (markup.join(tag("b", "Lost: ") if p.is_damage else None, p) for p in problems),
                        len(problems),
                    ),
                    open=len(problems) <= 4,
                )
            )
            if problems
            else None,
        )
