"""Scores in the explorer."""

from contextlib import closing

import numpy as np

import dynexplore as dx
from tests.support.page import click, decide, measured, send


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
        click(explorer, "loss max")
        assert measured(explorer).index[0] == id
        click(explorer, id, "tr")
        assert (explorer.trajectory, explorer.step) == (id, step)
        assert explorer.open_tab("Gallery").moments[0][:2] == (id, step)
        decide(explorer, "exclude", id=id, steps=[int(step), int(step) + 1], reason="")
        assert measured(explorer)["loss_max"][id] == losses[id].drop(step).max()
        send(explorer, "save", path=str(tmp_path / "clean.json"))
    np.testing.assert_array_equal(
        dx.open_dataset(tmp_path / "clean.json").read(id, "loss"), data.read(id, "loss")
    )
