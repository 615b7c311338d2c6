"""Windows, against a slow and obvious loop."""

import hashlib
import mmap
import pickle
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader, default_collate

import dynexplore as dx
from tests.support.data import assert_same, counting, edit_manifest, run_python, slow_windows, write_store


@given(
    lengths=st.lists(st.integers(1, 14), min_size=1, max_size=6),
    history=st.integers(1, 9),
    prefix=st.booleans(),
    compression=st.sampled_from([None, "lzf"]),
    page=st.integers(1, 6),
    workers=st.sampled_from([0, 0, 2]),
    draws=st.data(),
)
def test_item_batch_cache_and_workers_agree_with_the_slow_loop(
    device, lengths, history, prefix, compression, page, workers, draws
):
    trajectories = {f"e{episode}": counting(episode, length) for episode, length in enumerate(lengths)}
    expected = list(slow_windows(trajectories, history, prefix))
    with tempfile.TemporaryDirectory() as root:
        write_store(root, lengths, compression=compression)
        windows = dx.DynamicsWindowDataset(
            root, "train", history, include_prefix=prefix, read_page_steps=page
        )
        assert len(windows) == len(expected)
        covered = {id: np.zeros(length, int) for id, length in zip(trajectories, lengths, strict=True)}
        for window in expected:
            covered[window["trajectory_id"]][window["start"] : window["start"] + window["length"]] += 1
        assert_same({id: dx.coverage(windows).seen(id) for id in covered}, covered)
        assert dx.coverage(windows).too_short == tuple(
            id for id, counts in covered.items() if not counts.any()
        )
        if not expected:
            return
        indices = draws.draw(
            st.lists(st.integers(-len(expected), len(expected) - 1), min_size=1, max_size=12)
        )
        batch = default_collate([expected[index] for index in indices])
        assert_same(windows[indices[0]], expected[indices[0]])
        assert_same(windows.get_batch(indices), batch)
        assert_same(next(iter(DataLoader(windows, batch_sampler=[indices], num_workers=workers))), batch)
        slots = dx.explain_window(windows, indices[0])
        assert slots["step"].tolist() == (batch["transitions"]["gear"][0] % 100).tolist()
        assert (
            slots["valid"].tolist() == (slots["reason"] == "real").tolist() == batch["valid_mask"][0].tolist()
        )
        windows.enable_device_cache(device, 10**6)
    cached = windows.get_batch(indices)  # The files are gone by now.
    assert_same(cached, batch, device)
    assert {cached["valid_mask"].device.type, cached["states"]["q"].device.type} == {device}


def test_five_steps_are_covered_1_2_3_2_1(store):
    coverage = dx.coverage(dx.DynamicsWindowDataset(store, "train", 3))
    assert coverage.seen("e0").tolist() == [1, 2, 3, 2, 1] and coverage.too_short == ("e1",)
    assert coverage.table()["windows"].tolist() == [3, 0, 7, 1, 10]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_plain_dataloader_works_after_the_parent_has_read(store, device, method):
    windows = dx.DynamicsWindowDataset(store, "train", 3)
    expected = windows.get_batch(range(len(windows)))
    windows.enable_device_cache(device, 10**6)
    [batch] = DataLoader(windows, batch_size=len(windows), num_workers=1, multiprocessing_context=method)
    assert_same(batch, expected)


def test_indices_may_be_a_sequence_an_array_or_a_tensor(store):
    windows = dx.DynamicsWindowDataset(store, "train", 3)
    mine = np.array([4, -1, 4])
    for indices in ((4, 20, 4), mine, mine.astype("i1"), torch.tensor([4, 20, 4], dtype=torch.int32)):
        assert windows.get_batch(indices)["start"].tolist() == [1, 9, 1]
    assert mine.tolist() == [4, -1, 4] and windows[torch.tensor(4)]["start"] == 1


