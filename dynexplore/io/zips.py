"""Finding a zip's member without reading through it."""

import struct
import zipfile
from typing import Any


def data_offset(stream: Any, entry: zipfile.ZipInfo) -> int:
    """Where a member's stored bytes start in the zip."""
    stream.seek(entry.header_offset + 26)  # The header ends with the lengths of the two texts that follow it.
    return entry.header_offset + 30 + sum(struct.unpack("<HH", stream.read(4)))
