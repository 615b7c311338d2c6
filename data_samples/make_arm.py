"""Make the sample with cameras: ``python data_samples/make_arm.py FOLDER``, in LeRobot's environment.

A two-joint arm is teleoperated to a red or a blue block. The usual faults of such data are planted in it.
"""

import json
import sys
from pathlib import Path

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from PIL import Image, ImageDraw

FPS, EPISODES, HELD_OUT = 15, 24, 4
HEIGHT, WIDTH = 96, 128
LINK = 0.5  # The length of each of the two links, in metres.
JOINTS = ["shoulder", "elbow", "gripper"]
COLOURS = {"red": (205, 60, 50), "blue": (50, 100, 205)}

IDLE_STARTS = {3: 25, 11: 40}  # The steps before the operator begins.
LAGS = {7: 5}  # The steps by which the arm follows its commands. Elsewhere it is 1.
FROZEN = 14  # Its wrist camera stops a third of the way in.
COPIES = {22: 5}  # A validation episode that was recorded for training too.


def joints_at(angles: np.ndarray) -> np.ndarray:
    """The base, the elbow and the hand."""
    headings = np.cumsum(angles[:2])
    return np.cumsum([[0, 0], *(LINK * np.c_[np.cos(headings), np.sin(headings)])], axis=0)


def view(angles: np.ndarray, blocks: dict[str, np.ndarray], centre: np.ndarray, metres: float) -> np.ndarray:
    """The table from above, ``metres`` wide. It is drawn large and shrunk, for smooth edges."""
    image, scale = Image.new("RGB", (4 * WIDTH, 4 * HEIGHT), (226, 219, 205)), 4 * WIDTH / metres
    draw = ImageDraw.Draw(image)

    def pixels(points: np.ndarray) -> list[float]:
        return ((points - centre) * [scale, -scale] + [2 * WIDTH, 2 * HEIGHT]).ravel().tolist()

    for line in np.arange(-1.5, 1.6, 0.25):
        for ends in ([[line, -2], [line, 2]], [[-2, line], [2, line]]):
            draw.line(pixels(np.array(ends)), (200, 192, 176), 3)
    for colour, place in blocks.items():
        draw.rectangle(pixels(place + np.array([[-0.05, 0.05], [0.05, -0.05]])), COLOURS[colour])
    joints = joints_at(angles)
    draw.line(pixels(joints), (70, 74, 82), round(0.06 * scale), "curve")
    opening = (0.04 + 0.06 * angles[2]) * np.array([[-1, 1], [1, -1]])
    draw.ellipse(pixels(joints[-1] + opening), outline=(235, 160, 20), width=round(0.02 * scale))
    return np.asarray(image.reduce(4))


def episode(number: int) -> list[dict]:
    random = np.random.default_rng(COPIES.get(number, number))
    goals = {
        colour: random.uniform([0.2 + side, 0.5], [0.9 + side, 1.4]) for side, colour in enumerate(COLOURS)
    }
    blocks = {colour: joints_at(goal)[-1] for colour, goal in goals.items()}
    colour, start = random.choice(list(COLOURS)), random.uniform([0.3, 1.9], [0.9, 2.4])
    reach = np.linspace(0, 1, random.integers(40, 60))[:, None]
    path = start + (3 * reach**2 - 2 * reach**3) * (goals[colour] - start)
    path += 0.12 * np.sin(np.pi * reach) * np.sin(random.uniform(6, 12, 2) * reach)
    moving = np.c_[np.r_[path, path[[-1] * 10]], np.r_[np.ones(len(path)), np.linspace(0.9, 0, 10)]]
    actions = np.r_[moving[[0] * IDLE_STARTS.get(number, 2)], moving]
    states = actions[np.maximum(np.arange(len(actions)) - LAGS.get(number, 1), 0)]
    frames = []
    for step, (state, action) in enumerate(zip(states, actions, strict=True)):
        seen = states[min(step, len(states) // 3)] if number == FROZEN else state
        frames.append(
            {
                "observation.images.top": view(state, blocks, np.array([-0.1, 0.5]), 2.0),
                "observation.images.wrist": view(seen, blocks, joints_at(seen)[-1], 0.7),
                "observation.state": (state + random.normal(0, 0.001, 3)).astype(np.float32),
                "action": (action + random.normal(0, 0.0003, 3)).astype(np.float32),
                "task": f"grasp the {colour} block",
            }
        )
    return frames


def arm(root: Path) -> None:
    camera = {"dtype": "video", "shape": (HEIGHT, WIDTH, 3), "names": ["height", "width", "channels"]}
    angles = {"dtype": "float32", "shape": (3,), "names": JOINTS}
    features = {
        "observation.images.top": camera,
        "observation.images.wrist": camera,
        "observation.state": angles,
        "action": angles,
    }
    dataset = LeRobotDataset.create("local/arm", FPS, features, root=root, robot_type="planar_arm")
    for number in range(EPISODES):
        for frame in episode(number):
            dataset.add_frame(frame)
        dataset.save_episode()
    dataset.finalize()
    info = json.loads((root / "meta/info.json").read_text())
    info["splits"] = {"train": f"0:{EPISODES - HELD_OUT}", "validation": f"{EPISODES - HELD_OUT}:{EPISODES}"}
    (root / "meta/info.json").write_text(json.dumps(info, indent=4) + "\n")


if __name__ == "__main__":
    arm(Path(sys.argv[1]) / "arm")
