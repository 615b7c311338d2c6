"""The trajectories' metadata as the columns of a table."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from dynexplore._base.jsontext import Json

if TYPE_CHECKING:
    import pandas as pd

MAX_CELL_CHARACTERS = 300
CLASH = " (metadata)"  # Marks a metadata column that is named like one of the table's own.


def metadata_table(leading: Json, flat: Iterable[Json]) -> "pd.DataFrame":
    """The columns ``leading``, and then each short metadata value."""
    import pandas as pd

    table = pd.DataFrame(leading)
    columns: dict[str, list[Any]] = {}
    for position, metadata in enumerate(flat):
        for key, value in metadata.items():
            if isinstance(value, list) and all(isinstance(item, str) for item in value):
                value = ", ".join(value)
            if isinstance(value, int | float) or (
                isinstance(value, str) and len(value) <= MAX_CELL_CHARACTERS
            ):
                if key not in columns:
                    columns[key] = [None] * len(table)
                columns[key][position] = value
    # pd.array keeps a 64-bit seed exact in a column with gaps, where floats would round it.
    extra = {key + CLASH if key in table else key: _column(values) for key, values in columns.items()}
    return pd.concat([table, pd.DataFrame(extra, index=table.index)], axis=1)


def flatten(metadata: Json, prefix: str = "") -> Json:
    flat: Json = {}
    for key, value in metadata.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def _column(values: list[Any]) -> Any:
    import pandas as pd

    try:
        return pd.array(values) if None in values else values
    except (OverflowError, TypeError):
        return np.array(values, object)
