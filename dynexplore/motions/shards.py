"""The shards of a motion library: finding them, and the names that they hold."""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from dynexplore._base import arguments
from dynexplore._base.wording import some
from dynexplore.errors import DatasetError
from dynexplore.io import files, torch_files

PLACEHOLDER = "slurmrank"


def names_digest(names: Iterable[str]) -> str:
    """SHA-256 of the names, in order, as a JSON list."""
    return hashlib.sha256(json.dumps(list(names)).encode()).hexdigest()


def is_pattern(path: files.PathLike) -> bool:
    return PLACEHOLDER in Path(path).name


def discover_motion_shards(pattern: files.PathLike, indices: Sequence[int] | None = None) -> dict[int, Path]:
    """Shard numbers and paths, ascending or in the order of ``indices``.

    The pattern's file name has ``slurmrank`` once, standing for a decimal number.

    Raises:
        ValueError: Nothing matches, an index has no file, or two files have one number.
    """
    pattern = files.absolute(pattern)
    if pattern.name.count(PLACEHOLDER) != 1:
        raise ValueError(f"The file name of {pattern} must have {PLACEHOLDER!r} exactly once.")
    matcher = re.compile("([0-9]+)".join(map(re.escape, pattern.name.split(PLACEHOLDER))))
    found: dict[int, Path] = {}
    for path in sorted(pattern.parent.glob("*")):
        if (match := matcher.fullmatch(path.name)) and found.setdefault(int(match[1]), path) != path:
            raise ValueError(
                f"{found[int(match[1])]} and {path.name} are both shard {int(match[1])}. Remove one."
            )
    if not found:
        raise ValueError(f"No file matches {pattern}.")
    numbers = (
        sorted(found) if indices is None else [arguments.integer("A shard index", n, 0) for n in indices]
    )
    if missing := [
        pattern.name.replace(PLACEHOLDER, str(number)) for number in numbers if number not in found
    ]:
        raise ValueError(
            f"{pattern.parent} is missing {some(missing)}. Its shards are {some(sorted(found))}."
        )
    if not numbers:
        raise ValueError(f"The indices of {pattern} are empty. Pass None for every shard.")
    return {number: found[number] for number in numbers}


def load_shard(path: Path) -> dict[str, Any]:
    """The shard with its tensors mapped, not read. No code in it runs."""
    content = torch_files.load_dict(files.open_whole(path).path)
    names = content.get("motion_files")
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise DatasetError(f"{path} has no motion_files that lists its clips' names.")
    return content
