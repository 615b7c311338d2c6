"""Operations on a key of a sample, for ``Take(ops=[...])``. They run after padding and before normalising."""

from dynexplore.sampling.ops.channels import Channels
from dynexplore.sampling.ops.relative import Relative, RelativePose
from dynexplore.sampling.ops.rotations import Rotation
from dynexplore.sampling.ops.values import Affine, Apply, Clip

__all__ = ["Affine", "Apply", "Channels", "Clip", "Relative", "RelativePose", "Rotation"]
