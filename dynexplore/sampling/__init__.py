"""From trajectories to training batches: runs, plans, the cache, samples, windows and the loader."""
