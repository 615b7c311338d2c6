"""A sample's slots as an HTML grid, light enough to follow the cursor."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.wording import ending, rounded, shorten
from dynexplore.analysis.contents import Numbers, SampleContents, Stage, fittings
from dynexplore.analysis.pictures import as_shown
from dynexplore.analysis.stages import tensors_of
from dynexplore.plots.style import REASON_LOOKS
from dynexplore.sampling.plan.reasons import SlotRow
from dynexplore.widgets.controls.gallery import image_tag
from dynexplore.widgets.core import markup
from dynexplore.widgets.core.markup import Markup, tag

MAX_COLUMNS = 400
MAX_CHANNELS = 48
SEPARATE_KEYS = 4
MAX_PICTURES = 6  # Of each key.

Columns = Sequence[int | None]  # Offsets. None stands for some that are left out.


def columns(rows: Iterable[SlotRow], room: int) -> Columns:
    """Up to ``room`` offsets: those nearest to the anchor, an end or a change of reason."""
    offsets, landmarks = set[int](), {0}
    for row in rows:
        offsets.update(row.offsets)
        landmarks.update((row.offsets[0], row.offsets[-1]))
        for slot in np.flatnonzero(np.array(row.reasons[1:]) != np.array(row.reasons[:-1])):
            landmarks.update(row.offsets[slot : slot + 2])
    every = np.array(sorted(offsets))
    if len(every) <= room:
        return list(every.tolist())
    # Distance from any other landmark counts twice, so that the anchor gets the most neighbours.
    distances = np.abs(every[:, None] - np.array(sorted(landmarks))).min(axis=1)
    places = np.sort(np.lexsort((np.abs(every), np.minimum(2 * distances, np.abs(every))))[: room - 2])
    shown: list[int | None] = []
    for previous, place in itertools.pairwise([-1, *places]):
        shown += [None, int(every[place])] if place > previous + 1 else [int(every[place])]
    return shown if places[-1] == len(every) - 1 else [*shown, None]


def grid(shown: Columns, lines: Iterable[Markup], rows: Iterable[SlotRow]) -> Markup:
    slots = len({offset for row in rows for offset in row.offsets})
    head = _line("offset", (f"<td>{'…' if offset is None else _signed(offset)}</td>" for offset in shown))
    size = sum(offset is not None for offset in shown)
    cut = markup.note(f"{size:,} of {slots:,} slots are shown.")
    return markup.join(tag("table", head, lines, css="dx-grid"), cut if size < slots else None)


def step_lines(
    rows: Mapping[str, SlotRow], shown: Columns, *, name: str | None = None, is_compared: bool = False
) -> list[Markup]:
    """The step in each slot of each key. Of many keys, those whose slots are the same share a line.

    Args:
        name: What a line is called in place of its key.
        is_compared: The keys are another convention's. Their lines' names end in a space, so that each is unique.
    """
    alike: dict[object, list[str]] = {}
    for key, row in sorted(rows.items(), key=lambda item: len(item[1].offsets) == 1):
        alike.setdefault(row if len(rows) > SEPARATE_KEYS else key, []).append(key)
    lines = []
    for first, *others in alike.values():
        cells = _filled(rows[first], shown, ["pad" if step is None else step for step in rows[first].steps])
        suffix = f" and {len(others)} more" if others else ""
        lines.append(
            _line((name or first) + (" " if is_compared else ""), cells, suffix, ", ".join([first, *others]))
        )
    return lines


def mask_lines(row: SlotRow, shown: Columns, names: Sequence[str]) -> list[Markup]:
    """``names`` are those of the mask of real slots and, if there is one, of the mask of the loss."""
    masks = row.real, [reason == "target" for reason in row.reasons]
    lines = [
        _line(name, _filled(row, shown, list(map(int, mask))))
        for name, mask in zip(names, masks, strict=False)
    ]
    reasons, merged = dict(zip(row.offsets, row.reasons, strict=True)), []
    in_columns = [None if offset is None else reasons.get(offset, "") for offset in shown]
    # Slots that are left out take the reason of their left neighbour, since ``columns`` keeps the changes of reason.
    in_columns = [
        in_columns[place - 1] if reason is None else reason for place, reason in enumerate(in_columns)
    ]
    for reason, group in itertools.groupby(in_columns):
        look, span = REASON_LOOKS.get(reason or ""), len(list(group))
        merged.append(
            tag(
                "td",
                look and look.words,
                colspan=span,
                style=look and markup.fill(look),
                title=look and look.words,
            )
        )
    return [*lines, tag("tr", tag("th", "reason"), merged, css="dx-merged", data_row="reason")]


def value_lines(
    numbers: Numbers, row: SlotRow, shown: Columns, plotted: Sequence[int] | None, *, is_whole: bool
) -> list[Markup]:
    """A line per channel, with its earlier stages under it. Stages that have other channels get lines of their own.

    Args:
        plotted: The stored channels to list. Otherwise it is the first few.
        is_whole: List all channels that have labels.
    """
    slots, lines = _slots(row, shown), []
    if numbers.combined is not None:
        combined = ", ".join(_spelled(numbers.combined))
        lines.append(remark(f"{numbers.name}, in the batch: {combined}", shown, "dx-other"))
    openings = ["<td>" if real else '<td class="dx-padding">' for real in row.real]
    for labels, alike in itertools.groupby(reversed(numbers.stages), lambda stage: stage.labels):
        latest, *earlier = alike
        width = latest.values.shape[1]
        is_delivered = latest is numbers.stages[-1] and numbers.combined is None
        channels = (
            plotted if plotted and labels == numbers.stages[0].labels else range(min(width, MAX_CHANNELS))
        )
        channels = range(len(labels)) if is_whole else channels
        if len(numbers.stages) > 1 or not is_delivered:
            when = "" if is_delivered else ", earlier"
            lines.append(remark(f"{numbers.name}{when}: {latest.name}", shown, "dx-other"))
        under = markup.join(tag("small", stage.name) for stage in earlier)
        for channel in channels:
            texts = _stacked([latest, *earlier], channel)
            cells = ("<td></td>" if slot is None else f"{openings[slot]}{texts[slot]}</td>" for slot in slots)
            label = labels[channel] if channel < len(labels) else f"[{channel}]"
            lines.append(_line(f"{numbers.name} {label}", cells, under=under))
        if len(channels) < width:
            lines.append(remark(f"{len(channels)} of {width:,} channels are listed.", shown))
    return lines


def remark(text: str, shown: Columns, css: str = "") -> Markup:
    """A line of words across the grid."""
    return tag("tr", tag("td", text, colspan=len(shown) + 1), css=f"dx-remark {css}".strip())


def pictures(contents: SampleContents, rows: Mapping[str, SlotRow]) -> Markup:
    """Each picture as it is delivered, in the colour of its slot."""
    tiles = []
    for camera in contents.pictures:
        row = rows[camera.group]
        for slot in np.sort(np.abs(row.offsets).argsort(kind="stable")[:MAX_PICTURES]):
            shown = as_shown(camera.delivered[slot])
            look = REASON_LOOKS[row.reasons[slot]]
            step = row.steps[slot]
            held = f"step {step:,}" if row.real[slot] else "padding" if step is None else f"repeats {step:,}"
            offset = _signed(row.offsets[slot])
            caption = tag(
                "div", tag("b", offset), f" {held}", style=markup.fill(look), title=shown.remark or look.words
            )
            name = tag("div", ending(camera.name, 20), title=camera.name)
            tiles.append(
                tag("figure", name, image_tag(shown, 256, data_key=camera.name, data_slot=slot), caption)
            )
        if len(row.offsets) > MAX_PICTURES:
            tiles.append(markup.note(f"and {len(row.offsets) - MAX_PICTURES:,} more"))
    return markup.join(
        tag("div", tiles, css="dx-tiles-of-pictures") if tiles else None,
        markup.note(fitted) if (fitted := fittings(contents)) else None,
    )


def further_values(contents: SampleContents) -> Markup | None:
    """The single numbers that a preset adds to its keys, such as a discount."""
    known = {numbers.path for numbers in contents.numbers} | {("step",), ("sample",)}
    further = [
        f"{path[0]} {leaf.item() if not leaf.is_floating_point() else _narrow_number(leaf.item())}"
        for path, leaf in tensors_of(contents.batch)
        if len(path) == 1 and path not in known and not isinstance(leaf, list) and leaf.numel() == 1
    ]
    return markup.note(f"Also in the batch: {', '.join(further)}.") if further else None


def batch_table(batch: Any, note: str) -> Markup:
    """What a batch of this one sample holds."""
    rows = []
    for keys, leaf in tensors_of(batch):
        path = "batch" + "".join(f"[{key!r}]" for key in keys)
        if isinstance(leaf, list):
            rows.append((path, "list", "", shorten(repr(leaf[0]), 60)))
        else:
            shape = ", ".join(["B", *map(str, leaf.shape[1:])])
            value = rounded(leaf.item(), 6) if leaf.numel() == 1 else ""
            rows.append((path, str(leaf.dtype).removeprefix("torch."), f"[{shape}]", value))
    return markup.join(
        markup.table(("", "dtype", "shape", "value"), rows, "dx-shapes"),
        markup.note(note) if note else None,
    )


def _line(
    name: str, cells: Iterable[str], suffix: str = "", title: str = "", under: Markup | None = None
) -> Markup:
    return tag(
        "tr",
        tag("th", ending(name, 24 if suffix else 36), suffix, under, title=title or name),
        Markup("".join(cells)),
        data_row=name,
    )


def _signed(offset: int) -> str:
    return f"{offset:+}" if offset else "0"


def _slots(row: SlotRow, shown: Columns) -> list[int | None]:
    """The row's slot in each column, if it has one there."""
    slots: dict[int | None, int] = {offset: slot for slot, offset in enumerate(row.offsets)}
    return [slots.get(offset) for offset in shown]


