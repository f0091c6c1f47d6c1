"""Policy gradient on partial rewards (Eq. 3 and 5 of the paper)."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim import Optimizer

from seqirl.models import Generator, Reward, action_values
from seqirl.ops.checks import check_count
from seqirl.training.distributed import descend, gather, shard


def policy_gradient_step(
    generator: Generator,
    optimizer: Optimizer,
    rewards: Sequence[Reward],
    batch_size: int,
    length: int,
    *,
    rollouts: int = 10,
    scales: Sequence[float] | None = None,
    entropy_weight: float = 0.0,
    natural_lengths: Tensor | None = None,
    length_weight: float = 1.0,
    baseline: bool = True,
    discount: float | None = None,
) -> Tensor:
    """One update on `batch_size` new samples. Given the data's lengths, it holds the samples' lengths to them."""
    check_count("the number of rewards", len(rewards), 1)
    own = generator.eval().sample(batch_size, length)
    values = batch_values(generator, rewards, own, rollouts, scales, discount, natural_lengths, length_weight)
    return descend(optimizer, policy_loss(generator, gather(own), values, entropy_weight, baseline))


def batch_values(
    generator: Generator,
    rewards: Sequence[Reward],
    own: Tensor,
    rollouts: int,
    scales: Sequence[float] | None,
    discount: float | None,
    natural_lengths: Tensor | None,
    length_weight: float,
) -> Tensor:
    """The action values of all processes' samples, given this one's, less the cost of their lengths."""
    if rewards:
        values = gather(action_values(generator, rewards, own, rollouts, scales, discount=discount))
    else:
        values = gather(torch.zeros_like(own, dtype=torch.float32))
    if natural_lengths is None:
        return values
    return values - length_weight * length_penalty(gather(generator.mask(own).sum(1)), natural_lengths)[:, None]


def policy_loss(
    generator: Generator, tokens: Tensor, values: Tensor, entropy_weight: float = 0.0, baseline: bool = True
) -> Tensor:
    """A loss per token whose gradient is minus Eq. 3, given the whole batch's samples and their action values."""
    tokens, values, mask = trimmed(generator, tokens, values)
    stats = generator.token_stats(shard(tokens), entropy=entropy_weight != 0)
    objective = gather(stats.log_prob) * (advantages(values, mask) if baseline else values)
    if stats.entropy is not None:
        objective = objective + entropy_weight * gather(stats.entropy)
    return -objective.sum() / mask.sum()


def trimmed(generator: Generator, tokens: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Both and their mask, cut to the longest row. Off the CPU they stay whole, as finding it would mean a wait."""
    mask = generator.mask(tokens)
    longest = int(mask.any(0).sum()) if tokens.device.type == "cpu" else None
    return tokens[:, :longest], values[:, :longest], mask[:, :longest]


def advantages(values: Tensor, mask: Tensor) -> Tensor:
    """Q minus the mean Q of the other rows that reach the same position. It is 0 where no other row does."""
    values, others = values * mask, mask.sum(0) - 1
    baseline = (values.sum(0) - values) / others.clamp(min=1)
    return (values - baseline) * (mask & (others > 0))


def length_penalty(lengths: Tensor, natural_lengths: Tensor) -> Tensor:
    """How much further each length lies from the data's lengths than from the other samples', in standard deviations.

    As a cost it descends the energy distance between the two distributions, so it holds their shape as well as their
    mean, and fades as they meet.
    """
    lengths, natural = lengths.float(), natural_lengths.float()
    to_data = (lengths[:, None] - natural).abs().mean(1)
    to_others = (lengths[:, None] - lengths).abs().sum(1) / max(len(lengths) - 1, 1)
    return (to_data - to_others) / natural.std(correction=0).clamp(min=1)
