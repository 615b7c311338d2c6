"""One sample in the Masks tab: its reasons, its grid of slots, its pictures and its values."""

from typing import TYPE_CHECKING, Any

import ipywidgets

from dynexplore._base.wording import ending
from dynexplore.analysis.contents import Contents, read_contents, skipped_functions
from dynexplore.analysis.trajectory_plan import TrajectoryPlan
from dynexplore.data.decisions.record import Cut
from dynexplore.errors import DatasetChangedError
from dynexplore.sampling.plan.reasons import SlotRow, slot_rows
from dynexplore.widgets import markup, mask_words, slot_grid
from dynexplore.widgets.markup import Markup
from dynexplore.widgets.parts import classed, column, html, row, show
from dynexplore.widgets.sampling import Sampling
from dynexplore.widgets.sampling_controls import Other

if TYPE_CHECKING:
    from dynexplore.widgets.timeline import TimelineTab

NAME_PIXELS, STEP_PIXELS, VALUE_PIXELS = 175, 30, 47
PART_REMARK = "This is the part's own batch. The mixture widens it, and adds dataset and channel_mask."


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
        self,
        sampling: Sampling,
        plan: TrajectoryPlan,
        index: int,
        group: str,
        cuts: tuple[Cut, ...],
        other: Other | None,
    ) -> dict[str, SlotRow]:
        view = sampling.view
        rows, anchor = slot_rows(view, index), int(view.plan([index]).anchors.steps[0])
        self._why.value = mask_words.sentences(plan, cuts, rows, anchor)
        others = other.rows_at(anchor) if other else {}
        every = [*rows.values(), *others.values()]
        slots = len({offset for row in every for offset in row.offsets})
        shown = slot_grid.columns(every, self._room(STEP_PIXELS + 7 * max(0, len(str(plan.length)) - 3)))
        masks = view.mask_names.get(group, (f"real in {ending(group, 17)}",))
        lines = [
            *slot_grid.step_lines(rows, shown, "step" if len(masks) > 1 else "{}"),
            *slot_grid.mask_lines(rows[group], shown, masks),
        ]
        if other:
            said = (
                f"{other.name}, at the same anchor"
                if others
                else f"{other.name} has no sample at this anchor."
            )
            lines += [slot_grid.remark(said, shown, "dx-other"), *slot_grid.step_lines(others, shown, "{} ")]
        self._grid.value = slot_grid.grid(shown, lines, slots)
        self._compared.value = other.table if other else ""
        subject = self._tab.state.subject
        mixture = subject.mixture if view is subject.samples else None
        try:
            contents = read_contents(view, index)
        except DatasetChangedError:
            raise
        except ValueError as error:  # Training would meet it too. The masks still hold.
            contents, self._pictures.value = Contents(), markup.warning("This sample cannot be read: ", error)
        else:
            remark = skipped_functions(view if mixture is None else mixture)
            self._pictures.value = markup.join(
                slot_grid.pictures(contents, rows), markup.note(remark) if remark else None
            )
        self._render_values(contents, rows, group, mixture)
        show(self._every_slot, self._every_slot.value or slots > self._room(VALUE_PIXELS))
        show(self._shapes, contents.batch is not None)
        self._batch.value = (
            slot_grid.batch_table(contents.batch, "" if mixture is None else PART_REMARK)
            if self._shapes.value and contents.batch is not None
            else ""
        )
        return rows

    def _render_values(self, contents: Contents, rows: dict[str, SlotRow], group: str, mixture: Any) -> None:
        """Those of the chosen key. Fields that have no slots of their own cannot be chosen, so they all show."""
        chosen = [
            numbers for numbers in contents.numbers if numbers.name == group or numbers.name not in rows
        ]
        own_rows = [rows[numbers.group] for numbers in chosen]
        if not chosen:
            self._values.value = ""
            return
        longest = max(
            len(text)
            for numbers in chosen
            for stage in numbers.stages
            for text in [stage.name, *(f"{numbers.name} {label}" for label in stage.labels)]
        )
        shown = slot_grid.columns(own_rows, self._room(VALUE_PIXELS, 7 * longest + 10))
        plotted, lines = self._tab.state.channels, []
        for numbers, own in zip(chosen, own_rows, strict=True):
            channels = plotted.get(numbers.fields[0]) if len(numbers.fields) == 1 else None
            lines += slot_grid.value_lines(numbers, own, shown, channels)
        if mixture is not None and (
            widened := mask_words.widening(mixture, self._tab.state.subject.part, group)
        ):
            lines.append(slot_grid.remark(widened, shown))
        slots = len({offset for row in own_rows for offset in row.offsets})
        self._values.value = markup.join(
            markup.tag("b", "Values as delivered"), slot_grid.grid(shown, lines, slots)
        )

    def _room(self, pixels: int, names: int = NAME_PIXELS) -> int:
        """How many columns of this width fit beside the lines' names."""
        if self._every_slot.value:
            return slot_grid.MAX_COLUMNS
        width = self._tab.cursor.width
        return max(5, (width - min(names, NAME_PIXELS, width // 3)) // pixels)
