"""The tag with which a phone says that it was held sideways. Only the latest PyAV can write it."""

import struct


def tag_rotation(path, degrees):
    """Set the matrix in an MP4's track header, so that players turn its frames counter-clockwise."""
    content = bytearray(path.read_bytes())
    cosine, sine = {90: (0, 1), 180: (-1, 0), 270: (0, -1)}[degrees]
    matrix = content.rindex(b"tkhd") + 44
    struct.pack_into(">5i", content, matrix, *(value << 16 for value in (cosine, -sine, 0, sine, cosine)))
    path.write_bytes(content)