@pytest.mark.parametrize(
    ("indices", "error"),
    [
        ([], ValueError),
        ([[0]], ValueError),
        ([0.0], TypeError),
        (torch.zeros(1), TypeError),
        ([True], TypeError),
        ([0, 21], IndexError),
        ([-22], IndexError),
        ([2**70], IndexError),
        (np.array([2**64 - 1], np.uint64), IndexError),
    ],
)
def test_bad_indices_are_refused_before_any_read(store, indices, error):
    windows = dx.DynamicsWindowDataset(store, "train", 3)
    shutil.rmtree(store)
    with pytest.raises(error) as refusal:
        windows.get_batch(indices)
    assert not isinstance(refusal.value, dx.DatasetError)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("val", 3), {}, "split must be one of"),
        (("train", 0), {}, "history_length"),
        (("train", 2.0), {}, "history_length"),
        (("train", True), {}, "history_length"),
        (("train", 10**12), {}, "at most"),
        (("train", 3), {"max_open_shards": 0}, "max_open_shards"),
        (("train", 3), {"read_page_steps": 0}, "read_page_steps"),
    ],
)
def test_bad_settings_are_refused(store, arguments, options, message):
    with pytest.raises(ValueError, match=message):
        dx.DynamicsWindowDataset(store, *arguments, **options)


def test_verify_finds_an_altered_shard(store):
    with (store / "shard-000002.h5").open("ab") as shard:
        shard.write(b"x")
    with pytest.raises(ValueError, match="checksum mismatch in shard-000002.h5"):
        dx.DynamicsWindowDataset(store, "train", 3, verify=True)


@pytest.mark.parametrize(
    ("split", "history", "counts"),
    [
        ("test", 3, r"0 trajectories \(the dataset has 4 train"),
        ("train", 13, "5 of them too short .*longest run has 12"),
    ],
)
def test_an_empty_dataset_explains_itself(store, split, history, counts):
    data = dx.open_dataset(store).resplit(validation=["e0"] * (split == "test"))
    windows = dx.DynamicsWindowDataset(data, split, history)
    assert len(windows) == 0 and windows.summary() in repr(windows)
    with pytest.raises(IndexError, match=counts):
        windows[0]
    with pytest.raises(ValueError, match=counts):
        windows.loader(4)


@pytest.mark.parametrize(
    ("flags", "starts"),
    [
        ({"valid": [1, 1, 0, 1, 1, 1]}, [0, 3, 4]),
        ({"valid": [[1.0], [1], [1], [0], [0], [0]]}, [0, 1]),
        ({"continuity_id": [3, 3, 4, 4, 4, -1]}, [0, 2, 3]),
        ({"timestamp": [0, 0.1, 0.2, 5.0, 5.1, 5.24]}, [0, 1, 3, 4]),
        ({"valid": np.zeros((6, 2))}, [0, 1, 2, 3, 4]),  # A flag per joint says nothing about the step.
    ],
)
def test_windows_skip_a_break_of_any_kind(tmp_path, flags, starts):
    with dx.DynamicsShardWriter(tmp_path, {"dt": 0.1}) as writer:
        writer.add_trajectory("broken", {}, flags, split="train")
    windows = dx.DynamicsWindowDataset(tmp_path, None, 2)
    assert windows.get_batch(range(len(windows)))["start"].tolist() == starts
    assert dx.split_summary(tmp_path, 2)["windows"].tolist() == [len(starts), 0, 0]


@pytest.mark.parametrize(
    ("states", "transitions", "rows"),
    [
        ({}, {"continuity_id": [0, 0, 1, 1]}, [[0, 1], [2, 3], [3, 4]]),
        ({"valid": [1, 1, 1, 1, 0]}, {}, [[0, 1], [1, 2], [2, 3]]),
        ({"continuity_id": [0, 0, 0, 0, 1]}, {}, [[0, 1], [1, 2], [2, 3]]),
        ({"timestamp": [0, 0.1, 0.2, 0.3, 9]}, {}, [[0, 1], [1, 2], [2, 3]]),
    ],
)
def test_no_window_has_a_state_from_across_a_break(tmp_path, states, transitions, rows):
    with dx.DynamicsShardWriter(tmp_path, {"dt": 0.1}) as writer:
        writer.add_trajectory("a", {"q": np.arange(5), **states}, {"u": np.arange(4), **transitions})
    windows = dx.DynamicsWindowDataset(tmp_path, None, 1)
    assert windows.get_batch(range(len(windows)))["states"]["q"].tolist() == rows


