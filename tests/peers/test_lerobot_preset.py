"""The LeRobot preset against the real LeRobot, on datasets from its own writer. Run by ``make peers``."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from lerobot.datasets import EpisodeAwareSampler
from lerobot.datasets.factory import resolve_delta_timestamps
from lerobot.datasets.language import language_feature_info
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.policies import make_policy, make_policy_config, make_pre_post_processors
from lerobot.utils.collate import lerobot_collate_fn
from torch.utils.data import DataLoader

import dynexplore as dx
from tests.support.data import REPOSITORY, assert_same
from tests.support.lerobot import on_a_thread, picture

TOP, WRIST = "observation.images.top", "observation.images.wrist"
FEATURES = {
    TOP: {"dtype": "video", "shape": (64, 96, 3), "names": ["height", "width", "channels"]},
    WRIST: {"dtype": "image", "shape": (64, 96, 3), "names": ["height", "width", "channels"]},
    "observation.state": {"dtype": "float64", "shape": (3,), "names": None},
    "observation.pose": {"dtype": "float32", "shape": (2, 2), "names": None},
    "action": {"dtype": "float32", "shape": (2,), "names": ["pan", "lift"]},
    "gear": {"dtype": "int32", "shape": (1,), "names": None},
    "next.done": {"dtype": "bool", "shape": (1,), "names": None},
}


def write(root):
    random = np.random.default_rng(0)
    dataset = LeRobotDataset.create("local/set", 10, FEATURES, root=root)
    for episode, steps in enumerate([9, 4, 12]):
        for step in range(steps):
            numbers = {
                name: (9 * random.random(form["shape"]) - 4).astype(form["dtype"])
                for name, form in FEATURES.items()
                if name not in (TOP, WRIST)
            }
            frames = {TOP: picture(episode, step), WRIST: picture(step, episode)}
            dataset.add_frame({**numbers, **frames, "task": f"task {episode % 2 + step // 6}"})
        dataset.save_episode()
    dataset.finalize()
    return root


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return on_a_thread(write, tmp_path_factory.mktemp("lerobot") / "set")


@pytest.mark.parametrize("return_uint8", [False, True])
@pytest.mark.parametrize(
    "times",
    [
        None,
        {
            TOP: [-0.1, 0],
            WRIST: [-0.2, 0],
            "observation.state": [-0.1, 0],
            "action": [t / 10 for t in range(16)],
        },
        {TOP: [0.3], WRIST: [0], "gear": [0.2, -0.5, 0], "observation.pose": [0], "next.done": [0, 0.1]},
    ],
)
def test_every_item_and_a_batch_equal_lerobots(root, times, return_uint8):
    theirs = LeRobotDataset("local/set", root, delta_timestamps=times, return_uint8=return_uint8)
    ours = dx.presets.lerobot(root, times, return_uint8=return_uint8, split=None)
    assert len(ours) == len(theirs) == 25
    for index in range(len(theirs)):
        assert_same(ours[index], theirs[index])
    assert_same(next(iter(ours.loader(8, shuffle=False))), next(iter(DataLoader(theirs, 8))))


def test_the_sample_with_cameras_loads_in_lerobot_with_equal_values():
    root, times = REPOSITORY / "data_samples/arm", {TOP: [-0.2, 0], "action": [0, 0.2]}
    theirs, ours = (
        LeRobotDataset("local/arm", root, delta_timestamps=times),
        dx.presets.lerobot(root, times, split=None),
    )
    assert len(ours) == len(theirs)
    for index in range(0, len(theirs), 37):
        assert_same(ours[index], theirs[index])


def test_meta_says_what_lerobots_does(root):
    theirs, ours = LeRobotDataset("local/set", root), dx.presets.lerobot(root, split=None)
    for name in (
        "fps",
        "num_frames",
        "num_episodes",
        "episodes",
        "absolute_to_relative_idx",
        "image_transforms",
    ):
        assert getattr(ours, name) == getattr(theirs, name), name
    members = ["features", "names", "shapes", "fps", "robot_type", "has_language_columns"]
    members += [f"{kind}_keys" for kind in ("camera", "image", "video", "depth")]
    for name in [*members, "total_episodes", "total_frames", "total_tasks"]:
        assert getattr(ours.meta, name) == getattr(theirs.meta, name), name
    assert ours.meta.tasks["task_index"].to_dict() == theirs.meta.tasks["task_index"].to_dict()
    for name in ("episode_index", "length", "dataset_from_index", "dataset_to_index"):
        assert ours.meta.episodes[name] == list(theirs.meta.episodes[name])
    for key in ("action", "observation.state", "gear", TOP, WRIST):
        for name in ("min", "max", "mean") if key not in (TOP, WRIST) else ("mean",):
            found, expected = (own.meta.stats[key][name] for own in (ours, theirs))
            np.testing.assert_allclose(
                found, expected, atol=0.02 if key in (TOP, WRIST) else 1e-5, strict=False
            )
            assert found.shape == expected.shape


def test_a_script_of_lerobots_kind_trains_on_cleaned_data_with_one_line_changed():
    data = (
        dx.open_dataset(REPOSITORY / "data_samples/arm").select(["0", "1"]).exclude(steps={"0": [(10, 20)]})
    )
    config = make_policy_config(
        "act",
        device="cpu",
        chunk_size=4,
        n_action_steps=4,
        dim_model=16,
        dim_feedforward=16,
        pretrained_backbone_weights=None,
    )
    dataset = dx.presets.lerobot(
        data, resolve_delta_timestamps(config, dx.presets.lerobot(data).meta), size=(32, 32)
    )
    policy = make_policy(config, ds_meta=dataset.meta)
    before, _ = make_pre_post_processors(config, dataset_stats=dataset.meta.stats)
    ends = (dataset.meta.episodes[f"dataset_{end}_index"] for end in ("from", "to"))
    sampler = EpisodeAwareSampler(*ends, episode_indices_to_use=dataset.episodes, drop_n_last_frames=3)
    batch = next(iter(DataLoader(dataset, len(dataset), sampler=sampler)))
    assert len(batch["action"]) == len(dataset) - 3 * 3 and not batch["action_is_pad"].any()
    batch = before(batch)
    assert abs(batch["observation.state"].mean()) < 0.2 and policy(batch)[0].isfinite()


def test_columns_of_text_and_language_equal_lerobots(tmp_path):
    features = {"action": FEATURES["action"], "note": {"dtype": "string", "shape": (1,), "names": None}}
    dataset = LeRobotDataset.create("local/said", 10, features, root=tmp_path / "said", use_videos=False)
    for step in range(6):
        dataset.add_frame({"action": np.zeros(2, "f4"), "note": f"note {step // 4}", "task": "tidy"})
    dataset.save_episode()
    dataset.finalize()
    row = {"role": "assistant", "camera": None, "tool_calls": None}
    subtasks = [
        row | {"content": text, "style": "subtask", "timestamp": at}
        for text, at in (("reach", 0.0), ("place", 0.5))
    ]
    events = [[row | {"content": "careful", "style": "interjection"}] * (step == 2) for step in range(6)]
    table = pq.read_table(path := next(dataset.root.glob("data/*/*"))).replace_schema_metadata(None)
    table = table.append_column("language_persistent", pa.array([subtasks] * 6))
    pq.write_table(table.append_column("language_events", pa.array(events)), path)
    info = json.loads((path := dataset.root / "meta/info.json").read_text())
    path.write_text(json.dumps(info | {"features": info["features"] | language_feature_info()}))

    theirs, ours = LeRobotDataset("local/said", dataset.root), dx.presets.lerobot(dataset.root)
    expected = next(iter(DataLoader(theirs, 6, collate_fn=lerobot_collate_fn)))
    assert ours.meta.features == theirs.meta.features
    for loader in (ours.loader(6, shuffle=False), DataLoader(ours, 6, collate_fn=lerobot_collate_fn)):
        assert (batch := next(iter(loader))).keys() == expected.keys()
        for key in ("note", "language_persistent", "language_events"):
            assert batch[key] == expected[key]
