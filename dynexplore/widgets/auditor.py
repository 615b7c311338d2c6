"""Running a dataset's audit for a tab: at once if it is small, on request if it is large."""

import ipywidgets

from dynexplore.analysis.audits.dataset import audit_dataset, audited_fields
from dynexplore.analysis.audits.report import AuditReport
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.io import files
from dynexplore.widgets.parts import button, row, show
from dynexplore.widgets.view import View

UNASKED_BYTES = 200 << 20
UNASKED_ARRAYS = 20_000


class Auditor:
    def __init__(self, view: View) -> None:
        self._view, self._state = view, view.state
        self._asked: TrajectorySet | None = None
        self._waiting: TrajectorySet | None = None
        self.run = view.on(button("Run the audit", "It reads the whole selection"), self._ask)
        self._progress = ipywidgets.FloatProgress(max=1, description="Auditing")
        self.box = row(self.run, self._progress)
        show(self._progress, False)

    def report(self, data: TrajectorySet, group_by: str | None = None) -> AuditReport | None:
        """None until the button is pressed, for a large set. The tabs share the last result."""
        fields, key = audited_fields(data), (data, group_by)
        size = int(data.lengths.sum()) * sum(field.row_bytes for field in fields.values())
        is_small = size <= UNASKED_BYTES and len(data) * len(fields) <= UNASKED_ARRAYS
        ready = (
            (is_small and not files.is_remote(data.path))
            or data is self._asked
            or self._state.memo.has("audit", key)
        )
        self._waiting = data
        show(self.run, not ready)
        report: AuditReport | None = (
            self._state.memo("audit", key, lambda: self._audit(*key)) if ready else None
        )
        return report

    def _ask(self, _: object) -> None:
        self._asked = self._waiting
        self._view.refresh()

    def _audit(self, data: TrajectorySet, group_by: str | None) -> AuditReport:
        self._view.flush()
        show(self._progress, True)
        try:
            return audit_dataset(
                data,
                group_by=group_by,
                progress=lambda done: setattr(self._progress, "value", round(done, 2)),
            )
        finally:
            show(self._progress, False)
