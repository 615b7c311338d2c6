"""Gaps in time are judged by each trajectory's own usual step."""

import numpy as np
import pytest

import dynexplore as dx

STEPS = 40


def recorded(*rates, dt=1 / 30):
    """An episode at each rate, with jitter, and with two frames dropped before step 20."""
    rng, episodes = np.random.default_rng(0), []
    for rate in rates:
        ticks = rng.uniform(0.9, 1.1, STEPS) + 2 * (np.arange(STEPS) == 20)
        values = {name: rng.random((STEPS, 2)) for name in ("action", "observation.state")}
        episodes.append(values | {"timestamp": ticks.cumsum() / rate})
    return dx.from_episodes(episodes, dt=dt)


@pytest.mark.parametrize("dt", [1 / 30, None])
def test_samples_sources_and_the_export_break_only_at_the_dropped_frames(tmp_path, dt):
    data = recorded(19, 30, 100, 30, dt=dt)
    samples = dx.Samples(data, {"action": [1]})
    batch = samples.get_batch(range(len(samples)))
    assert batch["step"][~batch["mask"]["action"][:, 0]].tolist() == [19, 39] * 4
    source = dx.TrajectorySource(data, obs="observation.state", actions="action", step_dt=1 / 30)
    for episode in range(4):
        assert source.peek_context(episode, 17, dx.SequenceSpecCfg(1, 4))["valid"].sum() == 3
    conversion = dx.convert(data, tmp_path / "out", format="lerobot", dt=1 / 30)
    assert dx.open_dataset(conversion).lengths.tolist() == [20] * 8
    assert "in 2 trajectories, and is written at 30 Hz" in repr(conversion)


@pytest.mark.parametrize(("rates", "offenders"), [((19, 19, 19), ()), ((30, 19, 30), ("1",))])
def test_the_audit_reports_the_measured_rate_and_only_real_gaps(rates, offenders):
    data = recorded(*rates)
    rate, *gaps = dx.audit_dataset(data).findings
    assert (rate.code, rate.offenders) == ("wrong_rate", offenders) and "declares 30 Hz" in rate.message
    slowest = max(np.median(np.diff(data.read(id, "timestamp"))) for id in data.ids)
    assert f"run at {1 / slowest:.3g}" in rate.message
    assert [(gap.code, gap.steps) for gap in gaps] == [("time_gap", (19, 20))] * 3
    assert len(dx.TrajectorySource(data, obs="action", actions="action").trajectories) == 3


def test_timestamps_in_another_unit_tell_no_rate():
    assert {finding.code for finding in dx.audit_dataset(recorded(0.03, 0.03)).findings} == {"time_gap"}
