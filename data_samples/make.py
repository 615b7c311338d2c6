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
    return (-2 * q[3:] - 0.05 * qd[3:] + noise * random.normal(size=3)).clip(-1, 1).astype(np.float32)


def hopper(root: Path) -> None:
    env = gymnasium.make("Hopper-v5", max_episode_steps=300)
    body = env.unwrapped
    with dx.DynamicsShardWriter(root, {"env": "Hopper-v5", "dt": body.dt, **LABELS}, 16) as writer:
        for seed in range(48):
            random = np.random.default_rng(seed)
            noise = round(random.uniform(0.05, 0.6), 2)
            env.reset(seed=seed)
            q, qd, actions, rewards, done = [body.data.qpos.copy()], [body.data.qvel.copy()], [], [], False
            while not done:
                action = -2 * q[-1][3:] - 0.05 * qd[-1][3:] + noise * random.normal(size=3)
                actions.append(action.clip(-1, 1).astype(np.float32))
                _, reward, fell, timed_out, _ = env.step(actions[-1])
                q.append(body.data.qpos.copy())
                qd.append(body.data.qvel.copy())
                rewards.append(reward)
                done = fell or timed_out
            metadata = {"seed": seed, "noise": noise, "fell": fell}
            writer.add_trajectory(
                f"0:{seed}", {"q": q, "qd": qd}, {"action": actions, "reward": rewards}, metadata=metadata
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
                action = hold(q, qd, random, 0.5 if generation == 1 else 0.1)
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


if __name__ == "__main__":
    hopper(Path(sys.argv[1]) / "hopper")
    faulty(Path(sys.argv[1]) / "faulty")
