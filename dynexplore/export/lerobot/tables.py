"""Each episode's rows, as the Arrow table that LeRobot would write."""

import io
import json
from collections.abc import Generator, Iterable
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dynexplore._base import extras
from dynexplore._base.jsontext import Json
from dynexplore.data.parallel import map_pictures
from dynexplore.export.pieces import as_photos, blocks_of
from dynexplore.formats.lerobot import language
from dynexplore.sampling.as_lerobot.dataset import AsLeRobot


def episode_tables(view: AsLeRobot, features: Json) -> Generator[Any]:
    """A table for each episode, with a column for each of ``features`` but the videos."""
    arrow, data = extras.require("pyarrow", "formats"), view.data
    images = [key for key, kind in view.cameras.items() if kind == "image"]
    # LeRobot reads through Hugging Face's datasets, which decodes a column as pictures only with this label.
    labels = {"huggingface": json.dumps({"info": {"features": {key: {"_type": "Image"} for key in images}}})}
    with ExitStack() as stack:
        pngs = {key: stack.enter_context(closing(_pngs(view, key))) for key in images}
        for episode, (stretch, numbers) in enumerate(zip(view.episodes, view.columns(), strict=True)):
            columns = {key: _numbers(rows) for key, rows in numbers.items()}
            columns |= {key: _pictures(next(blocks)) for key, blocks in pngs.items()}
            columns |= {
                key: arrow.array(texts, arrow.string()) for key, texts in view.strings(episode).items()
            }
            for key in view.keys.keys() - columns.keys() - view.cameras.keys():
                blocks = blocks_of(data, stretch, view.keys[key][0], view.size)  # Pictures that stay numbers.
                columns[key] = arrow.chunked_array(map(_numbers, blocks))
            if language.PERSISTENT in features:
                columns |= _language(view.language(episode), stretch.length)
            yield arrow.table({key: columns[key] for key in features if key in columns}, metadata=labels)


def as_lists(rows: NDArray[Any]) -> Any:
    """A column of nested lists."""
    arrow = extras.require("pyarrow", "formats")
    column = arrow.array(rows.reshape(-1))
    for size in reversed(rows.shape[1:]):
        column = arrow.ListArray.from_arrays(np.arange(0, len(column) + 1, size, dtype=np.int32), column)
    return column


def _numbers(rows: NDArray[Any]) -> Any:
    """In LeRobot, a single number stands alone in its row."""
    return as_lists(rows.reshape(-1) if rows.shape[1:] == (1,) else rows)


def _pngs(view: AsLeRobot, key: str) -> Generator[Iterable[list[bytes]]]:
    """For each episode, its blocks of PNG files, which are made ahead on every core."""
    [name] = view.keys[key]
    return map_pictures(
        view.data.reader,
        [[stretch.piece(view.data, name)] for stretch in view.episodes],
        partial(_as_png, view.size, name),
        result_bytes=view.form(key).row_bytes,
        imports=["torch"] if view.size else [],
    )


def _as_png(size: tuple[int, int] | None, name: str, block: NDArray[Any]) -> list[bytes]:
    pictures = []
    for photo in as_photos(size, name, block):
        Image.fromarray(photo).save(buffer := io.BytesIO(), "png", compress_level=1)
        pictures.append(buffer.getvalue())
    return pictures


def _pictures(blocks: Iterable[list[bytes]]) -> Any:
    arrow = extras.require("pyarrow", "formats")
    kind = arrow.struct({"bytes": arrow.binary(), "path": arrow.string()})
    return arrow.chunked_array([arrow.array([{"bytes": png} for png in block], kind) for block in blocks])


def _language(rows: language.Language, length: int) -> dict[str, Any]:
    arrow = extras.require("pyarrow", "formats")
    types = {"timestamp": arrow.float32(), "tool_calls": arrow.list_(arrow.string())}

    def column(name: str, cells: list[list[Json]]) -> Any:
        kind = arrow.struct({member: types.get(member, arrow.string()) for member in language.MEMBERS[name]})
        as_text = [
            [
                row | {"tool_calls": row["tool_calls"] and list(map(json.dumps, row["tool_calls"]))}
                for row in cell
            ]
            for cell in cells
        ]
        return arrow.array(as_text, arrow.list_(kind))

    return {
        language.PERSISTENT: column(language.PERSISTENT, [rows.persistent]).take(np.zeros(length, int)),
        language.EVENTS: column(language.EVENTS, [rows.events.get(frame, []) for frame in range(length)]),
    }
