"""The entries of ``features`` in LeRobot's ``info.json``."""

from collections.abc import Sequence

import numpy as np

from dynexplore._base.jsontext import Json
from dynexplore.data.catalog import Field, bare_name
from dynexplore.data.meaning import colour_axis
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.formats.assembly import dig
from dynexplore.sampling.fetch.resized_field import fit_bytes
from dynexplore.sampling.stretches import Stretch

PICTURES = ("video", "image")


def declared(data: TrajectorySet, key: str) -> Json:
    """What a LeRobot source says of a feature. LeRobot merges two datasets only if they say the very same."""
    feature = dig(data.reader.catalog.metadata, "features", key)
    return feature if isinstance(feature, dict) else {}


def joined_form(data: TrajectorySet, parts: Sequence[str]) -> Field:
    """One row of these fields side by side. A channel without a name is called after its field."""
    fields = {bare_name(name): data.fields[name] for name in parts}
    names = [
        field.names[n] if field.names else f"{name.rpartition('.')[2]}[{n}]"
        for name, field in fields.items()
        for n in range(field.channels)
    ]
    if len(set(names)) < len(names):
        names = [f"{name}[{n}]" for name, field in fields.items() for n in range(field.channels)]
    dtype = np.result_type(*(field.dtype for field in fields.values()))
    return Field((len(names),), dtype, tuple(names), kind="numbers")


def numbers_feature(form: Field, stated: Json) -> Json:
    shape = list(form.shape or (1,))
    ours = {"dtype": form.dtype.name, "shape": shape, "names": form.names and list(form.names)}
    is_same = stated.get("shape") == shape and (stated.get("names") or not form.names)
    return (
        ours | stated | {"dtype": ours["dtype"]} if is_same and stated.get("dtype") not in PICTURES else ours
    )


def camera_feature(form: Field, kind: str, stated: Json) -> Json:
    shape = list(form.shape if colour_axis(form.shape) == 2 else (*form.shape[1:], form.shape[0]))
    ours = {"dtype": kind, "shape": shape, "names": ["height", "width", "channels"]}
    if stated.get("dtype") != kind:
        return ours
    is_alike = stated.get("names") == ["height", "width", "channel"]
    return stated | ours | ({"names": stated["names"]} if is_alike else {})


def camera_kind(data: TrajectorySet, name: str, first: Stretch, as_video: bool | None) -> str | None:
    """``"video"`` or ``"image"``, or None for pictures that are not three colours from 0 to 255.

    Unless ``as_video`` says, video stays video, and so do the cameras that a format lists under ``videos``.
    """
    field, metadata = data.fields[name], data.reader.catalog.metadata
    is_video = declared(data, bare_name(name)).get("dtype") == "video"
    if is_video and field.unit and data.format == "lerobot":
        return "video"  # Depth.
    if (axis := colour_axis(field.shape)) is None or field.shape[axis] != 3:
        return None
    if field.dtype != np.uint8 and not fit_bytes(data.read(first.id, name, first.start, first.start + 1)):
        return None
    if as_video is None:
        as_video = is_video or (
            isinstance(listed := metadata.get("videos"), list) and bare_name(name) in listed
        )
    return "video" if as_video else "image"
