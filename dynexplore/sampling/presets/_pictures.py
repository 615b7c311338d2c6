"""Pictures as torchvision's users expect them."""

import torch

from dynexplore.data.catalog import Field
from dynexplore.data.meaning import colour_axis


def colours_first(pictures: torch.Tensor, stored: Field) -> torch.Tensor:
    """``[..., C, H, W]``, from pictures with their axes as ``stored``."""
    axis = colour_axis(stored.shape)
    return pictures.unsqueeze(-3) if axis is None else pictures.movedim(axis - 3, -3)


def unit_floats(pictures: torch.Tensor) -> torch.Tensor:
    """Contiguous float32: from 0 to 1 for bytes. Anything else, such as depth, keeps its unit."""
    floats = pictures.to(torch.float32, memory_format=torch.contiguous_format)
    return floats.div_(255) if pictures.dtype == torch.uint8 else floats.contiguous()
