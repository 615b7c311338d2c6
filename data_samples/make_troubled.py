"""Make the sample with faults of recording: ``python data_samples/make_troubled.py FOLDER``.

A gripper above a table puts the red or the blue block into a bowl. Each fault below trains without an error.
"""

import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import dynexplore as dx

FPS, EPISODES, HELD_OUT = 15, 48, 6
HEIGHT, WIDTH = 72, 96
TOP, WRIST, STATE, TURN = (
    f"observation.{name}" for name in ("images.top", "images.wrist", "state", "orientation")
)
NAMES = {STATE: ["x", "y", "gripper"], "action": ["x", "y", "gripper"], TURN: ["qx", "qy", "qz", "qw"]}
COLOURS = {"red": (205, 60, 50), "blue": (50, 100, 205)}
HOME, BOWL = np.array([0, -0.25]), np.array([0, 0.22])

SWAPPED, RECALIBRATED, LATE = range(4, 7), range(20, 24), range(30, 38)
INVERTED, UNNAMED = (12, 13), (17, 18)
TRIPLED, FLIPPED, DARK, MISLABELLED = 9, 10, 25, 27
COPIES = {44: 2}  # A validation episode that is a training one with noise.
STYLES = {1: "shaky", 15: "hesitant", 40: "lost"}
DELAY = 6


def commands(random: np.random.Generator, block: np.ndarray, style: str | None) -> np.ndarray:
    """x, y and the gripper's opening, as an operator would give them: leg by leg, and never quite straight."""
    bowl = BOWL + random.normal(0, 0.01, 2) + (style == "lost") * np.array([0.3, 0])
    stops = [[*HOME, 1], [*block, 1], [*block, 0], [*bowl, 0], [*bowl, 1], [*bowl - [0, 0.12], 1]]
    legs = [np.array(stops[:1] * 2)]
    for start, end, steps in zip(stops, stops[1:], (26, 7, 28, 7, 14), strict=False):
        share = np.linspace(0, 1, round(steps * random.uniform(0.8, 1.25)))[1:, None]
        sway = np.sin(np.pi * share) ** 2 * np.sin(random.uniform(4, 14, 3) * share + random.uniform(0, 6, 3))
        legs.append(
            start + (3 - 2 * share) * share**2 * np.subtract(end, start) + sway * [1, 1, 0] * steps / 900
        )
    path = np.concatenate(legs)
    if style == "hesitant":
        path = np.insert(path, 45, path[[45] * 30], axis=0)
    return path + random.normal(0, 0.008 if style == "shaky" else 0.0002, path.shape) * [1, 1, 0]


def view(state: np.ndarray, blocks: dict[str, np.ndarray], centre: np.ndarray, metres: float) -> np.ndarray:
    """The table from above, ``metres`` wide. It is drawn large and shrunk, for smooth edges."""
    image, scale = Image.new("RGB", (3 * WIDTH, 3 * HEIGHT), (206, 170, 122)), 3 * WIDTH / metres
    pen, hand, middle = ImageDraw.Draw(image), state[:2], np.array(image.size) / 2

    def box(place: np.ndarray, *halves: float) -> list[float]:
        at = (place - centre) * [scale, -scale] + middle
        return [*(at - np.multiply(halves, scale)), *(at + np.multiply(halves, scale))]

    for plank in np.arange(-0.6, 0.7, 0.2):
        pen.rectangle(box(np.array([plank, 0]), 0.05, 1), (188, 150, 104))
    pen.ellipse(box(BOWL, 0.07, 0.07), (240, 240, 235), (120, 120, 120), 3)
    for colour, place in blocks.items():
        pen.rectangle(box(place, 0.025, 0.025), COLOURS[colour])
    pen.rectangle(box(hand - [0, 0.54], 0.018, 0.5), (70, 74, 82))
    pen.rectangle(box(hand - [0, 0.04], 0.07, 0.01), (70, 74, 82))
    for side in (-1, 1):
        pen.rectangle(box(hand + np.array([side * (0.033 + 0.03 * state[2]), 0]), 0.008, 0.04), (30, 30, 30))
    return np.asarray(image.reduce(3))


def demonstration(seed: int, style: str | None = None) -> dict:
    """An episode that is recorded soundly."""
    random = np.random.default_rng(seed)
    blocks = {
        c: random.uniform([x, -0.1], [x + 0.2, 0.12]) for c, x in zip(COLOURS, (-0.35, 0.15), strict=True)
    }
    colour = list(COLOURS)[seed % 2]
    action = commands(random, blocks[colour], style)
    states, tops, wrists = [action[0]], [], []
    for command in action:
        state = states[-1]
        if state[2] < 0.2:
            blocks[colour] = state[:2]
        tops.append(view(state, blocks, np.zeros(2), 0.95))
        wrists.append(view(state, blocks, state[:2] + np.array([0, 0.04]), 0.36))
        states.append(state + 0.7 * (command - state))
    state = np.array(states[:-1]) + random.normal(0, 0.0002, action.shape)
    yaw = -np.arctan2(state[:, 0], state[:, 1] + 0.8)
    turn = np.c_[0 * yaw, 0 * yaw, np.sin(yaw / 2), np.cos(yaw / 2)]
    numbers = {STATE: state, TURN: turn, "action": action}
    return {
        **{name: rows.astype(np.float32) for name, rows in numbers.items()},
        TOP: np.array(tops),
        WRIST: np.array(wrists),
        "task": f"put the {colour} block in the bowl",
    }


def troubled(number: int) -> dict:
    episode = demonstration(COPIES.get(number, number), STYLES.get(number))
    steps, state = np.arange(len(episode[STATE])), episode[STATE]
    if number in SWAPPED:
        episode[TOP], episode[WRIST] = episode[WRIST], episode[TOP]
    if number in RECALIBRATED:
        state[:, 1] += 0.15
    if number in LATE:
        episode[TOP] = episode[TOP][np.maximum(steps - DELAY, 0)]
    if number in INVERTED:
        state[:, 2] = 1 - state[:, 2]
    if number in UNNAMED:
        episode["task"] = "TODO"
    if number in COPIES:
        for name in (STATE, "action"):
            episode[name] += np.random.default_rng(len(name)).normal(0, 0.001, state.shape).astype(np.float32)
    if number == TRIPLED:
        episode[WRIST] = episode[WRIST][steps // 3 * 3]
    if number == FLIPPED:
        episode[TURN][40:] *= -1
    if number == DARK:
        episode[TOP], episode[WRIST] = episode[TOP] // 2, episode[WRIST] // 2
    if number == MISLABELLED:
        episode["task"] = "put the red block in the bowl"
    return episode


def make(root: Path) -> None:
    data = dx.from_episodes([troubled(number) for number in range(EPISODES)], dt=1 / FPS)
    data = data.resplit(validation=data.ids[-HELD_OUT:])
    dx.convert(data, root, format="lerobot", cameras="h264", state=STATE, action="action")
    info = json.loads((root / "meta/info.json").read_text())
    for name, channels in NAMES.items():
        info["features"][name]["names"] = channels
    (root / "meta/info.json").write_text(json.dumps(info, indent=4) + "\n")


if __name__ == "__main__":
    make(Path(sys.argv[1]) / "troubled")
