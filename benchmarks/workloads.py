"""The data that the benchmarks run on."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from tensordict import TensorDict

import dynexplore as dx

STEPS, HISTORY, BATCH, PER_SHARD = 100, 10, 1024, 64
STATES, TRANSITIONS = (15, 14, 7), (14, 3, 75, 25, 75)

Arrays = dict[str, np.ndarray]


def window_arrays(trajectories: int = 4000) -> dict[str, Arrays]:
    """``{kind: {name: [trajectory, row, width]}}`` of random float32."""
    random = np.random.default_rng(0)
    return {
        kind: {
            f"{kind[0]}{n}": random.random((trajectories, rows, width), "f4")
            for n, width in enumerate(widths)
        }
        for kind, rows, widths in (("states", STEPS + 1, STATES), ("transitions", STEPS, TRANSITIONS))
    }


def write_store(root: Path, w: dict[str, Arrays], times: int = 1, **options: str) -> Path:
    """A store of ``w``, ``times`` over, all in the training split."""
    count = len(w["states"]["s0"])
    with dx.DynamicsShardWriter(root, {}, PER_SHARD, **options) as writer:
        for number in range(count * times):
            arrays = [{name: array[number % count] for name, array in kind.items()} for kind in w.values()]
            writer.add_trajectory(str(number), *arrays, split="train")
    return root


def camera_frames(seed: int, frames: int, height: int, width: int) -> Iterator[np.ndarray]:
    """A camera that pans over a scene of smooth shapes with sharp edges, with a sensor's noise."""
    random = np.random.default_rng(seed)
    coarse = torch.from_numpy(random.random((1, 3, 12, 16), "f4"))
    smooth = torch.nn.functional.interpolate(coarse, (2 * height, 2 * width), mode="bicubic")[0].permute(
        1, 2, 0
    )
    scene = (20 + 150 * smooth.clamp(0, 1) + 50 * (smooth > 0.6)).byte().contiguous().numpy()
    noise = random.integers(7, size=(2 * height, width, 3), dtype=np.uint8)
    for step in range(frames):
        top, left = int(height / 2 * (1 + np.sin(step / 70))), int(width / 2 * (1 + np.cos(step / 90)))
        yield scene[top : top + height, left : left + width] + noise[random.integers(height) :][:height]


def context_episodes(episodes: int = 1000, steps: int = 500) -> TensorDict:
    """1% of the steps are invalid, and continuity breaks every 200 steps."""
    generator = torch.Generator().manual_seed(0)
    fields = {
        "obs": torch.rand(episodes, steps, 48, generator=generator),
        "actions": torch.rand(episodes, steps, 14, generator=generator),
        "valid": torch.rand(episodes, steps, generator=generator) >= 0.01,
        "continuity_id": (torch.arange(steps) // 200).repeat(episodes, 1),
    }
    return TensorDict(fields, [episodes, steps])
