"""Which samples come, how often, and with which random numbers."""

import itertools
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dynexplore as dx
from tests.sampling.test_blocks import LENGTHS, batches, numbered
from tests.support.data import assert_same

SHUFFLES = st.sampled_from([True, False, "blocks"])


def counts(loader, epochs=1):
    return np.bincount(
        np.concatenate([own for _ in range(epochs) for own in batches(loader)]), minlength=len(loader.samples)
    )


@given(lengths=LENGTHS, seed=st.integers(0, 99), shuffle=SHUFFLES)
def test_each_sample_comes_as_often_as_its_weight_says_to_within_one(lengths, seed, shuffle):
    random, size = np.random.default_rng(seed), sum(lengths)
    weights = random.exponential(size=size) ** 3 * (random.random(size) < 0.7) + (np.arange(size) == 0)
    loader, due = (
        numbered(lengths).loader(5, weights=weights, seed=seed, shuffle=shuffle),
        weights / weights.mean(),
    )
    found = counts(loader)
    assert found.sum() == size and (np.abs(found - due) < 1).all() and not found[weights == 0].any()
    np.testing.assert_allclose(loader.weights, due)


def test_rare_samples_get_their_share_over_the_epochs():
    weights = np.tile([0.1, 0.5, 1.0, 2.4], 5)
    assert counts(numbered([20]).loader(20, weights=weights), 1000) / 1000 == pytest.approx(weights, abs=0.05)


def jitter(batch):
    return batch | {"n": batch["n"] + torch.rand(len(batch["n"]))}


@given(shuffle=SHUFFLES, stop=st.integers(0, 11), ranks=st.sampled_from([1, 2, 4]), mixed=st.booleans())
def test_a_resumed_run_with_weights_and_augmentation_equals_an_unbroken_one(shuffle, stop, ranks, mixed):
    def loader(**options):
        random = {"transform": jitter, "augment": jitter}
        data = numbered([50, 9, 37]).data
        samples = (
            dx.mix(dict.fromkeys("ab", dx.Samples(data, {"n": 0})), **random)
            if mixed
            else dx.Samples(data, {"n": 0}, **random)
        )
        return samples.loader(8, shuffle=shuffle, weights=np.arange(len(samples)) % 5, **options)

    def run(loader):
        return [(batch["sample"].tolist(), batch["n"].tolist()) for batch in itertools.chain(loader, loader)]

    stopped, shares = loader(), []
    list(itertools.islice(stopped, stop))
    for rank in range(ranks):
        torch.manual_seed(stop)
        resumed = loader(rank=rank, world_size=ranks)
        resumed.load_state_dict(json.loads(json.dumps(stopped.state_dict())))
        shares.append(run(resumed))
        assert shares[-1] == run(loader(rank=rank, world_size=ranks))[stop:]
    joined = [[index for indices, _ in step for index in indices] for step in zip(*shares, strict=True)]
    assert joined == [indices for indices, _ in run(loader())[stop:]]


def test_random_numbers_differ_by_epoch_batch_and_rank_but_not_by_workers_and_leave_the_models_alone(device):
    def draw(batch):
        before = batch if torch.is_tensor(batch) else batch["n"][:0]
        return torch.cat([before, torch.rand(1, device=before.device)])

    samples = dx.Samples(numbered([12]).data, {"n": 0}, transform=draw, augment=draw)
    before = torch.get_rng_state(), torch.rand(1, device=device)
    torch.set_rng_state(before[0])
    ranks = [samples.loader(4, rank=rank, world_size=2, device=device) for rank in range(2)]
    drawn = torch.stack([batch for loader in ranks for _ in range(2) for batch in loader])
    assert drawn.shape == (12, 2) and len(drawn.unique()) == 24 and torch.get_rng_state().equal(before[0])
    assert_same(list(samples.loader(4, rank=0, world_size=2, device=device, num_workers=1)), list(drawn[:3]))


def test_only_training_samples_are_augmented_and_on_the_loaders_device():
    data = numbered([4, 4]).data.resplit(validation=["1"])
    train, validation = (
        dx.Samples(
            data,
            {"n": 0},
            split=split,
            augment=lambda batch: {"n": -batch["n"], "on": batch["n"].device.type},
        )
        for split in ("train", "validation")
    )
    assert next(iter(train.loader(4, device="meta")))["on"] == "meta" and train[3]["n"] == -3
    assert batches(validation.loader(4, shuffle=False)) == [[4, 5, 6, 7]]
    assert train.score(lambda batch: batch["n"]).tolist() == [0, 1, 2, 3]


