"""Workload C: batches of 256 masked contexts with H = 2 and F = 16."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from tensordict import TensorDict
from torchrl.data import LazyTensorStorage, ReplayBuffer, SliceSampler

import dynexplore as dx
from benchmarks.measure import costs, faster, medians
from benchmarks.workloads import workload_c

BATCH, SPEC = 256, dx.SequenceSpecCfg(2, 16)
SCHEMA = {"action": {"semantics": "torque", "step_dt": 0.02}}
logging.getLogger("torchrl").setLevel(logging.WARNING)


def resident(data: TensorDict) -> dx.TensorDataSource:
    return dx.TensorDataSource(data, schema=SCHEMA, source_id="C", copy_data=False)


def checked(source: dx.BatchSource, data: TensorDict) -> Callable[[], object]:
    """A job that draws a batch, once one has been seen to hold the frames that its IDs name, or zeros."""
    batch = source.sample_context(BATCH, SPEC)
    real, (rows, frames) = batch["valid"], batch["frame_ids"][batch["valid"]].T[1:]
    assert (
        torch.equal(batch["obs"][real], data["obs"][rows % len(data), frames])
        and not batch["obs"][~real].any()
    )
    assert data["valid"][rows % len(data), frames].all() and real[:, 1].all()
    return lambda: source.sample_context(BATCH, SPEC)


def torchrl_sampler(data: TensorDict) -> Callable[[], object]:
    flat = data.reshape(-1).clone().set("episode", torch.arange(data.numel()) // data.shape[1])
    sampler = SliceSampler(slice_len=SPEC.slots, traj_key="episode", cache_values=True, truncated_key=None)
    buffer = ReplayBuffer(
        storage=LazyTensorStorage(len(flat)), sampler=sampler, batch_size=BATCH * SPEC.slots
    )
    buffer.extend(flat)
    return buffer.sample


def run(folder: Path) -> Iterator[str]:
    data = workload_c()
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
    yield faster("C, with masks", ours, "TorchRL, without", theirs, 2)
    yield costs("C with a quota", quota, "C", ours, 1.25)
    yield costs("C from a store on disk", disk, "C", ours, 2)
    for name, sizes in (("C at 10× the episodes", (10_000, 500)), ("C at 20× the length", (1000, 10_000))):
        larger = workload_c(*sizes)
        large, small = medians(checked(resident(larger), larger), base, calls=100)
        yield costs(name, large, "C", small, 2)
