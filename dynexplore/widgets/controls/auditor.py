"""Running a dataset's audit for a tab: at once if it is small, on request if it is large."""

from dynexplore._base.wording import count
from dynexplore.analysis.audits.dataset import audit_dataset
from dynexplore.analysis.audits.report import AuditReport
from dynexplore.analysis.audits.scan import audited_fields
from dynexplore.analysis.examination.budget import examined_bytes
from dynexplore.analysis.listing import Filter
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.io import files
from dynexplore.widgets.controls.inputs import Button
from dynexplore.widgets.controls.progress import progress_on
from dynexplore.widgets.core import markup
from dynexplore.widgets.core.markup import Markup
from dynexplore.widgets.core.state import State
from dynexplore.widgets.core.view import Tab

# A dataset within all these limits is audited without a click, though the kernel answers nothing else meanwhile.
UNASKED_BYTES = 200 << 20
UNASKED_ARRAYS = 20_000
UNASKED_PICTURE_BYTES = 2 << 30  # Once decoded.


def scope_note(state: State) -> Markup | None:
    """Says what was looked at. The filters do not apply, since a leak or an empty split concerns the whole dataset."""
    total = len(state.data.reader.catalog.ids)
    if state.is_subset:
        return markup.warning(
            f"This is only about the {len(state.data):,} of {count(total, 'trajectory')} that were given."
        )
    if state.filter != Filter():
        return markup.note("This is about the whole dataset, whatever the filters.")
    return None


class Auditor:
    """``run`` is the button that starts the audit of a large dataset."""

    def __init__(self, tab: Tab) -> None:
        self._tab = tab
        self._on_show: object = None  # The dataset and the grouping that the tab last wanted a report of.
        self._allowed: object = None  # Those for which the button was pressed.
        self.run = Button(tab, "audit", "Run the audit", self._allow, "It reads the whole dataset")

    def report(self, data: TrajectorySet, group_by: str | None = None) -> AuditReport | None:
        """None until the button is pressed, for a large set. The tabs share the last result."""
        memo = self._tab.state.memo
        self._on_show = key = data, group_by
        if memo.has("audit", key) or key == self._allowed or _is_small(data):
            return memo("audit", key, lambda: self._audit(data, group_by))
        return None

    def _audit(self, data: TrajectorySet, group_by: str | None) -> AuditReport:
        progress = progress_on(self._tab, "Auditing")
        shared = None if group_by else self._tab.state.measuring.audit_of(data, progress)
        return audit_dataset(data, group_by=group_by, progress=progress) if shared is None else shared

    def _allow(self) -> None:
        self._allowed = self._on_show


def _is_small(data: TrajectorySet) -> bool:
    fields = audited_fields(data)
    return (
        int(data.lengths.sum()) * sum(field.row_bytes for field in fields.values()) <= UNASKED_BYTES
        and len(data) * len(fields) <= UNASKED_ARRAYS
        and examined_bytes(data) <= UNASKED_PICTURE_BYTES
        and not files.is_remote(data.path)
    )
