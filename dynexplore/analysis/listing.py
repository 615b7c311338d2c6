"""The table of trajectories, filtered and sorted."""

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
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


@dataclass(frozen=True)
class Filter:
    """Which trajectories to keep. The default keeps all.

    ``condition`` applies to the column ``key``: ``> 0.5`` or ``3`` for numbers, ``true`` for flags, and for
    text a part of it, or ``= all of it``.
    """

    search: str = ""
    split: str = ""
    shortest: int = 0
    longest: int | None = None
    key: str = ""
    condition: str = ""

    def keeps(self, table: pd.DataFrame) -> NDArray[np.bool_]:
        """A mask over the rows of ``TrajectorySet.table()``. ValueError if ``condition`` makes no sense."""
        keep = table["length"].between(self.shortest, np.inf if self.longest is None else self.longest)
        if self.search.strip():
            keep &= table["id"].astype(str).str.contains(self.search.strip(), case=False, regex=False)
        if self.split:
            keep &= table["split"] == self.split
        if self.key and self.condition.strip():
            keep &= _meets(table[self.key], self.key, self.condition)
        return keep.to_numpy(bool)


@dataclass(frozen=True, eq=False)
class Listing:
    """A dataset under a filter, with the trajectories that are ``dropped`` still listed.

    Attributes:
        table: ``data.table()``.
        dropped: Why each of them is excluded.
        measured: Further columns, indexed by ID.
        sort: The column to sort by, or "" for the stored order.
    """

    data: TrajectorySet
    table: pd.DataFrame
    filter: Filter = field(default_factory=Filter)
    dropped: Mapping[str, str] = field(default_factory=dict)
    measured: pd.DataFrame | None = None
    sort: str = ""
    descending: bool = False

    @cached_property
    def columns(self) -> pd.DataFrame:
        """``table`` and ``measured`` side by side."""
        if self.measured is None:
            return self.table
        clashes = {name: f"{name} (measured)" for name in self.measured if name in self.table}
        return self.table.join(self.measured.rename(columns=clashes), on="id")

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The rows that pass the filter, as sorted."""
        rows = self.columns if self.filter == Filter() else self.columns[self.filter.keeps(self.columns)]
        return sort_rows(rows, self.sort or None, descending=self.descending)

    @cached_property
    def places(self) -> dict[str, int]:
        """Where each ID is in ``rows``."""
        return {id: place for place, id in enumerate(self.rows["id"].tolist())}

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

    def page(self, id: str | None, size: int) -> tuple[int, pd.DataFrame]:
        """The page of ``rows`` that holds a trajectory, or else the first, with the place of its first row."""
        first = self.places.get(id or "", 0) // size * size
        return first, self.rows[first : first + size]

    def neighbour(self, id: str | None, by: int) -> str | None:
        """The trajectory ``by`` rows further on, or the nearest that there is."""
        if not len(self.rows):
            return None
        return str(self.rows["id"].iloc[np.clip(self.places.get(id or "", 0) + by, 0, len(self.rows) - 1)])

    def cleaned(self) -> TrajectorySet:
        """The dataset without the trajectories that are dropped."""
        data = self.data
        for reason in dict.fromkeys(self.dropped.values()):
            data = data.exclude(
                [id for id, its_reason in self.dropped.items() if its_reason == reason], reason=reason
            )
        return data

    def selected(self, cleaned: TrajectorySet) -> TrajectorySet:
        """Those of ``cleaned`` that pass the filter, in their stored order."""
        return (
            cleaned
            if len(self.rows) == len(self.data)
            else cleaned.select(filter(self.places.__contains__, cleaned.ids))
        )


def sort_rows(table: pd.DataFrame, column: str | None, *, descending: bool = False) -> pd.DataFrame:
    """By ``column``, or in stored order for None. Text sorts as people count, and gaps come last."""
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
