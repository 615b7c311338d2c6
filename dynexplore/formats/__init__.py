"""Datasets of other tools, read in place. Each format is one module, which ``datasets/opening.py`` calls."""
