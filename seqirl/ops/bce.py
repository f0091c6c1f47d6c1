"""Hamming-weighted binary cross-entropy (Eq. 8)."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from seqirl.ops import backend
from seqirl.ops.checks import as_tokens, check_finite, check_shape


def hamming_bce(
    expert_logits: Tensor,
    edited_logits: Tensor,
    expert: Any,
    edited: Any,
    tau: float,
    mask: Tensor | tuple[Tensor, Tensor] | None = None,
) -> Tensor:
    """mean softplus(-expert_logits) + mean tanh(d / 2τ) softplus(edited_logits), d being each window's edits.

    Logits are [batch, length - window + 1] and tokens [batch, length], which gives the window. For rows that end,
    `mask` is the pair (expert's, edited copy's), or one mask for both, true up to and including the end token. Each
    may be as wide as the tokens or as the logits, and each mean is over the windows that start inside its mask.
    """
    expert = as_tokens(expert, expert_logits.device, "expert")
    edited = as_tokens(edited, expert_logits.device, "edited")
    batch, length = expert.shape
    if expert_logits.dim() != 2 or len(expert_logits) != batch or not 1 <= expert_logits.shape[1] <= length:
        raise ValueError(f"logits of shape {list(expert_logits.shape)} are not the windows of {[batch, length]} tokens")
    windows = expert_logits.shape[1]
    check_shape("edited_logits", edited_logits, batch, windows)
    check_shape("edited", edited, batch, length)
    if not tau >= 0:
        raise ValueError(f"tau must be 0 or more, got {tau}")
    masks: list[Any] = [None, None]
    if mask is not None:
        pair = (mask, mask) if isinstance(mask, Tensor) and mask.dim() == 2 else mask
        if len(pair) != 2 or any(part.shape not in (expert.shape, expert_logits.shape) for part in pair):
            raise ValueError(f"mask must be one or two masks of shape {[batch, length]} or {[batch, windows]}")
        masks = [part[:, :windows].bool() for part in pair]
    tensors = (expert_logits, edited_logits, expert, edited, masks[0], masks[1])
    return _HammingBce.apply(*tensors, tau) if backend.fused(*tensors) else hamming_bce_reference(*tensors, tau)


def window_edits(expert: Tensor, edited: Tensor, window: int) -> Tensor:
    """The Hamming distance between each window and its edited copy."""
    return (expert != edited).unfold(1, window, 1).sum(2)


def hamming_bce_reference(
    expert_logits: Tensor,
    edited_logits: Tensor,
    expert: Tensor,
    edited: Tensor,
    expert_mask: Tensor | None,
    edited_mask: Tensor | None,
    tau: float,
) -> Tensor:
    def mean(losses: Tensor, mask: Tensor | None) -> Tensor:
        if mask is None:
            return losses.mean() if losses.numel() else losses.sum()
        return losses.masked_fill(~mask, 0).sum() / mask.sum().clamp(min=1)

    distance = window_edits(expert, edited, expert.shape[1] - expert_logits.shape[1] + 1).to(edited_logits.dtype)
    weight = torch.tanh(distance * (0.5 / max(tau, 0.001)))  # Below this τ, one edit weighs 1 even in float64.
    loss = mean(F.softplus(-expert_logits), expert_mask) + mean(weight * F.softplus(edited_logits), edited_mask)
    check_finite("the logits", loss)
    return loss


class _HammingBce(torch.autograd.Function):
    """The kernel finds the gradient along with the loss, so the backward pass only scales it."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        loss, gradients = _hamming_bce(*arguments)
        ctx.save_for_backward(gradients)
        return loss

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *(ctx.saved_tensors[0] * grad).unbind(), None, None, None, None, None


def _empty_results(expert_logits: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    return expert_logits.new_empty(()), expert_logits.new_empty((2, *expert_logits.shape))


@backend.define(
    "_hamming_bce(Tensor expert_logits, Tensor edited_logits, Tensor expert, Tensor edited, Tensor? expert_mask,"
    " Tensor? edited_mask, float tau) -> (Tensor, Tensor)",
    _empty_results,
)
def _hamming_bce(
    expert_logits: Tensor,
    edited_logits: Tensor,
    expert: Tensor,
    edited: Tensor,
    expert_mask: Tensor | None,
    edited_mask: Tensor | None,
    tau: float,
) -> tuple[Tensor, Tensor]:
    loss, gradients = _empty_results(expert_logits)
    backend.launch(
        "bce",
        loss.device,
        expert_logits=expert_logits,
        edited_logits=edited_logits,
        expert=expert,
        edited=edited,
        expert_mask=expert_mask,
        edited_mask=edited_mask,
        batch=expert.shape[0],
        length=expert.shape[1],
        windows=expert_logits.shape[1],
        tau=tau,
        loss=loss,
        gradients=gradients,
    )
    return loss, gradients
