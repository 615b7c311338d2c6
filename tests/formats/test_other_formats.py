"""Minari (written by its own library), D4RL, ALOHA, ManiSkill, NeRD, Zarr and ProtoMotions."""

import io
import json
import os
import pickle
import shutil

import gymnasium
import numpy as np
import pytest
import torch
import zarr
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from PIL import Image

import dynexplore as dx
from tests.support.data import Payload, assert_same, contents, everything, problems, run_python
from tests.support.formats import ramp, write_hdf5
from tests.support.lerobot import picture
from tests.support.page import camera_pictures


@pytest.mark.parametrize("jpeg", [True, False])
@pytest.mark.parametrize("backend", ["hdf5", "arrow", "parquet"])
def test_minari_equals_what_minari_reads(tmp_path, backend, jpeg):
    pytest.importorskip("minari", minversion="0.5.4")  # The one that NumPy 1 allows has no choice of JPEG.
    spaces = gymnasium.spaces
    space = spaces.Dict(
        camera=spaces.Box(0, 255, (64, 96, 3), np.uint8),
        pair=spaces.Tuple([spaces.Discrete(9), spaces.Box(-99, 99, (2, 3))]),
        mission=spaces.Text(9),
        height=spaces.Box(-99, 99, ()),
        gears=spaces.MultiDiscrete([[99, 99], [99, 99]]),
    )
    storage = MinariStorage.new(
        tmp_path / "data", space, spaces.Box(-99, 99, (2,)), data_format=backend, jpeg_encoding=jpeg
    )
    for steps in (4, 1, 6):
        observations = {
            "camera": np.stack([picture(steps, step * (steps > 1)) for step in range(steps + 1)]),
            "pair": (np.arange(steps + 1), ramp(steps + 1, 2, 3)),
            "mission": ["go"] * (steps + 1),
            "height": ramp(steps + 1),
            "gears": ramp(steps + 1, 2, 2, dtype="i8"),
        }
        flags = {"terminations": [False] * steps, "truncations": [True] * steps}
        buffer = EpisodeBuffer(
            seed=steps,
            observations=observations,
            actions=ramp(steps, 2),
            rewards=[0.5] * steps,
            infos={"x": ramp(steps + 1, 3, 2)},
            **flags,
        )
        storage.update_episodes([buffer])
    data = dx.open_dataset(tmp_path)
    assert (data.format, data.lengths.tolist(), data.metadata_of("episode_2")["seed"]) == (
        "minari",
        [4, 1, 6],
        6,
    )
    assert list(problems(data)) == ["observations/mission"]
    second = "_index_1" if backend == "hdf5" else "1"
    for id, episode in zip(data.ids, storage.get_episodes(range(3)), strict=True):
        assert_same(
            data.read(id, "states/observations.camera"), np.asarray(episode["observations"]["camera"])
        )
        assert_same(data.read(id, f"states/observations.pair.{second}"), episode["observations"]["pair"][1])
        assert_same(data.read(id, "transitions/actions"), episode["actions"])
        assert_same(data.read(id, "states/infos.x"), episode["infos"]["x"])
        assert_same(data.read(id, "observations.height"), episode["observations"]["height"])
        assert_same(data.read(id, "observations.gears"), episode["observations"]["gears"])


def test_old_minari_keeps_its_metadata_in_the_file(tmp_path):
    arrays = {
        "episode_10/actions/a": ramp(3),
        "episode_10/observations": ramp(4),
        "episode_2/actions/a": ramp(1),
        "episode_2/observations": ramp(2),
    }
    data = dx.open_dataset(
        write_hdf5(tmp_path / "main_data.hdf5", arrays, total_episodes=3, env_spec='{"id": "E"}')
    )
    assert (data.ids, data.metadata["env_spec"]) == (("episode_2", "episode_10"), {"id": "E"})
    assert "total_episodes says 3" in str(data.problems) and list(data.fields) == [
        "states/observations",
        "transitions/actions.a",
    ]


