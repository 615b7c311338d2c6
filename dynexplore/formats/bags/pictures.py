"""The pictures in ROS's and Foxglove's messages: raw, compressed, depth and video."""

import base64
import binascii
import io
import re
import struct
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dynexplore._base import extras
from dynexplore._base.arguments import MAX_SIDE
from dynexplore.data.catalog import Field
from dynexplore.errors import DatasetError
from dynexplore.formats._shared.locations import IMAGE_FORMATS, decode_image
from dynexplore.formats.bags.decoders.columns import Members
from dynexplore.io.video import RGB, PixelConverter

DATA, FORMAT, ENCODING = ("data",), ("format",), ("encoding",)
CODECS = {"h264": "h264", "h265": "hevc", "hevc": "hevc", "vp9": "vp9", "av1": "libdav1d"}
# What comes before the PNG of compressedDepth: the scale and offset by which inverse depth was quantised.
DEPTH_HEADER = struct.Struct("<4xff")

# For each raw encoding: the dtype and number of a pixel's stored values, and then either the slice of those that we
# give, or the name of the pixel format from which FFmpeg converts them.
_RAW: dict[str, tuple[str, int, slice | str]] = {
    "rgb8": ("u1", 3, slice(3)),
    "rgba8": ("u1", 4, slice(3)),
    "rgb16": ("u2", 3, slice(3)),
    **dict.fromkeys(("bgr8", "8uc3"), ("u1", 3, slice(2, None, -1))),
    **dict.fromkeys(("bgra8", "8uc4"), ("u1", 4, slice(2, None, -1))),
    "bgr16": ("u2", 3, slice(2, None, -1)),
    **dict.fromkeys(("mono8", "8uc1"), ("u1", 1, slice(1))),
    **dict.fromkeys(("mono16", "16uc1"), ("u2", 1, slice(1))),
    "32fc1": ("f4", 1, slice(1)),
    **dict.fromkeys(("yuv422", "uyvy"), ("u1", 2, "uyvy422")),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), ("u1", 2, "yuyv422")),
    **{f"bayer_{order}8": ("u1", 1, f"bayer_{order}8") for order in ("rggb", "bggr", "gbrg", "grbg")},
}
_DEPTH_UNITS = {"16uc1": "mm", "32fc1": "m"}


def is_picture(members: Members) -> bool:
    """This goes by the members' names, since ROS, Foxglove and users' own types agree in those."""
    is_raw = {("width",), ("height",), ENCODING} <= members.keys()
    is_compressed = FORMAT in members and re.search("jpe?g|png|webp|tiff|depth", _encoding_of(members, 0))
    return DATA in members and bool(is_raw or is_compressed or codec_of(members))


def codec_of(members: Members) -> str | None:
    """FFmpeg's name for it, if the messages are frames of a video."""
    return CODECS.get(_encoding_of(members, 0)) if FORMAT in members else None


def form_of(members: Members) -> Field:
    """The shape, dtype and unit of the first message's picture, without decoding it. This is not for video."""
    encoding = _encoding_of(members, 0)
    unit = _DEPTH_UNITS.get(encoding.partition(";")[0])
    if ENCODING in members:
        dtype, stored, given = _raw_encoding(encoding)
        colours = 3 if isinstance(given, str) else min(stored, 3)
        return Field((*_raw_size(members, 0), colours), np.dtype(dtype), unit=unit)
    try:
        with Image.open(io.BytesIO(_picture_file(members, 0)), formats=IMAGE_FORMATS) as image:
            size, mode = (image.height, image.width), image.mode
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise DatasetError(
            f"its first picture says that it is {encoding!r}, and is no JPEG or PNG."
        ) from error
    dtype = "f4" if unit == "m" or mode == "F" else "u2" if mode[0] == "I" else "u1"
    return Field((*_checked_size(*size), 1 if mode[0] in "LIF" else 3), np.dtype(dtype), unit=unit)


def picture(members: Members, n: int) -> NDArray[Any]:
    """``[H, W, 1]``, or ``[H, W, 3]`` in RGB."""
    if ENCODING in members:
        return _raw(members, n)
    pixels = np.atleast_3d(decode_image(_picture_file(members, n)))
    if "compresseddepth" in (encoding := _encoding_of(members, n)) and encoding.startswith("32fc1"):
        scale, offset = DEPTH_HEADER.unpack_from(data_of(members, n))
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(pixels > 0, np.float32(scale) / (pixels - np.float32(offset)), np.float32("nan"))
    return pixels[..., : 1 if pixels.shape[2] < 3 else 3]


