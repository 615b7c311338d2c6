"""Faults planted in real Hopper trajectories, each with a near miss that must stay clean."""

import json

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dynexplore as dx
from tests.support.data import HOPPER, damage_array
from tests.support.lerobot import picture
from tests.support.page import click, text_of

SPLITS = ["train"] * 4 + ["validation", "test"]


@pytest.fixture
def demos():
    """Six episodes of 40 steps, with an index, a clock, a flag and a simulator's time inside the state."""
    data = dx.open_dataset(HOPPER)
    ids = [id for id in data.ids if data.length_of(id) >= 40][:6]
    return [{"q": data.read(id, "q", 0, 40), "actions": data.read(id, "action", 0, 40)} for id in ids]


def write(folder, demos, splits=SPLITS):
    with h5py.File(folder / "demo.hdf5", "w") as file:
        file.create_group("data").attrs["env_info"] = '{"control_freq": 10}'
        for number, demo in enumerate(demos):
            steps = np.arange(len(demo["q"]))
            extras = {
                "index": steps + 100 * number,
                "timestamp": steps / 10,
                "dones": 1.0 * (steps == steps[-1]),
            }
            file.create_group(f"data/d{number}").update(
                {**extras, **demo, "q": np.c_[demo["q"], steps * 0.002]}
            )
            file[f"data/d{number}"].attrs["scene"] = "aabbcd"[number]
        for mask, split in (("train", "train"), ("valid", "validation")):
            file[f"mask/{mask}"] = np.array([f"d{n}" for n, own in enumerate(splits) if own == split], "S")
    return folder / "demo.hdf5"


def audit(folder, demos, **options):
    return dx.audit_dataset(write(folder, demos), **options)


def places(report):
    return [(f.code, f.trajectory, f.steps, f.other, f.other_steps) for f in report.findings]


def test_clean_data_is_clean_and_accounted_for(tmp_path, demos):
    demos[5] = {name: rows[:0] for name, rows in demos[5].items()} | {
        "index": [],
        "timestamp": [],
        "dones": [],
    }
    report = dx.audit_dataset(HOPPER)
    report.raise_if_failed()
    assert report.ok and "could not be decided" in " ".join(report.notes)
    with h5py.File(path := write(tmp_path, demos[:5]), "r+") as file:
        file.create_group("data/d5")
    report = dx.audit_dataset(dx.open_dataset(path).select(["d0", "d1", "d4"]))
    assert report.accounting == {"found": 6, "left_out": 3, "train": 2, "validation": 1, "test": 0}
    assert report.ok and "No trajectory is in test." in " ".join(report.notes)
    report = dx.audit_dataset(dx.open_dataset(path).select(["d4"]))
    assert json.loads(report.to_json())["findings"] == [
        {"code": "empty_split", "message": "No trajectory is in train.", "evidence": {}}
    ]
    with pytest.raises(AssertionError, match="empty_split"):
        report.raise_if_failed()


@pytest.mark.parametrize(("target", "code"), [(4, "split_leak"), (3, "duplicate")])
@pytest.mark.parametrize("part", [slice(0, 40), slice(11, 23)], ids=["renamed", "trimmed"])
def test_a_copy_is_found_under_any_id_index_and_clock(tmp_path, demos, target, code, part):
    demos[target] = {name: rows[part] for name, rows in demos[1].items()}
    steps = part.stop - part.start
    assert places(audit(tmp_path, demos)) == [
        (code, f"d{target}", (0, steps - 1), "d1", (part.start, part.stop - 1))
    ]


def test_a_spliced_run_is_found_and_blamed_on_the_held_out_side(tmp_path, demos):
    for name in ("q", "actions"):
        demos[0][name][25:35] = demos[5][name][3:13]
    assert places(audit(tmp_path, demos)) == [("split_leak", "d5", (3, 12), "d0", (25, 34))]


def test_near_misses_of_a_copy(tmp_path, demos):
    demos[4]["actions"] = demos[0]["actions"]
    for demo in demos:  # All rest in one pose before they start.
        demo["q"][:15], demo["actions"][:15] = 1, 0
    assert audit(tmp_path, demos).ok


@pytest.mark.parametrize("same_scene", [True, False])
def test_cameras_decide_where_the_signals_match(tmp_path, demos, same_scene):
    demos[4] = dict(demos[0])
    for number, demo in enumerate(demos):
        demo["camera"] = np.stack([picture(number * (not same_scene), step) for step in range(40)])
    report = audit(tmp_path, demos)
    assert report.ok == (not same_scene) == ("other pictures" in " ".join(report.notes))


