"""The recorder, its ledger, and Gymnasium with real MuJoCo."""

import random
import time

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from tensordict import TensorDict

import dynexplore as dx
from tests.support.data import HOPPER, assert_same, everything, python, repeats
from tests.support.page import text_of

CHECKS = [dx.checks.min_length(14), dx.checks.bounded("qd", 7)]


def record(root, episodes=12, **options):
    return dx.record("Hopper-v5", root, episodes=episodes, **{"checks": CHECKS, "progress": False, **options})


def assert_reconciles(root):
    ledger = dx.load_manifest(root, verify=True)["generation_progress"]
    ids = [*dx.open_dataset(root).ids, *dx.rejections(root)["id"]]
    assert (ledger["accepted"], ledger["rejected"]) == (len(dx.open_dataset(root)), len(ledger["rejections"]))
    assert sorted(ids) == sorted(f"seed_{n}" for n in range(ledger["next_candidate"]))


def test_episodes_replay_from_their_seeds_to_their_true_last_state(tmp_path):
    data, env = record(tmp_path, num_envs=5, seed=3), gymnasium.make("Hopper-v5")
    assert len(set(data.lengths)) > 4 and (data.dt, "seed" in data.metadata) == (0.008, False)
    for id in data.ids:
        seed = data.metadata_of(id)["seed"]
        states = [(env.reset(seed=seed)[0], env.unwrapped.data.qpos.copy(), env.unwrapped.data.qvel.copy())]
        for action, reward, last in zip(
            *(data.read(id, name) for name in ("action", "reward", "terminated")), strict=True
        ):
            observation, *outcome, _, _ = env.step(action)
            states.append((observation, env.unwrapped.data.qpos.copy(), env.unwrapped.data.qvel.copy()))
            assert outcome == [reward, last]
        assert last and str(seed) in id and data.metadata_of(id)["provenance"]["recordable"]
        for name, rows in zip(("obs", "q", "qd"), zip(*states, strict=True), strict=True):
            assert_same(data.read(id, name), np.stack(rows))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"policy": lambda obs, rng: rng.normal(size=3)},
        {"policy": lambda obs: torch.tensor(obs[..., 2:5]) * 200, "batched": True, "checks": None},
    ],
    ids=["random", "own generator", "batched"],
)
def test_the_same_seed_gives_the_same_episodes_with_1_and_16_environments(tmp_path, options):
    one, many = (record(tmp_path / str(count), num_envs=count, **options) for count in (1, 16))
    assert one.ids == many.ids and len(one) == 12 and dx.rejections(one).equals(dx.rejections(many))
    assert_same(everything(many), everything(one))
    assert_reconciles(many.path)


@pytest.mark.parametrize(
    ("env", "fields"),
    [("CartPole-v1", {"obs"}), ("Blackjack-v1", {"obs.0", "obs.1", "obs.2"}), ("Ant-v5", {"obs", "q", "qd"})],
)
def test_other_spaces_and_joints(tmp_path, env, fields):
    data = dx.record(lambda: gymnasium.make(env, max_episode_steps=9), tmp_path, episodes=3, progress=False)
    assert {name[7:] for name in data.fields if name.startswith("states/")} == fields and not data.problems
    assert "q" not in fields or data.fields["states/q"].names[2:4] == ("root.z", "root.qw")


def test_a_recording_killed_at_random_moments_resumes_to_the_unbroken_one(tmp_path):
    source = """
        import sys, gymnasium, dynexplore as dx
        checks, _ = [dx.checks.min_length(14), dx.checks.bounded("qd", 7)], (dx.record, gymnasium.make("Hopper-v5"))
        print("ready", flush=True)
        dx.record("Hopper-v5", sys.argv[1], episodes=150, checks=checks, num_envs=4, resume=True,
                  trajectories_per_shard=3, progress=False)
    """
    delays, sizes = random.Random(0), []
    for _ in range(repeats(4, 16)):
        with python(source, tmp_path / "killed") as process:
            process.stdout.readline()
            time.sleep(delays.uniform(0.05, 0.35))
            process.kill()
        if (tmp_path / "killed/shard-000001.h5").exists():
            assert_reconciles(tmp_path / "killed")
            sizes.append(len(dx.open_dataset(tmp_path / "killed")))
    resumed, whole = record(tmp_path / "killed", 150, resume=True), record(tmp_path / "whole", 150)
    assert (
        resumed.ids == whole.ids
        and dx.rejections(resumed).equals(dx.rejections(whole))
        and sizes == sorted(sizes)
    )
    assert_same(everything(resumed), everything(whole))
    assert_reconciles(resumed.path)
    with pytest.raises(ValueError, match="recorded with seed 0, not 1"):
        record(resumed.path, 151, resume=True, seed=1)


