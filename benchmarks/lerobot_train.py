"""LeRobot's trainer.

The time that `lerobot-train` reports as waiting for each batch, with its own dataset and under `dynexplore
lerobot-train`. ACT takes batches of 32 with 100 actions and two AV1 cameras of 480×640, from 800 steps. A pause of
100 ms stands in for the GPU's work on each. LeRobot has the better of two numbers of workers, and the first five
steps are left out on both sides.
"""

import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from lerobot.scripts import lerobot_train

from benchmarks.measure import Row, faster
from benchmarks.video_data import CAMERAS, CORES, repeated, write_episodes
from tests.support.lerobot import on_a_thread
from tests.support.lerobot_train import in_forks, ours, theirs

BATCH, EPOCH, WARM_UP, GPU_SECONDS = 32, 25, 5, 0.1
SETTINGS = [
    "--policy.type=act",
    "--policy.pretrained_backbone_weights=null",
    f"--batch_size={BATCH}",
    "--save_checkpoint=false",
]


def waits(trainer: Callable[..., dict], *arguments: object) -> list[float]:
    def pause(meters: object, *_: object, **__: object) -> tuple[object, None]:
        time.sleep(GPU_SECONDS)
        return meters, None

    lerobot_train.update_policy, lerobot_train._preprocess_dataset_batch = pause, lambda batch, *_: batch
    return trainer(*arguments, *SETTINGS)["dataloading_s"]


def run(folder: Path) -> Iterator[Row]:
    episode = on_a_thread(write_episodes, folder / "one", CAMERAS, 1, EPOCH * BATCH // 4, (480, 640))
    root, output = repeated(episode, folder / "four", 4), f"--output_dir={folder / 'run'}"
    without = min(
        statistics.mean(own[WARM_UP:])
        for workers in (CORES, CORES + 1)
        for own in in_forks(waits, theirs, root, None, output, f"--steps={EPOCH}", f"--num_workers={workers}")
    )
    [found] = in_forks(waits, ours, root, output, f"--steps={3 * EPOCH}")
    yield faster("Wait in the first epoch", statistics.mean(found[WARM_UP:EPOCH]), "LeRobot", without, 2)
    yield faster("Wait in later epochs", statistics.mean(found[EPOCH:]), "LeRobot", without, 10)
