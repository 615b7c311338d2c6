"""The Audit tab: is something wrong?"""

from collections.abc import Iterable, Sequence

import ipywidgets

from dynexplore._base.wording import count, shorten, some
from dynexplore.analysis.audits.report import AuditReport, Finding
from dynexplore.analysis.signals import DEFAULT_CHANNELS, choose_channels, plottable
from dynexplore.plots import audits as plots
from dynexplore.plots.slots import batch_row
from dynexplore.widgets import markup
from dynexplore.widgets.auditor import Auditor
from dynexplore.widgets.canvas import Canvas, Event
from dynexplore.widgets.markup import tag
from dynexplore.widgets.view import View, button, classed, column, heading, html, offer, row, show

LISTED = 500


class AuditTab(View):
    """The findings in the selection, or in a batch from ``audit_batch``, each with its evidence.

    Attributes:
        report: The report on show. None while a large dataset waits for ``auditor.run``.
        finding, group_by: The list of findings, and a metadata key that must not span two splits.
        open_place, leave_out, leave_all_out, restore: The buttons.
    """

    def build(self) -> Sequence[ipywidgets.Widget]:
        self.auditor = Auditor(self)
        self.report: AuditReport | None = None
        self.finding = self.on(classed(ipywidgets.Select(rows=14), "dx-findings"))
        self.group_by = self.on(
            ipywidgets.Dropdown(description="Group by", tooltip="A value that must stay in one split")
        )
        self.open_place = self.on(button("Open this place", css="dx-open"), self._open)
        self.leave_out = self.on(
            button("Leave out", css="dx-leave"), lambda _: self._exclude([self._current()])
        )
        self.leave_all_out = self.on(
            button("Leave out every offender"), lambda _: self._exclude(self._findings())
        )
        self.restore = self.on(button("Take them back"), lambda _: self.state.refilter(excluded=frozenset()))
        self._headline, self._message = html(css="dx-title"), html(css="dx-finding")
        self._notes, self._excluded = html(), html()
        self._evidence, self._grid = Canvas(self), classed(Canvas(self, self._handle), "dx-batch")
        self._list = column(heading("Findings"), self.finding, self.leave_all_out, css="dx-form")
        self._detail = column(self._message, row(self.open_place, self.leave_out), self._grid, self._evidence)
        side = column(self.group_by, self._list, self._excluded, self.restore, css="dx-side dx-form")
        return [
            row(
                side,
                column(self._headline, self.auditor.box, self._detail, self._notes, css="dx-main"),
                css="dx-body",
            )
        ]

    @property
    def code(self) -> str:
        """The line of Python that gives the report on show."""
        group = f", group_by={self.group_by.value!r}" if self.group_by.value else ""
        return (
            "explorer.tab.report"
            if self.state.batch
            else f"dx.audit_dataset({self.state.selection_code()}{group})"
        )

    def render(self) -> None:
        state = self.state
        offer(
            self.group_by,
            [("nothing", ""), *((shorten(key, 40), key) for key in state.listing.group_keys)],
            self.group_by.value or "",
        )
        show(self.group_by, not state.batch)
        show(self.auditor.box, not state.batch)
        excluded = sorted(state.listing.filter.excluded)
        self._excluded.value = markup.note(f"Left out of the selection: {some(excluded)}") if excluded else ""
        show(self.restore, excluded)
        show(self._detail, False)  # Until there is a report for its buttons to act on.
        self.report = report = state.batch or self.auditor.report(self.selection, self.group_by.value or None)
        findings = self._findings()
        show(self._list, findings)
        show(self._detail, findings or state.batch)
        show(self.leave_all_out, any(finding.offenders for finding in findings))
        self._headline.value = (
            tag("b", report.headline())
            if report
            else markup.note("This selection is large, so it is audited on request.")
        )
        self._notes.value = markup.join(map(markup.note, report.remarks())) if report else ""
        labels = [
            f"{f.code}  {f'sample {f.sample}' if f.sample is not None else shorten(f.trajectory or '', 20)}"
            for f in findings[:LISTED]
        ]
        index = min(self.finding.value or 0, len(labels) - 1) if labels else None
        offer(self.finding, [(label, number) for number, label in enumerate(labels)], index)
        self._render_finding(None if index is None else findings[index])

    def _render_finding(self, finding: Finding | None) -> None:
        batch, data = self.state.batch, self.state.data
        self._message.value = (
            tag("div", tag("b", finding.code), " ", finding.message, css="dx-why") if finding else ""
        )
        show(self.open_place, finding and finding.trajectory and self.state.open_tab)
        show(self.leave_out, finding and finding.offenders)
        if finding and finding.offenders:
            first, *others = finding.offenders
            whom = count(1 + len(others), "trajectory") if others else f"trajectory {shorten(first, 24)}"
            self.leave_out.description = f"Leave out {whom}"
        if batch:
            samples, grid = plots.shown_samples(batch, finding.sample if finding else None), self._grid
            grid.draw(samples, lambda: plots.batch_audit(batch, samples, theme=grid.theme, width=grid.width))
        else:
            self._grid.clear()
        if (
            finding
            and finding.trajectory
            and (finding.field or "") in ["", *plottable(data.fields)]
            and plottable(data.fields)
        ):
            canvas = self._evidence
            canvas.draw(
                (finding, data), lambda: plots.finding(data, finding, theme=canvas.theme, width=canvas.width)
            )
        else:
            self._evidence.clear()

    def _findings(self) -> Sequence[Finding]:
        return self.report.findings if self.report else ()

    def _current(self) -> Finding:
        return self._findings()[int(self.finding.value)]

    def _open(self, _: object) -> None:
        finding, state = self._current(), self.state
        if finding.field in plottable(state.data.fields):
            channels = (
                finding.channels[:DEFAULT_CHANNELS]
                or choose_channels(state.data, finding.field)[finding.field]
            )
            state.update(
                channels={finding.field: channels}
                | {k: v for k, v in state.channels.items() if k != finding.field}
            )
        state.go(finding.trajectory, finding.steps[0] if finding.steps else 0)
        if state.open_tab:
            state.open_tab("Trajectories")

    def _exclude(self, findings: Iterable[Finding]) -> None:
        offenders = {id for finding in findings for id in finding.offenders}
        self.state.refilter(excluded=self.state.listing.filter.excluded | offenders)

    def _handle(self, event: Event) -> None:
        if event["type"] == "point" and self.finding.value is not None:
            samples = plots.shown_samples(self.state.batch, self._current().sample)
            owners = [finding.sample for finding in self._findings()[:LISTED]]
            if (sample := samples[batch_row(event["down"], len(samples))]) in owners:
                self.finding.value = owners.index(sample)
