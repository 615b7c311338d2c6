"""The decisions made in an explorer. Each goes into a draft at once, and can be undone and saved."""

import dataclasses
import itertools
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import open_dataset
from dynexplore.io import files
from dynexplore.widgets.core.commands import DecidedSet, carry_out
from dynexplore.widgets.core.drafts import Draft
from dynexplore.widgets.core.memo import Memo

UNDOABLE = 200  # Each keeps a copy of the index of all decisions.
REFUSALS = (KeyError, TypeError, ValueError)


class Undoable(NamedTuple):
    """A decision that was made, with the set as it was ``before``. ``id`` is its trajectory, if it is about one."""

    words: str
    before: DecidedSet
    id: str | None


class DraftOffer(NamedTuple):
    """Another explorer's draft, how many decisions it would add, and the other file whose decisions it ``follows``."""

    draft: Draft
    decisions: int
    follows: Path | None


class History:
    """Every change to the explorer's dataset goes through ``decide``.

    Attributes:
        done: The oldest first.
        last: What happened last, in a few words.
        path: The file that the decisions were opened from or saved to.
        offers: The drafts that earlier explorers of the dataset left.
        draft_failure: Why the draft could not be written, if so.
    """

    def __init__(self, given: TrajectorySet, path: Path | None, *, can_decide: bool = True) -> None:
        self.now = self._saved = self._opened = DecidedSet.of(given) if can_decide else DecidedSet(given)
        self._given = self._last_saved = given
        self.done: deque[Undoable] = deque(maxlen=UNDOABLE)
        self.last, self.path, self._memo = "", path, Memo()
        self.draft, self.offers = Draft.new(given), list[DraftOffer]()
        self.draft_failure: OSError | None = None
        self._unwritten: list[Json] = []
        if can_decide:
            self._find_offers()

    @property
    def cleaned(self) -> TrajectorySet:
        return self._given if self.now is self._opened else self._memo("cleaned", self.now, self.now.cleaned)

    @property
    def changes(self) -> dict[str, int]:
        """For each trajectory with unsaved decisions, how many."""
        return self._memo("changes", (self.now, self._saved), lambda: self.now.changes_from(self._saved))

    @property
    def unsaved(self) -> int:
        """How many decisions differ from those saved. One that was made and taken back does not count."""
        return _differences(self.now, self._saved, self.changes)

    def decide(self, command: Json) -> None:
        """Carry out a command, and write it to the draft.

        One that is refused raises, but still joins ``done``. The page may have sent an Undo for it already, which
        must not undo the decision before it.
        """
        before = self.now
        try:
            if command["do"] != "undo":
                self.done.append(Undoable("a decision that was refused", before, command.get("id")))
                self.now, words = carry_out(before, command)
                self.done[-1], self.last = self.done[-1]._replace(words=words), f"Last: {words}."
            elif self.done:
                words, self.now, _ = self.done.pop()
                self.last = f"Undone: {words}."
                # A saved decision is in no draft, so the draft needs to be told what the Undo brought back.
                command = command | self.now.restoring(before)
        finally:
            self._write(command)

    def save(self, name: str) -> None:
        """Save the decisions, whatever the filters. Arrays in memory, such as predictions, are no part of them."""
        path, data = files.absolute(name.strip()).resolve(), self.cleaned.without_attached()
        path = path if path.suffix or path.is_dir() else path.with_suffix(".json")
        try:
            data.save(path, overwrite=self._last_saved.may_replace(path))
        except FileExistsError as error:  # The explorer has no overwrite=True to offer.
            raise FileExistsError(
                str(error).replace(
                    ", choose another name, or pass overwrite=True", ", or choose another name"
                )
            ) from None
        self.path, self._saved, self._last_saved = path, self.now, data
        self.last = f"Saved {count(len(data), 'trajectory')} ({data.split_counts()}) to {path.name}."
        self._restart_draft()
        for draft in self.draft.siblings():  # Those that only name this file would repeat our own draft.
            if draft.commands() == self._header_lines():
                draft.discard()

    def suggested_path(self) -> str:
        """The file to save to: ``path``, or else a name that is free."""
        if self.path:
            return str(
                self.path.relative_to(Path.cwd()) if self.path.is_relative_to(Path.cwd()) else self.path
            )
        stem = Path(self._given.name).stem
        names = (f"{stem}-clean{f'-{number}' if number > 1 else ''}.json" for number in itertools.count(1))
        return self._memo("path", None, lambda: next(name for name in names if not Path(name).exists()))

    def restore(self, name: str) -> None:
        """Make an offered draft's decisions here, with those of the file that it follows. Any made since stay."""
        draft, refused = self.draft.sibling(name), 0
        commands = [*_repeatable(draft.commands()), *_repeatable([*self.draft.commands(), *self._unwritten])]
        if path := self._other_file(draft.commands()):
            self._adopt_file(path)
        self.now = self._saved
        self.done.clear()
        self._restart_draft()
        # In the order in which they were made, so that the later of two decisions stands.
        for command in sorted(commands, key=lambda own: own.get("time", 0)):
            try:
                self.decide(_checked(command, self.now.data))
            except REFUSALS:
                refused += 1
        self.last = "Restored the draft."
        if refused:
            self.last += f" {count(refused, 'decision')} did not fit this dataset, so the draft is kept."
        elif not self.draft_failure:
            draft.discard()
        self._find_offers()

    def discard(self, name: str) -> None:
        self.draft.sibling(name).discard()
        self._find_offers()

    def add_leftovers(self, name: str, commands: list[Json]) -> None:
        """Complete another draft with the commands that its page kept, and its kernel never read."""
        if (draft := self.draft.sibling(name)).path != self.draft.path:
            draft.append([{"time": time.time()} | command for command in commands])
            self._find_offers()

    def _adopt_file(self, path: Path) -> None:
        """Take the file's decisions as the saved ones. Arrays and scores that are in memory stay."""
        saved, given = open_dataset(path), self._given
        decisions = dataclasses.replace(
            saved.decisions, scores={**saved.decisions.scores, **given.decisions.scores}
        )
        is_alike = list(saved.reader.catalog.ids) == list(given.reader.catalog.ids)
        if not is_alike or set(DecidedSet.of(saved).data.ids) != set(self.now.data.ids):
            raise ValueError(
                f"{path} has other trajectories than this explorer. Explore that file, and restore there."
            )
        self._given = TrajectorySet(
            given.reader, saved.rows.tolist(), saved.splits, saved.split_seed, decisions
        )
        self.now = self._saved = self._opened = DecidedSet.of(self._given)
        self.path, self._last_saved = path, saved

    def _write(self, command: Json) -> None:
        if not self.unsaved:
            self._restart_draft()
            return
        if (id := command.get("id", "")) in self.now.data:
            command = command | {"length": self.now.data.length_of(id)}
        self._append([{"time": time.time()} | command])

    def _append(self, commands: list[Json]) -> None:
        """Write these, after any that could not be written before."""
        self._unwritten += commands
        try:
            if lines := ([] if self.draft.path.exists() else self._header_lines()) + self._unwritten:
                self.draft.append(lines)
            self._unwritten, self.draft_failure = [], None
        except OSError as error:
            self.draft_failure = error

    def _header_lines(self) -> list[Json]:
        """A draft names the file that it follows, since its decisions are only half of the work without it."""
        return [{"do": "follow", "path": str(self.path)}] if self.path else []

    def _other_file(self, commands: list[Json]) -> Path | None:
        """The file that a draft follows, unless it is this explorer's own or has gone."""
        path = next((Path(own["path"]) for own in commands if own.get("do") == "follow"), None)
        return path if path and path != self.path and path.exists() else None

    def _restart_draft(self) -> None:
        """Leave only the name of the saved file in the draft."""
        self._unwritten, self.draft_failure = [], None
        if self.draft.path.exists():
            self.draft.discard()
        self._append([])

    def _find_offers(self) -> None:
        """A draft that only names a saved file is offered only if this explorer was given no decisions at all."""
        is_plain, self.offers = self.path is None and self._given.is_whole, []
        for draft in self.draft.siblings():
            commands = draft.commands()
            follows = self._other_file(commands)
            # Without its file, a decision that takes one of the file's back would seem to change nothing.
            decisions = len(_repeatable(commands)) if follows else _count_changes(self.now, commands)
            if decisions or (follows and is_plain):
                self.offers.append(DraftOffer(draft, decisions, follows))