def test_checks_that_reject_everything_stop_the_run_by_name(tmp_path):
    def never(episode):
        return f"only {episode.length} steps" if episode.length > 20 else False

    with pytest.raises(
        RuntimeError, match=r"after 30 rejected attempts in a row; check 'never' rejected \d+"
    ):
        record(tmp_path, checks=[never], max_rejections=30, keep_rejected=2)
    table = dx.rejections(tmp_path)
    assert_reconciles(tmp_path)
    assert len(table) == 30 and table.groupby("reason")["kept"].sum().max() == 2
    assert table["kept"].tolist() == [dx.rejected_episode(tmp_path, id) is not None for id in table["id"]]


def test_a_check_that_raises_stops_the_run_and_keeps_what_was_judged(tmp_path):
    budget = iter(range(3))
    with pytest.raises(ZeroDivisionError):
        record(tmp_path, checks={"fragile": lambda _: 1 / (2 - next(budget)) > 0})
    assert len(dx.open_dataset(tmp_path)) == 2
    assert_reconciles(tmp_path)


def test_the_recorder_takes_any_batched_simulator(tmp_path, device):
    context, clock = dx.EpisodeContext(4, device), torch.zeros(4, 1, device=device)
    recorder = dx.EpisodeRecorder(
        context, dx.DynamicsShardWriter(tmp_path, {}, 1), checks=[dx.checks.bounded("x", high=[250])]
    )

    def restart(rows):
        with context.reset(rows):
            clock[rows] = 100.0 * torch.tensor(rows, device=device)[:, None]
        recorder.start({"x": clock[rows]}, rows)

    restart([0, 1, 2, 3])
    for step in range(5):
        clock += 1  # In place, as simulators do.
        force = torch.where((step == 1) & (clock > 200), torch.nan, clock * 2) if step < 2 else clock * 2
        force[3] = 0
        recorder.step({"u": force}, {"x": clock})
        if step == 2:
            with context.check("operator", [1]) as finish:
                finish(accepted=False, reasons="bumped", metadata={"step": 2})
            assert recorder.finish([0, 1, 2, 3]) == [True, False, False, False]
            restart([0, 1, 2, 3])
    assert recorder.finish(torch.tensor([1], device=device)) == [True]
    assert recorder.close() == dx.RecordingSummary(accepted=2, rejected=3, in_progress=3)

    data, table = dx.open_dataset(tmp_path), dx.rejections(tmp_path)
    assert [data.read(id, "x")[:, 0].tolist() for id in data.ids] == [[0, 1, 2, 3], [100, 101, 102]]
    assert data.metadata_of("episode_4")["provenance"]["episode"] == 1
    assert table[["source", "reason", "step"]].to_numpy().tolist() == [
        ["operator", "bumped", 2],
        ["finite", "nonfinite", 1],
        ["bounded(x)", "x out of bounds", 0],
    ]
    assert table["field"][1] == "transitions/u"
    assert np.isnan(dx.rejected_episode(tmp_path, "episode_2").read("episode_2", "u")[:, 0]).tolist() == [
        False,
        True,
        False,
    ]
    copy = dx.convert(tmp_path, tmp_path.with_name(f"{tmp_path.name}-copy"))
    assert dx.rejections(copy).equals(table) and dx.rejected_episode(copy, "episode_2").lengths.tolist() == [
        3
    ]


