"""``audit_batch``: is a batch from the user's own loader what its mask says it is?"""

import statistics
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dynexplore._base import arguments
from dynexplore._base.arrays import as_array
from dynexplore._base.wording import count, some
from dynexplore.analysis.audits.hashing import Hashes, hash_rows
from dynexplore.analysis.audits.locating import PADDING, UNKNOWN, Origins, RowIndex
from dynexplore.analysis.audits.report import AuditReport, Finding
from dynexplore.data.catalog import Field, extra_rows
from dynexplore.data.splits import SPLITS
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.datasets.opening import DatasetLike, open_dataset

MASK_CODES = ("padding_marked_real", "real_marked_padding")


@dataclass(frozen=True, repr=False, eq=False)
class BatchAudit(AuditReport):
    """A report that also says where every slot came from. ``dx.explore`` opens it.

    Attributes:
        slots: A row per ``sample`` and ``slot``: ``trajectory``, ``step``, ``marked_real``, what it ``holds``
            (``real``, ``padding`` or ``unknown``), and the code of its ``fault``, if any.
    """

    _: KW_ONLY
    slots: pd.DataFrame
    data: TrajectorySet
    field: str


def audit_batch(
    values: Any,
    data: DatasetLike,
    *,
    field: str,
    mask: Any = None,
    mask_means: str = "real",
    split: str | None = "train",
) -> BatchAudit:
    """Find each slot's source row by content, and compare that with the mask and the split.

    The codes are ``crosses_episode``, ``skips_steps``, ``padding_marked_real``, ``real_marked_padding``,
    ``mask_inverted``, ``wrong_split`` and ``not_found``. Edge repeats and zeros count as padding.

    Args:
        values: ``[B, W, ...]`` of ``field``, before normalisation. A cast to float32 does no harm.
        mask: ``[B, W]``. For a state it may be ``[B, W - 1]``, one entry per step. By default all is real.
        mask_means: ``"real"`` or ``"padding"``: what a true entry stands for.
        split: The split that the batch should come from, or None for any.
    """
    data = open_dataset(data)
    arguments.one_of("mask_means", mask_means, ("real", "padding"))
    arguments.one_of("split", split, (*SPLITS, None))
    field = data.full_name(field)
    hashes = _hashes(as_array(values), field, data.fields[field])
    checker = _BatchChecker(data, field, split)
    marked = _marked(mask, mask_means == "real", hashes.shape, field)
    origins, findings = checker.run(hashes, marked)
    if mask is not None and (faults := sum(finding.code in MASK_CODES for finding in findings)):
        flipped = _marked(mask, mask_means != "real", hashes.shape, field)
        other_origins, other_findings = checker.run(hashes, flipped)
        # The mask is taken to be inverted if reading it the other way ends most of its faults.
        if 4 * sum(finding.code in MASK_CODES for finding in other_findings) < faults:
            meaning = "padding" if mask_means == "real" else "real slots"
            inverted = Finding(
                "mask_inverted", f"The mask is true for {meaning}, but mask_means is {mask_means!r}."
            )
            origins = other_origins
            findings = [inverted, *other_findings]
            marked = flipped
    rows, notes = np.stack([origin.rows for origin in origins]), []
    if ambiguous := sum(origin.ambiguous for origin in origins):
        notes.append(
            f"{count(ambiguous, 'sample')} fit several places, so the source and split could not be decided."
        )
    if hidden := int(np.count_nonzero((rows == UNKNOWN) & ~marked)):
        notes.append(
            f"{count(hidden, 'masked slot')} hold neither zeros nor repeats. The model must ignore them."
        )
    if data.split_seed is not None and any(finding.code == "wrong_split" for finding in findings):
        notes.append(
            f"The splits were assigned here with seed {data.split_seed}; they are not stored in the dataset. If "
            "your loader has splits of its own, pass split=None, and as data a select() of those that it should use."
        )
    subject = f"a batch of {len(hashes):,} × {hashes.shape[1]:,} from {field}"
    return BatchAudit(
        subject,
        tuple(findings),
        tuple(notes),
        slots=checker.table(rows, marked, findings),
        data=data,
        field=field,
    )


def _hashes(values: NDArray[Any], name: str, field: Field) -> Hashes:
    is_misshapen = field.is_image and values.ndim == 5 and values.shape[2:] != field.shape
    if is_misshapen and values.shape[3:] == field.shape[:2]:  # The loader has put the colours first.
        values = np.moveaxis(values, 2, 4)
    if (
        values.ndim < 2
        or not values.size
        or values[0, 0].size != field.channels
        or values.dtype.kind not in "biuf"
    ):
        raise ValueError(
            f"values must be numbers [B, W, ...] with rows of {field.shape}, like {name}; got {values.shape}."
        )
    return np.stack([hash_rows(sample.reshape(len(sample), -1)) for sample in values])


def _marked(mask: Any, true_is_real: bool, shape: tuple[int, ...], field: str) -> NDArray[np.bool_]:
    """``[B, W]``: the slots that the mask says are real."""
    if mask is None:
        return np.ones(shape, bool)
    given = as_array(mask)
    given = given[..., 0] if given.shape[2:] == (1,) else given
    if not np.isin(given, (0, 1)).all():
        raise ValueError("mask must hold only true and false, or 1 and 0.")
    marked: NDArray[np.bool_] = (given != 0) == true_is_real
    samples, slots = shape
    if extra_rows(field) and marked.shape == (samples, slots - 1):  # A real step has a state on either side.
        marked = np.pad(marked, ((0, 0), (1, 0))) | np.pad(marked, ((0, 0), (0, 1)))
    if marked.shape != shape:
        raise ValueError(f"mask is {given.shape}, but values has {shape[0]} samples of {shape[1]} slots.")
    return marked


