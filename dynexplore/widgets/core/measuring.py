"""The slow columns of the table of trajectories, measured in the background."""

import threading
from collections.abc import Callable, Mapping

import pandas as pd

from dynexplore.analysis.examination.budget import examined_bytes
from dynexplore.analysis.overlays import prediction_errors
from dynexplore.analysis.quality.table import quality
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.io import files

UNASKED_TRAJECTORIES = 2000
UNASKED_STEPS = 2_000_000
UNASKED_PICTURE_BYTES = 20 << 30  # Decoded, which takes one core about a minute.


class _Stopped(Exception):
    pass


class Measuring:
    """``quality`` and ``prediction_errors`` of a dataset. ``tell`` is called whenever a member has changed.

    Attributes:
        share: How much is done, or None before the start.
        table: The columns so far, indexed by ID.
    """

    def __init__(self, data: TrajectorySet, overlay: Mapping[str, str], tell: Callable[[], None]) -> None:
        self.data, self._overlay, self._tell = data, overlay, tell
        self._has_quality = bool(
            data.fields_of("action") or data.fields_of("state") or data.fields_of("picture")
        )
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="dynexplore-measure", daemon=True)
        self.is_possible = len(data) > 0 and (self._has_quality or bool(overlay))
        self.share: float | None = None
        self.table: pd.DataFrame | None = None
        self.failure: Exception | None = None

    def start(self) -> None:
        if self.share is None and self.is_possible:
            self.share = 0
            self._thread.start()

    def start_if_small(self) -> None:
        """For when the dataset is first displayed. A large or remote one waits to be asked."""
        is_small = len(self.data) <= UNASKED_TRAJECTORIES and self.data.lengths.sum() <= UNASKED_STEPS
        if (
            is_small
            and examined_bytes(self.data) <= UNASKED_PICTURE_BYTES
            and not files.is_remote(self.data.path)
        ):
            self.start()

    def wait(self) -> None:
        if self._thread.is_alive():
            self._thread.join()

    def stop(self) -> None:
        self._stopping.set()
        self.wait()

    def table_for(self, data: TrajectorySet) -> pd.DataFrame | None:
        """``table``, with the errors of each trajectory whose excluded steps have changed measured again."""
        now, then, table = data.decisions.cuts, self.data.decisions.cuts, self.table
        if table is None or "worst_step" not in table:
            return table
        if recut := [id for id in {*now, *then} if now.get(id) != then.get(id) and id in table.index]:
            errors, table = prediction_errors(data.select(recut), self._overlay, progress=False), table.copy()
            table.loc[errors.index, errors.columns] = errors
        return table

    def _run(self) -> None:
        try:
            if self._overlay:
                self.table = prediction_errors(self.data, self._overlay, progress=lambda _: self._advance(0))
                self._tell()
            if self._has_quality:
                self.table = pd.concat(
                    [self.table, _in_words(quality(self.data, progress=self._advance))], axis=1
                )
        except _Stopped:
            return
        except Exception as error:
            self.failure = error
        self.share = 1
        self._tell()

    def _advance(self, share: float) -> None:
        if self._stopping.is_set():
            raise _Stopped
        if (share := min(share // 0.05 * 0.05, 0.99)) != self.share:
            self.share = share
            self._tell()


def _in_words(table: pd.DataFrame) -> pd.DataFrame:
    """Cells that list names become text, which can be sorted and searched."""
    lists = [name for name in table if isinstance(table[name].iloc[0], tuple | list)]
    return table.assign(**{str(name): table[name].map(", ".join) for name in lists})
