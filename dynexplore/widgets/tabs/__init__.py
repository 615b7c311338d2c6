"""The tabs. Each loads on first use, so that its imports, PyTorch among them, wait until it is opened."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
