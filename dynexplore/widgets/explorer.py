"""``explore``: every view of a dataset in one widget."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dynexplore._base.wording import rounded
from dynexplore.analysis.rejections import rejection_log
from dynexplore.analysis.unwrapping import is_a
from dynexplore.widgets import tabs
from dynexplore.widgets.check_grid import CheckGrid
from dynexplore.widgets.core import markup
from dynexplore.widgets.core.commands import checked_labels
from dynexplore.widgets.core.markup import Markup, tag
from dynexplore.widgets.core.state import State
from dynexplore.widgets.core.view import Tab, View

# Each is a function, so that a tab's imports, PyTorch among them, wait until it is opened.
TAB_CLASSES: dict[str, Callable[[], type[Tab]]] = {
    "Compare": lambda: tabs.CompareTab,
    "Overview": lambda: tabs.OverviewTab,
    "Trajectories": lambda: tabs.TrajectoriesTab,
    "Gallery": lambda: tabs.GalleryTab,
    "Windows": lambda: tabs.WindowsTab,
    "Masks": lambda: tabs.MasksTab,
    "Splits": lambda: tabs.SplitsTab,
    "Quotas": lambda: tabs.QuotasTab,
    "Rejections": lambda: tabs.RejectionsTab,
    "Audit": lambda: tabs.AuditTab,
}


def explore(
    subject: Any,
    spec: Any = None,
    *,
    overlay: Mapping[str, str] | None = None,
    labels: Sequence[str] | None = None,
    moments: Any = None,
) -> Any:
    """A widget that shows a dataset and what a model is fed from it. Looking changes nothing.

    Args:
        subject: A path, a TrajectorySet, samples, a mixture, a window dataset, a loader of any of those, a
            Subset, a source, an engine or an audited batch. A dict of datasets, as in ``{"sim": a, "real": b}``,
            compares them. An EpisodeContext, or its snapshots, gives a grid of rows by checks. A list of dicts goes
            through ``from_episodes``.
        spec: The SequenceSpecCfg that the Masks and Quotas tabs start from.
        overlay: Maps a field to one that is drawn over it, with the error, as in ``{"qd": "qd_pred"}``.
        labels: What the keys 1 to 9 give a trajectory. By default ``["verdict=good", "verdict=bad"]``.
        moments: What the Gallery shows: the result of ``similar`` or ``score``, a finding, or pairs of ID and step.
    """
    if is_a(subject, "recording.context.EpisodeContext"):
        subject = subject.snapshot()
    if isinstance(subject, list) and subject and isinstance(subject[0], dict) and "recordable" in subject[0]:
        return CheckGrid(subject)
    return Explorer(subject, spec, overlay=overlay, labels=labels, moments=moments)


class Explorer(View):
    """The tabs that apply to a dataset, over one ``trajectory``, ``step`` and ``selection``.

    Of a mixture or of several datasets, it shows one ``part`` at a time, and its members are that part's.
    """

    def __init__(
        self,
        subject: Any,
        spec: Any = None,
        *,
        overlay: Mapping[str, str] | None = None,
        labels: Sequence[str] | None = None,
        moments: Any = None,
    ) -> None:
        super().__init__()
        self._has_moments = moments is not None
        self.window = window = self._new_window(subject, spec, overlay, self._titles_of, self._make_tab)
        if labels is not None:
            window.given_labels = window.state.labels = checked_labels(labels)
        window.extra_header, window.handlers["part"] = self._part_buttons, window.show_part
        window.watchers.append(self._show_place)
        if moments is not None:
            window.tab("Gallery").show(moments)
        window.start()

    @property
    def titles(self) -> Sequence[str]:
        """The tabs' names."""
        return self.window.titles

    @property
    def tab(self) -> Any:
        """The tab on show."""
        return self.window.tab(self.window.title)

    @property
    def part(self) -> str:
        """The name of the dataset on show, among several or in a mixture. Set it to show another."""
        return self.window.part

    @part.setter
    def part(self, name: str) -> None:
        with self.window.lock:
            self.window.show_part(name)
            self.window.refresh()

    @property
    def code(self) -> str:
        """The line of Python that reproduces what the tab on show displays."""
        return str(self.tab.code)

    def open_tab(self, title: str) -> Any:
        """Show the tab called ``title`` and return it. A tab computes nothing until it is first opened."""
        self.window.open_tab(title)
        return self.window.tab(title)

    def _make_tab(self, title: str) -> Tab:
        return TAB_CLASSES[title]()(self.window)

    def _titles_of(self, state: State) -> tuple[tuple[str, ...], str]:
        """The tabs that apply, and the one to open first."""
        subject = state.subject
        # The engine has stopped, so it has no episodes to show.
        if subject.engine and subject.source is None:
            return ("Rejections",), "Rejections"
        is_compared = len(self.window.subjects) > 1 and subject.mixture is None
        applies = {
            "Compare": is_compared,
            "Overview": True,
            "Trajectories": True,
            "Gallery": subject.sampler is None or self._has_moments,
            "Windows": subject.sampler is None and subject.samples is None,
            "Masks": True,
            "Splits": subject.sampler is None,
            "Quotas": subject.sampler is not None,
            "Rejections": subject.sampler is None or subject.engine or rejection_log(state.data),
            "Audit": subject.sampler is None,
        }
        wanted = {
            "Gallery": self._has_moments,
            "Compare": is_compared,
            "Audit": subject.batch,
            "Masks": subject.samples is not None or subject.sampler is not None or state.spec,
            "Windows": subject.windows is not None,
            "Trajectories": state.overlay,
        }
        first = next((title for title, is_wanted in wanted.items() if is_wanted), "Overview")
        return tuple(title for title, does_apply in applies.items() if does_apply), first

    def _part_buttons(self) -> Markup | None:
        window, buttons = self.window, []
        for name, subject in window.subjects.items() if len(window.subjects) > 1 else ():
            words, tip = name, None
            if (mixture := subject.mixture) is not None:
                share, size = mixture.weights[name], len(subject.samples)
                words = f"{name} {share:.1%}"
                tip = f"{size:,} samples, each of which comes {rounded(share * len(mixture) / size)} times per epoch"
            is_shown = str(name == window.part).lower()
            buttons.append(markup.sending(words, "part", name, title=tip, aria_pressed=is_shown))
        return tag("div", buttons, css="dx-chips dx-parts") if buttons else None
