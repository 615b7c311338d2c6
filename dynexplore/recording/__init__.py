"""Recording from a simulator: which episodes may be kept, why the others were not, and Gymnasium."""

from dynexplore.recording import checks

__all__ = ["checks"]
