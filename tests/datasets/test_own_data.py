"""Dicts, DataFrames and .npz files open in one line, NaNs and all."""

import os
import pickle

import matplotlib.text
import numpy as np
import pandas as pd
import pytest
import torch
from tensordict import TensorDict

import dynexplore as dx
from tests.support.data import Payload, assert_same, problems
from tests.support.formats import noise
from tests.support.page import text_of


def episode(n):
    action = noise(n, 20, 2)
    action[5, 1] = np.nan if n == 1 else 0
    return {"state": noise(9 + n, 20, 2), "action": action, "task": f"task {n}"}


def as_frame(_):
    rows = [
        {"run": n, "t": pd.Timestamp(2020, 1, 1) + pd.Timedelta(100 * step, "ms"), "task": own["task"]}
        | {"state": own["state"][step], "vx": own["action"][step, 0], "vy": own["action"][step, 1]}
        for n, own in enumerate(map(episode, range(3)))
        for step in reversed(range(20))
    ]
    frame = pd.DataFrame(rows).astype({"vx": "f4", "vy": "f4"})
    return dx.from_dataframe(frame, episode="run", time="t", dt=0.1, fields={"action": ["vx", "vy"]})


def as_files(folder):
    for n, save in enumerate([np.savez, np.savez_compressed, np.savez]):
        own = episode(n) | {"dt": 0.1}
        save(folder / f"{n}.npz", **own | ({"state": np.asfortranarray(own["state"])} if n == 2 else {}))
    return dx.open_dataset(folder)


@pytest.mark.parametrize(
    "open_it", [lambda _: dx.from_episodes([episode(n) for n in range(3)], dt=0.1), as_frame, as_files]
)
def test_it_opens_and_works_with_every_view_sampler_and_audit(tmp_path, open_it):
    data = pickle.loads(pickle.dumps(open_it(tmp_path)))
    assert (data.ids, data.dt, data.problems, data.metadata_of("2")["task"]) == (
        ("0", "1", "2"),
        0.1,
        (),
        "task 2",
    )
    for n in range(3):
        assert_same(
            {name: data.read(str(n), name, 3) for name in ("state", "action")},
            {name: episode(n)[name][3:] for name in ("state", "action")},
        )
    assert [(f.code, f.steps) for f in dx.audit_dataset(data).findings] == [("nonfinite", (5, 5))]
    assert len(dx.quality(data)) == 3 and dx.statistics(data)["action"].count.tolist() == [60, 59]
    clean = data.exclude(steps={"1": [(5, 6)]})
    assert sum(len(batch["step"]) for batch in dx.Samples(clean, {"action": range(4)}).loader(8)) == 59
    assert len(dx.DynamicsWindowDataset(clean, "train", 20)) == 2
    assert (
        dx.TrajectorySource(clean, obs="state", actions="action")
        .sample_context(99, dx.SequenceSpecCfg(2, 4))["actions"]
        .isfinite()
        .all()
    )
    explorer = dx.explore(clean)
    for title in explorer.titles:
        explorer.open_tab(title)
        explorer.trajectory, explorer.step = "1", 5
    explorer.open_tab("Masks")
    assert not explorer.errors and all(
        said in text_of(explorer) for said in ("1 step excluded", "step 5 was excluded")
    )


def test_states_nested_keys_tensors_and_texts():
    content = TensorDict(
        {"obs": {"q": torch.zeros(4, 2)}, "action": torch.ones(3), "gain": torch.tensor(2), "task": "go"}
    )
    data = dx.from_episodes({"first": content})
    assert (data.ids, list(data.fields)) == (("first",), ["states/obs.q", "transitions/action"])
    assert data.metadata_of("first") == {"gain": 2, "task": "go"} and not dx.explore([episode(0)]).errors


