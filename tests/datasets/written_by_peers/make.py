"""Writes the files beside it with Stable-Baselines3 2.9 and DreamerV2 2.2, which the tests do not install.

Both play CartPole at random. ``lengths.json`` has the episodes' lengths, as the environments counted them.
"""

import importlib.util
import json
import sys
import types
from pathlib import Path

import gymnasium
import numpy as np
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env

HERE, STEPS = Path(__file__).parent, 64


def stable_baselines():
    lengths = {}
    envs = make_vec_env("CartPole-v1", 2, seed=0, env_kwargs={"max_episode_steps": 18})
    buffer = (
        DQN("MlpPolicy", envs, buffer_size=2 * STEPS, learning_starts=999, seed=0)
        .learn(2 * STEPS)
        .replay_buffer
    )
    names = "observations", "next_observations", "actions", "rewards", "dones", "timeouts"
    np.savez_compressed(HERE / "sb3_replay.npz", **{name: getattr(buffer, name) for name in names})
    lengths["sb3_replay"] = envs.env_method("get_episode_lengths")

    envs = make_vec_env("CartPole-v1", 1, seed=0)
    model = PPO("MlpPolicy", envs, n_steps=STEPS, seed=0, n_epochs=1)
    _, callback = model._setup_learn(STEPS)
    model.collect_rollouts(envs, callback, model.rollout_buffer, STEPS)
    names = "observations", "actions", "rewards", "episode_starts", "values"
    np.savez_compressed(
        HERE / "sb3_rollout.npz", **{name: getattr(model.rollout_buffer, name) for name in names}
    )
    lengths["sb3_rollout"] = envs.env_method("get_episode_lengths")
    return lengths


class CartPole:
    """With the interface that Dreamer's wrappers give an environment."""

    def __init__(self):
        self.env, self.act_space = gymnasium.make("CartPole-v1"), {"action": np.zeros(2)}
        self.env.reset(seed=0)

    def reset(self):
        state, _ = self.env.reset()
        return {"state": state, "reward": 0.0, "is_first": True, "is_last": False, "is_terminal": False}

    def step(self, action):
        state, reward, fell, timed_out, _ = self.env.step(int(action["action"].argmax()))
        return {
            "state": state,
            "reward": reward,
            "is_first": False,
            "is_last": fell or timed_out,
            "is_terminal": fell,
        }


def dreamer():
    """Its driver and its replay are loaded alone, since they need no TensorFlow to write."""
    sys.modules["tensorflow"], modules = types.ModuleType("tensorflow"), {}
    common = Path(importlib.util.find_spec("dreamerv2").submodule_search_locations[0]) / "common"
    for name in ("driver", "replay"):
        spec = importlib.util.spec_from_file_location(name, common / f"{name}.py")
        modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(modules[name])
    replay, driver = modules["replay"].Replay(HERE / "dreamer"), modules["driver"].Driver([CartPole()])
    driver.on_step(replay.add_step)
    driver.on_reset(replay.add_step)
    random = np.random.default_rng(0)
    driver(lambda *_: ({"action": np.eye(2)[random.integers(2, size=1)]}, None), episodes=2)


if __name__ == "__main__":
    (HERE / "lengths.json").write_text(json.dumps(stable_baselines()) + "\n")
    dreamer()
