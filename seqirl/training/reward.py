"""Expert-based reward training (section 4 of the paper)."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.optim import Optimizer

from seqirl import ops
from seqirl.models import PartialReward
from seqirl.training.distributed import descend, gather

Fakes = Callable[[Tensor], Tensor]
"""Gives new fakes in the shape of a batch of experts: edited copies, or a generator's samples."""


def edited_experts(
    vocab_size: int, rate: float, frequencies: Tensor | None = None, end_token: int | None = None
) -> Fakes:
    """Fakes that are the experts with a share of their tokens changed, anew on each call."""
    return lambda expert: ops.edit_tokens(expert, vocab_size, rate, frequencies, end_token)


def reward_loss(
    reward: PartialReward, expert: Tensor, fake: Tensor, tau: float, end_token: int | None = None
) -> Tensor:
    """Eq. 8, over the windows that start before the end of their own row."""
    masks = [ops.sequence_mask(rows, end_token)[:, : rows.shape[1] - reward.window + 1] for rows in (expert, fake)]
    # A window that no edit touched weighs 0, so it needs no logit either.
    needed = torch.cat([masks[0], masks[1] & (ops.window_edits(expert, fake, reward.window) > 0)])
    expert_logits, fake_logits = map(gather, reward(torch.cat([expert, fake]), needed).chunk(2))
    counted = gather(masks[0]), gather(masks[1])
    return ops.hamming_bce(expert_logits, fake_logits, gather(expert), gather(fake), tau, counted)


def reward_step(
    reward: PartialReward,
    optimizer: Optimizer,
    expert: Tensor,
    fakes: Fakes,
    tau: float,
    end_token: int | None = None,
    l2: float = 0.0,
) -> Tensor:
    """One update on telling the experts from new fakes. Returns the loss, and leaves the reward in eval mode."""
    loss = reward_loss(reward.train(), expert, fakes(expert), tau, end_token)
    reward.eval()
    if l2:
        squares = reward.out.weight.square().sum() + reward.out.bias.square()
        loss = loss + l2 / 2 * gather(squares).mean()  # Gathered, so that the processes count it once between them.
    return descend(optimizer, loss)
