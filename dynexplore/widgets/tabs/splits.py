"""The Splits tab: is my validation set fair?"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import ipywidgets
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dynexplore._base.wording import count, ending, shorten
from dynexplore.analysis.audits.report import AuditReport
from dynexplore.analysis.signals import plottable
from dynexplore.analysis.splits import SAMPLED_TRAJECTORIES, split_summary
from dynexplore.data.catalog import bare_name
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.errors import DatasetChangedError, DatasetError
from dynexplore.plots import splits as plots
from dynexplore.plots.style import REASON_LOOKS, SPLIT_LOOKS, Picture, literal
from dynexplore.widgets import markup
from dynexplore.widgets.auditor import Auditor
from dynexplore.widgets.canvas import Canvas
from dynexplore.widgets.markup import Markup
from dynexplore.widgets.parts import OnceButton, body, classed, group, html, offer, show
from dynexplore.widgets.timeline import LISTED_CHANNELS
from dynexplore.widgets.view import View
from dynexplore.widgets.window_controls import WindowControls


class SplitsTab(View):
    """The selection's splits compared by size, length and one channel, with other seeds to preview.

    Attributes:
        history_length, include_prefix, field, channel: What is counted and drawn.
        preview, seed, validation, test, group_by, apply: Another split to look at, and the button that adopts it.
    """

    def build(self) -> Sequence[ipywidgets.Widget]:
        self._controls = WindowControls(self)
        self.history_length = self._controls.history_length
        self.include_prefix = self._controls.include_prefix
        self.field = self.on(ipywidgets.Dropdown(description="Field"))
        self.channel = self.on(ipywidgets.Dropdown(description="Channel"))
        preview = ipywidgets.Checkbox(description="Preview another split", indent=False)
        self.preview = self.on(classed(preview, "dx-preview"))
        self.seed = self.on(classed(ipywidgets.IntText(1, description="Seed"), "dx-seed"))
        self.group_by = self.on(ipywidgets.Dropdown(description="Group by"))
        self.group_by.tooltip = "Trajectories that share this metadata value stay in one split"
        self.validation, self.test = (
            self.on(ipywidgets.BoundedIntText(10, min=0, max=49, description=f"{split} %"))
            for split in ("Validation", "Test")
        )
        self.apply = self.on(
            OnceButton("Use this split", "Make it the explorer's. No file changes.", "dx-apply"), self._adopt
        )
        self._title, self._table, self._code = html(css="dx-title"), html(css="dx-summary"), html()
        self._canvas, self.auditor, self._leaks = Canvas(self), Auditor(self), html(css="dx-leaks")
        side = [
            group("Count windows of", self.history_length, self.include_prefix),
            group("Compare a channel", self.field, self.channel),
            group(
                "Split anew", self.preview, self.seed, self.validation, self.test, self.group_by, self.apply
            ),
        ]
        return [
            body(side, [self._title, self._table, self._leaks, self.auditor.box, self._canvas, self._code])
        ]

    @property
    def code(self) -> str:
        """The line of Python that gives the splits on show."""
        state = self.state
        if not self.preview.value:
            return state.code_of(self.selection)
        if len(self.compared) < len(state.data):
            return state.code_of(self.compared)
        options = ", ".join(f"{name}={value!r}" for name, value in self._options().items())
        return f"{state.code_of(state.data)}.resplit({options})"

    @property
    def compared(self) -> TrajectorySet:
        """The set on show: the selection or, in a preview, what the selection would become."""
        if not self.preview.value:
            return self.selection
        return self.memo("preview", (self.state.listing, self._options()), self._preview)

    def _options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"seed": self.seed.value}
        if self.group_by.value:
            options["group_by"] = self.group_by.value
        if (self.validation.value, self.test.value) != (10, 10):
            options |= {"validation": self.validation.value / 100, "test": self.test.value / 100}
        return options

    def _preview(self) -> TrajectorySet:
        """The whole dataset is split anew. A filter by the old splits would then mean nothing, and is dropped."""
        listing, data = self.state.listing, self.state.data.resplit(**self._options())
        listing = dataclasses.replace(
            listing, data=data, filter=dataclasses.replace(listing.filter, split="")
        )
        return listing.selected(listing.cleaned())

    def render(self) -> None:
        state = self.state
        self._controls.render()
        self._render_choices()
        for control in (self.seed, self.validation, self.test, self.group_by, self.apply):
            control.disabled = not self.preview.value
        data = self.compared
        show(self._table, len(data))
        if not len(data):
            self._title.value = markup.warning("The selection has no trajectories. Loosen its filters.")
            self._canvas.clear()
            self._leaks.value = ""
            return
        key = (data, state.history_length, state.include_prefix)
        self._title.value = self.memo("title", data, lambda: self._describe(data))
        self._table.value = self.memo("table", key, lambda: self._summarise(data))
        self._canvas.draw((key, self.field.value, self.channel.value), lambda: self._figure(data))
        self._code.value = markup.code(self.code)
        self._leaks.value = _leaks(self.auditor.report(data), len(data), len(self.cleaned))

    def _render_choices(self) -> None:
        listing, fields = self.state.listing, self.state.data.fields
        names = plottable(fields)
        first = next((name for name in self.state.channels if name in names), next(iter(names), None))
        offer(self.field, [(ending(bare_name(name), 16), name) for name in names], self.field.value or first)
        if field := fields.get(self.field.value):
            channels = range(min(field.channels, LISTED_CHANNELS))
            channel = self.channel.value if self.channel.value in channels else 0
            offer(self.channel, [(field.label(number), number) for number in channels], channel)

        options = [("nothing", ""), *((shorten(key, 40), key) for key in listing.group_keys)]
        offer(self.group_by, options, self.group_by.value or "")

    def _describe(self, data: TrajectorySet) -> Markup:
        if self.preview.value:
            moved = sum(
                new != self.state.data.split_of(id) for id, new in zip(data.ids, data.splits, strict=True)
            )
            text = f"seed {self.seed.value} would move {moved:,} of {count(len(data), 'trajectory')}"
            text += ", and drop the filter by split" if self.state.listing.filter.split else ""
            return markup.join(markup.tag("b", "Preview"), markup.tag("span", text))
        origin = "as given" if data.split_seed is None else f"assigned with seed {data.split_seed}"
        origin = "nothing is held out" if set(data.splits) == {"train"} else origin
        return markup.join(markup.tag("b", "Splits"), markup.tag("span", origin))

    def _summarise(self, data: TrajectorySet) -> Markup:
        table = split_summary(data, self.state.history_length, include_prefix=self.state.include_prefix)
        rows = [
            [markup.chip(SPLIT_LOOKS[str(split)]), *(f"{number:,}" for number in numbers)]
            for split, numbers in table.iterrows()
        ]
        total = ["all", *(f"{number:,}" for number in table.sum())]
        header = ["split", "trajectories", "steps", "windows", "too short"]
        excluded = dict.fromkeys(SPLIT_LOOKS, 0)
        for id, cuts in data.decisions.cuts.items():
            if id in data:
                excluded[data.split_of(id)] += sum(cut.stop - cut.start for cut in cuts)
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
        state, theme, wide = self.state, self._canvas.theme, self._canvas.width >= 640
        figure = Picture(self._canvas.width, 400 if wide else 620, theme, layout="constrained")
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
        theme = self._canvas.theme
        try:
            plots.split_channel(data, self.field.value, self.channel.value, ax=ax, theme=theme)
        except DatasetChangedError:
            raise
        except DatasetError:  # One damaged trajectory must not hide the rest of the tab.
            ax.set_axis_off()
            why = "A trajectory cannot be read.\nThe Audit tab names it, and can exclude it."
            ax.text(0.5, 0.5, why, ha="center", va="center", transform=ax.transAxes, **literal(theme))

    def _adopt(self, _: object) -> None:
        state = self.state
        state.refilter(split="")
        state.history.decide(f"split anew with seed {self.seed.value}", state.data.resplit(**self._options()))
        self.preview.value = False


def _leaks(report: AuditReport | None, searched: int, total: int) -> Markup:
    if report is not None and searched < total:
        scope = f"Only the {searched:,} selected of {count(total, 'trajectory')} were searched for leaks."
        return markup.join(markup.warning(scope), _leaks(report, searched, searched))
    if report is None:
        return markup.note("This selection is large or remote, so it is searched for leaks on request.")
    if leaks := [finding.message for finding in report.findings if finding.code == "split_leak"]:
        said = f"{count(len(leaks), 'leak')} between splits. The Audit tab shows them, and can exclude them."
        return markup.warning(markup.details(said, markup.bullets(leaks, len(leaks)), open=len(leaks) <= 3))
    if any(finding.code == "unreadable" for finding in report.findings):
        return markup.warning("No leak was found, but some data cannot be read. The Audit tab names it.")
    return markup.note("The audit found no stretch of steps that is in two splits.")
