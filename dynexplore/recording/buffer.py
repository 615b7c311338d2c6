"""Collecting each row's steps until its episode ends, and judging it."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base import jsontext
from dynexplore._base.arrays import as_array, on_host
from dynexplore._base.jsontext import Json
from dynexplore._base.wording import some
from dynexplore.data.catalog import extra_rows
from dynexplore.recording.checks import Check, Episode, Rejection, finite
from dynexplore.recording.context import EpisodeContext
from dynexplore.recording.reports import Rows
from dynexplore.store.manifest import is_plain_name

Checks = Check | Iterable[Check] | Mapping[str, Check] | None

FIRST_BYTES = 8 << 20  # The size of a field's first array. It takes no memory until it is written.
_FINITE = finite()


@dataclass(frozen=True)
class Candidate:
    """A finished episode, with its row's snapshot from the moment it was judged."""

    id: str | None
    episode: Episode
    snapshot: Json
    metadata: Json


def first_rejection(snapshot: Mapping[str, Any]) -> tuple[str, str, Json] | None:
    """The source, reason and evidence that keep a snapshot's episode out, or None if it is recordable."""
    for source, rejection in snapshot["rejections"].items():
        return source, rejection["reason"], rejection.get("metadata", {})
    if snapshot["pending_sources"]:
        return snapshot["pending_sources"][0], "the check was still open", {}
    return None if snapshot["recordable"] else ("reset", "not initialised", {})


