"""Scores in the explorer."""

from contextlib import closing

import numpy as np

import dynexplore as dx
from tests.support.page import measured


def test_scores_are_plotted_sorted_opened_weighted_and_saved(store, tmp_path):
    data = dx.open_dataset(store)
    losses = dx.Samples(data, {"gear": 0}, stride=2).score(lambda batch: batch["gear"])
    data, (id, step) = data.with_scores(loss=losses), losses.idxmax()
    samples = dx.Samples(data, {"gear": 0}, stride=2)
    drawn = {
        pair
        for batch in samples.loader(8, weights="loss")
        for pair in zip(batch["trajectory_id"], batch["step"].tolist(), strict=True)
    }
    assert drawn and drawn <= set(losses[losses > 0].index)
    for subject in data, samples:
        with closing(dx.explore(subject)) as explorer:
            assert "transitions/loss" in explorer.state.channels
            for title in explorer.titles:
                explorer.open_tab(title)
            assert not explorer.errors
    with closing(dx.explore(data)) as explorer:
        explorer.tab._handle({"type": "sort", "value": "loss_max"})
        assert measured(explorer).index[0] == id
        explorer.tab._handle({"type": "open", "value": id})
        assert (explorer.trajectory, explorer.step) == (id, step)
        explorer.open_tab("Trajectories").cursor.marked = [step, step + 1]
        explorer.tab.cleaning.exclude.click()
        assert measured(explorer)["loss_max"][id] == losses[id].drop(step).max()
        explorer.saving.path.value = str(tmp_path / "clean.json")
        explorer.saving.save.click()
    np.testing.assert_array_equal(
        dx.open_dataset(tmp_path / "clean.json").read(id, "loss"), data.read(id, "loss")
    )
