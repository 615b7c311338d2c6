"""The topics of a dataset whose steps were made by lining up messages."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from dynexplore.data.arrivals import Arrivals
from dynexplore.data.catalog import bare_name
from dynexplore.data.staleness import has_arrivals
from dynexplore.datasets.opening import DatasetLike, open_dataset

COLUMNS = ("topic", "type", "messages", "rate", "longest_gap", "gap_in", "delay", "stale_steps", "fields")


def topic_table(data: DatasetLike) -> pd.DataFrame:
    """A row for each topic of the recordings, chosen or not. Other datasets have none.

    ``rate`` is the usual one in Hz. ``longest_gap`` is in seconds, and ``gap_in`` is the trajectory that has it.
    ``delay`` is how many seconds after its stamp a message is usually logged. ``stale_steps`` counts the steps
    at which the topic's message is too old, and ``fields`` are those that hold its values.
    """
    data = open_dataset(data)
    found: dict[str, list[tuple[str, Arrivals]]] = defaultdict(list)
    for id, trajectory in zip(data.ids, data.rows.tolist(), strict=True) if has_arrivals(data) else ():
        for own in data.reader.arrivals(trajectory):
            found[own.topic].append((id, own))
    rows = []
    for topic, pairs in found.items():
        of_id = dict(pairs)  # A topic comes twice in a trajectory if its fields are shifted apart.
        gaps = {id: np.diff(own.times).max() for id, own in of_id.items() if len(own.times) > 1}
        fields = dict.fromkeys(name for _, own in pairs for name in own.fields if name in data.fields)
        stale: dict[str, np.ndarray] = {}
        for id, own in pairs if fields else ():
            stale[id] = stale.get(id, False) | own.is_stale
        rows.append(
            (
                topic,
                pairs[0][1].type,
                sum(len(own.times) for own in of_id.values()),
                _median([1 / own.period for own in of_id.values() if own.period]),
                max(gaps.values(), default=np.nan),
                max(gaps, key=gaps.__getitem__, default=np.nan),
                _median([np.median(own.delays) for own in of_id.values() if own.delays is not None]),
                sum(int(steps.sum()) for steps in stale.values()),
                ", ".join(map(bare_name, fields)),
            )
        )
    return pd.DataFrame(rows, columns=list(COLUMNS))


def _median(values: list[Any]) -> float:
    return float(np.median(values)) if values else np.nan
