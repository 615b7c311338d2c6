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
            "shard": Path(s.path).name,
            "offset": s.offset,
            "count": s.count,
            "ranks": tuple(index.ranks.get(s.path, ())),
            "path": s.path,
        }
        for s in index.shards
    ]
    if saved is None:
        return pd.DataFrame(rows)
    before = saved if isinstance(saved, MotionIndex) else MotionIndex.from_state_dict(saved)
    matches = [before.find(shard.path, shard.names_digest) for shard in index.shards]
    for row, shard, old in zip(rows, index.shards, matches, strict=True):
        row["change"] = "new"
        if old:
            differences = {
                "changed": old.names_digest != shard.names_digest,
                "shifted": old.offset != shard.offset,
                "moved": old.path != shard.path,
            }
            row |= {
                "saved_offset": old.offset,
                "saved_count": old.count,
                "change": next((k for k, v in differences.items() if v), "same"),
            }
    rows += [
        {
            "shard": Path(s.path).name,
            "ranks": (),
            "path": s.path,
            "saved_offset": s.offset,
            "saved_count": s.count,
            "change": "removed",
        }
        for s in before.shards
        if s not in matches
    ]
    numbers = ["offset", "count", "saved_offset", "saved_count"]
    return pd.DataFrame(rows, columns=["shard", *numbers, "change", "ranks", "path"]).astype(
        dict.fromkeys(numbers, "Int64")
    )
