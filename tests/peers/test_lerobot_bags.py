"""Recordings, exported and then read by the real LeRobot. Run by ``make peers``."""

import io

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from PIL import Image
from rosbags.highlevel import AnyReader

import dynexplore as dx
from tests.support.bags import SAMPLE_TOPICS, SAMPLES, SECOND, latest

JOINTS = ["shoulder", "elbow", "gripper"]
TOPICS = {key: topic.partition(".")[0] for key, topic in SAMPLE_TOPICS.items() if key != "task"}


def slow_steps(path):
    """The messages of each step whose picture is fresh, as rosbags reads them."""
    with AnyReader([path]) as reader:
        found = [(own.topic, reader.deserialize(raw, own.msgtype)) for own, _, raw in reader.messages()]
    messages = {key: [own for topic, own in found if topic == TOPICS[key]] for key in TOPICS}
    times = {
        key: [own.header.stamp.sec * SECOND + own.header.stamp.nanosec for own in messages[key]]
        for key in TOPICS
    }
    start, end = max(own[0] for own in times.values()), min(own[-1] for own in times.values())
    for step in (start + round(n * SECOND / 30) for n in range((end - start) * 30 // SECOND + 1)):
        taken = {key: latest(own, step) for key, own in times.items()}
        if all(step - times[key][n] <= 2.5 * np.median(np.diff(times[key])) for key, n in taken.items()):
            yield {key: messages[key][n] for key, n in taken.items()}


def test_lerobot_loads_the_notebooks_export_with_the_values_of_the_messages(tmp_path):
    dx.convert(
        dx.open_dataset(SAMPLES, dt=1 / 30, topics=SAMPLE_TOPICS), tmp_path / "picks", format="lerobot"
    )
    theirs = LeRobotDataset("local/picks", tmp_path / "picks")
    expected = [step for path in sorted(SAMPLES.iterdir()) for step in slow_steps(path)]
    assert (theirs.fps, theirs.num_episodes, len(theirs)) == (30, 5, len(expected))
    assert (
        theirs.meta.video_keys == ["observation.images.top"] and theirs.features["action"]["names"] == JOINTS
    )
    pictures = [np.asarray(Image.open(io.BytesIO(step["observation.images.top"].data))) for step in expected]
    for index, step in enumerate(expected):
        item = theirs[index]
        assert item["task"] == "pick up the red block"
        for key in ("action", "observation.state"):
            by_name = dict(zip(step[key].name, step[key].position, strict=True))
            np.testing.assert_allclose(item[key], [by_name[joint] for joint in JOINTS], rtol=1e-6)
        # The video is lossy, so the frame need only be near its own picture, and nearer than to those around it.
        found = 255 * item["observation.images.top"].permute(1, 2, 0).numpy()
        own, *others = (
            np.square(found - pictures[(index + away) % len(pictures)]).mean() for away in (0, -5, 5)
        )
        assert own < min(100, *others) + 10  # At rest, they are alike.
