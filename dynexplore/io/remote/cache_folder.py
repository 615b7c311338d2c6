"""The folder in which downloads and indexes are kept, up to a size that all processes share.

Everything in it can be made again, and is checked when it is read. So it can be deleted at any time, and a write
that fails or is cut short costs only time.
"""

import json
import math
import os
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs
import xxhash

from dynexplore._base import jsontext

FOLDER, LIMIT = "DYNEXPLORE_CACHE_DIR", "DYNEXPLORE_CACHE_GB"
DEFAULT_GB = 20
CHECKS = 32  # A process measures the folder each time that it has written limit() / CHECKS bytes.
KEPT_SHARE = 0.8  # A folder that is over its limit is cleared down to this share of it.

_unmeasured = math.inf  # Bytes that this process has written since it last measured.


def folder() -> Path:
    chosen = os.environ.get(FOLDER)
    return (Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("dynexplore")) / "fetched"


def limit() -> int:
    """In bytes."""
    text = os.environ.get(LIMIT) or str(DEFAULT_GB)
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return int(float(text) * 1e9)
    raise ValueError(f"{LIMIT} must be a positive number of gigabytes, such as 50; got {text!r}.")


def path_of(key: object, suffix: str) -> Path:
    return folder() / f"{jsontext.digest(key)[:32]}{suffix}"


def open_for_writing(path: Path) -> int:
    """A descriptor of a file that only this user can read, since the data may be private."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    return os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)


def load(key: object) -> Any:
    """The JSON that was saved under ``key``, or None."""
    with suppress(OSError):
        content = (path := path_of(key, ".json")).read_bytes()
        if content[:16] == xxhash.xxh3_64_hexdigest(content[16:]).encode():
            os.utime(path)
            return json.loads(content[16:])
    return None


def save(key: object, value: Any) -> None:
    text, path = json.dumps(value).encode(), path_of(key, ".json")
    draft = path.with_suffix(f".{secrets.token_hex(4)}")
    with suppress(OSError):
        with os.fdopen(open_for_writing(draft), "wb") as stream:
            stream.write(xxhash.xxh3_64_hexdigest(text).encode() + text)
        draft.replace(path)
    note_written(len(text))


def note_written(size: int) -> None:
    """Count bytes towards the limit. Past it, the files that were used longest ago go."""
    global _unmeasured
    _unmeasured += size
    if _unmeasured < limit() / CHECKS:
        return
    _unmeasured, entries = 0, []
    with suppress(OSError):
        for entry in os.scandir(folder()):
            with suppress(FileNotFoundError):  # Another process is clearing too.
                status = entry.stat()
                entries.append((status.st_mtime_ns, status.st_blocks * 512, entry.path))
    if (total := sum(size for _, size, _ in entries)) > limit():
        for _, size, name in sorted(entries):
            if total <= KEPT_SHARE * limit():
                break
            with suppress(OSError):  # It is gone already, or is not ours to delete.
                Path(name).unlink()
            total -= size
