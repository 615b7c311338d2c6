"""The Splits tab: is my validation set fair?"""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dynexplore._base.wording import count
from dynexplore.analysis.audits.report import AuditReport
from dynexplore.analysis.splits import SAMPLED_TRAJECTORIES, split_summary
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.plots import splits as plots
from dynexplore.plots.style import REASON_LOOKS, SPLIT_LOOKS, PixelFigure, say
from dynexplore.widgets.controls.auditor import Auditor, scope_note
from dynexplore.widgets.controls.canvas import Canvas
from dynexplore.widgets.controls.channels import OneChannel
from dynexplore.widgets.controls.grouping import group_by_control
from dynexplore.widgets.controls.inputs import Check, Number, Select
from dynexplore.widgets.controls.layout import body, group, title
from dynexplore.widgets.controls.specs import WindowControls
from dynexplore.widgets.core import markup
from dynexplore.widgets.core.commands import resplit
from dynexplore.widgets.core.markup import Markup, tag
from dynexplore.widgets.core.view import Tab

USUAL_PERCENT = 10  # What ``resplit`` gives to validation and to test, unless it is told otherwise.


class SplitsTab(Tab):
    """The dataset's splits compared by size, length and one channel, with other seeds to preview.

    Attributes:
        history_length, include_prefix, field, channel: What is counted and drawn.
        preview, seed, validation, test, group_by: Another split to look at.
    """

    title = "Splits"

    def build(self) -> None:
        self._windows, chosen = WindowControls(self), OneChannel(self, "Channel")
        self.history_length, self.include_prefix = self._windows.history_length, self._windows.include_prefix
        self.field, self.channel = chosen.field, chosen.channel
        self.preview = Check(self, "preview", "Preview another split", False)
        self.seed = Number(self, "seed", "Seed", 1)
        self.validation = Number(self, "validation", "Validation %", USUAL_PERCENT, high=49)
        self.test = Number(self, "test", "Test %", USUAL_PERCENT, high=49)
        self.group_by = group_by_control(self)
        self._canvas, self.auditor = Canvas(self, "splits"), Auditor(self)

    @property
    def code(self) -> str:
        """The line of Python that gives the splits on show."""
        options = ", ".join(f"{name}={value!r}" for name, value in self._options().items())
        return self.code_of(self.cleaned) + (f".resplit({options})" if self._is_previewing else "")

    @property
    def compared(self) -> TrajectorySet:
        """The set on show: the cleaned dataset or, in a preview, what it would become."""
        data, options = self.cleaned, self._options()
        if not self.preview.value or not len(data):
            return data
        previewed = self.memo("preview", (data, options), lambda: resplit(data, options))
        return (
            data if (previewed.splits, previewed.split_seed) == (data.splits, data.split_seed) else previewed
        )

    @property
    def _is_previewing(self) -> bool:
        return self.compared is not self.cleaned

    def render(self) -> Markup:
        anew: list[Number | Select] = [self.seed, self.validation, self.test, self.group_by]
        before = [
            group(
                "Split anew", self.preview.show(), (own.show(disabled=not self.preview.value) for own in anew)
            ),
            group("Count windows of", self._windows.show()),
        ]
        after = (
            group("Compare a channel", self.field.show(), self.channel.show()) if self.field.value else None
        )
        return body(before, self.guarded(self._main), after)

    def _options(self) -> dict[str, Any]:
        """The arguments of ``resplit`` that the controls stand for."""
        options: dict[str, Any] = {"seed": self.seed.value}
        if self.group_by.value:
            options["group_by"] = self.group_by.value
        if (self.validation.value, self.test.value) != (USUAL_PERCENT, USUAL_PERCENT):
            options |= {"validation": self.validation.value / 100, "test": self.test.value / 100}
        return options

    def _main(self) -> Markup:
        state, data = self.state, self.compared
        if not len(data):
            return markup.warning("The dataset has no trajectories.")
        key = data, state.history_length, state.include_prefix
        return markup.join(
            self._describe(data),
            scope_note(state),
            tag("div", self.memo("table", key, lambda: self._summarise(data)), css="dx-scroll dx-summary"),
            self._leaks(data) if len(set(data.splits)) > 1 else None,
            self._canvas.show((key, self.field.value, self.channel.value), lambda: self._figure(data)),
            markup.code(self.code),
        )

    def _leaks(self, data: TrajectorySet) -> Markup:
        report = self.auditor.report(data)
        button = self.auditor.run.show() if report is None else None
        return tag("div", _leak_summary(report, self._is_previewing), button, css="dx-leaks")

    def _describe(self, data: TrajectorySet) -> Markup:
        if self._is_previewing:
            moved = sum(new != old for new, old in zip(data.splits, self.cleaned.splits, strict=True))
            said = f"seed {self.seed.value} would move {moved:,} of {count(len(data), 'trajectory')}"
            command = {"do": "resplit", "options": self._options()}
            tip = "The explorer goes on with this split. No file changes."
            return title(
                "Preview",
                tag("span", said),
                markup.deciding("Use this split", command, "dx-apply", title=tip),
            )
        origin = "as given" if data.split_seed is None else f"assigned with seed {data.split_seed}"
        return title(
            "Splits", tag("span", "nothing is held out" if set(data.splits) == {"train"} else origin)
        )

    def _summarise(self, data: TrajectorySet) -> Markup:
        table = split_summary(data, self.state.history_length, include_prefix=self.state.include_prefix)
        rows = [
            [markup.chip(SPLIT_LOOKS[str(split)]), *(f"{number:,}" for number in numbers)]
            for split, numbers in table.iterrows()
        ]
        total = ["all", *(f"{number:,}" for number in table.sum())]
        header = ["split", "trajectories", "steps", "windows", "too short"]
        excluded = dict.fromkeys(SPLIT_LOOKS, 0)
        for id in data.decisions.cuts:
            if id in data:
                excluded[data.split_of(id)] += data.decisions.excluded_steps(id)
        if any(excluded.values()):
            header.append(markup.chip(REASON_LOOKS["excluded"], "excluded steps"))
            for line, steps in zip([*rows, total], [*excluded.values(), sum(excluded.values())], strict=True):
                line.append(f"{steps:,}")
        empty = table.index[table["trajectories"] == 0].tolist()
        shares = "validation=0.1, test=0.1" if len(empty) == 1 else "validation=0.1"
        advice = (
            "Preview another seed."
            if self.preview.value
            else f"Preview another split, or call data.resplit({shares})."
        )
        thinned = table["trajectories"].max() > SAMPLED_TRAJECTORIES
        return markup.join(
            markup.table(header, [*rows, total], "dx-numbers"),
            markup.warning(f"No trajectory is in {' or '.join(empty)}. {advice}") if empty else None,
            markup.note(f"The channel is drawn from up to {SAMPLED_TRAJECTORIES} trajectories a split.")
            if thinned
            else None,
        )

    def _figure(self, data: TrajectorySet) -> Figure:
        state, theme, wide = self.state, self.theme, self.width >= 640
        figure = PixelFigure(self.width, 400 if wide else 620, theme, layout="constrained")
        top, bottom = figure.subfigures(  # type: ignore[misc]
            2, 1, height_ratios=(140, 260 if wide else 480), facecolor=theme.paper
        )
        sizes = top.add_subplot()
        plots.split_sizes(
            data, state.history_length, include_prefix=state.include_prefix, ax=sizes, theme=theme
        )
        lengths, channel = bottom.subplots(*((1, 2) if wide else (2, 1)))
        plots.split_lengths(data, ax=lengths, theme=theme)
        if self.field.value:
            self._draw_channel(data, channel)
        else:
            channel.set_visible(False)
        return figure

    def _draw_channel(self, data: TrajectorySet, ax: Axes) -> None:
        theme = self.theme
        try:
            plots.split_channel(data, self.field.value, self.channel.value, ax=ax, theme=theme)
        except DatasetChangedError:
            raise
        except DatasetError:  # One damaged trajectory must not hide the rest of the tab.
            ax.set_axis_off()
            say(ax, "A trajectory cannot be read.\nThe Audit tab names it, and can exclude it.", theme)


def _leak_summary(report: AuditReport | None, is_preview: bool) -> Markup:
    if report is None:
        return markup.note("This dataset is large or remote, so it is searched for leaks on request.")
    if leaks := [finding.message for finding in report.findings if finding.code == "split_leak"]:
        where = "the previewed splits. Once they are in use, the" if is_preview else "splits. The"
        said = f"{count(len(leaks), 'leak')} between {where} Audit tab shows them, and can exclude them."
        return markup.warning(markup.details(said, markup.bullets(leaks, len(leaks)), open=len(leaks) <= 3))
    if any(finding.code == "unreadable" for finding in report.findings):
        return markup.warning("No leak was found, but some data cannot be read. The Audit tab names it.")
    return markup.note("The audit found no stretch of steps that is in two splits.")
