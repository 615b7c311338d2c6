"""Sharded sampling, with real gloo ranks on loopback."""

import itertools
import json

import torch

import dynexplore as dx
from tests.support import ranks
from tests.support.data import write_store
from tests.support.ranks import torchrun


def test_a_run_stopped_on_2_ranks_goes_on_exactly_on_1_or_4(tmp_path):
    store = write_store(tmp_path / "store", [9, 14, 3, 12, 8])
    changed = write_store(tmp_path / "changed", [9, 14, 3, 12, 8], first=1)
    unbroken = ranks.train(0, store, 15)["seen"]
    assert list(map(len, unbroken[:5])) == [8, 8, 8, 8, 4]

    def joined(results):
        return [list(itertools.chain(*step)) for step in zip(*(own["seen"] for own in results), strict=True)]

    first = torchrun(
        tmp_path,
        2,
        run=("train", {"store": store, "steps": 7, "workers": 1}),
        quota=("quota", {"store": store}),
    )
    [state] = {json.dumps(own["state"]) for own in first["run"]}
    options = {"steps": 8, "state": json.loads(state)}
    assert joined(first["run"]) == unbroken[:7] and ranks.train(0, store, **options)["seen"] == unbroken[7:]
    later = torchrun(
        tmp_path,
        4,
        run=("train", {"store": store, **options}),
        changed=("train", {"store": changed, **options}),
    )
    assert joined(later["run"]) == unbroken[7:] and all(
        "fingerprint was" in own["error"] for own in later["changed"]
    )
    assert all("Every rank would get the whole quota" in own["error"] for own in first["quota"])


def test_ranks_divide_episodes_and_quotas_under_global_identities(store):
    drawn = []
    for rank in range(3):
        source = dx.TrajectorySource(store, obs="q", actions="action", step_dt=1, rank=rank, world_size=3)
        source.configure_sampling_budget(4, 4)
        batch = source.sample_context(4 * len(source.trajectories), dx.SequenceSpecCfg(1, 1))
        assert torch.equal(batch["frame_ids"][:, 0, 1], batch["obs"][:, 0, 0].long() // 100)
        drawn += batch["frame_ids"][:, 0, :2].tolist()
    assert sorted(drawn) == [[drawn[0][0], episode] for episode in range(5) for _ in range(4)]


def test_ranks_that_seed_alike_draw_differently_and_run_out_of_credit_together(tmp_path, store):
    found = torchrun(tmp_path, 2, contexts=("contexts", {"store": store}), spend=("spend", {"store": store}))
    first, second = found["contexts"]
    assert all(first[way] != second[way] for way in first)
    assert all(own["loader"] == own["spawned"] for own in (first, second))
    assert [own[:2] for own in found["spend"]] == [[3, 6], [3, 0]]
    assert all("the 0 that rank 1 can reach" in own[2] for own in found["spend"])
