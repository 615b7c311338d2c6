"""OnlineDataSource: an engine behind the interface of every other source."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict

from dynexplore._base import jsontext
from dynexplore._base.jsontext import Json
from dynexplore.sources.iterable import restore_padding
from dynexplore.sources.resident import leaves_of
from dynexplore.sources.schema import check_against, checked_schema, semantics_of
from dynexplore.sources.spec import SequenceSpecCfg

_IDENTITY = ("ods_run_id", "ods_episode_id", "ods_frame_index")
_RENAMED = {
    "ods_generation": "generations",
    "ods_accepted_at_ns": "accepted_at_ns",
    "ods_published_at_monotonic_ns": "published_at_monotonic_ns",
}


def with_source_keys(batch: TensorDict) -> TensorDict:
    """An engine's batch, with its ``ods_`` keys turned into a source's. The tensors are not copied."""
    entries: dict[str, Any] = dict(batch.items())
    frame_ids = torch.from_numpy(np.stack([entries[key].numpy() for key in _IDENTITY], axis=-1))
    renamed = {new: entries[old] for old, new in _RENAMED.items() if old in entries}
    kept = {key: value for key, value in entries.items() if not key.startswith("ods_")}
    return TensorDict({**kept, **renamed, "frame_ids": frame_ids}, batch.batch_size)


class OnlineDataSource:
    """Adapts a started engine, which it does not own.

    Args:
        engine: Anything with ``run_id``, ``cfg``, ``sample_batch_with_context`` and ``resolve_language``.
        schema: Must agree with the ``action_semantics`` and ``action_contracts`` of the engine's ``cfg``.
        observation_transform: Applied to each batch's ``obs``. Its result must fit the schema, and is
            padded with zeros again.
    """

    def __init__(
        self,
        engine: Any,
        *,
        schema: Mapping[str, Any],
        observation_transform: Callable[[Any], Any] | None = None,
    ) -> None:
        self.engine, self.source_id = engine, str(engine.run_id)
        self._schema, self._transform = checked_schema(schema), observation_transform
        action = self._schema["action"]
        semantics = semantics_of(action)
        wanted = getattr(engine.cfg, "action_semantics", None)
        if wanted is not None and semantics != wanted:
            raise ValueError(f"schema: action.semantics is {semantics!r}, but the engine's is {wanted!r}.")
        contracts = getattr(engine.cfg, "action_contracts", None)
        if (
            "terms" in action
            and contracts is not None
            and _contracts(action["terms"]) != jsontext.plain(contracts, "cfg")
        ):
            raise ValueError(
                f"schema: action.terms holds {_contracts(action['terms'])}; the engine's contracts are {contracts}."
            )

    @property
    def schema(self) -> Json:
        return jsontext.plain_mapping(self._schema, "schema")

    def sample_context(
        self, batch_size: int, spec: SequenceSpecCfg, *, generator: torch.Generator | None = None
    ) -> TensorDict:
        """As for every source. The engine's errors pass through at once."""
        options = {
            "generator": generator,
            "sampling_mode": spec.sampling_mode,
            "generations": spec.generations,
        }
        if spec.weighting != "episode":  # Another engine need not know this option.
            options["weighting"] = spec.weighting
        reach = spec.history_length, spec.prediction_horizon
        batch = with_source_keys(self.engine.sample_batch_with_context(batch_size, *reach, **options))
        if self._transform:
            observed = TensorDict({"obs": self._transformed(batch)}, batch.batch_size)
            restore_padding(observed, batch["valid"])
            if not all(leaf.isfinite().all() for leaf in leaves_of(observed).values()):
                raise ValueError("observation_transform gave a non-finite value in a real slot.")
            batch["obs"] = observed["obs"]
        check_against(
            self._schema, {key: (leaf.shape[2:], leaf.dtype) for key, leaf in leaves_of(batch).items()}
        )
        return batch

    def resolve_language(self, batch: TensorDict) -> dict[str, Any]:
        """The engine's texts for a batch from this source."""
        identity = dict(zip(_IDENTITY, batch["frame_ids"].unbind(-1), strict=True))
        return dict(self.engine.resolve_language(batch.copy().update(identity)))

    def credit_in_group(self, spec: SequenceSpecCfg, batch_size: int) -> int | None:
        """The credit that ``spec`` can reach, if the engine has a quota and can say."""
        credit_of = getattr(self.engine, "credit_in_group", None)
        return credit_of(spec, batch_size) if credit_of else None

    def snapshot(self) -> Any:
        """A copy of the engine's episodes as a resident source, before any transform."""
        return self.engine.snapshot(
            self._schema if self._transform is None else {**self._schema, "observation": {}}
        )

    def _transformed(self, batch: TensorDict) -> Any:
        assert self._transform
        result = self._transform(batch["obs"])
        if not isinstance(result, Mapping) and tuple(getattr(result, "shape", ()))[:2] != tuple(batch.shape):
            raise ValueError(f"observation_transform must keep the leading axes {list(batch.shape)}.")
        return result


def _contracts(terms: Any) -> list[Any]:
    try:
        return [term["term"]["contract"] for term in terms]
    except (KeyError, TypeError):
        raise ValueError('schema: action.terms must be a list of {"term": {"contract": ...}}.') from None
