"""The place behind a URL, by way of fsspec. Credentials stay in here: no message, name or saved state has them."""

import functools
import multiprocessing.context
import os
import re
import secrets
import threading
import warnings
import weakref
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from dynexplore._base import jsontext
from dynexplore.errors import DatasetChangedError, FetchError
from dynexplore.io.remote import cache_folder
from dynexplore.io.remote.retries import BUSY, RefusedError, answer_in, with_retries

# What fsspec's file systems call the mark that changes with a file's content, best first.
VERSION_KEYS = (
    "ETag",
    "etag",
    "blob_id",
    "md5Hash",
    "Content-MD5",
    "CRC",
    "Last-Modified",
    "mtime",
    "created",
)
SERVER_OPTIONS = ("endpoint_url", "endpoint", "host", "port", "account_name", "fo", "path")
SERVER_VARIABLES = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "FSSPEC_S3_ENDPOINT_URL", "HF_ENDPOINT")
EXTRAS = {"s3": "s3fs", "hf": "huggingface_hub"}


class Entry(NamedTuple):
    """A file or a folder. ``version`` is empty where the host gives none."""

    is_folder: bool
    size: int
    version: str


FOLDER = Entry(True, 0, "")


@dataclass(eq=False)
class _Access:
    """What may be secret: the URL's user and query, and the options for fsspec."""

    user: str = field(default="", repr=False)
    query: str = field(default="", repr=False)
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)


# By each host's token, so that a host that is unpickled in the same process finds its credentials again.
_accesses: weakref.WeakValueDictionary[str, _Access] = weakref.WeakValueDictionary()


