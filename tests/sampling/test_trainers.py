"""Under other trainers, on two real ranks, the data is divided exactly once and a run resumes."""

import itertools

import numpy as np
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


def test_skipping_batches_is_refused_with_a_way_out_that_gives_the_rest():
    from accelerate import skip_first_batches

    samples = dx.Samples(dx.from_episodes([{"x": np.arange(44.0)}]), {"x": 0})
    unbroken, loader = samples.loader(8), samples.loader(8)
    epochs = [[batch["step"].tolist() for batch in unbroken] for _ in range(3)]
    with pytest.raises(TypeError, match="skip_first_batches.*load_state_dict"):
        next(iter(skip_first_batches(loader, 2)))
    loader.load_state_dict(loader.state_dict() | {"epoch": 1, "batch": 2})
    assert [[batch["step"].tolist() for batch in loader] for _ in range(2)] == [epochs[1][2:], epochs[2]]
