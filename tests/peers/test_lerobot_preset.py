"""The LeRobot preset against the real LeRobot, on datasets from its own writer. Run by ``make peers``."""

import numpy as np
import pytest
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from torch.utils.data import DataLoader

import dynexplore as dx
from tests.support.data import REPOSITORY, assert_same
from tests.support.lerobot import picture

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


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("lerobot") / "set", np.random.default_rng(0)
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
