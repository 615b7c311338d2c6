"""A large dataset is audited in other processes, which must find just what one process does."""

import h5py
import numcodecs
import numpy as np
import pytest
import zarr

import dynexplore as dx
from tests.support.data import damage_array


@pytest.fixture
def use_processes(monkeypatch):
    """Jobs of two trajectories each, which wait for their process instead of running here while it starts."""

    def start():
        monkeypatch.setattr("dynexplore.analysis.examination.every_core.PROCESSES_FROM", 0)
        monkeypatch.setattr("dynexplore.analysis.audits.scan.TRAJECTORIES_AT_ONCE", 2)
        monkeypatch.setattr("multiprocessing.connection.Connection.poll", lambda _: True)

    return start


def walks(count):
    return np.random.default_rng(0).normal(size=(count, 40, 3)).cumsum(axis=1).astype(np.float32)


def test_copies_nans_and_damage_are_found_across_jobs(tmp_path, use_processes):
    actions, path = walks(7), tmp_path / "demo.hdf5"
    actions[6], actions[3, 11, 2] = actions[1], np.nan
    with h5py.File(path, "w") as file:
        for number, rows in enumerate(actions):
            file[f"data/d{number}/actions"] = rows
    damage_array(path, "data/d2/actions")
    data = dx.open_dataset(path).resplit(validation=["d6"], test=0)
    alone = dx.audit_dataset(data, progress=False)
    assert [(f.code, f.offenders, f.steps) for f in alone.findings] == [
        ("split_leak", ("d6",), (0, 39)),
        ("unreadable", ("d2",), None),
        ("nonfinite", ("d3",), (11, 11)),
    ]
    use_processes()
    shares = []
    assert dx.audit_dataset(data, progress=shares.append).to_dict() == alone.to_dict()
    assert shares == [done / 14 for done in range(1, 15)]


class Backwards(numcodecs.abc.Codec):
    codec_id = "backwards in a test"

    def encode(self, buffer):
        return numcodecs.compat.ensure_bytes(buffer)[::-1]

    def decode(self, buffer, out=None):
        return numcodecs.compat.ndarray_copy(self.encode(buffer), out)


@pytest.mark.parametrize("field", ["action", "img"])
def test_a_codec_that_only_this_process_has_is_no_damage(tmp_path, use_processes, field):
    numcodecs.register_codec(Backwards)
    pictures = np.random.default_rng(0).integers(0, 256, (120, 32, 32, 3), np.uint8)
    group = zarr.open_group(tmp_path, zarr_format=2)
    for name, rows in {"action": walks(3).reshape(120, 3), "img": pictures}.items():
        group.create_array(f"data/{name}", data=rows, compressors=Backwards() if name == field else None)
    group.create_array("meta/episode_ends", data=np.array([40, 80, 120]))
    use_processes()
    assert dx.audit_dataset(tmp_path, progress=False).findings == ()
