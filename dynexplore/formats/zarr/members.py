"""The files of a Zarr zip or of a remote Zarr folder, as a mapping that Zarr can read."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from dynexplore._base import extras, jsontext
from dynexplore.data.catalog import MAX_READ_BYTES
from dynexplore.errors import DatasetChangedError, DatasetError, FetchError
from dynexplore.io import files
from dynexplore.io.remote.path import RemotePath
from dynexplore.io.zips import data_offset


class Members(Mapping[str, Any]):
    """Maps each file's name to its bytes, as a buffer of Zarr's."""

    _entries: dict[str, Any]

    def __getitem__(self, name: str) -> Any:
        return extras.require("zarr.buffer.cpu", "formats").Buffer.from_bytes(self.read(name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def read(self, name: str, size: int = MAX_READ_BYTES) -> bytes:
        raise NotImplementedError


class ZipMembers(Members):
    """A zip's files as Zarr's buffers. Its directory, which for UMI has a line per frame, is read only once."""

    def __init__(self, path: Path) -> None:
        self.file = files.WatchedFile(path)
        self.identity, self.open = self.file.identity, self.file.open
        with self.file.open() as stream, damage_named(str(path)), zipfile.ZipFile(stream) as archive:
            self._entries = {
                entry.filename: entry
                for entry in archive.infolist()
                if not entry.is_dir() and not entry.filename.startswith("__MACOSX")
            }

    def size_of(self, name: str) -> int:
        return int(self._entries[name].file_size)

    def read(self, name: str, size: int = MAX_READ_BYTES) -> bytes:
        entry = self._entries[name]
        with self.file.path.open("rb") as stream:
            stream.seek(data_offset(stream, entry))
            return zipfile.ZipExtFile(stream, "r", entry).read(min(size, entry.file_size + 1))


class RemoteMembers(Members):
    def __init__(self, path: RemotePath) -> None:
        self._entries = {str(member.relative_to(path)): member for member in path.files_below()}
        self.identity = jsontext.digest(
            {name: files.stamp(member.stat()) for name, member in self._entries.items()}
        )

    def open(self) -> AbstractContextManager[None]:
        return nullcontext()

    def size_of(self, name: str) -> int:
        return int(self._entries[name].stat().st_size)

    def read(self, name: str, size: int = MAX_READ_BYTES) -> bytes:
        with self._entries[name].open("rb", buffering=0) as stream:
            return files.read_at(stream, size, 0)


@contextmanager
def damage_named(place: str) -> Iterator[None]:
    try:
        yield
    except (FetchError, DatasetChangedError):
        raise
    except Exception as error:  # Zarr and its codecs share no base class of errors.
        raise DatasetError(
            f"{place} is damaged, truncated or needs a codec that is not installed: {error!r}"
        ) from error
