"""Datasets of other tools, read in place. Each format is one module, listed in ``detect``."""
