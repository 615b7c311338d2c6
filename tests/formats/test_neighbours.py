"""What a read keeps for the next episode never changes what that one is given."""

import pickle

import h5py
import numpy as np
import pytest

import dynexplore as dx
from tests.support.data import assert_same
from tests.support.formats import FORMATS, WRITERS, noise, write_hdf5


@pytest.mark.parametrize("format", FORMATS)
def test_a_read_is_the_callers_own_whatever_was_read_before(tmp_path, format):
    WRITERS[format](tmp_path / "set")
    data, random = dx.open_dataset(tmp_path / "set"), np.random.default_rng(0)
    name = next(name for name, field in data.fields.items() if field.dtype.kind == "f")
    truth = {id: dx.open_dataset(tmp_path / "set").read(id, name) for id in data.ids}
    for id, start in zip(random.choice(data.ids, 20).tolist(), random.integers(3, size=20), strict=True):
        rows = data.read(id, name, start, 5 + start)
        assert_same(rows, truth[id][start : 5 + start])
        rows[:] = 0
    assert_same(pickle.loads(pickle.dumps(data)).read(id, name), truth[id])


def test_nerds_columns_are_their_own_and_so_is_their_damage(tmp_path):
    states = noise(0, 50, 40, 300)
    path = write_hdf5(tmp_path / "wide.hdf5", {"data/joint_acts": states[..., :2]}, mode="trajectory")
    with h5py.File(path, "r+") as file:
        array = file.create_dataset("data/states", data=states, chunks=(50, 1, 300), compression="gzip")
        offset = array.id.get_chunk_info_by_coord((0, 20, 0)).byte_offset
    with path.open("r+b") as stream:
        stream.seek(offset)
        stream.write(bytes(64))
    data = dx.open_dataset(path)
    for column in [*range(20), *range(21, 40)]:
        assert_same(data.read(str(column), "states"), states[:, column])
    with pytest.raises(dx.DatasetError, match="trajectory '20'"):
        data.read("20", "states")
