"""Pictures that are stored as a file for each row."""

import numpy as np

import dynexplore as dx
from tests.support.bags import encoded
from tests.support.formats import write_hdf5


def test_undoing_opencvs_order_of_colours_leaves_alpha_last(tmp_path):
    frames = np.random.default_rng(0).integers(256, size=(3, 16, 16, 4), dtype=np.uint8)
    # OpenCV takes the channels for blue, green, red and alpha.
    files = [encoded(frame[..., [2, 1, 0, 3]]).ljust(2000, b"\0") for frame in frames]
    arrays = {
        "observations/qpos": np.zeros((3, 14)),
        "observations/images/top": np.stack([np.frombuffer(file, np.uint8) for file in files]),
    }
    data = dx.open_dataset(write_hdf5(tmp_path / "episode_0.hdf5", arrays))
    np.testing.assert_array_equal(data.read("episode_0", "observations.images.top"), frames)
