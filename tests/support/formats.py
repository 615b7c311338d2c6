"""A small sound dataset in every format, each built from the format's description or by its own writer."""

import json

import h5py
import numpy as np
import torch
import zarr

import dynexplore as dx
from tests.support import bags
from tests.support.data import marked
from tests.support.lerobot import write_lerobot

LENGTHS = [9, 6, 11, 7]
ENDS = np.cumsum(LENGTHS)


def write_hdf5(path, arrays, **attributes):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(arrays)
        (file.get("data") or file).attrs.update(attributes)
    return path


def ramp(*shape, dtype="f4"):
    return np.arange(np.prod(shape), dtype=dtype).reshape(shape)


def noise(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype("f4")


def episode_arrays(group, action, observation, extra=0):
    return {
        f"{group}{n}/{name}": noise((n, len(name)), steps + more, 3)
        for n, steps in enumerate(LENGTHS)
        for name, more in ((action, 0), (observation, extra))
    }


def store(root):
    with dx.DynamicsShardWriter(root, {}, 2) as writer:
        for n, steps in enumerate(LENGTHS):
            writer.add_trajectory(
                f"e{n}", {"q": noise(n, steps + 1, 3)}, {"u": noise(9 + n, steps, 2)}, split="train"
            )


def robomimic(root):
    write_hdf5(root / "demo.hdf5", episode_arrays("data/demo_", "actions", "obs/eef"), total=ENDS[-1])


def maniskill(root):
    write_hdf5(root / "run.h5", episode_arrays("traj_", "actions", "obs/qpos", 1))
    entries = [{"episode_id": n, "elapsed_steps": steps} for n, steps in enumerate(LENGTHS)]
    (root / "run.json").write_text(json.dumps({"episodes": entries}))


def aloha(root):
    for n, steps in enumerate(LENGTHS):
        arrays = {"action": noise(n, steps, 3), "observations/qpos": noise(9 + n, steps, 3)}
        write_hdf5(root / f"episode_{n}.hdf5", arrays | {"observations/qvel": noise(19 + n, steps, 3)})


def d4rl(root):
    arrays = {name: noise(len(name), ENDS[-1], 3) for name in ("observations", "actions")}
    flags = {"timeouts": np.isin(np.arange(1, ENDS[-1] + 1), ENDS), "terminals": np.zeros(ENDS[-1], bool)}
    write_hdf5(root / "maze.hdf5", arrays | flags | {"rewards": noise(0, ENDS[-1])})


def nerd(root):
    arrays = {f"data/{name}": noise(len(name), max(LENGTHS), 4, 3) for name in ("states", "joint_acts")}
    write_hdf5(root / "cartpole.hdf5", arrays | {"data/traj_lengths": LENGTHS}, mode="trajectory")


def minari(root, backend="hdf5"):
    import gymnasium  # The peers' environment has no Minari.
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    root.mkdir()
    space = gymnasium.spaces.Box(-9, 9, (3,))
    storage = MinariStorage.new(root / "data", space, space, data_format=backend)
    for n, steps in enumerate(LENGTHS):
        flags = {"terminations": [False] * steps, "truncations": [False] * (steps - 1) + [True]}
        arrays = {"observations": noise(n, steps + 1, 3), "actions": noise(9 + n, steps, 3)}
        storage.update_episodes([EpisodeBuffer(rewards=noise(19 + n, steps).tolist(), **arrays, **flags)])


def replay_buffer(root, version=2):
    group = zarr.open_group(root, mode="w", zarr_format=version)
    for name in ("action", "state"):
        group.create_array(f"data/{name}", data=noise(len(name), ENDS[-1], 3), chunks=(9, 3))
    group.create_array("meta/episode_ends", data=ENDS)


def motion_library(root):
    root.mkdir()
    frames = {
        name: torch.tensor(noise(n, ENDS[-1], 2, 3))
        for n, name in enumerate(("gts", "grs", "gvs", "gavs", "dps", "dvs"))
    }
    index = {"length_starts": torch.tensor(ENDS - LENGTHS), "motion_num_frames": torch.tensor(LENGTHS)}
    torch.save(frames | index, root / "library.pt")


def motion_clips(root):
    for n, steps in enumerate(LENGTHS):
        (root / f"subject{n % 2}").mkdir(parents=True, exist_ok=True)
        clip = {
            "rigid_body_pos": torch.tensor(noise(n, steps, 2, 3)),
            "dof_pos": torch.tensor(noise(n, steps, 4)),
        }
        torch.save(clip | {"fps": 30}, root / f"subject{n % 2}/walk{n}.motion")


def lerobot(root, version):
    write_lerobot(root, LENGTHS, version, total_episodes=len(LENGTHS), total_frames=int(ENDS[-1]))


def recordings(root, writer):
    """Two arms at 50 Hz, and a camera at 10 Hz whose messages are the steps."""
    for n, steps in enumerate(LENGTHS):
        messages = [
            bags.compressed("/top", time, bags.frame(99 * n + k))
            for k, time in enumerate(bags.ticks(10, steps / 10))
        ]
        for topic in ("/left", "/right"):
            rows = zip(bags.ticks(50, steps / 10), noise((n, len(topic)), 5 * steps, 3).tolist(), strict=True)
            messages += [bags.joints(topic, time, dict(zip("xyz", row, strict=True))) for time, row in rows]
        bags.WRITERS[writer](root / f"episode_{n}", messages)


WRITERS = {
    "store": store,
    "robomimic": robomimic,
    "maniskill": maniskill,
    "aloha": aloha,
    "d4rl": d4rl,
    "nerd": nerd,
    "minari": minari,
    "minari arrow": lambda root: minari(root, "arrow"),
    "zarr 2": replay_buffer,
    "zarr 3": lambda root: replay_buffer(root, 3),
    "motion library": motion_library,
    "motion clips": motion_clips,
    "lerobot 2": lambda root: lerobot(root, 2),
    "lerobot 3": lambda root: lerobot(root, 3),
    "mcap": lambda root: recordings(root, "mcap zstd"),
    "ros 1": lambda root: recordings(root, "ros1"),
    "ros 2 mcap": lambda root: recordings(root, "ros2 mcap"),
    "ros 2 sqlite": lambda root: recordings(root, "ros2 sqlite"),
}
FORMATS = marked(WRITERS, torch_files=["motion library", "motion clips"])
