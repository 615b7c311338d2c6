"""From each episode's arrays to the fields of a dataset. The majority sets the rule, and the odd ones are named."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from dynexplore._base.garbage import collector_paused
from dynexplore._base.wording import count, some
from dynexplore.data.catalog import Catalog, Field, Problem
from dynexplore.data.meaning import Role
from dynexplore.errors import DatasetError
from dynexplore.formats._shared.format_reader import FormatReader
from dynexplore.formats._shared.locations import ArrayLocation, Blank, Lost
from dynexplore.formats.assembly import is_numeric, natural_key, positive
from dynexplore.formats.listing import Array, Episode, Listing


class Rule(NamedTuple):
    """What an array is like in most episodes: how many more rows than steps it has, and the shape of a row."""

    extra_rows: int
    row_shape: tuple[int, ...]


@collector_paused()
def assemble(listing: Listing) -> FormatReader:
    """The dataset that a listing makes.

    An array becomes a field if at least half of the episodes have it alike: numeric, with one row shape, and
    on the episode's own clock. Reading it from any other episode is an error, and a loss in the problems.
    """
    problems = list(listing.problems)
    episodes = _usable(listing.episodes, problems)
    fields: dict[str, Field] = {}
    locations: dict[str, list[ArrayLocation]] = {}
    for name, rule in _rules(episodes).items():
        if rule is None:
            problems.append(_left_out(name, episodes))
            continue
        full_name = f"{'states' if rule.extra_rows else 'transitions'}/{name.replace('/', '.')}"
        if full_name in fields:
            reason = f"left out: another array is called {full_name} too"
            problems.append(Problem(name, reason, is_damage=True))
            continue
        dtype, locations[full_name] = _locate(name, rule, episodes)
        problems += _losses(name, episodes, locations[full_name])
        fields[full_name] = _described(listing, name, Field(rule.row_shape, dtype), problems)
    if not episodes:
        problems.append(
            Problem(listing.path.name if listing.path else "in memory", "the dataset has no episodes")
        )
    metadata = listing.metadata
    if rate := positive(metadata.get("fps")):
        metadata = {"dt": 1 / rate} | metadata
    catalog = Catalog(
        format=listing.format,
        path=listing.path,
        ids=[episode.id for episode in episodes],
        lengths=np.array([episode.length for episode in episodes], np.int64),
        splits=[episode.split or "train" for episode in episodes],
        fields=dict(sorted(fields.items(), key=lambda item: natural_key(item[0]))),
        metadata=metadata,
        trajectory_metadata=[episode.metadata for episode in episodes],
        problems=list(dict.fromkeys(problems)),
        options=listing.options,
        later_metadata=listing.later_metadata,
    )
    return FormatReader(catalog, locations, listing.keeps)


def _locate(name: str, rule: Rule, episodes: Sequence[Episode]) -> tuple[np.dtype[Any], list[ArrayLocation]]:
    """An array's dtype as a field, and where each episode has it. It is ``Lost`` in one that breaks the rule."""
    faults = [_fault(episode.arrays.get(name), episode.length, rule) for episode in episodes]
    sound = [e.arrays[name] for e, fault in zip(episodes, faults, strict=True) if fault is None]
    typed = [array for array in sound if not isinstance(array.where, Blank)]
    dtype = _widest(typed or sound or [e.arrays[name] for e in episodes if name in e.arrays])
    if dtype.kind == "f" and not all(map(_fits_a_float, typed)):  # No dtype holds all, so the commonest wins.
        dtype = Counter(array.dtype for array in typed).most_common(1)[0][0].newbyteorder("=")
    locations: list[ArrayLocation] = []
    for episode, fault in zip(episodes, faults, strict=True):
        fault = fault or _fault_of_type(episode.arrays[name], dtype)
        locations.append(Lost(fault) if fault else episode.arrays[name].where)
    return dtype, locations


def _described(listing: Listing, name: str, form: Field, problems: list[Problem]) -> Field:
    """The field, with the channel names, unit, kind and role that the format declares."""
    names = tuple(listing.channel_names.get(name, ()))
    if names and len(names) != form.channels:
        problems.append(Problem(name, f"{count(len(names), 'name')} for {count(form.channels, 'channel')}"))
        names = ()
    # An action may be a group of arrays, as for a dict space.
    is_part_of_action = listing.roles.get(name.partition("/")[0]) == "action"
    role: Role | None = "action" if is_part_of_action else listing.roles.get(name)
    unit, kind = listing.units.get(name), listing.kinds.get(name)
    return Field(form.shape, form.dtype, names or None, unit, kind, role)


def _rules(episodes: Sequence[Episode]) -> dict[str, Rule | None]:
    """Each array's rule, or None for one that cannot be a field.

    An array from a device with its own clock may have a row per step in most episodes, by chance. It gets no rule
    if it misses the steps in several episodes, and other arrays of its group are on another clock too.
    """
    names = sorted({name for episode in episodes for name in episode.arrays}, key=natural_key)
    rules = {name: usual_rule(name, episodes) for name in names}
    groups = {name.split("/")[0] for name in names if not rules[name] and _off_clock(name, episodes) > 1}
    return {
        name: None if name.split("/")[0] in groups and _off_clock(name, episodes) > 1 else rule
        for name, rule in rules.items()
    }


def _off_clock(name: str, episodes: Sequence[Episode]) -> int:
    """In how many episodes the array has neither a row per step nor, where that is usual, one more."""
    arrays = ((episode.arrays.get(name), episode.length) for episode in episodes)
    extra = Counter(a.shape[0] - length for a, length in arrays if a and a.shape and is_numeric(a.dtype))
    return extra.total() - max(extra[0], extra[1])


