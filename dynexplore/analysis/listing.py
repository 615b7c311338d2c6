"""Searching and sorting the table of trajectories."""

import operator
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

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
    excluded: frozenset[str] = frozenset()

    def keeps(self, table: pd.DataFrame) -> NDArray[np.bool_]:
        """A mask over the rows of ``TrajectorySet.table()``. ValueError if ``condition`` makes no sense."""
        keep = table["length"].between(self.shortest, np.inf if self.longest is None else self.longest)
        if self.search.strip():
            keep &= table["id"].astype(str).str.contains(self.search.strip(), case=False, regex=False)
        if self.split:
            keep &= table["split"] == self.split
        if self.key and self.condition.strip():
            keep &= _meets(table[self.key], self.key, self.condition)
        if self.excluded:
            keep &= ~table["id"].isin(self.excluded)
        return keep.to_numpy(bool)


def sort_rows(table: pd.DataFrame, column: str | None, *, descending: bool = False) -> pd.DataFrame:
    """By ``column``, or in stored order for None. Text sorts as people count, and gaps come last."""
    if column is None:
        return table[::-1] if descending else table
    if pd.api.types.is_numeric_dtype(table[column]):
        return table.sort_values(column, ascending=not descending, kind="stable")
    ranks = {value: n for n, value in enumerate(sorted(table[column].dropna().unique(), key=_text_key))}
    return table.sort_values(column, ascending=not descending, kind="stable", key=lambda c: c.map(ranks))


def varying_columns(table: pd.DataFrame) -> list[str]:
    """The metadata columns that tell trajectories apart."""
    return [str(name) for name in table.columns[3:] if table[name].nunique(dropna=False) > 1]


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
