"""Batches that are made on a GPU or moved to one. Without one, these run on the CPU."""

import numpy as np
import pytest
import torch

import dynexplore as dx
from dynexplore.sampling.fetch.buffers import fill_slots
from tests.support.data import assert_same


@pytest.mark.parametrize(("dtype", "pad"), [("u2", 65535), ("u4", 7.0), ("u1", 255), ("f4", -0.1), ("?", 1)])
def test_slots_of_any_type_are_padded_by_pytorch(device, dtype, pad):
    values, which = np.arange(24).reshape(2, 3, 4).astype(dtype), np.array([[0, 1, 0], [1, 0, 0]], bool)
    strided = torch.tensor(values, device=device)[..., ::2]  # On the CPU too, this goes a GPU's way.
    fill_slots(strided, which, pad)
    values[which] = pad
    assert np.array_equal(strided.numpy(force=True), values[..., ::2])


def test_depth_is_mixed_on_the_caches_device(device):
    depth = np.arange(65500, 65530, dtype=np.uint16).reshape(10, 3)
    samples = dx.Samples(dx.from_episodes([{"range": depth}]), {"range": 0}, cache=dx.Cache(device))
    batch = dx.mix({"a": samples, "b": samples}).get_batch([12, 1])
    assert np.array_equal(batch["range"].numpy(force=True), depth[[2, 1]])


def test_expanded_tensors_and_texts_reach_the_device(store, device):
    def transform(batch):
        return {"wide": batch["step"][:, None].expand(-1, 3), "mixed": ["text", batch["step"]], "ids": ["a"]}

    batch = next(
        iter(dx.Samples(store, {"q": 0}, transform=transform).loader(2, shuffle=False, device=device))
    )
    assert batch["wide"].tolist() == [[0, 0, 0], [1, 1, 1]] and batch["ids"] == ["a"]
    assert_same(batch["mixed"][1], torch.arange(2), device)
