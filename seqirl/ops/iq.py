"""The IQ-Learn objective. It needs two numbers a token, which `token_stats` gives without the logits."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from seqirl.ops.checks import as_tokens, can_read, check_finite, check_ids, check_shape

GAMMA, ALPHA = 0.9, 100.0
_RULED_OUT = 1_000  # A logit this far below the logsumexp stands for minus infinity.


def iq_objective(
    q: Tensor, value: Tensor, y: Tensor, known: Tensor, expert: Tensor, both: Tensor, alpha: float
) -> Tensor:
    """-mean_E[r] + mean_M[V - y] + mean_M[r²] / 4α, with r = Q - y, over transitions in tensors of any one shape.

    `y` is γ V(s'), and 0 after an end. The masks `expert` and `both` are E and M. Where `known` is false there is no
    next state: an expert's transition keeps V - Q, its NLL, and no transition has any other term.
    """
    in_expert, in_both = (mask.to(q.dtype) / mask.sum().clamp(min=1) for mask in (expert, both))
    beyond_nll = (in_both - in_expert) * (value - y) + in_both * (q - y).square() / (4 * alpha)
    return (in_expert * (value - q) + known * beyond_nll).sum()


def next_values(value: Tensor, mask: Tensor, ends: Tensor, gamma: float) -> tuple[Tensor, Tensor]:
    """y = γ V(s') along rows [batch, length], and where it is known: at an end, and before an unmasked token."""
    goes_on = F.pad(mask[:, 1:], (0, 1)) & ~ends
    return gamma * F.pad(value[:, 1:], (0, 1)) * goes_on, goes_on | ends


def iq_loss(
    logits: Tensor,
    tokens: Any,
    ended: Any,
    mask: Tensor | None = None,
    gamma: float = GAMMA,
    alpha: float = ALPHA,
    centre: bool = False,
) -> Tensor:
    """Offline IQ-Learn with logits as Q: the NLL plus (logit - γ V(s'))² / 4α, as a mean over unmasked tokens.

    `logits[:, t]` predicts `tokens[:, t]`. `ended[b]` says whether the last unmasked token of row b is an end, and not
    a cut by length; for packed rows, give a flag for each token. Masked positions may hold any id and any logits.
    `centre` subtracts each position's mean logit, which a pretrained model leaves arbitrary.
    """
    tokens = as_tokens(tokens, logits.device).to(logits.device)
    check_shape("logits", logits, *tokens.shape, logits.shape[-1])
    if not (0 <= gamma <= 1 and alpha > 0):
        raise ValueError(f"gamma must be from 0 to 1 and alpha above 0, got {gamma} and {alpha}")
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    if mask is None:
        mask = torch.ones_like(tokens, dtype=torch.bool)
    else:
        mask = torch.as_tensor(mask, device=logits.device).bool()
        check_shape("mask", mask, *tokens.shape)
        tokens = tokens * mask
        if not (can_read(mask) and mask.all()):
            logits = logits.where(mask[..., None], 0)
    check_ids(tokens, logits.shape[-1])
    ends = torch.as_tensor(ended, device=logits.device).bool()
    if ends.dim() == 1:
        check_shape("ended", ends, len(tokens))
        ends = ends[:, None] & (mask.cumsum(1) == mask.sum(1, keepdim=True))
    check_shape("ended", ends, *tokens.shape)

    q, value = logits.gather(2, tokens[..., None])[..., 0], logits.logsumexp(2)
    if centre:
        possible = logits > value[..., None] - _RULED_OUT
        mean = logits.where(possible, 0).sum(2) / possible.sum(2)
        q, value = q - mean, value - mean
    check_finite("the logits", value)
    return iq_objective(q, value, *next_values(value, mask, ends, gamma), mask, mask, alpha)
