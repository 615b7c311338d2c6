"""Training in blocks.

A small convolutional policy learns to steer a dot to a goal that it sees only in a 32 × 32 video. There are 400
training episodes of 100 steps, which is ten times the pool of 4,000 samples, and 100 for validation. It trains for 3
epochs in batches of 64, with Adam and a rate that falls to 0. Each result is the mean squared error on validation, as
the mean and the range of three seeds. Blocks grow with the distance between key frames: with long groups each is a
whole episode.
"""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import nn

import dynexplore as dx
from benchmarks.measure import Row, amount
from tests.support.lerobot import CAMERA, write_video

EPISODES, STEPS, SIDE, EPOCHS, POOL_SIZE = 500, 100, 32, 3, 4000


def write_steering(root: Path, group: int) -> dx.TrajectorySet:
    random = np.random.default_rng(0)
    goals, places = random.uniform(0.1, 0.9, (2, EPISODES, 1, 2))
    drift, states, actions = np.zeros_like(places), [], []
    for _ in range(STEPS):
        drift = 0.9 * drift + 0.1 * random.normal(size=drift.shape)
        states.append(places)
        actions.append(np.tanh(4 * (goals - places)) + drift)
        places = places + 0.01 * actions[-1]
    state, action = (np.concatenate(own, 1).reshape(-1, 2).astype("f4") for own in (states, actions))
    grid, backgrounds = np.stack(np.mgrid[:SIDE, :SIDE], -1) / SIDE, random.uniform(0, 90, (EPISODES, 3))

    def frames() -> Iterator[np.ndarray]:
        for row, place in enumerate(state):
            dots = np.exp(-np.square(grid[:, :, None] - [place, goals[row // STEPS, 0]]).sum(-1) / 0.004)
            yield (backgrounds[row // STEPS] + dots @ [[160, 0, 0], [0, 160, 0]]).astype(np.uint8)

    write_video(
        root / "videos/0.mp4", frames(), "libx264", {"g": str(group), "sc_threshold": "0", "crf": "18"}
    )
    episode, step = np.divmod(np.arange(len(state)), STEPS)
    vectors = {
        name: pa.FixedSizeListArray.from_arrays(own.ravel(), 2)
        for name, own in (("state", state), ("action", action))
    }
    (root / "data").mkdir()
    pq.write_table(
        pa.table({"episode_index": episode, "frame_index": step, **vectors}), root / "data/0.parquet"
    )
    (root / "meta").mkdir()
    info = {"fps": 10, "features": {CAMERA: {"dtype": "video"}}, "video_path": "videos/{file_index}.mp4"}
    (root / "meta/info.json").write_text(json.dumps(info))
    data = dx.open_dataset(root)
    return data.resplit(validation=data.ids[400:])


def validation_loss(data: dx.TrajectorySet, seed: int, **options: object) -> float:
    torch.manual_seed(seed)
    layers = [nn.Conv2d(3, 16, 4, 4), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU(), nn.Flatten()]
    policy = nn.Sequential(*layers, nn.Linear(288, 64), nn.ReLU(), nn.Linear(64, 2))

    def loss_of(batch: dict) -> torch.Tensor:
        return (policy(batch[CAMERA].permute(0, 3, 1, 2) / 128 - 0.5) - batch["action"]).square().mean()

    train, validation = (
        dx.Samples(data, {CAMERA: 0, "action": 0}, split=split) for split in ("train", "validation")
    )
    loader, optimizer = train.loader(64, seed=seed, **options), torch.optim.Adam(policy.parameters(), 2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS * len(loader))
    for batch in (batch for _ in range(EPOCHS) for batch in loader):
        optimizer.zero_grad()
        loss_of(batch).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        return loss_of(validation.get_batch(range(len(validation)))).item()


def spelled(losses: list[float]) -> str:
    return f"{np.mean(losses):.4f} ({min(losses):.4f} to {max(losses):.4f})"


def run(folder: Path) -> Iterator[Row]:
    for group in (2, 250):
        data = write_steering(folder / str(group), group)
        full, blocks = (
            [validation_loss(data, seed, **options) for seed in range(3)]
            for options in ({}, {"shuffle": "blocks", "pool_size": POOL_SIZE})
        )
        yield Row(
            f"Validation loss, with a key frame every {group}",
            spelled(blocks),
            f"a full shuffle: {spelled(full)}",
            amount(np.mean(blocks), np.mean(full)),
            "within the full shuffle's spread",
            np.mean(blocks) - np.mean(full) <= np.ptp(full),
        )
