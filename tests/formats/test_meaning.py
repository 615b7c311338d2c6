"""Where episodes end, what a missing chunk means, and the layouts and codecs that open."""

import json
import shutil

import h5py
import hdf5plugin
import imagecodecs.numcodecs
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import zarr

import dynexplore as dx
from tests.support import formats
from tests.support.data import assert_same, problems, run_python, write_robomimic
from tests.support.formats import noise, ramp, write_hdf5
from tests.support.lerobot import edit_info, picture, write_lerobot


def flags(*rows):
    return np.isin(np.arange(30), rows)


@pytest.mark.parametrize(
    ("ends", "lengths"),
    [
        ({"terminals": flags(3, 4, 20), "episode_terminals": flags(9, 29)}, [10, 20]),
        ({"terminals": flags(6, 7, 8, 21, 22), "timeouts": flags(14, 29)}, [15, 15]),
        ({"terminals": flags(6), "timeouts": flags(14, 29)}, [7, 8, 15]),
    ],
    ids=["episode_terminals", "AntMaze", "a fall"],
)
def test_where_d4rl_episodes_end(tmp_path, ends, lengths):
    arrays = {"observations": ramp(30, 2), "actions": ramp(30, 1), "rewards": ramp(30)}
    assert dx.open_dataset(write_hdf5(tmp_path / "d.hdf5", arrays | ends)).lengths.tolist() == lengths


def test_liberos_order_is_told_and_the_documented_offsets_align_it(tmp_path):
    actions = noise(0, 6, 2)
    after = actions.cumsum(axis=0)
    arrays = {"data/demo_0/actions": actions, "data/demo_0/obs/ee_pos": after}
    data = dx.open_dataset(write_hdf5(tmp_path / "task.hdf5", arrays, bddl_file_name="task.bddl"))
    assert_same(data.read("demo_0", "obs.ee_pos"), after)
    assert "after its action" in problems(data)["obs"] and "after its action" in str(dx.audit_dataset(data))
    samples = dx.Samples(data, {"obs.ee_pos": -1, "actions": 0}, margin=(1, 0))
    assert_same(torch.stack([item["obs.ee_pos"] + item["actions"] for item in samples]), after[1:])


@pytest.mark.parametrize("version", [2, 3])
def test_an_unstored_chunk_is_zeros_in_a_sparse_array_and_a_loss_elsewhere(tmp_path, version):
    formats.replay_buffer(tmp_path, version)
    reward = np.float32(np.arange(33) == 32)
    zarr.open_group(tmp_path).create_array("data/reward", data=reward, chunks=(9,))
    before = dx.open_dataset(tmp_path)
    assert_same(np.concatenate([before.read(id, "reward") for id in before.ids]), reward)
    assert dx.audit_dataset(before).ok
    (tmp_path / "data/state" / ("0.0" if version == 2 else "c/0/0")).unlink()
    for data, message in ((before, "deleted or moved"), (dx.open_dataset(tmp_path), "is missing")):
        assert len(data.read("1", "state")) == 6
        with pytest.raises(dx.DatasetError, match=message):
            data.read("0", "state")


@pytest.mark.parametrize("odd", [0, 2, 3])
@pytest.mark.parametrize("rows", [None, np.zeros((2, 2)), np.zeros((5, 3)), [b"x"] * 5])
def test_one_odd_trajectory_costs_only_its_own_field(tmp_path, odd, rows):
    with h5py.File(path := write_robomimic(tmp_path / "demo.hdf5", [5] * 4), "r+") as file:
        del file[f"data/demo_{odd}/obs/joint_pos"]
        file.update({} if rows is None else {f"data/demo_{odd}/obs/joint_pos": rows})
    data = dx.open_dataset(path)
    assert data.read("demo_1", "obs.joint_pos")[:, 0].tolist() == [100, 101, 102, 103, 104]
    assert len(data.read(f"demo_{odd}", "actions")) == 5
    assert [(p.is_damage, p.ids) for p in data.problems] == [(True, (f"demo_{odd}",))]
    with pytest.raises(dx.DatasetError, match=f"demo_{odd}"):
        data.read(f"demo_{odd}", "obs.joint_pos")


def test_leading_nulls_of_a_float_column_are_nan(tmp_path):
    root = write_lerobot(
        tmp_path, [80, 5], columns={"force": lambda n, step: [1.5, 2] if n or step > 70 else None}
    )
    assert (
        np.isnan(dx.open_dataset(root).read("0", "force")).all(axis=1).tolist() == [True] * 71 + [False] * 9
    )


@pytest.mark.torch_files
def test_folders_are_searched_at_any_depth(tmp_path):
    for task in ("a", "more/b"):
        formats.aloha(tmp_path / "aloha" / task)
        formats.robomimic(tmp_path / "libero" / task)
    formats.motion_clips(tmp_path / "clips")
    ids = {name: dx.open_dataset(tmp_path / name).ids for name in ("aloha", "libero", "clips")}
    assert {name: (len(own), own[-1]) for name, own in ids.items()} == {
        "aloha": (8, "more/b/episode_3"),
        "libero": (8, "more/b/demo/demo_3"),
        "clips": (4, "subject1/walk3"),
    }
    formats.d4rl(tmp_path / "libero")
    assert "another dataset" in problems(dx.open_dataset(tmp_path / "libero"))["a/demo.hdf5"]