def data_of(members: Members, n: int) -> Any:
    """The bytes in the member ``data`` of message n."""
    if DATA not in members:
        raise DatasetError("it has no data.")
    if (column := members[DATA]).kind != "text":
        return column.item(n).astype(np.uint8, copy=False).data
    try:
        return base64.b64decode(column.item(n).tobytes())  # JSON holds bytes in this way.
    except binascii.Error as error:
        raise DatasetError("its data is text, and not base64.") from error


def is_key_frame(codec: str, head: bytes) -> bool:
    """Whether decoding can begin at the frame that starts with these bytes.

    Foxglove requires a key frame to repeat the video's header, so that is what we look for. VP9 has no such header.
    """
    if codec == "vp9":
        return bool(head) and head[0] & 0xCC == 0x80
    if codec == "libdav1d":  # A delimiter may come before the sequence's header.
        return bool(rest := head.removeprefix(b"\x12\0")) and rest[0] >> 3 == 1
    units = re.findall(b"\0\0\1(.)", head, re.DOTALL)
    return any(unit[0] & 0x1F == 7 if codec == "h264" else unit[0] >> 1 == 32 for unit in units)


def video_frames(codec: str, packets: Sequence[bytes], wanted: Collection[int]) -> Iterator[tuple[int, Any]]:
    """The picture of each wanted packet, in RGB. The first packet is a key frame."""
    av, lacking = extras.require("av", "formats"), set(wanted)
    context, converter = av.CodecContext.create(codec, "r"), PixelConverter()
    context.thread_count, context.options = 1, {"err_detect": "explode"}
    try:
        # None makes the decoder give what it still holds.
        for number, content in enumerate([*packets, None]):
            if packet := content and av.Packet(content):
                packet.pts = number
            for frame in context.decode(packet or None):
                if frame.pts in lacking and not frame.is_corrupt:
                    lacking.remove(frame.pts)
                    yield frame.pts, converter.pixels(frame, RGB)
    except av.FFmpegError as error:
        raise DatasetError(f"its video is damaged. FFmpeg says: {error}") from error
    if lacking:
        raise DatasetError(f"its video is damaged: frame {min(lacking)} after a key frame cannot be decoded.")


def _encoding_of(members: Members, n: int) -> str:
    """What message n says that its picture is: a raw one's ``encoding``, or a compressed one's ``format``."""
    column = members.get(ENCODING) or members.get(FORMAT)
    return column.text(n).lower() if column else ""


def _picture_file(members: Members, n: int) -> Any:
    if "compresseddepth" not in (encoding := _encoding_of(members, n)):
        return data_of(members, n)
    if encoding.endswith("rvl"):
        raise DatasetError(
            "its depth is compressed with RVL, which is not read. Record it with the format png."
        )
    return data_of(members, n)[DEPTH_HEADER.size :]


def _raw_encoding(encoding: str) -> tuple[str, int, slice | str]:
    if encoding not in _RAW:
        raise DatasetError(f"its pictures have the encoding {encoding!r}. These are read: {', '.join(_RAW)}.")
    return _RAW[encoding]


def _number(members: Members, name: str, n: int) -> int:
    return int(np.nan_to_num(column.item(n).sum(), posinf=0)) if (column := members.get((name,))) else 0


def _raw_size(members: Members, n: int) -> tuple[int, int]:
    return _checked_size(_number(members, "height", n), _number(members, "width", n))


def _checked_size(height: int, width: int) -> tuple[int, int]:
    if not 0 < min(height, width) <= max(height, width) <= MAX_SIDE:
        raise DatasetError(
            f"a picture claims {height:,} x {width:,} pixels; a side may have 1 to {MAX_SIDE:,}."
        )
    return height, width


def _raw(members: Members, n: int) -> NDArray[Any]:
    (code, stored, given), (height, width) = _raw_encoding(_encoding_of(members, n)), _raw_size(members, n)
    dtype = np.dtype(code).newbyteorder(">" if _number(members, "is_bigendian", n) else "<")
    data, needed = np.frombuffer(data_of(members, n), np.uint8), width * stored * dtype.itemsize
    step = max(_number(members, "step", n), needed)  # A row may be padded.
    if len(data) < height * step:
        raise DatasetError(f"a picture has {len(data):,} bytes, and {height} rows of {step:,} need more.")
    rows = data[: height * step].reshape(height, step)[:, :needed].view(dtype)
    if isinstance(given, slice):
        return rows.reshape(height, width, stored)[..., given].astype(code, copy=False)
    frame = extras.require("av", "formats").VideoFrame(width, height, given)
    np.frombuffer(frame.planes[0], np.uint8).reshape(height, -1)[:, :needed] = rows
    return np.asarray(frame.to_ndarray(format=RGB))