def _filled(row: SlotRow, shown: Columns, texts: Sequence[int | str]) -> list[str]:
    """Cells in the colours of their reasons. ``texts`` are our own, and need no escaping."""
    looks = {reason: REASON_LOOKS[reason] for reason in set(row.reasons)}
    openings = {
        reason: f'<td style="{markup.fill(look)}" title="{look.words}">' for reason, look in looks.items()
    }
    return [
        "<td></td>" if slot is None else f"{openings[row.reasons[slot]]}{texts[slot]}</td>"
        for slot in _slots(row, shown)
    ]


def _stacked(stages: Sequence[Stage], channel: int) -> list[str]:
    """For each slot, the channel's value at the first stage, with the others in small under it."""
    texts = zip(*(_spelled(stage.values[:, channel]) for stage in stages), strict=True)
    return [first + "".join(f"<small>{text}</small>" for text in others) for first, *others in texts]


def _spelled(values: NDArray[Any]) -> list[str]:
    if values.dtype.kind != "f":
        return [str(int(value)) for value in values.tolist()]
    return [_narrow_number(value) for value in values.tolist()]


def _narrow_number(value: float) -> str:
    """At least three digits in about six characters, so that many columns fit. ``rounded`` can be much wider."""
    if 0.1 <= abs(value) < 1:
        return f"{value:.3f}"
    if 1 <= abs(value) < 1e6:
        return f"{value:#.4g}" if abs(value) < 999 else f"{value:.0f}"
    return f"{value:.3g}".replace("e-0", "e-").replace("e+0", "e")
