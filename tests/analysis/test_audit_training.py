"""Audits of a user's own batches and loss."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensordict import TensorDict
from torch.nn import functional
from torchrl.data import LazyTensorStorage, ReplayBuffer, SliceSampler

import dynexplore as dx
from tests.support.contexts import seeded
from tests.support.data import HOPPER, REPOSITORY
from tests.support.page import text_of

DATA = dx.open_dataset(HOPPER)
A, B, *_ = DATA.select(split="train").ids
HELD_OUT = DATA.select(split="test").ids[0]


def rows(id, *steps):
    return DATA.read(id, "q")[list(steps)]


def audit(sample, mask=None, **options):
    """A good sample, and then the one under test."""
    values = np.stack([rows(B, *range(3, 9)), sample]).astype("f4")
    real = np.array([[1] * 6, mask or [1] * 6], bool)
    return dx.audit_batch(values, DATA, field="q", mask=real, **options)


@pytest.mark.parametrize(
    ("sample", "mask", "expected"),
    [
        (np.r_[rows(A, -3, -2, -1), rows(B, 0, 1, 2)], None, ("crosses_episode", (3, 4, 5), A, B)),
        (np.r_[rows(A, -3, -2, -1), rows(B, 0, 1, 2)], [1, 1, 1, 0, 0, 0], None),
        (rows(A, 4, 5, 6, 9, 10, 11), None, ("skips_steps", (3,), A, A)),
        (rows(A, 4, 5, 5, 6, 7, 8), None, ("skips_steps", (2,), A, A)),
        (rows(A, 0, 3, 6, 9, 12, 15), None, None),
        (rows(A, 7, 8, 9, 9, 9, 9), [1, 1, 1, 1, 0, 0], ("padding_marked_real", (3,), A, None)),
        (np.r_[np.zeros((2, 6)), rows(A, 0, 1, 2, 3)], None, ("padding_marked_real", (0, 1), A, None)),
        (rows(A, 0, 0, 0, 1, 2, 2), [0, 0, 1, 1, 1, 0], None),
        (rows(A, 7, 8, 9, 10, 10, 10), [1, 1, 0, 0, 0, 0], ("real_marked_padding", (2, 3), A, None)),
        (rows(HELD_OUT, *range(6)), None, ("wrong_split", (0, 1, 2, 3, 4, 5), HELD_OUT, None)),
        (rows(A, *range(6)) * np.array([1, 1, 1, 1, 1.001, 1])[:, None], None, ("not_found", (4,), A, None)),
    ],
)
def test_each_fault_is_found_at_its_slots_and_near_misses_are_clean(sample, mask, expected):
    report = audit(sample, mask)
    assert [(f.code, f.slots, f.trajectory, f.other) for f in report.findings] == [expected] * bool(expected)
    assert all(f.sample == 1 for f in report.findings) and report.slots.loc[0, "step"].tolist() == list(
        range(3, 9)
    )


@pytest.mark.parametrize(
    ("field", "kind"), [("q", "states"), ("action", "transitions"), ("terminated", "transitions")]
)
def test_our_windows_pass_and_their_inverted_mask_is_one_finding(device, field, kind):
    windows = dx.DynamicsWindowDataset(DATA, "train", 24, include_prefix=True)
    windows.enable_device_cache(device, 10**7)
    batch = next(iter(windows.loader(128)))
    values, mask = batch[kind][field], batch["valid_mask"]
    assert dx.audit_batch(values, DATA, field=field, mask=mask).ok
    assert dx.audit_batch(values, DATA, field=field, mask=~mask, mask_means="padding").ok
    if field != "terminated":
        assert [f.code for f in dx.audit_batch(values, DATA, field=field, mask=~mask).findings] == [
            "mask_inverted"
        ]


def test_our_contexts_pass_with_the_right_origins():
    faulty = dx.open_dataset(REPOSITORY / "data_samples/faulty")
    source = dx.TrajectorySource(faulty, obs="q", actions="action")
    batch = source.sample_context(256, dx.SequenceSpecCfg(4, 12, "segment"), generator=seeded())
    assert dx.audit_batch(batch["obs"], faulty, field="q", mask=batch["valid"]).ok
    report = dx.audit_batch(batch["actions"], faulty, field="action", mask=batch["valid"])
    assert (
        report.ok
        and report.slots["step"].fillna(-1).tolist() == batch["frame_ids"][..., 2].flatten().tolist()
    )


def test_torchrls_slices_pass():
    train = DATA.select(split="train")
    flat = {
        "action": np.concatenate([train.read(id, "action") for id in train.ids]),
        "episode": np.repeat(train.rows, train.lengths),
    }
    size = int(train.lengths.sum())
    buffer = ReplayBuffer(
        storage=LazyTensorStorage(size),
        sampler=SliceSampler(slice_len=16, traj_key="episode"),
        batch_size=1024,
        generator=seeded(),
    )
    buffer.extend(TensorDict(flat, [size]))
    assert dx.audit_batch(buffer.sample()["action"].reshape(64, 16, 3), DATA, field="action").ok


@given(
    episodes=st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=9), min_size=1, max_size=4),
    history=st.integers(1, 4),
    horizon=st.integers(1, 5),
)
def test_right_batches_of_rows_that_repeat_and_hold_zeros_raise_no_alarm(
    tmp_path_factory, episodes, history, horizon
):
    root = tmp_path_factory.mktemp("s")
    with dx.DynamicsShardWriter(root, {"dt": 1}) as writer:
        for number, steps in enumerate(episodes * 2):
            writer.add_trajectory(
                str(number), {}, {"u": steps}, split="test" if number < len(episodes) else "train"
            )
    windows = dx.DynamicsWindowDataset(root, "train", horizon, include_prefix=True)
    batch = windows.get_batch(range(len(windows)))
    assert dx.audit_batch(batch["transitions"]["u"], root, field="u", mask=batch["valid_mask"]).findings == ()
    batch = dx.TrajectorySource(root, obs="u", actions="u").sample_context(
        20, dx.SequenceSpecCfg(history, horizon), generator=seeded()
    )
    report = dx.audit_batch(batch["obs"], root, field="u", mask=batch["valid"])
    assert report.findings == () and "could not be decided" in " ".join(report.notes)


def test_an_audited_batch_opens_as_a_grid_of_origins():
    report = audit(np.r_[rows(A, -3, -2, -1), rows(B, 0, 1, 2)])
    last = DATA.length_of(A)
    assert [text.get_text() for text in dx.plots.batch_audit(report).axes[0].texts][2:5] == [
        str(last),
        "0",
        "1",
    ]
    assert dx.plots.batch_audit(report).axes[0].get_yticklabels()[0].get_text() == f"1: {A} → {B}"
    explorer = dx.explore(report)
    assert f"goes on with step 0 of '{B}'" in text_of(explorer)
    explorer.tab.open_place.click()
    assert (explorer.trajectory, explorer.step, explorer.errors) == (A, last, [])
    with pytest.raises(ValueError, match=r"rows of \(6,\)"):
        dx.audit_batch(np.zeros((2, 4, 5)), DATA, field="q")


def squared(prediction, target):
    return (prediction - target).square()


def leaky_gradient(p, t, m):
    return dx.masked_mean(squared(p, t), m) + (p.sum() - p.sum().detach())


LOSSES = {
    "masked_mean": (lambda p, t, m: dx.masked_mean(squared(p, t), m), []),
    "huber": (lambda p, t, m: dx.masked_mean(functional.huber_loss(p, t, reduction="none"), m), []),
    "epsilon": (lambda p, t, m: (squared(p, t).mean(-1) * m).sum() / (m.sum() + 1e-6), []),
    "per sample": (lambda p, t, m: (((p - t).abs().mean(-1) * m).sum(1) / m.sum(1).clamp(min=1)).mean(), []),
    "a sum": (lambda p, t, m: squared(p, t)[m].sum(), []),
    "noisy": (lambda p, t, m: dx.masked_mean(squared(p + 1e-4 * torch.randn_like(p), t), m), []),
    "cross entropy over all": (
        lambda p, t, m: (-(t * p.log_softmax(-1)).sum(-1) * m).mean(),
        ["padding_in_denominator"],
    ),
    "unmasked": (lambda p, t, m: squared(p, t).mean(), ["padding_affects_loss"]),
    "gradient": (leaky_gradient, ["padding_affects_loss"]),
    "inverted": (lambda p, t, m: dx.masked_mean(squared(p, t), ~m), ["mask_inverted"]),
    "mean over all": (lambda p, t, m: (squared(p, t) * m[..., None]).mean(), ["padding_in_denominator"]),
    "no channels": (
        lambda p, t, m: squared(p, t)[m].sum() / m.sum().clamp(min=1),
        ["padding_in_denominator"],
    ),
    "empty mean": (lambda p, t, m: squared(p, t)[m].mean(), ["nonfinite_when_all_masked"]),
}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("shape", [(1, 4, 2), (5, 7, 3)])
def test_losses(name, shape, device):
    loss, codes = LOSSES[name]
    before = torch.get_rng_state()
    assert [finding.code for finding in dx.audit_loss(loss, shape=shape, device=device).findings] == codes
    flipped = dx.audit_loss(lambda p, t, m: loss(p, t, ~m), shape=shape, mask_means="padding")
    assert [finding.code for finding in flipped.findings] == codes and torch.equal(
        torch.get_rng_state(), before
    )


def test_losses_with_a_fixed_width_a_narrow_domain_or_one_samples_mask():
    assert dx.audit_loss(
        lambda p, t, m: squared(p, t)[m].sum() / (m.sum() * 7).clamp(min=1), shape=(4, 8, 7)
    ).ok
    entropy = dx.audit_loss(
        lambda p, t, m: dx.masked_mean(functional.binary_cross_entropy(p, t, reduction="none"), m),
        shape=(4, 8, 7),
    )
    assert entropy.ok and "NaN in the padding" in entropy.notes[0]
    shared = dx.audit_loss(lambda p, t, m: dx.masked_mean(squared(p, t), m[:1].expand_as(m)), shape=(4, 8, 7))
    assert [finding.code for finding in shared.findings] == ["padding_affects_loss"]


def test_the_two_common_faults_are_reported_with_their_numbers():
    said = [
        dx.audit_loss(LOSSES[name][0], shape=(1, 4, 2)).findings[0].message
        for name in ("mean over all", "no channels")
    ]
    assert "is 0.25 with padding and 1 without" in said[0] and "is 2, not 1" in said[1]


def test_masked_mean_is_safe_with_nan_and_with_an_empty_mask(device):
    values = torch.tensor([[[1.0, 3], [torch.nan, torch.inf]]], device=device, requires_grad=True)
    mask = torch.tensor([[True, False]], device=device)
    mean = dx.masked_mean(values, mask)
    assert mean.item() == 2 and torch.autograd.grad(mean, values)[0].flatten().tolist() == [0.5, 0.5, 0, 0]
    assert dx.masked_mean(values, mask & False).item() == 0
    assert dx.masked_mean(torch.full((400, 400), 2.0).half(), torch.ones(400, dtype=torch.bool)).item() == 2
    with pytest.raises(ValueError, match="leading axes"):
        dx.masked_mean(values, mask.T)


@pytest.mark.parametrize("offsets", [(0, 1, 2, 3), (0, 2, 4, 6), (-3, 0), (-5, 0, 5, 10)])
def test_a_strided_loader_that_clamps_at_the_edges_is_clean_unless_it_masks_a_real_step(offsets):
    actions = DATA.read(A, "action")
    steps = np.arange(len(actions))[:, None] + offsets
    values, padding = actions[steps.clip(0, len(actions) - 1)], (steps < 0) | (steps >= len(actions))
    report = dx.audit_batch(values, DATA, field="action", mask=padding, mask_means="padding")
    assert report.ok and not report.notes
    early = padding | (steps == len(actions) - 1) & (np.array(offsets) > 0)
    faults = dx.audit_batch(values, DATA, field="action", mask=early, mask_means="padding").findings
    assert [(f.code, f.sample) for f in faults] == [
        ("real_marked_padding", sample) for sample in np.flatnonzero((early != padding).any(axis=1))
    ]


def test_uneven_offsets_over_rows_that_recur_elsewhere_cross_no_episode(outside_data):
    data = dx.open_dataset(outside_data / "real/zarr/pusht")
    for id in ("0", "4", "6"):
        actions = data.read(id, "action")
        steps = np.arange(len(actions))[:, None] + [-10, -5, -2, 0]
        report = dx.audit_batch(actions[steps.clip(0)], data, field="action", mask=steps >= 0, split=None)
        codes = {finding.code for finding in report.findings}
        assert "skips_steps" in codes and not codes & {"crosses_episode", "real_marked_padding"}


def test_a_batch_that_shows_no_stride_is_not_blamed_for_its_clamped_edge():
    assert dx.audit_batch(rows(A, -2, -1)[None], DATA, field="q", mask=[[True, False]]).ok


def test_a_wrong_split_says_when_the_splits_are_not_the_datasets_own():
    data = DATA.resplit(3)
    values = rows(data.select(split="test").ids[0], 0, 1, 2)[None]
    assert "assigned here with seed 3" in repr(dx.audit_batch(values, data, field="q"))
    assert "assigned here" not in repr(audit(rows(HELD_OUT, *range(6))))


@pytest.mark.parametrize("stride", [1, 2, 3])
def test_discrete_actions_fit_many_places_and_are_read_at_the_one_that_suits_their_mask(tmp_path, stride):
    actions = np.random.default_rng(0).integers(4, size=(20, 50))
    with dx.DynamicsShardWriter(tmp_path, {}) as writer:
        for number, own in enumerate(actions):
            writer.add_trajectory(str(number), {}, {"u": own}, split="train")
    steps = np.arange(50)[:, None] + stride * np.arange(-1, 7)
    values, real = actions[:8, steps.clip(0, 49)].reshape(-1, 8), np.tile((steps >= 0) & (steps < 50), (8, 1))
    assert dx.audit_batch(values, tmp_path, field="u", mask=real).ok


def by_hand(prediction, target, slots, channels):
    real = slots[..., None] & channels[:, None]
    return (prediction - target).square().where(real, 0).sum() / real.sum().clamp(min=1)


@pytest.mark.parametrize(
    ("loss", "codes"),
    [
        (by_hand, []),
        (lambda p, t, mask, channel_mask=None: dx.masked_mean((p - t).square(), mask, channel_mask), []),
        (lambda p, t, slots, channels: dx.masked_mean((p - t).square(), slots), ["padding_affects_loss"]),
        (lambda p, t, slots, channels: by_hand(p, t, slots | True, channels), ["padding_affects_loss"]),
        (
            lambda p, t, slots, channels: dx.masked_mean((p - t).square() * channels[:, None], slots),
            ["padding_in_denominator"],
        ),
    ],
)
def test_a_loss_must_apply_both_masks_of_a_mixture(loss, codes):
    assert [finding.code for finding in dx.audit_loss(loss, shape=(6, 5, 4)).findings] == codes
