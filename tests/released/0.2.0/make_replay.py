"""Writes ``replay/`` with release 0.2.0: decisions on a replay buffer, which that release cut by ``done`` alone."""

from pathlib import Path

import numpy as np

import dynexplore as dx

(root := Path(__file__).with_name("replay")).mkdir()
steps = np.arange(16, dtype="f4") * (np.arange(16) < 12)
arrays = {"state": steps % 4, "next_state": steps % 4 + 1, "action": steps, "done": steps == 7}
np.savez(root / "buffer", **arrays, size=12, ptr=12)
dx.open_dataset(root / "buffer.npz").exclude(["1"], reason="slipped").save(root / "decisions.json")
