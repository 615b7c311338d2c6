"""Each preset against its oracle. LeRobot's is in ``tests/peers``."""

import itertools
import json

import gymnasium
import h5py
import minari
import numpy as np
import pytest
import torch
import zarr
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from robomimic.utils import obs_utils
from robomimic.utils.dataset import SequenceDataset

import dynexplore as dx
from tests.support.data import assert_same, counting, write_robomimic
from tests.support.lerobot import CAMERA, decode_in_order, picture, write_lerobot


def assert_equal_items(ours, theirs):
    assert len(ours) == len(theirs) > 0
    for index in range(len(theirs)):
        assert_same(ours[index], theirs[index])


@pytest.fixture
def demos(tmp_path):
    path = write_robomimic(tmp_path / "demo.hdf5", [6, 9, 7] + [6] * 8)
    with h5py.File(path, "r+") as file:
        for number, demo in enumerate(file["data"].values()):
            steps = len(demo["actions"])
            demo["obs/camera"] = np.stack([picture(number, step)[:8, :8] for step in range(steps)])
            for key in ("camera", "joint_pos"):
                demo[f"next_obs/{key}"] = demo[f"obs/{key}"][()] + 1
            demo["dones"], demo["valid"] = np.arange(steps) // (steps - 1), np.arange(steps) != 2
        file["mask/few"] = np.array([b"demo_10", b"demo_2"])
    obs_utils.initialize_obs_modality_mapping_from_dict({"low_dim": ["joint_pos"], "rgb": ["camera"]})
    return path


@pytest.mark.parametrize(("frame_stack", "seq_length"), [(1, 1), (3, 1), (2, 5)])
@pytest.mark.parametrize(("before", "after", "mask"), list(itertools.product([True, False], repeat=3)))
def test_robomimic_equals_the_real_one(demos, frame_stack, seq_length, before, after, mask):
    keys = ["joint_pos", "camera"], ["actions", "dones"]
    options = {
        "frame_stack": frame_stack,
        "seq_length": seq_length,
        "pad_frame_stack": before,
        "pad_seq_length": after,
        "get_pad_mask": mask,
    }
    assert_equal_items(
        dx.presets.robomimic(demos, *keys, split=None, **options), SequenceDataset(demos, *keys, **options)
    )


@pytest.mark.parametrize("mode", ["all", "low_dim"])
def test_robomimic_as_its_training_script_sets_it_up(demos, mode):
    keys = ["joint_pos", "camera"], ["actions", "rewards", "dones"]
    options = {"seq_length": 4, "hdf5_cache_mode": mode, "filter_by_attribute": "few", "load_next_obs": False}
    ours, theirs = dx.presets.robomimic(demos, *keys, **options), SequenceDataset(demos, *keys, **options)
    assert_equal_items(ours, theirs)
    assert_same(ours.get_batch(range(5)), next(iter(torch.utils.data.DataLoader(theirs, 5))))


def write_buffer(root, lengths):
    group = zarr.open_group(root, mode="w")
    group["data/x"] = np.concatenate([100 * e + np.arange(n) for e, n in enumerate(lengths)])
    group["data/y"] = group["data/x"][:].astype("f4")[:, None]
    group["meta/episode_ends"] = np.cumsum(lengths)
    return root


def test_diffusion_policy_equals_its_golden_samples(outside_data, tmp_path):
    golden = json.loads((outside_data / "golden/diffusion-policy.json").read_text())
    root = write_buffer(tmp_path, golden["lengths"])
    for case in golden["cases"]:
        samples = dx.presets.diffusion_policy(
            root, case["horizon"], case["pad_before"], case["pad_after"], split=None
        )
        expected = np.array(case["samples"])
        assert_same(
            samples.get_batch(range(len(samples))), {"x": expected, "y": expected.astype("f4")[..., None]}
        )


def test_diffusion_policy_reads_only_the_first_rows_of_a_key_and_anchors_past_the_end(tmp_path):
    samples = dx.presets.diffusion_policy(
        write_buffer(tmp_path, [3]), 4, 3, 3, first_k={"x": 2, "y": 2}, split=None
    )
    batch, n = samples.get_batch(range(len(samples))), np.nan
    expected = np.array(
        [[0, 0, 0, 0], [0, 0, 0, 1], [0, 0, 1, n], [0, 1, n, n], [1, 2, 2, 2], [2, 2, 2, 2]], "f4"
    )
    assert_same(batch, {"x": np.nan_to_num(expected).astype(int), "y": expected[..., None]})
    assert samples.explain(3).query("key == 'x'")["reason"].tolist() == [
        "real",
        "real",
        "left_out",
        "after_end",
    ]


