"""The Rejections tab: what was thrown away, and why?"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import ipywidgets
import pandas as pd
from matplotlib.figure import Figure

from dynexplore._base.wording import count, shorten
from dynexplore.analysis.rejections import culprit, reason_counts, rejected_episode, rejection_log, rejections
from dynexplore.data.catalog import bare_name
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.plots import rejections as plots
from dynexplore.plots.style import REASON_LOOKS, SPLIT_LOOKS, Picture
from dynexplore.store.ledger import RejectionLog
from dynexplore.widgets import markup
from dynexplore.widgets.canvas import Canvas, Links
from dynexplore.widgets.markup import Markup, tag
from dynexplore.widgets.parts import body, classed, group, html, offer, show
from dynexplore.widgets.view import View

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
        self._overview, self._signal = Canvas(self), Canvas(self, css="dx-rejected")
        self._excluded = Links(self, lambda event: self._open(int(event["value"])), "dx-exclusions")
        self._places: list[tuple[str, int]] = []
        side = group("Count, reason", self.reason), group("Episode, step", self.episode, self.page)
        self._body = body(side, [self._overview, self._title, self._signal, self._absent, self._evidence])
        if self.state.subject.engine:
            self.follow(self._progress)
        return [self._excluded, self._totals, self._body]

    @property
    def code(self) -> str:
        """The line of Python that gives the ledger."""
        state, engine = self.state, self.state.subject.engine
        return f"dx.rejections({state.offers.code(engine) if engine else state.code_of(self.cleaned)})"

    def render(self) -> None:
        subject = self.state.subject.engine or self.state.data
        log = self.memo("log", self._progress(), lambda: rejection_log(subject))
        self._excluded.value = self.memo("excluded", self.cleaned, self._exclusions)
        if log is None:
            nothing = (
                ""
                if self._excluded.value
                else "Nothing is excluded. The Trajectories tab can exclude and trim. "
            )
            self._totals.value = markup.note(
                nothing, "This dataset has no ledger of rejected episodes, as dx.record keeps."
            )
            show(self._body, False)
            return
        table = self.memo("table", log, lambda: rejections(log))
        self._totals.value = self._summarise(log, len(table))
        show(self._body, len(table))
        if len(table):
            entry = self._choose(table)
            self._overview.draw(log, lambda: self._figure(log, table))
            self._render_entry(log if self.state.subject.engine else subject, log, entry)

    def _exclusions(self) -> Markup:
        decisions, data = self.cleaned.decisions, self.state.data
        entries = [(id, 0, "all", reason) for id, reason in decisions.dropped.items()]
        entries += [
            (id, cut.start, f"{cut.start:,}–{cut.stop - 1:,}", cut.reason)
            for id, cuts in decisions.cuts.items()
            if id in self.cleaned
            for cut in cuts
        ]
        self._places = [(id, step) for id, step, *_ in entries]
        rows = [
            tag(
                "tr",
                (tag("td", cell) for cell in (id, steps, reason)),
                data_action="open" if id in data else None,
                data_value=number,
            )
            for number, (id, _, steps, reason) in enumerate(entries[:PAGE])
        ]
        head = tag("tr", (tag("th", words) for words in ("trajectory", "steps", "reason")))
        title = tag(
            "div",
            tag("b", count(len(entries), "exclusion")),
            markup.chip(REASON_LOOKS["excluded"]),
            css="dx-facts",
        )
        rest = (
            markup.note(f"The first {PAGE} are listed. dx.rejections has all.")
            if len(entries) > PAGE
            else None
        )
        return (
            markup.join(title, tag("div", tag("table", head, rows, css="dx-table"), css="dx-scroll"), rest)
            if entries
            else Markup("")
        )

    def _open(self, number: int) -> None:
        self.state.open(*self._places[number])

    def _progress(self) -> object:
        stats = self.state.subject.engine.get_stats() if self.state.subject.engine else {}
        return stats.get("accepted_episodes"), stats.get("rejected_episodes")

    def _choose(self, table: pd.DataFrame) -> pd.Series:
        counts = reason_counts(table)[:PAGE]
        width, reasons = len(str(len(table))), Counter(reason for _, reason in counts.index)
        options = [(f"{len(table)}  all reasons", ())]
        options += [
            (f"{n:>{width}}  {shorten(key[1], 80)}" + (f" ({key[0]})" if reasons[key[1]] > 1 else ""), key)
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
            f"{shorten(id, 16):<11} {'' if step is pd.NA else step:>5}{'  with data' if has_data else ''}"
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
        kept = self.memo("kept", id, lambda: rejected_episode(subject, id))
        blamed = culprit(kept, id, entry.to_dict()) if kept is not None else None
        channel = None
        if kept and blamed and blamed.channel is not None:
            channel = tag(
                "span",
                f"in {bare_name(blamed.field)}, channel {kept.fields[blamed.field].label(blamed.channel)}",
            )
        self._title.value = markup.join(
            tag("b", id),
            tag("span", tag("q", entry["reason"]), step),
            channel,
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
        if not self.state.subject.engine:
            whole = TrajectorySet(self.state.data.reader)
            header += [markup.chip(look, f"in {split}") for split, look in SPLIT_LOOKS.items()]
            cells += [whole.splits.count(split) for split in SPLIT_LOOKS]
            if accepted != len(whole):
                doubts.append(
                    f"The ledger says {accepted} accepted, but the store has {count(len(whole), 'trajectory')}."
                )
        return markup.join(
            markup.tiles(zip(header, [f"{n:,}" if type(n) is int else str(n) for n in cells], strict=True)),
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
        rest: dict[Any, Any] = entry.drop(["id", "source", "reason"]).to_dict()
        return markup.join(
            markup.note("The ledger's entry is all that was kept."), markup.json_tree(rest) if rest else None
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
