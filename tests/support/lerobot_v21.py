"""Run as a script with LeRobot 0.3.3 on the path: it loads v2.1 datasets as openpi does, and pickles what it gets."""

import pickle
import sys
from pathlib import Path

from lerobot.datasets.lerobot_dataset import CODEBASE_VERSION, LeRobotDataset, LeRobotDatasetMetadata

assert CODEBASE_VERSION == "v2.1"
for root in map(Path, sys.argv[1:]):
    meta = LeRobotDatasetMetadata("local/out", root)
    chunk = {"action": [step / meta.fps for step in range(3)]}
    items = list(iter(LeRobotDataset("local/out", root, delta_timestamps=chunk)))
    found = {"items": items, "tasks": meta.tasks, "stats": meta.stats, "cameras": meta.camera_keys}
    root.with_suffix(".pickle").write_bytes(pickle.dumps(found))
