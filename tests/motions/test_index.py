"""The motion index, with real gloo ranks on loopback."""

import json
import os
import shutil
import types

import pytest
import torch

import dynexplore as dx
from tests.support.data import Payload
from tests.support.ranks import torchrun


def write_library(folder, stem, counts):
    folder.mkdir(exist_ok=True)
    for number, count in counts.items():
        names = [f"{stem}{number}-{motion}" for motion in range(count)]
        frames = {
            "gts": torch.arange(2.0 * count),
            "length_starts": 2 * torch.arange(count),
            "motion_num_frames": torch.full((count,), 2),
        }
        torch.save({"motion_files": names, **frames}, folder / f"{stem}_{number}.pt")
    return folder / f"{stem}_slurmrank.pt"


def rows(state):
    return [(os.path.basename(shard["path"]), shard["offset"], shard["count"]) for shard in state]  # noqa: PTH119


@pytest.fixture
def walks(tmp_path):
    return write_library(tmp_path / "lib", "walk", {10: 4, 0: 2, 2: 3})


@pytest.mark.parametrize("world_size", [1, 2, 3])
@pytest.mark.torch_files
def test_real_ranks_get_one_index_and_fail_together(tmp_path, walks, world_size):
    runs, broken = write_library(tmp_path / "lib", "run", {"07": 1, 8: 5}), {}
    for name in ("truncated", "code", "missing"):
        for number in (1, 10):  # One that a rank loads itself, and one that only rank 0 reads.
            pattern = write_library(tmp_path / f"{name}{number}", "x", {0: 1, 1: 1, 2: 1, 10: 1})
            path = pattern.with_name(f"x_{number}.pt")
            torch.save({"motion_files": ["a"], "extra": Payload(tmp_path / "ran")}, path)
            {"truncated": lambda p: os.truncate(p, 300), "code": str, "missing": os.remove}[name](path)
            broken[f"{name} {number}"] = ("index", {"patterns": [pattern], "indices": [[0, 1, 2, 10]]})
    found = torchrun(
        tmp_path,
        world_size,
        same=("index", {"patterns": [walks]}),
        overlapping=("index", {"patterns": [walks], "indices": [[2, 0], [10, 2]]}),
        different=("index", {"patterns": [walks, runs]}),
        **broken,
    )
    everything = [("walk_0.pt", 0, 2), ("walk_2.pt", 2, 3), ("walk_10.pt", 5, 4)]
    expected = {
        "same": everything,
        "overlapping": [("walk_2.pt", 0, 3), ("walk_0.pt", 3, 2), ("walk_10.pt", 5, 4)][
            : 2 + (world_size > 1)
        ],
        "different": everything + [("run_07.pt", 9, 1), ("run_8.pt", 10, 5)] * (world_size > 1),
    }
    for key, shards in expected.items():
        names = [
            name for shard in found[key][0]["state"] for name in torch.load(shard["path"])["motion_files"]
        ]
        for own in found[key]:
            assert own["state"] == found[key][0]["state"] and rows(own["state"]) == shards
            assert names[own["offset"] :][: len(own["names"])] == own["names"]
    for key in broken:
        [error], (cause, number) = {own["error"] for own in found[key]}, key.split()
        assert f"x_{number}.pt" in error and cause in error.replace(str(tmp_path / f"{cause}{number}"), "")
        assert ("RankError" in error and " failed on rank " in error) == (world_size > 1)
    assert not (tmp_path / "ran").exists()


def test_the_digest_and_discovery(walks):
    assert (
        dx.names_digest(["walk.npy", "läuft.npy"])
        == "189e056823db48ebf1f9a0dc2268aaca5856ffeee24bd8ae3bfdf4df68ab53fd"
    )
    assert (list(dx.discover_motion_shards(walks)), list(dx.discover_motion_shards(walks, [10, 0]))) == (
        [0, 2, 10],
        [10, 0],
    )
    for pattern, indices, message in [
        (walks, [3], "missing walk_3.pt"),
        (walks.with_name("run[_slurmrank.pt"), None, "No file"),
        ("a.pt", None, "exactly once"),
    ]:
        with pytest.raises(ValueError, match=message):
            dx.discover_motion_shards(pattern, indices)
    shutil.copy(walks.with_name("walk_2.pt"), walks.with_name("walk_02.pt"))
    with pytest.raises(ValueError, match="both shard 2"):
        dx.discover_motion_shards(walks)


@pytest.mark.torch_files
def test_the_first_source_supplies_the_names_and_a_stale_rank_is_caught(walks):
    path = walks.with_name("walk_2.pt")
    walks.with_name("link.pt").symlink_to(path)
    index = dx.MotionIndex.from_sources(
        [(walks, [2, 0], path, ["a", "b"]), ("link.pt", None, walks.with_name("link.pt"), ["b", "a"])]
    )
    assert rows(index.state_dict()) == [("walk_2.pt", 0, 2), ("walk_0.pt", 2, 2)]
    for file, names, message in [
        (path, "ba", "order"),
        (path, "abc", "now has 3"),
        (walks.with_name("walk_10.pt"), "ab", "unknown"),
    ]:
        with pytest.raises(ValueError, match=message):
            index.offset_for(types.SimpleNamespace(motion_file=file, motion_files=names))
    with pytest.raises(ValueError, match="no motions"):
        dx.MotionIndex.from_sources([(path, None, path, [])])
    with pytest.raises(ValueError, match="does not go on from row 0"):
        dx.MotionIndex.from_state_dict(index.state_dict()[::-1])


@pytest.mark.torch_files
def test_a_moved_library_keeps_its_rows_and_changes_are_tabled(tmp_path, walks, device):
    saved = json.loads(json.dumps(dx.MotionIndex.build(dx.MotionLibrary(walks)).state_dict()))
    moved = walks.parent.rename(tmp_path / "elsewhere") / walks.name
    library = dx.MotionLibrary(moved, [10], device=device)
    assert dx.MotionIndex.from_state_dict(saved).offset_for(library) == 5
    assert library.frames(1).tolist() == [2, 3] and library.frames(1).device.type == device
    write_library(moved.parent, "walk", {1: 6})
    index = dx.MotionIndex.build(dx.MotionLibrary(moved, [0, 1, 10]))
    table = dx.motion_index_table(index, saved)
    assert table["change"].tolist() == ["moved", "new", "shifted", "removed"] and table["ranks"].tolist() == [
        (0,),
        (),
        (),
        (),
    ]
    now, before = dx.plots.motion_index(index, saved).axes[0].containers
    assert [(bar.get_x() + 0.5, bar.get_width()) for bar in (*now, *before)] == [
        (0, 2),
        (2, 6),
        (8, 4),
        (0, 2),
        (5, 4),
        (2, 3),
    ]


@pytest.mark.torch_files
def test_public_libraries_load(outside_data):
    libraries = [
        dx.MotionLibrary(path) for path in outside_data.glob("real/protomotions/vault-packaged/*.pt")
    ]
    index = dx.MotionIndex.from_sources(
        [(own.motion_file, None, own.motion_file, own.motion_files) for own in libraries]
    )
    assert [(index.offset_for(own), len(own.frames(0))) for own in libraries] == [(0, 80), (1, 80)]
