"""Anchored policy gradient: stay near the MLE model, favour what the data supports, and avoid overuse."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim import Optimizer

from seqirl.config import AnchorOptions
from seqirl.models import Generator
from seqirl.training.crowd import Crowd
from seqirl.training.distributed import descend, gather, shard
from seqirl.training.mle import batch_nll
from seqirl.training.policy_gradient import advantages, trimmed

_GAMMA = 0.7  # A token answers for the few windows that it is part of.


def anchored_step(
    generator: Generator,
    optimizer: Optimizer,
    anchor: Generator,
    crowd: Crowd,
    expert: Tensor,
    options: AnchorOptions = AnchorOptions(),  # noqa: B008 (it is frozen)
    other_values: Callable[[Tensor], Tensor] | None = None,
    entropy_weight: float = 0.0,
    baseline: bool = True,
) -> Tensor:
    """One update on as many new samples as `expert` has rows.

    `other_values` takes this process's samples, and gives further action values for those of all processes.
    """
    own = generator.eval().sample(len(expert), crowd.length)
    values = gather(torch.zeros_like(own)).float() if other_values is None else other_values(own)
    tokens, values, mask = trimmed(generator, gather(own), values)
    log_prob, _, entropy, kl = generator.token_stats(shard(tokens), entropy=True, frozen=anchor)
    assert entropy is not None and kl is not None
    # Exact over each state's whole distribution. Its effect on later states goes through the rewards.
    state_reward = gather(entropy_weight * entropy - options.kl * (kl + options.sharpness * entropy))

    rewards = _GAMMA * F.pad(state_reward.detach()[:, 1:], (0, 1)) - options.stutter * crowd.stutter(tokens)
    if crowd.data.informative:
        support, crowding = crowd.support_and_crowding(tokens)
        rewards += options.support * support - options.crowding * crowding
    values = values + discounted_returns(rewards, mask) - options.copying * crowd.copying(tokens, mask)[:, None]
    crowd.add(tokens, mask)

    objective = gather(log_prob) * (advantages(values, mask) if baseline else values) + state_reward
    loss = -objective.sum() / mask.sum()
    if crowd.data.informative and options.imitation:  # It makes up for what the counts cut off.
        loss = loss + options.imitation * batch_nll(generator, expert)
    return descend(optimizer, loss)


def discounted_returns(rewards: Tensor, mask: Tensor) -> Tensor:
    """The discounted sum of each row's rewards from each position on, less their mean, so that length earns nothing."""
    centred = (rewards - (rewards * mask).sum() / mask.sum()) * mask
    positions = torch.arange(rewards.shape[1], device=rewards.device)
    return centred @ (_GAMMA ** (positions[:, None] - positions).clamp(0, 100)).tril()
