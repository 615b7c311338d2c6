"""Make the sample recordings: ``python data_samples/make_bags.py FOLDER``. Needs the ``bags`` extra.

They are ROS 2 folders of a simulated two-joint arm that follows its leader to a block. Each topic has its own rate,
jitter and delay. In one recording the camera drops out, and in another the follower lists its joints in reverse.
"""

import io
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

RECORDINGS, SECONDS, START = 4, 4, 1_700_000_000
HEIGHT, WIDTH = 96, 128
JOINTS = ["shoulder", "elbow", "gripper"]
DROPOUTS = {2: (1.5, 2.1)}  # The seconds between which the camera sends nothing.
REVERSED = 1
LAG = 0.06  # Seconds by which the follower is behind its leader.

STORE = get_typestore(Stores.ROS2_JAZZY)
JOINT_STATE, PICTURE, TEXT = (
    "sensor_msgs/msg/JointState",
    "sensor_msgs/msg/CompressedImage",
    "std_msgs/msg/String",
)
# Each topic's type, its rate, and the seconds that a message takes to reach the recorder.
TOPICS = {
    "/leader/joint_states": (JOINT_STATE, 50, 0.001),
    "/follower/joint_states": (JOINT_STATE, 100, 0.002),
    "/top/image_raw/compressed": (PICTURE, 30, 0.02),
}


def angles_at(time: float, home: np.ndarray, goal: np.ndarray) -> np.ndarray:
    share = np.clip(time / SECONDS, 0, 1)
    return home + (goal - home) * (1 - np.cos(np.pi * share)) / 2 + 0.05 * np.sin([3, 4, 2] * np.array(time))


def points_of(angles: np.ndarray) -> list[tuple[float, float]]:
    """The pixels of the base, the elbow and the hand."""
    headings = np.cumsum(angles[:2])
    links = 38 * np.c_[np.cos(headings), -np.sin(headings)]
    return [tuple(point) for point in np.cumsum([[0.35 * WIDTH, HEIGHT - 10], *links], axis=0)]


def jpeg(angles: np.ndarray, goal: np.ndarray) -> np.ndarray:
    image = Image.new("RGB", (WIDTH, HEIGHT), (225, 220, 205))
    pen, (x, y), points = ImageDraw.Draw(image), points_of(goal)[-1], points_of(angles)
    pen.rectangle((x - 5, y - 5, x + 5, y + 5), (205, 60, 50))
    pen.line(points, (60, 70, 90), 6, "curve")
    pen.circle(points[-1], 3 + 4 * angles[2], outline=(30, 30, 30), width=2)
    image.save(file := io.BytesIO(), "jpeg", quality=70)
    return np.frombuffer(file.getvalue(), np.uint8)


def nanoseconds(time: float) -> int:
    return START * 10**9 + round(time * 1e9)


def messages(number: int) -> list[tuple[int, str, object]]:
    """Each with the time at which it is logged, and its topic."""
    random, types, began = np.random.default_rng(number), STORE.types, 60 * number
    home, goal = np.array([[2.2, -1.2, 1], [0.9, -0.7, 0.1]]) + random.uniform(-0.3, 0.3, (2, 3)) * [
        1,
        1,
        0.2,
    ]
    found = [(nanoseconds(began), "/task", types[TEXT]("pick up the red block"))]
    for topic, (type, rate, delay) in TOPICS.items():
        for time in (
            np.arange(SECONDS * rate) + random.uniform() + random.normal(0, 0.02, SECONDS * rate)
        ) / rate:
            stamp = types["builtin_interfaces/msg/Time"](*divmod(nanoseconds(began + time), 10**9))
            header = types["std_msgs/msg/Header"](stamp, "base")
            angles = angles_at(time if "leader" in topic else time - LAG, home, goal)
            if type == JOINT_STATE:
                order = slice(None, None, -1 if number == REVERSED and "follower" in topic else 1)
                message = types[type](header, JOINTS[order], angles[order].copy(), np.empty(0), np.empty(0))
            elif number in DROPOUTS and DROPOUTS[number][0] < time < DROPOUTS[number][1]:
                continue
            else:
                message = types[type](header, "rgb8; jpeg compressed bgr8", jpeg(angles, goal))
            found.append((nanoseconds(began + time + delay * random.uniform(0.8, 1.4)), topic, message))
    return sorted(found, key=lambda entry: entry[0])


def make(root: Path) -> None:
    types = {topic: own[0] for topic, own in TOPICS.items()} | {"/task": TEXT}
    for number in range(RECORDINGS):
        writer = Writer(root / f"pick_{number}", version=9, storage_plugin=StoragePlugin.MCAP)
        writer.set_compression(CompressionMode.STORAGE, CompressionFormat.ZSTD)
        with writer:
            connections = {
                topic: writer.add_connection(topic, types[topic], typestore=STORE) for topic in types
            }
            for logged, topic, message in messages(number):
                writer.write(connections[topic], logged, STORE.serialize_cdr(message, types[topic]))


if __name__ == "__main__":
    make(Path(sys.argv[1]) / "bags")
