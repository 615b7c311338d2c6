"""``audit_loss``: does a masked loss treat padding as it should?"""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from dynexplore._base import arguments
from dynexplore.analysis.audits.report import AuditReport, Finding

Loss = Callable[..., Any]

TOLERANCE = 2e-3  # Leaves room for an epsilon in the denominator.
UNIT_LOSSES = (1, 0.5)  # What the mean squared, absolute and Huber losses give for an error of 1.


def audit_loss(
    loss_fn: Loss, *, shape: Sequence[int], mask_means: str = "real", device: str | torch.device = "cpu"
) -> AuditReport:
    """Probe ``loss_fn(prediction, target, mask)`` with float32 values of ``shape`` and a bool mask.

    A loss that needs a fourth argument, or has one called ``channel_mask``, also gets a mixture's bool ``[B, D]``
    there, and must apply both masks.

    The codes are ``padding_affects_loss``, ``mask_inverted``, ``padding_in_denominator`` and
    ``nonfinite_when_all_masked``. No random state and no parameter's gradient is changed.

    Args:
        shape: ``(B, W, D)``, with W of at least 2. The mask is ``[B, W]``.
        mask_means: ``"real"`` or ``"padding"``: what a true entry stands for.
    """
    arguments.one_of("mask_means", mask_means, ("real", "padding"))
    if len(shape) != 3 or shape[1] < 2:
        raise ValueError(f"shape must be (B, W, D) with W of at least 2; got {tuple(shape)}.")
    with torch.device("cpu"):  # The probes are made there, whatever the default device is.
        return _audit(loss_fn, shape, mask_means, torch.device(device))


def _audit(loss_fn: Loss, shape: Sequence[int], mask_means: str, device: torch.device) -> AuditReport:
    samples, slots, channels = (arguments.integer("Each size of shape", size, 1) for size in shape)
    probe = _Probe(loss_fn, mask_means == "real", device)
    # Every sample has at least one real slot and one of padding, and their numbers vary.
    real = torch.arange(slots) <= (torch.arange(samples) % (slots - 1)).roll(1)[:, None]
    findings: list[Finding] = []
    notes: list[str] = []
    by_padding = probe.reacts(real, ~real, channels)
    by_real = probe.reacts(real, real, channels)
    if by_padding and not by_real:
        findings.append(
            Finding(
                "mask_inverted",
                f"Only padding reaches the loss. It reads the mask as the opposite of mask_means={mask_means!r}.",
            )
        )
        probe.true_is_real = not probe.true_is_real
    elif by_padding:
        findings.append(
            Finding("padding_affects_loss", f"Changing only the padded slots changes {by_padding}.")
        )
    if not by_padding and not by_real:
        notes.append("The loss did not react to any slot, so its use of the mask could not be decided.")
    elif not (by_padding and by_real):
        findings += _denominator(probe, real, channels, notes)
        poisoned = torch.where(real[..., None], 1.0, torch.nan).expand(samples, slots, channels)
        if not probe.survives(poisoned, real):
            notes.append(
                "A NaN in the padding would reach the loss or its gradient. That is safe while padding is finite."
            )
    if probe.takes_channel_mask and by_real:
        findings += _channel_faults(probe, real, channels, notes)
    if not probe.is_finite(torch.ones(samples, slots, channels), torch.zeros_like(real)):
        findings.append(
            Finding(
                "nonfinite_when_all_masked", "With every slot masked, the loss or its gradient is not finite."
            )
        )
    if not probe.has_gradient:
        notes.append(
            "The loss has no gradient with respect to the prediction, so only its value was checked."
        )
    return AuditReport(
        f"the loss {getattr(loss_fn, '__name__', type(loss_fn).__name__)}", tuple(findings), tuple(notes)
    )


