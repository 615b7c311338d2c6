"""From trajectories to training batches: runs, plans, the cache, samples, windows and the loader."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["ops", "presets"])
