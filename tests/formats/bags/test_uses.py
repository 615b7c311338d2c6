"""Recordings in the samplers, views, audits and exports, none of which knows that it has a bag."""

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import dynexplore as dx
from dynexplore.cli import main
from tests.support.bags import SAMPLE_TOPICS, SAMPLES

CAMERA = "observation.images.top"
STALE = range(47, 64)  # Of pick_2.


@pytest.fixture(scope="module")
def data():
    return dx.open_dataset(SAMPLES, dt=1 / 30, topics=SAMPLE_TOPICS)


SAMPLERS = {
    "samples": lambda data: dx.Samples(
        data, {CAMERA: dx.Take(CAMERA, [-1, 0], size=(24, 32)), "action": range(8)}
    ),
    "windows": lambda data: dx.DynamicsWindowDataset(data, "train", 4),
    "lerobot": lambda data: dx.presets.lerobot(data, {"action": [0, 0.1]}),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_no_slot_of_a_sampler_holds_a_stale_step(data, name):
    sampler = SAMPLERS[name](data.select("pick_2"))
    plan = sampler.plan(np.arange(len(sampler)))
    held = {step for group in sampler.slot_offsets for step in plan.slots[group].steps.ravel().tolist()}
    assert held == set(range(119)) - set(STALE)
    assert not dx.explore(sampler).errors


def test_no_context_holds_a_stale_step(data):
    source = dx.TrajectorySource(data.select("pick_2"), obs=[CAMERA, "timestamp"], actions="action")
    batch = source.sample_context(256, dx.SequenceSpecCfg(2, 6), generator=torch.Generator().manual_seed(0))
    steps = (batch["obs", "timestamp"][batch["valid"]] * 30).round().int().unique().tolist()
    assert {STALE.start - 1, STALE.stop} <= set(steps) and not set(steps) & set(STALE)


def test_the_audit_finds_the_dropout_and_nothing_else(data):
    [finding] = dx.audit_dataset(data).findings
    assert finding.code == "stale" and "'pick_2': 17 steps from step 47" in finding.message
    assert dx.audit_dataset(data.exclude(steps={"pick_2": [(STALE.start, STALE.stop)]})).ok
    assert dx.quality(data)["frozen_frames"].tolist() == [0] * 4


@pytest.mark.parametrize("format", ["store", "lerobot"])
def test_an_export_leaves_out_the_steps_that_are_stale_in_its_fields(data, tmp_path, format):
    part = data.select("pick_2")
    out = dx.open_dataset(dx.convert(part, tmp_path / "all", format=format))
    assert out.lengths.tolist() == [STALE.start, 119 - STALE.stop]
    np.testing.assert_allclose(
        out.read(out.ids[1], "action"), part.read("pick_2", "action", STALE.stop), 1e-6
    )
    signals = dx.convert(part, tmp_path / "signals", format=format, fields=["action", "observation.state"])
    assert (signals.trajectories, signals.steps) == (1, 119)


def boxes(figure, label):
    ax = figure.axes[0]
    words = [text.get_text() for text in ax.get_legend().get_texts()]
    return [tuple(path.get_extents().extents) for path in ax.collections[words.index(label)].get_paths()]


def test_the_figure_shades_a_dropout_in_its_topics_row_or_as_a_gap_in_time(data):
    assert boxes(dx.plots.messages(data, "pick_2"), "stale") == [(46.5, 2, 63.5, 3)]
    assert boxes(dx.plots.messages(SAMPLES, "pick_2"), "gap in time") == [(44, 0, 45, 4)]
    with pytest.raises(ValueError, match="has steps and no messages"):
        dx.plots.messages(SAMPLES.with_name("arm"), "0")


def test_info_lists_each_topic():
    printed = CliRunner().invoke(main, ["info", str(SAMPLES)]).output
    assert "the messages of /top/image_raw/compressed" in printed
    assert "/top/image_raw/compressed sensor_msgs/CompressedImage 462 30 0.635" in " ".join(printed.split())