def usual_rule(name: str, episodes: Sequence[Episode]) -> Rule | None:
    """The rule that at least half of the episodes' arrays follow. Arrays without any value do not count."""
    arrays = [(episode.arrays.get(name), episode.length) for episode in episodes]
    voters = [pair for pair in arrays if not (pair[0] and isinstance(pair[0].where, Blank))] or arrays
    votes = Counter(filter(None, (_rule_of(array, length) for array, length in voters if array)))
    best = max(votes, key=lambda rule: (votes[rule], rule[0]), default=None)
    return Rule(*best) if best and 2 * votes[best] >= len(voters) else None


def _rule_of(array: Array, length: int) -> tuple[int, tuple[int, ...]] | None:
    """The rule that one array follows. It is a bare tuple, since there is one for each array of each episode."""
    if is_numeric(array.dtype) and array.shape and array.shape[0] - length in (0, 1):
        return array.shape[0] - length, array.shape[1:]
    return None


def _fault(array: Array | None, length: int, rule: Rule) -> str | None:
    """Why one episode's array does not follow the rule."""
    if array is None:
        return "it is absent."
    if isinstance(array.where, Lost):
        return array.where.reason
    if isinstance(array.where, Blank) or _rule_of(array, length) == rule:
        return None
    if not is_numeric(array.dtype):
        return "it is not numeric."
    rows, expected = array.shape[0] if array.shape else 0, length + rule.extra_rows
    if rows != expected:
        return f"it has {count(rows, 'row')} for {count(length, 'step')}, where the rule is {expected:,}."
    return f"its rows are {array.shape[1:]}, where the others' are {rule.row_shape}."


def _fault_of_type(array: Array, dtype: np.dtype[Any]) -> str | None:
    if isinstance(array.where, Blank):
        return None if dtype.kind == "f" else "all of its values are missing."
    if array.dtype == dtype or (
        np.can_cast(array.dtype, dtype) and (dtype.kind != "f" or _fits_a_float(array))
    ):
        return None
    return f"it is {array.dtype.name}, which the others' {dtype.name} cannot hold exactly."


def _losses(name: str, episodes: Sequence[Episode], locations: Sequence[ArrayLocation]) -> list[Problem]:
    lost = {
        e.id: location.reason
        for e, location in zip(episodes, locations, strict=True)
        if isinstance(location, Lost)
    }
    if not lost:
        return []
    first, reason = next(iter(lost.items()))
    which = f"{len(lost):,} of {count(len(episodes), 'episode')} ({some(lost, 3)})"
    cause = f" In {first}, {reason}" if len(lost) > 1 else f" There, {reason}"
    return [Problem(name, f"it cannot be read in {which}.{cause}", is_damage=True, ids=tuple(lost))]


def _left_out(name: str, episodes: Sequence[Episode]) -> Problem:
    """Why no rule holds for an array. That is a loss only if the array is damaged."""
    having = [episode for episode in episodes if name in episode.arrays]
    if lost := next((e.arrays[name].where for e in having if isinstance(e.arrays[name].where, Lost)), None):
        return Problem(name, f"left out: {lost.reason}", is_damage=lost.is_damage)
    shapes: dict[object, list[str]] = defaultdict(list)
    for episode in having:
        array = episode.arrays[name]
        if not is_numeric(array.dtype):
            return Problem(name, "left out: it is not numeric")
        if not array.shape:
            return Problem(name, "left out: it is a single value, not a row per step")
        if _rule_of(array, episode.length) is None:
            rows, steps = count(array.shape[0], "row"), count(episode.length, "step")
            return Problem(name, f"left out: it runs on another clock ({rows} for {steps} in {episode.id})")
        shapes[array.shape[1:]].append(episode.id)
    if len(having) < len(episodes):
        lacking = [episode.id for episode in episodes if name not in episode.arrays]
        share = f"{len(lacking):,} of {count(len(episodes), 'episode')}"
        return Problem(name, f"left out: absent from {share} ({some(lacking, 3)})")
    found = some([f"{shape} in {ids[0]}" for shape, ids in shapes.items()], 3)
    return Problem(name, f"left out: most episodes do not agree on its form. Its rows are {found}")


def _usable(episodes: Sequence[Episode], problems: list[Problem]) -> list[Episode]:
    kept: dict[str, Episode] = {}
    for episode in episodes:
        if episode.length < 1:
            has_rows = any(array.shape[:1] > (1,) for array in episode.arrays.values())
            problems.append(Problem(episode.id, "left out: it has no steps", 1, is_damage=has_rows))
        elif kept.setdefault(episode.id, episode) is not episode:
            problems.append(Problem(episode.id, "left out: a second episode of this name", 1, is_damage=True))
    return list(kept.values())


def _fits_a_float(array: Array) -> bool:
    """Whether float64 holds the array exactly. Only 64-bit integers have to be read to tell."""
    if array.dtype.kind not in "iu" or array.dtype.itemsize < 8:
        return True
    with suppress(DatasetError), array.where.file.open() as handle:  # Damage shows when it is read.
        for block in array.form.blocks(array.shape[0]):
            rows = array.where.read(handle, *block, array.form)
            if max(int(rows.max(initial=0)), -int(rows.min(initial=0))) > 2**53:
                return False
    return True


def _widest(arrays: Sequence[Array]) -> np.dtype[Any]:
    return np.dtype(np.result_type(*{array.dtype for array in arrays if is_numeric(array.dtype)}).name)
