"""The readers through which decisions act on the data, so that whatever reads a set obeys them."""

from dynexplore.data.decisions.record import Decisions
from dynexplore.data.decisions.scores import ScoredReader, unscored
from dynexplore.data.decisions.shifts import ShiftedReader
from dynexplore.data.reader import Reader


def decided(reader: Reader, decisions: Decisions) -> Reader:
    """``reader`` with these shifts and scores and no others. A layer that is right already is kept."""
    base = unscored(reader)
    if not (isinstance(base, ShiftedReader) and base.shifts is decisions.shifts):
        base = ShiftedReader(undecided(base), decisions.shifts) if decisions.shifts else undecided(base)
    if isinstance(reader, ScoredReader) and reader.scores is decisions.scores and reader.base is base:
        return reader
    return ScoredReader(base, decisions.scores) if decisions.scores else base


def undecided(reader: Reader) -> Reader:
    """The reader under the shifts and scores. It still has any fields that were attached in memory."""
    return undecided(reader.base) if isinstance(reader, ScoredReader | ShiftedReader) else reader
