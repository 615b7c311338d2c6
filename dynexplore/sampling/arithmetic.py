"""Which steps each window covers. Readers, caches, explanations and figures all ask here."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dynexplore.data.catalog import Indices


@dataclass(frozen=True)
class WindowRule:
    """Windows of ``history_length`` steps. With ``include_prefix``, the shorter ones at the start count too.

    Window k of a trajectory ends at step ``k + lead``. Every method takes numbers or arrays.
    """

    history_length: int
    include_prefix: bool = False

    @property
    def lead(self) -> int:
        """The steps at the start of a trajectory at which no window ends."""
        return 0 if self.include_prefix else self.history_length - 1

    def count(self, length: Any) -> Any:
        """How many windows a trajectory of ``length`` steps has."""
        return np.maximum(length - self.lead, 0)

    def bounds(self, k: Any) -> tuple[Any, Any]:
        """The first and the last step of window ``k``."""
        last = k + self.lead
        return np.maximum(last + 1 - self.history_length, 0), last

    def ending_at(self, step: int, length: int) -> int:
        """The window that ends at ``step``, or the nearest one."""
        return max(0, min(step, length - 1) - self.lead)

    def coverage(self, length: int) -> Indices:
        """``[length]``: how many windows cover each step."""
        first, last = self.bounds(np.arange(self.count(length)))
        edges = np.bincount(first, minlength=length + 1) - np.bincount(last + 1, minlength=length + 1)
        return np.cumsum(edges[:length])
