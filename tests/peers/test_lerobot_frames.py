"""Video frames against the real LeRobot's. Run by ``make peers``."""

import numpy as np
import pytest
from lerobot.datasets.dataset_tools import merge_datasets
from lerobot.datasets.lerobot_dataset import LeRobotDataset

import dynexplore as dx
from tests.support.lerobot import CAMERA, on_a_thread, picture, write_video

LENGTHS = [7, 3, 9]


def write(root, feature, frame):
    features = {CAMERA: {"dtype": "video", "names": ["height", "width", "channels"], **feature}}
    dataset = LeRobotDataset.create("local/set", 10, features, root=root)
    for episode, steps in enumerate(LENGTHS):
        for step in range(steps):
            dataset.add_frame({CAMERA: frame(episode, step), "task": "look"})
        dataset.save_episode()
    dataset.finalize()
    [video] = root.rglob("*.mp4")  # All episodes share it.
    return video


def both(root, backend):
    theirs = LeRobotDataset("local/set", root, return_uint8=True, video_backend=backend)
    ours = dx.presets.lerobot(root, return_uint8=True)
    assert len(ours) == len(theirs) == sum(LENGTHS)
    return (np.stack([dataset[index][CAMERA] for index in range(len(ours))]) for dataset in (ours, theirs))


@pytest.mark.parametrize("backend", ["torchcodec", "pyav"])
@pytest.mark.parametrize("is_faster", [False, True])
def test_a_shared_video_and_one_faster_than_its_rows(tmp_path, is_faster, backend):
    video = on_a_thread(write, tmp_path / "set", {"shape": (64, 96, 3)}, picture)
    if is_faster:
        write_video(video, [picture(0, number) for number in range(3 * sum(LENGTHS))], rate=30)
    np.testing.assert_array_equal(*both(tmp_path / "set", backend), strict=True)


@pytest.mark.parametrize(("dtype", "far"), [("float32", 10), ("uint16", 10_000)])
def test_depth_in_metres_and_in_millimetres(tmp_path, dtype, far):
    def depth(episode, step):
        return np.random.default_rng([episode, step]).uniform(0, far, (64, 96, 1)).astype(dtype)

    write(tmp_path / "set", {"shape": (64, 96, 1), "info": {"is_depth_map": True}}, depth)
    ours, theirs = both(tmp_path / "set", "pyav")
    assert len(np.unique(theirs)) > 4000
    np.testing.assert_array_equal(ours, theirs, strict=True)


def test_exported_depth_keeps_its_values_unit_and_statistics_and_merges_with_its_source(tmp_path):
    def depth(episode, step):
        return np.random.default_rng([episode, step]).uniform(0.5, 3, (64, 96, 1)).astype("f4")

    write(tmp_path / "set", {"shape": (64, 96, 1), "info": {"is_depth_map": True}}, depth)
    dx.convert(
        dx.open_dataset(tmp_path / "set").select(["2", "0", "1"]).trim({"0": (1, 3), "1": (2, 3)}),
        tmp_path / "out",
        format="lerobot",
    )
    own, ours = (LeRobotDataset("local/set", tmp_path / name) for name in ("set", "out"))
    merged = merge_datasets([own, ours, own], "local/merged", tmp_path / "merged")
    for index, origin in enumerate([*range(10, 19), 1, 2, 9, *range(19)]):
        np.testing.assert_array_equal(merged[len(own) + index][CAMERA], own[origin][CAMERA])
    for name in ("mean", "std"):
        np.testing.assert_allclose(ours.meta.stats[CAMERA][name], own.meta.stats[CAMERA][name], rtol=0.01)
