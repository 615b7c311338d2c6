"""Sources of every kind to export as LeRobot, and what each export must hold."""

import json
from typing import NamedTuple

import h5py
import numpy as np
import pyarrow.parquet as pq
import zarr

import dynexplore as dx
from tests.support import formats
from tests.support.data import REPOSITORY, write_robomimic
from tests.support.lerobot import CAMERA, FPS, edit_info, picture, write_lerobot

ARM = REPOSITORY / "data_samples/arm"
ARM_KEYS = {name: [name] for name in ("action", "observation.state", CAMERA, "observation.images.wrist")}
SAY = {"type": "function", "function": {"name": "say", "arguments": {"text": "done"}}}


def robomimic(folder):
    """Two cameras with one last name, which become PNG, and a state of two fields."""
    with h5py.File(path := write_robomimic(folder / "demo.hdf5", [5, 7, 6]), "r+") as file:
        for n, demo in enumerate(file["data"].values()):
            steps = len(demo["actions"])
            for side, offset in (("left", 0), ("right", 3)):
                demo[f"obs/{side}/rgb"] = [picture(n + offset, step) for step in range(steps)]
            del demo["actions"]
            demo["actions"] = formats.noise(n, steps, 3)
            demo["obs/gripper_qpos"] = formats.noise(n + 9, steps, 2)
            demo["dones"] = np.arange(steps) == steps - 1
    state = ["obs.joint_pos", "obs.gripper_qpos"]
    keys = {f"observation.images.{side}_rgb": [f"obs.{side}.rgb"] for side in ("left", "right")}
    keys |= {"action": ["actions"], "observation.state": state, "dones": ["dones"]}
    return (
        dx.open_dataset(path).resplit(validation=["demo_0"]).label("demo_1", task="lift"),
        keys,
        {"state": state},
    )


def replay_buffer(folder):
    """Pictures of floats, which are encoded."""
    formats.replay_buffer(folder / "b.zarr")
    zarr.open_group(folder / "b.zarr")["data/img"] = np.float32([picture(0, step) for step in range(33)])
    keys = {"action": ["action"], "observation.state": ["state"], "observation.images.img": ["img"]}
    return dx.open_dataset(folder / "b.zarr"), keys, {"cameras": "av1"}


def store(folder):
    """No camera, and states with a final row."""
    formats.store(folder / "store")
    keys = {"observation.state": ["q"], "action": ["u"], "observation.environment_state": ["q", "u"]}
    data = dx.open_dataset(folder / "store").exclude(steps={"e0": [(3, 5)]})
    return data, keys, {"state": "q", "action": "u", "environment_state": ["q", "u"]}


def reordered(_):
    """Whole episodes of copied video, in another order than the source's."""
    return dx.open_dataset(ARM).select(["0", "1", "21"]).resplit(validation=["0"]), ARM_KEYS, {}


def trimmed(_):
    """Copied video that is cut inside its groups of frames, with one camera shifted."""
    data = dx.open_dataset(ARM).select(["1", "3", "11"]).trim({"1": (0, 30), "3": (55, None), "11": (41, 60)})
    return data.exclude(steps={"1": [(7, 20)]}).shift({CAMERA: -3}), ARM_KEYS, {}


def annotated(folder):
    """H.264 with B-frames, language columns and strings, with labelled spans on top."""
    data = dx.open_dataset(write_annotated(folder / "set"))
    data = data.trim({"0": (11, 19), "1": (13, None)}).exclude(steps={"2": [(9, 12)]})
    data = data.label("1", steps=(15, 20), task="wipe", subtask="rest").label("2", operator="b")
    return data, {name: [name] for name in (CAMERA, "action", "observation.state")}, {}


def matrices(_):
    """Rows of several axes, on which LeRobot's delete and split fail, also in what it wrote itself."""
    shapes = {"action": (2,), "state": (3,), "pose": (2, 3)}
    episodes = [{name: formats.noise(n, 6, *shape) for name, shape in shapes.items()} for n in range(2)]
    return (
        dx.from_episodes(episodes),
        {"action": ["action"], "observation.state": ["state"], "pose": ["pose"]},
        {},
    )