@pytest.mark.parametrize(("sim", "real"), [(True, None), (False, None), (True, True)])
def test_act_equals_a_loop_written_from_its_rules(tmp_path, sim, real):
    random, episodes = np.random.default_rng(0), []
    for number, steps in enumerate([7, 3]):
        episode = {
            "observations/qpos": random.normal(size=(steps, 3)) * [1, 5, 0.001],
            "action": random.normal(4, size=(steps, 2)).astype("f4"),
            **{
                f"observations/images/{name}": random.integers(256, size=(steps, 6, 8, 3), dtype="u1")
                for name in ("top", "wrist", "unused")
            },
        }
        with h5py.File(tmp_path / f"episode_{number}.hdf5", "w") as file:
            file.update(episode)
            file.attrs["sim"] = sim
        episodes.append(episode)

    def normalised(values, name):
        rows = np.concatenate([episode[name] for episode in episodes])
        return ((values - rows.mean(0)) / rows.std(0, ddof=1).clip(0.01)).astype("f4")

    data = dx.open_dataset(dx.convert(tmp_path, tmp_path / "store", split_seed=3, progress=False))
    assert set(data.splits) == {"train"}
    samples = dx.presets.act(data, 5, cameras=["wrist", "top"], real=real)
    places = [(episode, step) for episode in episodes for step in range(len(episode["action"]))]
    for (image, qpos, action, is_pad), (episode, step) in zip(samples, places, strict=True):
        rest = episode["action"][max(0, step - 1) if real or not sim else step :][:5]
        padded = np.concatenate([rest, np.zeros((5 - len(rest), 2))])
        frames = np.stack([episode[f"observations/images/{name}"][step] for name in ("wrist", "top")])
        assert_same(image, torch.from_numpy(frames).permute(0, 3, 1, 2) / 255.0)
        assert_same(is_pad, np.arange(5) >= len(rest))
        state = episode["observations/qpos"][step]
        for found, expected in (
            (action, normalised(padded, "action")),
            (qpos, normalised(state, "observations/qpos")),
        ):
            torch.testing.assert_close(found, torch.from_numpy(expected), atol=1e-5, rtol=0)


def test_act_finds_the_fields_of_other_formats_by_their_roles():
    random = np.random.default_rng(0)
    state, action, other = random.normal(size=(3, 6, 2)).astype("f4")
    frames = random.integers(256, size=(6, 6, 8, 3), dtype="u1")
    episode = {"observation.state": state, "actions": action, "front": frames, "effort": other}

    def assert_takes(expected_state, fields, **named):
        samples = dx.presets.act(dx.from_episodes([fields]), 2, real=False, split=None, **named)
        image, qpos, chunk, _ = samples[3]
        assert_same(image, torch.from_numpy(frames[3:4]).permute(0, 3, 1, 2) / 255.0)
        for found, rows, steps in ((qpos, expected_state, 3), (chunk, action, [3, 4])):
            expected = (rows[steps] - rows.mean(0)) / rows.std(0, ddof=1)
            np.testing.assert_allclose(found, expected, atol=1e-5)

    assert_takes(state, episode)
    assert_takes(other, episode, state="effort", action="actions", cameras="front")
    assert_takes(other, episode | {"observations.qpos": other})
    with pytest.raises(ValueError, match="Say which field is the state, with state="):
        assert_takes(state, episode | {"qpos": other})


def slow_transitions(episodes, n_step, gamma):
    """``following[t]`` is the observation after step t, or None where that is unknown."""
    for obs, following, actions, rewards, terminated, truncated in episodes:
        for start in range(len(actions)):
            taken = []
            for step in range(start, min(start + n_step, len(actions))):
                if following[step] is None and not terminated[step]:
                    break
                taken.append(step)
                if terminated[step] or truncated[step]:
                    break
            if taken:
                last = taken[-1]
                yield {
                    "obs": obs[start],
                    "action": np.array(actions[start]),
                    "reward": np.array(
                        sum(gamma**k * rewards[step] for k, step in enumerate(taken)), rewards.dtype
                    ),
                    "next_obs": obs[last] if following[last] is None else following[last],
                    "discount": np.array(0 if terminated[last] else gamma ** len(taken), rewards.dtype),
                    "terminated": np.array(bool(terminated[last])),
                    "truncated": np.array(bool(truncated[last])),
                }