def test_misuse_of_the_recorder_is_refused(tmp_path):
    context = dx.EpisodeContext(2)
    with dx.EpisodeRecorder(context, dx.DynamicsShardWriter(tmp_path, {})) as recorder:
        with pytest.raises(RuntimeError, match="Call start"):
            recorder.step({"u": [1, 2]})
        recorder.start()
        with pytest.raises(RuntimeError, match="Call finish"):
            recorder.start()
        recorder.step({"u": [1, 2]})
        for transitions, message in [
            ({"u": [1]}, "2 rows"),
            ({"u": [1.5, 2]}, "is now float64"),
            ({"v": [1, 2]}, "are now"),
        ]:
            with pytest.raises(ValueError, match=message):
                recorder.step(transitions)
        context.begin_episode([0])
        with pytest.raises(RuntimeError, match="reset in mid-episode"):
            recorder.step({"u": [1, 2]})
        assert recorder.finish() == [False, False]
        for ids in (["a", "a"], ["a", "episode_0"], [1, 2]):
            with pytest.raises(ValueError, match="string of its own"):
                recorder.start(ids=ids)
        with pytest.raises(ValueError, match="without '/'"):
            recorder.start({"robot/q": [1, 2]})
        recorder.start(ids=np.array(["a", "b"]))
    with pytest.raises(RuntimeError, match="closed"):
        recorder.finish()
    assert recorder.close() == dx.RecordingSummary(accepted=0, rejected=2, in_progress=2)
    assert dx.rejections(tmp_path)["reason"].tolist() == ["reset before it was finished", "not initialised"]


def test_two_recorders_of_one_writer_keep_one_ledger(tmp_path):
    with dx.DynamicsShardWriter(tmp_path, {}) as writer:
        recorders = [dx.EpisodeRecorder(dx.EpisodeContext(2), writer) for _ in range(2)]
        for number, recorder in enumerate(recorders):
            recorder.context.finish_initialization([0])
            recorder.start(ids=[f"seed_{2 * number}", f"seed_{2 * number + 1}"])
            recorder.step({"u": [1, 2]})
            assert recorder.finish() == [True, False]
    assert_reconciles(tmp_path)


def test_a_fractional_discrete_action_is_refused_and_the_call_can_be_put_right(tmp_path):
    options = {"episodes": 2, "checks": dx.checks.min_length(2), "progress": False}
    with pytest.raises(ValueError, match="gave 0.9, but .* whole numbers"):
        dx.record("CartPole-v1", tmp_path, policy=lambda _: 0.9, **options)
    data = dx.record(
        "CartPole-v1",
        tmp_path,
        policy=lambda _, rngs: [rng.integers(2) for rng in rngs],
        batched=True,
        **options,
    )
    assert len(data) == 2
    with pytest.raises(FileExistsError):
        dx.record("CartPole-v1", tmp_path, **options)


def test_the_golden_stores_own_ledger_displays(outside_data):
    explorer = dx.explore(outside_data / "golden/store-v1")
    tab = explorer.open_tab("Rejections")
    tab.reason.value = ("not recorded", "state_magnitude_limit")
    assert (
        "12 = rejected 2 + accepted 10 in train 8 in validation 1 in test 1" in text_of(tab)
        and "7:8" in text_of(tab)
        and "sampling_seed 15" in text_of(tab)
    )
    assert dx.rejections(outside_data / "golden/store-v1")["reason"].tolist() == [
        "nonfinite",
        "state_magnitude_limit",
    ]
    assert not explorer.errors


def test_figures_mark_the_offending_step_and_count_every_rejection():
    table = dx.rejections(HOPPER)
    entry = table[table["source"] == "bounded(qd)"].iloc[0]
    first = dx.plots.rejected_episode(HOPPER, entry["id"]).axes[0]
    assert first.get_title("left").endswith("states/qd") and first.lines[-1].get_xdata()[0] == entry["step"]
    assert sum(bar.get_width() for bar in dx.plots.rejection_counts(HOPPER).axes[0].patches) == len(table)
    rates, edges, _ = dx.plots.rejection_rate(HOPPER).axes[0].patches[0].get_data()
    assert (rates * np.diff(edges)).sum() == pytest.approx(len(table)) and edges[-1] == len(table) + 60


def test_a_store_without_a_ledger_says_so(store):
    assert dx.rejections(store).empty
    assert "no ledger" in text_of(dx.RejectionsTab(store))


