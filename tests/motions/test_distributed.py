"""The motion index and sharded sampling, with real gloo ranks on loopback."""

import itertools
import json
import os
import shutil
import subprocess
import sys
import types

import pytest
import torch

import dynexplore as dx
from tests.support import ranks
from tests.support.data import REPOSITORY, Payload, write_store


def torchrun(folder, world_size, **jobs):
    """Each job's result on each rank."""
    (folder / "jobs.json").write_text(json.dumps(jobs, default=str))
    options = [
        f"--nproc-per-node={world_size}",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    command = [sys.executable, "-m", "torch.distributed.run", *options, "-m", "tests.support.ranks", folder]
    subprocess.run(
        command, cwd=REPOSITORY, check=True, timeout=200, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    )
    results = [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(world_size)]
    return {key: [own[key] for own in results] for key in jobs}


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


def test_a_run_stopped_on_2_ranks_goes_on_exactly_on_1_or_4(tmp_path):
    store = write_store(tmp_path / "store", [9, 14, 3, 12, 6])
    changed = write_store(tmp_path / "changed", [9, 14, 3, 12, 6], first=1)
    unbroken = ranks.train(0, store, 15)["seen"]
    assert list(map(len, unbroken[:5])) == [8, 8, 8, 8, 2]

    def joined(results):
        return [list(itertools.chain(*step)) for step in zip(*(own["seen"] for own in results), strict=True)]

    first = torchrun(
        tmp_path,
        2,
        run=("train", {"store": store, "steps": 7, "workers": 1}),
        quota=("quota", {"store": store}),
    )
    [state] = {json.dumps(own["state"]) for own in first["run"]}
    options = {"steps": 8, "state": json.loads(state)}
    assert joined(first["run"]) == unbroken[:7] and ranks.train(0, store, **options)["seen"] == unbroken[7:]
    later = torchrun(
        tmp_path,
        4,
        run=("train", {"store": store, **options}),
        changed=("train", {"store": changed, **options}),
    )
    assert joined(later["run"]) == unbroken[7:] and all(
        "fingerprint was" in own["error"] for own in later["changed"]
    )
    assert all("Every rank would get the whole quota" in own["error"] for own in first["quota"])


def test_ranks_divide_episodes_and_quotas_under_global_identities(store):
    drawn = []
    for rank in range(3):
        source = dx.TrajectorySource(store, obs="q", actions="action", step_dt=1, rank=rank, world_size=3)
        source.configure_sampling_budget(4, 4)
        batch = source.sample_context(4 * len(source.trajectories), dx.SequenceSpecCfg(1, 1))
        assert torch.equal(batch["frame_ids"][:, 0, 1], batch["obs"][:, 0, 0].long() // 100)
        drawn += batch["frame_ids"][:, 0, :2].tolist()
    assert sorted(drawn) == [[drawn[0][0], episode] for episode in range(5) for _ in range(4)]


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


def test_public_libraries_load(outside_data):
    libraries = [
        dx.MotionLibrary(path) for path in outside_data.glob("real/protomotions/vault-packaged/*.pt")
    ]
    index = dx.MotionIndex.from_sources(
        [(own.motion_file, None, own.motion_file, own.motion_files) for own in libraries]
    )
    assert [(index.offset_for(own), len(own.frames(0))) for own in libraries] == [(0, 80), (1, 80)]
