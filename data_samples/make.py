"""Make the sample datasets: ``python data_samples/make.py FOLDER``. Needs the ``sim`` extra."""

import sys
from pathlib import Path

import gymnasium
import numpy as np

import dynexplore as dx

JOINTS = ["x", "height", "pitch", "thigh", "leg", "foot"]
LABELS = {
    "channel_names": {"q": JOINTS, "qd": JOINTS, "action": JOINTS[3:]},
    "units": {"q": "m, rad", "qd": "m/s, rad/s"},
}


def hold(q: np.ndarray, qd: np.ndarray, random: np.random.Generator, noise: float) -> np.ndarray:
    """A noisy controller that holds the joints straight."""
    return (-2 * q - 0.05 * qd + noise * random.normal(size=3)).clip(-1, 1).astype(np.float32)


def hopper(root: Path) -> None:
    """A noisy balance, recorded with checks that reject early falls and violent motion."""
    dx.record(
        lambda: gymnasium.make("Hopper-v5", max_episode_steps=300),
        root,
        episodes=60,
        policy=lambda obs, random: hold(obs[2:5], obs[8:11], random, 0.45),
        checks=[dx.checks.min_length(28), dx.checks.bounded("qd", 3.9)],
        num_envs=8,
        trajectories_per_shard=20,
    )


def faulty(root: Path) -> None:
    """Hopper as a troubled rig would log it, so that every reason for a mask occurs.

    The link drops frames. When the robot falls, the simulator is restored to its first state, and the
    segment that led to the fall is rejected. A better controller, generation 2, takes over midway.
    """
    env = gymnasium.make("Hopper-v5").unwrapped
    with dx.DynamicsShardWriter(root, {"env": "Hopper-v5", "dt": env.dt, **LABELS}, split_seed=1) as writer:
        for seed in range(20):
            random = np.random.default_rng(seed)
            env.reset(seed=seed)
            start, steps = (env.data.qpos.copy(), env.data.qvel.copy()), int(random.integers(100, 220))
            takeover = int(random.integers(steps // 3, steps))
            log, continuity, segment, rejected = [], 0, 0, set()
            for step in range(steps):
                q, qd, generation = env.data.qpos.copy(), env.data.qvel.copy(), 1 + (step >= takeover)
                action = hold(q[3:], qd[3:], random, 0.5 if generation == 1 else 0.1)
                log.append((q, qd, action, continuity, segment, generation))
                if env.step(action)[2]:
                    env.set_state(*start)
                    rejected.add(segment)
                    continuity += 1
                segment += continuity != log[-1][3] or step % 40 == 39
            keys = ("q", "qd", "action", "continuity_id", "segment_id", "generations")
            fields = dict(zip(keys, map(np.array, zip(*log, strict=True)), strict=True))
            fields["segment_accepted"] = ~np.isin(fields["segment_id"], list(rejected))
            fields["valid"] = random.random(steps) > (0.12 if seed % 4 == 2 else 0.008)
            metadata = {"rig": "wifi" if seed % 4 == 2 else "cable", "task": "stay upright"}
            writer.add_trajectory(f"run_{seed}", {}, fields, metadata=metadata)


def handheld(root: Path) -> None:
    """A hand-held gripper that is carried along smooth curves. Its tracker starts from anywhere in the room."""
    names = {"pose": ["x", "y", "z", "rx", "ry", "rz"], "gripper": ["gripper"]}
    metadata = {"dt": 1 / 30, "channel_names": names, "units": {"pose": "m, rad"}}
    with dx.DynamicsShardWriter(root, metadata) as writer:
        for seed in range(20):
            random = np.random.default_rng(seed)
            progress = np.linspace(0, 1, random.integers(60, 90))[:, None]
            start, sway = random.uniform(-1.5, 1.5, 6), random.normal(0, [0.1] * 3 + [0.3] * 3, (2, 6))
            pose = start + sway[0] * np.cos(np.pi * progress) + sway[1] * np.sin(2 * np.pi * progress) / 3
            fields = {"pose": pose, "gripper": (6 - 8 * progress).clip(0, 1)}
            fields = {name: rows.astype(np.float32) for name, rows in fields.items()}
            writer.add_trajectory(f"demo_{seed}", {}, fields, metadata={"task": "pick up the cup"})


if __name__ == "__main__":
    handheld(Path(sys.argv[1]) / "handheld")
    hopper(Path(sys.argv[1]) / "hopper")
    faulty(Path(sys.argv[1]) / "faulty")
