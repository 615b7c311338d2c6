"""Samples, against a slow and obvious loop."""

import collections
import dataclasses
import itertools
import json
import pickle
import shutil
import tempfile

import h5py
import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import DataLoader, default_collate

import dynexplore as dx
from tests.support.data import assert_same, run_python, write_robomimic, write_store
from tests.support.lerobot import CAMERA, decode_in_order, picture, write_lerobot
from tests.support.samples import broken_trajectories, slow_runs, slow_samples, write_broken

OFFSET = st.integers(-6, 6)
OFFSETS = (
    OFFSET
    | st.lists(OFFSET, min_size=1, max_size=5)
    | st.builds(lambda a, n: range(a, a + n), OFFSET, st.integers(1, 6))
)
TAKES = st.dictionaries(
    st.sampled_from("abc"),
    st.tuples(st.sampled_from(["q", "action", "gear"]), OFFSETS, st.sampled_from(["edge", "edge", 0, -7])),
    min_size=1,
)


@settings(max_examples=150)
@given(
    trajectories=broken_trajectories(),
    takes=TAKES,
    margin=st.tuples(st.integers(0, 2), st.integers(0, 2)),
    compression=st.sampled_from([None, "gzip"]),
    room=st.sampled_from([None, 0, 100, 10**6]),
)
def test_items_batches_explanations_and_coverage_equal_the_slow_loop(
    trajectories, takes, margin, compression, room
):
    expected = list(slow_samples(trajectories, takes, margin))
    with tempfile.TemporaryDirectory() as root:
        write_broken(root, trajectories, compression=compression)
        given_takes = {key: dx.Take(field, offsets, pad=pad) for key, (field, offsets, pad) in takes.items()}
        options = {"margin": margin, "cache": None if room is None else dx.Cache("cpu", room)}
        if not expected:
            with pytest.raises(ValueError, match="There are no samples"):
                dx.Samples(root, given_takes, **options)
            return
        samples = dx.Samples(root, given_takes, **options)
        items = [item for item, _ in expected]
        assert_same(samples[-1], items[-1])
        assert_same(samples.get_batch(range(len(samples))), default_collate(items))
        assert_same(next(iter(DataLoader(samples, len(samples)))), default_collate(items))
    seen, reasons = collections.Counter(), collections.Counter()
    for index, (item, slots) in enumerate(expected):
        assert samples.index_of(item["trajectory_id"], item["step"]) == index
        for key, own in slots.items():
            seen.update((item["trajectory_id"], key, step) for step, reason in own if reason == "real")
            reasons.update((key, reason) for _, reason in own if reason != "real")
    for index in {0, len(samples) // 2, len(samples) - 1}:
        table = samples.explain(index).fillna({"step": -1})
        assert table[["key", "step", "valid", "reason"]].to_numpy().tolist() == [
            [key, step if reason == "real" or takes[key][2] == "edge" else -1, reason == "real", reason]
            for key, own in expected[index][1].items()
            for step, reason in own
        ]
    coverage, never = dx.coverage(samples), set()
    for id, length in zip(samples.trajectories.ids, samples.trajectories.lengths, strict=True):
        for key in takes:
            assert coverage.seen(id, key).tolist() == [seen[id, key, step] for step in range(length)]
        never |= {(id, step) for step in range(length) if not any(seen[id, key, step] for key in takes)}
    assert never == {
        (r.trajectory, s) for r in coverage.never_trained.itertuples() for s in range(r.first, r.last + 1)
    }
    assert {place: share for place, share in coverage.padding.stack().items() if share} == pytest.approx(
        {(key, why): n / len(samples) / np.size(takes[key][1]) for (key, why), n in reasons.items()}
    )


@given(trajectories=broken_trajectories(), history=st.integers(1, 4), horizon=st.integers(1, 4))
def test_windows_contexts_and_samples_agree(trajectories, history, horizon):
    runs = [run for flags in trajectories for run in slow_runs(flags)]
    assume(runs)
    with tempfile.TemporaryDirectory() as root:
        data = dx.open_dataset(write_broken(root, trajectories, with_states=False))
        spec = dx.SequenceSpecCfg(history, horizon)
        samples = dx.Samples(data, {"action": dx.Take("action", range(1 - history, horizon), pad=0)})
        batch = samples.get_batch(range(len(samples)))
        source, rows = (
            dx.TrajectorySource(data, obs="gear", actions="action"),
            list(map(data.index, batch["trajectory_id"])),
        )
        contexts = source.peek_context(rows, batch["step"], spec)
        assert_same(contexts["actions"], batch["action"])
        assert_same(contexts["valid"], batch["mask"]["action"])
        reasons = dx.explain_context(source, spec, rows[-1], int(batch["step"][-1]))["reason"]
        assert (
            reasons.replace(["history", "target"], "real").tolist() == samples.explain(-1)["reason"].tolist()
        )

        windows = dx.DynamicsWindowDataset(data, "train", history)
        assert len(windows) == sum(max(0, len(run) - history + 1) for run in runs)
        if len(windows):
            whole = batch["mask"]["action"][:, :history].all(dim=1)
            assert_same(
                windows.get_batch(range(len(windows)))["transitions"]["action"],
                batch["action"][whole, :history],
            )


@pytest.mark.parametrize("offsets", [range(-20, 20), list(range(-40, 40, 2))])
def test_large_batches_equal_plain_indexing(tmp_path, offsets):
    rows = np.random.default_rng(0).random((3, 200, 33), "f4")
    with dx.DynamicsShardWriter(tmp_path, {}) as writer:
        for number, own in enumerate(rows):
            writer.add_trajectory(str(number), {}, {"u": own}, split="train")
    indices = np.random.default_rng(1).integers(600, size=500)
    steps = np.clip(indices[:, None] % 200 + np.array(offsets), 0, 199)
    assert_same(
        dx.Samples(tmp_path, {"u": offsets}).get_batch(indices)["u"], rows[indices[:, None] // 200, steps]
    )


def test_fields_are_joined_and_one_may_serve_several_keys(store):
    takes = {"all": dx.Take(["q", "gear", "action"], [0, 1]), "now": dx.Take("q", 0), "q": [1]}
    item = dx.Samples(store, takes)[4]
    assert_same(item["all"], np.array([[4, -4, 4, 4.5]] * 2))
    assert item["mask"]["all"].tolist() == [True, False]  # Only q has a final row.
    assert (item["now"].tolist(), item["q"].tolist(), item["mask"]["q"].tolist()) == (
        [4, -4],
        [[5, -5]],
        [True],
    )


def test_seconds_become_steps_and_each_anchor_has_its_task(tmp_path):
    root = write_lerobot(tmp_path, [6, 5], columns={"task_index": lambda episode, step: int(step > 2)})
    samples = dx.Samples(
        root, {"a": dx.Take("action", seconds=[-0.1, 0.3]), "b": dx.Take("action", seconds=0.2)}, split=None
    )
    batch = samples.get_batch([1, 9])
    assert batch["a"][..., 0].tolist() == [[0, 4], [102, 104]] and batch["b"][:, 0].tolist() == [3, 104]
    assert batch["task"] == ["lift", "plaçe"]


@pytest.mark.parametrize("options", [{}, {"threads": 0}, {"num_workers": 1, "timeout": 60}])
@pytest.mark.parametrize("cache", [None, dx.Cache("cpu", 500_000)])
def test_video_frames_are_exact_through_any_loader_after_the_parent_has_decoded(tmp_path, options, cache):
    root = write_lerobot(tmp_path, [20, 14])
    frames = decode_in_order(next(root.rglob("*.mp4")))
    samples = dx.Samples(root, {CAMERA: [-3, 0], "wrist": 0}, split=None, cache=cache)
    assert_same(samples[0][CAMERA], frames[[0, 0]])
    for batch in samples.loader(8, **options):
        for id, step, video, wrist in zip(
            batch["trajectory_id"], batch["step"].tolist(), batch[CAMERA], batch["wrist"], strict=True
        ):
            assert_same(video, frames[20 * int(id) + np.array([max(step - 3, 0), step])])
            assert_same(wrist, picture(int(id), step))


@pytest.mark.parametrize("dtype", ["u1", "u2", "f2", "f4"])
def test_pictures_are_resized_as_pillow_does_and_keep_their_axes_and_dtype(tmp_path, dtype):
    noise = np.random.default_rng(0).integers(256, size=(2, 60, 80, 3)).astype(dtype)
    with dx.DynamicsShardWriter(tmp_path, {}) as writer:
        cameras = {"last": noise, "first": noise.transpose(0, 3, 1, 2), "depth": noise[..., 0]}
        writer.add_trajectory("a", {}, cameras, split="train")
    takes = {name: dx.Take(name, [0, 5], size=(15, 30), pad=9) for name in cameras}
    item = dx.Samples(tmp_path, takes | {"rgbd": dx.Take(["last", "depth"], 0, size=(15, 30))})[1]
    planes = [
        Image.fromarray(noise[1, ..., c].astype("f4")).resize((30, 15), Image.BILINEAR) for c in range(3)
    ]
    expected = np.dstack(planes)
    for found, wanted in (
        (item["last"][0], expected),
        (item["first"][0], expected.transpose(2, 0, 1)),
        (item["depth"][0], expected[..., 0]),
        (item["rgbd"], expected[..., [0, 1, 2, 0]]),
    ):
        assert found.numpy().dtype == dtype and found.shape == wanted.shape
        np.testing.assert_allclose(found.numpy(), wanted, atol=1.01)
    assert (item["last"][1].numpy() == 9).all()


@dataclasses.dataclass
class Pair:
    inputs: torch.Tensor
    ids: list


@pytest.mark.parametrize(
    "wrap", [Pair, collections.namedtuple("Named", "inputs ids"), lambda *pair: list(pair)]
)
def test_a_transform_gets_the_batch_and_an_item_is_its_row(store, wrap):
    samples = dx.Samples(
        store,
        {"gear": [0, 1]},
        transform=lambda batch: wrap(batch["gear"].tolist()[0][0] + batch["gear"], batch["trajectory_id"]),
    )
    for found, inputs, ids in (
        (samples.get_batch([1, 6]), [[2, 3], [201, 202]], ["e0", "e2"]),
        (samples[6], [400, 401], "e2"),
    ):
        values = dataclasses.astuple(found) if isinstance(found, Pair) else found
        assert type(found) is type(wrap(0, 0)) and (values[0].tolist(), values[1]) == (inputs, ids)


def test_a_nan_is_named_unless_it_is_kept_or_padded_over(tmp_path):
    path = write_robomimic(tmp_path / "demo.hdf5", [4, 6])
    with h5py.File(path, "r+") as file:
        file["data/demo_1/obs/joint_pos"][5, 1] = np.nan
    strict, kept = (
        dx.Samples(path, {"obs.joint_pos": [0, 1]}, split=None, nan=nan) for nan in ("error", "keep")
    )
    assert (
        strict.get_batch(range(8))["obs.joint_pos"].isfinite().all()
        and kept[8]["obs.joint_pos"][1, 1].isnan()
    )
    with pytest.raises(
        ValueError, match=r"'demo_1': transitions/obs.joint_pos is nan at step 5, channel \[1\].*select"
    ):
        strict[8]
    assert dx.Samples(path, {"far": dx.Take("obs.joint_pos", 9, pad=0)}, split=None)[8]["far"].tolist() == [
        0,
        0,
    ]


@pytest.mark.parametrize(
    ("takes", "options", "error", "message"),
    [
        ({"action": []}, {}, ValueError, r"key 'action': offsets is empty.*range\(16\)"),
        ({"action": [0.0, 0.1]}, {}, ValueError, r"whole steps.*seconds="),
        ({"action": np.linspace(0, 1, 3)}, {}, ValueError, r"whole steps.*seconds="),
        ({"action": [True]}, {}, ValueError, "must be an integer"),
        ({"action": [[0, 1]]}, {}, ValueError, "must be an integer"),
        ({"action": {0, 1}}, {}, TypeError, "a list such as"),
        ({"action": range(10**30)}, {}, ValueError, "may have 1,048,576 slots"),
        ({"action": [2**63]}, {}, ValueError, "An offset may be"),
        ({"a": "action"}, {}, TypeError, r"Write dx.Take\('action'\)"),
        ({"acton": 0}, {}, KeyError, "no field 'acton'. Did you mean 'action'.*transitions/gear"),
        ({"mask": dx.Take("gear")}, {}, ValueError, "A batch has its own 'mask'"),
        ({"a": dx.Take("action", seconds=[0.26])}, {}, ValueError, "nearest time on the grid is 0.3 s"),
        ({"a": dx.Take("q", size=(8, 8))}, {}, ValueError, "size is for pictures"),
        ({"a": dx.Take("gear", pad=0.5)}, {}, ValueError, "int16 holds only whole numbers"),
        ({"a": dx.Take("gear", pad=np.nan)}, {}, ValueError, "int16 holds only whole numbers"),
        ({}, {}, ValueError, "at least one key"),
        (["action"], {}, TypeError, "takes must map"),
        ({"q": 0}, {"split": "test"}, ValueError, "no test split.*resplit"),
        ({"q": 0}, {"margin": (6, 6)}, ValueError, "longest run has 12 steps.*smaller margin"),
        ({"q": 0}, {"margin": (-1, 0)}, ValueError, "at least 0"),
        ({"q": 0}, {"margin": 3}, ValueError, "margin must be two numbers"),
        ({"q": 0}, {"cache": True}, TypeError, "cache must be a dx.Cache"),
        ({"q": 0}, {"breaks": ["reset"]}, ValueError, "Each of breaks must be one of"),
    ],
)
def test_what_can_be_known_is_refused_at_construction(tmp_path, takes, options, error, message):
    store = write_store(tmp_path, [5, 1, 9, 3, 12], metadata={"dt": 0.1})
    with pytest.raises(error, match=message):
        dx.Samples(store, takes, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"offsets": [1], "seconds": [0.1]}, "both offsets and seconds"),
        ({"seconds": [np.inf]}, "finite number"),
        ({"pad": "zeros"}, "'edge' or a number"),
        ({"size": 224}, r"\(height, width\)"),
        ({"normalize": True}, "normalize must be one of None, 'mean_std'"),
    ],
)
def test_a_bad_take_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        dx.Take("action", **options)


