"""Quotas, their checkpoints, and the views of masks and quotas."""

import collections
import copy
import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import dynexplore as dx
from tests.support.contexts import episodes, seeded, source_of, stored
from tests.support.data import REPOSITORY, assert_same, write_store
from tests.support.page import grid_row, text_of

SPEC = dx.SequenceSpecCfg(2, 3)
SECOND = dx.SequenceSpecCfg(2, 3, generations=(2,))


def data():
    valid = [[1, 1, 1], [1, 1, 0], [0, 0, 0], [1, 0, 0]]
    continuity = [[0] * 3] * 3 + [[-1] * 3]
    return episodes(valid, generations=[[1, 1, 2], [1, 1, 2], [1] * 3, [2] * 3], continuity_id=continuity)


def budgeted(budget, source=None):
    source = source or source_of(data())
    source.configure_sampling_budget(budget, budget)
    return source


def rows_of(batch):
    return batch["frame_ids"][:, 1, 1].tolist()


def test_the_snapshot_accounts_for_every_context():
    source = source_of(data())
    disabled = source.get_sampling_budget_snapshot()
    assert (disabled["enabled"], disabled["rows"], disabled["remaining_chunks"]) == (False, [], None)
    source.configure_sampling_budget(5, 9)
    run = int(source.sample_context(3, SECOND)["frame_ids"].max())
    snapshot = source.get_sampling_budget_snapshot()
    assert snapshot.pop("clock_origin_monotonic_ns") <= time.monotonic_ns()
    rows = [(0, None, 3, False), (1, 1, 0, False), (3, 2, 0, True)]
    assert snapshot == {
        "enabled": True,
        "rows": [
            {"slot": row, "run_id": run, "episode_id": row, "generation": generation}
            | {"assigned": 5, "delivered": delivered, "remaining": 5 - delivered, "locked": locked}
            for row, generation, delivered, locked in rows
        ],
        "remaining_chunks": 12,
        "unlocked_remaining_chunks": 7,
        "total_delivered_chunks": 3,
        "episode_sample_budget": 5,
        "episode_sample_hard_limit": 9,
    }


def test_a_binding_quota_draws_as_if_one_by_one():
    """Three episodes with 2 credits each and a batch of 4, against the exact chance of every sequence."""

    def chances(left, draws):
        if not draws:
            return {(): 1}
        rows = [row for row in range(3) if left[row]]
        return {
            (row, *rest): chance / len(rows)
            for row in rows
            for rest, chance in chances([n - (r == row) for r, n in enumerate(left)], draws - 1).items()
        }

    source, generator, seen = budgeted(2, source_of(episodes([[1]] * 3))), seeded(), collections.Counter()
    fresh, expected = source.state_dict(), chances([2, 2, 2], 4)
    for _ in range(4000):
        seen[tuple(rows_of(source.sample_context(4, SPEC, generator=generator)))] += 1
        source.load_state_dict(fresh)
    assert seen.keys() == expected.keys() and len(expected) == 54
    assert sum((seen[key] - 4000 * p) ** 2 / (4000 * p) for key, p in expected.items()) < 90.6  # p is 0.001.


def test_a_budget_that_never_binds_leaves_the_random_stream_as_it_was():
    free, limited, generators = source_of(data()), budgeted(2**63 - 1), (seeded(), seeded())
    for _ in range(3):
        assert_same(
            *(
                s.sample_context(7, SPEC, generator=g)
                for s, g in zip((limited, free), generators, strict=True)
            )
        )
    assert limited.get_sampling_budget_snapshot()["remaining_chunks"] == 3 * (2**63 - 1) - 21