def test_balance_evens_out_a_metadata_key_and_weights_count_within_each_value():
    data = numbered([30, 10, 20]).data.with_metadata(
        {"task": {"0": "fold", "1": "lift", "2": "fold"}, "site": {"0": 1, "1": 2, "2": 2}}
    )
    samples = dx.Samples(data, {"n": 0})
    assert counts(samples.loader(6, balance="task"))[30:40].tolist() == [3] * 10
    np.testing.assert_allclose(samples.loader(6, balance="site").weights, 1)
    by_both = samples.loader(6, balance="task", weights="n").weights
    np.testing.assert_allclose(by_both[30:40], 30 * np.arange(30, 40) / np.arange(30, 40).sum())
    with pytest.raises(ValueError, match="sample_weights was"):
        samples.loader(6).load_state_dict(samples.loader(6, balance="task").state_dict())


def test_where_and_stride_choose_anchors_and_end_no_run():
    steps = np.arange(12)
    data = dx.from_episodes([{"n": steps, "moving": steps % 4 < 3, "valid": steps != 7}])
    batch = next(iter(dx.Samples(data, {"n": range(3)}, where="moving", stride=2).loader(99, shuffle=False)))
    assert batch["n"].tolist() == [[0, 1, 2], [2, 3, 4], [4, 5, 6], [6, 6, 6], [8, 9, 10], [10, 11, 11]]
    assert dx.Samples(data, {"n": 0}, where="moving").get_batch(range(9))["step"].tolist() == [
        0,
        1,
        2,
        4,
        5,
        6,
        8,
        9,
        10,
    ]
    with pytest.raises(ValueError, match="where needs a field of true and false, but n has 2"):
        dx.Samples(data, {"n": 0}, where="n")


def test_the_worst_samples_are_found_selected_and_weighted_by_their_scores():
    samples = numbered([7, 300, 5])
    loss = samples.score(lambda batch: (batch["n"] * 37 % 311).float())
    assert loss["1", 4] == 11 * 37 % 311 and loss.index.names == ["trajectory", "step"]
    worst, expected = (
        samples.select(loss.nlargest(50)),
        np.argsort(-(np.arange(312) * 37 % 311), kind="stable")[:50],
    )
    batch = next(iter(worst.loader(50, shuffle=False)))
    assert batch["n"].tolist() == expected.tolist() and batch["sample"].tolist() == list(range(50))
    assert worst.index_of(batch["trajectory_id"][9], int(batch["step"][9])) == 9 and len(samples) == 312
    assert sorted(np.concatenate(batches(worst.loader(4, shuffle="blocks")))) == sorted(expected)
    assert batches(samples.select(loss.to_numpy() > 308).loader(9, shuffle=False)) == [sorted(expected[:2])]
    np.testing.assert_allclose(samples.loader(4, weights=loss.sort_values()).weights, loss / loss.mean())
    with pytest.raises(ValueError, match="anchors was"):
        samples.select(range(50)).loader(4).load_state_dict(worst.loader(4).state_dict())
    mixture = dx.mix({"a": samples, "b": numbered([3], first=1000)}, {"a": 1, "b": 1})
    scores = mixture.score(lambda batch: batch["n"])
    assert scores["b"].tolist() == [1000, 1001, 1002] and len(scores) == 315
    assert mixture.loader(4, weights=scores.iloc[::-1]).weights[312:] == pytest.approx(
        np.array([1000, 1001, 1002]) / 3003 * 157.5
    )


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 1, 1, -2], "that of step 1 of trajectory '1' is -2.0. Shift or clip"),
        ([1, np.nan, 1, 1], "that of step 1 of trajectory '0' is nan. Give every sample a number"),
        ([0] * 4, "All weights are 0"),
        ([1, 2], "a number for each of the 4 samples.*balance="),
    ],
)
def test_weights_that_cannot_be_drawn_by_are_refused_at_once(weights, message):
    with pytest.raises(ValueError, match=message):
        numbered([2, 2]).loader(2, weights=weights)


def test_a_score_must_be_one_number_for_each_sample():
    with pytest.raises(ValueError, match=r"it returned \[\]. Take the mean over every axis but the first"):
        numbered([4]).score(lambda batch: batch["n"].sum())


def test_a_comparison_of_scores_selects_and_some_scores_are_no_weights():
    samples = numbered([4, 3])
    scores = samples.score(lambda batch: batch["step"])
    assert samples.select(scores > 1).places().tolist() == [("0", 2), ("0", 3), ("1", 2)]
    with pytest.raises(ValueError, match="no score for 5 of the 7 samples"):
        samples.loader(2, weights=scores.nlargest(2))
