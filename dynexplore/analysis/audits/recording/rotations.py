"""Rotations whose numbers leap within a trajectory, although the robot does not."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from dynexplore._base.wording import some
from dynexplore.analysis.audits.recording.groups import group_finding
from dynexplore.analysis.audits.report import Finding
from dynexplore.analysis.examination.examine import Examination
from dynexplore.analysis.examination.turns import Flip
from dynexplore.data.catalog import bare_name

NEAR_SEAM = 0.85  # An angle with this ``nearness`` hovers where it wraps, and does not go all the way round.
WORDS = {
    "quaternion": "changes its sign",
    "rotation vector": "leaps to its opposite",
    "angle": "jumps by a full turn",
}
ADVICE = (
    "A model sees a leap where the robot made none. Feed it a form that has none, as dx.ops.Rotation's '6d'."
)


def rotation_flips(exam: Examination, notes: list[str]) -> Iterator[Finding]:
    """An angle that goes all the way round must wrap somewhere, so that is a note unless it is an action.

    Any angle that wraps is also only a note in a field that is neither an action nor a state.
    """
    found: dict[tuple[str, str, tuple[int, ...]], dict[int, Flip]] = defaultdict(dict)
    for position, examined in enumerate(exam.trajectories):
        for name, flip in examined.flips:
            found[name, flip.form, flip.channels][position] = flip
    wrapping, others = [], []
    for name, form, channels in sorted(found, key=lambda key: -len(key[2])):
        field, flips = exam.data.fields[name], found.pop((name, form, channels), {})
        if form == "rotation vector":
            for channel in channels:  # Where it lies along one axis, it was taken for an angle.
                flips = found.pop((name, "angle", (channel,)), {}) | flips
        if not flips:
            continue
        ends = dict.fromkeys(map(field.label, (channels[0], channels[-1])))
        label = f"{bare_name(name)} {' to '.join(ends)}"
        if np.mean([flip.nearness for flip in flips.values()]) < NEAR_SEAM and field.role != "action":
            wrapping.append(label)
        elif name not in exam.motion.channels and form == "angle":
            others.append(label)
        else:
            example = max(flips, key=lambda p: flips[p].times)
            times = sum(flip.times for flip in flips.values())
            yield group_finding(
                exam.data,
                "rotation_flip",
                np.array(sorted(flips)),
                f"The {form} in {label} {WORDS[form]} {'once' if times == 1 else f'{times:,} times'}",
                example=example,
                steps=(flips[example].step, flips[example].step + 1),
                field=name,
                channels=channels,
                size=times,
                advice=ADVICE,
            )
    if labels := [*wrapping, *others]:
        notes.append(
            f"These angles wrap, and so jump by a full turn: {some(labels, 6)}. Their statistics mean little."
        )
