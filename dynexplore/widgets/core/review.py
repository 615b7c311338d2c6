"""What the page needs to go on with a review by itself: the order of the list, and what is decided."""

import itertools
from collections.abc import Sequence

import pandas as pd

from dynexplore._base.jsontext import Json
from dynexplore.analysis.quality.table import moving_steps
from dynexplore.widgets.core import markup
from dynexplore.widgets.core.measuring import Measurements
from dynexplore.widgets.core.state import State

REACH = 500  # The page knows at least this many trajectories on either side of the current one.
UNDOS_AHEAD = 50  # The page can undo this many decisions without the kernel.


def review_parts(state: State) -> Json:
    """The page's parts ``order`` and ``records``. Each stays the same object until it changes."""
    first, _ = state.order.near(state.trajectory, REACH)
    history, measuring = state.history, state.measuring
    is_measured = measuring.has_finished_once if measuring.is_possible else None
    order = state.memo(
        "order part",
        (state.order, first, is_measured, result := measuring.result),
        lambda: _order(state, first, is_measured, result),
    )
    unlisted = None if state.trajectory in state.order.places else state.trajectory
    key = state.order, first, unlisted, history.now, len(history.done), history.changes, state.labels
    return {"order": order, "records": state.memo("records part", key, lambda: _records(state, order))}


def _order(state: State, first: int, is_measured: bool | None, result: Measurements | None) -> Json:
    order, new = state.order, set(state.order.new)
    _, ids = order.near(state.trajectory, REACH)
    is_sorted_by_column = order.sort not in ("", "id", "length")
    remarks = order.rows[order.sort][first : first + len(ids)].tolist() if is_sorted_by_column else None
    measures = _reasons_and_trims(result, ids) if result else {}
    rows = [
        {
            "id": id,
            "length": (length := order.data.length_of(id)),
            "split": order.data.split_of(id),
            "remark": markup.brief(remarks[place], 12) if remarks else f"{length:,}",
            "isNew": id in new,
            **measures.get(id, {"why": "", "moving": None}),
        }
        for place, id in enumerate(ids)
    ]
    return {"first": first, "total": len(order.ids), "rows": rows, "isMeasured": is_measured}


def _reasons_and_trims(result: Measurements, ids: Sequence[str]) -> dict[str, Json]:
    """For each trajectory, why it is suspicious, and the steps that a trim would keep if it has idle ends."""
    table, found = result.table.reindex(index=list(ids), columns=["why", "idle_start", "idle_end"]), {}
    for id, why, start, end in table.itertuples():
        is_idle = pd.notna(start) and pd.notna(end) and (start or end)
        found[id] = {
            "why": why if isinstance(why, str) else "",
            "moving": moving_steps(result.data, id, int(start), int(end)) if is_idle else None,
        }
    return found


def _records(state: State, order: Json) -> Json:
    history, sent = state.history, {row["id"] for row in order["rows"]}
    records = [
        [
            id,
            history.now.record(id)
            | {
                "isUnsaved": id in history.changes,
                "unpaired": list(map(list, state.data.decisions.unpaired(id))),
            },
        ]
        for id in sorted((history.now.ids() | history.changes.keys()) & {*sent, state.trajectory or ""})
    ]
    latest = list(itertools.islice(reversed(history.done), UNDOS_AHEAD))[::-1]
    return {
        "records": records,
        "undoable": [
            {"id": id, "before": None if id is None else before.record(id)} for _, before, id in latest
        ],
        "reviewedElsewhere": sum(id in state.order.places for id in state.listing.reviewed() - sent),
    }