class _Probe:
    """Calls the user's loss with made-up values.

    Attributes:
        has_gradient: Whether any call so far gave a gradient.
        uneven: Use an error that differs between channels, for a loss that is 0 at an error of 1 in all.
    """

    def __init__(self, loss_fn: Loss, true_is_real: bool, device: torch.device) -> None:
        self._loss_fn, self.true_is_real, self._device = loss_fn, true_is_real, device
        self.has_gradient = self.uneven = False
        self._channel_parameter = _channel_parameter(loss_fn)
        self.takes_channel_mask = self._channel_parameter is not None
        self.real_channels: torch.Tensor | None = None  # All of them, unless set.

    def __call__(
        self, prediction: torch.Tensor, target: torch.Tensor, real: torch.Tensor
    ) -> tuple[float, torch.Tensor]:
        """The loss and its gradient. A loss that draws noise gets the same noise every time."""
        leaf = prediction.to(self._device, torch.float32, copy=True).requires_grad_()
        mask = (real == self.true_is_real).to(self._device)
        target = target.to(self._device, torch.float32, copy=True)
        everything = torch.ones(prediction.shape[::2], dtype=torch.bool)
        channel_mask = (everything if self.real_channels is None else self.real_channels).to(self._device)
        with (
            torch.random.fork_rng([self._device] if self._device.type == "cuda" else []),
            torch.enable_grad(),
            self._device,
        ):
            given = leaf.clone(), target, mask
            if self._channel_parameter == "by name":
                result = self._loss_fn(*given, channel_mask=channel_mask)
            elif self._channel_parameter == "fourth":
                result = self._loss_fn(*given, channel_mask)
            else:
                result = self._loss_fn(*given)
            loss = torch.as_tensor(result)
            if loss.numel() != 1:
                raise ValueError(f"loss_fn must return one number; it returned the shape {list(loss.shape)}.")
            gradient = torch.autograd.grad(loss, leaf, allow_unused=True)[0] if loss.requires_grad else None
        self.has_gradient |= gradient is not None
        return loss.item(), torch.zeros(prediction.shape) if gradient is None else gradient.cpu()

    def reacts(self, real: torch.Tensor, changed: torch.Tensor, channels: int) -> str | None:
        """What moves when the ``changed`` slots ``[B, W]``, or values ``[B, W, D]``, get other values."""
        changed = (changed if changed.ndim == 3 else changed[..., None]).expand(*real.shape, channels)
        prediction, target, *others = 0.1 + 0.8 * torch.rand(
            (4, *real.shape, channels), generator=torch.Generator().manual_seed(0)
        )
        value, gradient = self(prediction, target, real)
        if not math.isfinite(value):
            raise ValueError(
                "loss_fn is not finite for ordinary values between 0 and 1, so it cannot be probed."
            )
        new_prediction = torch.where(changed, others[0], prediction)
        new_target = torch.where(changed, others[1], target)
        new_value, new_gradient = self(new_prediction, new_target, real)
        if not math.isclose(value, new_value, rel_tol=1e-6):
            return f"the loss, from {value:.6g} to {new_value:.6g}"
        if gradient[changed].any() or not torch.allclose(gradient, new_gradient, atol=0):
            return "the gradient"
        return None

    def with_unit_error(self, real: torch.Tensor, channels: int) -> float:
        """The loss with the same error in every slot: 1, or a fixed random one if the loss is blind to that."""
        rows = torch.tensor([[1.0], [0.0]])
        if self.uneven:
            rows = 0.1 + 0.8 * torch.rand(2, channels, generator=torch.Generator().manual_seed(0))
        return self(rows[0].expand(*real.shape, channels), rows[1].expand(*real.shape, channels), real)[0]

    def resized(self, real: torch.Tensor, channels: int) -> float | None:
        """Like ``with_unit_error``, at another shape than the user's. None if the loss refuses that shape."""
        try:
            return self.with_unit_error(real, channels)
        except (RuntimeError, ValueError, IndexError, AssertionError):
            return None

    def survives(self, values: torch.Tensor, real: torch.Tensor) -> bool:
        """Like ``is_finite``, for values that the loss may refuse."""
        if self._device.type != "cpu":  # On a GPU such a refusal would end the process, so it is not tried.
            return True
        try:
            return self.is_finite(values, real)
        except (RuntimeError, ValueError, AssertionError):
            return False

    def is_finite(self, values: torch.Tensor, real: torch.Tensor) -> bool:
        value, gradient = self(values, values * 0, real)
        return math.isfinite(value) and bool(gradient.isfinite().all())


