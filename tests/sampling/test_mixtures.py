"""Mixtures: their shares, their order and their widened batches."""

import itertools
import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import dynexplore as dx
from tests.support.data import assert_same, write_store


def robot(root, width, *, steps=6, dt=0.1, side=16, task=None, names=None):
    with dx.DynamicsShardWriter(root, {"dt": dt, "channel_names": {"u": names}}) as writer:
        fields = {
            "u": (width * np.arange(steps)[:, None] + np.arange(width)).astype("f4"),
            "image": np.full((steps, side, side, 3), width, "u1"),
            "grip": np.arange(steps),
        }
        writer.add_trajectory("a", {}, fields, split="train", metadata={"task": task} if task else {})
    return root


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    return {
        f"p{n}": dx.Samples(write_store(folder / str(n), [n]), {"gear": 0}) for n in (7, 1, 30, 12, 3, 50)
    }


def stream(loader, epochs):
    return [
        pair
        for _ in range(epochs)
        for b in loader
        for pair in zip(b["dataset"], b["step"].tolist(), strict=True)
    ]


@given(
    weights=st.lists(st.floats(0.003, 1), min_size=2, max_size=6),
    size=st.integers(1, 8),
    drop_last=st.booleans(),
)
def test_shares_are_exact_at_every_prefix_and_no_sample_repeats_early(parts, weights, size, drop_last):
    chosen = dict(itertools.islice(parts.items(), len(weights)))
    mixture = dx.mix(chosen, dict(zip(chosen, weights, strict=True)))
    drawn = stream(mixture.loader(size, drop_last=drop_last), 5)
    for (name, part), weight in zip(chosen.items(), weights, strict=True):
        taken = np.cumsum([own == name for own, _ in drawn])
        assert np.abs(taken - weight / sum(weights) * np.arange(1, len(drawn) + 1)).max() < 1 + 1e-9
        steps = [step for own, step in drawn if own == name]
        for first in range(0, len(steps), len(part)):
            lap = steps[first : first + len(part)]
            assert len(set(lap)) == len(lap)


@given(weights=st.lists(st.floats(0.02, 1), min_size=6, max_size=6), consumed=st.integers(0, 60))
def test_a_mixture_resumes_to_the_same_stream_on_two_ranks(parts, weights, consumed):
    mixture = dx.mix(parts, dict(zip(parts, weights, strict=True)))
    stopped = mixture.loader(8, seed=2)
    batches = itertools.chain.from_iterable(itertools.repeat(stopped))
    list(itertools.islice(batches, consumed))
    ranks = [mixture.loader(8, seed=2, rank=rank, world_size=2) for rank in range(2)]
    for loader in ranks:
        loader.load_state_dict(json.loads(json.dumps(stopped.state_dict())))
    for halves in zip(*ranks, strict=True):
        assert stream(halves, 1) == stream([next(batches)], 1)


def test_by_default_an_epoch_has_every_sample_once_in_a_new_order(parts):
    loader = dx.mix(parts).loader(10)
    first, second = stream(loader, 1), stream(loader, 1)
    everything = sorted((name, step) for name, part in parts.items() for step in range(len(part)))
    assert sorted(first) == sorted(second) == everything and first != second
    with pytest.raises(ValueError, match="weights was"):
        dx.mix(parts, dict.fromkeys(parts, 1)).loader(10).load_state_dict(loader.state_dict())


def test_a_narrow_key_is_widened_after_normalising_and_both_masks_reach_the_loss(tmp_path):
    takes = {
        "u": dx.Take("u", seconds=[0, 0.2], normalize="min_max"),
        "image": dx.Take("image", 0, size=(8, 8)),
        "grip": 0,
    }
    small = dx.Samples(robot(tmp_path / "small", 2, task="lift"), takes)
    large = dx.Samples(robot(tmp_path / "large", 3, dt=0.2, side=32), takes)
    mixture = dx.mix({"small": small, "large": large})
    indices = [mixture.index_of("large", "a", 5), 0, 6]
    batch = mixture.get_batch(indices)
    np.testing.assert_allclose(
        batch["u"], [[[1] * 3] * 2, [[-1, -1, 0], [-0.2, -0.2, 0]], [[-1] * 3, [-0.6] * 3]], atol=1e-6
    )
    assert batch["mask"]["u"].tolist() == [[True, False], [True, True], [True, True]]
    assert {key: mask.tolist() for key, mask in batch["channel_mask"].items()} == {
        "u": [[True] * 3, [True, True, False], [True] * 3],
        "grip": [[True]] * 3,
    }
    assert (batch["dataset"], batch["task"]) == (["large", "small", "large"], ["", "lift", ""])
    assert batch["image"][:, 0, 0, 0].tolist() == [3, 2, 3] and batch["step"].tolist() == batch[
        "grip"
    ].tolist() == [5, 0, 0]
    assert_same(next(iter(DataLoader(mixture, batch_sampler=[indices]))), batch)
    assert mixture.explain(-1).query("key == 'u'")[["dataset", "reason"]].to_numpy().tolist() == [
        ["large", "real"],
        ["large", "after_end"],
    ]
    real = [1] * 3 + [1, 1, 0.2, 0.2] + [1] * 3 + [0.6] * 3
    assert dx.masked_mean(batch["u"].abs(), batch["mask"]["u"], batch["channel_mask"]["u"]) == pytest.approx(
        np.mean(real)
    )
    assert dx.masked_mean(
        batch["grip"], batch["mask"]["grip"], batch["channel_mask"]["grip"]
    ) == pytest.approx(5 / 3)
    with pytest.raises(ValueError, match="before any mean over channels"):
        dx.masked_mean(torch.ones(3, 2), batch["mask"]["u"], batch["channel_mask"]["u"])


