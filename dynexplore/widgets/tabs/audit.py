"""The Audit tab: is something wrong?"""

from collections import Counter
from collections.abc import Iterable, Sequence

import ipywidgets

from dynexplore._base.wording import count, shorten, some
from dynexplore.analysis.audits.report import AuditReport, Finding
from dynexplore.analysis.overlays import Versus
from dynexplore.analysis.signals import DEFAULT_CHANNELS, choose_channels, plottable
from dynexplore.data.splits import SPLITS
from dynexplore.plots import audits as plots
from dynexplore.plots.slots import batch_row
from dynexplore.widgets import markup
from dynexplore.widgets.auditor import Auditor
from dynexplore.widgets.canvas import Canvas, Event
from dynexplore.widgets.markup import tag
from dynexplore.widgets.parts import OnceButton, body, button, classed, column, group, html, offer, row, show
from dynexplore.widgets.view import View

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
            OnceButton("Exclude", css="dx-leave"), lambda _: self._exclude([self._current()])
        )
        self.leave_all_out = self.on(
            OnceButton("Exclude every offender", css="dx-leave-all"),
            lambda _: self._exclude(self._findings()),
        )
        self.restore = self.on(OnceButton("Take them back"), self._restore)
        self._left_out: dict[str, str] = {}
        self._headline, self._message = html(css="dx-title"), html(css="dx-finding")
        self._notes = html()
        self._excluded = html()
        self._effect = html()
        self._effect_of_all = html(css="dx-effect")
        self._evidence, self._grid = Canvas(self), Canvas(self, self._handle, "dx-batch")
        self._list = group("Findings", self.finding, self.leave_all_out, self._effect_of_all)
        self._detail = column(
            self._message, row(self.open_place, self.leave_out, self._effect), self._grid, self._evidence
        )
        side = (
            column(self.group_by, css="dx-form dx-group"),
            self._list,
            column(self._excluded, self.restore, css="dx-group"),
        )
        return [body(side, [self._headline, self.auditor.box, self._detail, self._notes])]

    @property
    def code(self) -> str:
        """The line of Python that gives the report on show."""
        group = f", group_by={self.group_by.value!r}" if self.group_by.value else ""
        batch = self.state.subject.batch
        return (
            self.state.offers.code(batch)
            if batch
            else f"dx.audit_dataset({self.state.code_of(self.selection)}{group})"
        )

    def render(self) -> None:
        state = self.state
        offer(
            self.group_by,
            [("nothing", ""), *((shorten(key, 40), key) for key in state.listing.group_keys)],
            self.group_by.value or "",
        )
        show(self.group_by, not state.subject.batch)
        show(self.auditor.box, not state.subject.batch)
        excluded = [id for id in self._left_out if id in state.listing.dropped]
        self._excluded.value = markup.note(f"Excluded here: {some(excluded)}") if excluded else ""
        show(self.restore, excluded)
        show(self._detail, False)  # Until there is a report for its buttons to act on.
        self.report = report = state.subject.batch or self.auditor.report(
            self.selection, self.group_by.value or None
        )
        findings = self._findings()
        show(self._list, findings)
        show(self._detail, findings or state.subject.batch)
        show(self.leave_all_out, any(finding.offenders for finding in findings))
        self._effect_of_all.value = self._effect_of(findings)
        self._headline.value = (
            tag("b", report.headline())
            if report
            else markup.note("This selection is large or remote, so it is audited on request.")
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
        batch, data = self.state.subject.batch, self.state.data
        self._message.value = (
            tag("div", tag("b", finding.code), " ", finding.message, css="dx-why") if finding else ""
        )
        self.open_place.description = "Open both copies" if finding and finding.other else "Open this place"
        show(self.open_place, finding and finding.trajectory and self.state.open_tab)
        show(self.leave_out, finding and finding.offenders)
        self._effect.value = self._effect_of([finding] if finding else [])
        if finding and finding.offenders:
            first, *others = finding.offenders
            whom = count(1 + len(others), "trajectory") if others else f"trajectory {shorten(first, 24)}"
            self.leave_out.description = f"Exclude {whom}"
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
        id, step = finding.trajectory or "", finding.steps[0] if finding.steps else 0
        state.go(id, step)
        shift = finding.other_steps[0] - step if finding.other_steps else 0
        state.update(versus=Versus(finding.other, shift) if finding.other else None)
        state.open(id, step)

    def _effect_of(self, findings: Iterable[Finding]) -> str:
        """What excluding their offenders would leave of each split, so that no held-out set goes unnoticed."""
        data, offenders = self.selection, {id for finding in findings for id in finding.offenders}
        if not offenders:
            return ""
        before = Counter(data.splits)
        after = before - Counter(data.split_of(id) for id in offenders if id in data)
        said = "That leaves " + ", ".join(
            f"{after[split]:,} of {before[split]:,} {split}" for split in SPLITS if before[split]
        )
        if halved := [split for split in SPLITS[1:] if after[split] < before[split] / 2]:
            advice = "To keep it, split anew in the Splits tab, or exclude the copies in train."
            return markup.warning(f"{said}. Most of {' and '.join(halved)} would go. {advice}")
        return markup.note(said, ".")

    def _exclude(self, findings: Iterable[Finding]) -> None:
        state = self.state
        reasons = {id: finding.code for finding in findings for id in finding.offenders if id in self.cleaned}
        self._left_out |= reasons
        state.history.decide(f"excluded {some(reasons, 3)}", dropped={**state.listing.dropped, **reasons})

    def _restore(self, _: object) -> None:
        dropped = {
            id: reason for id, reason in self.state.listing.dropped.items() if id not in self._left_out
        }
        self.state.history.decide("took back what the audit excluded", dropped=dropped)

    def _handle(self, event: Event) -> None:
        if self.finding.value is not None:
            samples = plots.shown_samples(self.state.subject.batch, self._current().sample)
            owners = [finding.sample for finding in self._findings()[:LISTED]]
            if (sample := samples[batch_row(self._grid.pixels_down(event), len(samples))]) in owners:
                self.finding.value = owners.index(sample)
