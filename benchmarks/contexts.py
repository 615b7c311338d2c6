"""Contexts.

There are 1,000 episodes of 500 steps, with observations 48 and actions 14 wide. 1% of the steps are invalid, and
continuity breaks every 200 steps. A batch is 256 contexts with H = 2 and F = 16. TorchRL is as for windows, but in
memory, and makes no masks, padding or IDs. The jobs take turns in one process, and each result is a median.
"""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, ReplayBuffer, SliceSampler

import dynexplore as dx
from benchmarks.measure import Row, costs, faster, medians
from benchmarks.workloads import context_episodes

BATCH, SPEC = 256, dx.SequenceSpecCfg(2, 16)
SCHEMA = {"action": {"semantics": "torque", "step_dt": 0.02}}
logging.getLogger("torchrl").setLevel(logging.WARNING)


def resident(data: TensorDict) -> dx.TensorDataSource:
    return dx.TensorDataSource(data, schema=SCHEMA, source_id="C", copy_data=False)


def checked(source: dx.BatchSource, data: TensorDict) -> Callable[[], object]:
    """A job that draws a batch, once one has been seen to hold the steps that its IDs name, or zeros."""
    batch = source.sample_context(BATCH, SPEC)
    real, (rows, steps) = batch["valid"], batch["frame_ids"][batch["valid"]].T[1:]
    assert (
        torch.equal(batch["obs"][real], data["obs"][rows % len(data), steps])
        and not batch["obs"][~real].any()
    )
    assert data["valid"][rows % len(data), steps].all() and real[:, 1].all()
    return lambda: source.sample_context(BATCH, SPEC)


def torchrl_sampler(data: TensorDict) -> Callable[[], object]:
    flat = data.reshape(-1).clone().set("episode", torch.arange(data.numel()) // data.shape[1])
    sampler = SliceSampler(slice_len=SPEC.slots, traj_key="episode", cache_values=True, truncated_key=None)
    buffer = ReplayBuffer(
        storage=LazyTensorStorage(len(flat)), sampler=sampler, batch_size=BATCH * SPEC.slots
    )
    buffer.extend(flat)
    return buffer.sample


def run(folder: Path) -> Iterator[Row]:
    data = context_episodes()
    with dx.DynamicsShardWriter(folder, {"dt": 0.02}) as writer:
        for number, episode in enumerate(data):
            writer.add_trajectory(str(number), {}, episode, split="train")
    budgeted = resident(data)
    budgeted.configure_sampling_budget(10**6, 10**6)
    stored = dx.TrajectorySource(folder, obs="obs", actions="actions")
    base = checked(resident(data), data)
    ours, theirs, quota, disk = medians(
        base, torchrl_sampler(data), checked(budgeted, data), checked(stored, data), calls=100
    )
    yield faster("Contexts from memory, with masks", ours, "TorchRL, without masks", theirs, 3)
    yield costs("With a quota", quota, "without", ours, 1.25)
    yield costs("From a store on disk", disk, "from memory", ours, 2)
    for name, sizes in (
        ("With 10 times as many episodes", (10_000, 500)),
        ("With episodes 20 times as long", (1000, 10_000)),
    ):
        larger = context_episodes(*sizes)
        large, small = medians(checked(resident(larger), larger), base, calls=100)
        yield costs(name, large, "the first", small, 2)