def test_d4rl_is_cut_at_flags_and_jumps_and_keeps_its_tail(tmp_path):
    observations = ramp(10, 2)
    following = observations + 2
    following[6] = -1
    arrays = {
        "observations": observations,
        "next_observations": following,
        "actions": ramp(10, 1),
        "rewards": ramp(10),
        "metadata/policy/w": ramp(3, 3),
    }
    flags = {
        "terminals": (np.arange(10) == 1)[:, None],
        "timeouts": np.arange(10) == 2,
        "metadata/algorithm": "SAC",
    }
    data = dx.open_dataset(write_hdf5(tmp_path / "d.hdf5", arrays | flags))
    assert data.lengths.tolist() == [2, 1, 4, 3] and data.metadata == {"metadata.algorithm": "SAC"}
    assert data.table()["ended_by"].tolist() == ["terminals", "timeouts", "next_observations", "nothing"]
    assert_same(data.read("2", "observations", 1), observations[4:7])
    assert set(problems(data)) == {"episode 3", "next_observations", "metadata/policy/w"}
    with pytest.raises(dx.DatasetError, match="no terminals or timeouts"):
        dx.open_dataset(
            write_hdf5(tmp_path / "d.hdf5", {"observations": observations, "actions": observations})
        )


@pytest.mark.parametrize("compress", [False, True])
def test_aloha_folders_with_raw_or_padded_jpeg_frames(tmp_path, compress):
    def encoded(frame):
        """As OpenCV does, which takes the channels for blue, green and red."""
        buffer = io.BytesIO()
        Image.fromarray(frame[..., ::-1]).save(buffer, "jpeg", quality=98, subsampling=0)
        return np.frombuffer(buffer.getvalue().ljust(20_000, b"\0"), np.uint8)

    for number in (0, 2, 10):
        frames = np.stack([picture(number, step) for step in range(3)])
        cameras = (
            {"observations/images/top": np.stack(list(map(encoded, frames))), "compress_len": ramp(3, 3)}
            if compress
            else {"observations/images/top": frames}
        )
        write_hdf5(
            tmp_path / f"episode_{number}.hdf5",
            {"action": ramp(3, 14), "observations/qpos": ramp(3, 14), **cameras},
            compress=compress,
        )
    os.truncate(tmp_path / "episode_0.hdf5", 2000)
    data = dx.open_dataset(tmp_path)
    assert (data.ids, data.dt, len(data.fields)) == (
        ("episode_2", "episode_10"),
        None,
        3,
    ) and "truncated" in problems(data)["episode_0.hdf5"]
    assert (
        np.abs(data.read("episode_10", "observations.images.top") - frames.astype(int)).mean() <= 2 * compress
    )
    assert dx.open_dataset(tmp_path / "episode_2.hdf5").ids == ("episode_2",)


def test_maniskill_joins_its_json_by_episode_id(tmp_path):
    arrays = {
        f"traj_{n}/{name}": ramp(n + extra, 2)
        for n in (3, 5)
        for name, extra in (("actions", 0), ("env_states/a-b", 1))
    }
    path = write_hdf5(tmp_path / "run.state.pd.h5", arrays)
    assert "absent" in problems(dx.open_dataset(path))["run.state.pd.json"]
    entries = [{"episode_id": 5, "success": True, "elapsed_steps": 4}, {"episode_id": 3, "success": False}]
    sidecar = {"env_info": {"env_kwargs": {"sim_config": {"control_freq": 20}}}, "episodes": entries}
    path.with_suffix(".json").write_text(json.dumps(sidecar, indent=1), "utf-8-sig", newline="\r\n")
    data = dx.open_dataset(path.with_suffix(".json"))
    assert (data.table()["success"].tolist(), data.dt, list(problems(data))) == (
        [False, True],
        0.05,
        ["traj_5"],
    )
    assert_same(data.read("traj_5", "states/env_states.a-b"), ramp(6, 2))


def test_nerd_is_time_major(tmp_path):
    states = ramp(6, 3, 2, 4)
    arrays = {
        "data/states": states,
        "data/joint_acts": ramp(6, 3),
        "data/traj_lengths": [6, 2, 4],
        "data/gains": ramp(2),
    }
    data = dx.open_dataset(write_hdf5(tmp_path / "n.hdf5", arrays, mode="trajectory"))
    assert (data.format, data.lengths.tolist(), list(problems(data))) == ("nerd", [6, 2, 4], ["gains"])
    assert_same(data.read("2", "states", 1), states[1:4, 2])
    assert_same(data.read("1", "joint_acts"), ramp(6, 3)[:2, 1])
    with pytest.raises(dx.DatasetError, match="single samples"):
        dx.open_dataset(write_hdf5(tmp_path / "n.hdf5", arrays, mode="transition"))
    with pytest.raises(dx.DatasetError, match="traj_lengths"):
        dx.open_dataset(
            write_hdf5(tmp_path / "n.hdf5", arrays | {"data/traj_lengths": [7, 2, 4]}, mode="trajectory")
        )