class Host:
    """One bucket, hub or server. What it has said of a path holds for as long as this object lives.

    Attributes:
        root: The path that was opened. Folders under it are listed whole, and other paths asked for singly.
        token: A random name for this opening. It stands in for the version of a file that has none.
    """

    def __init__(self, url: str, options: Mapping[str, Any] | None) -> None:
        self.scheme, _, rest = url.partition("://")
        rest, mark, query = rest.partition("?") if self.scheme in ("http", "https") else (rest, "", "")
        place, _, path = rest.partition("/")
        user, at, self.name = place.rpartition("@")
        self._access, self.token = _Access(user + at, mark + query, dict(options or {})), secrets.token_hex(8)
        _accesses[self.token], self._server = self._access, _server_of(self._access)
        self._systems: dict[int, Any] = {}  # By process, since a connection does not survive a fork.
        self._locks: dict[int, threading.Lock] = {}
        self._known: dict[tuple[str, PurePosixPath], Any] = {}
        self._is_offline = self._is_pinned = False
        self.root = PurePosixPath("/", path)
        if self.scheme == "hf":
            self.name, _, path = self._remembered("pinning", self.root, self._pinned).partition("/")
            self.root, self._is_pinned = PurePosixPath("/", path), "@" in path

    def __getstate__(self) -> dict[str, Any]:
        """Only a worker that is being started gets the credentials. A pickle that could reach a file has none."""
        is_for_a_worker = multiprocessing.context.get_spawning_popen() is not None
        access = self._access if is_for_a_worker else None
        return {**self.__dict__, "_systems": {}, "_locks": {}, "_access": access}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _access=state["_access"] or _accesses.get(state["token"]) or _Access())

    def url(self, path: PurePosixPath) -> str:
        return f"{self.scheme}://{self.name}{path}".removesuffix("/")

    def content_key(self, path: PurePosixPath, entry: Entry) -> str:
        """What stands for a file's bytes in the cache folder. The hub's digest holds across commits and names."""
        is_digest = self._is_pinned and re.fullmatch("[0-9a-f]{40,}", entry.version)
        place = self.url(path).partition("@")[0] if is_digest else self.url(path)
        return f"{self._server} {place} {entry.size} {entry.version or self.token}"

    def entry(self, path: PurePosixPath) -> Entry | None:
        """None if nothing is there."""
        if path != self.root and path.is_relative_to(self.root):
            parent = self.entry(path.parent)
            return self.children(path.parent).get(path.name) if parent and parent.is_folder else None
        found = self._remembered("looking for", path, lambda: self._describe(path))
        return found and Entry(*found)

    def children(self, folder: PurePosixPath) -> dict[str, Entry]:
        if ("entries", folder) not in self._known:
            listed = self._remembered("listing", folder, lambda: self._list(folder))
            self._known["entries", folder] = {name: Entry(*described) for name, described in listed.items()}
        entries: dict[str, Entry] = self._known["entries", folder]
        return entries

    def list_below(self, folder: PurePosixPath) -> None:
        """Learn of all folders below this one at once. A hub or a bucket gives a thousand entries a request."""
        if self.scheme in ("http", "https"):  # A web server has only a page for each folder.
            return
        below: dict[PurePosixPath, dict[str, Entry]] = defaultdict(dict)
        for name, described in self._remembered("listing all of", folder, lambda: self._find(folder)).items():
            path, entry = folder / name, Entry(*described)
            while path != folder:
                below[path.parent][path.name], path, entry = entry, path.parent, FOLDER
        for parent, entries in below.items():
            self._known.setdefault(("entries", parent), entries)

    def fetch(self, path: PurePosixPath, entry: Entry, start: int, stop: int) -> bytes:
        """Bytes ``start:stop`` of the very version of a file that ``entry`` describes."""
        data, now = self._request("fetching", path, lambda: self._fetch(path, entry, start, stop))
        if now != entry and not self._is_listed_as(path, entry, now):
            how = "deleted or moved" if now is None else "changed or replaced"
            raise DatasetChangedError(
                f"{self.url(path)} was {how} after the dataset was opened. Open the dataset again."
            )
        if len(data) != stop - start:
            raise FetchError(
                f"{self.url(path)}: asked for {stop - start:,} bytes from byte {start:,}, and got {len(data):,}. "
                "The download was cut short, or the server does not send ranges."
            )
        return bytes(data)

    def _is_listed_as(self, path: PurePosixPath, entry: Entry, now: Entry | None) -> bool:
        """Some file systems spell a version one way in a listing, and another way for one file."""
        if now is None or path == self.root:
            return False
        if ("spelled", path) not in self._known:
            listed = self._request("listing", path.parent, lambda: self._list(path.parent))
            self._known["spelled", path] = now if listed.get(path.name) == entry else None
        return bool(self._known["spelled", path] == now)

    def _fetch(self, path: PurePosixPath, entry: Entry, start: int, stop: int) -> tuple[bytes, Entry | None]:
        """The bytes, and the file's entry afterwards. If that is as at opening, the bytes are of the same version."""
        system = self._system()
        try:
            if system.async_impl:
                data = system.cat_file(self._address(path), start=start, end=stop)
            else:  # Its cat_file would read megabytes ahead.
                with self._lock(), system.open(self._address(path), "rb", cache_type="none") as stream:
                    stream.seek(start)
                    data = stream.read(stop - start)
        except OSError:
            if (now := self._describe(path)) == entry:
                raise
            return b"", now
        return data, entry if self._is_pinned else self._describe(path)

    def _describe(self, path: PurePosixPath) -> Entry | None:
        system = self._system()
        if not self._is_pinned:
            system.invalidate_cache()
        try:
            info = system.info(self._address(path))
        except FileNotFoundError as error:
            if (
                isinstance(error.__cause__, ConnectionError | TimeoutError)
                or "Connect" in type(error.__cause__).__name__
            ):
                raise ConnectionError from None  # Over HTTP, fsspec reports a server that is down in this way.
            if answer_in(error)[0] in BUSY:
                raise
            return None
        is_page_of_links = path == self.root and info.get("mimetype") == "text/html"  # A web server's folder.
        return FOLDER if is_page_of_links else _entry_of(info)

    def _list(self, folder: PurePosixPath) -> dict[str, Entry]:
        itself, entries = self._system()._strip_protocol(self._address(folder)).rstrip("/"), {}
        for info in self._system().ls(itself, detail=True):
            name = info["name"].rstrip("/").rpartition("/")[2]
            # S3 may list a folder in itself.
            if info["name"].rstrip("/") != itself and name not in ("", ".", ".."):
                is_complete = info["type"] == "directory" or info.get("size") is not None
                entries[name] = _entry_of(info) if is_complete else self._describe(folder / name)
        return {name: entry for name, entry in entries.items() if entry}

    def _find(self, folder: PurePosixPath) -> dict[str, Entry]:
        itself = self._system()._strip_protocol(self._address(folder)).rstrip("/")
        found = self._system().find(itself, withdirs=True, detail=True)
        names = {name: name.removeprefix(itself).strip("/") for name in found}
        return {
            relative: _entry_of(found[name])
            for name, relative in names.items()
            if relative and ".." not in relative.split("/")
        }

    def _pinned(self) -> str:
        """The hub's path with its revision as a commit, so that a later push changes nothing."""
        from huggingface_hub import HfApi

        system = self._system()
        place = system.resolve_path(self._address(self.root))
        if not hasattr(place, "repo_id"):  # A bucket has no revisions.
            return f"{self.name}{self.root}"
        hub = HfApi(endpoint=system.endpoint, token=system.token)
        commit = hub.repo_info(place.repo_id, repo_type=place.repo_type, revision=place.revision).sha
        kind = "" if place.repo_type == "model" else f"{place.repo_type}s/"
        return f"{kind}{place.repo_id}@{commit}/{place.path_in_repo}"

    def _remembered(self, doing: str, path: PurePosixPath, ask: Callable[[], Any]) -> Any:
        """The host's answer, for which it is asked only once. If it cannot be reached, its answer in an earlier run."""
        if (doing, path) in self._known:
            return self._known[doing, path]
        key = [doing, self.url(path), self._server]
        saved = cache_folder.load(key) if self._is_offline else None
        if saved is None:
            try:
                saved = [self._request(doing, path, ask)]
                cache_folder.save(key, saved)
            except RefusedError:
                raise
            except FetchError:
                if (saved := cache_folder.load(key)) is None:
                    raise
                self._is_offline = True
                warnings.warn(
                    f"{self.url(path)} cannot be reached, so it is opened as it was last seen.", stacklevel=1
                )
        return self._known.setdefault((doing, path), saved[0])

    def _request(self, doing: str, path: PurePosixPath, action: Callable[[], Any]) -> Any:
        self._system()  # A package that is missing is no failure of the request.
        return with_retries(f"{doing.capitalize()} {self.url(path)}", action)

    def _system(self) -> Any:
        import fsspec

        if os.getpid() not in self._systems:
            _renew_loop_after_forks()
            try:
                fsspec.get_filesystem_class(self.scheme)
            except ImportError as error:
                extra = f" The '{self.scheme}' extra has it." if self.scheme in EXTRAS else ""
                raise ImportError(f"{self.scheme}:// needs another package. {error}.{extra}") from None
            options = {"skip_instance_cache": True, **self._access.options}
            self._systems[os.getpid()] = fsspec.core.url_to_fs(self._address(self.root), **options)[0]
        return self._systems[os.getpid()]

    def _lock(self) -> AbstractContextManager[object]:
        """The files of a tar archive or an FTP server share one position or connection, so threads take turns."""
        return nullcontext() if self.scheme == "hf" else self._locks.setdefault(os.getpid(), threading.Lock())

    def _address(self, path: PurePosixPath) -> str:
        return f"{self.scheme}://{self._access.user}{self.name}{path}".removesuffix("/") + self._access.query


def _server_of(access: _Access) -> str:
    """Tells apart paths of one name on different servers, or in different archives."""
    options = {**access.options, **access.options.get("client_kwargs", {})}
    chosen = [str(options.get(name)) for name in SERVER_OPTIONS]
    return jsontext.digest([*chosen, access.query, *map(os.environ.get, SERVER_VARIABLES)])


@functools.cache
def _renew_loop_after_forks() -> None:
    """fsspec's event loop runs on a thread, which a fork does not inherit. An older fsspec would wait for it."""
    import fsspec.asyn

    os.register_at_fork(after_in_child=fsspec.asyn.reset_lock)


def _entry_of(info: Mapping[str, Any]) -> Entry:
    if info["type"] == "directory":
        return FOLDER
    return Entry(
        False, int(info.get("size") or 0), next((str(info[key]) for key in VERSION_KEYS if info.get(key)), "")
    )
