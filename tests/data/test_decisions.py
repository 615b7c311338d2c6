"""Exclusions are obeyed everywhere, and are saved without the data."""

import errno
import itertools
import json
import shutil

import h5py
import numpy as np
import pytest

import dynexplore as dx
from tests.faults.jobs import watching_io
from tests.support.data import REPOSITORY, write_robomimic, write_store
from tests.support.formats import noise
from tests.support.lerobot import CAMERA, write_lerobot

KEPT = [2, 3, 6, 7, *range(200, 210)]  # What the actions of `decided` count.


def decided(path):
    data = dx.open_dataset(path)
    first, second, third = data.ids[:3]
    data = data.trim({first: (2, 8)}, "idle").exclude([second], steps={first: [(4, 6)]}, reason="dropped it")
    return data.label(third, grade="gut")


@pytest.fixture
def saved(tmp_path):
    decided(write_robomimic(tmp_path / "demo.hdf5", [10] * 3)).save(tmp_path / "clean.json")
    return tmp_path / "clean.json"


def test_every_sampler_statistic_and_account_obeys_exclusions(tmp_path):
    data = decided(write_store(tmp_path, [10] * 3))
    samples = dx.Samples(data, {"gear": [-1, 0, 1]}, breaks=())
    batch = samples.get_batch(range(len(samples)))
    assert batch["gear"][:, 1].tolist() == KEPT and batch["gear"][:3].tolist() == [
        [2, 2, 3],
        [2, 3, 3],
        [6, 6, 7],
    ]
    assert samples.explain(1)["reason"].tolist() == ["real", "real", "excluded"]
    assert set(dx.coverage(samples).never_trained["reason"]) == {"excluded"}
    windows = dx.DynamicsWindowDataset(data, "train", 1)
    assert set(windows.get_batch(range(len(windows)))["transitions"]["gear"].flatten().tolist()) == set(
        KEPT
    ) - {3, 7}
    source = dx.TrajectorySource(data, obs="gear", actions="action", step_dt=1)
    contexts = source.sample_context(999, dx.SequenceSpecCfg(2, 2))
    assert set(contexts["obs"][contexts["valid"]].tolist()) == set(KEPT)
    assert dx.statistics(data)["gear"].mean == pytest.approx(np.mean(KEPT))
    assert dx.rejections(data)[["id", "reason"]].values.tolist() == [
        ["e1", "dropped it"],
        ["e0", "idle"],
        ["e0", "dropped it"],
        ["e0", "idle"],
    ]
    copy = dx.open_dataset(dx.convert(data, tmp_path / "copy"))
    assert copy.ids == ("e0/2", "e0/6", "e2") and copy.read("e0/6", "q")[:, 0].tolist() == [6, 7, 8]
    assert (copy.metadata_of("e0/6")["origin_start"], copy.metadata_of("e2")["grade"]) == (6, "gut")


def test_a_checkpoint_made_under_other_decisions_is_refused(store):
    data = dx.open_dataset(store)
    one, other = (data.exclude(steps={"e0": [own]}) for own in ((0, 1), (4, 5)))
    for make in (
        lambda own: dx.Samples(own, {"q": 0}).loader(4),
        lambda own: dx.DynamicsWindowDataset(own, "train", 1).loader(4),
        lambda own: dx.TrajectorySource(own, obs="q", actions="action", step_dt=1),
    ):
        make(one.label("e0", note="no matter")).load_state_dict(state := make(one).state_dict())
        with pytest.raises(ValueError, match="fingerprint|data"):
            make(other).load_state_dict(state)


@pytest.mark.parametrize(
    "steps", [{"e0": [(3, 99)]}, {"e0": [(2, 2)]}, {"e0": [(-1, 2)]}, {"e0": (1, 2)}, {"typo": [(0, 1)]}]
)
def test_an_unknown_id_or_stretch_is_refused(store, steps):
    with pytest.raises((KeyError, ValueError), match="'e0'|'typo'"):
        dx.open_dataset(store).exclude(steps=steps)


def test_the_set_comes_back_after_both_were_moved(saved, tmp_path_factory):
    expected = decided(saved.with_name("demo.hdf5")).resplit(validation=0.5)
    expected.save(saved, overwrite=True)
    found = dx.open_dataset(
        shutil.copytree(saved.parent, tmp_path_factory.mktemp("far") / "away") / saved.name
    )
    assert (found.fingerprint, found.decisions, found.split_seed) == (
        expected.fingerprint,
        expected.decisions,
        0,
    )


def test_version_1_opens_whole(tmp_path):
    data = dx.open_dataset(REPOSITORY / "tests/released/curation-1.json")
    assert (data.ids, data.splits, data.decisions.dropped) == (
        ("e0", "e3"),
        ("train", "validation"),
        {"e2": "slipped"},
    )
    assert (data.decisions.cuts, data.metadata_of("e3")["grade"]) == ({"e0": ((0, 1, "idle"),)}, 2)


