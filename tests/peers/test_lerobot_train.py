"""``dynexplore lerobot-train`` with the real LeRobot. Run by ``make peers``."""

import itertools
import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from safetensors.torch import load_file

import dynexplore as dx
from tests.support.lerobot import on_a_thread, picture
from tests.support.lerobot_train import QUIET, TINY, in_forks, ours, refusal, theirs

TOP = "observation.images.top"
LENGTHS = [9, 6, 12, 7, 5]
STARTS = np.cumsum([0, *LENGTHS])
# Episode 1 is excluded, and so are steps 4 to 6 of episode 2. Episode 3 is for validation, and 4 for tests.
RUNS = [range(9), range(STARTS[2], STARTS[2] + 4), range(STARTS[2] + 7, STARTS[3])]
VALIDATION = range(STARTS[3], STARTS[4])
ROBOT = ["--state", "obs.robot0_eef_pos", "--state", "obs.robot0_gripper_qpos"]


def actions(episode):
    """Those of later episodes are larger, so that statistics tell which were measured."""
    return (np.random.default_rng(episode).random((LENGTHS[episode], 2)) + 3 * episode).astype("f4")


def write(root):
    features = {
        name: {"dtype": "float32", "shape": (2,), "names": None} for name in ("action", "observation.state")
    }
    features[TOP] = {"dtype": "video", "shape": (64, 96, 3), "names": ["height", "width", "channels"]}
    dataset = LeRobotDataset.create("local/set", 10, features, root=root)
    for episode in range(len(LENGTHS)):
        for step, action in enumerate(actions(episode)):
            numbers = {"action": action, "observation.state": -action}
            dataset.add_frame({**numbers, TOP: picture(episode, step), "task": "lift"})
        dataset.save_episode()
    dataset.finalize()
    return root


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return on_a_thread(write, tmp_path_factory.mktemp("lerobot") / "set")


@pytest.fixture(scope="module")
def decisions(root):
    data = dx.open_dataset(root).resplit(validation=["3"], test=["4"]).exclude(["1"], steps={"2": [(4, 7)]})
    steps = pd.MultiIndex.from_tuples([(id, step) for id in data.ids for step in range(data.length_of(id))])
    weights = pd.Series([2.0 * (id == "0") for id, _ in steps], steps)
    data.with_scores(worth=weights).save(path := root.parent / "clean.json")
    return path


@pytest.fixture(scope="module")
def robomimic(tmp_path_factory):
    with h5py.File(path := tmp_path_factory.mktemp("robomimic") / "demo.hdf5", "w") as file:
        for number, episode in enumerate((0, 2, 3)):
            own, demo = actions(episode).astype("f8"), file.create_group(f"data/demo_{number}")
            demo["actions"], demo["obs/robot0_eef_pos"], demo["obs/robot0_gripper_qpos"] = (
                own,
                -own,
                own[:, :1],
            )
            demo["obs/object"] = 2 * own
            demo["obs/agentview_image"] = [picture(episode, step)[:40, :40] for step in range(len(own))]
        file["mask/train"], file["mask/valid"] = [b"demo_0", b"demo_1"], [b"demo_2"]
        file["data"].attrs["env_args"] = json.dumps({"env_kwargs": {"control_freq": 20}})
    return path


@pytest.fixture(autouse=True)
def without_checkpoints_afterwards(tmp_path):
    """Each has a ResNet-18 and its optimizer, 130 MB."""
    yield
    shutil.rmtree(tmp_path)


def flat(*ranks):
    """The frames of each step, of all ranks together."""
    return [list(itertools.chain(*step)) for step in zip(*ranks, strict=True)]


