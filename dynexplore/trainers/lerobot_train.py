"""LeRobot's own trainer, on our loader. All that reaches into LeRobot is in this file.

LeRobot's public hook for other storage, ``BaseDatasetReader``, serves single items to its own DataLoader and sampler,
and needs a ``meta/`` folder on disk. It cannot carry our loader, weights or splits. So three functions that its
trainer calls are replaced while it runs.
"""

import importlib
import inspect
import json
import logging
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

from dynexplore.data.trajectories import TrajectorySet
from dynexplore.sampling.loading.loader import Loader
from dynexplore.sampling.presets._lerobot import LeRobotSamples
from dynexplore.trainers.lerobot_data import Options, TrainingData, chosen_episodes, with_validation

TESTED = ("0.7.0", "0.7.1")
INSTALL = f"Run, under Python 3.12 or later: pip install 'lerobot[training]=={TESTED[-1]}'"
# The functions that are replaced, with the parameters that their replacements rely on.
REPLACED = {
    "make_train_eval_datasets": ["cfg"],
    "make_dataloaders": ["cfg", "dataset", "eval_dataset", "step", "parallel_dims"],
    "save_checkpoint": ["checkpoint_dir"],
}
# What is added to a checkpoint. LeRobot reads neither.
LOADER_STATE = "training_state/dynexplore.json"
RANDOM_STATE = "training_state/rank-{rank}"


def train(data: TrajectorySet, arguments: Sequence[str], options: Options) -> None:
    """Run ``lerobot-train`` with these arguments of its own."""
    script = _script()
    run = _Run(data, options, script.save_checkpoint, has_workers=_has(arguments, "num_workers"))

    def start(cfg: Any) -> None:
        _refuse_what_would_be_ignored(cfg, arguments)
        run.choose_episodes(cfg)
        script.train(cfg)

    start.__annotations__["cfg"] = script.TrainPipelineConfig  # What LeRobot's parser is to make.
    replaced = {name: getattr(run, name) for name in REPLACED}
    command = ["lerobot-train", *_defaults(arguments), *arguments]  # LeRobot reads these in several places.
    with mock.patch.multiple(script, **replaced), mock.patch.object(sys, "argv", command):
        script.register_third_party_plugins()
        script.parser.wrap()(start)()


class _Run:
    """One process's data, and the three replacements."""

    def __init__(
        self, data: TrajectorySet, options: Options, save: Callable[..., None], *, has_workers: bool
    ) -> None:
        self._data, self._options, self._save, self._has_workers = data, options, save, has_workers

    def choose_episodes(self, cfg: Any) -> None:
        wanted = cfg.dataset
        data = chosen_episodes(self._data, wanted.episodes, wanted.exclude_episodes)
        self._data = data = with_validation(data, wanted.eval_split, cfg.seed or 0)
        if not wanted.eval_split:  # LeRobot refuses --eval_steps while this is 0.
            wanted.eval_split = min(data.splits.count("validation") / max(1, len(data)), 0.99)

    def make_train_eval_datasets(self, cfg: Any) -> tuple[LeRobotSamples, LeRobotSamples | None]:
        from lerobot.datasets.factory import resolve_delta_timestamps
        from lerobot.utils.constants import IMAGENET_STATS

        self._saved = _saved_state(cfg)
        self._options = Options(**self._saved.get("options", {}) | self._options.given())
        policy = cfg.trainable_config
        data = TrainingData(self._data, self._options, has_rename_map=bool(cfg.rename_map))
        described = SimpleNamespace(features=data.keys, fps=data.fps)
        times = resolve_delta_timestamps(policy, described, cfg.rename_map) or {}
        margin = getattr(policy, "drop_n_first_frames", 0), getattr(policy, "drop_n_last_frames", 0)
        samples = data.samples("train", times, margin)
        colour_keys = [key for key in samples.meta.camera_keys if key not in samples.meta.depth_keys]
        samples.augment = _augmentation(cfg.dataset.image_transforms, colour_keys)
        if cfg.dataset.use_imagenet_stats:
            for key in colour_keys:
                samples.meta.stats[key] |= {name: np.array(own) for name, own in IMAGENET_STATS.items()}
        logging.info(f"Training on {samples!r}. {data.summary()}")
        if cfg.eval_steps <= 0:
            return samples, None
        return samples, data.samples("validation", times, margin, at_most=cfg.max_eval_samples)

    def make_dataloaders(
        self,
        cfg: Any,
        dataset: LeRobotSamples,
        eval_dataset: LeRobotSamples | None,
        step: int,
        parallel_dims: Any,
    ) -> tuple["_TrainerLoader", "_TrainerLoader | None"]:
        from accelerate import PartialState
        from lerobot.utils.random_utils import load_rng_state

        self._rank, options = parallel_dims.dp_rank, self._options
        batch_size = cfg.batch_size * parallel_dims.dp_world_size  # LeRobot's is that of one rank.
        shared = {
            "rank": self._rank,
            "world_size": parallel_dims.dp_world_size,
            "device": PartialState().device,
            "threads": cfg.num_workers if self._has_workers else None,
        }
        self._loader = loader = dataset.loader(
            batch_size,
            shuffle="blocks" if options.blocks else True,
            seed=cfg.seed or 0,
            weights=options.weights,
            balance=options.balance,
            **shared,
        )
        if cfg.resume:
            _resume(loader, self._saved.get("loader"), step, cfg.checkpoint_path)
            if (own := cfg.checkpoint_path / RANDOM_STATE.format(rank=self._rank)).is_dir():
                load_rng_state(own)
        if eval_dataset is None:
            return _TrainerLoader(loader), None
        eval_loader = eval_dataset.loader(batch_size, shuffle=False, **shared)
        return _TrainerLoader(loader), _TrainerLoader(eval_loader)

    def save_checkpoint(self, checkpoint_dir: Path, **parts: Any) -> None:
        """LeRobot saves the first rank's random state only. The others' differ after a batch that divides unevenly."""
        from lerobot.utils.random_utils import save_rng_state

        (checkpoint_dir / LOADER_STATE).parent.mkdir(parents=True, exist_ok=True)
        if self._rank:
            (own := checkpoint_dir / RANDOM_STATE.format(rank=self._rank)).mkdir(exist_ok=True)
            save_rng_state(own)
        else:
            state = {"options": self._options.given(), "loader": self._loader.state_dict()}
            (checkpoint_dir / LOADER_STATE).write_text(json.dumps(state, indent=4))
        self._save(checkpoint_dir=checkpoint_dir, **parts)


