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


def write_back_to_back(path, kind, arrays):
    if kind == "gzip":
        with h5py.File(path := path.with_suffix(".hdf5"), "w") as file:
            for name, array in arrays.items():
                file.create_dataset(name, data=array, chunks=(16, *array.shape[1:]), compression="gzip")
    else:
        arrays = {
            name: np.asfortranarray(array) if kind == "fortran" else array for name, array in arrays.items()
        }
        (np.savez_compressed if kind == "deflated" else np.savez)(path := path.with_suffix(".npz"), **arrays)
    return path


@pytest.mark.parametrize("kind", ["gzip", "stored", "deflated", "fortran"])
def test_episodes_that_share_chunks_get_their_own_rows_in_any_order(tmp_path, kind):
    ends, actions = [5, 9, 16, 60, 64, 75], noise(0, 75, 3)
    flags = {"timeouts": np.isin(np.arange(1, 76), ends), "terminals": np.zeros(75, bool)}
    arrays = {"observations": noise(1, 75, 2), "actions": actions, "rewards": noise(2, 75)}
    data = dx.open_dataset(write_back_to_back(tmp_path / "set", kind, arrays | flags))
    for n in [*range(6), *np.random.default_rng(0).integers(6, size=20)]:
        rows = data.read(str(n), "actions")
        assert_same(rows, np.split(actions, ends)[n])
        rows[:] = 0


def test_a_zarr_chunk_that_is_kept_is_still_watched(tmp_path):
    WRITERS["zarr 2"](tmp_path / "set")
    data = dx.open_dataset(tmp_path / "set")
    data.read("0", "action")
    (tmp_path / "set/data/action/0.0").unlink()
    with pytest.raises(dx.DatasetChangedError):
        data.read("0", "action")