def test_a_changed_trajectory_is_refused_and_an_appended_one_reported(saved):
    with h5py.File(saved.with_name("demo.hdf5"), "r+") as file:
        file.copy("data/demo_0", "data/demo_3")
    with pytest.warns(UserWarning, match="left out: demo_3"):
        assert dx.open_dataset(saved).ids == ("demo_0", "demo_2")
    with h5py.File(saved.with_name("demo.hdf5"), "r+") as file:
        file["data/demo_2/actions"][3] = 0
    with pytest.raises(
        dx.DatasetError, match="changed since it was saved: 'demo_2' in its transitions/actions"
    ):
        dx.open_dataset(saved)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"excluded"', '"exclude"', "'demo_1' has the unknown key 'exclude'"),
        ("[8, 10,", "[8, 11,", "'demo_0' has 10 steps"),
        ("[0, 2,", '["0", 2,', "step of 'demo_0'"),
        ('"train"', '"dev"', "needs a split"),
        ('"demo_1"', '"demo_0"', "'demo_0' stands twice"),
        ('"demo_2"', '"demo_9": {"excluded": "typo"}, "demo_2"', "no trajectory 'demo_9'"),
        ('": 2,', '": 3,', "version is 3"),
        ("demo.hdf5", "gone.hdf5", "not at .*gone.hdf5"),
        ("\n}", "", "malformed JSON"),
    ],
)
def test_a_slip_of_the_hand_is_named(saved, old, new, cause):
    saved.write_text(saved.read_text().replace(old, new, 1))
    with pytest.raises(dx.DatasetError, match=cause):
        dx.open_dataset(saved)


def test_an_edit_by_hand_in_a_windows_editor_counts(saved):
    content = json.loads(saved.read_text())
    content["trajectories"]["demo_2"]["excluded_steps"] = [[0, 5, "zu früh"]]
    saved.write_text(json.dumps(content, indent=4, ensure_ascii=False), "utf-8-sig", newline="\r\n")
    assert dx.open_dataset(saved).decisions.cuts["demo_2"] == ((0, 5, "zu früh"),)


def test_saving_replaces_only_decisions_and_a_failure_keeps_the_old_ones(saved):
    data, before = dx.open_dataset(saved).exclude(["demo_2"]), saved.read_text()
    saved.with_name("info.json").write_text("{}")
    with pytest.raises(FileExistsError):
        data.save(saved.with_name("info.json"))
    for failing in itertools.count():
        calls = itertools.count()

        def fail(*_, calls=calls, failing=failing):
            # As a kill would leave it.
            assert saved.read_text() == before or dx.open_dataset(saved).ids == ("demo_0",)
            if next(calls) == failing:
                raise OSError(errno.ENOSPC, "injected")

        try:
            with watching_io(fail):
                data.save(saved)
            break
        except (OSError, dx.DatasetError):
            continue
    assert failing > 5 and len(set(saved.read_text().splitlines()) - set(before.splitlines())) == 1


def test_what_is_excluded_twice_keeps_its_first_reason(store):
    data = dx.open_dataset(store)
    first, second = data.ids[:2]
    again = data.exclude([first], reason="lag").exclude(
        [first, second], steps={first: [(0, 1)]}, reason="leak"
    )
    assert again.trim({first: (1, None)}).decisions.dropped == {first: "lag", second: "leak"}


def test_an_excluded_field_and_a_given_rate_are_saved_and_exported(tmp_path):
    for number in range(3):
        dark = np.zeros((9, 16, 16, 3), np.uint8)
        np.savez(tmp_path / f"{number}.npz", action=noise(number, 9, 2), unused_camera=dark)
    data = dx.open_dataset(tmp_path, dt=0.2)
    report = dx.audit_dataset(data)
    assert not report.offenders and "exclude(fields=['unused_camera'])" in report.findings[0].message
    data.exclude(fields="unused_camera", reason="never plugged in").save(tmp_path / "clean.json")
    clean = dx.open_dataset(tmp_path / "clean.json")
    assert clean.decisions.dropped_fields == {"transitions/unused_camera": "never plugged in"}
    assert dx.audit_dataset(clean).ok and not clean.is_whole
    assert dx.Samples(clean, {"action": dx.Take("action", seconds=[0, 0.4])}).explain(0)["step"].tolist() == [
        0,
        2,
    ]
    copy = dx.open_dataset(dx.convert(clean, tmp_path / "copy"))
    assert (list(copy.fields), copy.dt) == (["transitions/action"], 0.2)
    with pytest.raises(KeyError, match="It was excluded"):
        clean.read("0", "unused_camera")
    with pytest.raises(ValueError, match=r"a step every 0\.2 s"):
        dx.open_dataset(tmp_path / "copy", dt=0.1)


def test_excluding_a_damaged_field_ends_its_loss(tmp_path):
    root = write_lerobot(tmp_path / "set", [6, 9, 7], 2)
    (root / f"videos/chunk-001/{CAMERA}/episode_000002.mp4").unlink()
    data = dx.open_dataset(root)
    assert data.losses and not (rest := data.exclude(fields=[CAMERA])).losses
    assert "unreadable" not in [finding.code for finding in dx.audit_dataset(rest).findings]
    assert dx.convert(rest, tmp_path / "copy").steps == 22


def test_a_decision_does_not_inherit_what_was_known_of_the_set_before_it():
    data = dx.from_episodes([{"action": np.arange(6.0)}])
    assert data.is_whole and data.fingerprint
    cut = data.exclude(steps={"0": [(0, 2)]})
    assert not cut.is_whole and cut.fingerprint != data.fingerprint and data.is_whole
