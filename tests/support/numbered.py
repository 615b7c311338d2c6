"""Cameras whose every frame shows its own number, in bars that no codec can blur."""

from unittest import mock

import numpy as np

from tests.support import lerobot

BITS, FRAMES_PER_EPISODE = 12, 1000
AV1 = "libsvtav1", {"g": "2", "crf": "30", "preset": "12"}
H264_IN_LONG_GROUPS = "libx264", {"g": "250", "bf": "3", "sc_threshold": "0", "x264-params": "b-adapt=0"}


def numbered(episode, step):
    bits = (FRAMES_PER_EPISODE * episode + step) >> np.arange(BITS) & 1
    return np.broadcast_to((255 * bits).astype(np.uint8).repeat(8)[:, None], (64, 8 * BITS, 3)).copy()


def number_in(pixels):
    """The episode and the step that a picture of any size shows."""
    middles = ((np.arange(BITS) + 0.5) * pixels.shape[1] / BITS).astype(int)
    bits = pixels[len(pixels) // 2, middles].mean(axis=1) > 128
    return divmod(int(bits @ (1 << np.arange(BITS))), FRAMES_PER_EPISODE)


def write_numbered(root, lengths, video):
    """A LeRobot dataset with all episodes in one video, and a second camera that is stored as arrays."""
    with mock.patch.object(lerobot, "picture", numbered):
        return lerobot.write_lerobot(root, lengths, video=video)
