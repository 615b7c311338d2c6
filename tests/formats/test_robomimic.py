"""robomimic's layout and its relatives, read in place."""

import json
import os

import h5py
import numpy as np
import pytest

import dynexplore as dx
from tests.support.data import (
    assert_same,
    contents,
    counting,
    damage_array,
    problems,
    slow_windows,
    write_robomimic,
)


@pytest.fixture
def path(tmp_path):
    return write_robomimic(tmp_path / "demo.hdf5", [4, 6, 5, 3])


@pytest.mark.parametrize("prefix", [False, True])
def test_lift_windows_equal_plain_slices_in_place_and_converted(lift, tmp_path, prefix):
    with h5py.File(lift) as file:
        demos = {
            id: ({}, {name: array[()] for name, array in demo.items()}) for id, demo in file["data"].items()
        }
    for data in map(dx.open_dataset, (lift, dx.convert(lift, tmp_path / "lift"))):
        assert (data.ids, data.lengths.tolist(), data.dt) == (tuple(demos), [482, 510, 392], None)
        for split in set(data.splits):
            windows = dx.DynamicsWindowDataset(data, split, 10, include_prefix=prefix)
            expected = slow_windows({id: demos[id] for id in data.select(split=split).ids}, 10, prefix)
            for item, window in zip(windows.__getitems__(range(len(windows))), expected, strict=True):
                assert_same(item, window)


def test_handover_keeps_its_own_clock_and_reports_the_others(outside_data):
    data = dx.open_dataset(outside_data / "real/robomimic/robosuite-handover/demo.hdf5")
    assert (data.lengths.tolist(), data.dt) == ([641, 522, 376, 307, 253, 247, 429], 0.05)
    assert len(data.fields) == 15 and ["another clock" in p.reason for p in data.problems] == [True] * 35
    name = "controller_info/teleop_controls/arm0/rotation"
    with h5py.File(data.path) as file:
        assert_same(data.read("demo_1", name.replace("/", ".")), file[f"data/demo_1/{name}"][()].astype("f8"))


def test_whatever_is_no_field_is_named(path):
    with h5py.File(path, "r+") as file:
        for number, demo in enumerate(file["data"].values()):
            steps = len(demo["actions"])
            demo["after"] = np.zeros(steps + 1)
            demo["clock"], demo["words"] = np.zeros(50), [b"go"] * steps
            demo["ragged"], demo["mass"] = np.zeros((steps, number + 1)), 2.5
            demo["mixed"] = np.full(steps, 0.1, "f4" if number else "f8")
            demo["lossy"] = np.full(steps, -(2**53) - 1, "i8" if number else "f4")
            demo["rewards"] = [0] * steps if number else [0.5] * steps
        file["data/demo_1/rare"] = np.zeros(6)
        file["data/demo_2"].attrs.update(num_samples=9, score=np.nan)
        file["data"].attrs["total"] = 7
        file.create_group("data/demo_4")
        file["notes"] = 1
    data = dx.open_dataset(path)
    assert set(data.fields) == {
        "states/after",
        "transitions/actions",
        "transitions/lossy",
        "transitions/mixed",
        "transitions/obs.joint_pos",
        "transitions/rewards",
    }
    assert_same(data.read("demo_1", "rewards"), np.zeros(6))
    assert_same(data.read("demo_1", "mixed"), np.full(6, 0.1, "f4").astype("f8"))
    assert data.metadata_of("demo_2") == {"num_samples": 9, "score": "nan", "mass": 2.5}
    expected = {
        "clock": "another clock",
        "words": "not numeric",
        "ragged": "Its rows are",
        "lossy": "cannot hold exactly",
        "rare": "absent from 3 of 4",
        "demo_2": "num_samples says 9",
        "data": "total says 7",
        "demo_4": "no actions",
        "notes": "outside the demos",
    }
    found = problems(data)
    assert found.keys() == expected.keys() and all(expected[place] in found[place] for place in found)


@pytest.mark.parametrize("group", ["mask", "data/mask"])
def test_the_files_own_split_is_kept(path, group):
    assert set(dx.open_dataset(path).splits) == {"train"}
    with h5py.File(path, "r+") as file:
        file[f"{group}/train"] = np.array([b"demo_0", b"demo_2"])
        file[f"{group}/valid"] = np.array([b"demo_1", b"demo_2"])
        file[f"{group}/better"] = np.array([b"demo_0", b"demo_9"])
    data = dx.open_dataset(path)
    assert (data.splits, data.split_seed) == (("train", "validation", "train", "test"), None)
    assert "demo_2 in both" in str(data.problems) and "demo_3 in no split" in str(data.problems)
    assert "demo_9" in problems(data)["mask/better"] and data.metadata_of("demo_0")["masks"] == [
        "better",
        "train",
    ]


