"""A loss fails the audit, warns whoever trains, and stops a conversion."""

import os
import warnings

import h5py
import pytest

import dynexplore as dx
from tests.support import formats
from tests.support.formats import noise, write_hdf5


@pytest.fixture
def damaged(tmp_path):
    formats.aloha(tmp_path / "set")
    os.truncate(tmp_path / "set/episode_1.hdf5", 900)
    return dx.open_dataset(tmp_path / "set")


@pytest.mark.parametrize(
    "train",
    [
        lambda data: dx.Samples(data, {"action": 0}),
        lambda data: dx.DynamicsWindowDataset(data, "train", 2),
        lambda data: dx.TrajectorySource(data, obs="observations.qpos", actions="action", step_dt=0.1),
        lambda data: dx.mix({"only": dx.Samples(data, {"action": 0})}),
    ],
)
def test_training_on_a_loss_warns_once(damaged, train):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        train(damaged), train(damaged)
    assert [(w.category, "episode_1.hdf5" in str(w.message)) for w in caught] == [(dx.DataLossWarning, True)]


def test_convert_stops_on_a_loss_or_enters_it_in_the_ledger(damaged, tmp_path):
    with pytest.raises(dx.DatasetError, match=r"episode_1\.hdf5.*reject_invalid=True"):
        dx.convert(damaged, tmp_path / "store")
    assert not (tmp_path / "store").exists()
    store = dx.convert(damaged, tmp_path / "store", reject_invalid=True)
    assert (len(dx.open_dataset(store)), dx.rejections(store)["id"].tolist()) == (3, ["lost: episode_1.hdf5"])


def test_a_shard_that_fails_its_checksum_is_a_finding_with_its_trajectories(tmp_path):
    formats.store(tmp_path)
    with h5py.File(max(tmp_path.glob("shard-*.h5")), "r+") as file:
        file[dx.load_manifest(tmp_path)["shards"][1]["trajectories"][0]["group"]]["states/q"][0, 0] += 1
    [finding] = dx.audit_dataset(tmp_path).findings
    assert (finding.code, finding.offenders) == ("unreadable", ("e2",)) and "checksum" in finding.message


@pytest.mark.parametrize(("changed", "is_copy"), [("rewards", True), ("actions", True), ("obs/state", False)])
def test_a_copy_is_found_although_one_lesser_field_differs(tmp_path, changed, is_copy):
    widths = {"actions": 3, "obs/state": 9, "rewards": 1}
    arrays = {
        f"data/demo_{n}/{name}": noise(width, 30, width) for n in range(2) for name, width in widths.items()
    }
    arrays[f"data/demo_1/{changed}"] = noise(0, 30, widths[changed])
    findings = dx.audit_dataset(write_hdf5(tmp_path / "demo.hdf5", arrays)).findings
    assert [(f.code, f.message.endswith(f"{changed}.")) for f in findings] == [("duplicate", True)] * is_copy
