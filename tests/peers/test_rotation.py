"""A video's rotation tag, against torchcodec."""

import numpy as np
import pytest
from torchcodec.decoders import VideoDecoder

import dynexplore as dx
from tests.support.lerobot import CAMERA, write_lerobot
from tests.support.rotation import tag_rotation


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_frames_are_turned_as_torchcodec_turns_them(tmp_path, degrees):
    [path] = write_lerobot(tmp_path, [9]).rglob("*.mp4")
    tag_rotation(path, degrees)
    theirs = VideoDecoder(path, dimension_order="NHWC")[:].numpy()
    ours = dx.open_dataset(tmp_path).read("0", CAMERA)
    assert ours.shape == theirs.shape and np.abs(ours.astype(int) - theirs).mean() < 1