class _BatchChecker:
    """Finds where each sample of a batch came from, and what is wrong with it."""

    def __init__(self, data: TrajectorySet, field: str, split: str | None) -> None:
        self._data, self._field, self._split = data, field, split
        self._index = RowIndex(data, field, split)

    def run(self, hashes: Hashes, marked: NDArray[np.bool_]) -> tuple[list[Origins], list[Finding]]:
        origins = [self._index.explain(*sample) for sample in zip(hashes, marked, strict=True)]
        # A sample with one real slot shows no stride, so it is read again with that of the others.
        strides = [
            origin.stride
            for origin, real in zip(origins, marked, strict=True)
            if real.sum() > 1 and not origin.ambiguous
        ]
        if usual := statistics.mode(strides or [None]):
            for n, origin in enumerate(origins):
                if origin.stride != usual or not marked[n].all():
                    origins[n] = self._index.explain(hashes[n], marked[n], usual)
        findings = [f for n, origin in enumerate(origins) for f in self._findings(n, origin.rows, marked[n])]
        return origins, findings

    def table(self, rows: NDArray[Any], marked: NDArray[np.bool_], findings: list[Finding]) -> pd.DataFrame:
        faults = np.full(rows.shape, "", object)
        for finding in reversed(findings):
            if finding.sample is not None:
                faults[finding.sample, list(finding.slots)] = finding.code
        places = [self._place(row) if row >= 0 else (None, None) for row in rows.flat]
        columns = {
            "trajectory": np.array([id for id, _ in places], object),
            "step": pd.array([step for _, step in places], "Int64"),
            "marked_real": marked.reshape(-1),
            "holds": np.select([rows >= 0, rows == PADDING], ["real", "padding"], "unknown").reshape(-1),
            "fault": faults.reshape(-1),
        }
        return pd.DataFrame(
            columns, pd.MultiIndex.from_product(list(map(range, rows.shape)), names=["sample", "slot"])
        )

    def _place(self, row: int) -> tuple[str, int]:
        episode = self._index.episodes[row]
        return self._data.ids[episode], int(row - self._index.starts[episode])

    def _findings(self, sample: int, rows: NDArray[Any], marked: NDArray[np.bool_]) -> Iterator[Finding]:
        index, located = self._index, np.flatnonzero(rows >= 0)
        real = located[marked[located]]

        def finding(code: str, slots: Any, text: str, pair: Any = ()) -> Finding:
            """``pair`` has the two slots on either side of a break, for a fault that is one."""
            candidates = pair if len(pair) else [*slots, *located]
            shown = [self._place(rows[slot]) for slot in candidates if rows[slot] >= 0]
            place: dict[str, Any] = {"trajectory": shown[0][0], "steps": (shown[0][1],) * 2} if shown else {}
            place |= {"other": shown[1][0], "other_steps": (shown[1][1],) * 2} if len(pair) else {}
            message = f"Sample {sample}, {'slots' if len(slots) > 1 else 'slot'} {some(slots, 6)}: {text}."
            return Finding(
                code, message, field=self._field, sample=sample, slots=tuple(map(int, slots)), **place
            )

        episodes = index.episodes[rows[real]]
        crossings = np.diff(episodes) != 0
        strides = np.diff(rows[real]) / np.diff(real)
        if crossings.any():
            pair = real[crossings.argmax() :][:2]
            (id, step), (other, other_step) = (self._place(rows[slot]) for slot in pair)
            text = f"after step {step} of {id!r} it goes on with step {other_step} of {other!r}"
            yield finding("crosses_episode", real[crossings.argmax() + 1 :], text, pair)
        forward = strides[~crossings & (strides > 0)]
        if (uneven := ~crossings & (strides != (forward.min() if len(forward) else 1))).any():
            pair = real[uneven.argmax() :][:2]
            (id, step), (_, other_step) = (self._place(rows[slot]) for slot in pair)
            yield finding(
                "skips_steps", real[1:][uneven], f"step {other_step} of {id!r} follows step {step}", pair
            )
        if len(slots := np.flatnonzero(marked & (rows == PADDING))):
            yield finding("padding_marked_real", slots, "zeros or a repeated edge, but counted as real")
        neighbour = rows[real[0] if len(real) else located[0]] if len(located) else 0
        lost = [
            s
            for s in located[~marked[located]]
            if index.episodes[rows[s]] == index.episodes[neighbour]
            and not index.may_be_masked(rows[s], neighbour)
        ]
        if lost:
            yield finding("real_marked_padding", lost, "real steps, but masked as padding")
        if len(slots := real[~index.wanted[episodes]]):
            id = self._place(rows[slots[0]])[0]
            yield finding(
                "wrong_split", slots, f"from {id!r}, which is in {self._data.split_of(id)}, not {self._split}"
            )
        if len(slots := np.flatnonzero(marked & (rows == UNKNOWN))):
            yield finding(
                "not_found",
                slots,
                f"in no row of {self._field}. Pass the values before normalising or augmenting",
            )
