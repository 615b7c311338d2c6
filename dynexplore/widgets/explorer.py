"""``explore``: every view of a dataset in one widget."""

from collections.abc import Mapping, Sequence
from typing import Any

import ipywidgets

import dynexplore
from dynexplore._base.wording import count
from dynexplore.analysis.rejections import rejection_log
from dynexplore.analysis.unwrapping import is_a, unwrapped
from dynexplore.data.splits import SPLITS
from dynexplore.datasets.own_data import from_episodes
from dynexplore.plots.style import REASON_LOOKS
from dynexplore.widgets import markup
from dynexplore.widgets.check_grid import CheckGrid
from dynexplore.widgets.markup import Markup, tag
from dynexplore.widgets.mixture import MixtureExplorer
from dynexplore.widgets.parts import column, html, show
from dynexplore.widgets.state import State
from dynexplore.widgets.view import View

LIVE = ("Quotas", "Rejections")


def explore(subject: Any, spec: Any = None, *, overlay: Mapping[str, str] | None = None) -> Any:
    """A widget that shows a dataset and what a model is fed from it. Looking changes nothing.

    Args:
        subject: A path, a TrajectorySet, samples, a mixture, a window dataset, a loader of any of those, a
            Subset, a source, an engine or an audited batch. An EpisodeContext, or its snapshots, gives a grid
            of rows by checks. A list of dicts goes through ``from_episodes``.
        spec: The SequenceSpecCfg that the Masks and Quotas tabs start from.
        overlay: Maps a field to one that is drawn over it, with the error, as in ``{"qd": "qd_pred"}``.
    """
    inner, weights = unwrapped(subject)
    if is_a(inner, "Mixture"):
        return MixtureExplorer(inner, weights, lambda part: Explorer(part, spec, overlay=overlay))
    if is_a(subject, "EpisodeContext"):
        subject = subject.snapshot()
    if isinstance(subject, list) and subject and isinstance(subject[0], dict) and "recordable" in subject[0]:
        return CheckGrid(subject)
    if isinstance(subject, list | dict):
        subject = from_episodes(subject)
    return Explorer(subject, spec, overlay=overlay)


class Explorer(View):
    """The tabs that apply to one dataset, over one ``trajectory``, ``step`` and ``selection``.

    Attributes:
        titles: The tabs' names.
    """

    def build(self) -> Sequence[ipywidgets.Widget]:
        state, subject = self.state, self.state.subject
        self.titles, first = _titles(state)
        state.open_tab = self.open_tab
        self._built: dict[str, View] = {}
        self._header = html(css="dx-header")
        waiting = markup.note("Waiting for the kernel. If a cell is running, this tab is drawn when it ends.")
        self._tabs = ipywidgets.Tab([column(html(waiting)) for _ in self.titles], titles=self.titles)
        self._tabs.selected_index = self.titles.index(first)
        self._tabs.observe(lambda _: self.act(self._show_current), "selected_index")
        self._show_current()
        for title in LIVE if subject.sampler else ():  # They can then be opened while a cell runs.
            if title in self.titles and title not in self._built:
                self._build(title).shown = False
        if subject.engine:
            self.follow(lambda: subject.engine.get_stats()["state"])
        return [self._header, *([self.saving.box] if self.saving else []), self._tabs]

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
        engine = self.state.subject.engine
        self._header.value = self.memo(
            "header", (self.state.listing, engine and engine.get_stats()["state"]), self._describe
        )

    def _show_current(self) -> None:
        current = self.titles[self._tabs.selected_index]
        for title, tab in self._built.items():
            tab.shown = title == current
        if current in self._built:
            self.state.update()
        else:
            self._build(current)
            if current in ("Masks", "Windows") and self.state.step == 0:
                self.tab.show_first_sample()

    def _build(self, title: str) -> View:
        # Looked up by name, so that a tab's imports, PyTorch among them, wait until it is opened.
        self._built[title] = getattr(dynexplore, f"{title}Tab")(self.state)
        page = self._tabs.children[self.titles.index(title)]
        show(page.children[0], False)
        page.children += (self._built[title],)
        return self._built[title]

    def _describe(self) -> Markup:
        data, selected, engine = self.cleaned, len(self.selection), self.state.subject.engine
        dropped = len(data.decisions.dropped)
        state = engine.get_stats()["state"] if engine else None
        splits = " / ".join(f"{data.splits.count(split):,} {split}" for split in SPLITS)
        assigned = None if data.split_seed is None else f" (assigned here with seed {data.split_seed})"
        problems = sorted(data.problems, key=lambda problem: not problem.is_damage)
        cuts = [cut for id, its_cuts in data.decisions.cuts.items() if id in data for cut in its_cuts]
        excluded = sum(cut.stop - cut.start for cut in cuts)
        gone = [
            count(number, noun) for number, noun in ((dropped, "trajectory"), (excluded, "step")) if number
        ]
        lost = sum(problem.is_damage for problem in problems)
        return markup.join(
            tag(
                "div",
                tag("b", "engine" if engine else data.name, title=data.path),
                None if engine else tag("span", data.format),
                tag("span", f"{count(len(data), 'trajectory')}, {count(int(data.lengths.sum()), 'step')}"),
                markup.chip(REASON_LOOKS["excluded"], f"{' and '.join(gone)} excluded") if gone else None,
                tag("span", f"{1 / data.dt:.4g} Hz" if data.dt else "rate not stored"),
                tag("span", splits, assigned) if data.path else None,
                tag("mark", f"{selected:,} selected") if selected < len(data) else None,
                tag("span" if state == "running" else "mark", f"engine {state}", css="dx-engine")
                if engine
                else None,
                css="dx-facts",
            ),
            markup.warning(markup.details("The producer failed", tag("pre", engine.failure), open=True))
            if state == "failed"
            else None,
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


def _titles(state: State) -> tuple[tuple[str, ...], str]:
    """The tabs that apply, and the one to open first."""
    subject = state.subject
    if subject.engine and subject.source is None:  # Its episodes ended with it.
        return ("Rejections",), "Rejections"
    if subject.sampler:
        has_ledger = subject.engine or rejection_log(state.data)
        return (
            "Overview",
            "Trajectories",
            "Masks",
            "Quotas",
            *(["Rejections"] if has_ledger else []),
        ), "Masks"
    windows = ["Windows"] if subject.samples is None else []
    titles = ("Overview", "Trajectories", *windows, "Masks", "Splits", "Rejections", "Audit")
    wanted = {
        "Audit": subject.batch,
        "Masks": subject.samples is not None or state.spec,
        "Windows": subject.windows is not None,
        "Trajectories": state.overlay,
    }
    return titles, next((title for title, is_wanted in wanted.items() if is_wanted), "Overview")