class _TrainerLoader:
    """A loader as the trainer uses one. When it resumes, it passes the sampler's epoch to ``set_epoch``."""

    def __init__(self, loader: Loader) -> None:
        self._loader, self.sampler = loader, SimpleNamespace(state_dict=loader.state_dict)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._loader)

    def set_epoch(self, epoch: int) -> None:
        self._loader.sampler.set_epoch(epoch)


def _script() -> Any:
    """LeRobot's training script, once it is seen to call the functions that are replaced."""
    try:
        version = importlib.import_module("lerobot").__version__
    except ImportError as error:
        raise ImportError(f"This command needs LeRobot, which is not installed. {INSTALL}") from error
    tested = f"This command was tested with LeRobot {' and '.join(TESTED)}"
    try:
        script = importlib.import_module("lerobot.scripts.lerobot_train")
    except ImportError as error:
        raise ImportError(
            f"The trainer of LeRobot {version} cannot be imported: {error}. {INSTALL}"
        ) from error
    called = inspect.unwrap(script.train).__code__.co_names if hasattr(script, "train") else ()
    for name, parameters in REPLACED.items():
        found = list(inspect.signature(getattr(script, name)).parameters) if name in called else []
        if (found[:1] if name == "save_checkpoint" else found) != parameters:
            raise ImportError(
                f"The trainer of LeRobot {version} does not call {name}({', '.join(parameters)}), which dynexplore "
                f"must replace. {tested}. {INSTALL}"
            )
    if version not in TESTED:
        logging.getLogger(__name__).warning(f"{tested}, and this is {version}.")
    return script


def _has(arguments: Sequence[str], *names: str) -> bool:
    return any(argument.partition("=")[0].removeprefix("--") in names for argument in arguments)


def _defaults(arguments: Sequence[str]) -> list[str]:
    """LeRobot insists on a name on the hub for the dataset, and for the policy unless it is told not to upload."""
    if _has(arguments, "config_path"):
        return []
    dataset = [] if _has(arguments, "dataset.repo_id") else ["--dataset.repo_id=local/dynexplore"]
    is_settled = _has(arguments, "policy.repo_id", "policy.push_to_hub")
    has_policy = _has(arguments, "policy.type", "policy.path")
    return dataset + (["--policy.push_to_hub=false"] if has_policy and not is_settled else [])


def _refuse_what_would_be_ignored(cfg: Any, arguments: Sequence[str]) -> None:
    export = "Write the data with `dynexplore convert --format lerobot`, and run lerobot-train on that."
    refusals = {
        "--dataset.root": (_has(arguments, "dataset.root"), "The data is that at PATH. Leave it out."),
        "--dataset.streaming": (cfg.dataset.streaming, "Give a URL as PATH, with --blocks."),
        "--dataset.depth_output_unit": (cfg.dataset.depth_output_unit != "mm", export),
        "--sample_weighting": (cfg.sample_weighting, "To draw steps by a score, pass --weights=NAME."),
        "--reward_model": (cfg.reward_model or _has(arguments, "reward_model.path"), export),
        "--job.target": (cfg.job.is_remote, export),
    }
    for name, (is_given, way_out) in refusals.items():
        if is_given:
            raise ValueError(f"{name} needs LeRobot's own dataset, which this command replaces. {way_out}")


def _augmentation(config: Any, keys: Sequence[str]) -> Callable[[Any], Any] | None:
    """LeRobot's image transforms, a batch at a time. With the backend "gpu", its trainer applies them itself."""
    from lerobot.transforms import BatchedImageTransforms

    if not config.enable or config.backend != "dataloader":
        return None
    transforms = BatchedImageTransforms(config, chunk_size=config.gpu_chunk_size)
    return lambda batch: batch | {key: transforms(batch[key]) for key in keys}


def _saved_state(cfg: Any) -> Mapping[str, Any]:
    """Empty for a new run, and for a checkpoint of plain ``lerobot-train``."""
    path = cfg.checkpoint_path / LOADER_STATE if cfg.resume and cfg.checkpoint_path else None
    return json.loads(path.read_text()) if path and path.exists() else {}


def _resume(loader: Loader, state: Mapping[str, Any] | None, step: int, checkpoint: Path) -> None:
    epoch, batch = divmod(step, len(loader))
    try:
        loader.load_state_dict(state or loader.state_dict() | {"epoch": epoch, "batch": batch})
    except ValueError as error:
        raise ValueError(
            f"The run at {checkpoint} had other data or settings. {error} (batch_size counts all ranks.) To start a "
            f"new run from its weights, pass --policy.path={checkpoint / 'pretrained_model'} instead of --resume."
        ) from None