def act_without_us(checkpoint):
    """The policy's inputs and the mean action that it knows, once it has acted where dynexplore cannot be imported."""
    from lerobot.configs import PreTrainedConfig
    from lerobot.configs.train import TrainPipelineConfig
    from lerobot.policies import get_policy_class, make_pre_post_processors

    sys.modules.update({name: None for name in sys.modules if name.startswith("dynexplore")})
    TrainPipelineConfig.from_pretrained(checkpoint)
    config = PreTrainedConfig.from_pretrained(checkpoint)
    policy = get_policy_class(config.type).from_pretrained(checkpoint)
    before, after = make_pre_post_processors(config, checkpoint)
    shapes = {key: feature.shape for key, feature in config.input_features.items()}
    action = after(policy.select_action(before({key: torch.rand(shape) for key, shape in shapes.items()})))
    assert action.shape == (1, 2) and action.isfinite().all()
    return shapes, after.steps[0].state_dict()["action.mean"].tolist()


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("source", ["decisions", "robomimic"])
@pytest.mark.parametrize("policy", TINY)
def test_it_trains_in_place_and_resumes_exactly_and_plain_lerobot_loads_the_result(
    request, tmp_path, policy, source, ranks
):
    """The checkpoint is in the second epoch, after a short batch, which two ranks cannot always divide evenly."""
    path, first, second = request.getfixturevalue(source), tmp_path / "first", tmp_path / "second"
    before = sorted(path.parent.rglob("*"))
    own = [*ROBOT, "--size", 36, 36] if source == "robomimic" else ["--dataset.image_transforms.enable=true"]
    settings = [f"--batch_size={8 // ranks}", "--steps=7", "--save_freq=4", "--eval_steps=3"]
    unbroken = in_forks(ours, path, *own, *TINY[policy], *settings, f"--output_dir={first}", ranks=ranks)
    saved = [f"--config_path={first}/checkpoints/000004/pretrained_model", "--resume=true"]
    resumed = in_forks(ours, path, *saved, f"--output_dir={second}", ranks=ranks)
    for whole, rest in zip(unbroken, resumed, strict=True):
        assert len(whole["loss"]) == 7 and rest["loss"] == whole["loss"][4:]
    models = [run / "checkpoints/last/pretrained_model" for run in (first, second)]
    torch.testing.assert_close(*(load_file(model / "model.safetensors") for model in models), rtol=0, atol=0)
    assert sorted(path.parent.rglob("*")) == before

    [(inputs, mean)], kept = in_forks(act_without_us, models[1]), np.concatenate([actions(0), actions(2)])
    if source == "robomimic":
        assert inputs == {"observation.state": [3], "observation.images.agentview_image": [3, 36, 36]}
    else:
        assert inputs == {"observation.state": [2], TOP: [3, 64, 96]}
        kept, last = np.delete(kept, [13, 14, 15], axis=0), -1 if policy == "diffusion" else None
        frames = [frame for run in RUNS for frame in run[:last]]
        trained = list(itertools.chain(*flat(*(rank["trained"] for rank in unbroken))))
        assert sorted(trained[: len(frames)]) == sorted(set(trained)) == frames
        assert flat(*(rank["evaluated"] for rank in unbroken)) == [list(VALIDATION[:last])] * 2
    np.testing.assert_allclose(mean, kept.mean(axis=0), rtol=1e-6)


@pytest.mark.parametrize("policy", TINY)
def test_the_same_batches_give_the_losses_of_lerobots_own_dataset(root, tmp_path, policy):
    """Its statistics are summed in float32 and ours in float64, which is all that differs."""
    settings = [*TINY[policy], "--batch_size=4", "--steps=8", "--save_checkpoint=false", "--num_workers=0"]
    [found] = in_forks(ours, root, *settings, f"--output_dir={tmp_path / 'a'}")
    order = list(itertools.chain(*found["trained"]))
    [expected] = in_forks(theirs, root, order, *settings, f"--output_dir={tmp_path / 'b'}")
    assert expected["trained"] == found["trained"] and len(set(found["loss"])) == 8
    np.testing.assert_allclose(found["loss"], expected["loss"], rtol=1e-5)