@pytest.mark.parametrize("n_step", [1, 3])
@pytest.mark.parametrize("has_next", [False, True])
def test_transitions_of_a_d4rl_file_equal_the_slow_loop(tmp_path, n_step, has_next):
    lengths, ends = [5, 1, 6, 1, 4], ["terminals", "terminals", "timeouts", "timeouts", None]
    episodes = []
    for number, (steps, end) in enumerate(zip(lengths, ends, strict=True)):
        states, rows = counting(number, steps)
        flags = [(np.arange(steps) == steps - 1) & (end == name) for name in ("terminals", "timeouts")]
        episodes.append(
            (states["q"][:-1], states["q"][1:], rows["action"], rows["gear"].astype("f4"), *flags)
        )
    with h5py.File(tmp_path / "d4rl.hdf5", "w") as file:
        names = "observations", "next_observations", "actions", "rewards", "terminals", "timeouts"
        for name, parts in zip(names, zip(*episodes, strict=True), strict=True):
            if has_next or name != "next_observations":
                file[name] = np.concatenate(parts)
    if not has_next:
        episodes = [(obs, [*following[:-1], None], *rest) for obs, following, *rest in episodes]
    samples = dx.presets.transitions(
        tmp_path, obs="observations", action="actions", reward="rewards", n_step=n_step, gamma=0.5, split=None
    )
    assert_equal_items(samples, list(slow_transitions(episodes, n_step, 0.5)))


@pytest.mark.parametrize("n_step", [1, 4])
def test_transitions_equal_what_minaris_reader_gives(tmp_path, n_step):
    env = gymnasium.make("CartPole-v1", max_episode_steps=14)
    storage = MinariStorage.new(tmp_path / "data", env.observation_space, env.action_space)
    for seed in range(4):
        observations, steps = [env.reset(seed=seed)[0]], []
        while not steps or not any(steps[-1][2:]):
            action = len(steps) % 2 if seed % 2 else 0
            observation, *outcome, _ = env.step(action)
            observations.append(observation)
            steps.append((action, *outcome))
        names = "actions", "rewards", "terminations", "truncations"
        columns = dict(zip(names, map(list, zip(*steps, strict=True)), strict=True))
        storage.update_episodes([EpisodeBuffer(observations=observations, **columns)])
    storage.update_metadata({"dataset_id": "cart/few-v0", "minari_version": minari.__version__})
    dataset = minari.MinariDataset(tmp_path / "data")
    episodes = [
        (e.observations[:-1], e.observations[1:], e.actions, e.rewards, e.terminations, e.truncations)
        for e in dataset.iterate_episodes()
    ]
    assert [(e[4][-1], e[5][-1]) for e in episodes] == [(True, False), (False, True)] * 2
    samples = dx.presets.transitions(
        tmp_path,
        obs="observations",
        action="actions",
        reward="rewards",
        n_step=n_step,
        gamma=0.5,
        split=None,
    )
    assert_equal_items(samples, list(slow_transitions(episodes, n_step, 0.5)))


