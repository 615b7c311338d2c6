"""The Audit tab: is something wrong?"""

from collections import Counter
from collections.abc import Iterable, Sequence

from dynexplore._base.wording import count, shorten, some
from dynexplore.analysis.audits.report import AuditReport, Finding
from dynexplore.analysis.listing import Filter
from dynexplore.analysis.overlays import Versus
from dynexplore.analysis.pictures import moment
from dynexplore.analysis.signals import DEFAULT_CHANNELS, moving_channels, plottable
from dynexplore.data.catalog import bare_name
from dynexplore.data.splits import SPLITS
from dynexplore.plots import audits as plots
from dynexplore.plots.slots import batch_row
from dynexplore.plots.style import PixelFigure
from dynexplore.widgets.controls.auditor import Auditor, scope_note
from dynexplore.widgets.controls.canvas import Canvas
from dynexplore.widgets.controls.gallery import Gallery, Moment
from dynexplore.widgets.controls.grouping import group_by_control
from dynexplore.widgets.controls.inputs import Button, Options, Select
from dynexplore.widgets.controls.layout import body, group, list_entry, row, section, title
from dynexplore.widgets.core import markup
from dynexplore.widgets.core.markup import Markup, tag
from dynexplore.widgets.core.view import Tab

LISTED = 500
SHOWN_MOMENTS = 12