def test_a_wrong_declared_rate_does_not_make_every_step_a_gap(tmp_path):
    with dx.DynamicsShardWriter(tmp_path, {"dt": 0.1}) as writer:
        writer.add_trajectory("a", {}, {"timestamp": np.r_[0:20, 50:55] / 5})
    assert len(dx.DynamicsWindowDataset(tmp_path, None, 5)) == 16 + 1


def test_fields_limit_what_is_read(store):
    windows = dx.DynamicsWindowDataset(store, "train", 3, fields=["gear"])
    assert (windows[0]["states"], list(windows[0]["transitions"])) == ({}, ["gear"])
    assert windows.enable_device_cache("cpu", 1000) == 2 * (5 + 9 + 3 + 12)
    with pytest.raises(KeyError, match="no field 'speed'"):
        dx.DynamicsWindowDataset(store, "train", 3, fields=["speed"])


@pytest.mark.parametrize("cached", [False, True])
def test_any_view_of_a_batch_keeps_its_memory_for_good(tmp_path, cached):
    windows = dx.DynamicsWindowDataset(write_store(tmp_path, [90, 90]), "train", 40)
    if cached:
        windows.enable_device_cache("cpu", 10**6)
    kept = [
        windows.get_batch([0] * 512)["states"]["q"][7].numpy(),
        windows.get_batch([0] * 512)["states"]["q"][1:][0],
    ]
    for _ in range(40):
        windows.get_batch([-1] * 512)["states"]["q"].zero_()
    windows.close()
    for values in [*kept, windows[0]["states"]["q"]]:
        assert_same(values, counting(0, 40)[0]["q"])


def test_threads_read_at_once(tmp_path):
    windows = dx.DynamicsWindowDataset(write_store(tmp_path, [90] * 6), "train", 40)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda i: windows.get_batch([i] * 300)["states"]["q"][:, 0, 0], range(306)))
    assert [set(values.tolist()) for values in found] == [{100 * e + k} for e in range(6) for k in range(51)]


def test_plain_reads_serve_where_mapping_fails(store, monkeypatch):
    expected = dx.DynamicsWindowDataset(store, "train", 3).get_batch(range(21))

    def refuse(*_, **__):
        raise OSError("no address space")

    monkeypatch.setattr(mmap, "mmap", refuse)
    assert_same(dx.DynamicsWindowDataset(store, "train", 3).get_batch(range(21)), expected)


def test_the_cache_keeps_to_its_budget_and_its_process(store, device):
    windows = dx.DynamicsWindowDataset(store, "train", 3)
    expected, size = windows[4], (29 + 4) * 8 + 29 * (8 + 2)  # e1 has no window, and is left out.
    with pytest.raises(ValueError, match=f"needs {size} bytes, but max_bytes is {size - 1}"):
        windows.enable_device_cache(device, size - 1)
    assert_same(windows[4], expected)
    assert windows.enable_device_cache(device, size) == size
    with pytest.raises(ValueError, match="already enabled"):
        windows.enable_device_cache(device, size)
    with pytest.raises(ValueError, match="a CUDA device or a folder"):
        windows.enable_device_cache("gpu", size)
    copy = pickle.loads(pickle.dumps(windows))
    assert_same(copy[4], expected)
    shutil.rmtree(store)
    assert_same(windows[4], expected, device)
    windows.close()
    for uncached in (copy, windows):
        with pytest.raises(dx.DatasetChangedError):
            uncached[4]


