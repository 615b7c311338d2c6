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


if __name__ == "__main__":
    hopper(Path(sys.argv[1]) / "hopper")