class AuditTab(Tab):
    """The findings in the dataset, or in a batch from ``audit_batch``, each with its evidence.

    Attributes:
        finding, group_by: The list of findings, and a metadata key that must not span two splits.
        open_place: The button that leads to the Trajectories tab.
    """

    title = "Audit"

    def build(self) -> None:
        self.auditor, self._gallery = Auditor(self), Gallery(self)
        self.finding = Select(self, "findings", options=self._listed)
        self.group_by = group_by_control(self)
        self.open_place = Button(self, "open", "Open this place", self._open)
        self._evidence, self._grid = Canvas(self, "evidence"), Canvas(self, "batch", self._click)
        # The codes of all findings so far. An exclusion has its finding's code as its reason.
        self._codes: set[str] = set()

    @property
    def report(self) -> AuditReport | None:
        """The report on show. None while a large dataset waits for ``auditor.run``."""
        return self.state.subject.batch or self.auditor.report(self.cleaned, self.group_by.value)

    @property
    def code(self) -> str:
        """The line of Python that gives the report on show."""
        if batch := self.state.subject.batch:
            return self.window.references.code(batch)
        grouped = f", group_by={self.group_by.value!r}" if self.group_by.value else ""
        return f"dx.audit_dataset({self.code_of(self.cleaned)}{grouped})"

    def render(self) -> Markup:
        batch, report, findings = self.state.subject.batch, self.report, self._findings()
        before = [None if batch else group("", self.group_by.show())]
        if report is None:
            note = markup.note("This dataset is large or remote, so it is audited on request.")
            return body(before, [note, self.auditor.run.show()])
        self._codes |= {finding.code for finding in findings}
        if findings:
            rest = markup.note(f"The first {LISTED} are listed.") if len(findings) > LISTED else None
            everyone = self._excluding(findings, "leave-all", "Exclude every offender")
            before.append(group("Findings", self.finding.show_as_list(self._entry), rest, everyone))
        main = [
            title(f"{count(len(findings), 'finding')} in {report.subject}"),
            None if batch else scope_note(self.state),
            self._detail(findings[self.finding.value]) if findings else self._batch_grid(None),
            map(markup.note, report.remarks()),
        ]
        return body(before, main, group("", self._taking_back()))

    def _detail(self, finding: Finding) -> Markup:
        data, can_open = self.state.data, finding.trajectory and "Trajectories" in self.window.titles
        first, *others = finding.offenders or [""]
        whom = count(1 + len(others), "trajectory") if others else f"trajectory {shorten(first, 32)}"
        return markup.join(
            tag("div", tag("b", finding.code), " ", finding.message, css="dx-finding"),
            tag("div", finding.advice, css="dx-advice") if finding.advice else None,
            row(
                self.open_place.show("Open both copies" if finding.other_steps else "") if can_open else None,
                self._shifting(finding),
                self._excluding([finding], "leave", f"Exclude {whom}"),
                css="dx-actions",
            ),
            self._batch_grid(finding),
            self._evidence.show(
                (finding, data.reader, data.splits, data.decisions.cuts),
                lambda: plots.finding(data, finding, theme=self.theme, width=self.width),
            )
            if plots.can_draw(data, finding)
            else None,
            self.guarded(lambda: self._moments(finding)),
        )

    def _batch_grid(self, finding: Finding | None) -> Markup | None:
        if not (batch := self.state.subject.batch):
            return None
        samples = plots.shown_samples(batch, finding.sample if finding else None)
        return self._grid.show(
            samples, lambda: plots.batch_audit(batch, samples, theme=self.theme, width=self.width)
        )

    def _moments(self, finding: Finding) -> Markup | None:
        """A picture of each trajectory of the finding: at the fault if that has a place, or else halfway."""
        data = self.state.data
        placed = (finding.trajectory, finding.other) if finding.steps else ()
        moments = [
            Moment(id, step if id in placed else moment(data, id, 0.5))
            for id, step in finding.moments
            if id in data
        ]
        if len(moments) < 2:
            return None
        camera = finding.field if finding.field in data.fields_of("picture") else None
        scope = f"{SHOWN_MOMENTS} of its " if len(moments) > SHOWN_MOMENTS else "Its "
        heading = section(
            scope + count(len(moments), "trajectory"), None if camera else self._gallery.controls()
        )
        return markup.join(heading, self._gallery.show(moments[:SHOWN_MOMENTS], camera, "dx-six"))

    def _shifting(self, finding: Finding) -> Markup | None:
        if not (finding.shifts and finding.field and finding.size):
            return None
        steps = dict(zip(finding.affected, finding.shifts, strict=True))
        words = f"Shift {bare_name(finding.field)} by {-finding.size:+} steps in {count(len(steps), 'trajectory')}"
        return markup.deciding(words, {"do": "shift_all", "field": finding.field, "by": steps}, "dx-shift")

    def _excluding(self, findings: Iterable[Finding], name: str, words: str) -> Markup | None:
        """The button, and what it would leave of each split, so that nobody loses a held-out split without noticing."""
        data = self.cleaned
        reasons = {id: finding.code for finding in findings for id in finding.offenders if id in data}
        if not reasons:
            return None
        button = markup.deciding(words, {"do": "exclude_all", "reasons": reasons}, f"dx-{name}")
        before = Counter(data.splits)
        after = before - Counter(map(data.split_of, reasons))
        said = "That leaves " + ", ".join(
            f"{after[own]:,} of {before[own]:,} {own}" for own in SPLITS if before[own]
        )
        if halved := [split for split in SPLITS[1:] if after[split] < before[split] / 2]:
            advice = "To keep it, split anew in the Splits tab, or exclude the copies in train."
            return markup.join(
                button, markup.warning(f"{said}. Most of {' and '.join(halved)} would go. {advice}")
            )
        return markup.join(button, markup.note(said, "."))

    def _taking_back(self) -> Markup | None:
        ids = [id for id, reason in self.state.history.now.dropped.items() if reason in self._codes]
        if not ids:
            return None
        button = markup.deciding("Take them back", {"do": "include_all", "ids": ids}, "dx-restore")
        return markup.join(markup.note(f"Excluded for a finding: {some(ids)}"), button)

    def _findings(self) -> Sequence[Finding]:
        return report.findings if (report := self.report) else ()

    def _listed(self) -> Options:
        return [(finding.message, number) for number, finding in enumerate(self._findings()[:LISTED])]

    def _entry(self, _: str, number: int) -> Markup:
        finding = self._findings()[number]
        if finding.sample is not None:
            return list_entry(finding.code, f"sample {finding.sample}")
        if len(finding.affected) > 1:
            return list_entry(finding.code, count(len(finding.affected), "trajectory"))
        return list_entry(finding.code, finding.trajectory and f"in {finding.trajectory!r}")

    def _open(self) -> None:
        """Go to the chosen finding, with its field first among the plots or the cameras."""
        finding, state = self._findings()[self.finding.value], self.state
        if finding.field in plottable(state.data.fields):
            channels = (
                finding.channels[:DEFAULT_CHANNELS]
                or moving_channels(state.data, [finding.field])[finding.field]
            )
            others = {name: own for name, own in state.channels.items() if name != finding.field}
            state.channels = {finding.field: channels} | others
        elif finding.field in state.data.fields_of("picture") and finding.field not in state.cameras:
            state.cameras = (finding.field, *state.cameras)
        id, step = finding.trajectory or "", finding.steps[0] if finding.steps else 0
        if id not in state.order.places:
            state.relist(filter=Filter())
        self.window.open(id, step)
        if finding.other and finding.other_steps:
            state.versus = Versus(finding.other, finding.other_steps[0] - step)

    def _click(self, figure: PixelFigure, _: float, down: float) -> None:
        """Choose the first finding of the sample whose row was clicked."""
        if findings := self._findings()[:LISTED]:
            samples = plots.shown_samples(self.state.subject.batch, findings[self.finding.value].sample)
            owners = [finding.sample for finding in findings]
            if (sample := samples[batch_row(down * figure.bbox.height, len(samples))]) in owners:
                self.finding.value = owners.index(sample)