def test_a_field_that_some_trajectories_lack_is_refused_unless_they_are_left_out(tmp_path, store):
    root = write_lerobot(tmp_path / "lerobot", [4, 4, 4], version=2)
    next(root.rglob("episode_000001.mp4")).unlink()
    with pytest.raises(dx.DatasetError, match=r"cannot be read in 1 trajectory \(1\).*select"):
        dx.Samples(root, {CAMERA: 0}, split=None)
    assert len(dx.Samples(dx.open_dataset(root).select(["0", "2"]), {CAMERA: 0}, split=None)) == 8
    with pytest.raises(ValueError, match="does not store its rate"):
        dx.Samples(store, {"a": dx.Take("q", seconds=0)})


def test_a_step_without_a_sample_names_the_nearest(store):
    samples = dx.Samples(store, {"q": 0}, margin=(1, 1))
    with pytest.raises(IndexError, match="'e0' has no sample at step 4.*nearest is at step 3"):
        samples.index_of("e0", 4)
    with pytest.raises(IndexError, match="'e1' gives no sample"):
        samples.index_of("e1", 0)


def test_a_run_resumes_in_mid_epoch_and_refuses_other_takes(store):
    def loader(**takes):
        return dx.Samples(store, {"q": [-1, 0], **takes}).loader(4, seed=3)

    unbroken, stopped, resumed = loader(), loader(), loader()
    seen = list(itertools.islice(stopped, 3))
    resumed.load_state_dict(state := json.loads(json.dumps(stopped.state_dict())))
    for found, expected in zip([*seen, *resumed, *resumed], [*unbroken, *unbroken], strict=True):
        assert_same(found, expected)
    with pytest.raises(ValueError, match="takes was"):
        loader(q=[0, 1]).load_state_dict(state)


