"""One sample: the slots of every key, and its pictures."""

import numpy as np
from matplotlib.figure import Figure

from dynexplore._base.wording import shorten
from dynexplore.analysis.contents import sample_contents
from dynexplore.analysis.pictures import as_shown
from dynexplore.analysis.sampled import OfSamples
from dynexplore.plots import style
from dynexplore.plots.cameras import draw_picture
from dynexplore.plots.slots import draw_boxes, reason_legend
from dynexplore.plots.stack import PAPER_WIDTH
from dynexplore.sampling.samples import Samples

MAX_PICTURES = 12
PER_ROW = 6


def sample(samples: Samples, index: int) -> Figure:
    """``samples[index]``: a row of slots per key with the step that each holds, and the pictures as delivered."""
    if not isinstance(samples, Samples):
        raise TypeError(
            f"sample draws dx.Samples or a preset; got {type(samples).__name__}. For a mixture, pass a part."
        )
    anchors = samples.plan([index]).anchors
    id, step = samples.trajectories.ids[anchors.positions[0]], int(anchors.steps[0])
    sampled = OfSamples(samples, id)
    rows = sampled.rows(int(sampled.anchors.searchsorted(step)))
    pictures = [
        (camera, slot)
        for camera in sample_contents(samples, index).pictures
        for slot in range(len(camera.delivered))
    ]
    lines = -(-min(len(pictures), MAX_PICTURES) // PER_ROW)
    heights = [80 + 24 * len(rows), *[150] * lines]
    figure = style.Picture(PAPER_WIDTH, sum(heights), layout="constrained")
    parts = figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False)[:, 0]

    ax = parts[0].add_subplot()
    title = f"Sample {index:,}, at step {step:,} of trajectory {id}: the step in each slot"
    title += f" ({MAX_PICTURES} of {len(pictures):,} pictures)" if len(pictures) > MAX_PICTURES else ""
    style.dress(ax, style.LIGHT, title, "offset from the anchor")
    for level, row in enumerate(rows.values()):
        draw_boxes(
            ax, row.offsets, ["pad" if held is None else held for held in row.steps], row.reasons, level
        )
    ax.set_yticks(np.arange(len(rows)) + 0.5, [shorten(key, 30) for key in rows], **style.literal())
    ax.set_ylim(len(rows), 0)
    entries = reason_legend(reason for row in rows.values() for reason in row.reasons)
    style.legend(ax, entries, style.LIGHT, loc="center left", bbox_to_anchor=(1.005, 0.5))

    tiles = [tile for part in parts[1:] for tile in part.subplots(1, PER_ROW)]
    for tile, (camera, slot) in zip(tiles, pictures, strict=False):
        row, shown = rows[camera.key], as_shown(camera.delivered[slot])
        caption = f"step {row.steps[slot]}" if row.real[slot] else "padding"
        draw_picture(tile, shown, f"{shorten(camera.name, 12)} {row.offsets[slot]:+}", caption)
    for tile in tiles[len(pictures) :]:
        tile.set_axis_off()
    return figure
