"""What the engine's producers run. Each producer imports this file, so it imports little."""

import itertools

import torch
from tensordict import TensorDict

import dynexplore as dx


def episode(number, width=1):
    """Every value is 100 * number + frame."""
    frames = torch.arange(3 + number % 7)
    values = (100.0 * number + frames)[:, None]
    keys = {
        "obs": values.repeat(1, width),
        "actions": -values,
        "valid": frames != 1,
        "continuity_id": frames // 6,
    }
    return TensorDict(keys, [len(frames)])


def counting():
    return (dx.ProducedEpisode(episode(number), task=f"task {number}") for number in itertools.count())


def crash():
    yield 1 / 0
