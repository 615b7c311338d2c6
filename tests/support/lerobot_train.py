"""Running LeRobot's trainer, with us or without, and watching its steps. It needs LeRobot's environment.

Importing LeRobot takes longer than a tiny run. So one process imports it, and is forked for each rank of each run.
"""

import json
import multiprocessing
import os
import socket
import sys
import tempfile
from pathlib import Path

import click
import torch

from dynexplore.cli import main

QUIET = ["--trackio.enable=false", "--policy.device=cpu"]
_SMALL = ["--policy.pretrained_backbone_weights=null"]
TINY = {
    "act": [
        *(
            "--policy.type=act",
            *_SMALL,
            "--policy.chunk_size=4",
            "--policy.n_action_steps=4",
            "--policy.dim_model=16",
        ),
        *("--policy.n_heads=2", "--policy.dim_feedforward=16", "--policy.n_encoder_layers=1"),
        "--policy.n_vae_encoder_layers=1",
    ],
    "diffusion": [
        *("--policy.type=diffusion", *_SMALL, "--policy.horizon=4", "--policy.n_action_steps=2"),
        *("--policy.drop_n_last_frames=1", "--policy.down_dims=[16,32]", "--policy.num_inference_steps=2"),
    ],
}
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(
    [
        "lerobot.scripts.lerobot_train",
        "lerobot.policies.diffusion.modeling_diffusion",
        "dynexplore.trainers.lerobot_train",
    ]
)


def in_forks(job, *arguments, ranks=1):
    """What ``job(*arguments)`` returns on each rank, as under torchrun."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        results = [Path(folder, f"{rank}.json") for rank in range(ranks)]
        processes = [
            _forks.Process(target=_as_rank, args=(rank, ranks, port, path, job, arguments))
            for rank, path in enumerate(results)
        ]
        for process in processes:
            process.start()
        try:
            for process in processes:
                process.join()
                assert process.exitcode == 0
        finally:
            for process in processes:
                process.kill()
        return [json.loads(path.read_text()) for path in results]


def _as_rank(rank, ranks, port, path, job, arguments):
    # As root, the AV1 encoder leaves its caller real-time. Ranks that inherit this starve their own threads.
    os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    if ranks > 1:
        torch.set_num_threads(1)
        place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
        place |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
        os.environ.update({name: str(value) for name, value in place.items()})
    path.write_text(json.dumps(job(*arguments)))


def ours(*arguments):
    """``dynexplore lerobot-train``."""
    seen = _watched()
    main(["lerobot-train", *map(str, arguments), *QUIET], standalone_mode=False)
    return seen


def refusal(*arguments):
    """The message with which it ends."""
    try:
        ours(*arguments)
    except click.ClickException as error:
        return error.message


def theirs(root, order, *arguments):
    """``lerobot-train``, on the frames in ``order`` if that is not None."""
    from lerobot.scripts import lerobot_train

    if order is not None:
        lerobot_train.EpisodeAwareSampler = lambda *_, **__: order
    dataset = ["--dataset.repo_id=local/set", f"--dataset.root={root}", "--policy.push_to_hub=false"]
    sys.argv, seen = ["lerobot-train", *dataset, *map(str, arguments), *QUIET], _watched()
    lerobot_train.main()
    return seen


def _watched():
    """Lists that grow as it trains: each step's loss, seconds and frames' ``index``, and the frames of evaluations."""
    from lerobot.scripts import lerobot_train

    seen = {
        name: [] for name in ("loss", "dataloading_s", "preprocessing_s", "update_s", "trained", "evaluated")
    }
    update, prepare = lerobot_train.update_policy, lerobot_train._preprocess_dataset_batch

    def preparing(batch, *others):
        seen["evaluated"].append(batch["index"].tolist() if "index" in batch else [])
        return prepare(batch, *others)

    def updating(*arguments, **options):
        seen["trained"].append(seen["evaluated"].pop())
        meters, outputs = update(*arguments, **options)
        for name in seen.keys() & meters.metrics.keys():
            seen[name].append(meters.metrics[name].val)
        return meters, outputs

    lerobot_train.update_policy, lerobot_train._preprocess_dataset_batch = updating, preparing
    return seen
