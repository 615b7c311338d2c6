"""Telling whoever starts to train that some of the data is lost."""

import warnings
import weakref

from dynexplore._base.wording import count, sentences
from dynexplore.data.reader import Reader
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.errors import DataLossWarning

_warned: weakref.WeakSet[Reader] = weakref.WeakSet()


def warn_of_losses(data: TrajectorySet) -> None:
    """Once for each opened dataset, however many samples, windows and sources are made of it."""
    if data.reader not in _warned and (losses := data.losses):
        _warned.add(data.reader)
        said = f"{data.name} has lost data in {count(len(losses), 'place')}: {sentences(losses, 2)}"
        warnings.warn(f"{said} dx.audit_dataset lists it all.", DataLossWarning, stacklevel=3)
