"""Protobuf and JSON messages, which their libraries parse one at a time."""

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from mcap import records
from mcap.exceptions import McapError

from dynexplore._base import extras
from dynexplore.errors import DatasetError
from dynexplore.formats.bags.decoders.columns import (
    MAX_DEPTH,
    DecodedBatch,
    MemberColumn,
    MemberPath,
    WantedPaths,
    check_members,
)
from dynexplore.formats.bags.files.index import MessageBatch, Schema
from dynexplore.io.protobuf import FIXED_BYTES, SIZED, VARINT, varint

# The dtype for each ``cpp_type`` of protobuf's descriptors. The last is an enum, which is read as its number.
_DTYPES = {1: "i4", 2: "i8", 3: "u4", 4: "u8", 5: "f8", 6: "f4", 7: "?", 8: "i4"}

Member = tuple[str | int, Any, str | None]  # Its name, its value, and its dtype if the schema gives one.


class _ObjectDecoder(ABC):
    errors: tuple[type[Exception], ...]  # What ``parse`` raises for a message that is damaged.

    @abstractmethod
    def parse(self, content: bytes, is_cut: bool) -> Any:
        """One message as the library's object."""

    @abstractmethod
    def members(self, value: Any) -> Iterator[Member]:
        """The direct members of a message, or of a message within one."""

    def decode(
        self, batch: MessageBatch, wanted: Collection[MemberPath], *, is_cut: bool = False
    ) -> DecodedBatch:
        found: dict[MemberPath, dict[int, tuple[Any, str | None]]] = defaultdict(dict)
        is_broken, asked = np.zeros(len(batch.rows), bool), WantedPaths(wanted)
        for number, content in enumerate(batch.contents()):
            try:
                message = self.parse(content, is_cut)
            except self.errors:
                is_broken[number] = True
                continue
            for path, value, dtype in self._leaves(message, (), None, asked):
                found[path][number] = value, dtype
                check_members(len(found), len(batch.rows))
        return DecodedBatch({path: _column(values, is_broken) for path, values in found.items()}, is_broken)

    def _leaves(self, value: Any, path: MemberPath, dtype: str | None, wanted: WantedPaths) -> Iterator[Any]:
        """The path, value and dtype of each wanted number, text or list of numbers within ``value``."""
        if len(path) > MAX_DEPTH:
            raise DatasetError(f"a message nests deeper than the limit of {MAX_DEPTH}.")
        is_list = isinstance(value, list)
        if isinstance(value, str | bytes | int | float) or (is_list and (dtype or _are_numbers(value))):
            if wanted.includes(path):
                yield path, value, dtype
        elif value is not None:
            members = ((n, item, None) for n, item in enumerate(value)) if is_list else self.members(value)
            for name, member, its_dtype in members:
                if wanted.touches(inner := (*path, name)):
                    yield from self._leaves(member, inner, its_dtype, wanted)


class JsonDecoder(_ObjectDecoder):
    errors = (ValueError, RecursionError)

    def parse(self, content: bytes, is_cut: bool) -> Any:
        message = json.loads(content)
        return message if isinstance(message, dict) else {"data": message}

    def members(self, value: Any) -> Iterator[Member]:
        return ((name, member, None) for name, member in value.items())


class ProtobufDecoder(_ObjectDecoder):
    def __init__(self, schema: Schema) -> None:
        self.errors = (extras.require("google.protobuf.message", "bags").DecodeError,)
        factory = extras.require("mcap_protobuf.decoder", "bags").DecoderFactory()
        described = records.Schema(id=1, name=schema.type, encoding=schema.language, data=schema.definition)
        try:
            self._parse = factory.decoder_for("protobuf", described)
        except (McapError, TypeError, KeyError, *self.errors) as error:
            raise DatasetError(f"its schema of {schema.type} cannot be parsed as protobuf.") from error
        if self._parse is None:
            raise DatasetError("the file has no schema for it. Write it again with its FileDescriptorSet.")

    def parse(self, content: bytes, is_cut: bool) -> Any:
        return self._parse(_mended(content) if is_cut else content)

    def members(self, value: Any) -> Iterator[Member]:
        if not hasattr(value, "DESCRIPTOR"):  # A map.
            yield from ((str(key), value[key], None) for key in sorted(value))
            return
        for field in value.DESCRIPTOR.fields:
            if not field.has_presence or value.HasField(field.name):
                member = getattr(value, field.name)
                is_list = hasattr(member, "append")
                yield field.name, list(member) if is_list else member, _DTYPES.get(field.cpp_type)


def _are_numbers(values: list[Any]) -> bool:
    """None counts as a number, since JSON writes null for a NaN."""
    return all(value is None or isinstance(value, int | float) for value in values)


def _column(found: dict[int, tuple[Any, str | None]], is_broken: Any) -> MemberColumn:
    """The first message decides what the member is. One in which it is something else is broken."""
    first, dtype = next(iter(found.values()))
    kind, values, counts = _kind(first), list[Any](), np.zeros(len(is_broken), np.int64)
    for number, (value, _) in found.items():
        if _kind(value) != kind or isinstance(value, bytes) != isinstance(first, bytes):
            is_broken[number] = True
            continue
        values.append(
            value.encode(errors="replace") if kind == "text" else [value] if kind == "number" else value
        )
        counts[number] = len(values[-1])
    if isinstance(values[0], bytes):
        flat = np.frombuffer(b"".join(values), np.uint8)
    else:
        numbers = [number for row in values for number in row]
        flat = np.array(numbers, dtype or _json_dtype(numbers))
    return MemberColumn(
        kind, flat.dtype, flat.view(np.uint8), (np.cumsum(counts) - counts) * flat.itemsize, counts
    )


def _kind(value: Any) -> str:
    return "text" if isinstance(value, str) else "list" if isinstance(value, list | bytes) else "number"


def _json_dtype(numbers: list[Any]) -> str:
    """A writer of JSON may spell 1.0 as 1, so whole numbers are floats too, unless a float would round them."""
    if numbers and all(isinstance(number, bool) for number in numbers):
        return "?"
    largest = max((abs(number) for number in numbers if isinstance(number, int)), default=0)
    if largest > 1e308:
        raise DatasetError("a message has a number that is too large for a float.")
    return "i8" if 2**53 < largest < 2**63 and all(isinstance(number, int) for number in numbers) else "f8"


def _mended(head: bytes) -> bytes:
    """The beginning of a protobuf message as a whole one: the member that is cut off is shortened, or dropped."""
    at = 0  # The members up to here are whole.
    with suppress(DatasetError, KeyError):  # A number is cut off, or the wire type is unknown.
        while at < len(head):
            tag, after_tag = varint(head, at)
            if (wire := tag & 7) == VARINT:
                end = varint(head, after_tag)[1]
            elif wire == SIZED:
                size, start = varint(head, after_tag)
                if (end := start + size) > len(head):
                    rest = head[start:][:127]  # Its length then takes one byte.
                    return head[:after_tag] + bytes([len(rest)]) + rest
            elif (end := after_tag + FIXED_BYTES[wire]) > len(head):
                break
            at = end
    return head[:at]
