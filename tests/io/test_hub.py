"""Datasets on the hub, and what opening them costs."""

import shutil

import numpy as np

import dynexplore as dx
from tests.support.data import assert_same, everything, write_store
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
