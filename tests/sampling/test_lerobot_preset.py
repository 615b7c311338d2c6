"""What ``presets.lerobot`` has beyond items of numbers. tests/peers compares it with the real LeRobot."""

import pickle

import numpy as np
import pytest
import torch

import dynexplore as dx
from tests.support.data import ARM, assert_same

CAMERA = "observation.images.front"


def episode(number, steps):
    values = 100.0 * number + np.arange(steps)[:, None]
    return {
        "u": values * [1, -1],
        "hand": values,
        "arm": values + np.array([0.25, 0.5]),
        "front": np.full((steps, 16, 20, 3), 51.0 * (number + 1), "f4"),
    }


@pytest.fixture
def data():
    data = dx.from_episodes({id: episode(n, 6) for n, id in enumerate("abcd")}, dt=0.1)
    data = data.resplit(validation=["d"]).exclude(["b"], steps={"c": [(2, 4)]})
    return data.label("a", task="lift").label("c", task="lift").label("c", steps=(5, 6), task="drop")


def named(data, times=None, **options):
    return dx.presets.lerobot(data, times, state=["hand", "arm"], action="u", **options)


def test_named_fields_are_joined_under_lerobots_keys_and_float_pictures_run_to_1(data):
    item = named(data, {"action": [0, 0.1], CAMERA: [-0.1, 0]})[7]
    expected = {
        "observation.state": torch.tensor([201, 201.25, 201.5]),
        "action": torch.tensor([[201.0, -201]] * 2),
        "action_is_pad": torch.tensor([False, True]),
        CAMERA: torch.full((2, 3, 16, 20), 153.0) / 255,
        f"{CAMERA}_is_pad": torch.tensor([False, False]),
        "task": "lift",
    }
    assert_same(item, expected)
    with pytest.raises(KeyError, match=r"'hand', which is only a part of a key.*observation\.state"):
        named(data, {"hand": [0]})


def test_meta_describes_the_cleaned_train_split(data):
    samples = pickle.loads(pickle.dumps(named(data, size=(8, 10))))
    meta, kept = samples.meta, np.r_[0:6, 200, 201, 204, 205]
    assert meta.shapes == {"observation.state": (3,), "action": (2,), CAMERA: (8, 10, 3)}
    assert (meta.camera_keys, meta.depth_keys, meta.fps, meta.has_language_columns) == (
        [CAMERA],
        [],
        10,
        False,
    )
    assert (samples.num_frames, samples.num_episodes, meta.total_frames) == (10, 3, 10)
    assert meta.episodes["dataset_from_index"] == [0, 6, 8] and meta.episodes["dataset_to_index"] == [
        6,
        8,
        10,
    ]
    assert [meta.episodes[2][name] for name in ("origin_id", "origin_start", "tasks")] == [
        "c",
        4,
        ["lift", "drop"],
    ]
    assert set(meta.tasks.index) == {"lift", "drop"}
    assert samples.select([6, 7]).meta.episodes["length"] == [2]
    for own in (meta, named(data, split="validation").meta):
        for name, oracle in {"mean": np.mean, "std": np.std, "max": np.max, "q50": np.median}.items():
            np.testing.assert_allclose(own.stats["observation.state"][name][0], oracle(kept))
        np.testing.assert_allclose(
            own.stats[CAMERA]["mean"], np.full((3, 1, 1), 0.6 * 0.2 + 0.4 * 0.6), rtol=1e-5
        )
    assert named(data, split=None).meta.stats["action"]["max"][0] == 305


def test_labelled_subtasks_come_as_rows_of_language_in_every_split(data):
    data = data.label("c", steps=(4, 6), subtask="reach")
    samples = named(data)
    batch = next(iter(samples.loader(10, shuffle=False, device="cpu")))
    [row] = batch["language_persistent"][8]
    assert (row["style"], row["content"], row["timestamp"]) == ("subtask", "reach", batch["timestamp"][8])
    assert batch["language_persistent"][0] == [] and batch["language_events"] == [[]] * 10
    assert (
        samples.meta.has_language_columns and named(data, split="validation")[0]["language_persistent"] == []
    )


def test_image_transforms_get_each_sample_of_each_camera_before_the_transform(data):
    def rows(pictures):
        assert pictures.shape == (3, 16, 20)
        return pictures[:, :4]

    samples = named(data, image_transforms=rows, transform=lambda batch: batch[CAMERA])
    assert next(iter(samples.loader(5))).shape == (5, 3, 4, 20) and samples[0].shape == (3, 4, 20)


def test_a_corrected_task_has_its_own_number():
    samples = dx.presets.lerobot(dx.open_dataset(ARM).label("1", task="wave"), split=None, cache=None)
    items = [samples[samples.index_of(id, 0)] for id in "01"]
    assert items[1]["task"] == "wave"
    assert [samples.meta.tasks.index[int(item["task_index"])] for item in items] == [
        item["task"] for item in items
    ]
