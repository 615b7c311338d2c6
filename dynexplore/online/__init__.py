"""Sampling from episodes that another process is still producing."""
