"""The mean over real slots."""

import torch


def masked_mean(values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """The mean of ``values`` ``[B, W, ...]`` over the slots where the bool ``mask`` ``[B, W]`` is true.

    Padding may hold NaN, and gets a zero gradient. An empty mask gives 0.
    """
    if mask.dtype != torch.bool:
        raise TypeError(f"mask must be bool, true for real slots; got {mask.dtype}.")
    if mask.shape != values.shape[: mask.ndim]:
        raise ValueError(
            f"mask is {list(mask.shape)}, which must be the leading axes of {list(values.shape)}."
        )
    real = mask.reshape(*mask.shape, *[1] * (values.ndim - mask.ndim)).expand_as(values)
    wide = torch.promote_types(values.dtype, torch.float32)  # A sum of halves overflows at 65,504.
    mean = torch.where(real, values, 0).sum(dtype=wide) / real.sum().clamp(min=1)
    return mean.to(values.dtype) if values.is_floating_point() else mean
