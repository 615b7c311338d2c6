import h5py
import numpy as np
import pytest

import dynexplore as dx
from tests.support.data import assert_same, contents, write_robomimic


@pytest.fixture
def source(tmp_path):
    return write_robomimic(tmp_path / "demo.hdf5", [4, 6, 5], env_info='{"control_freq": 10}')


def test_a_selection_and_its_new_split_are_saved_as_they_are(source, tmp_path):
    part = dx.open_dataset(source).resplit(4).select(["demo_2", "demo_0"])
    report = dx.convert(part, tmp_path / "a/b", fields=["actions"], compression="lzf")
    stored = dx.open_dataset(report)
    assert (stored.ids, stored.splits, stored.dt) == (part.ids, part.splits, 0.1)
    assert dx.load_manifest(report, verify=True)["split_seed"] == 4
    for id in part.ids:
        assert_same(stored.read(id, "actions"), part.read(id, "actions"))
        assert stored.metadata_of(id) == part.metadata_of(id)
    assert "2 trajectories (9 steps)" in repr(report) and "transitions/obs.joint_pos: not chosen" in repr(
        report
    )


def test_a_split_seed_assigns_new_splits(store, tmp_path):
    stored = dx.open_dataset(dx.convert(store, tmp_path / "new", split_seed=1))
    assert stored.splits == tuple(dx.trajectory_split(id, 1) for id in stored.ids) != ("train",) * 5


def test_it_never_writes_over_anything(source, store, tmp_path):
    before = contents(tmp_path)
    for destination in (store, source, tmp_path):
        with pytest.raises(FileExistsError, match="not an empty folder"):
            dx.convert(source, destination)
    assert contents(tmp_path) == before
    (tmp_path / "empty").mkdir()
    assert dx.convert(source, tmp_path / "empty").trajectories == 3


def test_a_bad_trajectory_stops_it_by_name_unless_it_may_be_rejected(source, tmp_path):
    with h5py.File(source, "r+") as file:
        file["data/demo_1/actions"][3] = np.nan
    with pytest.raises(
        ValueError, match="'demo_1': transitions/actions is non-finite .* step 3.*reject_invalid"
    ):
        dx.convert(source, tmp_path / "out")
    assert list(tmp_path.iterdir()) == [source]

    report = dx.convert(source, tmp_path / "out", reject_invalid=True)
    ledger = dx.load_manifest(report)["generation_progress"]
    assert dx.open_dataset(report).ids == ("demo_0", "demo_2") and (report.trajectories, report.steps) == (
        2,
        9,
    )
    assert (ledger["accepted"], ledger["rejected"], ledger["rejections"][0]["id"]) == (2, 1, "demo_1")
    assert dx.load_manifest(dx.convert(report, tmp_path / "again"))["generation_progress"] == ledger


def test_arrays_larger_than_a_block_are_copied_whole(tmp_path):
    frames = np.random.default_rng(0).integers(256, size=(70, 300, 300, 3), dtype=np.uint8)
    with h5py.File(tmp_path / "demo.hdf5", "w") as file:
        file["data/demo_0/obs/camera"] = frames
    stored = dx.open_dataset(dx.convert(tmp_path / "demo.hdf5", tmp_path / "out"))
    assert np.array_equal(stored.read("demo_0", "obs.camera"), frames)
