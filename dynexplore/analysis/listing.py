"""The table of trajectories, filtered and sorted."""

import math
import operator
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dynexplore.data.trajectories import TrajectorySet
from dynexplore.formats.assembly import natural_key

_COMPARISONS = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "==": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
}
_CONDITION = re.compile(rf"\s*({'|'.join(_COMPARISONS)})?\s*(.*?)\s*", re.DOTALL)


SUSPICIOUS_SHARE = 0.15
# What ``Filter.show`` can be, in words.
KINDS = {
    "": "all trajectories",
    "unreviewed": "unreviewed",
    "suspicious": "most suspicious",
    "new": "new since the save",
    "excluded": "excluded",
}


@dataclass(frozen=True)
class Filter:
    """Which trajectories to keep. The default keeps all.

    ``condition`` applies to the column ``key``: ``> 0.5`` or ``3`` for numbers, ``true`` for flags, and for
    text a part of it, or ``= all of it``. ``show`` is one of ``KINDS``.
    """

    search: str = ""
    split: str = ""
    shortest: int = 0
    longest: int | None = None
    key: str = ""
    condition: str = ""
    show: str = ""

    def keeps(self, listing: "TrajectoryList") -> NDArray[np.bool_]:
        """A mask over ``listing.columns``. ValueError if ``condition`` makes no sense."""
        table = listing.columns
        keep = table["length"].between(self.shortest, np.inf if self.longest is None else self.longest)
        if self.search.strip():
            keep &= table["id"].astype(str).str.contains(self.search.strip(), case=False, regex=False)
        if self.split:
            keep &= table["split"] == self.split
        if self.key:
            column = table[self.key]
            keep &= _meets(column, self.key, self.condition) if self.condition.strip() else True
        if self.show:
            keep &= table["id"].isin(listing.ids_of_kind(self.show))
        return keep.to_numpy(bool)