def test_isaac_lab_states_pair_with_the_action_taken_from_them(tmp_path):
    states, transitions = counting(1, 5)
    with h5py.File(tmp_path / "isaac.hdf5", "w") as file:
        file.create_group("data").attrs["env_args"] = json.dumps({"sim_args": {"dt": 0.01, "decimation": 5}})
        demo = file.create_group("data/demo_0")
        demo["initial_state/articulation/robot/joint_position"] = states["q"][:1]
        demo["states/articulation/robot/joint_position"] = states["q"][1:]
        demo["actions"], demo["obs"] = transitions["action"], states["q"][:-1]
        demo.attrs["success"] = True
    data = dx.open_dataset(tmp_path / "isaac.hdf5")
    for start, stop in [(0, 6), (0, 1), (0, 0), (1, 3), (5, 6)]:
        rows = data.read("demo_0", "states/states.articulation.robot.joint_position", start, stop)
        assert_same(rows, states["q"][start:stop])
    assert (data.dt, data.metadata_of("demo_0"), data.problems) == (0.05, {"success": True}, ())


def test_libero_keeps_its_instruction_and_rate(tmp_path):
    info, arguments = {"language_instruction": "open the drawer"}, {"env_kwargs": {"control_freq": 20}}
    write_robomimic(tmp_path / "f", [3], problem_info=json.dumps(info), env_args=json.dumps(arguments))
    data = dx.open_dataset(tmp_path)
    assert (data.path, data.dt, data.metadata_of("f/demo_0")["task"]) == (tmp_path, 0.05, "open the drawer")


def test_without_actions_the_frames_give_the_length(path):
    with h5py.File(path, "r+") as file:
        for demo in file["data"].values():
            del demo["actions"]
    assert dx.open_dataset(path).lengths.tolist() == [4, 6, 5, 3]


def test_a_file_with_no_demos_opens_and_says_so(tmp_path):
    data = dx.open_dataset(write_robomimic(tmp_path / "empty.hdf5", []))
    assert len(data) == 0 and "no episodes" in str(data.problems[0])


def test_links_out_of_the_folder_and_loops_are_left_out(path, tmp_path_factory):
    secret = write_robomimic(tmp_path_factory.mktemp("elsewhere") / "secret.hdf5", [4])
    write_robomimic(path.with_name("beside.hdf5"), [2])
    with h5py.File(path, "r+") as file:
        file["data/demo_4"] = h5py.ExternalLink(str(secret), "data/demo_0")
        file["data/demo_5"] = h5py.ExternalLink("beside.hdf5", "data/demo_0")
        file["data/demo_6"] = h5py.SoftLink("/data/demo_6")
        file["data/demo_3/self"] = file["data/demo_3"]
    data = dx.open_dataset(path)
    assert data.ids == ("demo_0", "demo_1", "demo_2", "demo_5")
    assert_same(data.read("demo_5", "actions"), counting(0, 2)[1]["action"])
    found = problems(data)
    assert (
        "outside" in found["demo_4"] and "links" in found["demo_6"] and "contains itself" in found["demo_3"]
    )


def other_layout(path):
    with h5py.File(path, "w") as file:
        file["weights"] = 1


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: os.truncate(path, 3000), "is truncated"),
        (lambda path: path.write_text(""), "is empty"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer"),
        (lambda path: path.write_text("<!doctype html>"), "no known format.*doctype"),
        (other_layout, "no known layout. At its root: weights"),
    ],
)
def test_an_unreadable_file_names_its_cause(path, damage, message):
    damage(path)
    for given in (path, path.parent):
        with pytest.raises(dx.DatasetError, match=message):
            dx.open_dataset(given)


def test_paths_as_people_give_them(path, monkeypatch):
    monkeypatch.setenv("HOME", str(path.parent))
    monkeypatch.chdir(path.parent)
    opened = [dx.open_dataset(given) for given in ("~/demo.hdf5", "demo.hdf5", ".")]
    monkeypatch.chdir("/")
    assert [len(data.read(data.ids[0], "actions")) for data in opened] == [4, 4, 4]
    with pytest.raises(FileNotFoundError, match="no file or folder"):
        dx.open_dataset(path.with_name("typo"))
    write_robomimic(path.with_name("second.hdf5"), [2])
    assert dx.open_dataset(path.parent).ids[3:] == ("demo/demo_3", "second/demo_0")


