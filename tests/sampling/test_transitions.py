"""Each source's flags, and transitions with dicts, histories, operations and chunks."""

import json

import numpy as np
import pytest
import torch

import dynexplore as dx
from tests.support.rlds import framed, serialised, write_rlds


def whole(samples):
    return samples.get_batch(range(len(samples)))


def lists(batch, *keys):
    return [batch[key].flatten().tolist() for key in keys]


@pytest.mark.parametrize(
    ("flag", "at_limit"), [("dones", 0.5), ("done", 0.5), ("terminated", 0), ("terminals", 0)]
)
def test_only_a_flag_that_means_over_gives_way_to_a_time_limit(flag, at_limit):
    steps = np.arange(6.0)
    arrays = {"observations": steps, "next_observations": steps + 1, "actions": steps, "rewards": steps}
    data = dx.from_episodes(arrays | {flag: steps % 3 == 2, "timeouts": steps == 2})
    batch = whole(dx.presets.transitions(data, gamma=0.5, split=None))
    assert batch["discount"].tolist() == [0.5, 0.5, at_limit, 0.5, 0.5, 0]
    assert batch["truncated"].tolist() == (steps == 2).tolist()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_one_buffer", [False, True])
def test_transitions_equal_a_torchrl_rollout(is_one_buffer):
    envs = pytest.importorskip("torchrl.envs")
    env = envs.TransformedEnv(envs.GymEnv("CartPole-v1"), envs.StepCounter(18))
    env.set_seed(0)
    torch.manual_seed(0)
    rollouts = (
        [env.rollout(150, break_when_any_done=False)]
        if is_one_buffer
        else [env.rollout(99) for _ in range(9)]
    )
    steps = torch.cat(rollouts)
    after = steps["next"]
    assert after["terminated"].any() and (after["truncated"] & ~after["terminated"]).any()
    batch = whole(dx.presets.transitions(dx.from_episodes(rollouts), gamma=0.5, split=None))
    assert torch.equal(batch["obs"], steps["observation"]) and torch.equal(
        batch["next_obs"], after["observation"]
    )
    for key in ("reward", "terminated", "truncated"):
        assert torch.equal(batch[key], after[key][:, 0])
    assert torch.equal(batch["discount"], 0.5 * ~after["terminated"][:, 0])


def rlds(root, rewards):
    """A terminal episode, a truncated one and one of only a filler."""
    episodes = [
        {
            "steps/observation": 10.0 * number + np.arange(length),
            "steps/action": np.arange(1.0, length + 1) % length,
            "steps/reward": np.array(rewards[-length:], float),
            "steps/is_last": np.eye(length, dtype=int)[-1],
            "steps/is_terminal": np.eye(length, dtype=int)[-1] * is_terminal,
        }
        for number, (length, is_terminal) in enumerate([(4, 1), (3, 0), (1, 1)])
    ]
    write_rlds(root, [[framed(serialised(episode)) for episode in episodes]])
    steps = {
        name.removeprefix("steps/"): {
            "tensor": {"shape": {}, "dtype": "bool" if "is_" in name else "float32"}
        }
        for name in episodes[0]
    }
    step = {"sequence": {"feature": {"featuresDict": {"features": steps}}}}
    (root / "features.json").write_text(json.dumps({"featuresDict": {"features": {"steps": step}}}))
    return dx.open_dataset(root)


def test_the_last_step_of_rlds_only_holds_the_final_observation(tmp_path):
    data = rlds(tmp_path / "set", [1, 2, 4, 99])
    for source in data, dx.convert(data, tmp_path / "store"):
        samples = dx.presets.transitions(source, n_step=2, gamma=0.5)
        assert lists(whole(samples), "obs", "next_obs", "reward", "discount", "truncated") == [
            [0, 1, 2, 10, 11],
            [2, 3, 3, 12, 12],
            [2, 4, 4, 4, 4],
            [0.25, 0, 0, 0.25, 0.5],
            [False, False, False, True, True],
        ]
        assert "with 1 terminated" in samples.summary()
    assert whole(dx.presets.transitions(data, gamma=0.5, terminated=False))["discount"].tolist() == [0.5] * 5


def test_a_reward_in_the_last_step_of_rlds_is_not_lost_unnoticed(tmp_path):
    data = rlds(tmp_path / "set", [0, 0, 0, 1])
    with pytest.raises(ValueError, match=r"is_last marks.*terminated=True"):
        dx.presets.transitions(data)
    batch = whole(dx.presets.transitions(data, terminated=True))
    assert batch["reward"].tolist() == batch["terminated"].tolist() == [0, 0, 0, 1, 0, 0, 1, 1]


def robot(lengths, *, stores_next=False, width=2):
    """Episodes with a final observation. Every other one terminates."""
    rng, episodes = np.random.default_rng(width), []
    for number, length in enumerate(lengths):
        rows = {
            "q": rng.normal(size=(length + 1, width)).astype("f4"),
            "goal": rng.normal(size=(length + 1, width)).astype("f4"),
            "camera": rng.integers(0, 256, (length + 1, 1, 1, 3), "u1").repeat(8, 1).repeat(8, 2),
        }
        episode = {"action": rng.normal(size=(length, width)).astype("f4"), "reward": np.ones(length, "f4")}
        episode["terminated"] = (np.arange(length) == length - 1) & (number % 2 == 0)
        stored = {name: own[:-1] for name, own in rows.items()} | {
            f"next_{n}": own[1:] for n, own in rows.items()
        }
        episodes.append((episode | rows, episode | (stored if stores_next else rows)))
    return [own for own, _ in episodes], dx.from_episodes([own for _, own in episodes])


