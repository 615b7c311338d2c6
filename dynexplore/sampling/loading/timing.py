"""Where the time of a pass went, and what would help."""

import math
from dataclasses import dataclass
from typing import Any

from dynexplore.sampling.fetch.prefetcher import Counts

MUCH_WAITING = 0.1
PATIENCE_SECONDS = 15  # A pass that has waited so long is worth a warning, if something would help.


@dataclass
class Timing:
    """One pass of a loader, so far.

    Attributes:
        waited: The seconds that the consumer spent in the loader, of which ``transforming`` were in its transform.
    """

    epoch: int
    shuffle: bool | str
    threads: int
    workers: int
    began: float
    counts: Counts | None = None
    samples: int = 0
    waited: float = 0
    transforming: float = 0
    ended: float = 0

    @property
    def waiting_share(self) -> float:
        return self.waited / (self.ended - self.began)

    @property
    def needs_blocks(self) -> bool:
        """Whether a full shuffle keeps the consumer waiting, and the cache cannot hold the data."""
        is_short = bool(self.counts and self.counts.is_cache_short)
        return is_short and self.shuffle is True and self.waiting_share > MUCH_WAITING

    def row(self) -> dict[str, Any]:
        counts = self.counts if self.counts and self.counts.delivered else None
        return {
            "epoch": self.epoch,
            "samples_per_second": self.samples / (self.ended - self.began),
            "waited": self.waiting_share,
            "cache_hits": max(0, 1 - counts.missed / counts.delivered) if counts else math.nan,
            "decoded_per_frame": counts.decoded / counts.delivered if counts else math.nan,
            "advice": self.advice(),
        }

    def advice(self) -> str:
        counts = self.counts or Counts()
        if self.waiting_share <= MUCH_WAITING:
            return "Nothing to change: the loader keeps up."
        if self.transforming > self.waited / 2:
            return "The transform takes most of the wait. Do that work on the GPU, in augment=, or pass num_workers=."
        if self.needs_blocks:
            return (
                'The cache cannot hold the pictures, so each is decoded again and again. Pass shuffle="blocks" to '
                'the loader, or give the samples more room, as in cache=dx.Cache("/scratch/pictures", 500e9).'
            )
        if self.workers:
            return (
                "Unless the transform is slow, leave out num_workers: the loader's own decoders are faster."
            )
        if counts.decoded and not self.threads:
            return "Leave out threads=0, so that every core decodes."
        if counts.decoded and not counts.is_cache_short:
            return "The cache is being filled, and later epochs will be faster. A folder keeps it for later runs."
        if counts.decoded:
            return (
                "Decoding is the limit. Use more cores, or a cache with more room, such as a folder of JPEG."
            )
        return 'Nothing is decoded, so this is the time of copying. With a GPU, try cache=dx.Cache("cuda").'
