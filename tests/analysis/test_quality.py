"""Faults of known size, planted in sound data, and no alarm without them."""

import json

import numpy as np
import pytest

import dynexplore as dx
from tests.support.data import REPOSITORY
from tests.support.formats import noise
from tests.support.lerobot import picture, write_lerobot

ARM = REPOSITORY / "data_samples/arm"


def test_the_samples_planted_faults_are_found_and_nothing_else():
    table = dx.quality(ARM)
    starts = table["idle_start"]
    assert abs(starts["3"] - 25) <= 3 and abs(starts["11"] - 40) <= 3 and starts.drop(["3", "11"]).max() <= 5
    assert table["lag"].to_dict() == {id: 5 if id == "7" else 1 for id in table.index}
    assert table.query("frozen_frames > 0").index.tolist() == ["14"]
    assert not table[["jumps", "blank_frames"]].to_numpy().any() and not any(table["stuck_channels"])
    found = {(f.code, *f.offenders) for f in dx.audit_dataset(ARM).findings}
    assert found == {("frozen_camera", "14"), ("split_leak", "22")}
    clean = dx.open_dataset(ARM).trim({"11": (40, None)}).exclude(["22"], steps={"14": [(15, 60)]})
    assert dx.audit_dataset(clean).ok and dx.quality(clean)["idle_start"]["11"] <= 3


def test_a_lag_is_not_measured_across_excluded_steps():
    data = dx.open_dataset(ARM).select(["7"]).exclude(steps={"7": [(15, 35)]})
    assert dx.quality(data)["lag"]["7"] == 5


@pytest.fixture
def pusht(outside_data):
    data = dx.open_dataset(outside_data / "real/zarr/pusht")
    return [{name: data.read(id, name) for name in ("state", "action")} for id in data.ids[:40]]


def test_faults_planted_in_real_demonstrations(pusht):
    before = dx.quality(dx.from_episodes(pusht))
    assert before["jumps"].sum() == 0 and before["outlier"].max() < 4 and before["idle_start"].max() < 10
    assert not any(before["stuck_channels"]) and before["lag"].between(1, 3).all()
    pusht[1] = {name: np.r_[rows[[0] * 30], rows, rows[[-1] * 20]] for name, rows in pusht[1].items()}
    pusht[2]["state"] = pusht[2]["state"][np.maximum(np.arange(len(pusht[2]["state"])) - 6, 0)]
    pusht[3]["state"][:, 1] = 200
    pusht[4]["state"][50:, 0] += 2000
    pusht[5]["action"] *= 57
    after = dx.quality(dx.from_episodes(pusht))
    grown = after[["idle_start", "idle_end", "lag"]] - before[["idle_start", "idle_end", "lag"]]
    assert (grown["idle_start"]["1"], grown["idle_end"]["1"], grown["lag"]["2"]) == (30, 20, 6)
    assert (after["stuck_channels"]["3"], after["jumps"]["4"], after["outlier"].idxmax()) == (
        ("state [1]",),
        1,
        "5",
    )


def test_a_lag_and_a_frozen_camera_planted_in_a_real_droid_episode(outside_data):
    data, camera = (
        dx.open_dataset(outside_data / "real/lerobot/v30-cosmos-droid"),
        "observation.image.exterior_image_2_left",
    )
    own = {
        "action": data.read("0", "action.joint_position"),
        "state": np.c_[
            data.read("0", "observation.state.joint_positions"),
            data.read("0", "observation.state.cartesian_position"),
        ],
    }
    own["image"] = data.read("0", camera)[:, ::2, ::2]
    [before] = dx.quality(dx.from_episodes([own])).itertuples()
    own["state"], own["image"][200:600] = own["state"][np.maximum(np.arange(722) - 4, 0)], own["image"][199]
    [after] = dx.quality(dx.from_episodes([own])).itertuples()
    assert (before.frozen_frames, before.blank_frames, before.jumps, after.lag - before.lag) == (0, 0, 0, 4)
    assert 400 <= after.frozen_frames <= 405


def path(seed):
    return np.sin(np.linspace(0, 2, 30)[:, None] + noise(seed, 3))


def test_blank_and_stale_cameras_are_findings():
    episodes = [
        {"state": path(n), "top": np.stack([picture(2 * n, step // 9) for step in range(30)])}
        for n in range(3)
    ]
    for n, own in enumerate(episodes):
        own["top"] = own["top"] // 2 + np.uint8(np.arange(30) % 3 * 3)[:, None, None, None]
        own["wrist"] = own["top"] * np.uint8(n > 0)
    episodes[2]["top"][:2] = episodes[1]["top"][-1]
    episodes[2]["top"][2:] += 100
    found = [
        (f.code, f.field, f.trajectory, f.steps)
        for f in dx.audit_dataset(dx.from_episodes(episodes)).findings
    ]
    assert found == [
        ("stale_frames", "transitions/top", "2", (0, 1)),
        ("blank_camera", "transitions/wrist", "0", (0, 0)),
    ]
    assert dx.quality(dx.from_episodes(episodes))["blank_frames"].tolist() == [30, 0, 0]


def test_misleading_signals_are_notes(tmp_path):
    def notes(data):
        return " ".join(dx.audit_dataset(data).notes)

    sound = [{"state": path(n), "action": path(n) + 0.01} for n in range(3)]
    assert not any(words in notes(dx.from_episodes(sound)) for words in ("equal at every", "wrap"))
    assert "action and state are equal" in notes(
        dx.from_episodes([own | {"action": own["state"]} for own in sound])
    )
    sound[1]["state"][:, 2] = np.angle(np.exp(1j * np.linspace(0, 6, 30)))
    assert "wrap, and so jump by a full turn: state [2]" in notes(dx.from_episodes(sound))
    columns = {"action": lambda n, step: path(n)[step, :2].tolist()}
    root = write_lerobot(
        tmp_path, [30, 30], columns=columns, action_space={"low": [-1, -1], "high": [0.5, 1]}
    )
    (root / "meta/stats.json").write_text(json.dumps({"action": {"mean": [5, 5]}}))
    assert "past the bounds" in notes(root) and "The mean of action in meta/stats.json disagree" in notes(
        root
    )


def test_an_arm_that_only_settles_under_zero_commands_is_idle(outside_data):
    data = dx.open_dataset(next((outside_data / "real/robomimic").glob("*lift*")))
    first_commands = [data.read(id, "actions")[:, :6].any(axis=1).argmax() for id in data.ids]
    assert dx.quality(data)["idle_start"].tolist() == first_commands == [27, 43, 147]


def test_steady_motion_under_one_held_action_is_not_idle():
    steps = np.arange(200)
    action = np.c_[np.sin(steps / 9)[:, None] * (steps[:, None] >= 20) * [1, 2, 3], np.ones(200)]
    assert (
        dx.quality(dx.from_episodes([{"action": action, "state": action.cumsum(axis=0)}]))["idle_start"]["0"]
        == 0
    )
