"""The filters and the paged list of trajectories."""

from typing import Any

import ipywidgets
import pandas as pd

from dynexplore._base.wording import shorten
from dynexplore.analysis.listing import sort_rows, varying_columns
from dynexplore.data.splits import SPLITS
from dynexplore.widgets import markup
from dynexplore.widgets.view import View, button, classed, column, heading, html, offer, row, show

PAGE = 50


class Browser:
    """Controls that filter ``view``'s selection and pick a trajectory from it."""

    def __init__(self, view: View) -> None:
        self._view, self._state = view, view.state
        on = view.on
        self.search = on(
            classed(ipywidgets.Text(placeholder="Search IDs"), "dx-search"), self._setter("search")
        )
        splits = [("all splits", ""), *((split, split) for split in SPLITS)]
        self.split = on(classed(ipywidgets.Dropdown(options=splits), "dx-split"), self._setter("split"))
        self.shortest = on(ipywidgets.IntText(description="Steps from"), self._setter("shortest"))
        self.longest = on(ipywidgets.IntText(description="to"), self._set_longest)
        self.key = on(
            ipywidgets.Dropdown(description="Where"), lambda key: self._refilter(key=key, condition="")
        )
        condition = ipywidgets.Text(placeholder="> 0.5, true, text…", continuous_update=False)
        self.condition = on(classed(condition, "dx-condition"), self._setter("condition"))
        self.sort = on(classed(ipywidgets.Dropdown(description="Sort"), "dx-grow"))
        self.descending = on(ipywidgets.ToggleButton(description="↓", tooltip="Sort in descending order"))
        self.list = on(classed(ipywidgets.Select(rows=12), "dx-ids"), lambda id: self._state.go(id))
        self.previous = on(button("‹", "Previous page"), lambda _: self._turn(-1))
        self.next = on(button("›", "Next page"), lambda _: self._turn(1))
        self._count, self._complaint = html(css="dx-count"), html()
        self._columns = heading("")
        filters = row(self.search, self.split, self.shortest, self.longest, self.key, self.condition)
        self.filters = column(filters, self._complaint)
        self.pages = column(
            row(self.sort, self.descending),
            self._columns,
            self.list,
            row(self.previous, self._count, self.next),
        )

    def ordered(self) -> tuple[pd.DataFrame, list[str]]:
        """The rows that pass the filters, as sorted, and their IDs."""

        def compute() -> tuple[pd.DataFrame, list[str]]:
            rows = sort_rows(
                self._state.listing.rows, self.sort.value or None, descending=self.descending.value
            )
            return rows, rows["id"].tolist()

        key = (self._state.listing, self.sort.value, self.descending.value)
        result: tuple[pd.DataFrame, list[str]] = self._view.memo("ordered", key, compute)
        return result

    def render(self) -> None:
        state = self._state
        self._view.memo("filters", state.listing, self._render_filters)
        key = (state.listing, self.sort.value, self.descending.value, state.trajectory)
        self._view.memo("page", key, self._render_page)

    def _render_filters(self) -> None:
        listing = self._state.listing
        columns = self._view.memo("columns", listing.data, lambda: varying_columns(listing.table))
        named = [(shorten(name, 40), name) for name in columns]
        offer(self.key, [("metadata…", ""), *named], listing.filter.key)
        basics = [("as stored", ""), ("id", "id"), ("length", "length"), ("split", "split")]
        offer(self.sort, [*basics, *named], self.sort.value or "")
        show(self.key, columns)
        show(self.condition, listing.filter.key)
        self.condition.value, longest = listing.filter.condition, listing.filter.longest
        self.longest.value = self._longest() if longest is None else longest
        self._complaint.value = ""

    def _render_page(self) -> None:
        (rows, ids), current = self.ordered(), self._state.trajectory
        first = self._position() // PAGE * PAGE
        page = rows[first : first + PAGE]
        names = [shorten(id, 18) for id in page["id"]]
        width, digits = max(map(len, names), default=0), len(str(self._longest()))
        last = page[self.sort.value if self.sort.value not in ("", "id", "length") else "split"]
        self._columns.value = markup.escape(f"ID, steps, {shorten(str(last.name), 22)}")
        labels = [
            f"{name:<{width}}  {length:>{digits}}  {_brief(v)}"
            for name, length, v in zip(names, page["length"], last, strict=True)
        ]
        on_page = ids[first : first + PAGE]
        offer(self.list, list(zip(labels, on_page, strict=True)), current if current in on_page else None)
        self._count.value = f"{first + 1:,}–{first + len(page):,} of {len(ids):,}" if ids else "none"
        self.previous.disabled, self.next.disabled = first == 0, first + PAGE >= len(ids)

    def _position(self) -> int:
        current = self._state.trajectory
        return self.ordered()[1].index(current) if current and current in self._state.selection else 0

    def _longest(self) -> int:
        return int(self._state.data.lengths.max(initial=0))

    def _turn(self, pages: int) -> None:
        if ids := self.ordered()[1]:
            self._state.go(ids[max(0, min((self._position() // PAGE + pages) * PAGE, len(ids) - 1))])

    def _setter(self, name: str) -> Any:
        return lambda value: self._refilter(**{name: value})

    def _set_longest(self, steps: int) -> None:
        self._refilter(longest=None if steps == self._longest() else steps)

    def _refilter(self, **changes: Any) -> None:
        try:
            self._state.refilter(**changes)
        except ValueError as error:  # A slip in typing, not a failure of the explorer.
            self._complaint.value = markup.warning(error, " The filter is as it was.")


def _brief(value: object) -> str:
    return shorten(f"{value:.5g}" if isinstance(value, float) else str(value), 24)