def test_too_little_credit_or_a_failed_copy_charges_nothing(tmp_path):
    source = budgeted(4, dx.TrajectorySource(stored(data(), tmp_path / "s"), obs="obs", actions="actions"))
    before = source.get_sampling_budget_snapshot()
    with pytest.raises(dx.DataBudgetExhaustedError, match="batch of 5 .* the 4 that"):
        source.sample_context(5, SECOND)
    with pytest.raises(dx.DataUnavailableError):
        source.sample_context(1, dx.SequenceSpecCfg(generations=(9,)))
    (tmp_path / "s").rename(tmp_path / "away")
    with pytest.raises(dx.DatasetChangedError):
        source.sample_context(8, SPEC)
    assert source.get_sampling_budget_snapshot() == before
    (tmp_path / "away").rename(tmp_path / "s")
    assert sorted(rows_of(source.sample_context(8, SPEC))) == [0] * 4 + [1] * 4
    errors = dx.DataBudgetExhaustedError, dx.DataUnavailableError
    assert all(error.__bases__ == (RuntimeError,) for error in errors)


def test_four_threads_never_overspend():
    source = budgeted(300, source_of(episodes([[1] * 4] * 10)))

    def drain(_):
        rows = []
        try:
            while True:
                rows += rows_of(source.sample_context(6, SPEC))
        except dx.DataBudgetExhaustedError:
            return rows

    with ThreadPoolExecutor(4) as pool:
        assert np.bincount(np.concatenate(list(pool.map(drain, range(4)))).astype(int)).tolist() == [300] * 10


@pytest.mark.parametrize("limits", [(0, 1), (3, 2), (1, 2**63), (True, 2), (1.0, 2)])
def test_bad_limits_are_refused(limits):
    with pytest.raises(ValueError, match="budget"):
        source_of(data()).configure_sampling_budget(*limits)


def test_a_budget_is_configured_once_before_sampling():
    sampled = source_of(data())
    sampled.sample_context(1, SPEC)
    for source in (sampled, budgeted(1)):
        with pytest.raises(RuntimeError, match="once, before any sampling"):
            source.configure_sampling_budget(1, 1)


def test_credit_cannot_be_duplicated_or_moved_to_another_episode():
    source = budgeted(5)
    with pytest.raises(RuntimeError, match="another process"):
        next(iter(dx.SequenceDataset(source, SPEC).loader(num_workers=1)))
    with pytest.raises(RuntimeError, match="as a copy"):
        copy.deepcopy(source).sample_context(1, SPEC)
    source.data["frame_ids"] = torch.tensor([[[1, row, frame] for frame in range(3)] for row in range(4)])
    with pytest.raises(RuntimeError, match="identity of row 0 changed"):
        source.sample_context(1, SPEC)


def test_a_checkpoint_carries_the_ledger_and_refuses_other_data():
    source = budgeted(5)
    source.sample_context(7, SPEC)
    state = json.loads(json.dumps(source.state_dict()))
    for resumed in (source_of(data()), budgeted(5)):
        resumed.load_state_dict(state)
        assert resumed.get_sampling_budget_snapshot()["rows"] == source.get_sampling_budget_snapshot()["rows"]
        resumed.sample_context(3, SPEC)
        with pytest.raises(dx.DataBudgetExhaustedError):
            resumed.sample_context(1, SPEC)
    edited = source_of(data())
    edited.data["obs"][0, 0] += 1
    for other, message in [
        (edited, "data was"),
        (budgeted(6), "budget was 5 and is now 6"),
        (source_of(data(), source_id="b"), "source_id"),
    ]:
        with pytest.raises(ValueError, match=message):
            other.load_state_dict(state)
    with pytest.raises(ValueError, match="delivered must"):
        source.load_state_dict({**state, "delivered": [[0, 6]]})


