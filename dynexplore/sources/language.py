"""Task texts for a batch."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dynexplore.data.slots import Indices

TEXT_KINDS = ("task", "subtask")


def resolve_language(language: object, batch: Any) -> dict[str, Any]:
    """Nested lists of text for each kind that has both a dictionary and an index. Padding gives None."""
    dictionaries = language if isinstance(language, Mapping) else {}
    if not any(dictionaries.get(kind) for kind in TEXT_KINDS):
        raise ValueError(
            'This source has no texts. Give it metadata={"language": {"task": {0: "lift the cube"}}}.'
        )
    texts = {}
    for kind in TEXT_KINDS:
        if dictionaries.get(kind) and (index := batch.get(f"{kind}_index", None)) is not None:
            known = {str(number): text for number, text in dictionaries[kind].items()} | {"-1": None}
            texts[kind] = _look_up(index.masked_fill(~batch["valid"], -1).tolist(), known, kind)
    return texts


def check_origin(drawn: Indices, identities: Indices, source_id: str) -> None:
    """Refuse a batch unless the identities ``drawn`` ``[N, K]`` are all among the source's ``identities``."""
    known = set(map(tuple, identities[np.isin(identities[:, -1], drawn[:, -1])].tolist()))
    if not known.issuperset(map(tuple, drawn.tolist())):
        raise ValueError(
            f"This batch was not drawn from the source {source_id!r}, whose numbers may stand for other "
            "texts. Call resolve_language on the source that gave it."
        )


def _look_up(numbers: Any, known: Mapping[str, Any], kind: str) -> Any:
    if isinstance(numbers, list):
        return [_look_up(number, known, kind) for number in numbers]
    if str(numbers) not in known:
        raise ValueError(f"{kind}_index {numbers} is unknown to metadata['language'][{kind!r}].")
    return known[str(numbers)]
