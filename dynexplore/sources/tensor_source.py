"""TensorDataSource: contexts from episodes in memory."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from tensordict import TensorDictBase

from dynexplore._base.jsontext import Json
from dynexplore._base.wording import count
from dynexplore.data.trajectories import TrajectorySet
from dynexplore.sources.flags import run_number
from dynexplore.sources.resident import ResidentEpisodes, as_trajectories, check_leaves, flags_of, leaves_of
from dynexplore.sources.schema import check_against
from dynexplore.sources.source import ContextSource


@dataclass(frozen=True)
class _Revision:
    """The data as it was when last validated.

    ``marks`` has each tensor's ``id`` and version. ``episodes`` keeps the tensors alive, so no ``id`` is reused.
    """

    marks: list[object]
    episodes: ResidentEpisodes
    schema: Json
    metadata: Json

    @cached_property
    def trajectories(self) -> TrajectorySet:
        return as_trajectories(self.episodes, self.schema, self.metadata)

    @cached_property
    def digest(self) -> str:
        return self.episodes.digest()


class TensorDataSource(ContextSource):
    """Contexts from a CPU TensorDict with batch axes ``[episode, time]``.

    It needs ``obs`` (a tensor or nested), ``actions`` and ``valid``. ``continuity_id``, ``segment_id``,
    ``segment_accepted`` and ``generations`` shape the masks, and other keys pass through.

    Args:
        schema: What the data means; see ``validate_data_schema``.
        source_id: Names the data in ``frame_ids`` and in checkpoints.
        copy_data: Keep a copy. If false, the caller's later edits are the source's too.
        metadata: JSON. ``metadata["language"]`` holds the texts for ``resolve_language``.

    Attributes:
        data: The TensorDict. A replaced tensor or an in-place torch edit is noticed, and validated again.
    """

    def __init__(
        self,
        data: TensorDictBase,
        *,
        schema: Mapping[str, Any],
        source_id: str,
        copy_data: bool = True,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(schema, source_id, metadata)
        _check_container(data)
        with torch.inference_mode(False), torch.no_grad():  # An inference tensor would hide its edits.
            self.data = data.to_tensordict() if copy_data else data
        self._revision: _Revision | None = None
        # This is refused only now. If a later edit leaves no valid step, sampling raises DataUnavailableError.
        if not self.step_flags.ends.any():
            raise ValueError("valid must be true somewhere; no row has a valid step.")

    def __repr__(self) -> str:
        episodes, steps = self.data.batch_size
        return f"<TensorDataSource {self.source_id!r}: {count(episodes, 'episode')} of up to {count(steps, 'step')}>"

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_revision": None}

    def refresh(self) -> None:
        """Validate again after an edit that torch cannot see, such as one through NumPy."""
        self._revision = None
        self._current()

    def episodes(self) -> ResidentEpisodes:
        return self._current().episodes

    @property
    def trajectories(self) -> TrajectorySet:
        return self._current().trajectories

    def _data_digest(self) -> str:
        return self._current().digest

    def _current(self) -> _Revision:
        _check_container(self.data)
        leaves = leaves_of(self.data)
        marks: list[object] = [(key, id(leaf), *_edits(leaf)) for key, leaf in leaves.items()]
        revision = self._revision
        if revision is None or revision.marks != marks:
            check_leaves(leaves)
            check_against(
                self._schema, {key: (tuple(leaf.shape[2:]), leaf.dtype) for key, leaf in leaves.items()}
            )
            episodes = ResidentEpisodes(leaves, flags_of(leaves, run_number(self.source_id)))
            revision = self._revision = _Revision(marks, episodes, self._schema, self.metadata)
        return revision


def _edits(leaf: Any) -> tuple[int, ...]:
    """What changes when a tensor is edited in place or moved, as ``share_memory_`` moves it."""
    if not isinstance(leaf, torch.Tensor) or leaf.layout != torch.strided:
        return ()
    return leaf.data_ptr(), 0 if leaf.is_inference() else leaf._version


def _check_container(data: object) -> None:
    if not isinstance(data, TensorDictBase):
        raise ValueError(f"data must be a TensorDict; got {type(data).__name__}.")
    if len(data.batch_size) != 2 or 0 in data.batch_size:
        raise ValueError(f"data needs nonempty batch axes [episode, time]; it has {list(data.batch_size)}.")