@dataclass(frozen=True, eq=False)
class TrajectoryList:
    """A dataset under a filter, with the trajectories that are ``dropped`` still listed.

    Attributes:
        read_table: Gives ``data.table()``, which takes long for a vast dataset, and is called only if needed.
        dropped: Why each of them is excluded.
        measured: Further columns, indexed by ID.
        sort: The column to sort by, or "" for the stored order.
        new: The trajectories that were collected after the decisions were saved.
        verdicts: The names of the labels by which a trajectory counts as reviewed.
    """

    data: TrajectorySet
    read_table: Callable[[], pd.DataFrame]
    dropped: Mapping[str, str]
    measured: pd.DataFrame | None
    filter: Filter
    sort: str
    descending: bool
    new: Collection[str]
    verdicts: Collection[str]

    @cached_property
    def table(self) -> pd.DataFrame:
        return self.read_table()

    @cached_property
    def columns(self) -> pd.DataFrame:
        """``table`` and ``measured`` side by side."""
        if self.measured is None:
            return self.table
        shown = self.measured.drop(columns="stands_out", errors="ignore")
        clashes = {name: f"{name} (measured)" for name in shown if name in self.table}
        return self.table.join(shown.rename(columns=clashes), on="id")

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The rows that pass the filter, as sorted. The suspicious come worst first, unless a sort is chosen."""
        rows = self.columns if self.filter == Filter() else self.columns[self.filter.keeps(self)]
        if self.filter.show == "suspicious" and not self.sort and "suspicion" in rows:
            return _sorted_rows(rows, "suspicion", descending=True)
        return _sorted_rows(rows, self.sort or None, descending=self.descending)

    @cached_property
    def ids(self) -> Sequence[str]:
        """The IDs in ``rows``. The table is not read while nothing is filtered or sorted."""
        is_as_stored = self.filter == Filter() and not self.sort and not self.descending
        return self.data.ids if is_as_stored else self.rows["id"].tolist()

    @cached_property
    def places(self) -> dict[str, int]:
        """Where each ID is in ``rows``."""
        return {id: place for place, id in enumerate(self.ids)}

    @cached_property
    def varying(self) -> list[str]:
        """The further columns that tell trajectories apart."""
        columns = self.columns
        if "task" in columns and "tasks" in columns and columns["task"].equals(columns["tasks"]):
            columns = columns.drop(columns="tasks")
        return [str(name) for name in columns.columns[3:] if columns[name].nunique(dropna=False) > 1]

    @cached_property
    def group_keys(self) -> list[str]:
        """The metadata that every trajectory has, and that could group them."""
        scores = {f"{name}_{kind}" for name in self.data.decisions.scores for kind in ("mean", "max")}
        keys = [key for key in self.varying if key in self.table and key not in scores]
        return [key for key in keys if self.table[key].notna().all()]

    def reviewed(self) -> set[str]:
        """Those that are excluded, or have a verdict."""
        labels = self.data.decisions.labels
        return {
            *self.dropped,
            *(id for id, own in labels.items() if any(name in own for name in self.verdicts)),
        }

    def ids_of_kind(self, kind: str) -> Collection[str]:
        if kind == "unreviewed":
            return set(self.data.ids) - self.reviewed()
        if kind == "suspicious":
            if self.measured is None or "suspicion" not in self.measured:
                return ()
            suspicion = self.measured["suspicion"]
            most = max(math.ceil(SUSPICIOUS_SHARE * len(suspicion)), int((self.measured["why"] != "").sum()))
            return suspicion.nlargest(most).index.tolist()
        return list(self.new if kind == "new" else self.dropped)

    def page(self, id: str | None, size: int) -> tuple[int, Sequence[str]]:
        """The page of ``ids`` that holds a trajectory, or else the first, with the place of its first row."""
        first = self.places.get(id or "", 0) // size * size
        return first, self.ids[first : first + size]

    def near(self, id: str | None, reach: int) -> tuple[int, Sequence[str]]:
        """At least ``reach`` IDs on either side of one, after the place of the first.

        The stretch moves in steps of ``reach``, so that it seldom changes as the user goes through the list.
        """
        first = max(0, self.places.get(id or "", 0) // reach * reach - reach)
        return first, self.ids[first : first + 3 * reach]

    def selected(self, cleaned: TrajectorySet) -> TrajectorySet:
        """Those of ``cleaned`` that pass the filter, in their stored order."""
        if self.filter == Filter() or len(self.ids) == len(self.data):
            return cleaned
        return cleaned.select(filter(self.places.__contains__, cleaned.ids))


def _sorted_rows(table: pd.DataFrame, column: str | None, *, descending: bool = False) -> pd.DataFrame:
    """By ``column``, or in stored order for None. Numbers within text sort by value, and missing values come last."""
    if column is None:
        return table[::-1] if descending else table
    if pd.api.types.is_numeric_dtype(table[column]):
        return table.sort_values(column, ascending=not descending, kind="stable")
    ranks = {value: n for n, value in enumerate(sorted(table[column].dropna().unique(), key=_text_key))}
    return table.sort_values(column, ascending=not descending, kind="stable", key=lambda c: c.map(ranks))


def _text_key(value: object) -> list[object]:
    return natural_key(str(value))


def _meets(column: pd.Series, key: str, condition: str) -> pd.Series:
    match = _CONDITION.fullmatch(condition)
    assert match  # The pattern takes any text.
    sign, text = match.groups()
    compare = _COMPARISONS[sign or "="]
    if pd.api.types.is_numeric_dtype(column):
        number = {"true": "1", "false": "0"}.get(text.lower(), text)
        try:
            value = int(number) if re.fullmatch(r"[+-]?\d{1,19}", number) else float(number)
        except ValueError:
            raise ValueError(f"{key} holds numbers or flags; write 3, > 0.5 or true, not {text!r}.") from None
        met = compare(column, value)
    elif sign:
        met = compare(column.astype(str).str.casefold(), text.casefold())
    else:
        met = column.astype(str).str.contains(text, case=False, regex=False)
    return pd.Series(met.fillna(False).astype(bool) & column.notna())