def test_reading_changes_nothing_and_a_later_edit_is_noticed(path):
    before = contents(path.parent)
    data = dx.open_dataset(path)
    data.read("demo_0", "actions")
    assert contents(path.parent) == before
    fingerprint = data.fingerprint
    with h5py.File(path, "r+") as file:
        file["data/demo_2/actions"][1] = -1
    with pytest.raises(dx.DatasetChangedError):
        data.read("demo_2", "actions")
    assert dx.open_dataset(path).fingerprint != fingerprint


def test_a_huge_read_is_refused_before_allocating(tmp_path):
    with h5py.File(tmp_path / "huge.hdf5", "w") as file:
        file.create_dataset("data/demo_0/actions", (10**9, 1000), "f4", chunks=(1, 1000))
    data = dx.open_dataset(tmp_path / "huge.hdf5")
    assert data.read("demo_0", "actions", 5, 7).shape == (2, 1000)
    with pytest.raises(ValueError, match="the limit for one read"):
        data.read("demo_0", "actions")


def test_a_damaged_array_is_named_and_hinders_nothing_that_does_not_read_it(path):
    damage_array(path, "data/demo_0/obs/joint_pos")
    data = dx.open_dataset(path)
    with pytest.raises(dx.DatasetError, match="'demo_0', transitions/obs.joint_pos: .* is damaged"):
        data.read("demo_0", "obs.joint_pos")
    assert dx.statistics(data, split=None, fields=["actions"])["actions"].count == data.lengths.sum()
    assert dx.DynamicsWindowDataset(data, "train", 1, fields=["actions"]).loader(2).state_dict()["batch"] == 0
    source = dx.TrajectorySource(
        data.select(data.ids[1:]), obs="obs.joint_pos", actions="actions", step_dt=0.1
    )
    assert len(source.sample_context(4, dx.SequenceSpecCfg())) == 4 and source.state_dict()["data"]


def test_a_checkpoint_notices_an_edit_of_the_fields_that_it_read(path):
    def users():
        windows = dx.DynamicsWindowDataset(path, "train", 1, fields=["actions"])
        return windows.loader(2), dx.TrajectorySource(
            path, obs="actions", actions="actions", split=None, step_dt=1
        )

    states = [user.state_dict() for user in users()]
    with h5py.File(path, "r+") as file:
        file["data/demo_3/actions"][-1] += 1
    for user, state in zip(users(), states, strict=True):
        with pytest.raises(ValueError, match="cannot take that state"):
            user.load_state_dict(state)


def test_the_fingerprint_covers_embeddings_that_have_a_pictures_shape(path):
    prints = set()
    for value in (0.0, 1.0):
        with h5py.File(path, "r+") as file:
            for demo in file["data"].values():
                demo.require_dataset("obs/tokens", (len(demo["actions"]), 64, 64), "f4")[...] = value
        prints.add(dx.open_dataset(path).fingerprint)
    assert len(prints) == 2


OSC = {"type": "OSC_POSE", "input_max": 1, "input_min": -1}


@pytest.mark.parametrize(
    ("config", "is_noted"),
    [
        (OSC, True),
        ([OSC, OSC | {"input_max": [1, 2]}], True),
        ({"type": "BASIC", "body_parts": {"arms": {"right": OSC | {"gripper": {"type": "GRIP"}}}}}, True),
        (OSC | {"input_min": -3}, False),
        (OSC | {"control_delta": False}, False),
        ({"type": "BASIC", "body_parts": {"right": OSC | {"input_type": "absolute"}, "left": OSC}}, False),
        (None, False),
    ],
)
def test_an_action_that_the_controller_clips_is_noted(tmp_path, config, is_noted):
    settings = json.dumps({"env_kwargs": {"controller_configs": config}})
    with h5py.File(path := write_robomimic(tmp_path / "demo.hdf5", [3, 3], env_args=settings), "r+") as file:
        for name, size in (("demo_0", 1.0), ("demo_1", -2.5)):
            del file[f"data/{name}/actions"]
            file[f"data/{name}/actions"] = [[size, np.nan]] * 3
    data = dx.open_dataset(path)
    assert len(data.problems) == is_noted and not data.losses
    assert all("reaches 2.5" in p.reason and "1 of 2 demos (demo_1)" in p.reason for p in data.problems)


def test_the_real_lift_demos_go_past_their_controllers_range(lift):
    assert "reaches 3.75, past the controller's input_max of 1" in problems(dx.open_dataset(lift))["actions"]
