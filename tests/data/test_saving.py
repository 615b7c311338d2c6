"""What a save may replace, what happens to episodes that come later, and files of version 1."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

import dynexplore as dx
from tests.support.data import REPOSITORY, write_robomimic

RELEASED = REPOSITORY / "tests/released/0.2.0/collecting"


def collect(folder, numbers, **more):
    folder.mkdir(exist_ok=True)
    for number in numbers:
        np.savez(folder / f"e{number}.npz", action=np.full((4, 2), number, "f4"), scene=number % 7, **more)
    return folder


def reopened(path):
    with pytest.warns(UserWarning, match=r"with_new\(\) takes them in"):
        return dx.open_dataset(path)


def test_a_save_replaces_only_what_the_set_came_from(tmp_path):
    data, path = dx.open_dataset(collect(tmp_path / "data", range(4))), tmp_path / "clean.json"
    data.exclude(["e0"]).save(path)
    data.exclude(["e0"]).save(path)  # As when a cell is run again. Nothing is lost by it.
    with pytest.raises(FileExistsError, match="holds other decisions"):
        data.exclude(["e1"]).save(path)
    mine, theirs = dx.open_dataset(path), dx.open_dataset(path)
    (mine := mine.exclude(["e1"])).save(path)
    mine.select(split="train").label("e2", grade=1).save(path)
    with pytest.raises(FileExistsError, match="has changed since"):
        theirs.exclude(["e3"]).save(path)
    assert not theirs.may_replace(path) and dx.open_dataset(path).ids == ("e2", "e3")
    theirs.save(path, overwrite=True)
    assert dx.open_dataset(path).ids == ("e1", "e2", "e3")


def test_overwrite_spares_a_file_of_another_kind_and_a_missing_folder_is_named(tmp_path):
    data = dx.open_dataset(collect(tmp_path / "data", range(2)))
    (tmp_path / "info.json").write_text("{}")
    with pytest.raises(FileExistsError, match="no saved decisions"):
        data.save(tmp_path / "info.json", overwrite=True)
    with pytest.raises(FileNotFoundError, match="no folder .*typo"):
        data.save(tmp_path / "typo/clean.json")


@pytest.mark.parametrize(
    "rule", [{}, {"seed": 3, "validation": 0.3, "test": 0.2}, {"validation": 0.3, "group_by": "scene"}]
)
def test_new_episodes_get_the_splits_that_they_would_have_had(tmp_path, rule):
    folder, path = collect(tmp_path / "data", range(30)), tmp_path / "clean.json"
    dx.open_dataset(folder).resplit(**rule).save(path)
    collect(folder, range(30, 60))
    reopened(path).save(path)
    data, expected = reopened(path).with_new(), dx.open_dataset(folder).resplit(**rule)
    assert (data.ids, data.splits, data.new, data.problems) == (expected.ids, expected.splits, (), ())


def test_a_new_episode_joins_its_group_even_if_that_was_named_and_is_excluded(tmp_path):
    folder, path = collect(tmp_path / "data", range(7)), tmp_path / "clean.json"
    dx.open_dataset(folder).resplit(test=["e1"], group_by="scene").exclude(["e1"]).save(path)
    collect(folder, [8, 9])
    assert reopened(path).with_new().select(split="test").ids == ("e8",)


def test_an_exact_share_stays_exact_as_episodes_join_and_moves_none(tmp_path):
    folder, path = collect(tmp_path / "data", range(50)), tmp_path / "clean.json"
    before = dx.open_dataset(folder).resplit(validation=0.2, test=0.1, exact=True)
    before.save(path)
    collect(folder, range(50, 80))
    after = reopened(path).with_new()
    assert before.split_counts() == "35 train, 10 validation, 5 test" and after.splits[:50] == before.splits
    assert after.split_counts() == "56 train, 16 validation, 8 test"


def test_a_share_that_is_far_off_is_said(tmp_path):
    data = dx.open_dataset(write_robomimic(tmp_path / "demo.hdf5", [2] * 50))
    with pytest.warns(UserWarning, match="validation=0.2 held out 17 of 50 .* exact=True"):
        data.resplit(validation=0.2)


def test_later_episodes_of_another_type_or_with_other_fields_void_no_decision(tmp_path):
    folder, path = collect(tmp_path / "data", range(3), force=np.ones((4, 1), "i2")), tmp_path / "clean.json"
    dx.open_dataset(folder).exclude(["e1"]).save(path)
    collect(folder, [3], force=np.ones((4, 1)) / 3)
    assert reopened(path).ids == ("e0", "e2")
    collect(folder, range(4, 12))
    with pytest.warns(UserWarning, match="with_new|no longer has the fields transitions/force") as said:
        assert dx.open_dataset(path).ids == ("e0", "e2") and len(said) == 2


def test_decisions_are_saved_although_the_collector_has_written_meanwhile(tmp_path):
    path, saved = write_robomimic(tmp_path / "demo.hdf5", [3, 4, 5]), tmp_path / "clean.json"
    data = dx.open_dataset(path)
    for number in (3, 4):
        with h5py.File(path, "r+") as file:
            file.copy("data/demo_0", f"data/demo_{number}")
        data.exclude([f"demo_{number - 3}"]).save(saved)
        data = reopened(saved)
    assert (data.ids, data.new) == (("demo_2",), ("demo_3", "demo_4"))
    with h5py.File(path, "r+") as file:
        file["data/demo_2/actions"][0] = -1
    with pytest.raises(dx.DatasetError, match="changed since it was saved: 'demo_2'"):
        dx.open_dataset(saved)


def test_an_excluded_episode_that_is_recorded_again_stays_out_until_it_is_included(tmp_path):
    folder, path = collect(tmp_path / "data", range(3)), tmp_path / "clean.json"
    dx.open_dataset(folder).exclude(["e1"], reason="slipped").save(path)
    np.savez(folder / "e1.npz", action=np.ones((6, 2), "f4"))
    with pytest.warns(UserWarning, match="changed since they were excluded, and stay excluded: e1"):
        data = dx.open_dataset(path)
    assert data.ids == ("e0", "e2")
    away = (folder / "e2.npz").rename(tmp_path / "e2.npz")
    with pytest.raises(dx.DatasetError, match="deleted or renumbered"):
        dx.open_dataset(path)
    away.rename(folder / "e2.npz")
    data.include(["e1"]).save(path)
    assert dx.open_dataset(path).lengths.tolist() == [4, 6, 4]
    collect(folder, [3])
    with pytest.raises(KeyError, match=r"'e3' is new.* with_new\(\)"):
        reopened(path).select(["e3"])


def test_decisions_outlast_the_absence_of_their_episodes(tmp_path):
    folder, path = collect(tmp_path / "data", range(3)), tmp_path / "clean.json"
    data = dx.open_dataset(folder).exclude(["e0"], reason="bad").resplit(test=["e1"]).label("e1", grade=1)
    away = {name: (folder / name).rename(tmp_path / name) for name in ("e0.npz", "e1.npz")}
    data.save(path)
    with pytest.warns(UserWarning, match="has lost 1 trajectory .*: e1"):
        without = dx.open_dataset(path)
    without.exclude(fields="action").save(path)
    without.exclude(["e1"]).save(tmp_path / "for-good.json")
    assert dx.open_dataset(tmp_path / "for-good.json").problems == ()
    for name, file in away.items():
        file.rename(folder / name)
    back = dx.open_dataset(path)
    assert (back.splits, back.decisions.dropped, back.decisions.labels) == (
        ("test", "train"),
        {"e0": "bad"},
        {"e1": {"grade": 1}},
    )


def test_of_saves_at_the_same_moment_one_is_written_and_the_others_are_refused(tmp_path):
    folder, path = collect(tmp_path / "data", range(5)), tmp_path / "clean.json"
    for _ in range(10):
        dx.open_dataset(folder).save(path, overwrite=True)
        sets = [dx.open_dataset(path).exclude([f"e{number}"]) for number in range(4)]
        with ThreadPoolExecutor(4) as pool:
            errors = [job.exception() for job in [pool.submit(data.save, path) for data in sets]]
        assert sum(isinstance(error, FileExistsError) for error in errors) == 3
        assert dx.open_dataset(path).ids == sets[errors.index(None)].ids


def test_a_new_episode_can_be_labelled_for_the_group_that_splits_go_by(tmp_path):
    folder, path = collect(tmp_path / "data", range(2)), tmp_path / "clean.json"
    data = dx.open_dataset(folder).with_metadata({"rig": {"e0": "a", "e1": "b"}})
    data.resplit(test=["e1"], group_by="rig").save(path)
    collect(folder, [2])
    with pytest.raises(KeyError, match="'e2' has no metadata 'rig'.* label that trajectory first"):
        reopened(path).with_new()
    data = reopened(path).label("e2", rig="b").with_new()
    assert data.splits == ("train", "test", "test")
    with pytest.warns(UserWarning, match="trains on the 2 trajectories that were held out for test"):
        data.resplit(validation=["e0"])


def test_a_selection_keeps_its_order_and_the_decisions_about_the_rest(tmp_path):
    data = dx.open_dataset(collect(tmp_path / "data", range(12))).resplit(test=["e3"]).label("e3", grade=1)
    data.select(["e10", "e2", "e1"]).save(path := tmp_path / "clean.json")
    path.write_text(json.dumps(json.loads(path.read_text()), sort_keys=True))
    data = dx.open_dataset(path).include("e3")
    assert (data.ids, data.split_of("e3"), data.metadata_of("e3")["grade"]) == (
        ("e10", "e2", "e1", "e3"),
        "test",
        1,
    )


def test_version_1_on_a_folder_with_one_file_opens_whole_and_can_go_on(tmp_path):
    """Release 0.2.0 wrote it, and the IDs and splits that it saw, with ``make_collecting.py``."""
    folder = shutil.copytree(RELEASED, tmp_path / "copy")
    seen, path = json.loads((folder / "seen.json").read_text()), folder / "one-file.json"
    for sorts_keys in (False, True):
        path.write_text(json.dumps(json.loads(path.read_text()), sort_keys=sorts_keys))
        data = dx.open_dataset(path)
        assert [list(data.ids), list(data.splits)] == seen["one-file"]
    assert (data.decisions.dropped, data.decisions.cuts) == (
        {"demo_3": "slipped"},
        {"demo_1": ((0, 2, "idle"),)},
    )
    with h5py.File(folder / "hdf5/monday.hdf5", "r+") as file:
        for number in range(24, 60):
            file.copy("data/demo_0", f"data/demo_{number}")
    data = reopened(path).include("demo_3").with_new()
    assert data.splits == dx.open_dataset(folder / "hdf5/monday.hdf5").resplit(2, validation=0.2).splits


@pytest.mark.parametrize("name", ["one-buffer", "two-buffers", "sticky"])
def test_version_1_on_buffers_that_are_now_named_or_cut_otherwise_opens_whole(tmp_path, name):
    folder = shutil.copytree(RELEASED, tmp_path / "copy")
    ids, splits = json.loads((folder / "seen.json").read_text())[name]
    data = dx.open_dataset(folder / f"{name}.json")
    data.save(folder / f"{name}.json")
    for found in (data, dx.open_dataset(folder / f"{name}.json")):
        assert ([id.rpartition("/")[2] for id in found.ids], list(found.splits)) == (ids, splits)
        assert list(found.decisions.dropped.values()) == ["slipped"]


def test_version_1_with_a_rule_that_it_did_not_save_asks_for_it(tmp_path):
    data = dx.open_dataset(RELEASED / "grouped.json")
    with pytest.raises(ValueError, match=r"Call resplit\(seed=0"):
        data.include("demo_3")
    again = data.resplit(validation=0.4, group_by="scene")
    assert again.splits == data.splits and again.include("demo_3").split_of("demo_3") == data.split_of(
        "demo_7"
    )
