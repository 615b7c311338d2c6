"""The split that an ID falls in, the same on every machine and as a dataset grows."""

import hashlib

from dynexplore._base import arguments

SPLITS = ("train", "validation", "test")


def trajectory_split(id: str, seed: int = 0) -> str:
    """``"train"``, ``"validation"`` or ``"test"``, with chances of 80, 10 and 10 percent over IDs."""
    head = hashlib.sha256(f"{arguments.integer('seed', seed)}:{id}".encode()).digest()[:8]
    draw = int.from_bytes(head, "big") / 2**64
    return "train" if draw < 0.8 else "validation" if draw < 0.9 else "test"
