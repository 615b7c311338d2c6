"""The order of batches, and resuming it."""

import itertools
import json
import threading

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

import dynexplore as dx
from tests.support.data import assert_same, write_store


def marks(batches):
    """Each window by the value of its first step."""
    return [batch["transitions"]["gear"][:, 0].tolist() for batch in batches]


@pytest.fixture
def windows(store):
    return dx.DynamicsWindowDataset(store, "train", 3)


@given(count=st.integers(4, 70_000), share=st.integers(1, 3000), ranks=st.integers(1, 4), seed=st.integers())
@example(count=65, share=8, ranks=4, seed=0)
@example(count=2**15 + 1, share=63, ranks=2, seed=0)
def test_ranks_divide_the_same_global_batches_and_see_each_window_once(count, share, ranks, seed):
    size = (share + count // 500) * ranks
    whole = list(dx.WindowSampler(count, size, seed=seed))
    parts = [dx.WindowSampler(count, size, seed=seed, rank=rank, world_size=ranks) for rank in range(ranks)]
    assert np.array_equal(np.sort(np.concatenate(whole)), np.arange(count))
    if len(whole[-1]) < ranks:
        whole[-2:] = [np.concatenate(whole[-2:])]
    assert {len(part) for part in parts} == {len(whole)}
    for batch, *shares in zip(whole, *parts, strict=True):
        assert np.array_equal(np.concatenate(shares), batch)
        assert np.ptp([len(share) for share in shares]) <= 1 and min(map(len, shares)) > 0


def test_shuffling_puts_every_window_everywhere_equally_often():
    orders = np.array([next(iter(dx.WindowSampler(12, 12, seed=seed))) for seed in range(1200)])
    counts = np.array([np.bincount(column, minlength=12) for column in orders.T])
    assert ((counts - 100) ** 2 / 100).sum() < 190  # Chi-squared with 121 degrees of freedom; p is 1e-4.
    [large] = dx.WindowSampler(100_000, 100_000)
    assert abs(np.corrcoef(large[:-1], large[1:])[0, 1]) < 0.015


def test_each_iteration_is_the_next_epoch_and_the_global_generator_is_untouched(windows):
    before = torch.get_rng_state()
    loader = windows.loader(8, seed=1)
    first, second = marks(loader), marks(loader)
    [ordered] = marks(windows.loader(21, shuffle=False))
    assert isinstance(loader, torch.utils.data.DataLoader) and list(map(len, first)) == [8, 8, 5]
    assert sorted(itertools.chain(*first)) == sorted(itertools.chain(*second)) == ordered
    assert second != first == marks(windows.loader(8, seed=1)) != marks(windows.loader(8, seed=2))
    assert marks(windows.loader(8, seed=1, drop_last=True)) == first[:2]
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    "options", [{}, {"threads": 3}, {"num_workers": 2}, {"num_workers": 1, "persistent_workers": True}]
)
@pytest.mark.parametrize("consumed", [2, 6])
def test_resuming_gives_exactly_the_rest(windows, options, consumed):
    unbroken = windows.loader(4, seed=5)
    expected = [*marks(unbroken), *marks(unbroken), *marks(unbroken)]
    stopped = windows.loader(4, seed=5, **options)
    seen = marks(stopped) + marks(itertools.islice(stopped, consumed))
    resumed = windows.loader(4, seed=5, num_workers=1)
    resumed.load_state_dict(json.loads(json.dumps(stopped.state_dict())))
    while resumed.epoch < 3:
        seen += marks(resumed)
    assert seen == expected


def test_a_state_of_other_data_or_settings_is_refused_with_both_values(windows, store):
    state = windows.loader(4).state_dict()
    with pytest.raises(ValueError, match="batch_size was 4 and is now 8; seed was 0 and is now 1"):
        windows.loader(8, seed=1).load_state_dict(state)
    for other in (windows.data.select(["e2", "e0"]), write_store(store, [4], first=5, resume=True)):
        with pytest.raises(ValueError, match=f"fingerprint was '{windows.fingerprint}'"):
            dx.DynamicsWindowDataset(other, "train", 3).loader(4).load_state_dict(state)


def test_no_rank_gets_an_empty_batch(windows):
    ranks = [marks(windows.loader(4, rank=rank, world_size=4)) for rank in range(4)]
    assert [list(map(len, own)) for own in ranks] == [[1, 1, 1, 1, 2], *[[1] * 5] * 3]
    with pytest.raises(ValueError, match="3 ranks do not divide 4"):
        windows.loader(4, rank=0, world_size=3)
    with pytest.raises(ValueError, match="22 ranks need a sample each, and there are only 21"):
        windows.loader(22, rank=0, world_size=22)


def test_more_ranks_than_there_are_samples_left_repeat_some_and_lose_none(windows):
    alone = windows.loader(4)
    batches = iter(alone)
    marks(itertools.islice(batches, 5))
    state, [[last]] = alone.state_dict(), marks(batches)
    found = []
    for rank in range(4):
        loader = windows.loader(4, rank=rank, world_size=4)
        loader.load_state_dict(state)
        [[mark]] = marks(loader)
        found.append(mark)
        assert loader.epoch == 1
    assert last in found and len(set(found)) == 4