def test_a_group_in_two_splits_leaks(tmp_path, demos):
    assert audit(tmp_path, demos, group_by="scene").ok
    [finding] = dx.audit_dataset(
        write(tmp_path, demos, ["train"] * 3 + ["validation"] + SPLITS[4:]), group_by="scene"
    ).findings
    assert (finding.code, finding.offenders, finding.other) == ("split_leak", ("d3",), "d2")


@pytest.mark.parametrize(
    ("shift", "words"), [(0.06, "jumps by 1.6"), (-0.1, "repeats"), (-0.3, "backwards"), (0.04, None)]
)
def test_gaps_in_time(tmp_path, demos, shift, words):
    demos[2]["timestamp"] = (np.arange(40) / 10 + shift * (np.arange(40) >= 17)).round(6)
    report = audit(tmp_path, demos)
    assert places(report) == [("time_gap", "d2", (16, 17), None, None)] * bool(words)
    assert not words or words in report.findings[0].message


def test_declared_breaks_masked_nans_and_other_time_units_are_no_faults(tmp_path, demos):
    for demo in demos:
        demo["continuity_id"], demo["valid"] = np.arange(40) // 20, np.arange(40) != 5
        demo["timestamp"] = 1_700_000_000 * 10**9 + 10**8 * (np.arange(40) + 50 * demo["continuity_id"])
        demo["q"][5] = np.nan
    assert audit(tmp_path, demos).ok


def test_a_nonfinite_value_is_found_by_field_step_and_channel(tmp_path, demos):
    demos[1]["actions"][3, 0] = 1e38
    demos[3]["q"][[7, 9], 2] = np.inf, np.nan
    [finding] = audit(tmp_path, demos).findings
    assert finding.code == "nonfinite" and finding.evidence == {
        "trajectory": "d3",
        "steps": (7, 7),
        "field": "transitions/q",
        "channels": (2,),
        "offenders": ("d3",),
    }


def test_a_channel_that_moves_only_outside_train(tmp_path, demos):
    for demo in demos:
        demo["actions"][:, 1] = 0.25
    report = audit(tmp_path, demos)
    assert report.ok and "transitions/actions [1]" in " ".join(report.notes)
    demos[5]["actions"][31:, 1] = 0.5
    report = audit(tmp_path, demos)
    assert places(report) == [("constant_channel", "d5", (31, 31), None, None)] and report.findings[
        0
    ].channels == (1,)


@pytest.mark.torch_files
def test_public_datasets_raise_no_false_alarm(outside_data):
    """The v2.1 fixtures do hold one episode twice. DROID's has no task, and its roll hovers at a half turn."""
    for path in [*outside_data.glob("real/*/*/"), *outside_data.glob("real/*/*/*.pt")]:
        if path.name not in ("vault-packaged", "v30-embodichain-unfinalized", "bridge-debug"):
            data = dx.open_dataset(path)
            for finding in dx.audit_dataset(data).findings:
                if "droid" in path.name and finding.code == "missing_task":
                    assert data.metadata_of("0")["task"] == " |  | "
                elif "droid" in path.name and finding.code == "rotation_flip":
                    roll = data.read("0", finding.field)[:, 3]
                    assert finding.channels == (3,) and finding.size == (np.abs(np.diff(roll)) > 6).sum()
                elif "droid" in path.name:
                    assert finding.code == "unreadable" and ".mp4 is missing" in finding.message
                else:
                    assert path.name.startswith("v21-studio") and finding.code == "duplicate"
                    for name in ("action", "observation.state", "observation.images.cam"):
                        assert np.array_equal(data.read("0", name), data.read("1", name))


def test_a_finding_opens_its_evidence_and_its_offender_can_be_left_out(tmp_path, demos):
    demos[5] = {name: rows[11:] for name, rows in demos[1].items()}
    demos[3]["q"][7, 2] = np.nan
    explorer = dx.explore(write(tmp_path, demos))
    assert "1 leak between splits" in text_of(explorer.open_tab("Splits"))
    tab = explorer.open_tab("Audit")
    band = dx.plots.finding(explorer.selection, tab.report.findings[0]).axes[1].patches[0]
    assert (band.get_x(), band.get_width()) == (10.5, 29)
    tab.finding.value = 1
    tab.open_place.click()
    assert (explorer.trajectory, explorer.step) == ("d3", 7) and isinstance(explorer.tab, dx.TrajectoriesTab)
    click(explorer.open_tab("Audit"), "Exclude trajectory")
    assert "d3" not in explorer.selection and [f.code for f in tab.report.findings] == ["split_leak"]
    click(tab, "Exclude every offender")
    assert (
        explorer.selection.ids == ("d0", "d1", "d2", "d4")
        and eval(explorer.code).to_dict() == tab.report.to_dict()
    )
    click(tab, "Take them back")
    assert len(explorer.selection) == 6 and not explorer.errors