EDITABLE = [robomimic, replay_buffer, store, reordered, trimmed, annotated]
SOURCES = [*EDITABLE, matrices]


def write_annotated(root):
    """Three episodes of 30 steps. The subtask changes at step 15, and something is said at step 16."""

    def note(content, style, **more):
        return {
            "role": "assistant",
            "content": content,
            "style": style,
            **more,
            "camera": None,
            "tool_calls": None,
        }

    subtasks = [note("reach", "subtask", timestamp=0.0), note("grasp", "subtask", timestamp=15 / FPS)]
    columns = {
        "observation.state": lambda n, step: [n + 0.5, step / 4],
        "phase": lambda _, step: "early" if step < 14 else "late",
        "language_persistent": lambda *_: [note("tidy up", "task_aug", timestamp=0.0), *subtasks],
        "language_events": lambda _, step: [note(None, None) | {"tool_calls": [SAY]}] * (step == 16),
    }
    video = "libx264", {"g": "8", "bf": "3", "sc_threshold": "0"}
    write_lerobot(root, [30] * 3, columns=columns, video=video, total_episodes=3, total_frames=90)
    declared = {name: {"dtype": "language", "shape": [1]} for name in columns} | {
        "observation.state": {"dtype": "float64", "shape": [2]},
        "phase": {"dtype": "string", "shape": [1]},
    }
    edit_info(root, lambda info: info["features"].update(declared))
    return root


class Export(NamedTuple):
    """``episodes`` has the source's rows under each key, and its ``task`` at each step. ``lossy`` keys are encoded."""

    root: object
    episodes: list
    lossy: set

    def assert_holds(self, number, key, found):
        """An episode's rows are exact, or else each picture is nearer to its own than to its neighbour."""
        expected = self.episodes[number][key]
        found = np.reshape(found, expected.shape)
        if key not in self.lossy:
            return np.testing.assert_array_equal(found, expected.astype(found.dtype), f"{key} of {number}")
        errors = np.abs(found.astype(float)[:, None] - expected[None, :]).mean(axis=(2, 3, 4))
        assert errors.diagonal().max() < 8 and (errors.diagonal() <= errors.min(axis=1) + 0.3).all(), key
        return None


def entries(root):
    if (root / "meta/episodes.jsonl").exists():
        return [json.loads(line) for line in (root / "meta/episodes.jsonl").read_text().splitlines()]
    return pq.read_table(root / "meta/episodes/chunk-000/file-000.parquet").to_pylist()


def export(make, folder, format="lerobot", **more):
    """The expected rows are read from the places that the export names as its origin."""
    data, keys, options = make(folder)
    report = dx.convert(
        data, folder / "out", format=format, dt=data.dt or 0.05, progress=False, **options | more
    )
    places = [
        (own["origin_id"], own["origin_start"], own["origin_start"] + own["length"])
        for own in entries(report.path)
    ]
    samples = dx.Samples(data, {"x": dx.Take(keys["action"][0], 0)}, split=None)
    batch = samples.get_batch(range(len(samples)))
    steps = zip(batch["trajectory_id"], batch["step"].tolist(), strict=True)
    tasks = dict(zip(steps, batch.get("task", [""] * len(samples)), strict=True))
    assert sorted(tasks) == sorted((id, step) for id, *span in places for step in range(*span))

    def rows(id, names, span):
        parts = [data.read(id, name, *span) for name in names]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)

    episodes = [
        {key: rows(id, names, span) for key, names in keys.items()}
        | {"task": [tasks[id, t] for t in range(*span)]}
        for id, *span in places
    ]
    lossy = [problem for problem in report.left_out if "lossy" in problem.reason]
    return Export(
        report.path,
        episodes,
        {key for key, (name, *_) in keys.items() if any(p.place == data.full_name(name) for p in lossy)},
    )