def test_npz_files_in_subfolders_are_never_unpickled_and_damage_is_a_loss(tmp_path):
    for name in ("a/x", "b/x", "b/y"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.savez(tmp_path / name, action=noise(0, 5, 2), extra=np.array([Payload(tmp_path / "ran")] * 5))
    os.truncate(tmp_path / "b/y.npz", 200)
    data = dx.open_dataset(tmp_path)
    assert data.ids == ("a/x", "b/x") and "not numeric" in problems(data)["extra"]
    assert [loss.place for loss in data.losses] == ["b/y.npz"] and not (tmp_path / "ran").exists()


def test_whatever_else_is_refused_shows_the_way_in(tmp_path):
    (tmp_path / "log.csv").write_text("run,x\n0,1\n")
    for subject in (tmp_path / "log.csv", tmp_path, pd.DataFrame({"x": [1]}), np.zeros(3)):
        with pytest.raises((TypeError, dx.DatasetError), match="from_dataframe"):
            dx.explore(subject)


def test_a_models_outputs_can_be_attached(store):
    data = dx.open_dataset(store)
    more = data.with_fields({"guess": lambda id: 2 * data.read(id, "action")}).with_metadata(
        {"score": {"e1": 0.5}}
    )
    batch = dx.Samples(more, {"guess": [0, 1], "action": [0, 1]}).get_batch(range(20))
    assert_same(batch["guess"], 2 * batch["action"])
    assert more.table()["score"].dropna().tolist() == [0.5] and more.fingerprint != data.fingerprint
    with pytest.raises(ValueError, match="'e0' has 5 steps"):
        data.with_fields({"guess": lambda _: np.zeros(99)})


@pytest.mark.parametrize("more", [{"reward": 1.0}, {"image": np.zeros((32, 32, 3), np.uint8)}])
def test_a_dict_per_step_is_stacked_and_is_not_taken_for_an_episode(more):
    steps = [
        {"obs": {"q": torch.full((7,), t)}, "action": np.full(7, -t), "task": "wave", **more}
        for t in range(5)
    ]
    with pytest.raises(ValueError, match="steps of one episode"):
        dx.from_episodes(steps)
    data = dx.from_episodes([[*steps, {"obs": {"q": np.full(7, 5)}, "action": None, "success": True}]])
    assert data.read("0", "states/obs.q")[:, 0].tolist() == [0, 1, 2, 3, 4, 5]
    assert data.read("0", "action").shape == (5, 7) and data.metadata_of("0") == {
        "task": "wave",
        "success": True,
    }
    with pytest.raises(ValueError, match="step 1 has no action"):
        dx.from_episodes([[steps[0], {"obs": steps[1]["obs"]}, steps[2]]])


def test_episodes_of_one_length_are_not_taken_for_steps():
    x = noise(0, 20)
    for episode in (
        {"image": np.zeros((20, 8, 8, 3)), "action": x, "truncated": True},
        {"x": x, "u": x, "goal": x[:3]},
    ):
        assert dx.from_episodes([episode] * 3).lengths.tolist() == [20] * 3
    assert dx.from_episodes(dict(enumerate([{"x": x, "reward": 1.0}] * 2))).lengths.tolist() == [20] * 2


def test_predictions_of_next_states_start_at_step_1():
    truth = noise(0, 9, 12)
    predicted = truth[1:].copy()
    predicted[4, 10] += 12**0.5
    data = dx.from_episodes([{"q": truth}]).with_fields({"q_pred": {"0": predicted}}, start=1)
    assert dx.prediction_errors(data, {"q": "q_pred"}).loc["0"].tolist() == pytest.approx([8**-0.5, 1, 5])
    figure = dx.plots.trajectory(data, "0", overlay={"q": "q_pred"})
    words = {text.get_text() for text in figure.findobj(matplotlib.text.Text)}
    assert {"[10]", "worst step, 5"} <= words and "NaN or infinite" not in words
    with pytest.raises(ValueError, match="pass start=1"):
        data.with_fields({"again": {"0": predicted}})
