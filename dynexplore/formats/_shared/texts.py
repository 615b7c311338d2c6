"""Texts that are given for each step, such as an instruction."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore.data.catalog import Field, Problem
from dynexplore.data.meaning import INSTRUCTION
from dynexplore.formats._shared.locations import NO_FILE
from dynexplore.formats.listing import Array, Listing

TextSpans = Sequence[tuple[str, int]]  # An episode's texts in order, each with its number of steps.


@dataclass(frozen=True, slots=True)
class _Repeated:
    """A location in which ``numbers[n]`` is repeated for ``lengths[n]`` steps."""

    numbers: tuple[int, ...]
    lengths: tuple[int, ...]
    file = NO_FILE

    def read(self, handle: None, start: int, stop: int, field: Field) -> NDArray[Any]:
        return np.repeat(self.numbers, self.lengths)[start:stop]


def instructions_among(names: Collection[str]) -> list[str]:
    """The names of texts that may be the task, best first."""
    others = sorted(name for name in names if INSTRUCTION.fullmatch(name.replace("/", ".")))
    return ["task", *others] if "task" in names else others


def first_text(spans: TextSpans) -> str:
    return next((text for text, _ in spans if text), "")


def keep_texts(listing: Listing, name: str, texts: Mapping[int, TextSpans]) -> None:
    """Put each episode's first text in its metadata. ``texts`` goes by the episodes' places in the listing.

    If the text changes within any episode, all get the field ``<name>_index``, whose numbers stand for the texts in
    the dataset's ``metadata["language"][name]``.
    """
    name = name.replace("/", ".")
    for number, spans in texts.items():
        listing.episodes[number].metadata[name] = first_text(spans)
    if all(len(spans) == 1 for spans in texts.values()):
        return
    field, numbers = f"{name}_index", dict[str, int]()
    if any(field in episode.arrays for episode in listing.episodes):
        listing.problems.append(
            Problem(field, f"its values are replaced by new numbers for the texts in {name}")
        )
    for number, episode in enumerate(listing.episodes):
        text = episode.metadata.get(name)
        spans = texts.get(number) or [(text if isinstance(text, str) else "", episode.length)]
        lengths = tuple(length for _, length in spans)
        where = _Repeated(tuple(numbers.setdefault(text, len(numbers)) for text, _ in spans), lengths)
        episode.arrays[field] = Array((sum(lengths),), np.dtype(np.int64), where)
    listing.metadata.setdefault("language", {})[name] = {
        str(number): text for text, number in numbers.items()
    }
    listing.kinds = {**listing.kinds, field: "text"}
