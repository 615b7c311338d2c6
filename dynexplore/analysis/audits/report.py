"""What an audit returns."""

import dataclasses
import html
import json
from collections import Counter
from dataclasses import dataclass
from typing import Self

import pandas as pd

from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count
from dynexplore.analysis.audits.charts import Chart
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.errors import AuditError

SHOWN = 50


@dataclass(frozen=True)
class Finding:
    """A fault: its stable ``code``, a sentence, and whichever evidence applies.

    Attributes:
        steps: The first and last step, in ``trajectory``.
        other, other_steps: The same for the second place that is involved.
        sample, slots: The row of an audited batch, and its slots.
        offenders: The trajectories to leave out, where that would end the fault.
        affected: All that have a fault of recording. If they are most of the dataset, there are no offenders.
        size, confidence: How large the fault is, in the message's terms, and how sure a delay is, from 0 to 1.
        advice: What to do about it.
        shifts: For each affected trajectory, the shift of ``field`` that mends it. It replaces any earlier one.
        charts, frames: What ``plots.finding`` draws. A frame is a trajectory, a camera and a step.
    """

    code: str
    message: str
    trajectory: str | None = None
    steps: tuple[int, int] | None = None
    field: str | None = None
    channels: tuple[int, ...] = ()
    other: str | None = None
    other_steps: tuple[int, int] | None = None
    sample: int | None = None
    slots: tuple[int, ...] = ()
    offenders: tuple[str, ...] = ()
    affected: tuple[str, ...] = ()
    size: float | None = None
    confidence: float | None = None
    advice: str = ""
    shifts: tuple[int, ...] = ()
    charts: tuple[Chart, ...] = dataclasses.field(default=(), compare=False, repr=False)
    frames: tuple[tuple[str, str, int], ...] = dataclasses.field(default=(), compare=False, repr=False)

    @property
    def evidence(self) -> Json:
        """The attributes that apply, other than the code, the message and what is drawn."""
        entries = ((name, getattr(self, name)) for name in _COLUMNS[2:])
        return {name: value for name, value in entries if value not in (None, (), "")}

    @property
    def moments(self) -> tuple[tuple[str, int], ...]:
        """A trajectory and a step for each place to look at. The step is 0 where the fault has no place."""
        places = (self.trajectory, self.steps), (self.other, self.other_steps)
        steps = {id: steps[0] if steps else 0 for id, steps in places if id is not None}
        return tuple(
            (id, steps.get(id, 0)) for id in dict.fromkeys([*steps, *self.affected, *self.offenders])
        )

    def mend(self, data: TrajectorySet) -> TrajectorySet:
        """``data`` with the finding's ``shifts``, or else without its offenders. ValueError if it has neither."""
        if self.shifts and self.field:
            present = [(id, by) for id, by in zip(self.affected, self.shifts, strict=True) if id in data]
            for steps in dict.fromkeys(self.shifts):
                data = data.shift({self.field: steps}, ids=[id for id, by in present if by == steps])
            return data
        if not self.offenders:
            raise ValueError(f"No exclusion or shift mends this {self.code}. {self}")
        return data.exclude([id for id in self.offenders if id in data], reason=self.code)

    def __str__(self) -> str:
        return f"{self.message} {self.advice}".strip()


_COLUMNS = [field.name for field in dataclasses.fields(Finding) if field.compare]


@dataclass(frozen=True, repr=False, eq=False)
class AuditReport:
    """``findings`` are faults. ``notes`` are remarks that are not faults, and say what could not be decided.

    Attributes:
        accounting: For a dataset, the episodes ``found``, ``left_out`` and in each split.
    """

    subject: str
    findings: tuple[Finding, ...]
    notes: tuple[str, ...] = ()
    accounting: Json | None = None

    @property
    def ok(self) -> bool:
        """Whether there is no finding."""
        return not self.findings

    @property
    def offenders(self) -> tuple[str, ...]:
        """The trajectories whose exclusion would end their findings, each once. Pass them to ``exclude``."""
        return tuple(dict.fromkeys(id for finding in self.findings for id in finding.offenders))

    def without(self, *codes: str) -> Self:
        """The report less the findings of these codes, for a fault that you know of and deal with in training."""
        return dataclasses.replace(self, findings=tuple(f for f in self.findings if f.code not in codes))

    def raise_if_failed(self) -> None:
        """Raise AuditError, with the findings, unless there are none."""
        if self.findings:
            raise AuditError(repr(self))

    def to_dict(self) -> Json:
        findings = [{"code": f.code, "message": f.message, "evidence": f.evidence} for f in self.findings]
        whole = {"subject": self.subject, "ok": self.ok, "findings": findings, "notes": self.notes}
        return dict(json.loads(json.dumps(whole | {"accounting": self.accounting})))

    def to_json(self) -> str:
        """The findings with their evidence, the notes and the accounting."""
        return json.dumps(self.to_dict(), indent=2)

    def table(self) -> pd.DataFrame:
        """A row per finding, with its evidence."""
        return pd.DataFrame(
            [[getattr(f, name) for name in _COLUMNS] for f in self.findings], columns=_COLUMNS
        )

    def headline(self) -> str:
        codes = ", ".join(
            f"{times:,} {code}" for code, times in Counter(f.code for f in self.findings).items()
        )
        total = f"{count(len(self.findings), 'finding')} in {self.subject}"
        return f"{total}: {codes}" if codes else total

    def remarks(self) -> list[str]:
        """The accounting as a sentence, and the notes."""
        if self.accounting is None:
            return list(self.notes)
        found, *parts = (f"{number:,} {name.replace('_', ' ')}" for name, number in self.accounting.items())
        return [f"Episodes: {found} = {' + '.join(parts)}.", *self.notes]

    def __repr__(self) -> str:
        lines = [f"  {finding.code}: {finding}" for finding in self.findings[:SHOWN]]
        return "\n".join([self.headline(), *lines, *(f"  {line}" for line in self._remarks_shown())])

    def _repr_html_(self) -> str:
        found = "".join(
            f"<li><code>{f.code}</code> {html.escape(str(f))}</li>" for f in self.findings[:SHOWN]
        )
        remarks = "".join(f"<li>{html.escape(line)}</li>" for line in self._remarks_shown())
        body = f'<b>{html.escape(self.headline())}</b><ul>{found}</ul><ul style="opacity:0.7">{remarks}</ul>'
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'

    def _remarks_shown(self) -> list[str]:
        hidden = len(self.findings) - SHOWN
        more = [f"{hidden:,} more findings are not listed here."] if hidden > 0 else []
        return [*more, *self.remarks()]
