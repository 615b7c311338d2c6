"""A gripper in MuJoCo lifts a cube to a goal: a scripted expert, ways to spoil its demonstrations, and a clone."""

from collections.abc import Callable

import mujoco
import numpy as np
import torch
from torch import nn

import dynexplore as dx

STEPS, SUBSTEPS, REACH = 60, 10, 0.03  # A full action moves the hand's target by so many metres.
DEMONSTRATIONS, TRIALS, UPDATES = 120, 100, 3000
SPOILS = ("shaky", "misses", "drops", "wrong goal", "hesitates", "gripper inverted", "actions late")
FINGER = """<body gravcomp="1" pos="0 {side}0.045 0"><joint name="finger{number}" type="slide"
axis="0 {inward}1 0" damping="8"/>
<geom type="box" size="0.015 0.004 0.016" mass="0.05" friction="1.5" contype="2" conaffinity="0"/></body>"""
MODEL = mujoco.MjModel.from_xml_string(f"""<mujoco>
<option timestep="0.005" integrator="implicitfast" cone="elliptic" impratio="10"/>
<worldbody><geom type="plane" size="1 1 1"/>
<body gravcomp="1"><inertial pos="0 0 0" mass="0.3" diaginertia="0.01 0.01 0.01"/>
<joint name="x" type="slide" axis="1 0 0" damping="30"/><joint name="y" type="slide" axis="0 1 0" damping="30"/>
<joint name="z" type="slide" axis="0 0 1" damping="30" range="0.018 1"/>
{FINGER.format(number=0, side="-", inward="")}{FINGER.format(number=1, side="", inward="-")}</body>
<body><freejoint/><geom type="box" size="0.02 0.02 0.02" mass="0.05" conaffinity="3"/></body></worldbody>
<actuator>{"".join(f'<position joint="{axis}" kp="900"/>' for axis in "xyz")}
<position joint="finger0" kp="200"/><position joint="finger1" kp="200"/></actuator></mujoco>""")

Policy = Callable[[np.ndarray, int], np.ndarray]


def rollout(policy: Policy, random: np.random.Generator) -> tuple[dict, bool]:
    """The state is the hand, the fingers' travel, and the cube and the goal as seen from the hand."""
    data, states, actions = mujoco.MjData(MODEL), [], []
    data.qpos[:3] = random.uniform([-0.05, -0.05, 0.12], [0.05, 0.05, 0.16])
    data.qpos[5:8] = *random.uniform(-0.15, 0.15, 2), 0.02
    goal = random.uniform([-0.15, -0.15, 0.08], [0.15, 0.15, 0.2])
    for step in range(STEPS):
        hand = data.qpos[:3].copy()
        states.append(np.r_[hand, data.qpos[3:5].mean(), data.qpos[5:8] - hand, goal - hand])
        actions.append(np.clip(policy(states[-1], step), -1, 1))
        data.ctrl[:3], data.ctrl[3:] = hand + REACH * actions[-1][:3], 0.04 * (actions[-1][3] > 0)
        mujoco.mj_step(MODEL, data, SUBSTEPS)
    return {"state": np.array(states), "action": np.array(actions)}, np.linalg.norm(
        data.qpos[5:8] - goal
    ) < 0.025


def expert(state: np.ndarray) -> np.ndarray:
    travel, cube, goal = state[3], state[4:7], state[7:]
    if travel > 0.018 and np.linalg.norm(cube) < 0.025:
        return np.r_[0.6 * goal / max(REACH, np.linalg.norm(goal)), 1]
    above = cube + np.array([0, 0, min(0.08, 2 * max(0, np.linalg.norm(cube[:2]) - 0.008))])
    return np.r_[0.7 * above / max(REACH, np.linalg.norm(above)), 1 if np.linalg.norm(cube) < 0.012 else -1]


def demonstration(seed: int, spoil: str | None = None) -> dict:
    """Even a sound operator's hand drifts a little."""
    random = np.random.default_rng(seed)
    drift = 0.08 * np.sin(random.uniform(0.2, 0.6, 3) * np.arange(STEPS)[:, None] + random.uniform(0, 6, 3))
    angle, when, shakes = (
        random.uniform(0, 2 * np.pi),
        random.integers(6, 14),
        random.normal(0, 0.6, (STEPS, 4)),
    )
    aside, held = np.array([np.cos(angle), np.sin(angle), 0]), []

    def operator(state: np.ndarray, step: int) -> np.ndarray:
        believed = state.copy()
        held.extend([step] * bool(state[3] > 0.018))
        if spoil == "misses":
            believed[4:7] = 0 if held else state[4:7] + 0.06 * aside
        if spoil == "wrong goal":
            believed[7:] += 0.12 * aside
        action = expert(believed) + np.r_[drift[step], 0] + (spoil == "shaky") * shakes[step]
        if spoil == "drops" and len(held) > when:
            action = np.r_[0.6 * state[7:] / max(REACH, np.linalg.norm(state[7:])), -1]
        if spoil == "hesitates" and when <= step < when + 22:
            action[:3] = 0
        return action

    episode, _ = rollout(operator, random)
    if spoil == "gripper inverted":
        episode["action"][:, 3] *= -1
    if spoil == "actions late":
        episode["action"] = episode["action"][np.maximum(np.arange(STEPS) - 8, 0)]
    return episode


def success_of_clone(data: dx.TrajectorySet, seed: int) -> float:
    """Train a small network on the dataset, and run it from starts that no demonstration had."""
    samples = dx.Samples(data, {"state": dx.Take("state", 0, normalize="mean_std"), "action": 0})
    batch, statistics = samples.get_batch(range(len(samples))), dx.statistics(data)["state"]
    states, actions = batch["state"].float(), batch["action"].float()
    torch.manual_seed(seed)
    network = nn.Sequential(nn.Linear(10, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 4))
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=UPDATES)
    for chosen in torch.randint(len(states), (UPDATES, 256)):
        optimizer.zero_grad()
        nn.functional.mse_loss(network(states[chosen]), actions[chosen]).backward()
        optimizer.step()
        schedule.step()

    @torch.no_grad()
    def clone(state: np.ndarray, _: int) -> np.ndarray:
        return network(torch.from_numpy((state - statistics.mean) / statistics.std).float()).numpy()

    random = np.random.default_rng([seed, 1])
    return float(np.mean([rollout(clone, random)[1] for _ in range(TRIALS)]))


def experiment(seed: int) -> dict[str, float]:
    """Each way's success, and how many were flagged rightly and wrongly."""
    random, seeds = np.random.default_rng(seed), range(1000 * seed, 1000 * seed + DEMONSTRATIONS)
    spoiled = {
        int(n): str(random.choice(SPOILS)) for n in random.choice(seeds, DEMONSTRATIONS // 4, replace=False)
    }
    sound, mixed = (
        dx.from_episodes({str(n): demonstration(n, spoils.get(n)) for n in seeds}, dt=0.05)
        for spoils in ({}, spoiled)
    )
    flagged = dx.quality(mixed, progress=False).query("suspicion >= 0.5").index
    ways = {
        "sound": sound,
        "spoiled": mixed,
        "cleaned": mixed.exclude(flagged),
        "thinned": mixed.exclude(random.choice(mixed.ids, len(flagged), replace=False).tolist()),
    }
    caught = sum(int(id) in spoiled for id in flagged)
    found = {name: success_of_clone(data, seed) for name, data in ways.items()}
    return found | {"caught": caught, "lost": len(flagged) - caught}
