"""What the writer accepts and refuses."""

from pathlib import Path

import numpy as np
import pytest
import torch
from tensordict import TensorDict

import dynexplore as dx
from tests.support.data import assert_same, contents, counting, write_store

STATES, TRANSITIONS = counting(1, 3)
WITH_NAN = {"q": np.where(np.arange(8).reshape(4, 2) == 5, np.nan, 0).astype(np.float32)}


@pytest.mark.parametrize(
    ("id", "states", "transitions", "options", "message"),
    [
        ("", STATES, TRANSITIONS, {}, "nonempty string"),
        (7, STATES, TRANSITIONS, {}, "nonempty string"),
        ("e0", STATES, TRANSITIONS, {}, "duplicate ID"),
        ("e1", STATES, {}, {}, "no transitions"),
        ("e1", *counting(1, 0), {}, "at least one step"),
        (
            "e1",
            STATES,
            {**TRANSITIONS, "action": np.zeros((4, 1))},
            {},
            "q has 4 rows, so .*action needs 3; it has 4",
        ),
        ("e1", {"": STATES["q"]}, TRANSITIONS, {}, "field's name"),
        ("e1", {".": STATES["q"]}, TRANSITIONS, {}, "field's name"),
        ("e1", {"a/b": STATES["q"]}, TRANSITIONS, {}, "field's name"),
        ("e1", {"q": np.full((4, 2), "x")}, TRANSITIONS, {}, "states/q must be numeric"),
        ("e1", {"q": STATES["q"] * 1j}, TRANSITIONS, {}, "states/q must be numeric"),
        ("e1", {"q": [[1, 2], [3], [4], [5]]}, TRANSITIONS, {}, "rows of different shapes"),
        ("e1", {"q": 1.0}, TRANSITIONS, {}, "a row per step"),
        ("e1", WITH_NAN, TRANSITIONS, {}, r"states/q is non-finite \(nan\) at step 2, channel 1"),
        ("e1", STATES, {**TRANSITIONS, "action": [[0], [np.inf], [0]]}, {}, r"\(inf\) at step 1, channel 0"),
        ("e1", {"p": STATES["q"]}, TRANSITIONS, {}, "Missing: states/q. Not in the store: states/p"),
        ("e1", {"q": STATES["q"][:, :1]}, TRANSITIONS, {}, r"shape \(1,\); the store's are \(2,\)"),
        ("e1", {"q": STATES["q"].astype(float)}, TRANSITIONS, {}, "float64; the store's is float32"),
        ("e1", STATES, TRANSITIONS, {"split": "val"}, "split must be one of"),
        ("e1", STATES, TRANSITIONS, {"metadata": {"score": np.nan}}, r"metadata\['score'\] is nan"),
    ],
)
def test_a_refused_trajectory_leaves_the_writer_as_it_was(
    tmp_path, id, states, transitions, options, message
):
    def write(root, between):
        with dx.DynamicsShardWriter(root, {}) as writer:
            writer.add_trajectory("e0", *counting(0, 5))
            between(writer)
            writer.add_trajectory("e1", STATES, TRANSITIONS)
        return contents(root)

    def refused(writer):
        with pytest.raises(ValueError, match=message):
            writer.add_trajectory(id, states, transitions, **options)

    assert write(tmp_path / "a", refused) == write(tmp_path / "b", lambda _: None)


def test_a_refused_first_trajectory_does_not_fix_the_fields(tmp_path):
    with dx.DynamicsShardWriter(tmp_path, {}) as writer:
        with pytest.raises(ValueError, match="non-finite"):
            writer.add_trajectory("a", WITH_NAN, TRANSITIONS)
        writer.add_trajectory("a", None, {"u": [1, 2]})
    assert list(dx.open_dataset(tmp_path).fields) == ["transitions/u"]


def test_it_takes_what_people_have_in_hand(tmp_path, device):
    ramp = np.arange(6).reshape(3, 2)
    tensor = torch.tensor(ramp, dtype=torch.float32, device=device, requires_grad=True)
    given = {
        "1-D": (ramp[:, 0], ramp[:, 0]),
        "zero width": (np.zeros((3, 0), "f4"),) * 2,
        "flags": ([True, False, True], np.array([True, False, True])),
        "big-endian": (ramp.astype(">i2"), ramp.astype("i2")),
        "unsigned": (ramp.astype("u8"),) * 2,
        "half": (ramp.astype("f2"),) * 2,
        "column-major": (np.asfortranarray(ramp), ramp),
        "姿态..": (tensor, ramp.astype("f4")),
        "bfloat16": (tensor.bfloat16(), ramp.astype("f4")),
        "tensor rows": (list(tensor), ramp.astype("f4")),
    }
    metadata = {
        "dt": np.float32(0.5),
        "gains": np.eye(2),
        "urdf": Path("a/b"),
        "ok": np.True_,
        "tasks": {0: "lift"},
    }
    with dx.DynamicsShardWriter(tmp_path, metadata) as writer:
        states = TensorDict({"q": torch.zeros(4, 1, device=device)}, [4])
        writer.add_trajectory(
            "轨迹/1", states, {k: v[0] for k, v in given.items()}, split="train", metadata=metadata
        )
    data = dx.open_dataset(tmp_path)
    windows = dx.DynamicsWindowDataset(data, "train", 3)
    expected = {name: pair[1] for name, pair in given.items()}
    assert_same(windows[0]["transitions"], expected)
    windows.enable_device_cache(device, 10_000)
    assert_same(windows[0]["transitions"], expected, device)
    plain = {"dt": 0.5, "gains": [[1, 0], [0, 1]], "urdf": "a/b", "ok": True, "tasks": {"0": "lift"}}
    assert data.metadata == data.metadata_of("轨迹/1") == plain