def statistics_of(folder, train, validation=()):
    with dx.DynamicsShardWriter(folder, {}) as writer:
        for split, episodes in (("train", train), ("validation", validation)):
            for number, rows in enumerate(episodes):
                writer.add_trajectory(f"{split}{number}", {}, {"x": rows}, split=split)
    return dx.statistics(folder)


@given(cuts=st.sets(st.integers(1, 999), max_size=6))
@pytest.mark.parametrize(
    ("rows", "key", "right"),
    [
        (np.array([0, 255], "u1"), "std", 127.5),
        (np.array([10_000, 10_001, 10_002], "f4"), "std", 0.8165),
        (np.repeat([0.0, 50], [900, 100]), "q99", 50),
        (np.array([0.0, 2]), "mean", 1),
    ],
)
def test_statistics_however_the_rows_are_divided(tmp_path_factory, rows, key, right, cuts):
    episodes = np.split(rows, sorted({cut % len(rows) for cut in cuts} - {0}))
    found = statistics_of(tmp_path_factory.mktemp("s"), episodes, [np.full(1, 200, rows.dtype)])[
        "transitions/x"
    ]
    assert getattr(found, key) == pytest.approx(right, abs=1e-4) and (found.count, found.rank_error) == (
        len(rows),
        0,
    )


def test_statistics_equal_numpy_and_say_where_they_came_from():
    data = dx.open_dataset(HOPPER).select(split="test")
    found, rows = (
        dx.statistics(HOPPER, split="test", fields=["q"]),
        np.concatenate([data.read(id, "q") for id in data.ids]),
    )
    expected = [
        rows.mean(0),
        rows.std(0),
        rows.min(0),
        rows.max(0),
        *np.quantile(rows, [0.01, 0.5, 0.99], axis=0),
    ]
    np.testing.assert_allclose(found.table().drop(columns="count").T, expected)
    saved = json.loads(found.to_json())
    assert (list(found), saved["split"], saved["dataset"], saved["fingerprint"]) == (
        ["states/q"],
        "test",
        str(HOPPER),
        data.fingerprint,
    )


def test_cameras_are_described_per_colour_within_the_stated_error(tmp_path):
    frames = np.random.default_rng(0).integers([100, 200, 256], size=(45, 500, 500, 3), dtype=np.uint8)
    found = statistics_of(tmp_path, [frames[:7], frames[7:]])["x"]
    np.testing.assert_allclose(found.mean, frames.mean(axis=(0, 1, 2)))
    np.testing.assert_allclose(found.std, frames.std(axis=(0, 1, 2)))
    assert found.rank_error == 0
    exact = np.quantile(frames.reshape(-1, 3), [0, 0.01, 0.5, 0.99, 1], axis=0)
    np.testing.assert_array_equal([found.min, found.q01, found.q50, found.q99, found.max], exact)
    sampled = dx.statistics(dx.from_episodes([{"depth": frames.astype("u2")}]))["depth"]
    assert 0 < sampled.rank_error < 0.002 and np.abs(sampled.q50 - exact[2]).max() <= 1


@pytest.mark.parametrize("name", ["tick", "obs/time_stamp", "episode"])
def test_a_counter_under_any_name_does_not_hide_a_copy(tmp_path, demos, name):
    demos[4] = {key: rows[5:35] for key, rows in demos[1].items()}
    for number, demo in enumerate(demos):
        demo[name] = 1000 * number + np.arange(len(demo["q"])) * (name != "episode")
    assert [finding.code for finding in audit(tmp_path, demos).findings] == ["split_leak"]


