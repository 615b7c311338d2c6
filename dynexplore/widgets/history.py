"""The decisions made in an explorer, which can be undone and saved."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from dynexplore.data.attached import stored_reader
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.io import files

if TYPE_CHECKING:
    from dynexplore.widgets.state import State


class Decision(NamedTuple):
    """What was decided, with the dataset and the place as they were before."""

    words: str
    data: TrajectorySet
    dropped: Mapping[str, str]
    trajectory: str | None


class History:
    """Every change to the explorer's dataset goes through ``decide``.

    Attributes:
        decisions: The oldest first.
        path: The file that this explorer was opened from or has saved to, which it may replace.
    """

    def __init__(self, state: "State") -> None:
        self._state = state
        self.decisions: list[Decision] = []
        self._saved: list[Decision] = []
        self._saved_as: tuple[TrajectorySet, Mapping[str, str]] = state.subject.data, {}
        self.path = state.subject.saved_in
        self._content = self.path.read_bytes() if self.path else b""

    @property
    def unsaved(self) -> int:
        """How many decisions were made, or taken back, since the last save."""
        common = sum(decision is saved for decision, saved in zip(self.decisions, self._saved, strict=False))
        return len(self.decisions) + len(self._saved) - 2 * common

    def unsaved_ids(self) -> set[str]:
        """The trajectories whose exclusions or labels are not saved."""
        state = self._state
        data, dropped = self._saved_as
        now, then = state.data.decisions, data.decisions
        pairs = (state.listing.dropped, dropped), (now.cuts, then.cuts), (now.labels, then.labels)
        return {id for new, old in pairs for id in {*new, *old} if new.get(id) != old.get(id)}

    def decide(
        self, words: str, data: TrajectorySet | None = None, dropped: Mapping[str, str] | None = None
    ) -> None:
        """Take another ``data`` or ``dropped`` in place of the listing's."""
        state = self._state
        before = Decision(words, state.data, state.listing.dropped, state.trajectory)
        self.decisions.append(before)
        state.relist(
            data=before.data if data is None else data, dropped=before.dropped if dropped is None else dropped
        )

    def undo(self) -> None:
        if self.decisions:
            _, data, dropped, trajectory = self.decisions.pop()
            self._state.relist(data=data, dropped=dropped)
            self._state.go(trajectory)

    def save(self, name: str) -> None:
        """Save the whole dataset's decisions, whatever the filters. No other file than ``path`` is replaced."""
        path, data = files.absolute(name.strip()).resolve(), self._state.cleaned
        if path.exists() and path != self.path:
            raise FileExistsError(
                f"{path} exists, and this explorer did not open or write it. Choose another name."
            )
        if path.exists() and path.read_bytes() != self._content:
            raise FileExistsError(f"{path} has changed since this explorer read it. Choose another name.")
        # Fields that were attached in memory, such as predictions, are not part of the decisions.
        TrajectorySet(
            stored_reader(data.reader),
            data.rows.tolist(),
            data.splits,
            data.split_seed,
            data.decisions,
        ).save(path)
        self.path, self._content, self._saved = path, path.read_bytes(), list(self.decisions)
        self._saved_as = self._state.data, self._state.listing.dropped
        self._state.update()

    def suggested_path(self) -> str:
        """The file to save to: ``path``, or else a name that is free."""
        if self.path:
            return str(self.path)
        stem = Path(self._state.data.name).stem
        names = (f"{stem}-clean{f'-{number}' if number > 1 else ''}.json" for number in range(1, 10**6))
        return next(name for name in names if not Path(name).exists())
