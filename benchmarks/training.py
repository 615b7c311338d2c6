"""Training on a GPU.

The data and the samples are those of LeRobot video, with 48 episodes. A ResNet-18 takes all four pictures of a sample,
in bfloat16, and results are in samples a second. LeRobot's pictures are pinned, and resized on the GPU. The GPU alone
trains on one batch that is there already.
"""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import torch
from torchvision.models import resnet18

from benchmarks.measure import Row, outpaces, share_of
from benchmarks.video_data import BATCH, CAMERAS, SIZE, lerobot_loaders, long_groups, ours, short_groups

EPISODES = 48


def trainer(device: str) -> Callable[[Iterable[dict]], float]:
    """A function that trains on some batches, and gives the samples a second."""
    torch.backends.cudnn.benchmark = True
    model = resnet18(num_classes=4 * 14).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    def train(batches: Iterable[dict]) -> float:
        began, samples = time.perf_counter(), 0
        for batch in batches:
            pictures = torch.cat([batch[name].to(device, non_blocking=True) for name in CAMERAS], 1).flatten(
                0, 1
            )
            pictures = (pictures.permute(0, 3, 1, 2) if pictures.shape[3] == 3 else pictures).bfloat16() / 255
            if pictures.shape[2:] != SIZE:
                pictures = torch.nn.functional.interpolate(pictures, SIZE, mode="bilinear")
            actions = batch["action"].to(device, non_blocking=True)
            with torch.autocast(device, torch.bfloat16):
                predicted = model(pictures.contiguous(memory_format=torch.channels_last))
            optimizer.zero_grad()
            (loss := (predicted.view(actions.shape) - actions).square().mean()).backward()
            optimizer.step()
            samples += len(actions)
        loss.item()  # It waits for the GPU.
        return samples / (time.perf_counter() - began)

    return train


def with_lerobot(train: Callable[[Iterable[dict]], float], root: Path, turns: int) -> float:
    """Over some turns of its workers, after the batches that they had ready."""
    speeds = []
    for loader in lerobot_loaders(root, pin_memory=torch.cuda.is_available()):
        train(itertools.islice(batches := iter(loader), 2 * loader.num_workers))
        speeds.append(train(itertools.islice(batches, turns * loader.num_workers)))
    return max(speeds)


def measure(short: Path, long: Path, device: str) -> Iterator[Row]:
    train, samples = trainer(device), ours(short, cache=None)
    for size in (len(samples) % BATCH or BATCH, BATCH):  # cuDNN tunes itself for each size that it meets.
        train([resident := next(iter(samples.loader(size, device=device)))] * 5)
    alone, theirs = train([resident] * 100), with_lerobot(train, short, 8)

    loader = ours(short).loader(BATCH, device=device)
    yield outpaces("First epoch, with all defaults", train(loader), "LeRobot", theirs, 2.7)
    yield share_of("Later epochs", train(loader), "the GPU alone", alone, 0.97)
    in_blocks = train(samples.loader(BATCH, shuffle="blocks", device=device))
    yield outpaces("In blocks, without a cache", in_blocks, "LeRobot", theirs, 3.5)
    yield share_of("The same", in_blocks, "the GPU alone", alone, 0.8)
    in_blocks = train(ours(long, cache=None).loader(BATCH, shuffle="blocks", drop_last=True, device=device))
    yield outpaces("Long groups in blocks", in_blocks, "LeRobot", with_lerobot(train, long, 2), 50)


def run(folder: Path) -> Iterator[Row]:
    if torch.cuda.is_available():
        yield from measure(short_groups(folder, EPISODES), long_groups(folder, EPISODES), "cuda")
