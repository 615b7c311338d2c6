"""All the checks of a recording, in the order in which their findings are listed."""

from dynexplore.analysis.audits.recording.cameras import dead_cameras
from dynexplore.analysis.audits.recording.conventions import changed_channels
from dynexplore.analysis.audits.recording.delays import camera_delays
from dynexplore.analysis.audits.recording.mirrors import exchanged_pictures
from dynexplore.analysis.audits.recording.noisy_copies import noisy_copies
from dynexplore.analysis.audits.recording.repeats import repeated_steps
from dynexplore.analysis.audits.recording.responses import changed_responses, opposed_actions
from dynexplore.analysis.audits.recording.rotations import rotation_flips
from dynexplore.analysis.audits.recording.tasks import missing_tasks
from dynexplore.analysis.audits.report import Finding
from dynexplore.analysis.examination.columns import allowing_nan
from dynexplore.analysis.examination.examine import Examination


def recording_faults(exam: Examination, notes: list[str]) -> list[Finding]:
    """What is only suspected, or could not be decided, is added to ``notes``."""
    if not len(exam.data):
        return []
    with allowing_nan():
        channels = list(changed_channels(exam, notes))
        return [
            *dead_cameras(exam),
            *channels,
            *changed_responses(exam, channels),
            *exchanged_pictures(exam, notes),
            *camera_delays(exam, notes),
            *rotation_flips(exam, notes),
            *repeated_steps(exam),
            *opposed_actions(exam, notes),
            *missing_tasks(exam),
            *noisy_copies(exam),
        ]
