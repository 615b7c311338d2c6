"""One sample in the Masks tab: its reasons, its grid of slots, its pictures and its values."""

from typing import Any

from dynexplore._base.wording import ending
from dynexplore.analysis.contents import SampleContents, read_contents, skipped_functions
from dynexplore.analysis.trajectory_plan import TrajectoryPlan
from dynexplore.errors import DatasetChangedError
from dynexplore.sampling.plan.reasons import SlotRow
from dynexplore.widgets.controls.inputs import Check
from dynexplore.widgets.controls.layout import row, section
from dynexplore.widgets.core import markup
from dynexplore.widgets.core.markup import Markup, tag
from dynexplore.widgets.core.view import Tab
from dynexplore.widgets.tabs.masks import slot_grid, words
from dynexplore.widgets.tabs.masks.conventions import ComparedConvention
from dynexplore.widgets.tabs.masks.sampling import Sampling
from dynexplore.widgets.tabs.masks.stages import Stages

NAME_PIXELS, STEP_PIXELS, VALUE_PIXELS = 175, 30, 47  # The widths of the grids' columns.
LETTER_PIXELS = 7
PART_REMARK = "This is the part's own batch. The mixture widens it, and adds dataset and channel_mask."


class SampleDetails:
    """``every_slot`` widens the grids, ``shapes`` lists the batch's keys, and ``stages`` has its own controls."""

    def __init__(self, tab: Tab) -> None:
        self._tab, self.stages = tab, Stages(tab)
        self.every_slot = Check(tab, "every", "Show every slot and channel", False)
        self.shapes = Check(tab, "show-batch", "Show the batch's keys and shapes", False)

    def show(
        self,
        sampling: Sampling,
        plan: TrajectoryPlan,
        index: int,
        rows: dict[str, SlotRow],
        group: str,
        other: ComparedConvention | None,
    ) -> tuple[Markup, Markup]:
        """What goes above the timeline, and what goes under it, so that the plot stays in sight."""
        view = sampling.view
        anchor = int(view.plan([index]).anchors.steps[0])
        cuts = sampling.data.decisions.cuts.get(view.trajectories.ids[plan.position], ())
        mixture = sampling.mixture
        try:
            contents = read_contents(view, index)
        except DatasetChangedError:
            raise
        except ValueError as error:  # Training would meet it too. The masks still hold.
            contents, pictures = SampleContents(), markup.warning("This sample cannot be read: ", error)
        else:
            remark = skipped_functions(sampling.whole)
            pictures = markup.join(
                slot_grid.pictures(contents, rows), markup.note(remark) if remark else None
            )
        above = markup.join(
            tag("div", words.sentences(plan, cuts, rows, anchor), css="dx-reasons"),
            tag("div", self._grid(plan, rows, group, other, anchor), css="dx-slots dx-masks"),
            pictures,
            other.table if other else None,
        )
        has_batch = contents.batch is not None
        below = markup.join(
            self.stages.show(sampling, index, contents, group, rows[group]),
            self._values(contents, rows, group, mixture),
            row(self.every_slot.show(), self.shapes.show() if has_batch else None),
            slot_grid.batch_table(contents.batch, "" if mixture is None else PART_REMARK)
            if self.shapes.value and has_batch
            else None,
        )
        return above, below

    def _grid(
        self,
        plan: TrajectoryPlan,
        rows: dict[str, SlotRow],
        group: str,
        other: ComparedConvention | None,
        anchor: int,
    ) -> Markup:
        others = other.rows_at(anchor) if other else {}
        every = [*rows.values(), *others.values()]
        shown = slot_grid.columns(
            every, self._room(STEP_PIXELS + LETTER_PIXELS * max(0, len(str(plan.length)) - 3))
        )
        masks = plan.view.mask_names.get(group, (f"real in {ending(group, 17)}",))
        lines = [
            *slot_grid.step_lines(rows, shown, name="step" if len(masks) > 1 else None),
            *slot_grid.mask_lines(rows[group], shown, masks),
        ]
        if other:
            said = (
                f"{other.name}, at the same anchor"
                if others
                else f"{other.name} has no sample at this anchor."
            )
            lines += [
                slot_grid.remark(said, shown, "dx-other"),
                *slot_grid.step_lines(others, shown, is_compared=True),
            ]
        return slot_grid.grid(shown, lines, every)

    def show_other_alone(self, other: ComparedConvention, anchor: int) -> Markup:
        """For a step at which only the compared convention has a sample."""
        if not (rows := other.rows_at(anchor)):
            return markup.join(markup.note(f"{other.name} has no sample at this anchor either."), other.table)
        shown = slot_grid.columns(rows.values(), self._room(STEP_PIXELS))
        lines = [
            slot_grid.remark(f"{other.name} has one", shown, "dx-other"),
            *slot_grid.step_lines(rows, shown, is_compared=True),
        ]
        return markup.join(
            tag("div", slot_grid.grid(shown, lines, rows.values()), css="dx-slots"), other.table
        )

    def _values(
        self, contents: SampleContents, rows: dict[str, SlotRow], group: str, mixture: Any
    ) -> Markup | None:
        """The values of the chosen key. Fields that have no slots of their own cannot be chosen, so they all show."""
        chosen = [
            numbers for numbers in contents.numbers if numbers.name == group or numbers.name not in rows
        ]
        if not chosen:
            return None
        state, own_rows = self._tab.state, [rows[numbers.group] for numbers in chosen]
        longest = max(
            len(text)
            for numbers in chosen
            for stage in numbers.stages
            for text in [stage.name, *(f"{numbers.name} {label}" for label in stage.labels)]
        )
        shown, lines = slot_grid.columns(own_rows, self._room(VALUE_PIXELS, LETTER_PIXELS * longest + 10)), []
        for numbers, own in zip(chosen, own_rows, strict=True):
            plotted = state.channels.get(numbers.fields[0]) if len(numbers.fields) == 1 else None
            lines += slot_grid.value_lines(numbers, own, shown, plotted, is_whole=self.every_slot.value)
        if mixture is not None and (widened := words.widening(mixture, state.subject.part, group)):
            lines.append(slot_grid.remark(widened, shown))
        return markup.join(
            section("Values as delivered"),
            tag("div", slot_grid.grid(shown, lines, own_rows), css="dx-slots dx-values"),
            slot_grid.further_values(contents),
        )

    def _room(self, pixels: int, names: int = NAME_PIXELS) -> int:
        """How many columns of this width fit beside the lines' names."""
        if self.every_slot.value:
            return slot_grid.MAX_COLUMNS
        width = self._tab.width
        return max(5, (width - min(names, 2 * NAME_PIXELS, width // 3)) // pixels)
