"""One pass over the trajectories, which keeps the few numbers of each that audits and `quality` judge by."""