def _denominator(probe: _Probe, real: torch.Tensor, channels: int, notes: list[str]) -> list[Finding]:
    """With the same error everywhere, a mean over real values is the same whatever is masked."""
    probe.uneven = not probe.with_unit_error(torch.ones_like(real), channels)
    error = "the same error" if probe.uneven else "an error of 1"
    partial = probe.with_unit_error(real, channels)
    full = probe.with_unit_error(torch.ones_like(real), channels)
    if not full:
        notes.append(
            "The loss is 0 when every slot has the same error, so its denominator could not be decided."
        )
        return []
    if not math.isclose(partial, full, rel_tol=TOLERANCE):
        longer = probe.resized(torch.cat([real, torch.zeros_like(real)], dim=1), channels)
        if longer is not None and math.isclose(longer, partial, rel_tol=TOLERANCE):
            notes.append("The loss is a sum over real slots, not a mean, so its scale follows their number.")
            return []
        message = (
            f"With {error} everywhere, the loss is {partial:.4g} with padding and {full:.4g} without. "
            "Divide by the number of real values."
        )
        return [Finding("padding_in_denominator", message)]
    if (
        channels == 1
        or probe.uneven
        or any(math.isclose(partial, unit, rel_tol=TOLERANCE) for unit in UNIT_LOSSES)
    ):
        return []
    narrow = probe.resized(real, 1)
    if narrow is None:
        notes.append(
            "The loss takes only this number of channels, so whether it divides by them could not be decided."
        )
    elif narrow >= min(UNIT_LOSSES) - TOLERANCE and math.isclose(
        partial, channels * narrow, rel_tol=TOLERANCE
    ):
        message = (
            f"With an error of 1 everywhere, the loss is {partial:.4g}, not {narrow:.4g}: the denominator "
            f"counts the mask's slots, and not the {channels} channels of each."
        )
        return [Finding("padding_in_denominator", message)]
    return []


def _channel_parameter(loss_fn: Loss) -> str | None:
    """How the loss takes a channel mask: ``"by name"``, ``"fourth"``, or None if it takes none."""
    try:
        parameters = inspect.signature(
            loss_fn.forward if isinstance(loss_fn, torch.nn.Module) else loss_fn
        ).parameters
    except ValueError:  # A built-in without a signature.
        return None
    if "channel_mask" in parameters:
        return "by name"
    needed = [p for p in parameters.values() if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
    return "fourth" if len(needed) == 4 else None


def _channel_faults(probe: _Probe, real: torch.Tensor, channels: int, notes: list[str]) -> list[Finding]:
    """Like padded slots, the channels that a mixture adds must neither reach the loss nor count in its denominator."""
    if channels == 1:
        notes.append("With one channel, the use of the channel mask could not be decided.")
        return []
    full = probe.with_unit_error(real, channels)
    narrow = torch.arange(channels) <= (torch.arange(len(real)) % (channels - 1))[:, None]
    probe.real_channels = narrow
    moved = probe.reacts(real, ~narrow[:, None], channels)
    partial = probe.with_unit_error(real, channels)
    probe.real_channels = None
    if moved:
        message = (
            f"Changing only the channels that channel_mask leaves out changes {moved}. Apply both masks."
        )
        return [Finding("padding_affects_loss", message)]
    longer = probe.resized(torch.cat([real, real]), channels)
    is_mean = longer is not None and math.isclose(longer, full, rel_tol=TOLERANCE)
    if is_mean and not probe.uneven and not math.isclose(partial, full, rel_tol=TOLERANCE):
        message = (
            f"With an error of 1 everywhere, the loss is {partial:.4g} with widened channels and {full:.4g} "
            "without. Divide by the number of values that both masks keep."
        )
        return [Finding("padding_in_denominator", message)]
    return []
