"""Predicted chunks are compared with the steps that they predict."""

import numpy as np
import pandas as pd
import pytest

import dynexplore as dx

STEPS, HORIZON = 20, 4
RUNS = [range(7), range(9, 15), range(15, 20)]  # An exclusion and a gap in time lie between them.


@pytest.fixture
def data():
    rng, steps = np.random.default_rng(0), np.arange(STEPS)
    chunks = rng.normal(size=(STEPS, HORIZON, 2))
    chunks[3], chunks[4, 2], chunks[10] = np.nan, np.nan, 9
    episode = {"action": rng.normal(size=(STEPS, 2)), "timestamp": steps + 5.0 * (steps >= 15)}
    data = dx.from_episodes([episode]).with_fields({"chunks": {"0": chunks}})
    return data.exclude(steps={"0": [(7, 9)]})


def test_errors_equal_the_slow_loop(data):
    action, chunks, squares = data.read("0", "action"), data.read("0", "chunks"), {}
    for run in RUNS:
        for step in run:
            pairs = [
                (chunks[step, slot], action[step + slot]) for slot in range(HORIZON) if step + slot in run
            ]
            if own := [(guess - truth) ** 2 for guess, truth in pairs if not np.isnan(guess).any()]:
                squares[step] = np.mean(own)
    expected = [np.mean(list(squares.values())) ** 0.5, squares[10] ** 0.5, 10]
    assert dx.prediction_errors(data, {"action": "chunks"}).loc["0"].tolist() == pytest.approx(expected)
    with pytest.raises(ValueError, match="A chunk of predictions has one more axis"):
        dx.prediction_errors(data, {"timestamp": "chunks"})


def test_chunks_are_drawn_end_to_end_with_the_worst_among_them(data):
    above, below = dx.plots.trajectory(data, "0", {"action": [1]}, overlay={"action": "chunks"}).axes[:2]
    chunks, expected = data.read("0", "chunks")[..., 1], {}
    for start, stop in (0, 4), (4, 6), (6, 7), (9, 10), (10, 14), (14, 15), (15, 19), (19, 20):
        expected |= {step: chunks[start, step - start] for step in range(start, stop)}
    assert {step: value for step, value in above.lines[1].get_xydata() if not np.isnan(value)} == expected
    differences = below.lines[0].get_ydata()[list(expected)]
    assert differences == pytest.approx(list(expected.values()) - data.read("0", "action")[list(expected), 1])


def test_steps_without_a_score_are_not_marked_as_faults(data):
    scored = data.with_scores(loss=pd.Series({("0", 2): 1.0, ("0", 11): 3.0}))
    [line] = dx.plots.trajectory(scored, "0").axes[0].lines
    assert [tuple(point) for point in line.get_xydata() if not np.isnan(point[1])] == [(2, 1), (11, 3)]