class EpisodeBuffer:
    """The episodes in progress on the rows of ``context``.

    Batches have a row per entry of ``env_ids``. Nested ones get dotted names, such as ``obs.camera``.
    """

    def __init__(self, context: EpisodeContext, checks: Checks = None) -> None:
        self.context = context
        self._checks = _named(checks)
        self._arrays: dict[str, NDArray[Any]] = {}  # [step, row, ...], grown by doubling.
        self._steps = np.full(context.num_envs, -1)  # -1 where no episode is in progress.
        self._episode_numbers = np.zeros(context.num_envs, np.int64)
        self._labels: dict[int, tuple[str | None, Json]] = {}

    @property
    def in_progress(self) -> int:
        return int(np.count_nonzero(self._steps >= 0))

    def start(
        self,
        states: Mapping[str, Any] | None = None,
        env_ids: Any = None,
        *,
        ids: Sequence[str] | None = None,
        metadata: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Begin an episode on each row, after its reset, from ``states`` ``[n, ...]``."""
        env_ids, (states,) = _fetched(env_ids, states)
        rows = self.context.rows(env_ids)
        if (busy := self._steps[rows] >= 0).any():
            raise RuntimeError(f"Row {rows[busy][0]} is in an episode. Call finish before its reset.")
        if any(given is not None and len(given) != len(rows) for given in (ids, metadata)):
            raise ValueError(f"ids and metadata need an entry for each of the {len(rows)} rows.")
        ids = None if ids is None else self._checked_ids(ids)
        plain = [
            jsontext.plain_mapping(None if metadata is None else metadata[n], "metadata")
            for n in range(len(rows))
        ]
        self._put(rows, np.zeros(len(rows), np.int64), self._checked(rows, "states", states))
        self._labels.update({row: (ids[n] if ids else None, plain[n]) for n, row in enumerate(rows.tolist())})
        self._steps[rows], self._episode_numbers[rows] = 0, self.context.episodes(rows)

    def step(
        self, transitions: Mapping[str, Any], states: Mapping[str, Any] | None = None, env_ids: Any = None
    ) -> None:
        """Add a step to each row: its ``transitions``, and the ``states`` that it led to, before any reset."""
        env_ids, (transitions, states) = _fetched(env_ids, transitions, states)
        rows = self._running(env_ids)
        if not transitions:
            raise ValueError("A step needs at least one transition.")
        batch = self._checked(rows, "transitions", transitions) | self._checked(rows, "states", states)
        self._put(rows, self._steps[rows], batch, stepped=True)
        self._steps[rows] += 1

    def judge(self, env_ids: Any) -> Iterator[tuple[int, Candidate]]:
        """Run the checks on each row's episode in turn. It stays in progress until ``release``."""
        rows = self._running(env_ids, reset_allowed=True)
        if not len(rows):
            return
        # Nearly all episodes are finite, so one call tells the context about all of those.
        current = rows[(self._episode_numbers[rows] == self.context.episodes(rows)) & (self._steps[rows] > 0)]
        sound = [row for row in current.tolist() if _FINITE(self._episode(row)) is None]
        if sound:
            with self.context.check("finite", sound) as finish:
                finish(accepted=True)
        snapshots = dict(zip(sound, self.context.snapshot(sound), strict=True))
        for row in rows.tolist():
            episode, (id, metadata) = self._episode(row), self._labels[row]
            for name, view in episode.items():
                episode[name] = view.copy()
                episode[name].flags.writeable = False
            snapshot = snapshots.get(row)
            if snapshot is None or self._checks:
                snapshot = self._snapshot_after_checks(row, episode, is_finite=row in snapshots)
            yield row, Candidate(id, episode, snapshot, metadata)

    def release(self, row: int) -> None:
        """Free a row for its next episode."""
        self._steps[row] = -1
        del self._labels[row]

    def _episode(self, row: int) -> Episode:
        """Views of the buffer."""
        length = int(self._steps[row])
        return Episode(
            {name: array[: length + extra_rows(name), row] for name, array in self._arrays.items()}, length
        )

    def _snapshot_after_checks(self, row: int, episode: Episode, *, is_finite: bool) -> Json:
        if self._episode_numbers[row] != self.context.episodes([row])[0]:
            # The row has been reset, so the context's verdicts are those of its next episode.
            return self.context.snapshot([row])[0] | {
                "recordable": False,
                "rejections": {"reset": {"reason": "reset before it was finished"}},
                "sources": {},
                "episode": int(self._episode_numbers[row]),
            }
        checks: dict[str, Check]
        if is_finite:
            checks = self._checks
        elif episode.length:  # The user's checks are skipped, so that they never have to cope with a NaN.
            checks = {"finite": _FINITE}
        else:
            checks = {"length": _no_steps}
        for name, check in checks.items():
            self._run(name, check, episode, row)
        return self.context.snapshot([row])[0]

    def _is_taken(self, id: str) -> bool:
        """Whether a finished episode has this ID. Only a subclass that stores them can know."""
        return False

    def _checked_ids(self, ids: Sequence[str]) -> list[str]:
        taken = {id for id, _ in self._labels.values()}
        for id in ids:
            if not isinstance(id, str) or not id or id in taken or self._is_taken(id):
                raise ValueError(f"Each episode needs a nonempty string of its own as its ID; got {id!r}.")
            taken.add(id)
        return list(map(str, ids))

    def _run(self, name: str, check: Check, episode: Episode, row: int) -> None:
        with self.context.check(name, [row]) as finish:
            verdict = check(episode)
            if isinstance(verdict, Rejection):
                finish(
                    accepted=False,
                    metadata=jsontext.plain(verdict.evidence(), name, accepting="anything"),
                    reasons=verdict.reason,
                )
            elif isinstance(verdict, str):
                finish(accepted=False, reasons=verdict)
            else:
                finish(accepted=True if verdict is None else verdict)

    def _running(self, env_ids: Any, *, reset_allowed: bool = False) -> Rows:
        rows = self.context.rows(env_ids)
        if (idle := self._steps[rows] < 0).any():
            raise RuntimeError(f"Row {rows[idle][0]} is in no episode. Call start after its reset.")
        if (
            moved := self._episode_numbers[rows] != self.context.episodes()[rows]
        ).any() and not reset_allowed:
            raise RuntimeError(
                f"Row {rows[moved][0]} was reset in mid-episode. Call finish, which rejects it."
            )
        return rows

    def _checked(self, rows: Rows, kind: str, given: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
        batch = {f"{kind}/{name}": as_array(value) for name, value in given.items()}
        known = {name for name in self._arrays if name.startswith(kind)}
        if (known or (kind == "states" and (self._steps >= 0).any())) and known != batch.keys():
            raise ValueError(
                f"The {kind} were {some(sorted(known))} so far, and are now {some(sorted(batch))}."
            )
        for name, values in batch.items():
            if values.shape[:1] != rows.shape or values.dtype.kind not in "biuf":
                raise ValueError(
                    f"{name} must be numeric with {len(rows)} rows; it is {values.dtype} {values.shape}."
                )
            if (array := self._arrays.get(name)) is not None and (values.shape[1:], values.dtype) != (
                array.shape[2:],
                array.dtype,
            ):
                raise ValueError(
                    f"{name} was {array.dtype} {array.shape[2:]}, and is now {values.dtype} {values.shape[1:]}."
                )
        return batch

    def _put(
        self, rows: Rows, steps: Rows, batch: Mapping[str, NDArray[Any]], *, stepped: bool = False
    ) -> None:
        """Write each row's values at its step. If ``stepped``, a state is the one after that step."""
        needed, envs = int(steps.max(initial=0)) + 2, self.context.num_envs
        places = steps * envs + rows
        is_one_stretch = len(rows) > 0 and bool((places[1:] - places[:-1] == 1).all())
        where = slice(places[0], places[-1] + 1) if is_one_stretch else places
        for name, values in batch.items():
            array = self._arrays.get(name)
            if array is None or len(array) < needed:
                step_bytes = envs * values.itemsize * math.prod(values.shape[1:])
                room = max(2 * needed, FIRST_BYTES // max(1, step_bytes))
                grown = np.zeros((room, envs, *values.shape[1:]), values.dtype)
                if array is not None:
                    grown[: len(array)] = array
                array = self._arrays[name] = grown
            array = array[extra_rows(name) :] if stepped else array
            array.reshape(len(array) * envs, *array.shape[2:])[where] = values


def _no_steps(episode: Episode) -> str:
    return "no steps"


def _fetched(env_ids: Any, *nests: Mapping[str, Any] | None) -> tuple[Any, list[dict[str, Any]]]:
    """The IDs and the leaves of each nest, on the CPU, after one wait for the GPU."""
    flats = [{} if nest is None else _flat(nest) for nest in nests]
    values = iter(on_host([env_ids, *(leaf for flat in flats for leaf in flat.values())]))
    return next(values), [{name: next(values) for name in flat} for flat in flats]


def _flat(given: Mapping[str, Any]) -> dict[str, Any]:
    """The leaves of nested mappings, under dotted names."""
    leaves: dict[str, Any] = {}
    for name, value in given.items():
        if not is_plain_name(name):
            raise ValueError(f"A field's name is a nonempty string without '/'; got {name!r}.")
        below = (
            [(f"{name}.{k}", v) for k, v in _flat(value).items()]
            if isinstance(value, Mapping)
            else [(name, value)]
        )
        for dotted, leaf in below:
            if dotted in leaves:
                raise ValueError(f"Two arrays would both be called {dotted}. Rename one.")
            leaves[dotted] = leaf
    return leaves


def _named(checks: Checks) -> dict[str, Check]:
    if isinstance(checks, Mapping):
        return dict(checks)
    named: dict[str, Check] = {}
    for check in [checks] if callable(checks) else checks or ():
        if not callable(check):
            raise TypeError(f"A check is a function of an episode; got {type(check).__name__}.")
        name = getattr(check, "__name__", type(check).__name__)
        named[name if name not in named else f"{name} {len(named) + 1}"] = check
    return named