def test_the_cache_serves_what_it_has_room_for_and_only_large_rows_are_shared(tmp_path, device):
    with dx.DynamicsShardWriter(path := tmp_path / "store", {}, compression="gzip") as writer:
        for number in range(3):
            rows = {"large": np.full((5, 1024), number + 0.5), "small": np.full((5, 2), number)}
            writer.add_trajectory(str(number), {}, rows, split="train")
    small = dx.Samples(path, {"small": [0, 1]}, cache=dx.Cache(device, 1e6))
    large = dx.Samples(
        path, {"large": [0, 1]}, cache=dx.Cache("cpu", 10 * 8192 + 4096)
    )  # A page for its entries.
    expected = small.get_batch(range(15))["small"], [large[index]["large"] for index in range(15)]
    assert [own[0, 0].item() for own in expected[1][::5]] == [0.5, 1.5, 2.5]
    small_copy, large_copy = pickle.loads(pickle.dumps((small, large)))
    shutil.rmtree(tmp_path)
    assert_same(small.get_batch(range(15))["small"], expected[0], device)
    assert small[0]["mask"]["small"].device.type == device
    for samples in (large, large_copy):
        assert_same(list(samples.get_batch(range(10))["large"]), expected[1][:10])
    for uncached, index in ((large, 10), (small_copy, 0)):
        with pytest.raises(dx.DatasetChangedError):
            uncached[index]


def test_training_on_samples_imports_no_table_or_plotting_library(store):
    source = """
        import sys, dynexplore as dx
        next(iter(dx.Samples(sys.argv[1], {"q": dx.Take("q", normalize="quantile")}).loader(4)))
        print(sorted({"matplotlib", "pandas", "ipywidgets", "IPython"} & sys.modules.keys()))
    """
    assert run_python(source, store) == "[]"