def write_zarr(path, version=2, ends=(4, 5, 11)):
    group = zarr.open_group(path, mode="w", zarr_format=version)
    group.create_array("data/action", data=ramp(11, 2) + 1, chunks=(3, 2))
    group.create_array(
        "data/img",
        data=np.stack([picture(0, step) for step in range(11)]).astype("f4"),
        chunks=(2, 64, 96, 3),
    )
    group.create_array("meta/episode_ends", data=np.array(ends))
    group.create_array("meta/score", data=ramp(3) + 1)
    return path


@pytest.mark.parametrize("packing", ["folder", "version 3", "zip", "zip of the folder"])
def test_a_replay_buffer_is_read_by_slice(tmp_path, packing):
    path = write_zarr(tmp_path / "b.zarr", 3 if packing == "version 3" else 2)
    if "zip" in packing:
        path = shutil.make_archive(
            tmp_path / "b", "zip", *((path,) if packing == "zip" else (tmp_path, "b.zarr"))
        )
    data = pickle.loads(pickle.dumps(dx.open_dataset(path)))
    assert (data.lengths.tolist(), data.problems, data.metadata_of("2")) == ([4, 1, 6], (), {"score": 3})
    assert_same(data.read("2", "action", 1, 5), ramp(11, 2)[6:10] + 1)
    assert_same(data.read("1", "img"), picture(0, 4)[None].astype("f4"))


def test_faults_in_a_replay_buffer(tmp_path):
    path = write_zarr(tmp_path / "b.zarr", ends=(4, 5, 12))
    described = json.loads((path / "data/action/.zarray").read_text())
    (path / "data/action/.zarray").write_text(json.dumps(described | {"compressor": {"id": "pickle"}}))
    (path / "data/action/0.0").write_bytes(pickle.dumps(Payload(tmp_path / "ran")))
    os.truncate(path / "data/img/0.0.0.0", 30)
    data = dx.open_dataset(path)
    found = problems(data)
    assert "pickle" in found["action"] and "ends at 12" in found["meta/episode_ends"]
    assert data.ids == ("0", "1") and not (tmp_path / "ran").exists()
    with pytest.raises(dx.DatasetError, match="data/img is damaged"):
        data.read("0", "img")