def test_an_unused_iterator_skips_nothing_and_a_look_after_resuming_keeps_the_rest(windows):
    unbroken, stopped, resumed = (windows.loader(4) for _ in range(3))
    first, second = marks(unbroken), marks(unbroken)
    iter(stopped)
    assert marks(itertools.islice(stopped, 2)) == first[:2]
    resumed.load_state_dict(stopped.state_dict())
    iter(resumed)
    assert resumed.state_dict() == stopped.state_dict()
    assert marks([next(iter(resumed))]) + marks(resumed) == first[2:]
    assert marks(resumed) == marks(stopped) == second


def test_threads_end_with_their_iterator_and_a_random_transform_stays_repeatable(store, device):
    samples = dx.Samples(store, {"q": [0]}, transform=lambda batch: (batch["q"] + torch.rand(()), "text"))

    def epoch(**options):
        torch.manual_seed(0)
        return [(values.tolist(), values.device.type, text) for values, text in samples.loader(4, **options)]

    before = threading.active_count()
    assert epoch(threads=4, device=device) == epoch(threads=0, device=device)
    batches = iter(samples.loader(4, threads=4, device="meta"))
    assert next(batches)[0].is_meta and threading.active_count() > before
    del batches
    assert threading.active_count() == before
    with pytest.raises(ValueError, match="threads cannot be combined with num_workers"):
        samples.loader(4, threads=2, num_workers=1)


def test_a_numpy_seed_is_the_same_seed(store):
    windows = dx.DynamicsWindowDataset(store, "train", 2)
    orders = [
        next(iter(windows.loader(16, seed=seed)))["start"].tolist() for seed in (7, np.int64(7), np.uint32(7))
    ]
    assert orders[0] == orders[1] == orders[2]


def draw(_):
    return torch.rand(()).item()


def test_workers_of_a_resumed_run_draw_what_an_unbroken_runs_would(store):
    samples = dx.Samples(store, {"q": 0}, transform=draw)
    unbroken, resumed = (samples.loader(10, num_workers=1) for _ in range(2))
    first = list(unbroken)
    resumed.load_state_dict(unbroken.state_dict())
    assert first != list(resumed) == list(unbroken)


def test_set_epoch_chooses_the_epoch_and_keeps_a_resumed_place(windows):
    unbroken, loader = windows.loader(4), windows.loader(4)
    epochs = [marks(unbroken) for _ in range(3)]
    loader.sampler.set_epoch(2)
    assert marks(itertools.islice(loader, 2)) == epochs[2][:2]
    loader.load_state_dict(loader.state_dict())
    loader.sampler.set_epoch(2)
    assert marks(loader) == epochs[2][2:]


def test_a_look_at_one_batch_leaves_the_epoch_of_persistent_workers_whole(windows):
    loader, seen = windows.loader(4, num_workers=1, persistent_workers=True), []
    for batch in loader:
        seen += marks([batch])
        if len(seen) == 2:
            next(iter(loader))
    assert seen == marks(windows.loader(4))


@pytest.mark.parametrize("kind", ["samples", "windows", "transitions", "mixture"])
def test_batches_that_were_read_together_equal_those_read_alone_and_own_their_values(tmp_path, kind, device):
    store, cache = write_store(tmp_path, [40, 3, 77, 150]), dx.Cache(device)
    samples = dx.Samples(
        store, {"q": dx.Take("q", [-2, 0], normalize="mean_std"), "gear": range(3)}, cache=cache
    )
    dataset = {
        "samples": samples,
        "windows": dx.DynamicsWindowDataset(store, "train", 4, include_prefix=True, cache=cache),
        "transitions": dx.presets.transitions(
            store, obs="q", action="action", reward="gear", n_step=5, cache=cache
        ),
        "mixture": dx.mix({"a": samples, "b": samples}),
    }[kind]
    for batch, indices in zip(dataset.loader(7), dataset.order(7), strict=True):
        assert_same(batch, dataset.get_batch(indices))
        for leaf in torch.utils._pytree.tree_leaves(batch):
            if torch.is_tensor(leaf):
                leaf.zero_()


def test_a_fault_is_raised_by_its_own_batch_although_others_were_read_with_it():
    values = np.arange(200.0)
    values[150] = np.nan
    loader, seen = dx.Samples(dx.from_episodes([{"x": values}]), {"x": 0}).loader(4, shuffle=False), []
    with pytest.raises(ValueError, match="is nan at step 150"):
        seen.extend(batch["x"] for batch in loader)
    assert torch.cat(seen).tolist() == list(range(148)) and loader.state_dict()["batch"] == 37


def test_a_trainer_that_counts_its_epochs_from_0_again_goes_on_after_a_checkpoint(windows):
    unbroken, resumed = windows.loader(4), windows.loader(4)
    epochs = [marks(unbroken) for _ in range(4)]
    resumed.load_state_dict(unbroken.state_dict() | {"epoch": 2, "batch": 3})
    for asked, expected in enumerate([epochs[2][3:], epochs[3]]):
        resumed.sampler.set_epoch(asked)
        assert marks(resumed) == expected


def test_another_sampler_is_refused_with_the_way_out(windows, store):
    for dataset in (windows, dx.Samples(store, {"q": 0})):
        with pytest.raises(TypeError, match="makes its own order"):
            dataset.loader(4, sampler=range(3))


def test_an_operation_that_exits_ends_the_program_also_from_the_loaders_thread(store):
    def leave(values):
        if threading.current_thread() is not threading.main_thread():
            raise SystemExit(3)
        return values

    samples = dx.Samples(store, {"q": dx.Take("q", ops=[dx.ops.Apply(leave)])})
    with pytest.raises(SystemExit, match="3"):
        list(samples.loader(4, threads=1))
