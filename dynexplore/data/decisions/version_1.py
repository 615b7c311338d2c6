"""What differs in files of decisions of version 1, which release 0.2.0 wrote."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import xxhash

from dynexplore._base.jsontext import Json
from dynexplore._base.wording import some
from dynexplore.data.catalog import Catalog
from dynexplore.data.decisions.checks import readable_blocks
from dynexplore.data.reader import Reader


def options_to_try(dataset: Path) -> list[Json]:
    """That release cut a single ``.npz`` file at flags that may stay set, and did not cut a folder of several."""
    is_npz = dataset.suffix == ".npz" or any(dataset.rglob("*.npz"))
    return [{"sticky": True}, {"ends": False}] if is_npz else []


def with_todays_ids(saved: Json, catalog: Catalog) -> Iterator[Json]:
    """That release left the name of a folder's only ``.npz`` file out of the IDs. This tries each file's name."""
    if catalog.format == "npz":
        for stem in dict.fromkeys(id.rpartition("/")[0] for id in catalog.ids if "/" in id):
            yield saved | {
                "trajectories": {f"{stem}/{id}": line for id, line in saved["trajectories"].items()}
            }


def changes(reader: Reader, checks: Mapping[int, str], fields: list[str]) -> dict[int, str | None]:
    """What has changed in each trajectory. Its check is one digest of its length and the bytes of all the fields."""
    if absent := [field for field in fields if field not in reader.catalog.fields]:
        raise ValueError(f"its dataset no longer has the fields {some(absent)}.")
    hashers = {row: xxhash.xxh3_64(b"%d" % reader.catalog.lengths[row]) for row in checks}
    for piece, block in readable_blocks(reader, list(checks), fields):
        hashers[piece.trajectory].update(b"unreadable" if block is None else block.tobytes())
    return {row: "length or numbers" for row, hasher in hashers.items() if hasher.hexdigest() != checks[row]}
