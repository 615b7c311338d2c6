"""One sample in the Masks tab: its reasons, its grid of slots, its pictures and its values."""

from typing import TYPE_CHECKING

import ipywidgets

from dynexplore._base.wording import ending
from dynexplore.analysis.contents import Contents, Numbers
from dynexplore.analysis.sampled import Sampled, SlotRow
from dynexplore.data.catalog import bare_name
from dynexplore.data.decisions import Cut
from dynexplore.errors import DatasetChangedError
from dynexplore.widgets import markup, mask_words, slot_grid
from dynexplore.widgets.markup import Markup
from dynexplore.widgets.parts import classed, column, html, row, show
from dynexplore.widgets.way_controls import Other
from dynexplore.widgets.ways import Way

if TYPE_CHECKING:
    from dynexplore.widgets.timeline import TimelineTab

NAME_PIXELS, STEP_PIXELS, VALUE_PIXELS = 175, 30, 47
MASK_NAMES = {"window": "valid_mask", "context": "valid"}


class SampleView:
    """``box`` goes above the timeline, and ``values_box`` under it, so that the plot stays in sight."""

    def __init__(self, tab: "TimelineTab") -> None:
        self._tab = tab
        self._why, self._grid = html(css="dx-reasons"), html(css="dx-slots dx-masks")
        self._pictures, self._compared = html(css="dx-delivered"), html()
        self._values, self._batch = html(css="dx-slots dx-values"), html()
        self.texts = self._why, self._grid, self._pictures, self._compared, self._values, self._batch
        self._every_slot, self._shapes = (
            tab.on(classed(ipywidgets.Checkbox(description=words, indent=False), css))
            for words, css in (
                ("Show every slot", "dx-every"),
                ("Show the batch's keys and shapes", "dx-show-batch"),
            )
        )
        self.box = column(self._why, self._grid, self._pictures, self._compared, css="dx-above")
        self.values_box = column(self._values, row(self._every_slot, self._shapes), self._batch)

    def explain(self, why: Markup) -> None:
        """Say why there is no sample."""
        for text in self.texts:
            text.value = why if text is self._why else ""

    def render(
        self, way: Way, sampled: Sampled, number: int, key: str, cuts: tuple[Cut, ...], other: Other | None
    ) -> dict[str, SlotRow]:
        rows, anchor = sampled.rows(number), int(sampled.anchors[number])
        self._why.value = mask_words.sentences(sampled, cuts, rows, anchor)
        others = other.rows_at(anchor) if other else {}
        every = [*rows.values(), *others.values()]
        slots = len({offset for row in every for offset in row.offsets})
        shown = slot_grid.columns(every, self._room(STEP_PIXELS + 7 * max(0, len(str(sampled.length)) - 3)))
        name = MASK_NAMES.get(sampled.noun, f"real in {ending(key, 17)}")
        lines = [
            *slot_grid.step_lines(rows, shown, "step" if sampled.has_loss_mask else "{}"),
            *slot_grid.mask_lines(rows[key], shown, name, has_loss_mask=sampled.has_loss_mask),
        ]
        if other:
            said = (
                f"{other.name}, at the same anchor"
                if others
                else f"{other.name} has no sample at this anchor."
            )
            lines += [
                markup.tag("tr", markup.tag("td", said, colspan=len(shown) + 1), css="dx-remark dx-other")
            ]
            lines += slot_grid.step_lines(others, shown, "{} ")
        self._grid.value = slot_grid.grid(shown, lines, slots)
        self._compared.value = other.table if other else ""
        try:
            contents = way.contents(sampled, number)
        except DatasetChangedError:
            raise
        except ValueError as error:  # Training would meet it too. The masks still hold.
            contents, self._pictures.value = Contents(), markup.warning("This sample cannot be read: ", error)
        else:
            self._pictures.value = slot_grid.pictures(contents, rows)
        self._render_values(
            contents,
            rows,
            key,
            is_window=sampled.noun == "window",
            is_given=way.dataset is self._tab.state.subject.samples,
        )
        show(self._every_slot, self._every_slot.value or slots > self._room(VALUE_PIXELS))
        show(self._shapes, contents.batch is not None)
        self._batch.value = (
            slot_grid.batch_table(contents.batch, self._remark(way))
            if self._shapes.value and contents.batch is not None
            else ""
        )
        return rows

    def _render_values(
        self, contents: Contents, rows: dict[str, SlotRow], key: str, *, is_window: bool, is_given: bool
    ) -> None:
        chosen = [numbers for numbers in contents.numbers if is_window or numbers.key == key]
        own_rows, mixture = [rows[numbers.key] for numbers in chosen], self._tab.state.subject.mixture
        if not chosen:
            self._values.value = ""
            return
        longest = max(
            len(numbers.name) + 1 + len(label)
            for numbers in chosen
            for label in numbers.labels[:1] + numbers.labels[-1:] or [""]
        )
        shown = slot_grid.columns(own_rows, self._room(VALUE_PIXELS, 7 * longest + 10))
        widths = (
            mixture.widths_of(key, self._tab.state.subject.part) if mixture is not None and is_given else None
        )
        lines = [
            line
            for numbers, row in zip(chosen, own_rows, strict=True)
            for line in slot_grid.value_lines(numbers, row, shown, self._channels(numbers), widths)
        ]
        slots = len({offset for row in own_rows for offset in row.offsets})
        self._values.value = markup.join(
            markup.tag("b", "Values as delivered"), slot_grid.grid(shown, lines, slots)
        )

    def _channels(self, numbers: Numbers) -> list[int]:
        """Those that are plotted, if the field is. Otherwise the first few."""
        state, width = self._tab.state, numbers.delivered.shape[1]
        fields = [name for name in state.channels if bare_name(name) == numbers.name]
        if (samples := state.subject.samples) is not None and numbers.key in samples.keys:
            fields = [feed.field for feed in samples.keys[numbers.key].feeds]
        plotted = state.channels.get(fields[0]) if len(fields) == 1 else None
        return (
            [channel for channel in plotted if channel < width]
            if plotted
            else list(range(min(width, slot_grid.MAX_CHANNELS)))
        )

    def _room(self, pixels: int, names: int = NAME_PIXELS) -> int:
        """How many columns of this width fit beside the lines' names."""
        if self._every_slot.value:
            return slot_grid.MAX_COLUMNS
        width = self._tab.cursor.width
        return max(5, (width - min(names, NAME_PIXELS, width // 3)) // pixels)

    def _remark(self, way: Way) -> str:
        subject = self._tab.state.subject
        if subject.mixture is not None and way.dataset is subject.samples:
            return "This is the part's own batch. The mixture widens it, and adds dataset and channel_mask."
        return "This is before your transform, which is not run here." if way.dataset.transform else ""
