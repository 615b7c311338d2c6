"""Normalising, against NumPy on the rows that should count."""

import json

import numpy as np
import pytest
import torch

import dynexplore as dx
from tests.support.data import assert_same

METHODS = ["mean_std", "min_max", "quantile"]


@pytest.fixture
def rows(tmp_path):
    """The train rows that count. The third channel is constant, and the fourth is far from 0."""
    random = np.random.default_rng(0)
    values = np.concatenate(
        [random.normal(3, 2, (3, 50, 2)), np.full((3, 50, 1), 0.1), 1e9 + random.random((3, 50, 1))], axis=2
    )
    values[2] *= 10
    valid = np.arange(50) != 7
    values[:, 7] = 1e6
    with dx.DynamicsShardWriter(tmp_path, {}) as writer:
        for number, split in enumerate(["train", "train", "validation"]):
            writer.add_trajectory(str(number), {}, {"u": values[number], "valid": valid}, split=split)
    return values[:2, valid].reshape(-1, 4)


def by_numpy(x, rows, method):
    low, high = np.quantile(rows, (0.01, 0.99) if method == "quantile" else (0, 1), axis=0)
    shift, scale = (
        (rows.mean(0), rows.std(0)) if method == "mean_std" else ((low + high) / 2, (high - low) / 2)
    )
    return (x - shift) / np.where(np.ptp(rows, axis=0) > 0, scale, 1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("split", ["train", "validation", None])
def test_statistics_are_of_the_usable_train_steps_and_follow_the_padding(tmp_path, rows, method, split):
    takes = {"raw": dx.Take("u", [-1, 0], pad=0), "u": dx.Take("u", [-1, 0], pad=0, normalize=method)}
    samples = dx.Samples(tmp_path, takes, split=split)
    batch = samples.get_batch(range(len(samples)))
    assert batch["u"].dtype == torch.float32
    np.testing.assert_allclose(batch["u"], by_numpy(batch["raw"].numpy(), rows, method), rtol=1e-5, atol=1e-5)
    if split == "train":
        assert not batch["u"][:, 1, 2].any() and dx.statistics(tmp_path)["u"].std[2] == 0


@pytest.mark.parametrize("method", METHODS)
def test_a_saved_normalizer_works_without_the_dataset(tmp_path, rows, method, device):
    takes = {"u": dx.Take("u", 0, normalize=method), "valid": 0}
    samples = dx.Samples(tmp_path, takes)
    robot = dx.Normalizer.from_state_dict(
        json.loads(json.dumps(samples.normalizer.state_dict(), allow_nan=False))
    )
    assert_same(robot.apply("u", rows[0]), samples[0]["u"])
    assert isinstance(robot.apply("u", rows[0]), np.ndarray) and robot.invert("valid", rows) is rows
    output = samples.get_batch(range(98))["u"].to(device).requires_grad_()
    restored = robot.invert("u", output)
    np.testing.assert_allclose(restored.numpy(force=True), rows, rtol=1e-6, atol=1e-5)
    assert restored.requires_grad and restored.device.type == device
    held_out = dx.open_dataset(tmp_path).select(split="validation")
    assert_same(
        dx.Samples(held_out, takes, split=None, normalizer=robot)[0],
        dx.Samples(tmp_path, takes, split="validation")[0],
    )


def test_cameras_are_normalised_per_colour_and_joined_fields_per_channel(tmp_path):
    frames = (np.random.default_rng(0).random((6, 20, 24, 3)) * [255, 100, 10]).astype("u1")
    fields = {
        "last": frames,
        "first": frames.transpose(0, 3, 1, 2),
        "grip": np.arange(6),
        "arm": np.eye(6)[:, :2],
    }
    with dx.DynamicsShardWriter(tmp_path, {}) as writer:
        writer.add_trajectory("a", {}, fields, split="train")
    takes = {name: dx.Take(name, 0, normalize="mean_std") for name in ("last", "first", "grip")}
    takes["joined"] = dx.Take(["arm", "grip"], 0, normalize="min_max")
    batch = dx.Samples(tmp_path, takes).get_batch(range(6))
    expected = by_numpy(frames, frames.reshape(-1, 3), "mean_std")
    np.testing.assert_allclose(batch["last"], expected, atol=1e-5)
    np.testing.assert_allclose(batch["first"], expected.transpose(0, 3, 1, 2), atol=1e-5)
    np.testing.assert_allclose(batch["grip"], (np.arange(6) - 2.5) / np.arange(6).std(), atol=1e-6)
    np.testing.assert_allclose(
        batch["joined"], np.c_[2 * fields["arm"] - 1, np.linspace(-1, 1, 6)], atol=1e-6
    )


def test_misuse_is_refused_with_the_way_out(tmp_path, rows):
    takes = {"u": dx.Take("u", normalize="min_max")}
    normalizer = dx.Samples(tmp_path, takes).normalizer
    with pytest.raises(ValueError, match="no usable step in it.*normalizer="):
        dx.Samples(dx.open_dataset(tmp_path).select(["2"]), takes, split=None)
    with pytest.raises(ValueError, match="normalize='mean_std', but the normalizer has 'min_max'"):
        dx.Samples(tmp_path, {"u": dx.Take("u", normalize="mean_std")}, normalizer=normalizer)
    with pytest.raises(TypeError, match="from_state_dict"):
        dx.Samples(tmp_path, takes, normalizer=normalizer.state_dict())
    with pytest.raises(ValueError, match=r"are \[4\], which must be the last axes of \[4, 1\]"):
        normalizer.invert("u", torch.zeros(4, 1))
    with pytest.raises(KeyError, match="no key 'action'. The keys are 'u'"):
        normalizer.apply("action", rows)
    state = normalizer.state_dict()
    state["keys"]["u"]["scale"][0] = 0
    for damaged, message in (
        (state, "damaged at 'u'"),
        ({}, "not a normalizer's state"),
        (state | {"version": 3}, "version 3"),
    ):
        with pytest.raises(ValueError, match=message):
            dx.Normalizer.from_state_dict(damaged)


def test_a_rarely_active_channel_is_scaled_and_tokens_are_no_picture(tmp_path):
    tokens = np.random.default_rng(0).random((300, 50, 64), "f4")
    with dx.DynamicsShardWriter(tmp_path, {}) as writer:
        writer.add_trajectory("a", {}, {"grip": 255 * (np.arange(300) == 7), "tokens": tokens}, split="train")
    samples = dx.Samples(
        tmp_path, {"grip": dx.Take("grip", 0, normalize="quantile"), "flat": dx.Take(["tokens"], 0)}
    )
    assert samples.get_batch([6, 7])["grip"].tolist() == [-1, 1]
    assert_same(samples[3]["flat"], tokens[3].ravel())


@pytest.mark.parametrize("method", ["mean_std", "min_max", "quantile"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_channel_that_varies_by_rounding_alone_is_not_blown_up(method, dtype):
    steps, tiny = np.arange(50), np.finfo(dtype).eps
    rows = np.c_[np.sin(steps), 0.8 + tiny * (steps % 2), tiny * np.cos(steps), 1e-4 * np.cos(steps)].astype(
        dtype
    )
    moved = (rows[::-1] + np.array([0, 0.1, 0.1, 0])).astype(dtype)
    data = dx.from_episodes([{"state": rows}, {"state": moved}]).resplit(validation=["1"])
    batch = dx.Samples(data, {"state": dx.Take("state", 0, normalize=method)}, split="validation").get_batch(
        steps
    )
    assert np.allclose(batch["state"][:, 1:3], 0.1, atol=1e-5) and batch["state"][:, 3].max() > 0.9
    assert [f.channels for f in dx.audit_dataset(data).findings if f.code == "constant_channel"] == [(1, 2)]


def spread_over_episodes():
    """A channel with gaps, one without any value, and one of zeros with either sign."""
    values = (np.arange(4 * 700).reshape(700, 4) * 7919 % 1009 / 16 - 30).astype("f4")
    values[::9, 1], values[:, 2], values[:, 3] = np.nan, np.inf, values[:, 3] * 0
    return values, dx.from_episodes([{"action": part} for part in np.split(values, [131, 400])])


def test_extremes_and_quantiles_are_numpys_to_the_last_bit():
    values, data = spread_over_episodes()
    found, real = dx.statistics(data)["action"], values[:, [0, 1, 3]].astype(float)
    table = np.array([found.min, found.q01, found.q50, found.q99, found.max])
    assert_same(table[:, [0, 1, 3]], np.nanquantile(real, [0, 0.01, 0.5, 0.99, 1], axis=0))
    assert np.isnan(table[:, 2]).all()


@pytest.mark.parametrize(
    ("method", "digest"),
    [("mean_std", "6a443c3bb4b1"), ("min_max", "3d31be1c981b"), ("quantile", "4ca095a1f3db")],
)
def test_a_normalizer_has_the_digest_that_loader_states_of_0_2_0_hold(method, digest):
    takes = {"action": dx.Take("action", 0, normalize=method)}
    assert dx.Samples(spread_over_episodes()[1], takes, nan="keep").normalizer.digest().startswith(digest)