def test_a_score_weighs_the_steps_and_a_run_does_not_resume_on_other_data(decisions, root, tmp_path):
    settings = [*TINY["act"], "--batch_size=6", "--steps=3", f"--output_dir={tmp_path / 'run'}"]
    [seen] = in_forks(ours, decisions, "--weights=worth", *settings)
    assert Counter(itertools.chain(*seen["trained"])) == dict.fromkeys(RUNS[0], 2)
    dx.open_dataset(decisions).exclude(["2"]).save(tmp_path / "less.json")
    saved = [f"--config_path={tmp_path}/run/checkpoints/last/pretrained_model", "--resume=true", "--steps=4"]
    [refused] = in_forks(refusal, tmp_path / "less.json", *saved)
    assert "samples was 18 and is now 9" in refused and "--policy.path=" in refused


def test_lerobots_own_choice_of_episodes_never_brings_back_what_was_held_out(root, tmp_path):
    dx.open_dataset(root).resplit(test=["4"]).exclude(["1"]).save(path := tmp_path / "clean.json")
    chosen = ["--dataset.episodes=[0,1,2,3,4]", "--dataset.exclude_episodes=[2]", "--dataset.eval_split=0.5"]
    settings = ["--batch_size=9", "--steps=1", "--eval_steps=1", "--save_checkpoint=false"]
    [seen] = in_forks(ours, path, *TINY["act"], *chosen, *settings, f"--output_dir={tmp_path / 'run'}")
    assert sorted(map(sorted, [*seen["trained"], *seen["evaluated"]])) == [list(RUNS[0]), list(VALIDATION)]


@pytest.mark.parametrize(
    "argument", ["--dataset.root=x", "--dataset.streaming=true", "--sample_weighting.type=uniform"]
)
def test_an_argument_that_would_be_ignored_is_refused(root, argument):
    [refused] = in_forks(refusal, root, *TINY["act"], argument)
    assert refused.startswith(argument.partition("=")[0].removesuffix(".type") + " needs LeRobot's own")


def test_a_state_or_a_scene_that_must_be_named_is_asked_for(robomimic, tmp_path):
    [refused] = in_forks(refusal, robomimic, *TINY["act"])
    assert " ".join(ROBOT) in refused
    assert "--action FIELD" in in_forks(refusal, robomimic, *ROBOT, "--action=", *TINY["act"])[0]
    dx.open_dataset(robomimic).exclude(fields=["obs.agentview_image"]).save(path := tmp_path / "low.json")
    [refused] = in_forks(refusal, path, *ROBOT, *TINY["act"])
    assert "--environment-state" in refused and "obs.object" in refused


def test_a_matrix_of_key_points_and_an_action_of_one_channel_can_be_trained_on(tmp_path):
    np.savez(
        path := tmp_path / "a.npz",
        action=np.arange(6.0),
        state=np.ones((6, 1)),
        points=np.ones((6, 3, 2)),
        done=np.arange(6) == 5,
    )
    settings = ["--steps=1", "--save_checkpoint=false", f"--output_dir={tmp_path / 'run'}"]
    [seen] = in_forks(ours, path, "--dt=0.1", "--environment-state=points", *TINY["act"], *settings)
    assert np.isfinite(seen["loss"]).tolist() == [True]


def test_torchrun_starts_the_installed_command_on_a_file_without_cameras(robomimic, tmp_path):
    dx.open_dataset(robomimic).exclude(fields=["obs.agentview_image"]).save(path := tmp_path / "low.json")
    programs = Path(sys.executable).parent
    command = [programs / "torchrun", "--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1"]
    command += [programs / "dynexplore", "lerobot-train", path, *ROBOT, "--environment-state=obs.object"]
    command += [*TINY["act"], *QUIET, "--steps=2", f"--output_dir={tmp_path / 'run'}"]
    subprocess.run(command, check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    [(inputs, _)] = in_forks(act_without_us, tmp_path / "run/checkpoints/last/pretrained_model")
    assert inputs == {"observation.state": [3], "observation.environment_state": [2]}
