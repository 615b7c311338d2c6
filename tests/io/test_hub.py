"""Datasets on the hub, and what opening them costs."""

import shutil

import numpy as np
import pytest

import dynexplore as dx
from dynexplore.formats.rlds import reading as rlds_reading
from tests.support import formats, rlds
from tests.support.data import assert_same, everything, marked, write_store
from tests.support.hub import URL, hub_of


def test_the_revision_is_pinned_at_opening(tmp_path):
    with hub_of(write_store(tmp_path / "old", [5, 4])) as hub:
        data = hub.open()
        hub.push(write_store(tmp_path / "new", [9]))
        assert_same(everything(data), everything(dx.open_dataset(tmp_path / "old")))
        assert (data.name, str(data.path)) == ("set", f"{URL}@{10:040x}")
        assert len(hub.open()) == 1


def test_a_new_commit_fetches_only_the_files_whose_content_is_new(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    old.mkdir()
    for number in range(3):
        np.savez(old / f"{number}.npz", action=np.full((5, 2), number))
    shutil.copytree(old, new)
    (new / "0.npz").rename(new / "3.npz")
    np.savez(new / "1.npz", action=np.full((5, 2), 7))
    with hub_of(old) as hub:
        everything(hub.open())
        hub.push(new)
        hub.fetched.clear()
        assert_same(everything(hub.open()), everything(dx.open_dataset(new)))
        assert [path for path, _ in hub.fetched] == ["1.npz"]


def one_buffer(root):
    root.mkdir()
    rows = formats.ENDS[-1]
    np.savez(root / "buffer.npz", action=formats.noise(0, rows, 99), episode_ends=formats.ENDS)


def two_shards(root):
    records = [
        rlds.framed(rlds.serialised(rlds.episode(number, 2) | {"padding": [bytes(40_000)]}))
        for number in range(len(formats.LENGTHS))
    ]
    return rlds.write_rlds(root, [records[: len(records) // 2], records[len(records) // 2 :]])


def tall_nerd(root):
    states = np.zeros((100, len(formats.LENGTHS), 3), "f4")
    formats.write_hdf5(
        root / "set.hdf5", {"data/states": states, "data/joint_acts": states}, mode="trajectory"
    )


def cost_of_opening(write, episodes, folder, monkeypatch):
    """Its requests and its bytes, with an empty cache."""
    monkeypatch.setattr(formats, "LENGTHS", [100] * episodes)
    monkeypatch.setattr(formats, "ENDS", np.cumsum(formats.LENGTHS))
    write(root := folder / str(episodes))
    with hub_of(root) as hub:
        assert len(hub.open()) == episodes
        return len(hub.requests), sum(size for _, size in hub.fetched)


# Each with the bytes that one more episode may add. None is for formats that have no index, or a small HDF5 file.
ONE_INDEX = {
    "store": (formats.store, 200),  # Its line in the manifest.
    "zarr 2": (formats.replay_buffer, 8),  # Its entry in episode_ends.
    "zarr 3": (lambda root: formats.replay_buffer(root, 3), 8),
    "npz": (one_buffer, 700),  # Only the rounding to blocks varies. An episode has 39,600 bytes.
    "rlds": (two_shards, None),
    "robomimic": (formats.robomimic, None),
    "maniskill": (formats.maniskill, None),
    "minari": (formats.minari, None),
    "d4rl": (formats.d4rl, None),
    "nerd": (tall_nerd, None),
    "motion library": (formats.motion_library, None),
}


@pytest.mark.parametrize("name", marked(ONE_INDEX, torch_files=["motion library"]))
def test_more_episodes_take_no_more_requests_to_open(name, tmp_path, monkeypatch):
    write, bytes_each = ONE_INDEX[name]
    (few_requests, few_bytes), (requests, size) = (
        cost_of_opening(write, n, tmp_path, monkeypatch) for n in (6, 30)
    )
    assert requests <= few_requests and requests < 20
    assert bytes_each is None or size - few_bytes <= 24 * bytes_each


def test_rlds_takes_one_request_a_shard_once_and_one_shard_opens_alone(tmp_path, monkeypatch):
    local = dx.open_dataset(root := two_shards(tmp_path / "set"))
    first, second = sorted(path.name for path in root.glob("*.tfrecord*"))
    with hub_of(root) as hub:
        assert_same(everything(hub.open(second)), everything(local.select(["train/2", "train/3"])))
        assert [path for path, _ in hub.fetched if "tfrecord" in path] == [second]
        monkeypatch.setattr(rlds_reading, "LARGE_DOWNLOAD_BYTES", 1000)
        with pytest.warns(UserWarning, match="first opening .* fetches .* open one shard"):
            assert hub.open().ids == local.ids
        hub.push(root)
        assert_same(everything(hub.open()), everything(local))
        assert [path for path, _ in hub.fetched if "tfrecord" in path] == [second, first]