def test_a_return_stops_at_a_termination_within_a_trajectory_and_at_a_break(tmp_path):
    steps = {"u": np.ones(7), "r": np.ones(7), "dones": np.arange(7) == 1, "continuity_id": np.arange(7) // 5}
    with dx.DynamicsShardWriter(tmp_path, {}) as writer:
        writer.add_trajectory("a", {"q": np.arange(8)}, steps, split="train")
    samples = dx.presets.transitions(tmp_path, obs="q", action="u", reward="r", n_step=3, gamma=1)
    batch = samples.get_batch(range(len(samples)))
    assert {key: batch[key].tolist() for key in ("obs", "next_obs", "reward", "discount")} == {
        "obs": [0, 1, 2, 3, 5, 6],
        "next_obs": [2, 2, 4, 4, 7, 7],
        "reward": [2, 1, 2, 1, 2, 1],
        "discount": [0, 0, 1, 1, 1, 1],
    }


@pytest.mark.parametrize("return_uint8", [False, True])
def test_lerobot_has_that_librarys_keys_and_crosses_a_gap_as_it_does(tmp_path, return_uint8):
    root = write_lerobot(tmp_path, [6], columns={"valid": lambda episode, step: step != 4})
    frames = torch.from_numpy(decode_in_order(next(root.rglob("*.mp4")))).permute(0, 3, 1, 2)
    times = {"action": [0, 0.1, 0.3], CAMERA: [-0.1, 0]}
    expected = {
        "action": np.array([[3, -3], [4, -4], [5, -5]], "f4"),
        "action_is_pad": np.array([False, False, True]),
        CAMERA: frames[2:4] if return_uint8 else frames[2:4] / 255,
        f"{CAMERA}_is_pad": np.array([False, False]),
        "wrist": torch.from_numpy(picture(0, 3)).permute(2, 0, 1) / 255,
        "timestamp": np.array(0.3, "f4"),
        "task": "lift",
        **{
            name: np.array(value)
            for name, value in {"episode_index": 0, "frame_index": 3, "task_index": 0, "valid": True}.items()
        },
    }
    assert_same(dx.presets.lerobot(root, times, return_uint8=return_uint8, split=None)[3], expected)


def test_compare_counts_what_one_convention_gains_and_loses(tmp_path, store):
    root = write_buffer(tmp_path / "buffer", [5, 1, 8])
    every, unpadded = (
        dx.Samples(root, {"x": range(4)}, split=None),
        dx.presets.diffusion_policy(root, 4, keys=["x"], split=None),
    )
    assert dx.compare(every, unpadded).to_dict("list") == {
        "samples": [14, 7],
        "anchors_only_here": [7, 0],
        "padded_share": [15 / 56, 0],
        "steps_never_trained": [0, 1],
    }
    with pytest.raises(ValueError, match="samples of one dataset"):
        dx.compare(every, dx.Samples(store, {"q": 0}))


def test_nothing_is_bootstrapped_across_the_reset_after_a_truncation(tmp_path):
    steps = {"obs": [0, 1, 2, 100, 101], "u": np.ones(5), "r": np.ones(5), "truncated": np.arange(5) == 2}
    with dx.DynamicsShardWriter(tmp_path, {}) as writer:
        writer.add_trajectory("a", {}, steps, split="train")
    samples = dx.presets.transitions(tmp_path, obs="obs", action="u", reward="r", n_step=3)
    batch = samples.get_batch(range(len(samples)))
    assert (batch["obs"].tolist(), batch["next_obs"].tolist()) == ([0, 1, 100], [2, 2, 101])


def test_a_state_is_refused_under_another_rule_of_the_preset(store):
    state = dx.presets.diffusion_policy(store, 4).loader(2).state_dict()
    with pytest.raises(ValueError, match="first_k was"):
        dx.presets.diffusion_policy(store, 4, first_k={"q": 2}).loader(2).load_state_dict(state)


def test_a_sparse_reward_at_the_last_step_is_not_lost_unnoticed():
    episode = {
        "observation.state": np.arange(5.0)[:, None],
        "action": np.ones((5, 1)),
        "reward": np.eye(5)[4],
    }
    data = dx.from_episodes([episode, episode])
    with pytest.raises(ValueError, match="pass terminated=True"):
        dx.presets.transitions(data)
    with pytest.raises(IndexError, match="no next observation"):
        dx.presets.transitions(data, terminated=False).index_of("0", 4)
    flagged = data.with_fields({"is_terminal": lambda _: np.arange(5) == 4})
    longer = dx.from_episodes([{name: np.r_[rows, rows[:2]] for name, rows in episode.items()}] * 2)
    trimmed = longer.trim({"0": (0, 5), "1": (0, 5)})
    for source, options in ((data, {"terminated": True}), (trimmed, {"terminated": True}), (flagged, {})):
        samples = dx.presets.transitions(source, n_step=2, gamma=0.5, **options)
        batch = samples.get_batch(range(5))
        assert batch["reward"].tolist() == [0, 0, 0, 0.5, 1] and batch["discount"].tolist() == [0.25] * 3 + [
            0,
            0,
        ]
        assert "with 2 terminated" in samples.summary() and samples.shape_of("reward") == ()


def test_both_observations_of_a_transition_are_normalised_alike():
    obs = np.c_[np.arange(6.0), np.ones(6)]
    episode = {"obs": obs, "next_obs": obs + np.array([1, 0]), "action": obs, "reward": np.ones(6)}
    data = dx.from_episodes([episode])
    batch = dx.presets.transitions(data, obs=dx.Take("obs", normalize="min_max")).get_batch(range(6))
    assert torch.allclose(batch["obs"], torch.tensor([[step / 2.5 - 1, 0] for step in range(6)]))
    assert torch.equal(batch["next_obs"][:-1], batch["obs"][1:])
    with pytest.raises(ValueError, match="offsets of 0 or less"):
        dx.presets.transitions(data, obs=dx.Take("obs", [0, 1]))


@pytest.mark.parametrize("preset", ["diffusion_policy", "transitions"])
def test_a_presets_padding_is_that_of_its_explanations(preset):
    steps = {"u": np.ones(9), "r": np.ones(9), "dones": np.arange(9) == 2, "valid": np.arange(9) != 6}
    data = dx.from_episodes([steps])
    if preset == "transitions":
        samples = dx.presets.transitions(data, obs="u", action="u", reward="r", n_step=3, split=None)
    else:
        samples = dx.presets.diffusion_policy(data, 5, 1, 4, keys=["u", "r"], first_k={"u": 2}, split=None)
    slots = [row for index in range(len(samples)) for row in samples.explain(index).itertuples()]
    keys, expected = [row.key for row in slots], {}
    for row in slots:
        if not row.valid:
            expected[row.key, row.reason] = expected.get((row.key, row.reason), 0) + 1 / keys.count(row.key)
    found = {place: share for place, share in dx.coverage(samples).padding.stack().items() if share}
    assert found == pytest.approx(expected) and any(reason == "left_out" for _, reason in found)
