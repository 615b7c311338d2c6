"""Under other trainers, on two real ranks, the data is divided exactly once and a run resumes."""

import itertools

import pytest

import dynexplore as dx
from tests.support.ranks import run_ranks

pytestmark = pytest.mark.xdist_group("trainers")


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    return run_ranks("tests.support.trainers", tmp_path_factory.mktemp("trainers"), 2)


def joined(shares):
    return [list(itertools.chain(*step)) for step in zip(*shares, strict=True)]


@pytest.mark.parametrize("trainer", ["under_lightning", "under_accelerate", "under_fabric"])
def test_the_ranks_divide_each_batch_and_a_checkpoint_resumes_in_mid_epoch(ranks, trainer):
    order, expected = dx.WindowSampler(44, 8), []
    for epoch in range(3):
        order.set_epoch(epoch)
        expected += [batch.tolist() for batch in order]
    assert joined(own[trainer]["unbroken"] for own in ranks) == expected
    assert joined(own[trainer]["resumed"] for own in ranks) == expected[8:]


@pytest.mark.parametrize("way", [0, 1], ids=["samples as an argument", "windows from a hook"])
def test_lightning_predicts_each_sample_once(ranks, way):
    batches = joined(own["under_lightning"]["predicted"][way] for own in ranks)
    assert list(itertools.chain(*batches)) == list(range(44))
