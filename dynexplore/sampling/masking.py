"""The mean over real slots and channels."""

import torch


def masked_mean(
    values: torch.Tensor, mask: torch.Tensor, channel_mask: torch.Tensor | None = None
) -> torch.Tensor:
    """The mean of ``values`` ``[B, W, ...]`` over the slots where the bool ``mask`` ``[B, W]`` is true.

    A mixture's bool ``channel_mask`` ``[B, C]`` also leaves out channels of the last axis. Padding may hold
    NaN, and gets a zero gradient. An empty mask gives 0.
    """
    for name, given in (("mask", mask), ("channel_mask", channel_mask)):
        if isinstance(given, dict):
            raise TypeError(
                f"{name} must be one key's, such as batch[{name!r}]['action']; got the whole dict."
            )
        if given is not None and given.dtype != torch.bool:
            raise TypeError(f"{name} must be bool, true for real slots; got {given.dtype}.")
    if mask.shape != values.shape[: mask.ndim]:
        raise ValueError(
            f"mask is {list(mask.shape)}, which must be the leading axes of {list(values.shape)}."
        )
    real = mask.reshape(*mask.shape, *[1] * (values.ndim - mask.ndim)).expand_as(values)
    if channel_mask is not None:
        channels = values.shape[-1] if values.ndim > mask.ndim else 1
        if channel_mask.shape != (len(values), channels):
            raise ValueError(
                f"channel_mask is {list(channel_mask.shape)}, but values of {list(values.shape)} need "
                f"{[len(values), channels]}. Pass the values before any mean over channels."
            )
        between = [1] * (values.ndim - 2)
        real = real & (
            channel_mask.reshape(len(values), *between, channels) if values.ndim > 1 else channel_mask[:, 0]
        )
    wide = torch.promote_types(values.dtype, torch.float32)  # A sum of halves overflows at 65,504.
    mean = torch.where(real, values, 0).sum(dtype=wide) / real.sum().clamp(min=1)
    return mean.to(values.dtype) if values.is_floating_point() else mean
