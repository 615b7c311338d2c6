"""Samples in the conventions of other tools, to stand in for their datasets in their own training scripts.

Keys, shapes, dtypes, padding and the sense of masks are the other tool's. A preset for a tool that knows no
breaks in time does not either. Each takes the options of ``Samples`` too, such as ``split`` and ``cache``.
"""

from dynexplore.sampling.presets._act import act
from dynexplore.sampling.presets._diffusion_policy import diffusion_policy
from dynexplore.sampling.presets._lerobot import lerobot
from dynexplore.sampling.presets._robomimic import robomimic
from dynexplore.sampling.presets._transitions import transitions

__all__ = ["act", "diffusion_policy", "lerobot", "robomimic", "transitions"]
