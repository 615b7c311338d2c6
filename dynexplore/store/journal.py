"""``manifest.journal``: the seal of the manifest, and the commits made since it was written.

A line is a checksum, a space and a JSON object. It holds either a ``seal`` or a commit.
"""

import json
import os
from pathlib import Path

import xxhash

from dynexplore._base import jsontext
from dynexplore._base.jsontext import Json
from dynexplore.errors import DatasetError
from dynexplore.io import files
from dynexplore.store.manifest import MANIFEST, PROGRESS, Spelling

JOURNAL = "manifest.journal"
MIN_OVERGROWN_BYTES = 16 << 10
ACCEPT = "If the change was meant, run `dynexplore verify --accept` on the store, or dx.accept_edits(path)."


class Journal:
    """The writer's end of the journal and the manifest. Any call can be made again after a failure.

    Attributes:
        is_sealed: Whether the journal knows the manifest as it is on disk, so that commits can be appended.
        has_commits: Whether the manifest lacks something that the journal has.
    """

    def __init__(self, root: Path, *, is_sealed: bool = False, has_commits: bool = False) -> None:
        self._root, self.is_sealed, self.has_commits = root, is_sealed, has_commits
        self._end: int | None = (
            None  # Where the last whole line ends. After a failure it has to be found again.
        )

    @property
    def is_overgrown(self) -> bool:
        """Whether it is larger than the manifest. Rewriting that only then keeps the total cost linear in its size."""
        return (self._end or 0) > max(MIN_OVERGROWN_BYTES, (self._root / MANIFEST).stat().st_size)

    def commit(self, record: Json) -> None:
        self.has_commits = True
        self._append(_line(record))

    def publish(self, manifest: Spelling) -> None:
        """Replace the manifest, and empty the journal. At every moment the journal has the seal of the one on disk."""
        seal = _line({"seal": manifest.seal()})
        if (self._root / JOURNAL).exists():
            self._append(seal)
        self._end = None
        for name, parts in ((MANIFEST, manifest.parts), (JOURNAL, [seal])):
            with files.replacing(self._root / name) as draft, draft.open("xb", buffering=0) as stream:
                end = 0
                for part in parts:
                    end = files.write_at(stream, memoryview(part), end)
        self.is_sealed, self.has_commits, self._end = True, False, len(seal)

    def _append(self, line: bytes) -> None:
        end, self._end = read_journal(self._root)[1] if self._end is None else self._end, None
        with (self._root / JOURNAL).open("r+b", buffering=0) as stream:
            os.ftruncate(stream.fileno(), end)
            end = files.write_at(stream, memoryview(line), end)
            os.fsync(stream.fileno())
        self._end = end


def read_journal(root: Path, *, skip_damage: bool = False) -> tuple[list[Json], int]:
    """The records, and the bytes that they take. A last line that a crash left unfinished is no record."""
    try:
        with (root / JOURNAL).open("rb") as stream:
            text = stream.read(2 * jsontext.MAX_FILE_BYTES)
    except FileNotFoundError:
        return [], 0
    records, end, lines = [], 0, text.splitlines(keepends=True)
    for number, line in enumerate(lines, 1):
        # A crash leaves the last line cut short, or with zeros where its bytes never reached the disk.
        is_unfinished = not line.endswith(b"\n") and _record(line[:-1]) is None
        if line.endswith(b"\n") and (record := _record(line.rstrip())) is not None:
            records.append(record)
        elif number == len(lines) and (is_unfinished or bytes(8) in line):
            break
        elif not skip_damage:
            raise DatasetError(
                f"{root / JOURNAL} is damaged in line {number:,}. Restore it from a copy. {ACCEPT}"
            )
        end += len(line)
    return records, end


def apply_progress(head: Json, record: Json) -> None:
    """A commit repeats only the rejections after the first ``kept``. Applying it twice changes nothing."""
    if PROGRESS not in record:
        return
    if not (progress := record[PROGRESS]):
        head.pop(PROGRESS, None)
    elif kept := record["kept"]:
        rejections = head[PROGRESS]["rejections"]
        rejections[kept:] = progress["rejections"]
        head[PROGRESS] = {**progress, "rejections": rejections}
    else:
        head[PROGRESS] = progress


def _line(record: Json) -> bytes:
    text = jsontext.canonical(record).encode()
    return b"%s %s\n" % (xxhash.xxh3_64_hexdigest(text).encode(), text)


def _record(line: bytes) -> Json | None:
    checksum, _, text = line.partition(b" ")
    return dict(json.loads(text)) if xxhash.xxh3_64_hexdigest(text).encode() == checksum else None