@pytest.mark.parametrize(
    ("takes", "options", "weights", "message"),
    [
        ({"grip": 0}, {}, None, "part 'b' has no key that another part has"),
        ({"u": [0, 1], "image": [0]}, {}, None, "a bare offset in only one of 'a' and 'b'"),
        ({"u": [0, 1], "image": dx.Take("image", 0, size=(8, 8))}, {}, None, "pictures must be alike.*size="),
        ({"u": dx.Take("grip", [0, 1]), "image": 0}, {}, None, "only the last axis can be widened.*flatten"),
        ({"u": [0, 1], "image": 0}, {"transform": dict}, None, "Pass transform= to mix"),
        ({"u": [0, 1], "image": 0}, {}, {"a": 1, "c": 1}, "a number for each of 'a', 'b'"),
        ({"u": [0, 1], "image": 0}, {}, {"a": 1, "b": 0}, "weight of 'b' must be a positive number"),
        ({"u": [0, 1], "image": 0}, {}, {"a": 1, "b": 1e-9}, "a share of at least"),
    ],
)
def test_parts_that_do_not_fit_are_refused(tmp_path, takes, options, weights, message):
    root = robot(tmp_path, 2)
    parts = {"a": dx.Samples(root, {"u": [0, 1], "image": 0}), "b": dx.Samples(root, takes, **options)}
    with pytest.raises(ValueError, match=message):
        dx.mix(parts, weights)


def test_three_robots_with_other_rates_cameras_and_joints_are_one_mixture(tmp_path, device):
    def part(name, names, dt, offsets, **more):
        root = robot(tmp_path / name, len(names), dt=dt, names=names)
        take = dx.Take("u", seconds=offsets, between="linear", ops=[dx.ops.Relative("u", keep="grip")])
        return dx.Samples(root, {"u": take, **more}, cache=dx.Cache(device))

    parts = {
        "a": part("a", ["pan", "lift", "grip"], 0.1, [-0.1, 0, 0.1], top=dx.Take("image", 0)),
        "b": part("b", ["grip", "pan"], 0.2, [0, 0.1], wrist=dx.Take("image", [0])),
        "c": part("c", ["roll", "lift", "pan", "grip"], 0.05, [0]),
    }
    mixture = dx.mix(parts)
    batch = mixture.get_batch([1, 7, 13])
    assert batch["u"].tolist() == [  # pan, lift, grip and roll, at -0.1, 0 and 0.1 s
        [[-3, -3, 2, 0], [0, 0, 5, 0], [3, 3, 8, 0]],
        [[0, 0, 0, 0], [0, 0, 2, 0], [1, 0, 3, 0]],
        [[0, 0, 0, 0], [0, 0, 7, 0], [0, 0, 0, 0]],
    ]
    assert {key: mask.int().tolist() for key, mask in batch["mask"].items()} == {
        "u": [[1, 1, 1], [0, 1, 1], [0, 1, 0]],
        "top": [1, 0, 0],
        "wrist": [[0], [1], [0]],
    }
    assert batch["channel_mask"]["u"].int().tolist() == [[1, 1, 1, 0], [1, 0, 1, 0], [1, 1, 1, 1]]
    assert [batch[key].flatten(1)[:, 0].tolist() for key in ("top", "wrist")] == [[3, 0, 0], [0, 2, 0]]
    assert batch["sample"].tolist() == [1, 7, 13] and mixture.channels_of("u", "b").tolist() == [2, 0]
    own = mixture.narrow("u", "b", batch["u"][1])
    assert parts["b"].normalizer.invert("u", own, anchor={"u": [2, 3]}).tolist() == [[2, 3], [3, 4]]


def test_parts_that_share_no_name_take_the_leading_channels(tmp_path):
    parts = {
        name: dx.Samples(robot(tmp_path / name, len(names), names=names), {"u": 0})
        for name, names in {"a": ["x", "y"], "b": ["pan", "lift", "grip"]}.items()
    }
    assert dx.mix(parts).get_batch([1, 7])["u"].tolist() == [[2, 3, 0], [3, 4, 5]]


def test_the_same_times_share_their_slots_at_any_rate(tmp_path):
    takes = {"u": dx.Take("u", seconds=[-0.1, 0], between="nearest")}
    mixture = dx.mix({str(dt): dx.Samples(robot(tmp_path / str(dt), 2, dt=dt), takes) for dt in (0.05, 0.3)})
    assert mixture.get_batch([3, 9])["mask"]["u"].tolist() == [[True, True]] * 2


@pytest.mark.parametrize(
    ("weights", "expected"),
    [(None, {"a": 0.25, "b": 0.75}), ({"a": 3, "b": 1, "c": 4}, {"a": 0.75, "b": 0.25})],
)
def test_a_selection_keeps_the_widths_and_the_weights_that_were_given(tmp_path, weights, expected):
    widths = {"a": 2, "b": 3, "c": 5}
    mixture = dx.mix({n: dx.Samples(robot(tmp_path / n, w), {"u": 0}) for n, w in widths.items()}, weights)
    scores = mixture.score(lambda batch: batch["u"][:, 0])
    selected = mixture.select(scores.iloc[[11, 5, 7, 9]])
    assert selected.weights == expected and len(mixture) == 18
    assert_same(selected.get_batch(range(4)), mixture.get_batch([5, 11, 7, 9]) | {"sample": torch.arange(4)})
    assert {name for name, _ in stream(selected.loader(4), 1)} == {"a", "b"}
