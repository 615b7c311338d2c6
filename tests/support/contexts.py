"""Sources whose values count, and a slow, obvious account of their contexts."""

import torch
from tensordict import TensorDict

import dynexplore as dx

SCHEMA = {"action": {"semantics": "torque", "step_dt": 0.02}}


def episodes(valid, **flags):
    """``obs`` is 100 * row + frame + 1, and NaN where a frame is not valid."""
    valid = torch.tensor(valid).bool()
    rows, steps = valid.shape
    obs = (100.0 * torch.arange(rows)[:, None] + torch.arange(steps) + 1)[..., None]
    extra = {
        key: torch.tensor(value, dtype=torch.bool if key == "segment_accepted" else None)
        for key, value in flags.items()
    }
    data = {
        "obs": obs.masked_fill(~valid[..., None], torch.nan),
        "actions": obs + 0.5,
        "valid": valid,
        **extra,
    }
    return TensorDict(data, [rows, steps])


def source_of(data, **options):
    return dx.TensorDataSource(data, **{"schema": SCHEMA, "source_id": "test", **options})


def stored(data, root, metadata=None):
    """The same episodes as a store, which cannot hold the NaNs."""
    with dx.DynamicsShardWriter(root, metadata or {"dt": 0.02}, 2) as writer:
        for row, episode in enumerate(data):
            writer.add_trajectory(
                str(row), {}, {**episode, "obs": episode["obs"].nan_to_num(7)}, split="train"
            )
    return root


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def slow_fault(flags, spec, frame, anchor):
    """Why ``frame`` cannot join the context of ``anchor``, or None. ``flags`` holds one row's lists."""
    segments = spec.sampling_mode == "segment"
    if frame < 0:
        return "before_start"
    if not any(flags["valid"][frame:]):
        return "after_end"
    if not flags["valid"][frame]:
        return "invalid_frame"
    if spec.generations and flags["generations"][frame] not in spec.generations:
        return "generation_filtered"
    if (ids := flags.get("continuity_id")) and (ids[frame] < 0 or ids[frame] != ids[anchor]):
        return "continuity_break"
    if segments and (
        flags["segment_id"][frame] < 0 or flags["segment_id"][frame] != flags["segment_id"][anchor]
    ):
        return "segment_boundary"
    if segments and "segment_accepted" in flags and not flags["segment_accepted"][frame]:
        return "segment_rejected"
    return None


def slow_context(flags, spec, anchor):
    """``(reason, blocked_at)`` for each slot, by walking outward from the anchor."""
    slots = {0: ("target", None)}
    for direction, reach, name in (
        (-1, spec.history_length, "history"),
        (1, spec.prediction_horizon, "target"),
    ):
        ended = None
        for distance in range(1, reach):
            frame = anchor + direction * distance
            if ended is None and (fault := slow_fault(flags, spec, frame, anchor)):
                ended = (fault, frame)
            slots[direction * distance] = ended or (name, None)
    return [slots[offset] for offset in sorted(slots)]