@pytest.mark.torch_files
def test_protomotions_libraries_clips_and_files_that_carry_code(tmp_path):
    motions = {
        "length_starts": torch.tensor([0, 4]),
        "motion_num_frames": torch.tensor([4, 3]),
        "motion_files": ("walk", "run"),
    }
    library = {
        **dict.fromkeys(("gts", "grs", "gvs", "gavs", "dps", "dvs"), torch.tensor(ramp(7, 2, 3))),
        "contacts": torch.zeros(7, 2, dtype=torch.bool),
        "motion_dt": torch.tensor([0.5, 0.25]),
        **motions,
    }
    for name in ("lib_0.pt", "lib_1.pt"):
        torch.save(library, tmp_path / name)
    torch.save({**library, "extra": Payload(tmp_path / "ran")}, tmp_path / "lib_2.pt")
    data = dx.open_dataset(tmp_path)
    assert (data.ids, data.dt, data.metadata_of("lib_1/1")["motion_files"]) == (
        ("lib_0/0", "lib_0/1", "lib_1/0", "lib_1/1"),
        None,
        "run",
    )
    assert_same(data.read("lib_0/1", "gts"), ramp(7, 2, 3)[4:])
    assert set(problems(data)) == {"contacts", "dt", "lib_2.pt"}
    torch.save({"rigid_body_pos": torch.tensor(ramp(5, 2, 3)), "fps": 50}, tmp_path / "jump.motion")
    assert (dx.open_dataset(tmp_path / "jump.motion").ids, dx.open_dataset(tmp_path / "jump.motion").dt) == (
        ("jump",),
        0.02,
    )
    os.truncate(tmp_path / "lib_0.pt", 700)
    torch.save({"learning_rate": 1}, tmp_path / "config.pt")
    for name, message in [
        ("lib_2.pt", "carries code"),
        ("lib_0.pt", "truncated"),
        ("config.pt", "Its keys: learning_rate"),
    ]:
        with pytest.raises(dx.DatasetError, match=message):
            dx.open_dataset(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_cameras_of_every_kind_follow_the_cursor_and_another_process_can_write(tmp_path):
    frames = np.stack([picture(0, step) for step in range(20)])
    depth = frames[..., 0].astype("f4") / 100
    depth[:, 0, 0] = np.nan
    cameras = {
        "a_rgb": frames,
        "b_first": np.moveaxis(frames, 3, 1) / 255,
        "c_depth": depth[..., None],
        "d_labels": frames[..., 2].astype("u2"),
    }
    path = write_hdf5(
        tmp_path / "demo.hdf5",
        {f"data/demo_0/obs/{k}": v for k, v in cameras.items()} | {"data/demo_0/actions": ramp(20, 2)},
        macros_image_convention="opengl",
    )
    before, explorer = contents(tmp_path), dx.explore(path)
    explorer.step = 17
    explorer.open_tab("Trajectories")
    shown = [pictures[17] for pictures in camera_pictures(explorer, explorer.trajectory).values()]
    assert (
        explorer.step == 17
        and np.array_equal(shown[0], frames[17, ::-1])
        and np.array_equal(shown[1], shown[0])
    )
    assert "stored upside down, 0 to 2.52, 1 not finite" in explorer.parts[
        explorer.parts["clips/transitions/obs.c_depth of demo_0"][0][2]
    ]["remarks"][17] and shown[2][-1, 0].tolist() == [213, 94, 0]
    assert_same(np.asarray(dx.plots.frames(path, "demo_0", 17).axes[0].images[0].get_array()), shown[0])
    assert contents(tmp_path) == before and not explorer.errors
    assert (
        run_python("import sys, h5py; h5py.File(sys.argv[1], 'r+').attrs['note'] = 1; print('wrote')", path)
        == "wrote"
    )
    assert_same(
        everything(dx.open_dataset(dx.convert(path, tmp_path / "s", fields=["actions", "obs.a_rgb"])))[
            "demo_0"
        ]["transitions/obs.a_rgb"],
        frames,
    )


def test_a_nan_or_a_coarser_dtype_is_no_boundary_in_d4rl(tmp_path):
    observations = ramp(101, 2) / 7
    arrays = {"observations": observations[:-1].copy(), "next_observations": observations[1:].astype("f2")}
    arrays["observations"][20] = np.nan
    path = write_hdf5(
        tmp_path / "episode_0.hdf5", arrays | {"actions": ramp(100, 1), "timeouts": np.arange(100) % 50 == 49}
    )
    assert dx.open_dataset(path.parent).lengths.tolist() == [50, 50]


def test_a_rate_in_a_replay_buffers_attributes_is_kept(tmp_path):
    zarr.open_group(write_zarr(tmp_path)).attrs["fps"] = 10
    assert dx.open_dataset(tmp_path).dt == 0.1


def test_two_aloha_files_of_one_name_are_not_two_trajectories_of_one_id(tmp_path):
    for name in ("episode_0.h5", "episode_0.hdf5", "episode_1.hdf5"):
        write_hdf5(tmp_path / name, {"action": ramp(3, 2), "observations/qpos": ramp(3, 2)})
    data = dx.open_dataset(tmp_path)
    assert data.ids == ("episode_0", "episode_1") and "a second episode" in problems(data)["episode_0"]


def test_a_torch_file_is_refused_on_a_pytorch_that_could_run_its_code(tmp_path, monkeypatch):
    torch.save({"motion_files": ["walk"]}, tmp_path / "clips.pt")
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.9.1"))
    for load in (dx.open_dataset, dx.MotionLibrary):
        with pytest.raises(dx.DatasetError, match=r"before PyTorch 2\.10 .* This is 2\.9\.1"):
            load(tmp_path / "clips.pt")
