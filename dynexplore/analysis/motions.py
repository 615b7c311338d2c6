"""A motion index as a table."""

from pathlib import Path
from typing import Any

import pandas as pd

from dynexplore.motions.index import MotionIndex


def motion_index_table(index: MotionIndex, saved: Any = None) -> pd.DataFrame:
    """A row per shard: ``shard``, ``offset``, ``count``, the ``ranks`` that hold it, and its ``path``.

    With ``saved``, an earlier index or its state, also ``saved_offset``, ``saved_count`` and the ``change``:
    ``same``, ``moved`` (to another folder), ``shifted`` (to other rows), ``changed``, ``new`` or ``removed``.
    """
    rows = [
        {
            "shard": Path(shard.path).name,
            "offset": shard.offset,
            "count": shard.count,
            "ranks": tuple(index.ranks.get(shard.path, ())),
            "path": shard.path,
        }
        for shard in index.shards
    ]
    if saved is None:
        return pd.DataFrame(rows)
    before = saved if isinstance(saved, MotionIndex) else MotionIndex.from_state_dict(saved)
    matches = [before.find(shard.path, shard.names_digest) for shard in index.shards]
    for row, shard, old in zip(rows, index.shards, matches, strict=True):
        if not old:
            row["change"] = "new"
            continue
        row |= {"saved_offset": old.offset, "saved_count": old.count}
        if old.names_digest != shard.names_digest:
            row["change"] = "changed"
        elif old.offset != shard.offset:
            row["change"] = "shifted"
        else:
            row["change"] = "same" if old.path == shard.path else "moved"
    rows += [
        {
            "shard": Path(shard.path).name,
            "ranks": (),
            "path": shard.path,
            "saved_offset": shard.offset,
            "saved_count": shard.count,
            "change": "removed",
        }
        for shard in before.shards
        if shard not in matches
    ]
    numbers = ["offset", "count", "saved_offset", "saved_count"]
    table = pd.DataFrame(rows, columns=["shard", *numbers, "change", "ranks", "path"])
    return table.astype(dict.fromkeys(numbers, "Int64"))
