"""Exports, read by the real LeRobot. Run by ``make peers``."""

import numpy as np
import pytest
from lerobot.datasets.lerobot_dataset import LeRobotDataset

from tests.support import exports


@pytest.mark.parametrize("make", exports.SOURCES)
def test_lerobot_loads_an_export_with_the_sources_values(tmp_path, make):
    root, expected = exports.export(make, tmp_path)
    theirs = LeRobotDataset("local/out", root)
    items = [theirs[index] for index in range(len(theirs))]
    assert (
        all(isinstance(item["task"], str) for item in items) and theirs.meta.stats.keys() >= expected.keys()
    )
    for key, values in expected.items():
        found = np.stack([item[key] for item in items])
        found = np.rint(255 * np.moveaxis(found, 1, 3)) if key in theirs.meta.camera_keys else found
        np.testing.assert_array_equal(found.reshape(values.shape), values)
