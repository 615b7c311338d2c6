"""Protobuf's wire format, for the readers that must look into a message without parsing all of it."""

from dynexplore.errors import DatasetError

# The last three bits of a field's tag are its wire type. It says how to find the end of the field's value.
VARINT, SIZED = 0, 2
FIXED_BYTES = {1: 8, 5: 4}


def varint(data: bytes, start: int) -> tuple[int, int]:
    """The number at ``start``, and where it ends."""
    value = 0
    for count, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return value, start + count + 1
    raise DatasetError("a number is cut short or too long")
