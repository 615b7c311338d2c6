"""Pictures of datasets, samples and findings, as functions that return a matplotlib Figure.

Each draws on a private Figure, or on the caller's axes. None touches pyplot or rcParams.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
