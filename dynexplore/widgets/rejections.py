"""The Rejections tab: what was thrown away, and why?"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import ipywidgets
import pandas as pd
from matplotlib.figure import Figure

from dynexplore._base.wording import count, shorten
from dynexplore.analysis.rejections import reason_counts, rejection_log, rejections
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.plots import rejections as plots
from dynexplore.plots.style import SPLIT_LOOKS, Picture
from dynexplore.store.ledger import RejectionLog
from dynexplore.widgets import markup
from dynexplore.widgets.canvas import Canvas
from dynexplore.widgets.markup import Markup, tag
from dynexplore.widgets.view import View, classed, column, heading, html, offer, row, show

PAGE = 200


class RejectionsTab(View):
    """A store's or an engine's ledger, down to the evidence and the signal of each rejected episode.

    Attributes:
        reason, page, episode: The lists. ``reason`` holds a check and a reason, or ``()`` for all.
    """

    def build(self) -> Sequence[ipywidgets.Widget]:
        self.reason = self.on(classed(ipywidgets.Select(rows=6), "dx-reason"))
        self.episode = self.on(classed(ipywidgets.Select(rows=16), "dx-episode"))
        self.page = self.on(ipywidgets.BoundedIntText(1, min=1, description="Page"))
        self._totals, self._evidence, self._absent = html(css="dx-totals"), html(css="dx-evidence"), html()
        self._title = html(css="dx-title")
        self._overview, self._signal = Canvas(self), classed(Canvas(self), "dx-rejected")
        side = column(
            heading("Count, reason"),
            self.reason,
            heading("Episode, step"),
            self.episode,
            self.page,
            css="dx-side dx-form",
        )
        main = column(self._overview, self._title, self._signal, self._absent, self._evidence, css="dx-main")
        self._body = row(side, main, css="dx-body")
        if self.state.engine:
            self.follow(self._progress)
        return [self._totals, self._body]

    @property
    def code(self) -> str:
        """The line of Python that gives the ledger."""
        return f"dx.rejections({'explorer.state.engine' if self.state.engine else self.state.data_code()})"

    def render(self) -> None:
        subject = self.state.engine or self.state.data
        log = self.memo("log", self._progress(), lambda: rejection_log(subject))
        if log is None:
            self._totals.value = markup.warning(
                "This dataset has no ledger. dx.record and EpisodeRecorder keep one."
            )
            show(self._body, False)
            return
        table = self.memo("table", log, lambda: rejections(log))
        self._totals.value = self._summarise(log, len(table))
        show(self._body, len(table))
        if len(table):
            entry = self._choose(table)
            self._overview.draw(log, lambda: self._figure(log, table))
            self._render_entry(log if self.state.engine else subject, log, entry)

    def _progress(self) -> object:
        stats = self.state.engine.get_stats() if self.state.engine else {}
        return stats.get("accepted_episodes"), stats.get("rejected_episodes")

    def _choose(self, table: pd.DataFrame) -> pd.Series:
        counts = reason_counts(table)[:PAGE]
        width, reasons = len(str(len(table))), Counter(reason for _, reason in counts.index)
        options = [(f"{len(table)}  all reasons", ())]
        options += [
            (f"{n:>{width}}  {shorten(key[1], 80)}" + f" ({key[0]})" * (reasons[key[1]] > 1), key)
            for key, n in zip(counts.index, counts, strict=True)
        ]
        chosen = self.reason.value if self.reason.value in [key for _, key in options] else ()
        offer(self.reason, options, chosen)
        rows = table[(table["source"] == chosen[0]) & (table["reason"] == chosen[1])] if chosen else table
        self.page.max = -(-len(rows) // PAGE)
        show(self.page, self.page.max > 1)
        rows = rows[(self.page.value - 1) * PAGE : self.page.value * PAGE]
        kept = rows["kept"].eq(True) if "kept" in rows else [False] * len(rows)
        labels = [
            f"{shorten(id, 16):<11} {'' if step is pd.NA else step:>5}{'  with data' * has_data}"
            for id, step, has_data in zip(rows["id"], rows["step"], kept, strict=True)
        ]
        ids = rows["id"].tolist()
        offer(
            self.episode,
            list(zip(labels, ids, strict=True)),
            self.episode.value if self.episode.value in ids else ids[0],
        )
        return rows.iloc[ids.index(self.episode.value)].dropna()

    def _render_entry(self, subject: Any, log: RejectionLog, entry: pd.Series) -> None:
        id = entry["id"]
        with self._signal.cleared_on_error(self._evidence):
            record, arrays = self.memo("evidence", id, lambda: log.evidence(id))
        step = f" at step {entry['step']:,}" if "step" in entry else ""
        self._title.value = markup.join(
            tag("b", id),
            tag("span", tag("q", entry["reason"]), step),
            tag("span", f"check: {entry['source']}"),
        )
        self._evidence.value = _evidence(entry, record)
        self._absent.value = (
            ""
            if arrays
            else markup.note("Its data was not kept. A recorder keeps the first few of each reason.")
        )
        if arrays:
            theme, width = self._signal.theme, self._signal.width
            self._signal.draw(id, lambda: plots.rejected_episode(subject, id, theme=theme, width=width))
        else:
            self._signal.clear()

    def _summarise(self, log: RejectionLog, listed: int) -> Markup:
        candidates, accepted, rejected = (
            log.ledger.get(key, "?") for key in ("next_candidate", "accepted", "rejected")
        )
        header: list[object] = ["candidates", "= rejected", "+ accepted"]
        cells = [candidates, rejected, accepted]
        doubts = []
        if not all(type(n) is int for n in cells) or candidates != accepted + rejected:
            doubts.append("The ledger's totals do not add up.")
        if not self.state.engine:
            whole = TrajectorySet(self.state.data.reader)
            header += [markup.chip(look, f"in {split}") for split, look in SPLIT_LOOKS.items()]
            cells += [whole.splits.count(split) for split in SPLIT_LOOKS]
            if accepted != len(whole):
                doubts.append(
                    f"The ledger says {accepted} accepted, but the store has {count(len(whole), 'trajectory')}."
                )
        return markup.join(
            markup.table(header, [[f"{n:,}" if type(n) is int else str(n) for n in cells]], "dx-tiles"),
            map(markup.warning, doubts),
            markup.note(f"{listed:,} of the rejections are listed.") if listed != rejected else None,
            None if listed else markup.note("Nothing has been rejected."),
        )

    def _figure(self, log: RejectionLog, table: pd.DataFrame) -> Figure:
        width, theme = self._overview.width, self._overview.theme
        height = max(150, 70 + 30 * min(len(reason_counts(table)), plots.SHOWN_REASONS))
        wide = width >= 620
        figure = Picture(width, height * (1 if wide else 2), theme, layout="constrained")
        left, right = figure.subplots(*((1, 2) if wide else (2, 1)))
        plots.rejection_counts(log, ax=left, theme=theme)
        return plots.rejection_rate(log, ax=right, theme=theme)


def _evidence(entry: pd.Series, record: Mapping[str, Any] | None) -> Markup:
    if not record:
        own: dict[Any, Any] = entry.drop(["id", "source", "reason"]).to_dict()
        return markup.join(
            markup.note("The ledger's entry is all that was kept."), markup.json_tree(own) if own else None
        )
    snapshot = record.get("snapshot") or {"sources": {}, "rejections": {}}
    verdicts = {**snapshot["sources"], **snapshot["rejections"]}
    rows = [
        (
            name,
            f"rejected: {v['reason']}" if "reason" in v else "accepted",
            ", ".join(f"{k} = {x}" for k, x in v.get("metadata", {}).items()),
        )
        for name, v in sorted(verdicts.items(), key=lambda item: "reason" not in item[1])
    ]
    return markup.join(
        markup.table(("check", "verdict", "evidence"), rows) if rows else None,
        markup.details("Metadata and snapshot", markup.json_tree(record), open=not rows),
    )
