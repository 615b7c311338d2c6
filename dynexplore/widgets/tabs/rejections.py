"""The Rejections tab: what was thrown away, and why?"""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from dynexplore._base.wording import count
from dynexplore.analysis.rejections import culprit, reason_counts, rejected_episode, rejection_log, rejections
from dynexplore.data.catalog import bare_name
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.plots import rejections as plots
from dynexplore.plots.style import REASON_LOOKS, SPLIT_LOOKS, PixelFigure
from dynexplore.store.ledger import RejectionLog
from dynexplore.widgets.controls.canvas import Canvas
from dynexplore.widgets.controls.inputs import Number, Options, Select, plain_options
from dynexplore.widgets.controls.layout import body, group, list_entry, title
from dynexplore.widgets.core import markup
from dynexplore.widgets.core.markup import Markup, tag
from dynexplore.widgets.core.view import Tab

PAGE = 200


class RejectionsTab(Tab):
    """The exclusions, and a store's or an engine's ledger, down to the evidence of each rejected episode.

    Attributes:
        reason, page, episode: The lists. ``reason`` holds a check and a reason, or ``()`` for all.
    """

    title = "Rejections"

    def build(self) -> None:
        self.reason = Select(self, "reason-list", options=self._reasons)
        self.episode = Select(self, "episode", options=lambda: plain_options(self._rows().index))
        self.page = Number(self, "page", "Page", 1, low=1)
        self._read_at = self.probe()
        self._overview, self._signal = Canvas(self, "rejections"), Canvas(self, "rejected")

    @property
    def is_drawn_ahead(self) -> bool:
        return self.state.subject.engine is not None

    @property
    def code(self) -> str:
        """The line of Python that gives the ledger."""
        engine = self.state.subject.engine
        return (
            f"dx.rejections({self.window.references.code(engine) if engine else self.code_of(self.cleaned)})"
        )

    def probe(self) -> object:
        stats = self.state.subject.engine.get_stats() if self.state.subject.engine else {}
        return stats.get("accepted_episodes"), stats.get("rejected_episodes")

    def render(self) -> Markup:
        # An engine rejects episodes at any moment, so its ledger is read once here, and all lists show that reading.
        self._read_at = self.probe()
        excluded, log = self._exclusions(), self._log()
        if log is None:
            nothing = None if excluded else "Nothing is excluded. The Trajectories tab can exclude and trim. "
            note = markup.note(
                nothing, "This dataset has no ledger of rejected episodes, as dx.record keeps."
            )
            return markup.join(excluded, note)
        table = self._table()
        totals = tag("div", self._summarise(log, len(table)), css="dx-totals")
        if not len(table):
            return markup.join(excluded, totals)
        rows, counts = self._rows(), self._counts()
        before = [
            group(
                "Reason, count",
                self.reason.show_as_list(lambda words, key: list_entry(words, f"{counts[key]:,}")),
            ),
            group(
                "Episode, step",
                self.episode.show_as_list(lambda _, id: list_entry(id, _step_words(rows.loc[id]))),
                self.page.show() if counts[self.reason.value] > PAGE else None,
            ),
        ]
        main = [
            self._overview.show(log, lambda: self._figure(log, table)),
            self.guarded(lambda: self._entry(log, rows.loc[self.episode.value].dropna())),
        ]
        return markup.join(excluded, totals, body(before, main))

    def _exclusions(self) -> Markup | None:
        now, data = self.state.history.now, self.state.data
        entries: list[tuple[str, Any, str]] = [
            (id, None, why) for id, why in {**data.decisions.dropped, **now.dropped}.items()
        ]
        entries += [
            (id, cut[:2], cut.reason)
            for id, cuts in data.decisions.chosen_cuts.items()
            if id in data and id not in now.dropped
            for cut in cuts
        ]
        if not entries:
            return None
        head = tag("tr", (tag("th", words) for words in ("trajectory", "steps", "reason", "")))
        rows = (self._exclusion(*entry) for entry in entries[:PAGE])
        return markup.join(
            title(count(len(entries), "exclusion"), markup.chip(REASON_LOOKS["excluded"])),
            tag("div", tag("table", head, rows, css="dx-table"), css="dx-scroll dx-exclusions"),
            markup.note(f"The first {PAGE} are listed. dx.rejections has all.")
            if len(entries) > PAGE
            else None,
        )

    def _exclusion(self, id: str, steps: tuple[int, int] | None, reason: str) -> Markup:
        cells = [
            tag("td", cell) for cell in (id, f"{steps[0]:,}–{steps[1] - 1:,}" if steps else "all", reason)
        ]
        if id not in self.state.data:
            return tag("tr", cells)
        command = {"do": "include", "id": id} | ({"steps": steps} if steps else {})
        back = markup.deciding("Take back", command, "dx-small") if self.state.can_decide else None
        return tag("tr", cells, tag("td", back), **markup.opens(id, steps[0] if steps else 0))

    def _log(self) -> RejectionLog | None:
        return self.memo(
            "log", self._read_at, lambda: rejection_log(self.state.subject.engine or self.state.data)
        )

    def _table(self) -> pd.DataFrame:
        log = self._log()
        assert log is not None  # Only a ledger has the lists that ask for this.
        return self.memo("table", log, lambda: rejections(log))

    def _counts(self) -> dict[Any, int]:
        """The number of rejections for each value of ``reason``."""
        table = self._table()
        return self.memo(
            "counts", self._log(), lambda: {(): len(table), **reason_counts(table)[:PAGE].to_dict()}
        )

    def _reasons(self) -> Options:
        """A reason that several checks give is followed by the check's name."""
        keys = [key for key in self._counts() if key]
        checks = Counter(reason for _, reason in keys)
        return [
            ("all reasons", ()),
            *(
                (f"{reason} ({check})" if checks[reason] > 1 else reason, (check, reason))
                for check, reason in keys
            ),
        ]

    def _rows(self) -> pd.DataFrame:
        """The chosen page of the chosen reason, indexed by ID. Of an ID that was rejected twice, the last counts."""
        table, chosen = self._table(), self.reason.value
        rows = table[(table["source"] == chosen[0]) & (table["reason"] == chosen[1])] if chosen else table
        first = min(self.page.value - 1, (len(rows) - 1) // PAGE) * PAGE
        page: pd.DataFrame = rows[first : first + PAGE]
        return page.drop_duplicates("id", keep="last").set_index("id", drop=False)

    def _entry(self, log: RejectionLog, entry: Any) -> Markup:
        id, subject = entry["id"], log if self.state.subject.engine else self.state.data
        record, arrays = self.memo("evidence", id, lambda: log.evidence(id))
        kept = self.memo("kept", id, lambda: rejected_episode(subject, id))
        blamed = culprit(kept, id, entry.to_dict()) if kept is not None else None
        channel = None
        if kept and blamed and blamed.channel is not None:
            label = kept.fields[blamed.field].label(blamed.channel)
            channel = tag("span", f"in {bare_name(blamed.field)}, channel {label}")
        step = f" at step {entry['step']:,}" if "step" in entry else ""
        return markup.join(
            title(
                id,
                tag("span", tag("q", entry["reason"]), step),
                channel,
                tag("span", f"check: {entry['source']}"),
            ),
            self._signal.show(
                id, lambda: plots.rejected_episode(subject, id, theme=self.theme, width=self.width)
            )
            if arrays
            else markup.note("Its data was not kept. A recorder keeps the first few of each reason."),
            _evidence(entry, record),
        )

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
        width, theme = self.width, self.theme
        height = max(150, 70 + 30 * min(len(reason_counts(table)), plots.SHOWN_REASONS))
        wide = width >= 620
        figure = PixelFigure(width, height * (1 if wide else 2), theme, layout="constrained")
        left, right = figure.subplots(*((1, 2) if wide else (2, 1)))
        plots.rejection_counts(log, ax=left, theme=theme)
        return plots.rejection_rate(log, ax=right, theme=theme)


def _step_words(entry: Any) -> str:
    step = [] if pd.isna(entry["step"]) else [f"{entry['step']:,}"]
    is_kept = not pd.isna(kept := entry.get("kept")) and kept
    return ", ".join(step + (["with data"] if is_kept else []))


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
            check,
            f"rejected: {verdict['reason']}" if "reason" in verdict else "accepted",
            ", ".join(f"{name} = {value}" for name, value in verdict.get("metadata", {}).items()),
        )
        for check, verdict in sorted(verdicts.items(), key=lambda item: "reason" not in item[1])
    ]
    return markup.join(
        markup.table(("check", "verdict", "evidence"), rows) if rows else None,
        markup.details("Metadata and snapshot", markup.json_tree(record), open=not rows),
    )
