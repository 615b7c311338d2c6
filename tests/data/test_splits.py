"""Nothing is held out unless the dataset or the user says so."""

import hashlib

import h5py
import numpy as np
import pytest

import dynexplore as dx
from tests.support.data import write_robomimic
from tests.support.formats import FORMATS, WRITERS
from tests.support.lerobot import write_lerobot


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return dx.open_dataset(write_robomimic(tmp_path_factory.mktemp("splits") / "demo.hdf5", [2] * 200))


@pytest.mark.parametrize("format", FORMATS)
def test_a_dataset_that_holds_nothing_out_is_all_in_train(tmp_path, format):
    WRITERS[format](tmp_path / "set")
    data = dx.open_dataset(tmp_path / "set")
    assert (set(data.splits), data.split_seed) == ({"train"}, None)
    assert "resplit(validation=0.1)" in " ".join(dx.audit_dataset(data).notes)


def test_lerobots_train_range_alone_holds_nothing_out(tmp_path):
    assert set(dx.open_dataset(write_lerobot(tmp_path, [3] * 4, splits={"train": "0:2"})).splits) == {"train"}


@pytest.mark.parametrize("split", ["validation", "test"])
def test_asking_for_a_split_that_nothing_made_shows_the_call(data, split):
    for ask in (
        lambda: data.select(split=split),
        lambda: dx.Samples(data, {"actions": 0}, split=split),
        lambda: dx.DynamicsWindowDataset(data, split, 1),
        lambda: dx.TrajectorySource(data, obs="obs.joint_pos", actions="actions", split=split, step_dt=0.1),
        lambda: dx.statistics(data, split=split),
    ):
        with pytest.raises(ValueError, match=rf"resplit\({split}=0.1\)"):
            ask()


def test_resplit_alone_gives_the_splits_of_the_first_release(data):
    draws = [int(hashlib.sha256(f"0:{id}".encode()).hexdigest()[:16], 16) / 2**64 for id in data.ids]
    assert data.resplit().splits == tuple(
        ("train", "validation", "test")[(d >= 0.8) + (d >= 0.9)] for d in draws
    )


def test_shares_are_met_and_more_data_moves_nothing(data):
    split = data.resplit(validation=0.25)
    assert 35 < split.splits.count("validation") < 65 and "test" not in split.splits
    assert data.select(data.ids[:120]).resplit(validation=0.25).splits == split.splits[:120]
    assert data.resplit(1, validation=0.25).splits != split.splits


@pytest.mark.parametrize("seed", range(8))
def test_a_small_share_gets_one_trajectory_where_there_are_enough(data, seed):
    def splits(count):
        return sorted(data.select(data.ids[:count]).resplit(seed, validation=0.01, test=0.01).splits)

    assert (splits(1), splits(3)) == (["train"], ["test", "train", "validation"])


def test_ids_are_taken_as_named(data):
    split = data.resplit(validation=["demo_3", "demo_7"], test=0.1)
    assert split.select(split="validation").ids == ("demo_3", "demo_7") and "test" in split.splits
    with pytest.raises(ValueError, match="both validation and test"):
        data.resplit(validation=["demo_3"], test=["demo_3"])
    with pytest.raises(ValueError, match="leave something for train"):
        data.resplit(validation=0.5, test=0.5)


def test_a_demo_in_both_masks_is_in_train_and_is_a_leak(tmp_path):
    with h5py.File(path := write_robomimic(tmp_path / "demo.hdf5", [3] * 3), "r+") as file:
        file["mask/train"], file["mask/valid"] = (
            np.array([b"demo_0", b"demo_1"]),
            np.array([b"demo_1", b"demo_2"]),
        )
    assert dx.open_dataset(path).splits == ("train", "train", "validation")
    assert [(f.code, f.offenders) for f in dx.audit_dataset(path).findings] == [("split_leak", ("demo_1",))]


def test_an_empty_split_is_a_finding_if_it_is_train_or_was_declared(tmp_path, data):
    declared = write_lerobot(tmp_path, [3, 4], splits={"train": "0:2", "test": "2:2"})
    for empty in (declared, data.select(["demo_0"]).resplit(test=["demo_0"])):
        assert [finding.code for finding in dx.audit_dataset(empty).findings] == ["empty_split"]


def test_one_trajectory_cannot_be_split_and_the_error_says_what_can_be_done():
    data = dx.from_episodes([{"action": [[0.0], [1.0], [2.0]]}]).resplit(validation=0.1)
    with pytest.raises(ValueError, match="With one trajectory, hold out its end"):
        data.select(split="validation")
