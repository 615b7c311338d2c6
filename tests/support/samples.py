"""Datasets with breaks whose values count, and a slow, obvious account of their samples."""

import itertools

import numpy as np
from hypothesis import strategies as st

import dynexplore as dx
from tests.support.data import counting

DT = 0.1


@st.composite
def broken_trajectories(draw):
    """Each trajectory's flags, as lists. Any of the three kinds of break may be present."""
    kinds = draw(st.sets(st.sampled_from(["valid", "continuity_id", "timestamp"])))
    trajectories = []
    for length in draw(st.lists(st.integers(1, 12), min_size=1, max_size=4)):

        def column(choices, length=length):
            return draw(st.lists(st.sampled_from(choices), min_size=length, max_size=length))

        flags = {
            "valid": column([True, True, True, False]),
            "continuity_id": column([0, 0, 0, 0, 0, 1, -1]),
            "timestamp": np.cumsum(column([DT, DT, DT, 1.4 * DT, 3 * DT])).tolist(),
        }
        trajectories.append({"length": length} | {kind: flags[kind] for kind in kinds})
    if "timestamp" in kinds:
        ticks = [np.diff(flags["timestamp"]).tolist() for flags in trajectories]
        every = [tick for own in ticks for tick in own]
        common = np.median(every) if len(every) >= 8 else DT
        for flags, own in zip(trajectories, ticks, strict=True):
            flags["period"] = np.median(own) if len(own) >= 8 else common if common > 1.5 * DT else DT
    return trajectories


def write_broken(root, trajectories, *, with_states=True, **options):
    with dx.DynamicsShardWriter(root, {"dt": DT}, 2, **options) as writer:
        for number, flags in enumerate(trajectories):
            states, transitions = counting(number, flags["length"])
            transitions |= {
                kind: values for kind, values in flags.items() if kind not in ("length", "period")
            }
            writer.add_trajectory(f"e{number}", states if with_states else {}, transitions, split="train")
    return root


def is_usable(flags, step):
    return flags.get("valid", {step: True})[step] and flags.get("continuity_id", {step: 0})[step] >= 0


def slow_runs(flags):
    """The steps of each run, found one step at a time."""
    runs = []
    for step in range(flags["length"]):
        if not is_usable(flags, step):
            continue
        joins = bool(runs) and runs[-1][-1] == step - 1
        if joins and "continuity_id" in flags:
            joins = flags["continuity_id"][step] == flags["continuity_id"][step - 1]
        if joins and "timestamp" in flags:
            joins = flags["timestamp"][step] - flags["timestamp"][step - 1] <= 1.5 * flags["period"]
        if joins:
            runs[-1].append(step)
        else:
            runs.append([step])
    return runs


def slow_reason(flags, step, inside):
    """Why the run that ends at ``inside`` does not go on to ``step``, beside it."""
    if step < 0:
        return "before_start"
    if not any(flags.get("valid", [True] * flags["length"])[step:]):
        return "after_end"
    if not flags.get("valid", {step: True})[step]:
        return "invalid_frame"
    ids = flags.get("continuity_id", [0] * flags["length"])
    return "time_gap" if ids[step] == ids[inside] else "continuity_break"


def slow_samples(trajectories, takes, margin):
    """Every item, with a ``(step, reason)`` for each slot of each key. ``takes`` has (field, offsets, pad)."""
    indices = itertools.count()
    for number, flags in enumerate(trajectories):
        states, transitions = counting(number, flags["length"])
        for run in slow_runs(flags):
            for anchor in run[margin[0] : max(0, len(run) - margin[1])]:
                item, slots = (
                    {"trajectory_id": f"e{number}", "step": anchor, "sample": next(indices), "mask": {}},
                    {},
                )
                for key, (field, offsets, pad) in takes.items():
                    rows = (states | transitions)[field]
                    real = run + [run[-1] + 1] * (field in states and run[-1] == flags["length"] - 1)
                    values, mask, slots[key] = [], [], []
                    for step in anchor + np.atleast_1d(offsets):
                        nearest = min(real, key=lambda row, step=step: abs(row - step))
                        holds_a_row = step in real or pad == "edge"
                        values.append(rows[nearest] if holds_a_row else np.full_like(rows[0], pad))
                        mask.append(step in real)
                        edge = (run[0] - 1, run[0]) if step < run[0] else (run[-1] + 1, run[-1])
                        slots[key].append((nearest, "real" if step in real else slow_reason(flags, *edge)))
                    which = 0 if isinstance(offsets, int) else slice(None)
                    item[key], item["mask"][key] = (
                        np.array(np.array(values)[which]),
                        np.array(np.array(mask)[which]),
                    )
                yield item, slots