@pytest.mark.parametrize("stores_next", [False, True])
@pytest.mark.parametrize("n_step", [1, 3])
def test_next_obs_is_what_obs_would_be_after_the_transition(stores_next, n_step):
    episodes, data = robot([5, 4], stores_next=stores_next)
    obs = {
        "image": dx.Take("camera", size=(4, 4)),
        "to_goal": dx.Take("goal", ops=[dx.ops.Relative("q")], normalize="mean_std"),
    }
    action = dx.Take("action", range(3), pad=0, ops=[dx.ops.Relative("q")])
    samples = dx.presets.transitions(data, obs=obs, action=action, n_step=n_step)
    scaling = samples.normalizer.state_dict()["keys"]["obs.to_goal"]
    places = [(own, step) for own in episodes for step in range(len(own["action"]))]
    assert (
        len(samples) == len(places) and samples.normalizer.state_dict()["keys"]["next_obs.to_goal"] == scaling
    )
    for index, (own, step) in enumerate(places):
        item, left = samples[index], len(own["action"]) - step
        for key, row in ("obs", step), ("next_obs", step + min(n_step, left)):
            expected = (own["goal"][row] - own["q"][row] - scaling["shift"]) / scaling["scale"]
            np.testing.assert_allclose(item[key]["to_goal"], expected, atol=1e-5)
            np.testing.assert_array_equal(item[key]["image"], own["camera"][row, :4, :4])
        assert item["mask"]["action"].tolist() == [slot < left for slot in range(3)]
        np.testing.assert_allclose(item["action"][:left], own["action"][step : step + 3] - own["q"][step])


@pytest.mark.parametrize("stores_next", [False, True])
def test_histories_and_chunks_stay_within_an_episode_of_one_buffer(stores_next):
    steps = np.arange(9.0)
    buffer = {
        "obs": steps,
        "action": steps,
        "reward": steps,
        "terminated": steps == 2,
        "truncated": steps == 5,
    }
    data = dx.from_episodes({"all": buffer | ({"next_obs": steps + 1} if stores_next else {})}, ends=False)
    samples = dx.presets.transitions(
        data, obs=dx.Take("obs", [-1, 0]), action=dx.Take("action", range(2), pad=-1)
    )
    batch = whole(samples)
    assert batch["obs"].tolist() == [[0, 0], [0, 1], [1, 2], [3, 3], [3, 4], [6, 6], [6, 7]]
    assert batch["next_obs"].tolist() == [[0, 1], [1, 2], [2, 3], [3, 4], [4, 5], [6, 7], [7, 8]]
    assert batch["action"].tolist() == [[0, 1], [1, 2], [2, -1], [3, 4], [4, -1], [6, 7], [7, -1]]
    assert torch.equal(batch["mask"]["action"], batch["action"] >= 0)
    assert batch["mask"]["obs"][:, 0].tolist() == [False, True, True, False, True, False, True]


def test_two_sets_of_transitions_mix():
    parts = {
        name: dx.presets.transitions(
            robot([5, 4], width=width)[1],
            obs={"state": dx.Take("q", normalize="mean_std"), **more},
            action=dx.Take("action", range(width)),
            n_step=2,
        )
        for name, width, more in [("arm", 2, {"image": "camera"}), ("hand", 3, {})]
    }
    batch, own = whole(dx.mix(parts)), {name: whole(part) for name, part in parts.items()}
    assert batch["action"].shape == (18, 3, 3) and batch["next_obs"]["state"].shape == (18, 3)
    for name, rows, width in ("arm", slice(9), 2), ("hand", slice(9, 18), 3):
        for key in ("reward", "discount", "terminated", "truncated"):
            assert torch.equal(batch[key][rows], own[name][key])
        for key in ("obs", "next_obs"):
            assert torch.equal(batch[key]["state"][rows, :width], own[name][key]["state"])
        assert torch.equal(batch["action"][rows, :width, :width], own[name]["action"])
        assert torch.equal(batch["mask"]["action"][rows, :width], own[name]["mask"]["action"])
    assert batch["mask"]["next_obs.image"].tolist() == [True] * 9 + [False] * 9
    assert not batch["mask"]["action"][:9, 2].any() and not batch["obs"]["image"][9:].any()
    plain = dx.mix({name: dx.presets.transitions(robot([5], width=len(name))[1]) for name in parts})
    assert next(iter(plain.loader(4)))["next_obs"].shape == (4, 4)


def test_observations_that_cannot_be_followed_are_refused():
    _, data = robot([5], stores_next=True)
    for options, message in [
        ({"obs": {}}, "at least one name"),
        ({"obs": {"a": dx.Take("q", [0, 1])}}, r"obs\.a is what is seen before"),
        ({"obs": {"a": "q"}, "next_obs": {"b": "next_q"}}, "some keys of obs"),
        ({"obs": dx.Take("q", [-1, 0]), "next_obs": "next_q"}, "has a history"),
        (
            {"obs": dx.Take("q", ops=[dx.ops.Relative("action")]), "next_obs": "next_q"},
            "no field next_action",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            dx.presets.transitions(data, **options)
