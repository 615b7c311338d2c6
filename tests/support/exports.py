"""Sources of every kind to export as LeRobot, and what each export must hold."""

import h5py
import numpy as np
import pyarrow.parquet as pq
import zarr

import dynexplore as dx
from tests.support import formats
from tests.support.data import REPOSITORY, write_robomimic
from tests.support.lerobot import CAMERA, picture, write_lerobot

ARM = REPOSITORY / "data_samples/arm"
ARM_KEYS = {name: name for name in ("action", "observation.state", CAMERA, "observation.images.wrist")}


def robomimic(folder):
    with h5py.File(path := write_robomimic(folder / "demo.hdf5", [5, 7]), "r+") as file:
        for n, demo in enumerate(file["data"].values()):
            steps = len(demo["actions"])
            demo["obs/front_image"] = [picture(n, step) for step in range(steps)]
            demo["pose"], demo["dones"] = formats.noise(n, steps, 2, 3), np.arange(steps) == steps - 1
    keys = {
        "action": "actions",
        "observation.state": "obs.joint_pos",
        "observation.images.front_image": "obs.front_image",
    }
    return dx.open_dataset(path).resplit(validation=["demo_0"]), keys | {"pose": "pose", "dones": "dones"}


def replay_buffer(folder):
    formats.replay_buffer(folder / "b.zarr")
    zarr.open_group(folder / "b.zarr")["data/img"] = np.float32([picture(0, step) for step in range(33)])
    return dx.open_dataset(folder / "b.zarr"), {
        "action": "action",
        "observation.state": "state",
        "observation.images.img": "img",
    }


def store(folder):
    formats.store(folder / "store")
    return dx.open_dataset(folder / "store").exclude(steps={"e0": [(3, 5)]}), {
        "observation.state": "q",
        "u": "u",
    }


def trimmed(_):
    data = dx.open_dataset(ARM).select(["1", "3", "11", "21"])
    return data.trim({"3": (25, None), "11": (40, 90)}).exclude(steps={"1": [(7, 20)]}), ARM_KEYS


def b_frames(folder):
    video = "libx264", {"g": "8", "bf": "3", "sc_threshold": "0"}
    data = dx.open_dataset(write_lerobot(folder / "set", [30, 30], video=video))
    return data.trim({"0": (11, 19), "1": (13, None)}), {CAMERA: CAMERA, "action": "action"}


SOURCES = [robomimic, replay_buffer, store, trimmed, b_frames]


def export(make, folder):
    """The export's folder, and under each of its keys the source's rows at the places that it names as its origin."""
    data, keys = make(folder)
    root = dx.convert(data, folder / "out", format="lerobot", dt=data.dt or 0.05).path
    episodes = pq.read_table(root / "meta/episodes/chunk-000/file-000.parquet").to_pylist()
    places = [
        (own["origin_id"], own["origin_start"], own["origin_start"] + own["length"]) for own in episodes
    ]
    assert sorted(places) == sorted(
        (id, *span) for id in data.ids for span in data.decisions.kept(id, data.length_of(id))
    )
    return root, {
        key: np.concatenate([data.read(id, name, *span) for id, *span in places])
        for key, name in keys.items()
    }
