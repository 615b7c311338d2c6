"""TrajectorySet, the same on a store and on an outside format."""

import pickle

import numpy as np
import pytest

import dynexplore as dx
from tests.support.data import assert_same, counting, write_robomimic, write_store

LENGTHS = [5, 1, 9, 3, 12, 4, 4, 6, 2, 7, 8]


@pytest.fixture(params=["store", "robomimic"])
def data(request, tmp_path):
    write = {"store": write_store, "robomimic": write_robomimic}[request.param]
    return dx.open_dataset(write(tmp_path / "my données", LENGTHS))


def action(data):
    return next(name for name in data.fields if "action" in name)


def test_reads_are_owned_slices(data):
    id, expected = data.ids[10], counting(10, 8)[1]["action"]
    assert data.lengths.tolist() == LENGTHS and id.endswith("10")
    for start, stop in [(0, None), (2, 5), (-3, None), (6, 99), (5, 2)]:
        rows = data.read(id, action(data), start, stop)
        assert_same(rows, expected[start:stop])
        rows[:] = 0
    with pytest.raises(KeyError, match="no trajectory 'nope'"):
        data.read("nope", action(data))


def test_a_selection_behaves_like_any_other_set_and_can_be_pickled(data):
    ids = data.ids[2], data.ids[0]
    part = pickle.loads(pickle.dumps(data.select(ids)))
    assert (part.ids, part.lengths.tolist(), part.splits) == (ids, [9, 5], (data.splits[2], data.splits[0]))
    assert_same(part.read(ids[0], action(data)), counting(2, 9)[1]["action"])
    assert part.metadata_of(ids[1]) == data.metadata_of(ids[1]) and part.table()["id"].tolist() == list(ids)
    assert part.fingerprint != data.fingerprint == data.select(data.ids).fingerprint
    assert len(data.select([])) == len(data.select([]).table()) == 0
    with pytest.raises(KeyError):
        part.read(data.ids[1], action(data))
    with pytest.raises(ValueError, match="more than once"):
        data.select([ids[0], ids[0]])


def test_a_new_split_goes_straight_into_training(data):
    again = data.resplit(seed=4)
    assert again.splits == tuple(dx.trajectory_split(id, 4) for id in data.ids) != data.splits
    windows = dx.DynamicsWindowDataset(again, "train", 1)
    assert {item["trajectory_id"] for item in windows} == set(again.select(split="train").ids)


def test_groups_stay_together(store):
    data = dx.open_dataset(store)
    pairs = [
        set(zip(data.table()["operator"], data.resplit(seed, "operator").splits, strict=True))
        for seed in range(20)
    ]
    assert all(len(pair) == 2 for pair in pairs) and len({frozenset(pair) for pair in pairs}) > 1
    with pytest.raises(KeyError, match="'e0' has no metadata 'scene'"):
        data.resplit(group_by="scene")


def test_names_units_and_metadata_columns(tmp_path):
    labels = {"dt": 0.02, "channel_names": {"states/q": ["x", "y"], "u": ["a", "b"]}, "units": {"q": "m"}}
    with dx.DynamicsShardWriter(tmp_path, labels) as writer:
        arrays = {"q": np.zeros((2, 2))}, {"q": np.ones((1, 2)), "u": [1]}
        writer.add_trajectory("a", *arrays, metadata={"seed": 2**62 + 1, "length": 0.5, "scene": {"n": 1}})
        writer.add_trajectory("b", *arrays)
    data = dx.open_dataset(tmp_path)
    assert (data.dt, data.fields["states/q"].names, data.fields["states/q"].unit) == (0.02, ("x", "y"), "m")
    assert [problem.place for problem in data.problems] == ["transitions/u"]
    row = {
        "id": "a",
        "length": 1,
        "split": data.splits[0],
        "length (metadata)": 0.5,
        "scene.n": 1,
        "seed": 2**62 + 1,
    }
    assert data.table().iloc[0].to_dict() == row
    data.metadata_of("a")["scene"]["n"] = 5
    assert data.metadata_of("a")["scene"] == {"n": 1}
    with pytest.raises(KeyError, match="'q' is ambiguous"):
        data.read("a", "q")


def test_select_refuses_a_mapping_whose_values_it_would_ignore(data):
    with pytest.raises(TypeError, match="mapping, whose values would be ignored"):
        data.select(dict.fromkeys(data.ids, False))
