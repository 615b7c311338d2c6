"""The Windows tab: what is sample i?"""

from collections.abc import Sequence
from typing import Any

import ipywidgets

from dynexplore._base.wording import count, some
from dynexplore.analysis.coverage import WindowCoverage
from dynexplore.analysis.explanations import explain_window
from dynexplore.data.catalog import bare_name, extra_rows
from dynexplore.data.splits import SPLITS
from dynexplore.plots.signals import signal_panels
from dynexplore.plots.style import REASON_LOOKS
from dynexplore.plots.windows import coverage_panel
from dynexplore.sampling.windows import DynamicsWindowDataset
from dynexplore.widgets import markup, slot_grid
from dynexplore.widgets.markup import Markup, tag
from dynexplore.widgets.timeline import Band, TimelineTab
from dynexplore.widgets.view import classed, column, html, offer, row, show
from dynexplore.widgets.window_controls import WindowControls


class _ShownWindows(DynamicsWindowDataset):
    is_for_training = False


class WindowsTab(TimelineTab):
    """The window that ends at the cursor: as a band over the signal, and slot by slot as it is delivered.

    Attributes:
        split, sample, history_length, include_prefix: The controls. ``sample`` is the index in ``dataset``.
    """

    def build(self) -> Sequence[ipywidgets.Widget]:
        self._index: int | None = None
        self._controls = WindowControls(self)
        self.history_length, self.include_prefix = (
            self._controls.history_length,
            self._controls.include_prefix,
        )
        self.split = self.on(ipywidgets.Dropdown(description="Split"), self._go_to_split)
        self.sample = self.on(
            classed(ipywidgets.BoundedIntText(description="Sample"), "dx-sample"), self._go_to
        )
        self._summary, self._title = html(), html(css="dx-title")
        self._grid, self._code = html(css="dx-slots"), html()
        self._timeline = self.build_timeline("Last step")
        controls = (self.split, self.build_chooser(), self.sample, self.history_length, self.include_prefix)
        side = column(*controls, self._summary, self.build_picker(), css="dx-side dx-form")
        main = column(self._title, self._timeline, self._grid, self._code, css="dx-main")
        return [row(side, main, css="dx-body")]

    @property
    def dataset(self) -> DynamicsWindowDataset:
        """The windows on show: those of the selection, in the current trajectory's split."""
        return self._windows(self._current_split())

    @property
    def code(self) -> str:
        """The line of Python that gives the sample on show or, if there is none, the dataset."""
        state = self.state
        prefix = ", include_prefix=True" if state.include_prefix else ""
        arguments = f"{state.selection_code()}, {self._current_split()!r}, {state.history_length}{prefix}"
        if state.windows is not None and len(state.windows.fields) < len(state.data.fields):
            arguments += f", fields={list(state.windows.fields)!r}"
        return f"dx.DynamicsWindowDataset({arguments})" + ("" if self._index is None else f"[{self._index}]")

    def render(self) -> None:
        state, id = self.state, self.state.trajectory
        self._index = None
        self._controls.render()
        self.render_chooser()
        offer(
            self.split,
            [s for s in SPLITS if s in self.selection.splits or s == self._current_split()],
            self._current_split(),
        )
        if id is None or id not in self.selection:
            self._explain_absence(
                "No trajectory of the selection is chosen. Pick one in the Trajectories tab."
            )
            return
        windows = self.dataset
        self._summary.value = self.memo("summary", windows, lambda: _summary(windows))
        show(self._timeline, True)
        with self.canvas.cleared_on_error(self._grid):
            signals = state.signals()
        counts = self.memo("counts", (windows, id), lambda: WindowCoverage(windows)[id])
        self.sample.max, self.sample.disabled = max(0, len(windows) - 1), not len(windows)
        bands = self._render_sample(windows, id) if counts.any() else self._render_too_short(id)
        here = counts[state.step] if state.step < len(counts) else 0
        margin = tag("div", tag("span", "at the cursor"), tag("b", here))
        panels = [*signal_panels(signals, 84), coverage_panel(counts)]
        self.render_timeline(windows, panels, [*self.readouts(), margin], bands)

    def _render_sample(self, windows: DynamicsWindowDataset, id: str) -> list[Band]:
        self.sample.value = self._index = index = windows.index_of(id, self.state.step)
        item = windows[index]
        first, last = item["start"], item["start"] + item["length"] - 1
        repeated = windows.history_length - item["length"]
        self._title.value = markup.join(
            tag("b", f"Sample {index:,}"),
            tag("span", f"steps {first:,} to {last:,} of trajectory {id}"),
            markup.chip(REASON_LOOKS["real"], f"{item['length']:,} real"),
            markup.chip(REASON_LOOKS["prefix_padding"], f"{repeated:,} repeated") if repeated else None,
        )
        self._grid.value = self._slots(windows, index, item)
        self._code.value = markup.code(self.code)
        return [Band(first, last)]

    def _slots(self, windows: DynamicsWindowDataset, index: int, item: dict[str, Any]) -> Markup:
        table = explain_window(windows, index)
        steps, valid, reasons = (table[name].tolist() for name in ("step", "valid", "reason"))
        tips = [
            f"Step {step}, as recorded"
            if real
            else f"Padding: the window ends at step {step}, which is repeated"
            for step, real in zip(steps, valid, strict=True)
        ]
        signals = self.state.signals()
        has_states = any(extra_rows(signal.name) for signal in signals)
        lines = [
            slot_grid.line("slot", range(len(steps) + has_states)),
            slot_grid.line("step", steps, reasons, tips),
            slot_grid.line("valid_mask", valid, reasons, tips),
            slot_grid.line("holds", (REASON_LOOKS[reason].words for reason in reasons), reasons, tips),
        ]
        fit = slot_grid.channels_that_fit(len(steps), len(signals))
        state_slots = windows.plan([index]).slots["states"]
        for kind, real in (("transitions", valid), ("states", state_slots.real[0].tolist())):
            if kind == "states" and has_states:
                looks = ["real" if own else "prefix_padding" for own in real]
                lines.append(slot_grid.line("state row", state_slots.steps[0].tolist(), looks))
            for signal in signals:
                if (values := item[kind].get(bare_name(signal.name))) is not None and signal.name.startswith(
                    kind
                ):
                    chosen = values.numpy().reshape(len(values), -1)[:, list(signal.channels[:fit])]
                    lines += slot_grid.value_lines(bare_name(signal.name), signal.labels[:fit], chosen, real)
        return slot_grid.grid(lines, len(steps) + has_states)

    def _render_too_short(self, id: str) -> list[Band]:
        state, runs = self.state, self.dataset.runs
        sizes = (runs.last - runs.first + 1)[runs.positions == self.dataset.trajectories.index(id)]
        longest = int(sizes.max(initial=0))
        unbroken = "" if longest == state.data.length_of(id) else " in its longest run of unbroken time"
        self._title.value = markup.warning(
            f"{id} has {count(longest, 'step')}{unbroken}, too few for a window of "
            f"{state.history_length:,}, so it is never trained on. Lower H, or include the prefix."
        )
        self._grid.value = self._code.value = ""
        return []

    def _explain_absence(self, why: str) -> None:
        self._title.value = markup.warning(why)
        self._summary.value = self._grid.value = self._code.value = ""
        self.sample.max, self.sample.disabled = 0, True
        show(self._timeline, False)

    def _current_split(self) -> str:
        data, id = self.state.data, self.state.trajectory
        return "train" if id is None else data.split_of(id)

    def _windows(self, split: str) -> DynamicsWindowDataset:
        state = self.state
        fields = [name for name, channels in state.channels.items() if channels]  # Cameras stay unread.
        key = (self.selection, split, state.history_length, state.include_prefix, fields)

        def compute() -> DynamicsWindowDataset:
            return _ShownWindows(*key[:3], include_prefix=state.include_prefix, fields=fields)

        windows: DynamicsWindowDataset = self.memo("windows", key, compute)
        return windows

    def _go_to(self, index: int) -> None:
        anchors = self.dataset.plan([index]).anchors
        self.state.go(self.dataset.trajectories.ids[anchors.positions[0]], int(anchors.steps[0]))

    def _go_to_split(self, split: str) -> None:
        self.state.go(self.selection.ids[self.selection.splits.index(split)], 0)


def _summary(windows: DynamicsWindowDataset) -> Markup:
    short = WindowCoverage(windows).too_short
    return markup.join(
        markup.note(windows.summary(), "."),
        markup.warning(f"Too short for H = {windows.history_length:,}: {some(short, 12)}") if short else None,
    )