def test_jpeg_xl_and_plugin_filters_open_in_a_new_process_and_its_spawned_workers(tmp_path):
    frames = np.stack([picture(0, step) for step in range(4)])
    imagecodecs.numcodecs.register_codecs(verbose=False)
    group = zarr.open_group(tmp_path / "umi", mode="w", zarr_format=2)
    codec = imagecodecs.numcodecs.Jpegxl(lossless=True)
    group.create_array("data/camera0_rgb", data=frames, chunks=(1, 64, 96, 3), compressors=codec)
    group.create_array("meta/episode_ends", data=np.array([4]))
    with h5py.File(write_robomimic(tmp_path / "demo.hdf5", [4]), "r+") as file:
        file.create_dataset("data/demo_0/camera0_rgb", data=frames, **hdf5plugin.Zstd())
    source = """
        import sys, dynexplore as dx
        parts = {path: dx.Samples(path, {"camera0_rgb": 0}, cache=None) for path in sys.argv[1:]}
        loader = dx.mix(parts).loader(8, num_workers=1, multiprocessing_context="spawn")
        print(sum(int(batch["camera0_rgb"].sum()) for batch in loader))
    """
    zipped = shutil.make_archive(tmp_path / "umi.zarr", "zip", tmp_path / "umi")
    assert int(run_python(source, zipped, tmp_path / "demo.hdf5")) == 2 * frames.sum()


def test_lerobots_language_columns_become_metadata(tmp_path):
    plan, shout = {"role": "user", "content": "stack them"}, {"role": "user", "content": "stop"}
    columns = {
        "language_persistent": lambda *_: [plan],
        "language_events": lambda _, step: [shout] * (step == 2),
    }
    data = dx.open_dataset(write_lerobot(tmp_path, [4, 2], columns=columns))
    said = data.metadata_of("0")
    assert (said["language_persistent"], said["language_events"]) == ([plan], [{"step": 2, **shout}])
    assert data.problems == ()


def test_layouts_that_cannot_be_read_are_refused_by_name(tmp_path):
    edit_info(write_lerobot(tmp_path / "a", [2]), lambda info: info.update(storage_format="lance"))
    (tmp_path / "b/1.0.0").mkdir(parents=True)
    (tmp_path / "b/1.0.0/bridge-train.tfrecord-00000-of-00001").touch()
    for folder, name in (("a", "lance"), ("b", "TFRecord files, but not both")):
        with pytest.raises(dx.DatasetError, match=name):
            dx.open_dataset(tmp_path / folder)


def test_task_indices_and_file_pointers_are_checked_against_the_data(tmp_path):
    root = write_lerobot(tmp_path, [3, 3, 3], columns={"task_index": lambda n, _: n})
    path = root / "meta/episodes/chunk-000/file-000.parquet"
    pointers = {"data/chunk_index": [0, 0, 0], "data/file_index": [0, 1, 0]}
    pq.write_table(pa.table(pq.read_table(path).to_pydict() | pointers), path)
    data = dx.open_dataset(root)
    assert [(p.place, p.is_damage, p.ids) for p in data.problems] == [
        ("meta/tasks", True, ("2",)),
        ("meta/episodes", False, ("1",)),
    ]
    assert data.read("1", "action")[:, 0].tolist() == [100, 101, 102]
    assert json.loads(dx.audit_dataset(data).to_json())["findings"][0]["evidence"]["offenders"] == ["2"]


def test_what_a_format_declares_holds_where_a_guess_would_be_wrong(tmp_path):
    demo = {
        "actions/hand": noise(0, 4, 600),
        "actions/arm": noise(1, 4, 7),
        "dones": np.zeros(4),
        "terminated": np.ones(4),
    }
    data = dx.open_dataset(
        write_hdf5(tmp_path / "demo.hdf5", {f"data/demo_0/{k}": v for k, v in demo.items()})
    )
    assert data.fields_of("action") == ["transitions/actions.arm", "transitions/actions.hand"]
    assert data.fields_of("terminated") == ["transitions/dones"]
    arrays = {"data/states": noise(0, 4, 2, 3), "data/inertias": noise(1, 4, 2, 16, 16, 3)}
    assert not dx.open_dataset(write_hdf5(tmp_path / "nerd.hdf5", arrays, mode="trajectory")).fields_of(
        "picture"
    )
    arrays = {"action": noise(0, 2, 2), "observations/qpos": noise(1, 2, 2)}
    arrays["observations/tracker"] = np.array([imagecodecs.png_encode(np.zeros((8, 8), "u2"))] * 2, "S200")
    aloha = dx.open_dataset(write_hdf5(tmp_path / "episode_0.hdf5", arrays))
    assert aloha.fields_of("picture") == ["transitions/observations.tracker"]