def test_arrays_and_metadata_are_copied_at_the_call(tmp_path):
    buffer, info = np.zeros(3), {"tries": [1]}
    with dx.DynamicsShardWriter(tmp_path, {}) as writer:
        writer.add_trajectory("a", {}, {"u": buffer}, metadata=info)
        buffer += 1
        info["tries"].append(2)
    data = dx.open_dataset(tmp_path)
    assert (data.read("a", "u").tolist(), data.metadata_of("a")) == ([0, 0, 0], {"tries": [1]})


def test_commits_publish_shards_together_with_the_progress(tmp_path):
    writer = dx.DynamicsShardWriter(tmp_path, {}, 2)
    assert dx.load_manifest(tmp_path)["fields"] is None and len(dx.open_dataset(tmp_path)) == 0
    writer.add_trajectory("a", STATES, TRANSITIONS)
    writer.manifest["generation_progress"]["next_candidate"] = 1
    assert writer.committed_ids == frozenset() and "generation_progress" not in dx.load_manifest(tmp_path)
    writer.add_trajectory("b", STATES, TRANSITIONS)
    full = dx.load_manifest(tmp_path)
    assert writer.committed_ids == {"a", "b"} and writer.manifest == full

    writer.manifest["generation_progress"]["next_candidate"] = 5
    writer.commit()
    later = dx.load_manifest(tmp_path)
    assert later["generation_progress"] == {"next_candidate": 5}
    assert dx.dataset_fingerprint(later) == dx.dataset_fingerprint(full)
    writer.close()


@pytest.mark.parametrize(("ending", "kept"), [("close", ("a", "b")), ("abort", ("a",))])
def test_endings_can_be_repeated_and_nothing_can_follow(tmp_path, ending, kept):
    with dx.DynamicsShardWriter(tmp_path, {}) as writer:
        writer.add_trajectory("a", STATES, TRANSITIONS)
        writer.commit()
        writer.add_trajectory("b", STATES, TRANSITIONS)
        getattr(writer, ending)()
        getattr(writer, ending)()
    assert dx.open_dataset(tmp_path).ids == kept
    with pytest.raises(RuntimeError, match="closed"):
        writer.add_trajectory("c", STATES, TRANSITIONS)


def test_opening_is_refused_by_cause(store, tmp_path):
    before = contents(store)
    with pytest.raises(FileExistsError, match="resume=True"):
        dx.DynamicsShardWriter(store, {})
    with pytest.raises(FileNotFoundError, match="to resume"):
        dx.DynamicsShardWriter(tmp_path / "new", {}, resume=True)
    with pytest.raises(ValueError, match=r"metadata\['dt'\] is absent in the store and 0.1 here"):
        dx.DynamicsShardWriter(store, {"dt": 0.1}, resume=True)
    with pytest.raises(ValueError, match="split_seed is 0 there and 1 here"):
        dx.DynamicsShardWriter(store, {}, resume=True, split_seed=1)
    with pytest.raises(ValueError, match="trajectories_per_shard"):
        dx.DynamicsShardWriter(tmp_path / "new", {}, 0)
    with pytest.raises(ValueError, match="compression"):
        dx.DynamicsShardWriter(tmp_path / "new", {}, compression="zip")
    assert contents(store) == before and not (tmp_path / "new").exists()

    with (store / "shard-000001.h5").open("ab") as shard:
        shard.write(b"x")
    with pytest.raises(ValueError, match="checksum mismatch"):
        dx.DynamicsShardWriter(store, {}, resume=True)


def test_resuming_equals_an_unbroken_run_and_keeps_unlisted_files(tmp_path):
    whole = write_store(tmp_path / "whole", [3, 4, 5, 6])
    resumed = write_store(tmp_path / "resumed", [3, 4])
    (resumed / "shard-000001.h5").write_text("left by a crash")
    with (
        dx.DynamicsShardWriter(resumed, {}, resume=True) as writer,
        pytest.raises(ValueError, match="duplicate"),
    ):
        writer.add_trajectory("e0", STATES, TRANSITIONS)
    write_store(resumed, [5, 6], first=2, resume=True)
    assert dx.load_manifest(resumed, verify=True) == dx.load_manifest(whole)
    assert [path.read_text() for path in resumed.glob("*.unlisted-*")] == ["left by a crash"]


def test_a_masked_array_is_refused_unless_nothing_is_masked(tmp_path):
    with dx.DynamicsShardWriter(tmp_path, {}) as writer:
        with pytest.raises(dx.TrajectoryError, match="transitions/u has masked values"):
            writer.add_trajectory("a", {}, {"u": np.ma.array([1.0, 2], mask=[0, 1])})
        writer.add_trajectory("a", {}, {"u": np.ma.array([1.0, 2], mask=[0, 0])})
    assert dx.open_dataset(tmp_path).read("a", "u").tolist() == [1, 2]


def test_a_shards_bytes_do_not_depend_on_the_shard_before_it(tmp_path):
    def write(root, numbers):
        with dx.DynamicsShardWriter(root, {}, 2) as writer:
            for n in numbers:
                steps = 9 if n < 5 else 8
                arrays = {"u": np.full((steps, 3), n, "i1"), "none": np.zeros((steps, 0))}
                writer.add_trajectory(str(n), {"q": np.arange(steps + 1.0) * n}, arrays)
        return [path.read_bytes() for path in sorted(root.glob("shard-*"))]

    alone = [content for n in (0, 2, 4) for content in write(tmp_path / str(n), [n, n + 1])]
    assert write(tmp_path / "all", range(6)) == alone
