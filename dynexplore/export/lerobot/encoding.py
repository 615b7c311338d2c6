"""Encoding a camera on every core. Each job reads a few seconds of it, and writes them as a small video."""

import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np

from dynexplore._base import extras, machine
from dynexplore._base.jsontext import Json
from dynexplore._base.pool import Pool, default_threads
from dynexplore.data.parallel import PROCESSES_FROM
from dynexplore.data.reader import Piece, Reader
from dynexplore.export.pieces import as_photos
from dynexplore.io.video import VideoFile

FRAMES_PER_JOB = 150
PIXEL_FORMAT = "yuv420p"


@dataclass(frozen=True)
class Encoder:
    """``settings`` are LeRobot's too. The ``options`` keep it to one thread, since there is a job for each core."""

    library: str
    settings: Json
    options: dict[str, str]


ENCODERS = {
    "av1": Encoder(
        "libsvtav1", {"g": 2, "crf": 30, "preset": 12}, {"svtav1-params": "lp=1"}
    ),  # LeRobot's default.
    "h264": Encoder("libx264", {"g": 2, "crf": 18, "preset": "veryfast"}, {"threads": "1"}),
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
    name, jobs = episodes[0].field, [_in_jobs(piece) for piece in episodes]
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


def _in_jobs(piece: Piece) -> list[Piece]:
    starts = range(piece.start, piece.stop, FRAMES_PER_JOB)
    return [piece._replace(start=start, stop=min(start + FRAMES_PER_JOB, piece.stop)) for start in starts]


def _encode(
    piece: Piece, size: tuple[int, int] | None, encoder: Encoder, rate: Fraction, path: Path, reader: Reader
) -> Iterator[Path]:
    os.environ.setdefault("SVT_LOG", "1")  # Errors only. Otherwise each job would print the encoder's banner.
    av, spans = (
        extras.require("av", "formats"),
        reader.catalog.fields[piece.field].blocks(piece.stop - piece.start),
    )
    blocks = reader.read(
        [piece._replace(start=piece.start + low, stop=piece.start + high) for low, high in spans]
    )
    options = {name: str(value) for name, value in encoder.settings.items()} | encoder.options
    with av.open(str(path), "w") as video:
        stream = video.add_stream(encoder.library, rate, options, pix_fmt=PIXEL_FORMAT)
        for number, block in enumerate(blocks):
            photos = as_photos(size, piece.field, block)
            if number == 0:
                stream.height, stream.width = photos.shape[1:3]
                with machine.keeping_priority():  # As root, the AV1 encoder would take its core in real time.
                    video.start_encoding()
            for photo in photos:
                video.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(photo), "rgb24")))
        video.mux(stream.encode())
    yield path
