"""The filters and the paged list of trajectories, over the listing that all tabs share."""

from typing import Any

import ipywidgets
import pandas as pd

from dynexplore._base.wording import shorten
from dynexplore.data.splits import SPLITS
from dynexplore.widgets import markup
from dynexplore.widgets.parts import button, classed, column, heading, html, offer, row, show
from dynexplore.widgets.view import View


class Filters:
    """Controls that filter ``view``'s selection, and turn its pages of ``size`` rows."""

    def __init__(self, view: View, size: int) -> None:
        self._view, self._state, self._size = view, view.state, size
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
        self.previous = on(button("‹", "Previous page"), lambda _: self._turn(-1))
        self.next = on(button("›", "Next page", "dx-next"), lambda _: self._turn(1))
        self._count, self._complaint = html(css="dx-count"), html()
        controls = (
            row(self.search, self.split),
            row(self.shortest, self.longest),
            row(self.key, self.condition),
        )
        self.filters = column(row(*controls, css="dx-filters"), self._complaint)
        self.pager = row(self.previous, self._count, self.next, css="dx-pager")

    def page(self) -> pd.DataFrame:
        """The rows of the page that holds the current trajectory."""
        return self._state.listing.page(self._state.trajectory, self._size)[1]

    def render(self) -> None:
        listing = self._state.listing
        self._view.memo("filters", listing, self._render_filters)
        first, total = self._first(), len(listing.rows)
        self._count.value = (
            f"{first + 1:,}–{min(first + self._size, total):,} of {total:,}" if total else "none"
        )
        self.previous.disabled, self.next.disabled = first == 0, first + self._size >= total

    def _render_filters(self) -> None:
        listing, filter = self._state.listing, self._state.listing.filter
        columns = dict.fromkeys([*listing.varying, *([filter.key] if filter.key else [])])
        offer(self.key, [("column…", ""), *((shorten(name, 40), name) for name in columns)], filter.key)
        show(self.key, columns)
        show(self.condition, filter.key)
        self.search.value = filter.search
        self.split.value = filter.split
        self.condition.value = filter.condition
        self.shortest.value = filter.shortest
        self.longest.value = self._longest() if filter.longest is None else filter.longest
        self._complaint.value = ""

    def _first(self) -> int:
        return self._state.listing.places.get(self._state.trajectory or "", 0) // self._size * self._size

    def _longest(self) -> int:
        return int(self._state.data.lengths.max(initial=0))

    def _turn(self, pages: int) -> None:
        self._state.go(self._state.listing.neighbour(None, self._first() + pages * self._size))

    def _setter(self, name: str) -> Any:
        return lambda value: self._refilter(**{name: value})

    def _set_longest(self, steps: int) -> None:
        self._refilter(longest=None if steps == self._longest() else steps)

    def _refilter(self, **changes: Any) -> None:
        try:
            self._state.refilter(**changes)
        except ValueError as error:  # A slip in typing, not a failure of the explorer.
            self._complaint.value = markup.warning(error, " The filter is as it was.")


class Browser(Filters):
    """The filters, with a list to pick a trajectory from. A page fills the list, so it never scrolls."""

    def __init__(self, view: View) -> None:
        super().__init__(view, 14)
        state = view.state
        sort = classed(ipywidgets.Dropdown(description="Sort"), "dx-grow dx-sort")
        self.sort = view.on(sort, lambda name: state.sort_by(name, state.listing.descending))
        descending = ipywidgets.ToggleButton(description="↓", tooltip="Sort in descending order")
        self.descending = view.on(descending, lambda down: state.sort_by(state.listing.sort, down))
        self.list = view.on(classed(ipywidgets.Select(rows=self._size), "dx-ids"), lambda id: state.go(id))
        self._columns = heading("")
        self.pages = column(
            row(self.sort, self.descending), self._columns, self.list, self.pager, css="dx-group"
        )

    def render(self) -> None:
        super().render()
        state = self._state
        self._view.memo("page", (state.listing, state.history.unsaved, self._first()), self._render_page)
        self.list.value = state.trajectory if state.trajectory in state.listing.places else None

    def _render_page(self) -> None:
        listing, page = self._state.listing, self.page()
        columns = dict.fromkeys(filter(None, ["id", "length", "split", *listing.varying, listing.sort]))
        offer(self.sort, [("as stored", ""), *((shorten(name, 40), name) for name in columns)], listing.sort)
        self.descending.value = listing.descending
        names, unsaved = [shorten(id, 14) for id in page["id"]], self._state.history.unsaved_ids()
        width, digits = max(map(len, names), default=0), len(str(self._longest()))
        last = page[listing.sort if listing.sort not in ("", "id", "length") else "split"]
        self._columns.value = markup.escape(
            f"ID, steps, {shorten(str(last.name), 22)}" + ("  (* unsaved)" if unsaved else "")
        )
        options = []
        for id, name, length, value in zip(page["id"], names, page["length"], last, strict=True):
            remark = "excluded" if id in listing.dropped else brief(value)
            cut = " cut" if id in listing.data.decisions.cuts and id not in listing.dropped else ""
            options.append(
                (f"{name:<{width}}  {length:>{digits}}  {remark}{cut}{' *' if id in unsaved else ''}", id)
            )
        offer(self.list, options, None)


def brief(value: Any, limit: int = 24) -> str:
    """A cell of the table of trajectories."""
    if pd.isna(value):
        return "–"
    if isinstance(value, float):
        return f"{value:#.3g}" if 0 < abs(value) < 100 else f"{value:.6g}"
    return shorten(str(value), limit)
