"""Columns whose cells are texts or arrays, as tables and lists of steps have them."""

from collections import defaultdict
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base.arrays import as_array
from dynexplore.data.catalog import Problem
from dynexplore.formats._shared.locations import InMemory
from dynexplore.formats._shared.texts import TextSpans, first_text, instructions_among, keep_texts
from dynexplore.formats.assembly import is_numeric
from dynexplore.formats.listing import Array, Listing


def settle_cells(listing: Listing) -> None:
    """Stack cells that are arrays, and keep cells that are texts. Any others stay, to be reported as not numeric."""
    texts: dict[str, dict[int, TextSpans]] = defaultdict(dict)
    for number, episode in enumerate(listing.episodes):
        for name, array in list(episode.arrays.items()):
            if array.dtype.kind not in "USO" or not isinstance(array.where, InMemory):
                continue
            cells = array.where.array
            if array.dtype.kind != "O" and len(cells) - episode.length not in (0, 1):
                episode.metadata[name] = episode.arrays.pop(name).where.array.astype(str).tolist()
            elif len(cells) - episode.length in (0, 1) and (spans := _spans(cells[: episode.length])):
                texts[name][number] = spans
                if len(cells) > episode.length and _text(cells.ravel()[-1]) != spans[-1][0]:
                    listing.problems.append(
                        Problem(name, "its text after an episode's last step is left out")
                    )
                del episode.arrays[name]
            else:
                with suppress(ValueError, TypeError):  # The cells differ in shape.
                    if is_numeric((stacked := as_array(cells.tolist())).dtype):
                        episode.arrays[name] = Array.of(stacked)
    for name, spans_of in texts.items():  # Where all of its cells are empty, an episode has no text.
        for number, episode in enumerate(listing.episodes):
            if number not in spans_of and name in episode.arrays and _is_empty(episode.arrays[name]):
                del episode.arrays[name]
    single = {name for e in listing.episodes for name, value in e.metadata.items() if isinstance(value, str)}
    if (task := next(iter(instructions_among({*texts, *single})), "task")) != "task":
        texts["task"] = texts.pop(task, {})
        for number, episode in enumerate(listing.episodes):
            if number in texts["task"]:
                episode.metadata[task] = first_text(texts["task"][number])
            elif task in episode.metadata:
                episode.metadata["task"] = episode.metadata[task]
    for name, spans_of in texts.items():
        keep_texts(listing, name, spans_of)


def _spans(cells: NDArray[Any]) -> TextSpans:
    """Each stretch of equal texts. It is empty unless the cells are texts, of which some may be missing."""
    if cells.size != len(cells):
        return []
    cells = cells.reshape(-1)
    if cells.dtype.kind == "O":
        if not any(isinstance(cell, str | bytes) for cell in cells):
            return []
        if not all(isinstance(cell, str | bytes) or _is_missing(cell) for cell in cells):
            return []
    stops = np.append(np.flatnonzero(cells[1:] != cells[:-1]) + 1, len(cells))[: len(cells)]
    return list(zip(map(_text, cells[stops - 1].tolist()), np.diff(stops, prepend=0).tolist(), strict=True))


def _text(cell: object) -> str:
    return cell.decode(errors="replace") if isinstance(cell, bytes) else cell if isinstance(cell, str) else ""


def _is_missing(cell: object) -> bool:
    return cell is None or (isinstance(cell, float) and cell != cell)


def _is_empty(array: Array) -> bool:
    return isinstance(array.where, InMemory) and all(map(_is_missing, array.where.array.tolist()))
