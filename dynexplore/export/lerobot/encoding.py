"""Encoding a camera on every core. Each job reads a few seconds of it, and writes them as a small video."""

import itertools
import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dynexplore._base import extras, machine
from dynexplore._base.jsontext import Json
from dynexplore._base.pool import Pool, default_threads
from dynexplore.data.parallel import PROCESSES_FROM
from dynexplore.data.reader import Piece, Reader
from dynexplore.export.pieces import as_photos, resized, split_piece
from dynexplore.formats._shared.videos import Depth, depths_by_level
from dynexplore.io.video import VideoFile

FRAMES_PER_JOB = 150


@dataclass(frozen=True)
class Encoder:
    """How frames are encoded.

    Attributes:
        settings: Those that LeRobot notes in ``info.json``.
        options: The library's other settings. A colour encoder gets one thread, since each core has a job.
        lead: By how many frames its decoding runs ahead of showing.
        depth: For a depth camera, how its values become the video's levels.
    """

    library: str
    settings: Json
    options: dict[str, str]
    lead: int
    depth: Depth | None = None

    @classmethod
    def of_depth(cls, depth: Depth) -> "Encoder":
        """A lossless encoder whose headers equal LeRobot's, since LeRobot joins videos under the first one's headers.

        Unlike LeRobot's, its groups of frames are closed. FFmpeg can lose a frame when it seeks to an open group at
        an episode's end.
        """
        options = {"x265-params": "lossless=1:open-gop=0:log-level=error"}
        return cls("libx265", {"g": 2, "crf": 30}, options, lead=2, depth=depth)

    def frames(self, size: tuple[int, int] | None, name: str, block: NDArray[Any]) -> Iterator[Any]:
        av = extras.require("av", "formats")
        if self.depth is None:
            pictures, form = as_photos(size, name, block), "rgb24"
        else:
            levels = depths_by_level(self.depth)
            nearest = ((levels[1:] + levels[:-1]) / 2).searchsorted(resized(size, block)[..., 0])
            pictures, form = nearest.astype(np.uint16), "gray12le"
        return (av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), form) for picture in pictures)


ENCODERS = {
    # These are LeRobot's default settings, so the result merges with what it records.
    "av1": Encoder("libsvtav1", {"g": 2, "crf": 30, "preset": 12}, {"svtav1-params": "lp=1"}, 0),
    "h264": Encoder("libx264", {"g": 2, "crf": 20, "preset": "superfast"}, {"threads": "1"}, 1),
}


def encode(
    reader: Reader,
    episodes: Sequence[Piece],
    size: tuple[int, int] | None,
    encoder: Encoder,
    rate: Fraction,
    folder: Path,
) -> Generator[list[VideoFile]]:
    """For each episode in order, the videos in ``folder`` that hold its frames one after another."""
    name, jobs = episodes[0].field, [split_piece(piece, FRAMES_PER_JOB) for piece in episodes]
    portable, frames = reader.for_processes(name), sum(piece.stop - piece.start for piece in episodes)
    pool = Pool(
        portable or reader,
        default_threads(),
        in_processes=bool(portable) and frames * reader.catalog.fields[name].row_bytes >= PROCESSES_FROM,
        imports=["av", "torch"] if size else ["av"],
    )
    with closing(pool):
        tasks = pool.run_ahead(
            partial(_encode, piece, size, encoder, rate, folder / f"{episode}-{piece.start}.mp4")
            for episode, pieces in enumerate(jobs)
            for piece in pieces
        )
        for pieces in jobs:
            yield [VideoFile(*next(tasks).join()) for _ in pieces]


def _encode(
    piece: Piece, size: tuple[int, int] | None, encoder: Encoder, rate: Fraction, path: Path, reader: Reader
) -> Iterator[Path]:
    os.environ.setdefault("SVT_LOG", "1")  # Errors only. Otherwise each job would print the encoder's banner.
    av = extras.require("av", "formats")
    blocks = reader.read(split_piece(piece, reader.catalog.fields[piece.field].block_rows))
    options = {name: str(value) for name, value in encoder.settings.items()} | encoder.options
    frames = (frame for block in blocks for frame in encoder.frames(size, piece.field, block))
    first, form = next(frames), "gray12le" if encoder.depth else "yuv420p"
    with av.open(str(path), "w") as video:
        stream = video.add_stream(
            encoder.library, rate, options, width=first.width, height=first.height, pix_fmt=form
        )
        with machine.keeping_priority():  # As root, the AV1 encoder would take its core in real time.
            video.start_encoding()
        packets = (
            packet for frame in itertools.chain([first], frames, [None]) for packet in stream.encode(frame)
        )
        for number, packet in enumerate(packets):
            packet.dts = number - encoder.lead  # x265 leaves it unset in a very short video.
            video.mux_one(packet)
    yield path
