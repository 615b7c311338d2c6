"""What ``info.json`` declares of the features: their forms, and what they mean."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from dynexplore._base.jsontext import Json
from dynexplore.data.catalog import Field
from dynexplore.data.meaning import Kind, Role, colour_axis
from dynexplore.errors import DatasetError
from dynexplore.formats._shared.arrow_columns import Column, Columns
from dynexplore.formats._shared.videos import Depth
from dynexplore.formats.assembly import dig

COUNTERS = ("frame_index", "episode_index", "index", "task_index")
ROLES: dict[str, Role] = {
    "action": "action",
    "observation.state": "state",
    "next.reward": "reward",
    "next.truncated": "truncated",
    "next.success": "flag",
    "timestamp": "clock",
    **dict.fromkeys(COUNTERS, "index"),
}
NUMBERS = {np.dtype(code).name for code in "?bBhHiIqQefd"}
CAMERA_TYPES = ("image", "video")
ANNOTATION = "annotation."  # GR00T's columns of numbers that stand for texts among the tasks.


class DeclaredColumns(Columns):
    """The columns that ``features`` declares for the data files. A feature without a form is a DatasetError.

    Attributes:
        pictures: The form of each colour camera that is stored in the rows. It is not among the ``types``.
    """

    def __init__(self, features: Json) -> None:
        self.types, self.forms, self.uneven, self.labels = {}, {}, set(), {}
        self.pictures: dict[str, Field] = {}
        for key, feature in features.items():
            dtype, shape = str(dig(feature, "dtype")), shape_of(feature)
            if dtype in NUMBERS and shape is not None:
                self.types[key,] = dtype
                self.forms[key,] = Field(() if shape == (1,) else shape, np.dtype(dtype))
            elif dtype in ("string", "language"):
                self.types[key,], self.forms[key,] = "string", None
            elif dtype not in CAMERA_TYPES or (shape := picture_shape(feature)) is None:
                raise DatasetError(f"info.json does not give the form of {key}.")
            elif dtype == "image" and shape[2] == 3:
                self.pictures[key] = Field(shape, np.dtype(np.uint8))
            elif dtype == "image":  # Its first picture has to tell the type.
                self.types[key, "bytes"], self.forms[key, "bytes"] = "binary", None

    def describe(self, column: Column) -> str:
        return "an image" if column[0] in self.pictures else super().describe(column)

    def allow(self, stored: Columns, column: Column) -> bool:
        """Whether a file's column can be read as declared. As in LeRobot, any number may round to a declared float."""
        if (form := self.forms.get(column)) is None:
            return column in stored.types or (*column, "bytes") in stored.types
        if (found := stored.forms.get(column)) is None or found.channels != form.channels:
            return False
        is_held = form.dtype.kind == "f" or np.can_cast(found.dtype, form.dtype) or column[0] in COUNTERS
        return is_held and (len(found.shape) < 2 or found.shape == form.shape)


def shape_of(feature: Any) -> tuple[int, ...] | None:
    shape = dig(feature, "shape")
    is_sound = isinstance(shape, list) and all(type(size) is int and size > 0 for size in shape)
    return tuple(shape) if is_sound else None


def picture_shape(feature: Any) -> tuple[int, ...] | None:
    """Height, width and colours, although some writers put the colours first."""
    if (shape := shape_of(feature)) is None or (axis := colour_axis(shape)) is None:
        return None
    return shape if axis == 2 else (*shape[1:], shape[0])


def kinds(features: Json, texts: Json) -> dict[str, Kind]:
    """A feature of plain numbers is left to the guess, since depth is often stored so."""
    found: dict[str, Kind] = {key: "text" for key in features if key in texts and key.startswith(ANNOTATION)}
    found |= {f"{table}_index": "text" for table in ("task", "subtask") if table in texts}
    return found | dict.fromkeys(cameras(features), "picture")


def cameras(features: Json) -> list[str]:
    return [key for key, feature in features.items() if dig(feature, "dtype") in CAMERA_TYPES]


def video_info(feature: Any) -> Json:
    """What a camera's feature says of its videos. Older releases keep that under ``video_info``."""
    parts = dig(feature, "video_info"), dig(feature, "info")
    return {key: value for part in parts if isinstance(part, dict) for key, value in part.items()}


def depth_unit(feature: Any) -> str | None:
    """``"m"`` or ``"mm"`` for a depth camera, and None for any other feature."""
    about = video_info(feature)
    if not (about.get("is_depth_map") or about.get("video.is_depth_map")):
        return None
    return "m" if about.get("depth_unit") == "m" else "mm"


def depth_of(feature: Any) -> Depth | None:
    """How a depth camera's values are stored, with LeRobot's own defaults. It is None for any other feature."""
    if (unit := depth_unit(feature)) is None:
        return None
    about = video_info(feature)
    with suppress(TypeError, ValueError):
        near, far = float(about.get("video.depth_min", 0.01)), float(about.get("video.depth_max", 10))
        shift = float(about.get("video.shift", 3.5)) if about.get("video.use_log", True) else None
        if near < far < math.inf and (shift is None or near + shift > 0):
            return Depth(near, far, shift, unit)
    raise DatasetError(f"meta/info.json gives a depth camera limits that make no sense: {about}.")


def annotations(features: Json) -> list[str]:
    """GR00T's columns whose numbers stand for texts."""
    return [
        key
        for key, feature in features.items()
        if key.startswith(ANNOTATION)
        and dig(feature, "dtype") in ("int64", "int32")
        and shape_of(feature) in ((1,), ())
    ]


def string_features(features: Any) -> list[str]:
    """The columns with a text in each row. The task is told by ``task_index``, whatever a column of its name says."""
    declared = features.items() if isinstance(features, dict) else ()
    return [key for key, feature in declared if dig(feature, "dtype") == "string" and key != "task"]