def _repeatable(commands: Iterable[Json]) -> list[Json]:
    """The commands without each Undo and what it undid. An Undo of a saved decision becomes a ``restore``."""
    restored, standing = list[Json](), list[Json]()
    for command in commands:
        if command.get("do") == "follow":
            continue
        if command.get("do") != "undo":
            standing.append(command)
        elif standing:
            standing.pop()
        elif command.get("records") or "split" in command:
            restored.append(command | {"do": "restore"})
    return restored + standing


def _checked(command: Json, data: TrajectorySet) -> Json:
    """A dataset that was rewritten may give an old ID to another trajectory."""
    if "length" in command and data.length_of(command["id"]) != command["length"]:
        raise ValueError(f"trajectory {command['id']!r} has changed since the draft was made.")
    return command


def _count_changes(decided: DecidedSet, commands: Iterable[Json]) -> int:
    """How many decisions these commands would change."""
    after = decided
    for command in _repeatable(commands):
        try:
            after, _ = carry_out(after, _checked(command, after.data))
        except REFUSALS:
            continue
    return _differences(after, decided, after.changes_from(decided))


def _differences(one: DecidedSet, other: DecidedSet, changes: dict[str, int]) -> int:
    """A new split counts as one decision."""
    return sum(changes.values()) + (not one.is_split_like(other))
