"""One pass over the trajectories. It keeps the few numbers of each that the audit and `quality` need."""
