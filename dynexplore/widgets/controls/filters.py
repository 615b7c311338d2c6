"""The filters and the order of the list, which all tabs share."""

from collections.abc import Sequence
from typing import Any

from dynexplore._base.wording import shorten
from dynexplore.analysis.listing import KINDS, Filter
from dynexplore.data.splits import SPLITS
from dynexplore.widgets.controls.inputs import Button, Check, Number, Options, Select, Text, plain_options
from dynexplore.widgets.core import markup
from dynexplore.widgets.core.markup import Markup
from dynexplore.widgets.core.view import Tab


class Filters:
    """A control for each member of ``Filter``, with ``kind`` for its ``show``; and ``sort`` and ``descending``."""

    def __init__(self, tab: Tab) -> None:
        self._state = state = tab.state
        self._complaint: Markup | None = None

        def bound(name: str) -> dict[str, Any]:
            return {
                "get": lambda: getattr(state.filter, name),
                "set": lambda new: self._refilter(**{name: new}),
            }

        splits = [("all splits", ""), *plain_options(SPLITS)]
        self.kind = Select(tab, "kind", options=self._kinds, **bound("show"))
        self.search = Text(tab, "search", **bound("search"))
        self.split = Select(tab, "split", options=lambda: splits, **bound("split"))
        self.shortest = Number(tab, "shortest", "Steps from", **bound("shortest"))
        self.longest = Number(
            tab,
            "longest",
            "to",
            get=lambda: self._longest() if state.filter.longest is None else state.filter.longest,
            set=lambda steps: self._refilter(longest=None if steps == self._longest() else steps),
        )
        self.key = Select(
            tab,
            "where",
            "Where",
            options=lambda: self._columns("column…", state.filter.key),
            get=lambda: state.filter.key,
            set=lambda key: self._refilter(key=key, condition=""),
        )
        self.condition = Text(tab, "condition", **bound("condition"))
        self.sort = Select(
            tab,
            "sort",
            "Sort",
            options=lambda: self._columns("as stored", state.sort, first=("id", "length", "split")),
            get=lambda: state.sort,
            set=lambda name: state.relist(sort=name),
        )
        self.descending = Check(
            tab,
            "descending",
            "descending",
            get=lambda: state.descending,
            set=lambda on: state.relist(descending=on),
        )
        self.clear = Button(tab, "clear", "Clear filters", lambda: self._refilter(**vars(Filter())))
        tip = "A decision moves nothing in the list until you ask"
        self.refresh = Button(tab, "refresh", "Update the list", state.relist, tip)

    def common(self) -> Markup:
        return markup.join(self.kind.show(), self.search.show("ID", is_search=True))

    def further(self) -> Markup:
        return markup.join(
            self.split.show(),
            markup.tag("span", self.shortest.show(), self.longest.show(), css="dx-pair"),
            self.key.show() if len(self.key.options) > 1 else None,
            self.condition.show("> 0.5, true, text…") if self._state.filter.key else None,
        )

    def resets(self) -> Markup:
        """The buttons that clear the filters and update the list, and any complaint about what was typed."""
        state = self._state
        is_filtered, listing, order = state.filter != Filter(), state.listing, state.order
        is_outdated = (listing.data, listing.dropped) != (order.data, order.dropped)
        return markup.join(
            self.clear.show() if is_filtered else None,
            self.refresh.show(disabled=not is_outdated)
            if state.can_decide and (is_filtered or state.sort)
            else None,
            self._complaint,
        )

    def why_empty(self) -> Markup | None:
        state = self._state
        if len(state.order.ids):
            return None
        if not len(state.data):
            return markup.warning("The dataset has no trajectories.")
        if state.filter.show == "suspicious" and state.measuring.share != 1:
            return markup.warning("The most suspicious trajectories are listed once they are measured.")
        return markup.warning("No trajectory passes the filters. Loosen or clear them.")

    def _kinds(self) -> Options:
        state = self._state
        applies = {
            "": True,
            "suspicious": state.measuring.is_possible,
            "new": bool(state.subject.data.decisions.new),
        }
        # The other kinds are about decisions.
        return [(words, kind) for kind, words in KINDS.items() if applies.get(kind, state.can_decide)]

    def _columns(self, nothing: str, chosen: str, first: Sequence[str] = ()) -> Options:
        """The columns that vary, and the ``chosen`` one in any case.

        Labels are read from the decisions and not from the table, so that no decision has to wait for a new table.
        """
        labels = (name for own in self._state.data.decisions.labels.values() for name in own)
        names = dict.fromkeys(filter(None, [*first, *self._state.order.varying, *labels, chosen]))
        return [(nothing, ""), *((shorten(name, 40), name) for name in names)]

    def _longest(self) -> int:
        return int(self._state.data.lengths.max(initial=0))

    def _refilter(self, **changes: Any) -> None:
        if changes.get("show") == "suspicious":
            self._state.measuring.start()
        try:
            self._state.refilter(**changes)
            self._complaint = None
        except ValueError as error:  # A slip in typing, not a failure of the explorer.
            self._complaint = markup.warning(error, " The filter is as it was.")
