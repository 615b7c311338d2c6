"""What the splits are compared by."""

import numpy as np

import dynexplore as dx
from dynexplore.analysis.splits import channel_values


def test_a_splits_values_are_those_of_its_usable_steps():
    episode = {"action": np.arange(8.0)[:, None], "valid": np.arange(8) < 6}
    data = dx.from_episodes([episode]).exclude(steps={"0": [(1, 3)]}, reason="a slip")
    assert channel_values(data, "action")["train"].tolist() == [0, 3, 4, 5]
