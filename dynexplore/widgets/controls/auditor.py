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
from dynexplore.widgets.controls.layout import progress
from dynexplore.widgets.core import markup
from dynexplore.widgets.core.markup import Markup
from dynexplore.widgets.core.state import State
from dynexplore.widgets.core.view import Tab

UNASKED_BYTES = 200 << 20
UNASKED_ARRAYS = 20_000
UNASKED_PICTURE_BYTES = 2 << 30  # Decoded. The kernel answers nothing else meanwhile.


def scope_note(state: State) -> Markup | None:
    """A leak or an empty split is a matter of the whole dataset, so the filters do not apply to it."""
    total = len(state.data.reader.catalog.ids)
    if state.is_a_part:
        return markup.warning(
            f"This is only about the {len(state.data):,} of {count(total, 'trajectory')} that were given."
        )
    return (
        markup.note("This is about the whole dataset, whatever the filters.")
        if state.filter != Filter()
        else None
    )


class Auditor:
    def __init__(self, tab: Tab) -> None:
        self._tab = tab
        self._asked: object = None
        self._waiting: object = None
        self.run = Button(tab, "audit", "Run the audit", self._ask, "It reads the whole dataset")

    def report(self, data: TrajectorySet, group_by: str | None = None) -> AuditReport | None:
        """None until the button is pressed, for a large set. The tabs share the last result."""
        memo = self._tab.state.memo
        self._waiting = key = data, group_by
        if memo.has("audit", key) or key == self._asked or _is_small(data):
            return memo("audit", key, lambda: audit_dataset(data, group_by=group_by, progress=self._tell))
        return None

    def _ask(self) -> None:
        self._asked = self._waiting

    def _tell(self, share: float) -> None:
        self._tab.window.show_work(progress("Auditing", round(share * 50) / 50))


def _is_small(data: TrajectorySet) -> bool:
    fields = audited_fields(data)
    return (
        int(data.lengths.sum()) * sum(field.row_bytes for field in fields.values()) <= UNASKED_BYTES
        and len(data) * len(fields) <= UNASKED_ARRAYS
        and examined_bytes(data) <= UNASKED_PICTURE_BYTES
        and not files.is_remote(data.path)
    )