def test_nested_batches_get_dotted_names_and_a_clash_is_refused(tmp_path):
    context, nested = dx.EpisodeContext(2), TensorDict({"obs": {"arm": torch.ones(2, 3)}}, [2])
    with dx.EpisodeRecorder(context, dx.DynamicsShardWriter(tmp_path, {})) as recorder:
        with pytest.raises(dx.TrajectoryError, match="transitions/obs is nested"):
            recorder.writer.add_trajectory("a", {}, nested)
        with context.reset(), pytest.raises(ValueError, match="both be called obs.arm"):
            recorder.start({**nested, "obs.arm": torch.ones(2)})
        recorder.start(nested)
        recorder.step({"push": {"left": torch.ones(2)}}, nested * 2)
        assert recorder.finish() == [True, True]
    expected = {
        "states/obs.arm": np.array([[1] * 3, [2] * 3], "f4"),
        "transitions/push.left": np.ones(1, "f4"),
    }
    assert_same(everything(dx.open_dataset(tmp_path))["episode_1"], expected)


class Loose(gymnasium.Env):
    """Has a slash in a key, gives a Box as a tuple, and adds a key that it does not declare."""

    observation_space = spaces.Dict({"robot/q": spaces.Box(0, 9, (2,))})
    action_space = spaces.Tuple([spaces.Discrete(1), spaces.Discrete(1, start=4)])

    def reset(self, *, seed):
        return {"robot/q": (1.0, 2.0), "extra": 7}, {}

    def step(self, action):
        return {"robot/q": (3.0, 4.0), "extra": 8}, 0, True, False, {}


def test_observations_that_take_liberties_with_their_space(tmp_path):
    [episode] = everything(dx.record(Loose, tmp_path, episodes=1)).values()
    found = [
        episode[name].tolist() for name in ("states/obs.robot.q", "states/obs.extra", "transitions/action.1")
    ]
    assert found == [[[1, 2], [3, 4]], [7, 8], [4]]


class ResetsItself(gymnasium.Env):
    """Its observation is the time. It starts again within the third step, and keeps the last under ``key``."""

    observation_space, action_space = gymnasium.spaces.Box(0, 9, ()), gymnasium.spaces.Discrete(2)

    def __init__(self, key):
        self.key, self.metadata = key, {"autoreset_mode": "SameStep"}

    def reset(self, *, seed=None, options=None):
        self.time = np.float32(0)
        return self.time, {}

    def step(self, action):
        self.time = last = self.time + np.float32(1)
        return (
            (self.reset()[0], 0, True, False, {self.key: last}) if last == 3 else (last, 0, False, False, {})
        )


def test_an_environment_that_resets_within_step_gives_its_true_end_or_is_refused(tmp_path):
    dx.record(lambda: ResetsItself("final_obs"), tmp_path / "kept", episodes=1)
    data = dx.open_dataset(tmp_path / "kept")
    assert data.read(data.ids[0], "obs").tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="resets within step"):
        dx.record(lambda: ResetsItself("other"), tmp_path / "refused", episodes=1)


def test_rows_that_finish_together_each_get_their_own_steps_and_verdict(tmp_path):
    context, values = dx.EpisodeContext(6), np.arange(6 * 5, dtype="f4").reshape(6, 5, 1)
    values[4, 2] = np.nan
    with dx.EpisodeRecorder(context, dx.DynamicsShardWriter(tmp_path, {})) as recorder:
        with context.reset():
            recorder.start({"q": values[:, 0]}, ids=list("abcdef"))
        for step, rows in enumerate([[1, 2, 3, 4, 5], [5, 4, 2, 1], [1, 2], [2]], 1):
            recorder.step({"u": -values[rows, step]}, {"q": values[rows, step]}, rows)
        with context.reset([3]):
            pass
        assert recorder.finish([5, 4, 3, 2, 1, 0]) == [True, False, False, True, True, False]
    data = dx.open_dataset(tmp_path)
    assert dx.rejections(tmp_path)["source"].tolist() == ["finite", "reset", "length"]
    for id, row, steps in (("f", 5, 2), ("c", 2, 4), ("b", 1, 3)):
        assert_same(data.read(id, "q"), values[row, : steps + 1])
        assert_same(data.read(id, "u"), -values[row, 1 : steps + 1])
        assert data.metadata_of(id)["provenance"] == context.snapshot([row])[0]


@pytest.mark.parametrize(("value", "bound"), [(-1.0, 0.0), (2.0, None), (4.0, 3.0)])
def test_a_limit_does_not_override_a_bound_that_is_given_with_it(value, bound):
    episode = dx.checks.Episode({"transitions/x": np.array([[1.0], [value]])}, 2)
    rejection = dx.checks.bounded("x", 3, low=0)(episode)
    assert (rejection and rejection.metadata["bound"]) == bound
