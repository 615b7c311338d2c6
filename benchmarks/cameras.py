"""Other camera data.

The robomimic file has 400 MB, with two 84 × 84 cameras. The Zarr buffer is shaped like Push-T, with 2.8 GB of float
pictures. The sample is as for LeRobot. robomimic 0.3.0 reads 2 steps of every key, with the better of 0 and 2
workers. With every sample in memory, it has prepared them all beforehand, and only stacks them. Loaders run one after
another, and each result is a mean.
"""

import contextlib
import io
import json
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from robomimic.utils import obs_utils
from robomimic.utils.dataset import SequenceDataset
from torch.utils.data import DataLoader

import dynexplore as dx
from benchmarks.measure import Row, costs, faster, per_batch, seconds
from benchmarks.workloads import camera_frames
from tests.support.lerobot import CAMERA, write_lerobot, write_video

BATCH, CAMERAS = 32, ("agentview_image", "wrist_image")
random = np.random.default_rng(0)


def robomimic_file(path: Path) -> Iterator[Row]:
    with h5py.File(path, "w") as file:
        for number in range(80):
            demo = file.create_group(f"data/demo_{number}")
            demo["actions"], demo["obs/state"], demo.attrs["num_samples"] = (
                random.random((120, 7)),
                random.random((120, 9)),
                120,
            )
            demo.update(
                {
                    f"obs/{name}": np.stack(list(camera_frames(2 * number + n, 120, 84, 84)))
                    for n, name in enumerate(CAMERAS)
                }
            )
    keys = ("state", *CAMERAS)
    samples = dx.Samples(path, {"actions": range(16), **{f"obs.{key}": [-1, 0] for key in keys}})
    with contextlib.redirect_stdout(io.StringIO()):
        obs_utils.initialize_obs_utils_with_obs_specs({"obs": {"low_dim": ["state"], "rgb": list(CAMERAS)}})
        # It gives every key the same slots. With 2, it has 14 actions fewer to read than we do.
        peers = [
            SequenceDataset(
                str(path), keys, ["actions"], frame_stack=2, hdf5_cache_mode=mode, load_next_obs=False
            )
            for mode in ("low_dim", "all")
        ]
    assert all(
        np.array_equal(samples[777][f"obs.{key}"], peer[777]["obs"][key]) for key in CAMERAS for peer in peers
    )
    on_disk, in_memory = (
        min(per_batch(DataLoader(peer, BATCH, shuffle=True, num_workers=n), 200) for n in (0, 2))
        for peer in peers
    )
    ours = per_batch(samples.loader(BATCH), 3000)
    yield faster("A robomimic file", ours, "robomimic with pictures on disk", on_disk, 15)
    yield faster("The same file", ours, "robomimic with every sample in memory", in_memory, 2)


def zarr_buffer(path: Path) -> Iterator[Row]:
    group, rows = zarr.open_group(path, mode="w", zarr_format=2), 205 * 125
    pictures = group.create_array("data/img", shape=(rows, 96, 96, 3), dtype="f4", chunks=(161, 96, 96, 3))
    for start in range(0, rows, 161):
        pictures[start : start + 161] = np.stack(list(camera_frames(start, min(161, rows - start), 96, 96)))
    for name, width in (("state", 5), ("action", 2)):
        group.create_array(f"data/{name}", data=random.random((rows, width), "f4"), chunks=(161, width))
    group.create_array("meta/episode_ends", data=np.arange(125, rows + 1, 125))
    takes = {"img": [-1, 0], "state": [-1, 0], "action": range(16)}
    in_place, stored = (
        dx.Samples(own, takes) for own in (path, dx.convert(path, path.with_suffix(".store"), progress=False))
    )
    assert all(np.array_equal(own[777]["img"], pictures[776:778]) for own in (in_place, stored))
    ours, theirs = (per_batch(own.loader(BATCH), 2000, skipped=rows // BATCH) for own in (in_place, stored))
    yield costs("A Zarr buffer, after the first epoch", ours, "the same data in a store", theirs, 1.3)


def write_tables(root: Path, files: int, episodes: int, steps: int, width: int) -> Path:
    """LeRobot without cameras, with one row group per file."""
    (root / "meta").mkdir(parents=True)
    (root / "data/chunk-000").mkdir(parents=True)
    (root / "meta/info.json").write_text(json.dumps({"fps": 10, "features": {}}))
    frames = np.tile(np.arange(steps), episodes)
    for number in range(files):
        state = pa.FixedSizeListArray.from_arrays(random.random(len(frames) * width, "f4"), width)
        index = {
            "episode_index": np.arange(number * episodes, (number + 1) * episodes).repeat(steps),
            "frame_index": frames,
        }
        table = pa.table({**index, "timestamp": frames / 10, "observation.state": state, "action": state})
        pq.write_table(table, root / f"data/chunk-000/episode_{number:06d}.parquet", use_dictionary=False)
    return root


def parquet(folder: Path) -> Iterator[Row]:
    loaders = (
        dx.Samples(
            write_tables(folder / f"{files}", files, 200, 500, 64),
            {"action": range(10)},
            cache=dx.Cache("cpu", 205e6),
        ).loader(256)
        for files in (4, 16)
    )
    small, large = (per_batch(loader, 500, skipped=20) for loader in loaders)
    yield costs("Parquet of twice the cache's size", large, "of half its size", small, 4)


def camera_statistics(root: Path) -> Iterator[Row]:
    write_video(next(write_lerobot(root, [300]).rglob("*.mp4")), camera_frames(0, 300, 480, 640))
    data = dx.open_dataset(root)
    decoding = seconds(lambda: sum(len(block) for _, block in data.stream([CAMERA])))
    describing = seconds(lambda: dx.statistics(data, fields=[CAMERA], progress=False))
    yield costs("`statistics` of a camera", describing, "decoding it", decoding, 2)


def measuring() -> Iterator[Row]:
    paths = [random.normal(size=(200, 7)).cumsum(axis=0) for _ in range(2000)]
    sets = (
        dx.from_episodes([{"state": own[:-1], "action": own[1:]} for own in paths[:size]])
        for size in (200, 200, 2000)
    )
    _, small, large = (seconds(lambda data=data: dx.quality(data, progress=False)) for data in sets)
    yield costs("`quality` of 2,000 trajectories", large, "200", small, 12)


def run(folder: Path) -> Iterator[Row]:
    yield from robomimic_file(folder / "r.hdf5")
    yield from zarr_buffer(folder / "p.zarr")
    yield from parquet(folder)
    yield from measuring()
    yield from camera_statistics(folder / "camera")
