"""Datasets that others recorded, against plain h5py, pyarrow, PyAV, zarr and torch."""

import io

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
import zarr
from PIL import Image

import dynexplore as dx
from tests.support.data import assert_same, contents, marked
from tests.support.lerobot import decode_in_order

# The first lengths, the number of episodes and the number of steps.
TRUTH = {
    "robomimic/robosuite-lift/demo.hdf5": ([482, 510, 392], 3, 1384),
    "robomimic/robosuite-handover/demo.hdf5": ([641, 522, 376, 307, 253, 247, 429], 7, 2775),
    "d4rl/fetchpush/FetchPush-v2.hdf5": ([50, 50, 50], 3, 150),
    "d4rl/maze2d-umaze/maze2d-umaze-v1.hdf5": ([], 137, 10_000),
    "maniskill/pickcube/trajectory.h5": ([50, 50], 2, 100),
    "lerobot/v30-cosmos-droid": ([722], 1, 722),
    "lerobot/v21-studio-synthetic-image": ([3, 3], 2, 6),
    "lerobot/v21-studio-synthetic-video": ([3, 3], 2, 6),
    "lerobot/v30-studio-synthetic-video": ([3, 3], 2, 6),
    "protomotions/vault-packaged/proto.pt": ([80], 1, 80),
    "protomotions/vault-packaged/proto-g1.pt": ([80], 1, 80),
    "protomotions/g1-kimodo/output_walk.motion": ([150], 1, 150),
    "zarr/pusht": ([161, 118, 141, 159, 159], 206, 25_650),
}
NAMES = marked(TRUTH, torch_files=[name for name in TRUTH if name.startswith("protomotions")])


def read_plainly(data, name):
    """All rows of a field, episode after episode."""
    path = data.path
    if data.format in ("robomimic", "maniskill", "d4rl"):
        groups = {"d4rl": [""], "maniskill": data.ids, "robomimic": [f"data/{id}" for id in data.ids]}[
            data.format
        ]
        with h5py.File(path) as file:
            return np.concatenate([file[f"{group}/{name.replace('.', '/')}"][()] for group in groups])
    if data.format == "zarr":
        return zarr.open(path, mode="r")[f"data/{name}"][:]
    if data.format == "protomotions":
        enum = "protomotions.simulator.base_simulator.simulator_state.StateConversion"
        with torch.serialization.safe_globals([(lambda value: value, enum)]):
            return torch.load(path, weights_only=True)[name].numpy()
    if videos := sorted(video for video in path.rglob("*.mp4") if name in video.parts):
        return np.concatenate(list(map(decode_in_order, videos)))
    rows = [
        row for file in sorted(path.glob("data/*/*.parquet")) for row in pq.read_table(file)[name].to_pylist()
    ]
    return np.array(
        [np.asarray(Image.open(io.BytesIO(row))) if isinstance(row, bytes) else row for row in rows]
    )


@pytest.mark.parametrize("name", NAMES)
def test_values_are_the_stored_ones_before_and_after_converting(outside_data, tmp_path, name):
    (first, episodes, steps), before = TRUTH[name], contents(outside_data / "real" / name)
    data = dx.open_dataset(outside_data / "real" / name)
    assert (data.lengths[: len(first)].tolist(), len(data), data.lengths.sum()) == (first, episodes, steps)
    converted = dx.open_dataset(dx.convert(data, tmp_path / "store", fields=list(data.fields)))
    assert (converted.ids, converted.splits, dict(converted.fields), converted.dt) == (
        data.ids,
        data.splits,
        dict(data.fields),
        data.dt,
    )
    for field in data.fields:
        expected = read_plainly(data, field.partition("/")[2])
        for copy in (data, converted):
            found = np.concatenate([copy.read(id, field) for id in copy.ids])
            assert found.dtype == expected.dtype and np.array_equal(found, expected)
        if data.fields[field].is_image:
            for step in np.random.default_rng(0).integers(data.lengths[0], size=6):
                assert np.array_equal(data.read(data.ids[0], field, step, step + 1)[0], expected[step])
    assert contents(outside_data / "real" / name) == before


@pytest.mark.filterwarnings("ignore::dynexplore.DataLossWarning")
@pytest.mark.parametrize("name", NAMES)
def test_every_tab_windows_and_contexts_work(outside_data, name):
    explorer = dx.explore(outside_data / "real" / name)
    data = explorer.selection
    for title in explorer.titles:
        explorer.open_tab(title)
        explorer.trajectory, explorer.step = data.ids[-1], 2 + len(title)
    assert not explorer.errors
    explorer.close()
    field = next(
        name
        for name, form in data.fields.items()
        if form.dtype.kind == "f" and name.startswith("transitions")
    )
    data = data.select([data.ids[data.lengths.argmax()]])
    item = dx.DynamicsWindowDataset(data, data.splits[0], 2, fields=[field])[1]
    assert_same(item["transitions"][field.partition("/")[2]], data.read(data.ids[0], field, 1, 3))
    source = dx.TrajectorySource(data, obs=field, actions=field, split=None, step_dt=data.dt or 0.1)
    assert_same(
        source.peek_context(0, 1, dx.SequenceSpecCfg(2, 2))["obs"][0], data.read(data.ids[0], field, 0, 3)
    )


def test_their_quirks_are_reported(outside_data):
    maze, droid = (
        dx.open_dataset(outside_data / "real" / name)
        for name in ("d4rl/maze2d-umaze", "lerobot/v30-cosmos-droid")
    )
    assert ((maze.lengths == 1).sum(), maze.lengths[-1]) == (19, 159) and "last 159 rows" in str(
        maze.problems
    )
    assert (
        str(droid.problems).count("is missing") == 2
        and "0:57639" in str(droid.problems)
        and droid.dt == 1 / 15
    )
    with pytest.raises(dx.DatasetError, match="never finalised"):
        dx.open_dataset(outside_data / "real/lerobot/v30-embodichain-unfinalized")