def test_the_table_and_the_plan():
    source = budgeted(
        10,
        source_of(episodes([[1] * 8, [1] + [0] * 7, [1] + [0] * 7], generations=[[1] * 8, [1] * 8, [2] * 8])),
    )
    spec = dx.SequenceSpecCfg(1, 1, generations=(1,), weighting="frame")
    plan = dx.plan_quota(source, spec, 3)
    assert (plan.batches, plan.exhausted, plan.table["remaining"].sum()) == (6, True, 12)
    assert not dx.plan_quota(source, spec, 3, budget=100, batches=4).exhausted
    for _ in range(plan.batches):
        source.sample_context(3, spec)
    table = dx.quota_table(source, spec)
    assert table["expected"].tolist() == pytest.approx([10, 8, 0]) and table["reachable"].tolist() == [
        True,
        True,
        False,
    ]
    delivered, _, stranded, expected = dx.plots.quota(table).axes[0].patches
    assert delivered.get_data().values.tolist() == table["delivered"].tolist()
    assert (stranded.get_data().values - stranded.get_data().baseline).tolist() == [0, 0, 10]
    assert expected.get_data().values.tolist() == pytest.approx([10, 8, 0])
    assert dx.plots.quota_plan(plan).axes[0].lines[0].get_ydata()[0] == 2


def test_using_every_view_changes_no_quota_and_no_random_state():
    source = budgeted(50, dx.TrajectorySource(REPOSITORY / "data_samples/faulty", obs="q", actions="action"))
    source.sample_context(100, SPEC)
    before = (
        source.get_sampling_budget_snapshot(),
        torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),
    )
    explorer = dx.explore(source, SPEC)
    masks = explorer.tab
    masks.controls.sampling_mode.value, masks.controls.generations.value = "segment", (1,)
    masks.next_masked.click()
    masks.batch.draw.click()
    masks.batch.sample.value = 5
    assert grid_row(masks, "valid") == [str(int(real)) for real in eval(explorer.code)["valid"][0]]
    quotas = explorer.open_tab("Quotas")
    quotas.batch_size.value = 10
    quotas.simulate.click()
    assert f"{quotas.plan.batches} batches until the credit ends" in text_of(quotas) and len(
        eval(explorer.code)
    )
    explorer.open_tab("Trajectories")
    for figure in (
        dx.plots.masks(source, SPEC, 0, 5),
        dx.plots.padding(source, SPEC),
        dx.plots.context_batch(source, SPEC, 0, [0, 1]),
        dx.plots.context_slots(source, SPEC, 0, 0),
    ):
        figure.png(1)
    explorer.close()
    assert not explorer.errors
    assert before == (
        source.get_sampling_budget_snapshot(),
        torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),
    )


def test_the_masks_tab_gives_reasons_in_words_and_follows_edits():
    source = source_of(episodes([[1, 1, 1, 1, 1, 0, 1, 1]]))
    explorer = dx.explore(source, SPEC)
    assert "1 slot (-1) is padding, because the trajectory starts at step 0" in text_of(explorer)
    explorer.tab.next_masked.click()
    assert explorer.step == 3 and "because step 5 is marked not valid" in text_of(explorer)
    explorer.step = 5
    assert "No context is anchored here" in text_of(explorer)
    source.data["valid"][0, 6:] = False
    explorer.tab.previous_masked.click()
    assert explorer.step == 4 and "last valid step is 4" in text_of(explorer) and not explorer.errors


def test_masks_on_a_dataset_read_only_the_chosen_trajectory(tmp_path):
    root = stored(episodes([[1, 0, 1]] * 4), tmp_path / "s", {"no": "rate"})
    explorer = dx.explore(root)
    shutil.copy(write_store(tmp_path / "other", [1]) / "shard-000000.h5", root / "shard-000001.h5")
    explorer.open_tab("Masks")
    assert "step 1 is marked not valid" in text_of(explorer) and not explorer.errors
    assert eval(explorer.code)["valid"].sum() == 1


def test_one_masked_frame_in_a_million_is_on_the_map():
    valid = np.ones((1, 10**6), int)
    valid[0, 654_321] = 0
    _, strips, grid, _ = dx.plots.masks(source_of(episodes(valid)), SPEC, 0, fields="obs").axes
    for ax, red in ((strips, [213 / 255, 94 / 255, 0]), (grid, [213, 94, 0])):
        pixels = np.asarray(ax.images[0].get_array())[0]
        assert np.flatnonzero(np.isclose(pixels, red).all(axis=1)).mean() / len(pixels) == pytest.approx(
            0.654, abs=0.003
        )
