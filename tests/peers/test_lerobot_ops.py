"""Relative actions against LeRobot's own."""

import numpy as np
import torch
from lerobot.processor.relative_action_processor import (
    RelativeActionsProcessorStep,
    to_absolute_actions,
    to_relative_actions,
)

import dynexplore as dx

NAMES = ["shoulder_pan.pos", "shoulder_lift.pos", "Gripper.pos", "wrist_roll.pos"]


def test_relative_actions_and_their_inverse_equal_lerobots(tmp_path):
    action, state = np.random.default_rng(0).normal(size=(2, 30, 4)).astype("f4")
    with dx.DynamicsShardWriter(tmp_path, {"channel_names": {"action": NAMES, "state": NAMES}}) as writer:
        writer.add_trajectory("0", {}, {"action": action, "state": state}, split="train")
    relative = dx.Take("action", range(8), ops=[dx.ops.Relative("state", keep=["gripper"])])
    samples = dx.Samples(tmp_path, {"relative": relative, "action": range(8), "state": 0})
    batch = samples.get_batch(range(30))
    mask = RelativeActionsProcessorStep(True, exclude_joints=["gripper"], action_names=NAMES)._build_mask(4)
    assert torch.equal(batch["relative"], to_relative_actions(batch["action"], batch["state"], mask))
    back = samples.normalizer.invert("relative", batch["relative"], anchor={"state": batch["state"]})
    assert torch.equal(back, to_absolute_actions(batch["relative"], batch["state"], mask))
