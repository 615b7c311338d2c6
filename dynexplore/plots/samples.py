"""One sample: the slots of every key, its pictures, and its numbers at each stage."""

import math
import textwrap
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from dynexplore._base.wording import shorten
from dynexplore.analysis.contents import Numbers, Pictures, Stage, fittings, read_contents, skipped_functions
from dynexplore.analysis.pictures import as_shown
from dynexplore.plots import style
from dynexplore.plots.cameras import draw_picture
from dynexplore.plots.slots import draw_boxes, reason_legend
from dynexplore.plots.stack import PAPER_WIDTH
from dynexplore.plots.style import Legend
from dynexplore.sampling.plan.reasons import SlotRow, slot_rows
from dynexplore.sampling.sampler import Sampler

MAX_PICTURES = 12
PER_ROW = 6
MAX_KEYS, MAX_CHANNELS = 4, 8  # Of those that are drawn as lines.


def sample(samples: Sampler, index: int) -> Figure:
    """``samples[index]``: the step in each slot, the pictures as delivered, and the numbers at each stage."""
    if not isinstance(samples, Sampler):
        raise TypeError(
            f"sample draws dx.Samples, a preset or windows; got {type(samples).__name__}. For a mixture, pass a part."
        )
    anchors, rows = samples.plan([index]).anchors, slot_rows(samples, index)
    id, contents = samples.trajectories.ids[anchors.positions[0]], read_contents(samples, index)
    pictures = [(camera, slot) for camera in contents.pictures for slot in range(len(camera.delivered))]
    lines = math.ceil(min(len(pictures), MAX_PICTURES) / PER_ROW)
    keys = sorted(contents.numbers, key=lambda numbers: -len(rows[numbers.group].offsets))[:MAX_KEYS]
    heights = [80 + 24 * len(rows), *[150] * lines, *[170] * len(keys)]
    figure = style.PixelFigure(PAPER_WIDTH, sum(heights), layout="constrained")
    parts = figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False)[:, 0]

    title = (
        f"{samples.noun} {index:,}, at step {anchors.steps[0]:,} of trajectory {id}: the step in each slot"
    )
    _draw_slots(parts[0].add_subplot(), rows, title)
    tiles = [tile for part in parts[1 : 1 + lines] for tile in part.subplots(1, PER_ROW)]
    for tile, (camera, slot) in zip(tiles, pictures, strict=False):
        _draw_picture(tile, camera, slot, rows[camera.group])
    for tile in tiles[len(pictures) :]:
        tile.set_axis_off()
    for part, numbers in zip(parts[1 + lines :], keys, strict=True):
        _draw_stages(part, numbers, rows[numbers.group])
    remarks = [
        f"{limit} of {len(found):,} {what} are drawn."
        for what, found, limit in (
            ("pictures", pictures, MAX_PICTURES),
            ("keys of numbers", contents.numbers, MAX_KEYS),
        )
        if len(found) > limit
    ]
    if remark := " ".join(filter(None, [*remarks, fittings(contents), skipped_functions(samples)])):
        figure.supxlabel(textwrap.fill(remark, 130), x=0.005, ha="left", **style.literal())
    return figure


def _draw_slots(ax: Axes, rows: Mapping[str, SlotRow], title: str) -> None:
    style.dress(ax, style.LIGHT, title, "offset from the anchor")
    for level, row in enumerate(rows.values()):
        draw_boxes(
            ax, row.offsets, ["pad" if held is None else held for held in row.steps], row.reasons, level
        )
    ax.set_yticks(np.arange(len(rows)) + 0.5, [shorten(key, 30) for key in rows], **style.literal())
    ax.set_ylim(len(rows), 0)
    entries = reason_legend(reason for row in rows.values() for reason in row.reasons)
    style.legend_beside(ax, entries, labelspacing=0.3)


def _draw_picture(ax: Axes, camera: Pictures, slot: int, row: SlotRow) -> None:
    caption = f"step {row.steps[slot]}" if row.real[slot] else "padding"
    title = f"{shorten(camera.name, 12)} {row.offsets[slot]:+}"
    draw_picture(ax, as_shown(camera.delivered[slot]), title, caption)


def _draw_stages(part: SubFigure, numbers: Numbers, row: SlotRow) -> None:
    """Side by side, with a legend wherever the channels are about to change."""
    stages = numbers.stages
    axes = part.subplots(1, len(stages), squeeze=False)[0]
    for ax, stage, following in zip(axes, stages, [*stages[1:], None], strict=True):
        title = f"{shorten(numbers.name, 24)}, {stage.name}" if stage is stages[0] else stage.name
        style.dress(ax, style.LIGHT, title, "offset" if all(row.real) else "offset (grey: padding)")
        entries = _draw_channels(ax, stage, row)
        if following is None or following.labels != stage.labels:
            style.legend_beside(ax, entries, labelspacing=0.3)


def _draw_channels(ax: Axes, stage: Stage, row: SlotRow) -> Legend:
    order, entries = np.argsort(row.offsets), Legend()
    offsets, width = np.array(row.offsets)[order], stage.values.shape[1]
    for channel, label in enumerate(stage.labels[:MAX_CHANNELS]):
        colour, values = style.channel_look(channel)[0], stage.values[order, channel]
        [line] = ax.plot(
            offsets, values, color=colour, linewidth=1, marker="." if len(order) <= 32 else "", ms=4
        )
        entries.append((line, label))
    if width > MAX_CHANNELS:
        entries.append((ax.plot([], [], linestyle="")[0], f"and {width - MAX_CHANNELS:,} more"))
    masked = [(offset - 0.5, 1) for offset, real in zip(row.offsets, row.real, strict=True) if not real]
    ax.broken_barh(
        masked, (0, 1), transform=ax.get_xaxis_transform(), color=style.LIGHT.rule, linewidth=0, zorder=0
    )
    ax.set_xlim(offsets[0] - 0.5, offsets[-1] + 0.5)
    ax.xaxis.set_major_locator(style.whole_numbers())
    return entries
