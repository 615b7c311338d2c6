"""Store robot trajectories safely, sample them at memory speed, and see what the model is fed.

The public names are listed in ``__init__.pyi``. Each is imported on first use, so a training job
loads no plotting library and the command line loads no PyTorch.
"""

import lazy_loader

__version__ = "0.3.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
