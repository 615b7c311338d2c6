"""The order of batches, and resuming it."""

import itertools
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dynexplore as dx
from tests.support.data import write_store


def marks(batches):
    """Each window by the value of its first step."""
    return [batch["transitions"]["gear"][:, 0].tolist() for batch in batches]


@pytest.fixture
def windows(store):
    return dx.DynamicsWindowDataset(store, "train", 3)


@given(count=st.integers(1, 70_000), share=st.integers(1, 3000), ranks=st.integers(1, 4), seed=st.integers())
def test_ranks_divide_the_same_global_batches_and_see_each_window_once(count, share, ranks, seed):
    size = (share + count // 500) * ranks
    whole = list(dx.WindowSampler(count, size, seed=seed))
    parts = [dx.WindowSampler(count, size, seed=seed, rank=rank, world_size=ranks) for rank in range(ranks)]
    assert np.array_equal(np.sort(np.concatenate(whole)), np.arange(count))
    for batch, *shares in zip(whole, *parts, strict=True):
        assert np.array_equal(np.concatenate(shares), batch)
        assert np.ptp([len(share) for share in shares]) <= 1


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


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 1, "persistent_workers": True}])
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


def test_a_rank_that_the_last_batch_does_not_reach_gets_an_empty_one(windows):
    *_, last = windows.loader(4, rank=3, world_size=4)
    assert last["states"]["q"].shape == (0, 4, 2) and last["valid_mask"].shape == (0, 3)
    with pytest.raises(ValueError, match="3 ranks do not divide 4"):
        windows.loader(4, rank=0, world_size=3)


def test_a_numpy_seed_is_the_same_seed(store):
    windows = dx.DynamicsWindowDataset(store, "train", 2)
    orders = [
        next(iter(windows.loader(16, seed=seed)))["start"].tolist() for seed in (7, np.int64(7), np.uint32(7))
    ]
    assert orders[0] == orders[1] == orders[2]