def test_flags_and_matrices_can_be_constant_and_any_clock_can_jump(tmp_path, demos):
    for number, demo in enumerate(demos):
        demo["grip"], demo["mass"] = np.full(40, number == 4), np.full((40, 18, 18), 1.0 + (number == 5))
    with h5py.File(path := write(tmp_path, demos), "r+") as file:
        for demo in file["data"].values():
            demo["obs/time"] = demo.pop("timestamp")[()]
        file["data/d0/obs/time"][30:] += 1
    found = [(f.code, f.field, f.trajectory) for f in dx.audit_dataset(path).findings]
    constants = [
        ("constant_channel", "transitions/grip", "d4"),
        ("constant_channel", "transitions/mass", "d5"),
    ]
    assert found == [("time_gap", "transitions/obs.time", "d0"), *constants]


@pytest.mark.parametrize("field", ["actions", "q", "timestamp", "valid"])
def test_damage_to_any_one_array_is_a_finding_and_hides_no_other(tmp_path, demos, field):
    for number, demo in enumerate(demos):
        demo |= {"valid": np.ones(40, bool), "grip": (np.arange(40) > 20) * (number >= 4) * 1.0}
    demos[2]["timestamp"] = (np.arange(40) + 3 * (np.arange(40) > 9)) / 10
    path = write(tmp_path, demos)
    damage_array(path, f"data/d4/{field}")
    assert [(f.code, f.trajectory or f.offenders[0]) for f in dx.audit_dataset(path).findings] == [
        ("time_gap", "d2"),
        ("unreadable", "d4"),
        ("constant_channel", "d5"),
    ]


@pytest.mark.parametrize("late", [0, 5])
def test_a_clock_that_is_a_state_is_checked_to_its_last_row(tmp_path, late):
    with dx.DynamicsShardWriter(tmp_path, {"dt": 0.1}) as writer:
        for id, split in zip("abc", SPLITS[3:], strict=True):
            times = np.append(np.arange(20) / 10, 2 + late * (id == "b"))
            writer.add_trajectory(id, {"timestamp": times}, {"valid": np.ones(20, bool)}, split=split)
    gaps = [(f.trajectory, f.steps) for f in dx.audit_dataset(tmp_path).findings if f.code == "time_gap"]
    assert gaps == [("b", (19, 20))] * bool(late)


@pytest.mark.parametrize("shape", [(77, 64), (20, 16, 3)], ids=["embeddings", "point tracks"])
def test_floats_shaped_like_a_picture_are_pooled_only_under_a_cameras_name(tmp_path, shape):
    values = np.random.default_rng(0).normal(np.arange(shape[-1]), size=(9, *shape))
    with dx.DynamicsShardWriter(tmp_path, {}) as writer:
        writer.add_trajectory("a", {}, {"image_features": values, "depth_top": values}, split="train")
    found = dx.statistics(tmp_path)
    np.testing.assert_allclose(found["image_features"].mean, values.mean(axis=0))
    np.testing.assert_allclose(found["image_features"].q99, np.quantile(values, 0.99, axis=0))
    assert found["depth_top"].std.shape == shape[2:]
    np.testing.assert_allclose(found["depth_top"].std, values.std(axis=(0, 1, 2)))


@pytest.mark.parametrize("scale", [1, 0.25])
def test_discrete_values_stored_as_floats_match_by_chance_but_not_for_long(tmp_path, scale):
    actions = scale * np.random.default_rng(0).integers(-1, 2, (40, 200)).astype(float)
    actions[39, 20:140] = actions[3, 50:170]
    with dx.DynamicsShardWriter(tmp_path, {}) as writer:
        for n, own in enumerate(actions):
            writer.add_trajectory(f"e{n}", {}, {"action": own, "reward": -np.ones(200)}, split=SPLITS[n % 6])
    assert [(f.code, f.trajectory, f.other) for f in dx.audit_dataset(tmp_path).findings] == [
        ("duplicate", "e39", "e3")
    ]


def test_statistics_pass_over_invalid_steps_and_a_last_state_follows_its_last_step(tmp_path):
    with dx.DynamicsShardWriter(tmp_path, {}) as writer:
        for id, first, valid in (("a", 0, [1, 0, 1]), ("b", 10, [0, 1, 1, 0])):
            rows = first + np.arange(len(valid) + 1)
            writer.add_trajectory(id, {"q": rows}, {"u": rows[:-1], "valid": valid}, split="train")
    found = dx.statistics(tmp_path)
    assert (found["q"].count, found["q"].mean) == (5, pytest.approx(np.mean([0, 2, 3, 11, 12])))
    assert (found["u"].count, found["u"].mean) == (4, pytest.approx(np.mean([0, 2, 11, 12])))
