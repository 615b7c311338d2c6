"""Columns whose cells are texts or arrays, as tables and lists of steps have them."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.arrays import as_array
from dynexplore.data.catalog import Problem
from dynexplore.formats._shared.locations import InMemory
from dynexplore.formats._shared.texts import TextSpans, first_text, instructions_among, keep_texts
from dynexplore.formats.assembly import is_numeric
from dynexplore.formats.listing import Array, Episode, Listing
from dynexplore.formats.memory.cutting import stops_of_stretches

_Texts = dict[str, dict[int, TextSpans]]  # By a column's name, and then by an episode's place in the listing.


def settle_cells(listing: Listing) -> None:
    """Stack cells that are arrays, and keep cells that are texts. Any others stay, to be reported as not numeric."""
    texts: _Texts = defaultdict(dict)
    for number, episode in enumerate(listing.episodes):
        for name, array in list(episode.arrays.items()):
            if array.dtype.kind not in "USO" or not isinstance(array.where, InMemory):
                continue
            cells = array.where.array
            is_per_step = len(cells) - episode.length in (0, 1)
            if array.dtype.kind != "O" and not is_per_step:
                episode.metadata[name] = cells.astype(str).tolist()
                del episode.arrays[name]
            elif is_per_step and (spans := _spans(cells[: episode.length])):
                texts[name][number] = spans
                del episode.arrays[name]
                if len(cells) > episode.length and _text(cells.ravel()[-1]) != spans[-1][0]:
                    reason = "its text after an episode's last step is left out"
                    listing.problems.append(Problem(name, reason))
            else:
                with suppress(ValueError, TypeError):  # The cells differ in shape.
                    if is_numeric((stacked := as_array(cells.tolist())).dtype):
                        episode.arrays[name] = Array.of(stacked)
    for name in texts:  # An episode whose cells in a column of texts are all empty just has no text.
        for episode in listing.episodes:
            if name in episode.arrays and _is_empty(episode.arrays[name]):
                del episode.arrays[name]
    _use_instruction_as_task(listing.episodes, texts)
    for name, spans_by_episode in texts.items():
        keep_texts(listing, name, spans_by_episode)


def _use_instruction_as_task(episodes: Sequence[Episode], texts: _Texts) -> None:
    """Where no text is called ``task``, one that is called like an instruction serves as the task."""
    in_metadata = {name for e in episodes for name, value in e.metadata.items() if isinstance(value, str)}
    name = next(iter(instructions_among({*texts, *in_metadata})), "task")
    if name == "task":
        return
    texts["task"] = texts.pop(name, {})
    for number, episode in enumerate(episodes):
        if number in texts["task"]:
            episode.metadata[name] = first_text(texts["task"][number])
        elif name in episode.metadata:
            episode.metadata["task"] = episode.metadata[name]


def _spans(cells: NDArray[Any]) -> TextSpans:
    """Each stretch of equal texts. It is empty unless the cells are texts, of which some may be missing."""
    if cells.size != len(cells) or not len(cells):
        return []
    cells = cells.reshape(-1)
    if cells.dtype.kind == "O":
        if not any(isinstance(cell, str | bytes) for cell in cells):
            return []
        if not all(isinstance(cell, str | bytes) or _is_missing(cell) for cell in cells):
            return []
    stops = stops_of_stretches(cells)
    return list(zip(map(_text, cells[stops - 1].tolist()), np.diff(stops, prepend=0).tolist(), strict=True))


def _text(cell: object) -> str:
    return cell.decode(errors="replace") if isinstance(cell, bytes) else cell if isinstance(cell, str) else ""


def _is_missing(cell: object) -> bool:
    return cell is None or (isinstance(cell, float) and cell != cell)


def _is_empty(array: Array) -> bool:
    return isinstance(array.where, InMemory) and all(map(_is_missing, array.where.array.tolist()))