@pytest.mark.gpu
def test_a_cuda_cache_is_released_and_refuses_workers(store):
    windows = dx.DynamicsWindowDataset(store, "train", 3)
    before = torch.cuda.memory_allocated()
    windows.enable_device_cache("cuda", 10**6)
    assert torch.cuda.memory_allocated() > before
    with pytest.raises(ValueError, match="num_workers"):
        iter(windows.loader(4, num_workers=1))
    windows.close()
    assert torch.cuda.memory_allocated() == before


def test_a_training_job_imports_no_plotting_library(store):
    source = """
        import sys, dynexplore as dx
        next(iter(dx.DynamicsWindowDataset(sys.argv[1], "train", 3).loader(4)))
        print(sorted({"matplotlib", "pandas", "ipywidgets", "IPython"} & sys.modules.keys()))
    """
    assert run_python(source, store) == "[]"


def test_a_subclass_that_changes_its_items_is_never_bypassed(store):
    class Negated(dx.DynamicsWindowDataset):
        def __getitem__(self, index):
            return -super().__getitem__(index)["transitions"]["gear"]

    windows = Negated(store, "train", 2)
    assert next(iter(DataLoader(windows, batch_size=2))).tolist() == [[0, -1], [-1, -2]]
    with pytest.raises(TypeError, match="Override get_batch"):
        windows.loader(2)


def test_a_nan_is_refused_by_place_unless_it_is_kept():
    data = dx.from_episodes([{"u": [[0.0, 1], [2, 3], [4, np.nan], [6, 7]]}])
    windows = dx.DynamicsWindowDataset(data, None, 2)
    assert windows[0]["transitions"]["u"].tolist() == [[0, 1], [2, 3]]
    with pytest.raises(ValueError, match=r"'0': transitions/u is nan at step 2, channel \[1\]"):
        windows[1]
    assert dx.DynamicsWindowDataset(data, None, 2, nan="keep")[1]["transitions"]["u"][1, 1].isnan()


def test_index_of_gives_the_window_that_ends_at_a_step_or_says_why_none_does(store):
    windows = dx.DynamicsWindowDataset(store, "train", 3)
    window = windows[windows.index_of("e2", 4)]
    assert (window["trajectory_id"], window["start"] + window["length"] - 1) == ("e2", 4)
    with pytest.raises(IndexError, match=r"no window at step 1.*nearest is at step 2"):
        windows.index_of("e2", 1)
    with pytest.raises(IndexError, match="'e1' gives no window"):
        windows.index_of("e1", 0)


def test_a_nan_in_a_store_of_another_writer_is_refused(tmp_path):
    with dx.DynamicsShardWriter(tmp_path, {}) as writer:
        writer.add_trajectory("a", {}, {"u": np.arange(4.0)}, split="train")
    [shard] = tmp_path.glob("*.h5")
    shard.write_bytes(
        shard.read_bytes().replace(np.arange(4.0).tobytes(), np.array([0, 1, np.nan, 3]).tobytes())
    )
    checksum = hashlib.sha256(shard.read_bytes()).hexdigest()
    edit_manifest(tmp_path, lambda manifest: manifest["shards"][0].update(sha256=checksum))
    with pytest.raises(ValueError, match="is nan at step 2"):
        dx.DynamicsWindowDataset(tmp_path, "train", 2).get_batch([1])


def test_windows_are_selected_by_their_scores_and_by_bools():
    windows = dx.DynamicsWindowDataset(dx.from_episodes([{"x": np.array([3.0, 9, 1, 7, 5])}]), None, 2)
    scores = windows.score(lambda batch: batch["transitions"]["x"][:, -1])
    worst = windows.select(scores.nlargest(2))
    assert [item["transitions"]["x"].tolist() for item in worst] == [[3, 9], [1, 7]]
    assert worst.counts.tolist() == [2] and windows.counts.tolist() == [4]
    assert [item["start"] for item in windows.select(scores.to_numpy() < 6)] == [1, 3]
